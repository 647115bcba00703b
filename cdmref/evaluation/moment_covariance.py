"""The covariance V of a population's moments, as something to multiply a vector by.

Each moment is a mean over the people who answered its items, so two moments S and T have

    V[S, T] = Cov(S, T) x (sum of squared weights of those who answered both) / (n[S] n[T]).

Cov has a part between the profiles, and a part within them for moments that share an item. With J
items, V has J^4 / 4 entries, but its product with a vector takes only J^2 steps for each profile
and booklet. So V is formed only where scattered missing answers make the booklets very many.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cdmref._kernels.layout import MISSING, Flags, Floats
from cdmref.data.patterns import collapse
from cdmref.errors import InputError
from cdmref.evaluation.moments import Moments
from cdmref.evaluation.stretches import inner_products, stretches

type Product = Callable[[Floats], Floats]

_MOST_MOMENTS_FORMED = 8200  # 127 items that were all seen together; V takes half a gigabyte
_MOST_BOOKLET_CELLS = 2**26  # booklets x items^2
_MOST_BOOKLET_STEPS = 2**33  # the same x profiles
_MOST_FORMING_STEPS = 2**43
# Costs in arithmetic steps: of an entry read in order, and of one gathered and scattered.
_READING, _SCATTERING = 16, 200
_USUAL_PRODUCTS = 20
_NO_NOISE = 1e-16
# M2 sees little of the variance between profiles. This share affects only its number of steps.
_BETWEEN_SHARE = 0.1


class MomentCovariance:
    """``shares`` are the profiles' shares of the squared weights."""

    def __init__(self, moments: Moments, shares: Floats) -> None:
        self._moments, self._shares = moments, shares
        self._seen, self._booklet_weights = _booklets(moments)
        self._longest = int(self._seen.sum(axis=0).max())
        self._noise = moments.noise * shares

    @cached_property
    def scales(self) -> Floats:
        """Roughly the reciprocal of each moment's standard error."""
        moments = self._moments
        squares = moments.noise + _BETWEEN_SHARE * moments.centred**2
        squares[-1] = 1.0
        variances = ((squares * self._shares) @ squares.T)[moments.first, moments.second]
        return np.append(np.sqrt(moments.people / variances), 0.0)

    @property
    def is_singular(self) -> bool:
        """Whether more pairs are decided by the profile alone than can vary independently."""
        moments = self._moments
        certain = self._both_items[:-1] * moments.people < _NO_NOISE
        return bool(
            (certain & (moments.second < len(moments.noise) - 1)).sum() >= len(self._shares)
        )

    def plan(self) -> Callable[[], Product]:
        """What prepares the cheaper way to multiply; an :class:`InputError` if neither is cheap."""
        size, n_profiles, n_booklets = len(self._moments), len(self._shares), self._seen.shape[1]
        cells = n_booklets * self._longest**2
        forming = size**2 * (n_booklets + n_profiles + _USUAL_PRODUCTS * _READING)
        costs = {}
        if cells <= _MOST_BOOKLET_CELLS and cells * n_profiles <= _MOST_BOOKLET_STEPS:
            costs[self._by_booklet] = _USUAL_PRODUCTS * cells * (4 * n_profiles + _SCATTERING)
        if size <= _MOST_MOMENTS_FORMED and forming <= _MOST_FORMING_STEPS:
            costs[self._formed] = forming
        if not costs:
            raise InputError(
                f"M2 is too large here, with {size:,} items and pairs, {n_booklets:,} different "
                f"sets of up to {self._longest - 1:,} answered items, and {n_profiles:,} profiles. "
                f"The limits are {_MOST_BOOKLET_CELLS:,} sets x items squared and "
                f"{_MOST_BOOKLET_STEPS:,} of those x profiles, or else {_MOST_MOMENTS_FORMED:,} "
                f"items and pairs and {_MOST_FORMING_STEPS:.1e} of their number squared x sets."
            )
        return min(costs, key=costs.__getitem__)

    @cached_property
    def _both_items(self) -> Floats:
        """What the noise of both of a moment's items adds to its variance."""
        moments = self._moments
        products = (self._noise @ moments.noise.T)[moments.first, moments.second]
        return np.append(products / moments.people, 0.0)

    def _by_booklet(self) -> Product:
        moments, shares, seen = self._moments, self._shares, self._seen
        proportions, spare = moments.margins.proportions, len(moments)
        # Shorter booklets are filled up with items whose pairs all point at the spare zero.
        items = np.argsort(~seen.T, axis=1, kind="stable")[:, : self._longest]
        real, parts = np.take_along_axis(seen.T, items, axis=1), []
        for own in stretches(len(items), self._longest * max(self._longest, len(shares))):
            positions = moments.position[items[own, :, None], items[own, None]]
            positions[~(real[own, :, None] & real[own, None])] = spare
            parts.append((items[own], positions, self._booklet_weights[own, None, None]))
        reciprocals = np.append(1 / moments.sizes, 0.0)

        def product(vector: Floats) -> Floats:
            """The covariance of each moment with the sum of all, weighted by the vector."""
            weights, total = vector * reciprocals, np.zeros(len(vector))
            for items, positions, booklet_weights in parts:
                centred = moments.centred[items]
                slopes = weights[positions] @ centred  # of that sum, in each answer
                means = (slopes * centred).sum(axis=1) / 4  # each pair comes twice, here and below
                between = shares * (means - (means @ proportions)[:, None])
                between -= between.sum(axis=1, keepdims=True) * proportions
                slopes *= self._noise[items]
                slopes += centred * between[:, None]
                slopes *= booklet_weights
                halves = slopes @ centred.swapaxes(1, 2)
                total += np.bincount(positions.ravel(), halves.ravel(), len(total))
            return total * reciprocals + self._both_items * vector

        return product

    def _formed(self) -> Product:
        moments, seen, size = self._moments, self._seen, len(self._moments)
        roots = np.sqrt(self._shares)
        matrix = inner_products(
            size, len(roots), lambda own: moments.between(profiles=own) * roots[own]
        )
        for positions, noise in zip(moments.position, self._noise, strict=True):
            others = moments.centred[positions < size]
            own = positions[positions < size]
            matrix[own[:, None], own] += (others * noise) @ others.T
        weights = np.sqrt(self._booklet_weights)
        matrix *= inner_products(
            size,
            len(weights),
            lambda own: np.multiply(
                seen[moments.first, own] & seen[moments.second, own], weights[own], dtype=float
            ),
        )

        def product(vector: Floats) -> Floats:
            total = matrix @ (vector[:-1] / moments.sizes) / moments.sizes
            return np.append(total, 0.0) + self._both_items * vector

        return product


def _booklets(moments: Moments) -> tuple[Flags, Floats]:
    """Item x distinct set of answered items, and each set's sum of squared weights."""
    own = moments.margins
    if own.indicators.complete:
        return np.ones((len(own.patterns) + 1, 1), bool), own.squared_weights.sum(keepdims=True)
    seen = own.patterns != MISSING
    holders, booklet = collapse(seen.view(np.uint8), np.zeros(seen.shape[1], np.int64))
    with_constant = np.concatenate([seen.take(holders, axis=1), np.ones((1, len(holders)), bool)])
    return with_constant, np.bincount(booklet, own.squared_weights)

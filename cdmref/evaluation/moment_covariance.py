"""The covariance of a group's moments.

Between two moments it has a part between the profiles, and a part within them if they share an
item. With J items it has J^4 / 4 entries, but with complete answers its product with a vector takes
only J^2 steps for each profile. So it is formed only where answers are missing.
"""

from functools import cached_property

import numpy as np

from cdmref.arrays import MISSING, Flags, Floats
from cdmref.data.patterns import collapse
from cdmref.evaluation.algebra import inner_products
from cdmref.evaluation.moments import Moments

_NO_NOISE = 1e-16
# M2 sees little of the variance between profiles. This share affects only its number of steps.
_BETWEEN_SHARE = 0.1


class MomentCovariance:
    """``shares`` are the profiles' shares of the squared weights."""

    def __init__(self, moments: Moments, shares: Floats) -> None:
        self._moments, self._shares = moments, shares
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

    def times(self, vector: Floats) -> Floats:
        """With complete answers: each moment's covariance with the sum of all, so weighted."""
        moments, proportions = self._moments, self._moments.margins.proportions
        centred = moments.centred
        slopes = vector[moments.position] @ centred  # of that sum, in each answer
        means = (slopes * centred).sum(axis=0) / 4  # each pair comes twice, here and below
        between = self._shares * (means - means @ proportions)
        between -= between.sum() * proportions
        halves = (slopes * self._noise + centred * between) @ centred.T
        total = (halves + halves.T)[moments.first, moments.second] / moments.people
        return np.append(total, 0.0) + self._both_items * vector

    def of_sums(self) -> Floats:
        """Of each moment's weighted sum over those who answered it, were they chosen by lot.

        It is the covariance for one person, times the squared weights of those who answered both.
        """
        moments, size, roots = self._moments, len(self._moments), np.sqrt(self._shares)
        matrix = inner_products(
            size, len(roots), lambda tile: moments.between(profiles=tile) * roots[tile]
        )
        for positions, noise in zip(moments.position, self._noise, strict=True):
            others = moments.centred[positions < size]
            used = positions[positions < size]
            matrix[used[:, None], used] += (others * noise) @ others.T
        seen, weights = _booklets(moments)
        matrix *= inner_products(
            size,
            len(weights),
            lambda tile: np.multiply(
                seen[moments.first, tile] & seen[moments.second, tile],
                np.sqrt(weights[tile]),
                dtype=float,
            ),
        )
        matrix[np.diag_indices(size)] += self._both_items[:-1] * moments.sizes**2
        return matrix

    @cached_property
    def _both_items(self) -> Floats:
        """What the noise of both of a moment's items adds to its variance."""
        moments = self._moments
        products = (self._noise @ moments.noise.T)[moments.first, moments.second]
        return np.append(products / moments.people, 0.0)


def _booklets(moments: Moments) -> tuple[Flags, Floats]:
    """Item x distinct set of answered items, and each set's sum of squared weights."""
    margins = moments.margins
    seen = margins.patterns != MISSING
    holders, booklet = collapse(seen.view(np.uint8), np.zeros(seen.shape[1], np.int64))
    with_constant = np.concatenate([seen.take(holders, axis=1), np.ones((1, len(holders)), bool)])
    return with_constant, np.bincount(booklet, margins.squared_weights)

"""The limited-information statistic M2 (Maydeu-Olivares and Joe, 2005).

With e the residuals of the first and second moments, V their covariance and D their derivatives
by the parameters, M2 is the squared length of V^(-1/2) e after projecting out V^(-1/2) D. It is
chi-square for any consistent estimator, with the moments less the rank of D as degrees of freedom.

Each moment is a mean over the people who answered its items, so two moments S and T have

    V[S, T] = Cov(S, T) x (sum of squared weights of those who answered both) / (n[S] n[T]).

Second moments are products of answers centred on their fitted means. That changes nothing in
complete data; in booklets it keeps the noise of each booklet's own means out of the residuals.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from cdmref._kernels.layout import MISSING, Floats, Integers
from cdmref.data.patterns import collapse
from cdmref.errors import InputError
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import posterior_stretches, ratio
from cdmref.evaluation.pairs import Margins
from cdmref.inference.free_parameters import FreeParameters
from cdmref.model.structures import Kind

_MOST_MOMENTS = 8200  # 127 items that were all seen together; V then takes half a gigabyte
_MOST_ITEMS = 300
_MOST_CELLS = 2**26  # moments x profiles
_CELLS_AT_ONCE = 2**22
# A derivative counts towards the rank if this share of its squared length is new.
_NEW_DIRECTION = 1e-11


@dataclass(frozen=True)
class M2:
    """The statistic, with the moments less the rank (``df``) and less the parameters.

    ``people`` is the mean effective number of people behind a moment.
    """

    statistic: float
    df: int
    nominal_df: int
    people: float


@dataclass(frozen=True, eq=False)
class _Moments:
    """One population's usable moments. A first moment is a pair with a constant last item."""

    margins: Margins

    @cached_property
    def items(self) -> Integers:
        """Two rows: the items of each moment."""
        own = self.margins
        varying = np.flatnonzero((own.item_counts > 0).all(axis=0))
        singles = [varying, np.full_like(varying, len(own.success))]
        return np.concatenate([singles, np.array(own.pairs)[:, own.usable]], axis=1)

    @cached_property
    def position(self) -> Integers:
        """Item x other item: their moment, or -1."""
        n_items, (first, second) = len(self.margins.success), self.items
        position = np.full((n_items + 1, n_items + 1), -1)
        position[first, second] = position[second, first] = np.arange(len(first))
        return position[:-1]

    @cached_property
    def means(self) -> Floats:
        return self.margins.success @ self.margins.proportions

    @cached_property
    def centred(self) -> Floats:
        """Item x profile: the expected centred answer, and then a row of ones."""
        own = self.margins.success - self.means[:, None]
        return np.vstack([own, np.ones(own.shape[1])])

    @cached_property
    def between(self) -> Floats:
        """Moment x profile: how far the profile's expectation lies from the population's."""
        products = self.centred[self.items[0]] * self.centred[self.items[1]]
        return products - (products @ self.margins.proportions)[:, None]

    @cached_property
    def sizes(self) -> Floats:
        singles = self.items[0, self.items[1] == len(self.means)]
        own = self.margins
        return np.concatenate([own.item_counts.sum(axis=0)[singles], own.sizes[own.usable]])

    def residuals(self) -> Floats:
        own, n_singles = self.margins, self.items.shape[1] - self.margins.usable.sum()
        singles, (first, second) = self.items[0, :n_singles], self.items[:, n_singles:]
        rates = own.item_counts[1, singles] / self.sizes[:n_singles]
        tables = own.observed[..., own.usable] / self.sizes[n_singles:]
        tables -= own.expected[..., own.usable]
        scores = np.arange(2)[:, None] - self.means
        products = np.einsum("abp,ap,bp->p", tables, scores[:, first], scores[:, second])
        return np.concatenate([rates - self.means[singles], products])

    def covariance(self, shares: Floats, overlap: Floats | float) -> Floats:
        """The lower triangle of V. Given the profile, only moments that share an item covary."""
        if not isinstance(overlap, np.ndarray):
            shares = shares * overlap
        covariance = linalg.blas.dsyrk(1.0, (self.between * np.sqrt(shares)).T, trans=1, lower=1)
        entries, size = covariance.reshape(-1, order="F"), len(covariance)
        noise = self.margins.success * (1 - self.margins.success)
        # Item x other item x other item.
        within = np.array([(self.centred * own) @ self.centred.T for own in noise * shares])
        rows, columns = self.position[:, :, None], self.position[:, None]
        lower = (rows >= columns) & (columns >= 0)
        np.add.at(entries, (rows + size * columns)[lower], within[lower])
        entries[:: size + 1] += np.pad((noise * shares) @ noise.T, (0, 1))[*self.items]
        if isinstance(overlap, np.ndarray):
            covariance *= overlap.T
        return covariance

    def overlap(self) -> Floats | float:
        """The factor that turns one person's covariance into that of the means."""
        own = self.margins
        if own.complete:
            return float(own.squared_weights.sum() / own.weights.sum() ** 2)
        seen = (own.patterns != MISSING).view(np.uint8)
        holders, booklet = collapse(seen, np.zeros(seen.shape[1], np.int64))
        seen = np.vstack([seen[:, holders], np.ones(len(holders), np.uint8)])
        roots = np.sqrt(np.bincount(booklet, own.squared_weights))
        overlap, step = np.zeros((len(self.sizes),) * 2), _CELLS_AT_ONCE // len(self.sizes)
        for first in range(0, len(roots), step):
            stretch = seen[:, first : first + step]
            shares = (stretch[self.items[0]] & stretch[self.items[1]]) * roots[first : first + step]
            shares /= self.sizes[:, None]
            overlap += shares @ shares.T
        return overlap


def m2(fit: Fit, margins: list[Margins]) -> M2:
    """Compute M2, or raise an :class:`InputError` that says why there is none."""
    populations = [_Moments(own) for own in margins]
    counts = [own.items.shape[1] for own in populations]
    if min(counts) == 0:
        raise InputError("M2 needs, in every group, an item with both right and wrong answers.")
    n_items, n_profiles = margins[0].success.shape
    if (
        max(counts) > _MOST_MOMENTS
        or sum(counts) * n_profiles > _MOST_CELLS
        or n_items > _MOST_ITEMS
    ):
        raise InputError(
            f"M2 is too large here: the limits are {_MOST_ITEMS} items, {_MOST_MOMENTS:,} items "
            f"and pairs, and {_MOST_CELLS:,} of them x profiles."
        )
    parameters = FreeParameters(fit.specification, fit.solution.estimates)
    residuals, by_item, by_class, people, n_class_parameters = [], [], [], [], 0
    for population, shares in enumerate(_variance_shares(fit)):
        moments = populations[population]
        overlap = moments.overlap()
        covariance = moments.covariance(shares, overlap)
        root, failure = linalg.lapack.dpotrf(covariance, lower=1, clean=0, overwrite_a=1)
        if failure:
            raise InputError("M2 is undefined: the fit makes some answers certain.")
        items = _item_derivatives(parameters, population, moments)
        classes = _class_derivatives(parameters, population, moments)
        n_class_parameters += classes.shape[1]
        rows = np.vstack([moments.residuals(), items, _at_most_square(classes).T])
        whitened = linalg.blas.dtrsm(1.0, root, rows.T, lower=1, overwrite_b=1).T
        residuals.append(whitened[0])
        by_item.append(whitened[1 : 1 + len(items)])
        by_class.append(whitened[1 + len(items) :])
        people.append(np.broadcast_to(1 / np.atleast_2d(overlap).diagonal(), len(root)))
    derivatives = whitened[1:]
    if len(populations) > 1:
        derivatives = np.vstack([np.hstack(by_item), linalg.block_diag(*by_class)])
    n_parameters = n_class_parameters + int(derivatives[: len(items)].any(axis=1).sum())
    statistic, rank = _unexplained(np.concatenate(residuals), derivatives)
    if rank >= sum(counts):
        raise InputError(
            f"M2 has no degrees of freedom: the parameters can reproduce all {sum(counts):,} "
            "means of items and pairs. It needs more items or a simpler model."
        )
    mean_size = float(np.concatenate(people).mean())
    return M2(statistic, sum(counts) - rank, sum(counts) - n_parameters, mean_size)


def _variance_shares(fit: Fit) -> Floats:
    """Population x profile shares of the squared weights, which may depend on the profile."""
    data, proportions = fit.require_data(), fit.specification.split(fit.solution.estimates)[2]
    if data.sampling_weights is None:
        return proportions
    sums, squares = np.zeros_like(proportions), data.squared_weights
    for population, stretch, posterior in posterior_stretches(fit):
        sums[population] += squares[stretch] @ posterior
    return sums / sums.sum(axis=1, keepdims=True)


def _item_derivatives(parameters: FreeParameters, population: int, moments: _Moments) -> Floats:
    """Item parameter x moment, for the parameters of all populations."""
    specification = parameters.specification
    derivatives = np.zeros((parameters.n_item_parameters, moments.items.shape[1] + 1))
    weighted = moments.centred * moments.margins.proportions
    for item, unit in enumerate(specification.units[population]):
        groups = specification.groups_of(item, specification.profiles)
        own = parameters.unit_slices[unit]
        slopes = parameters.item_jacobian[specification.cell_of_group[population, groups], own]
        derivatives[own, moments.position[item]] = slopes.T @ weighted.T
    return derivatives[:, :-1]  # the last column took the moments that are left out


def _class_derivatives(parameters: FreeParameters, population: int, moments: _Moments) -> Floats:
    """Moment x class parameter. Profiles that no item tells apart count as one."""
    specification = parameters.specification
    if specification.structure.kind is Kind.SATURATED:
        distinct = np.unique(specification.class_of_profile, return_index=True)[1]
        return moments.between[:, distinct[1:]] - moments.between[:, distinct[:1]]
    return (moments.between * moments.margins.proportions) @ parameters.profile_scores[population]


def _at_most_square(columns: Floats) -> Floats:
    """Columns with the same span, but no more of them than there are rows."""
    if columns.shape[1] <= len(columns):
        return columns
    products = columns @ columns.T
    factor, rows = _pivoted_root(products / products.max())
    basis = np.empty((len(columns), len(factor)))
    basis[rows] = factor.T
    return basis


def _pivoted_root(products: Floats) -> tuple[Floats, Integers]:
    """The Cholesky factor of inner products, cut at their rank, and the order of its columns."""
    factor, pivots, rank, _ = linalg.lapack.dpstrf(products, tol=_NEW_DIRECTION)
    return np.triu(factor[:rank]), pivots.astype(np.int64) - 1


def _unexplained(residuals: Floats, derivatives: Floats) -> tuple[float, int]:
    """The squared length of the residuals outside the rows' span, and its dimension."""
    products = derivatives @ derivatives.T
    scales = ratio(np.ones(len(products)), np.sqrt(products.diagonal()), 0.0)
    factor, order = _pivoted_root(products * scales * scales[:, None])
    basis, coefficients = order[: len(factor)], np.zeros(len(products))
    along = (scales * (derivatives @ residuals))[basis]
    coefficients[basis] = linalg.cho_solve((factor[:, : len(factor)], False), along)
    left = residuals - (coefficients * scales) @ derivatives
    return float(left @ left), len(factor)

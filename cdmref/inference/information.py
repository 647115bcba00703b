"""Scores and information matrices of the marginal likelihood.

A person's likelihood L is linear in each probability and proportion. So the observed information
is the sum of (score)(score)' less the sum of L''/L, and L'' has terms only between two different
items, or between an item and the proportions (Louis, 1982).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from operator import attrgetter

import numpy as np
from scipy import linalg

from cdmref._kernels.compiling import kernel
from cdmref._kernels.layout import RIGHT, WRONG, Codes, Floats, Integers
from cdmref.data.responses import Responses
from cdmref.estimation.classification import posteriors
from cdmref.estimation.result import Fit
from cdmref.inference.free_parameters import FreeParameters
from cdmref.model.specification import Specification

_PATTERNS_AT_ONCE = 512


@dataclass(frozen=True, eq=False)
class _Stretch:
    """Consecutive response patterns of one population."""

    population: int
    patterns: slice
    posterior: Floats  # profile x pattern


@dataclass(frozen=True, eq=False)
class Information:
    """Derivatives of the log-likelihood in the free parameters, each computed when first asked for.

    ``prior_counts`` are the exponents of a prior, in the kernels' layout. They enter only the
    members that name the prior.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), model="DINA", method="EM", starts=1)
    >>> Information.of(fit).observed.shape
    (63, 63)
    """

    parameters: FreeParameters
    data: Responses
    prior_counts: Floats

    @classmethod
    def of(cls, fit: Fit) -> "Information":
        """The information at a fit's estimates."""
        parameters = FreeParameters(fit.specification, fit.solution.estimates)
        return cls(parameters, fit.require_data(), fit.estimator.objective.prior_counts)

    @cached_property
    def gradient(self) -> Floats:
        """The sum of the scores."""
        return self._in_parameters(self._sums[0])

    @cached_property
    def outer(self) -> Floats:
        """The sum over people of weight x (score)(score)'."""
        return self._in_parameters(self._sums[1])

    @cached_property
    def score_covariance(self) -> Floats:
        """The same with squared sampling weights: the middle of the sandwich."""
        if self.data.sampling_weights is None:
            return self.outer
        return self._in_parameters(self._score_sums(self.data.squared_weights)[1])

    @cached_property
    def observed(self) -> Floats:
        """Minus the Hessian."""
        cross, profile_counts = self._second_derivatives()
        cell_gradient = self._sums[0][: self.parameters.specification.n_cells]
        curvature = self.parameters.curvature(cell_gradient, profile_counts)
        return self._in_parameters(self._sums[1] - cross) - curvature

    @property
    def cell_sizes(self) -> Floats:
        """How many answers each cell would hold if the people's profiles were known."""
        specification, ends = self.parameters.specification, self.data.first_pattern[:-1]
        answers = np.add.reduceat((self.data.patterns <= RIGHT) * self.data.weights, ends, axis=1)
        sizes = answers.T[:, :, None] * self.parameters.proportions[:, None]
        return np.bincount(_cell_of_profile(specification).ravel(), sizes.ravel())

    @cached_property
    def prior_gradient(self) -> Floats:
        """The gradient of the log prior."""
        _, _, profile_counts = self.parameters.specification.split(self.prior_counts)
        structural = np.einsum("gp,gps->gs", profile_counts, self.parameters.profile_scores)
        return self._in_parameters(np.concatenate([self._prior_slopes, structural.ravel()]))

    @cached_property
    def prior_outer(self) -> Floats:
        """The outer product of the scores of the prior's pseudo-observations."""
        parameters, n_cells = self.parameters, self.parameters.specification.n_cells
        by_answer = (self.prior_counts / parameters.estimates**2)[: 2 * n_cells]
        profile_counts = parameters.specification.split(self.prior_counts)[2]
        pairs = zip(parameters.profile_scores, profile_counts, strict=True)
        structural = [scores.T @ (scores * counts[:, None]) for scores, counts in pairs]
        cells = np.diag(by_answer[:n_cells] + by_answer[n_cells:])
        return self._in_parameters(linalg.block_diag(cells, *structural))

    @cached_property
    def prior_observed(self) -> Floats:
        """Minus the Hessian of the log prior."""
        profile_counts = self.parameters.specification.split(self.prior_counts)[2]
        return self.prior_outer - self.parameters.curvature(self._prior_slopes, profile_counts)

    @property
    def _prior_slopes(self) -> Floats:
        n_cells = self.parameters.specification.n_cells
        by_answer = self.prior_counts / self.parameters.estimates
        return by_answer[n_cells : 2 * n_cells] - by_answer[:n_cells]

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        return self._score_sums(self.data.weights)

    def _columns(self, population: int) -> Integers:
        """Where a population's structural parameters are, among the cells and all of those."""
        size = self.parameters.profile_scores.shape[2]
        return self.parameters.specification.n_cells + population * size + np.arange(size)

    def _in_parameters(self, derivatives: Floats) -> Floats:
        """From derivatives in the cells and the structural parameters."""
        jacobian = self.parameters.item_jacobian
        if len(jacobian) == jacobian.shape[1]:  # no additive item, so it is the identity
            return derivatives
        for _ in range(derivatives.ndim):
            cells, structural = np.split(derivatives, [len(jacobian)])
            derivatives = np.concatenate([jacobian.T @ cells, structural]).T
        return derivatives

    def _stretches(self) -> Iterator[_Stretch]:
        specification, ends, done = self.parameters.specification, self.data.first_pattern, 0
        for posterior in posteriors(specification, self.parameters.estimates, self.data):
            for population, own in enumerate(pairwise(ends)):
                start, stop = max(own[0], done), min(own[1], done + len(posterior))
                for first in range(start, stop, _PATTERNS_AT_ONCE):
                    last = min(first + _PATTERNS_AT_ONCE, stop)
                    part = np.ascontiguousarray(posterior[first - done : last - done].T)
                    yield _Stretch(population, slice(first, last), part)
            done += len(posterior)

    def _score_sums(self, weights: Floats) -> tuple[Floats, Floats]:
        """Weighted sums of the scores and of their outer products."""
        parameters, specification = self.parameters, self.parameters.specification
        size = self._columns(len(specification.populations) - 1)[-1] + 1
        gradient, outer = np.zeros(size), np.zeros((size, size))
        wrong, right = parameters.estimates[: 2 * specification.n_cells].reshape(2, -1)
        slopes = np.column_stack([-1 / wrong, 1 / right])
        for population, stretches in groupby(self._stretches(), attrgetter("population")):
            cells, groups = np.unique(specification.cell_of_group[population], return_index=True)
            items = specification.item_of_group[groups]
            membership = _cell_of_profile(specification)[population, items] == cells[:, None]
            to_scores = np.vstack([membership, parameters.profile_scores[population].T])
            own = np.concatenate([cells, self._columns(population)])
            products = np.zeros((len(own), len(own)))
            for stretch in stretches:
                roots = np.sqrt(weights[stretch.patterns])
                scores = to_scores @ (stretch.posterior * roots)
                _times_slopes(
                    scores, self.data.patterns, stretch.patterns.start, items, slopes[cells]
                )
                gradient[own] += scores @ roots
                products += scores @ scores.T
            outer[np.ix_(own, own)] += products
        return gradient, outer

    def _second_derivatives(self) -> tuple[Floats, Floats]:
        """The weighted sum of L''/L, and the expected count of each profile."""
        parameters, specification = self.parameters, self.parameters.specification
        n_cells, n_items = specification.n_cells, len(specification.forms)
        total, counts = np.zeros_like(self._sums[1]), np.zeros_like(parameters.proportions)
        wrong, right = parameters.estimates[: 2 * n_cells].reshape(2, -1)
        for stretch in self._stretches():
            codes, population = self.data.patterns[:, stretch.patterns], stretch.population
            hits, seen = (codes == RIGHT).astype(float), (codes <= RIGHT).astype(float)
            people = stretch.posterior * self.data.weights[stretch.patterns]
            counts[population] += people.sum(axis=1)
            residuals, by_profile = np.empty_like(hits), np.zeros((n_cells, len(people)))
            for profile, roots in enumerate(np.sqrt(people)):
                cells = _cell_of_profile(specification)[population, :, profile]
                np.multiply(seen, -right[cells, None], out=residuals)
                residuals += hits
                residuals *= roots
                variances = right[cells] * wrong[cells]
                products = residuals @ residuals.T / np.outer(variances, variances)
                products.flat[:: n_items + 1] = 0.0
                total[cells[:, None], cells] += products
                by_profile[cells, profile] = residuals @ roots / variances
            mixed = by_profile @ parameters.profile_scores[population]
            total[:n_cells, self._columns(population)] += mixed
            total[self._columns(population), :n_cells] += mixed.T
        return total, counts


@lru_cache(maxsize=2)
def _cell_of_profile(specification: Specification) -> Integers:
    """Population x item x profile."""
    items = range(len(specification.forms))
    groups = [specification.groups_of(item, specification.profiles) for item in items]
    return specification.cell_of_group[:, groups]


@kernel
def _times_slopes(
    scores: Floats, codes: Codes, first: int, items: Integers, slopes: Floats
) -> None:
    """Multiply each cell's row by the derivative of the log probability of each answer."""
    for cell in range(len(items)):
        row, answers = scores[cell], codes[items[cell], first:]
        if_wrong, if_right = slopes[cell, 0], slopes[cell, 1]
        for pattern in range(len(row)):
            answer = answers[pattern]
            row[pattern] *= if_right if answer == RIGHT else if_wrong if answer == WRONG else 0.0

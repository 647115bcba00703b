"""The two-by-two table of every pair of items, as observed and as the fit expects it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdmref._kernels.layout import PROBABILITY_FLOOR, Codes, Flags, Floats, Integers
from cdmref.errors import InputError
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import ratio, success_probabilities
from cdmref.evaluation.indicators import Indicators
from cdmref.evaluation.stretches import inner_products

_MOST_PAIRS = 2**23  # over all groups; 4,096 items in one
_ROUNDING = 1e-11  # a cell with a smaller share of the people is what subtraction leaves of zero
_SIGNS = np.array([[1.0, -1.0], [-1.0, 1.0]])[..., None]


@dataclass(frozen=True, eq=False)
class Margins:
    """The first- and second-order margins of one population.

    Attributes
    ----------
    patterns, weights, squared_weights
        Its distinct answers (item x pattern), with their weights.
    success, proportions
        The fitted item x profile probabilities of a right answer, and class proportions.
    pairs
        The first and the second item of each pair.
    """

    patterns: Codes
    weights: Floats
    squared_weights: Floats
    success: Floats
    proportions: Floats
    pairs: tuple[Integers, Integers]

    @cached_property
    def indicators(self) -> Indicators:
        """The answers as zeros and ones."""
        return Indicators(self.patterns)

    @cached_property
    def means(self) -> Floats:
        """Each item's expected share right."""
        return self.success @ self.proportions

    def tables(self, first: Integers, second: Integers) -> Floats:
        """First answer x second answer x pair: weighted people who gave both."""
        counts, answered = self._counts, self.indicators.answered_row
        tables = np.empty((2, 2, len(first)))
        tables[1, 1] = counts[first, second]
        tables[1, 0] = counts[first, answered[second]] - tables[1, 1]
        tables[0, 1] = counts[answered[first], second] - tables[1, 1]
        tables[0, 0] = counts[answered[first], answered[second]] - tables[1, 1]
        tables[0, 0] -= tables[1, 0] + tables[0, 1]
        tables[tables < _ROUNDING * counts[-1, -1]] = 0.0
        return tables

    def effective_sizes(self, sizes: Floats, first: Integers, second: Integers) -> Floats:
        """As many unweighted people would be as precise: (sum of weights)^2 / sum of squares."""
        if self._squared_counts is None:
            return sizes
        answered = self.indicators.answered_row
        return ratio(sizes**2, self._squared_counts[answered[first], answered[second]], 0.0)

    @cached_property
    def observed(self) -> Floats:
        """The tables of all pairs."""
        return self.tables(*self.pairs)

    @cached_property
    def sizes(self) -> Floats:
        """The weighted number of people who answered both items of each pair."""
        return self.observed.sum(axis=(0, 1))

    @cached_property
    def usable(self) -> Flags:
        """The pairs with someone in all four cells."""
        return self.observed.min(axis=(0, 1)) > 0

    @cached_property
    def covariances(self) -> Floats:
        """Each pair's expected covariance."""
        roots = np.sqrt(self.proportions)
        products = inner_products(
            len(self.success),
            len(roots),
            lambda own: (self.success[:, own] - self.means[:, None]) * roots[own],
        )
        return products[self.pairs]

    @cached_property
    def expected(self) -> Floats:
        """First answer x second answer x pair: probabilities."""
        shares, (first, second) = np.array([1 - self.means, self.means]), self.pairs
        tables = shares.take(first, axis=1)[:, None] * shares.take(second, axis=1)
        return np.maximum(tables + _SIGNS * self.covariances, PROBABILITY_FLOOR**2)

    @cached_property
    def expected_correlations(self) -> Floats:
        """Each pair's."""
        spreads, (first, second) = np.sqrt(self.means * (1 - self.means)), self.pairs
        return self.covariances / (spreads[first] * spreads[second])

    @cached_property
    def observed_correlations(self) -> Floats:
        """Each pair's; NaN if it is not usable."""
        (neither, second), (first, both) = self.observed
        variances = (neither + second) * (first + both) * (neither + first) * (second + both)
        return ratio(neither * both - first * second, np.sqrt(variances) * self.usable)

    @cached_property
    def _counts(self) -> Floats:
        return self._products(self.weights)

    @cached_property
    def _squared_counts(self) -> Floats | None:
        equal = np.array_equal(self.weights, self.squared_weights)
        return None if equal else self._products(self.squared_weights)

    def _products(self, weights: Floats) -> Floats:
        indicators, roots = self.indicators, np.sqrt(weights)
        return inner_products(
            indicators.n_rows, len(roots), lambda own: indicators.times(roots, own)
        )


def margins(fit: Fit) -> list[Margins]:
    """The margins of each population."""
    data, proportions = fit.require_data(), fit.specification.split(fit.solution.estimates)[2]
    items = np.arange(len(data.items))
    if (n_pairs := len(proportions) * len(items) * (len(items) - 1) // 2) > _MOST_PAIRS:
        raise InputError(
            f"Fit statistics compare {n_pairs:,} pairs of items here, over all groups; the limit "
            f"is {_MOST_PAIRS:,}."
        )
    first, second = np.nonzero(items[:, None] < items)
    success, squares, found = success_probabilities(fit), data.squared_weights, []
    for population, shares in enumerate(proportions):
        own = slice(*data.first_pattern[population : population + 2])
        people = data.patterns[:, own], data.weights[own], squares[own]
        found.append(Margins(*people, success[population], shares, (first, second)))
    return found

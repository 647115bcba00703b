"""The two-by-two table of every pair of items, as observed and as the fit expects it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdmref._kernels.layout import MISSING, RIGHT, Codes, Flags, Floats, Integers
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import ratio, success_probabilities

_CELLS_AT_ONCE = 2**22  # items x patterns


@dataclass(frozen=True, eq=False)
class Margins:
    """The first- and second-order margins of one population.

    Attributes
    ----------
    patterns, weights, squared_weights
        Its distinct answers (item x pattern), with their weights.
    success, proportions
        The fitted item x profile probabilities of a right answer, and class proportions.
    """

    patterns: Codes
    weights: Floats
    squared_weights: Floats
    success: Floats
    proportions: Floats

    @cached_property
    def pairs(self) -> tuple[Integers, Integers]:
        """The first and the second item of each pair."""
        first, second = np.triu_indices(len(self.success), 1)
        return first, second

    @cached_property
    def complete(self) -> bool:
        """Whether everyone answered every item."""
        return bool(self.patterns.max() < MISSING)

    @cached_property
    def item_counts(self) -> Floats:
        """Answer (wrong, right) x item: weighted people."""
        return np.einsum("aajj->aj", self._counts)

    @cached_property
    def observed(self) -> Floats:
        """First answer x second answer x pair: weighted people who gave both."""
        return self._counts[:, :, *self.pairs]

    @cached_property
    def expected(self) -> Floats:
        """First answer x second answer x pair: probabilities."""
        by_answer = np.array([1 - self.success, self.success])
        tables = (by_answer * self.proportions)[:, None] @ by_answer.swapaxes(1, 2)
        return tables[:, :, *self.pairs]

    @cached_property
    def sizes(self) -> Floats:
        """The weighted number of people who answered both items of each pair."""
        return self.observed.sum(axis=(0, 1))

    @cached_property
    def effective_sizes(self) -> Floats:
        """As many unweighted people would be as precise: (sum of weights)^2 / sum of squares."""
        if np.array_equal(self.weights, self.squared_weights):
            return self.sizes
        squares = self._products(self.squared_weights)[:, :, *self.pairs].sum(axis=(0, 1))
        return ratio(self.sizes**2, squares, 0.0)

    @cached_property
    def usable(self) -> Flags:
        """The pairs with someone in all four cells."""
        return (self.observed > 0).all(axis=(0, 1))

    @cached_property
    def _counts(self) -> Floats:
        return self._products(self.weights)

    def _products(self, weights: Floats) -> Floats:
        """Answer x answer x item x item. Each cell is summed directly, so an empty one is zero."""
        n_items = len(self.patterns)
        sums, step = np.zeros((2 * n_items, 2 * n_items)), max(_CELLS_AT_ONCE // n_items, 1)
        for first in range(0, len(weights), step):
            codes = self.patterns[:, first : first + step]
            given = (codes == np.arange(RIGHT + 1, dtype=np.uint8)[:, None, None]).astype(float)
            given *= np.sqrt(weights[first : first + step])
            given = given.reshape(len(sums), -1)
            sums += given @ given.T
        return sums.reshape(2, n_items, 2, n_items).swapaxes(1, 2)


def margins(fit: Fit) -> Iterator[Margins]:
    """The margins of each population in turn."""
    data, success = fit.require_data(), success_probabilities(fit)
    proportions, squares = fit.specification.split(fit.solution.estimates)[2], data.squared_weights
    for population in range(len(proportions)):
        own = slice(*data.first_pattern[population : population + 2])
        yield Margins(
            data.patterns[:, own],
            data.weights[own],
            squares[own],
            success[population],
            proportions[population],
        )


def correlations(tables: Floats) -> Floats:
    """The Pearson correlation in each two-by-two table; NaN if an item does not vary."""
    spread = np.sqrt(tables.sum(axis=0).prod(axis=0) * tables.sum(axis=1).prod(axis=0))
    return ratio(tables[0, 0] * tables[1, 1] - tables[0, 1] * tables[1, 0], spread)

"""Choosing an item's attributes by stepwise Wald tests (Ma and de la Torre, 2020).

A candidate q-vector is not fitted. Its probabilities are the posterior-weighted shares right under
the fit at hand, and their information is the outer product of the item's own scores.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import special

from cdmref._kernels.layout import EMPTY_CELL, PROBABILITY_FLOOR, RIGHT, WRONG, Floats, Integers
from cdmref.data.qmatrix import MAX_ATTRIBUTES_PER_ITEM
from cdmref.errors import InputError
from cdmref.estimation.classification import posteriors
from cdmref.estimation.result import Fit
from cdmref.model.profiles import bit_numbers

_MOST_CELLS = 2**26  # profiles x patterns
_MOST_CELLS_KEPT = 2**23


@dataclass(frozen=True)
class Step:
    """One test: whether ``attribute`` matters within ``q_vector``, which is a bit number."""

    item: int
    q_vector: int
    attribute: int
    statistic: float
    df: int
    p: float


@dataclass(frozen=True, eq=False)
class Stepwise:
    """Runs the search for one item after another, and records its ``steps``."""

    fit: Fit
    cutoff: float
    level: float
    steps: list[Step] = field(default_factory=list)
    _kept: dict[int, tuple[Integers, Floats]] = field(default_factory=dict)

    def choose(self, item: int, pvaf: Floats) -> int:
        """Start from the best single attribute, and add and drop until the cutoff is reached."""
        attributes = range(len(self.fit.specification.q.attributes))
        chosen = max((1 << each for each in attributes), key=pvaf.__getitem__)
        visited = set()
        while pvaf[chosen] < self.cutoff and chosen not in visited:
            visited.add(chosen)
            absent = [each for each in attributes if not chosen >> each & 1]
            absent.sort(key=lambda each: -pvaf[chosen | 1 << each])
            needed = (each for each in absent if self._matters(item, chosen | 1 << each, each))
            if chosen.bit_count() == MAX_ATTRIBUTES_PER_ITEM or (new := next(needed, None)) is None:
                break
            chosen |= 1 << new
            for each in attributes:
                if each != new and chosen >> each & 1 and not self._matters(item, chosen, each):
                    chosen ^= 1 << each
        return chosen

    def _matters(self, item: int, q_vector: int, attribute: int) -> bool:
        data, specification = self.fit.require_data(), self.fit.specification
        is_free = item in specification.populations.free_items
        ends = data.first_pattern if is_free else data.first_pattern[[0, -1]]
        tests = [self._wald(item, q_vector, attribute, slice(*own)) for own in pairwise(ends)]
        statistic, df = sum(test[0] for test in tests), sum(test[1] for test in tests)
        p = float(special.chdtrc(df, statistic)) if df else 1.0
        self.steps.append(Step(item, q_vector, attribute, statistic, df, p))
        return p < self.level

    def _wald(self, item: int, q_vector: int, attribute: int, own: slice) -> tuple[float, int]:
        """The distance, in the information's metric, from rates that ignore the attribute."""
        data, (patterns, posterior) = self.fit.require_data(), self._by_pattern(q_vector)
        codes, weights = data.patterns[item, own], data.weights[own]
        right, wrong = (codes == RIGHT) * 1.0, (codes == WRONG) * 1.0
        sizes = posterior[:, own] @ ((right + wrong) * weights)
        patterns, posterior = patterns[sizes > EMPTY_CELL], posterior[sizes > EMPTY_CELL, own]
        merged, merged_of = np.unique(patterns & ~(1 << attribute), return_inverse=True)
        if len(merged) == len(patterns):
            return 0.0, 0
        rates = posterior @ (right * weights) / sizes[sizes > EMPTY_CELL]
        rates = np.clip(rates, PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR)
        scores = posterior * (np.outer(1 / rates, right) - np.outer(1 / (1 - rates), wrong))
        information = (scores * weights) @ scores.T
        if data.sampling_weights is not None:
            middle = (scores * self._squared_weights[own]) @ scores.T
            information = information @ np.linalg.lstsq(middle, information)[0]
        design = np.eye(len(merged))[merged_of]
        weighted = design.T @ information
        left = rates - design @ np.linalg.lstsq(weighted @ design, weighted @ rates)[0]
        return max(float(left @ information @ left), 0.0), len(patterns) - len(merged)

    def _by_pattern(self, q_vector: int) -> tuple[Integers, Floats]:
        """The q-vector's patterns, and their posterior probabilities for each response pattern."""
        if q_vector not in self._kept:
            if sum(table.size for _, table in self._kept.values()) > _MOST_CELLS_KEPT:
                self._kept.clear()
            own = bit_numbers(self.fit.specification.profiles) & q_vector
            patterns = np.unique(own)
            self._kept[q_vector] = patterns, (own == patterns[:, None]) * 1.0 @ self._posterior.T
        return self._kept[q_vector]

    @cached_property
    def _posterior(self) -> Floats:
        specification, data = self.fit.specification, self.fit.require_data()
        if len(specification.profiles) * len(data.weights) > _MOST_CELLS:
            raise InputError(
                f"Stepwise tests are limited to {_MOST_CELLS:,} profiles x distinct response "
                'patterns. Use method="pvaf".'
            )
        return np.concatenate(list(posteriors(specification, self.fit.solution.estimates, data)))

    @cached_property
    def _squared_weights(self) -> Floats:
        return self.fit.require_data().squared_weights

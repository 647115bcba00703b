"""The answers that some people gave, and those that they might give to the same items."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cdmref.arrays import RIGHT, Codes, Flags, Floats, Integers, Singles
from cdmref.data.responses import Responses
from cdmref.estimation.attributewise.people import FactorDraws, infer
from cdmref.evaluation.unlisted.kernels import add_bits
from cdmref.io.coded import Sparse
from cdmref.model.model import Model
from cdmref.model.patterns import offsets

MOST_DRAWS = 64
_SWEEPS_PER_DRAW = 4


class Draw(NamedTuple):
    """Parameters from the posterior, and person x attribute profiles given those and the data."""

    right: Floats  # by group and reduced pattern
    structure: Floats
    profiles: Codes


@dataclass(frozen=True, eq=False)
class Answers:
    """Each response pattern of ``data`` is one person. Arrays by answer follow ``data.given``."""

    model: Model
    data: Responses

    @property
    def people(self) -> np.ndarray:
        """By answer."""
        return self.data.given.patterns

    @cached_property
    def items(self) -> Integers:
        """By answer."""
        return np.arange(len(self.data.items)).repeat(np.diff(self.data.given.starts))

    @cached_property
    def groups(self) -> Integers:
        """By answer."""
        return self.data.group_of_pattern[self.people]

    @cached_property
    def right(self) -> Flags:
        """By answer."""
        return self.data.given.codes == RIGHT

    def patterns(self, profiles: Codes) -> Integers:
        """By answer: its place in a flat table of group x reduced pattern."""
        required, first_bits, pattern_of_bits = self._lookup
        bits, mastered = first_bits.copy(), np.ascontiguousarray(profiles.T)
        add_bits(self.data.given.starts, self.people, required, mastered, bits)
        return pattern_of_bits[bits]

    def chances(self, right: Floats, profiles: Codes) -> Singles:
        """By answer: that it is right, from probabilities by group and reduced pattern."""
        return right.astype(np.float32).ravel()[self.patterns(profiles)]

    def anew(self, chances: np.ndarray, rng: np.random.Generator) -> Responses:
        """The same people and items, with new answers."""
        given = self.data.given._replace(codes=drawn(chances, rng).view(np.uint8))
        return replace(self.data, coded=Sparse(given, len(self.data.weights)))

    def draws(self, beliefs: FactorDraws, rng: np.random.Generator) -> Iterator[Draw]:
        """``MOST_DRAWS`` of them, evenly spaced."""
        kept = np.arange(MOST_DRAWS) * len(beliefs.items) // MOST_DRAWS
        some = FactorDraws(beliefs.items[kept], beliefs.structure[kept])
        sweeps, seed = _SWEEPS_PER_DRAW * MOST_DRAWS, int(rng.integers(2**32))
        found = infer(self.model, some, self.data, sweeps, seed)
        for draw, (items, structure) in enumerate(zip(some.items, some.structure, strict=True)):
            yield Draw(self.model.by_pattern(items[RIGHT]), structure, found.profiles(draw))

    @cached_property
    def _lookup(self) -> tuple[Integers, Integers, Integers]:
        patterns, q = self.model.patterns, self.model.q.values
        required = np.column_stack([*q.nonzero(), q.cumsum(axis=1, dtype=np.int64)[q > 0] - 1])
        by_item = [
            lattice.pattern_of_bits + first
            for lattice, first in zip(patterns.lattices, patterns.first[:-1], strict=True)
        ]
        starts, groups = offsets(list(map(len, by_item))), np.arange(len(self.model.groups))
        table = np.concatenate(by_item) + len(patterns) * groups[:, None]
        return required, starts[self.items] + starts[-1] * self.groups, table.ravel()


def drawn(chances: np.ndarray, rng: np.random.Generator) -> Flags:
    """Whether each new answer is right."""
    return rng.random(len(chances), np.float32) < chances

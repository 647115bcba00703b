"""The answers that some people gave, and those that they might give to the same items."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cdmref.arrays import MISSING, RIGHT, Codes, Flags, Floats, Integers, Singles
from cdmref.data.responses import Responses
from cdmref.estimation.attributewise.people import FactorDraws, infer
from cdmref.evaluation.cuts import Chain, Cuts
from cdmref.evaluation.unlisted.kernels import add_bits
from cdmref.io.coded import Given, Sparse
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
    """Each response pattern of ``data`` is one person. Arrays by answer follow ``given``.

    An answer to an ordered or nominal item counts as one to each of its cuts. Chances are of the
    cut's part, for someone who reaches it; ``chain`` turns them into those of the cut.
    """

    model: Model
    data: Responses

    @cached_property
    def cuts(self) -> Cuts:
        """Those of the test."""
        return Cuts.of(self.model.q)

    @cached_property
    def given(self) -> Given:
        """Who answered each cut. Its codes are not used."""
        data = self.data
        return (
            data.given if self.cuts.scheme is None else data.first_parts.items(self.cuts.item).given
        )

    @cached_property
    def chain(self) -> Chain:
        """For arrays by answer."""
        return self.cuts.chain_over(np.diff(self.given.starts))

    @property
    def people(self) -> np.ndarray:
        """By answer."""
        return self.given.patterns

    @cached_property
    def items(self) -> Integers:
        """By answer: its cut."""
        return np.arange(len(self.cuts)).repeat(np.diff(self.given.starts))

    @cached_property
    def groups(self) -> Integers:
        """By answer."""
        return self.data.group_of_pattern[self.people]

    @cached_property
    def right(self) -> Flags:
        """By answer: whether its cut holds."""
        (starts, people, codes), size = self.data.given, len(self.data.weights)
        if self.cuts.scheme is None:
            return codes == RIGHT
        cells = np.arange(len(starts) - 1).repeat(np.diff(starts)) * size + people
        ours = self.cuts.part[self.items] * size + self.people
        return self.chain(np.isin(ours, cells[codes == RIGHT]))

    @cached_property
    def reached(self) -> Flags:
        """By answer: whether the person met its part."""
        return self._reached(self.right)

    def patterns(self, profiles: Codes) -> Integers:
        """By answer: its place in a flat table of group x reduced pattern."""
        required, first_bits, pattern_of_bits = self._lookup
        bits, mastered = first_bits.copy(), np.ascontiguousarray(profiles.T)
        add_bits(self.given.starts, self.people, required, mastered, bits)
        return pattern_of_bits[bits]

    def chances(self, right: Floats, profiles: Codes) -> Singles:
        """By answer: that it is right, from probabilities by group and reduced pattern."""
        return right.astype(np.float32).ravel()[self.patterns(profiles)]

    def anew(self, chances: np.ndarray, rng: np.random.Generator) -> Responses:
        """The same people and items, with new answers."""
        right, shape = drawn(chances, rng), self.data.coded.shape
        if self.cuts.scheme is None:
            coded = Sparse(self.given._replace(codes=right.view(np.uint8)), shape[1])
        else:
            codes = np.where(self._reached(right), right, np.uint8(MISSING))
            coded = Sparse.of(shape, self.cuts.part[self.items], self.people, codes)
        return replace(self.data, coded=coded)

    def draws(self, beliefs: FactorDraws, rng: np.random.Generator) -> Iterator[Draw]:
        """``MOST_DRAWS`` of them, evenly spaced."""
        kept = np.arange(MOST_DRAWS) * len(beliefs.items) // MOST_DRAWS
        some = FactorDraws(beliefs.items[kept], beliefs.structure[kept])
        sweeps, seed = _SWEEPS_PER_DRAW * MOST_DRAWS, int(rng.integers(2**32))
        found = infer(self.model, some, self.data, sweeps, seed)
        for draw, (items, structure) in enumerate(zip(some.items, some.structure, strict=True)):
            yield Draw(self.model.by_pattern(items[RIGHT]), structure, found.profiles(draw))

    def _reached(self, right: Flags) -> Flags:
        if self.cuts.scheme is None:
            return np.ones(len(right), bool)
        return self.chain.reached(right) & ~self.chain.is_last_option

    @cached_property
    def _lookup(self) -> tuple[Integers, Integers, Integers]:
        patterns, q = self.model.patterns, self.model.q.values[self.cuts.part]
        required = np.column_stack([*q.nonzero(), q.cumsum(axis=1, dtype=np.int64)[q > 0] - 1])
        by_item = [
            patterns.lattices[part].pattern_of_bits + patterns.first[part]
            for part in self.cuts.part.tolist()
        ]
        starts, groups = offsets(list(map(len, by_item))), np.arange(len(self.model.groups))
        table = np.concatenate(by_item) + len(patterns) * groups[:, None]
        return required, starts[self.items] + starts[-1] * self.groups, table.ravel()


def drawn(chances: np.ndarray, rng: np.random.Generator) -> Flags:
    """Whether each new answer is right."""
    return rng.random(len(chances), np.float32) < chances

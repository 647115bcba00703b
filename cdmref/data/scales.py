"""Attributes with levels, and misconceptions, as binary thresholds.

An attribute with L levels is L - 1 thresholds, each a prerequisite of the next. A misconception is
one threshold, which those who are free of it have passed. So every threshold is binary, and passing
it helps. The models work on thresholds, and users' tables are turned back into attributes.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from cdmref.arrays import Codes, Flags, Floats, Integers
from cdmref.errors import InputError, listing
from cdmref.io.counts import Counts, by_name
from cdmref.io.names import locate


@dataclass(frozen=True)
class Scales:
    """The attributes as they were written: how many levels each has, and which are harmful."""

    names: tuple[str, ...]
    levels: tuple[int, ...]
    is_misconception: tuple[bool, ...]

    @classmethod
    def declared(
        cls, names: Sequence[str], levels: Counts = None, misconceptions: Collection[str] = ()
    ) -> "Scales":
        """Check the options of a ``QMatrix``."""
        counts = by_name("levels", levels, names, "attribute")
        wanted = [*map(str, misconceptions)]
        found = locate(wanted, names)
        if unknown := [name for name, at in zip(wanted, found, strict=True) if at is None]:
            raise InputError(
                f"misconceptions names {listing(unknown)}, but the attributes are {listing(names)}."
            )
        made = cls(
            tuple(names),
            tuple(count or 2 for count in counts),
            tuple(each in found for each in range(len(names))),
        )
        if both := [names[at] for at in found if at is not None and made.levels[at] > 2]:
            raise InputError(
                f"The misconception {listing(both)} is held or not, so it can have only two "
                "levels. Give levels by attribute."
            )
        return made

    @property
    def is_plain(self) -> bool:
        """Whether each attribute is its own threshold."""
        return max(self.levels) == 2 and not any(self.is_misconception)

    @cached_property
    def owner(self) -> Integers:
        """By threshold: its attribute."""
        return np.arange(len(self.names)).repeat(np.subtract(self.levels, 1))

    @cached_property
    def first(self) -> Integers:
        """By attribute: its lowest threshold."""
        return self.owner.searchsorted(np.arange(len(self.names)))

    @cached_property
    def level(self) -> Integers:
        """By threshold: the level at which it is passed."""
        return 1 + np.arange(len(self.owner)) - self.first[self.owner]

    @cached_property
    def is_flipped(self) -> Flags:
        """By threshold: whether it is the absence of a misconception."""
        return np.array(self.is_misconception)[self.owner]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """By threshold: what the probabilities of ``shares`` are called."""
        pairs = zip(self.owner.tolist(), self.level.tolist(), strict=True)
        return tuple(self.names[at] + f">={level}" * (self.levels[at] > 2) for at, level in pairs)

    @cached_property
    def thresholds(self) -> tuple[str, ...]:
        """Their names."""
        pairs = zip(self.is_flipped.tolist(), self.columns, strict=True)
        return tuple("no " * is_flipped + name for is_flipped, name in pairs)

    @property
    def prerequisites(self) -> list[tuple[int, int]]:
        """Every pair of a lower and a higher threshold of one attribute."""
        spans = zip(self.first.tolist(), self.levels, strict=True)
        return [pair for at, count in spans for pair in combinations(range(at, at + count - 1), 2)]

    def written(self, passed: Codes) -> Codes:
        """Levels, and 1 for a misconception that is held. The last axis is by threshold."""
        if self.is_plain:
            return passed
        return np.add.reduceat(passed ^ self.is_flipped, self.first, axis=-1, dtype=np.uint8)

    def passed(self, written: np.ndarray) -> Codes:
        """The inverse of ``written``."""
        return ((written[..., self.owner] >= self.level) ^ self.is_flipped).view(np.uint8)

    def shares(self, of_passing: Floats) -> Floats:
        """The chance of reaching a level or of holding a misconception; its own inverse."""
        return np.where(self.is_flipped, 1 - of_passing, of_passing)

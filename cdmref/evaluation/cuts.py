"""What is observed of an answer: that its score is at least h, or that it is a given option.

The models work on parts, which only some people reach. Whoever answers an item has a value on each
of its *cuts*, so tables of cuts show the answers as users know them. A binary item is its one cut.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cdmref.arrays import MISSING, RIGHT, Codes, Flags, Floats, Integers
from cdmref.data.qmatrix import QMatrix
from cdmref.data.scheme import Scheme


class Chain(NamedTuple):
    """Turns values of parts into those of cuts. Both are chances, or both are flags.

    ``links`` pairs the rows at each later place in an item with the rows before them.
    """

    links: list[tuple[Integers, Integers]]
    is_nominal: Flags
    is_last_option: Flags

    def __call__(self, of_parts: np.ndarray) -> np.ndarray:
        """Each row holds the value of its cut's ``part``."""
        if not self.links:
            return of_parts
        found = self.reached(of_parts)
        found[~self.is_last_option] *= of_parts[~self.is_last_option]
        return found

    def reached(self, of_parts: np.ndarray) -> np.ndarray:
        """That the item has not ended before each row."""
        reached, goes_on = np.ones_like(of_parts), of_parts.copy()
        goes_on[self.is_nominal] = 1 - of_parts[self.is_nominal]
        for rows, before in self.links:
            reached[rows] = reached[before] * goes_on[before]
        return reached


@dataclass(frozen=True, eq=False)
class Cuts:
    """By cut: its item, and its part. The last of three or more options has that of the one before.

    Without a ``scheme``, each part is its own cut.
    """

    item: Integers
    part: Integers
    scheme: Scheme | None = None

    @classmethod
    def of(cls, q: QMatrix) -> Self:
        """Of a test."""
        if q.is_plain or not (scheme := q.scheme).has_categories:
            return cls.of_parts(q)
        is_final = np.diff(scheme.item, append=-1) != 0
        part = np.arange(len(q.items)).repeat(
            1 + (is_final & scheme.is_nominal & (scheme.place > 0))
        )
        return cls(scheme.item[part], part, scheme)

    @classmethod
    def of_parts(cls, q: QMatrix) -> Self:
        """The parts as they are: missing for those who did not reach them."""
        parts = np.arange(len(q.items))
        return cls(parts if q.is_plain else q.scheme.item, parts)

    def __len__(self) -> int:
        return len(self.item)

    @cached_property
    def first(self) -> Integers:
        """Where each item's cuts start, and then their total."""
        return self.item.searchsorted(np.arange(self.item[-1] + 2))

    @cached_property
    def place(self) -> Integers:
        """How many of its item's cuts come before it."""
        return np.arange(len(self)) - self.first[self.item]

    @cached_property
    def is_nominal(self) -> Flags:
        """Whether it is the choice of an option."""
        return (
            np.zeros(len(self), bool) if self.scheme is None else self.scheme.is_nominal[self.part]
        )

    @cached_property
    def earns_a_point(self) -> Flags:
        """An item's score is the sum of these cuts."""
        return ~self.is_nominal | (self.place == 0)

    @cached_property
    def labels(self) -> list[str]:
        """``">=2"`` or ``"option B"``; that of a binary item is ``"right"``."""
        if self.scheme is None:
            return ["right"] * len(self)
        return [
            f"option {item.categories[place]}"
            if self.is_nominal[first]
            else (f">={place + 1}" if count > 1 else "right")
            for item, first, count in zip(
                self.scheme.items, self.first, np.diff(self.first), strict=False
            )
            for place in range(count)
        ]

    @cached_property
    def chain(self) -> Chain:
        """For arrays with a row for each cut."""
        return self.chain_over(np.ones(len(self), np.int64))

    def chain_over(self, counts: Integers) -> Chain:
        """For arrays with so many rows for each cut, which are the same people within an item."""
        if self.scheme is None:
            return Chain([], np.empty(0, bool), np.empty(0, bool))
        cut = np.arange(len(self)).repeat(counts)
        later = (np.flatnonzero((self.place == at)[cut]) for at in range(1, self.place.max() + 1))
        links = [(rows, rows - counts[cut[rows]]) for rows in later]
        return Chain(links, self.is_nominal[cut], (np.diff(self.part, prepend=-1) == 0)[cut])

    def from_parts(self, of_parts: np.ndarray) -> np.ndarray:
        """From the parts' chances or flags on the first axis, those of the cuts."""
        return of_parts if self.scheme is None else self.chain(of_parts[self.part])

    def codes(self, parts: Codes) -> Codes:
        """Cut x column, from part x column: missing only where the item was not answered."""
        if self.scheme is None:
            return parts
        unanswered = (parts[self.scheme.first[:-1]] == MISSING)[self.item]
        return np.where(unanswered, np.uint8(MISSING), self.from_parts(parts == RIGHT))

    @cached_property
    def points(self) -> Floats:
        """By item: its highest score."""
        return np.bincount(self.item, self.earns_a_point).astype(float)

    def share_of_points(self, of_cuts: np.ndarray) -> Floats:
        """From cuts on the first axis, each item's score as a share of its highest."""
        if self.scheme is None:
            return of_cuts
        shares = self.earns_a_point / self.points[self.item]
        return np.add.reduceat((of_cuts.T * shares).T, self.first[:-1])

"""The cells that hold answers, person x item, before they are understood.

They are a table, or a log with an entry for each answer. The checks of a reader see both through
the same methods, and look at no more than a few rows or columns of a log as a table.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cdmref.arrays import Codes, Flags, Integers
from cdmref.io.coded import Coded, Dense, Sparse
from cdmref.io.coding import encode, look_up, meaning, meanings_by_column

type AnswerTable = Wide | Log
type Meanings = list[list[float | str]]
# Given a code for each of each item's meanings, it codes the cells.
type Coder = Callable[[Sequence[Codes]], Coded]


@dataclass(frozen=True, eq=False)
class Wide:
    """A row for each person and a column for each item."""

    table: pd.DataFrame

    @property
    def index(self) -> pd.Index:
        """The people."""
        return self.table.index

    @property
    def columns(self) -> pd.Index:
        """The items."""
        return self.table.columns

    def rows(self, positions: Integers | list[int]) -> pd.DataFrame:
        """A few people's cells."""
        return self.table.iloc[positions]

    def column(self, position: int) -> pd.Series:
        """One item's cells."""
        return self.table.iloc[:, position]

    def may_hold(self, positions: list[int], test: Callable[[str], bool]) -> list[int]:
        """These columns, less any of which it is known at once that no cell passes a test."""
        return positions

    def with_columns(self, positions: list[int]) -> "Wide":
        """Some columns, in any order. The position -1 gives an empty one."""
        if -1 not in positions:
            return Wide(self.table.iloc[:, positions])
        counted = self.table.set_axis(range(len(self.columns)), axis="columns")
        return Wide(counted.reindex(columns=positions))

    def with_people(self, index: pd.Index, kept: Flags | None = None) -> "Wide":
        """The rows that are kept, under these names."""
        return Wide((self.table if kept is None else self.table[kept]).set_axis(index))

    def encode(self, missing: Collection[object], text: bool, highest: int) -> Coded:
        """Read each cell as a score up to the ``highest``, as missing or as unknown."""
        return Dense(encode(self.table, missing, text, highest))

    def meanings(self) -> tuple[Meanings, Coder]:
        """What each item's distinct cells mean, and a way to code the cells by that."""
        columns = meanings_by_column(self.table)

        def coded(by_item: Sequence[Codes]) -> Coded:
            codes = np.empty(self.table.shape[::-1], np.uint8)
            for item, (positions, _) in enumerate(columns):
                codes[item] = by_item[item].take(positions)
            return Dense(codes)

        return [meanings for _, meanings in columns], coded


@dataclass(frozen=True, eq=False)
class Log:
    """Each answer's place among the people, the items and the ``distinct`` cells.

    The place of an empty cell is -1. The methods are those of :class:`Wide`.
    """

    index: pd.Index
    columns: pd.Index
    distinct: list[object]
    person: np.ndarray
    item: np.ndarray
    cell: np.ndarray

    def rows(self, positions: Integers | list[int]) -> pd.DataFrame:
        """A few people's cells."""
        some = self._renumbered("person", positions, len(self.index))
        cells = np.full((len(positions), len(self.columns)), -1)
        cells[some.person, some.item] = some.cell
        return pd.DataFrame(self._as_written(cells), self.index[positions], self.columns, object)

    def column(self, position: int) -> pd.Series:
        """One item's cells."""
        cells, chosen = np.full(len(self.index), -1), self.item == position
        cells[self.person[chosen]] = self.cell[chosen]
        return pd.Series(self._as_written(cells), self.index, object, self.columns[position])

    def may_hold(self, positions: list[int], test: Callable[[str], bool]) -> list[int]:
        """Those of these columns in which a cell passes a test."""
        if not positions:
            return []
        passes = np.array([*(test(str(cell)) for cell in self.distinct), False])
        return np.intersect1d(positions, self.item[passes[self.cell]]).tolist()

    def with_columns(self, positions: list[int]) -> "Log":
        """Some columns, in any order. The position -1 gives an empty one."""
        some = self._renumbered("item", positions, len(self.columns))
        return replace(some, columns=self.columns[positions])

    def with_people(self, index: pd.Index, kept: Flags | None = None) -> "Log":
        """The rows that are kept, under these names."""
        some = self if kept is None else self._renumbered("person", kept.nonzero()[0], len(kept))
        return replace(some, index=index)

    def encode(self, missing: Collection[object], text: bool, highest: int) -> Coded:
        """Read each cell as a score up to the ``highest``, as missing or as unknown."""
        return self._coded(look_up(self.cell, self.distinct, set(map(meaning, missing)), highest))

    def meanings(self) -> tuple[Meanings, Coder]:
        """What each item's distinct cells mean, and a way to code the cells by that."""
        meant = ["", *map(meaning, self.distinct)]
        positions, pairs = pd.factorize(self.item * len(meant) + self.cell + 1, sort=True)
        items, cells = np.divmod(pairs, len(meant))
        by_item = np.split(cells, items.searchsorted(np.arange(1, len(self.columns))))
        return (
            [[meant[cell] for cell in each.tolist()] for each in by_item],
            lambda codes: self._coded(np.concatenate(codes)[positions]),
        )

    def _coded(self, codes: Codes) -> Coded:
        return Sparse.of((len(self.columns), len(self.index)), self.item, self.person, codes)

    def _as_written(self, cells: Integers) -> np.ndarray:
        return np.fromiter([*self.distinct, np.nan], object)[cells]

    def _renumbered(self, axis: str, positions: Integers | list[int], count: int) -> "Log":
        """The answers of some people or to some items, which are numbered in the order given."""
        places = np.full(count + 1, -1)  # the last is for the position -1
        places[positions] = np.arange(len(positions))
        parts = {"person": self.person, "item": self.item, "cell": self.cell}
        parts[axis] = places[parts[axis]]
        if not (kept := parts[axis] >= 0).all():
            parts = {name: part[kept] for name, part in parts.items()}
        return Log(self.index, self.columns, self.distinct, **parts)

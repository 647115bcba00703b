"""A Q-matrix with a row for each step, option or strategy of an item."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cdmref.arrays import Codes
from cdmref.errors import InputError, listing
from cdmref.io.coding import distinct_meanings, is_absent, meaning
from cdmref.io.names import fold, texts

STEP, OPTION, STRATEGY = "step", "option", "strategy"
# By heading, as ``fold`` leaves it.
KINDS = {
    **dict.fromkeys(("step", "cat", "category"), STEP),
    **dict.fromkeys(("option", "choice"), OPTION),
    "strategy": STRATEGY,
}
_JOINT = "\x1f"  # between the parts of a row's name


class Rows(NamedTuple):
    """One item's q-vectors, with their labels. ``kind`` is empty for an ordinary item.

    ``right`` is the place of the right option, if the table tells it.
    """

    kind: str
    labels: tuple[str, ...]
    entries: tuple[tuple[int, ...], ...]
    right: int | None = None


def kinds_of_columns(table: pd.DataFrame) -> dict[int, str]:
    """The positions of the columns that are headed like a step, an option or a strategy."""
    return {at: KINDS[fold(name)] for at, name in enumerate(table.columns) if fold(name) in KINDS}


def row_names(items: pd.Series, table: pd.DataFrame, kinds: dict[int, str]) -> pd.Series:
    """A name for each row, from its item and its label. ``by_item`` takes them apart again."""
    names = []
    for item, *labels in zip(
        texts(items), *(texts(table.iloc[:, at]) for at in kinds), strict=True
    ):
        given = [
            pair for pair in zip(kinds.values(), labels, strict=True) if not is_absent(pair[1])
        ]
        if len(given) > 1:
            raise InputError(
                f"A row of item {item!r} has both a {given[0][0]} and a {given[1][0]}. An item can "
                "have one of those; leave the other cell empty."
            )
        names.append(_JOINT.join([item, *(given[0] if given else ("", ""))]))
    return pd.Series(names, items.index, name=items.name)


def readable(text: str) -> str:
    """A message in which rows are named as people would."""
    return text.replace(repr(_JOINT * 2)[1:-1], "").replace(repr(_JOINT)[1:-1], " ")


def by_item(names: Sequence[str], entries: Codes) -> dict[str, Rows]:
    """Gather the columns of attribute x row under their items, in the order of their first rows."""
    gathered: dict[str, list[tuple[str, str, tuple[int, ...]]]] = {}
    for name, row in zip(names, entries.T.tolist(), strict=True):
        item, kind, label = name.split(_JOINT)
        gathered.setdefault(item, []).append((kind, label.strip(), tuple(row)))
    return {item: _rows_of(item, rows) for item, rows in gathered.items()}


def _rows_of(item: str, rows: list[tuple[str, str, tuple[int, ...]]]) -> Rows:
    kinds, meant = {row[0] for row in rows}, [meaning(row[1]) for row in rows]
    if len(kinds) > 1 or len(set(meant)) < len(rows):
        raise InputError(
            f"Item {item!r} has {len(rows)} rows in the Q-matrix, labelled "
            f"{listing(row[1] for row in rows)}. Each needs a step of its own, or each an option, "
            "or each a strategy."
        )
    (kind,) = kinds
    if kind == STEP:
        if set(meant) != set(range(1, len(rows) + 1)):
            raise InputError(
                f"The steps of item {item!r} are {listing(row[1] for row in rows)}, but must count "
                "from 1 without a gap. Step 1 leads from a score of 0 to a score of 1."
            )
        rows = [(kind, str(step + 1), rows[meant.index(step + 1)][2]) for step in range(len(rows))]
    return Rows(kind, tuple(row[1] for row in rows), tuple(row[2] for row in rows))


def without_levels(
    table: pd.DataFrame, but: Sequence[int]
) -> tuple[pd.DataFrame, dict[str, Codes]]:
    """The table with 1 for every higher level, and by heading the levels of those columns."""
    table, found = table.copy(), {}
    for at, (heading, column) in enumerate(table.items()):
        positions, meanings = distinct_meanings(column)
        is_level = [each == "" or each in range(10) for each in meanings]
        if at not in but and all(is_level):
            levels = np.array([each or 0 for each in meanings], np.uint8)[positions]
            is_numbering = np.array_equal(levels, 1 + np.arange(len(levels))) and len(levels) > 2
            if levels.max() > 1 and not is_numbering:
                table.isetitem(at, levels.clip(max=1))
                found[str(heading)] = levels
    return table, found

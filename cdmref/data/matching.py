"""Finding the items of a Q-matrix among the columns of the responses."""

from collections.abc import Sequence

import pandas as pd

from cdmref.data.file import advice
from cdmref.data.names import fold, locate
from cdmref.data.qmatrix import QMatrix
from cdmref.errors import InputError, listing

_ROWS_SEARCHED = 1000


def find_items(
    q: QMatrix, table: pd.DataFrame, columns: Sequence[str] | None
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The items' columns in Q's order, and the names of the columns left over."""
    if columns is None:
        _check_count(q, table)
        return table, ()
    if columns == q.items:
        return table, ()
    found = locate(q.items, columns)
    positions = [position for position in found if position is not None]
    unused = tuple(columns[other] for other in sorted(set(range(len(columns))) - set(positions)))
    if absent := [item for item, place in zip(q.items, found, strict=True) if place is None]:
        others = f" Columns that Q does not name: {listing(unused)}." if unused else ""
        raise InputError(
            f"The responses have no column for item {listing(absent)} of the Q-matrix.{others} "
            + _likely_mistake(absent, table, none_found=not positions)
        )
    return table.iloc[:, positions], unused


def _check_count(q: QMatrix, table: pd.DataFrame) -> None:
    n_columns, n_items = table.shape[1], len(q.items)
    if n_columns == n_items:
        return
    hint = ""
    if n_columns == 1:
        hint = " Answers that run together, as in 0110, need a blank or a comma between them."
    elif n_columns == len(q.attributes) or len(table) == n_items:
        hint = " Is one of them transposed?"
    elif n_columns > n_items:
        hint = (
            " Declare the others as id_column, groups, frequencies or sampling_weights; without a "
            "header the columns are called V1, V2, ..."
        )
    raise InputError(
        f"The responses have {n_columns} unnamed columns but the Q-matrix has {n_items} items "
        f"(rows).{hint}"
    )


def _likely_mistake(absent: Sequence[str], table: pd.DataFrame, none_found: bool) -> str:
    if none_found:
        wanted, top = set(map(fold, absent)), table.head(_ROWS_SEARCHED)
        for name, cells in [("the index", top.index), *top.items()]:
            names = set(map(fold, cells.tolist()))
            if 2 * len(wanted & names) > max(len(wanted), 4):
                return (
                    f"The items' names are in {name!r}. With a row for each answer, give "
                    "id_column, item_column and answer_column; with a row for each item, the "
                    "table is transposed."
                )
        if table.shape[1] == 1:
            return f"If the columns were not told apart, use {advice('separator', ';')}."
    return "Items are matched by name, so check the spelling and the header."

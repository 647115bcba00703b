"""Reading an answer key: the right answer to each item, which scores raw answers.

In ``cdmref.io`` a *key* is always that. A *key row* holds it among the responses, and a *key
column* in the Q-matrix.
"""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cdmref.errors import InputError, listing
from cdmref.io.coding import is_absent, meaning
from cdmref.io.names import ITEM_HEADINGS, KEY_HEADINGS, fold, labels, locate, texts
from cdmref.io.reading import File, Table, is_typed_in, read_table

type KeySource = Table | pd.Series | Sequence[Any]
type Key = tuple[str, ...] | dict[str, str]  # in Q's order, or by item

_SPELLED_OUT = re.compile(r"([^\W_]|-)+|[^,;]*([,;][^,;]*)+|[^\W_]+(\s+[^\W_]+)+")


def read_key(source: KeySource) -> Key:
    """The right answers, as text."""
    if isinstance(source, str) and not os.path.exists(source) and _SPELLED_OUT.fullmatch(source):  # noqa: PTH110
        return (source,)
    if isinstance(source, str | os.PathLike) and source:
        return _from_file(source if isinstance(source, File) else File(source))
    if isinstance(source, Mapping):
        source = pd.Series(source, dtype=object).rename(index=str)
    if getattr(source, "ndim", len(getattr(source, "shape", ()))) == 2:
        return _from_table(read_table(source, "answer key"))
    if not pd.api.types.is_list_like(source, allow_sets=False):
        raise InputError(f"key must give the right answer to each item, not {source!r}.")
    answers = source if isinstance(source, pd.Series) else pd.Series(list(source), dtype=object)  # type: ignore[arg-type]
    if any(map(pd.api.types.is_list_like, answers)):
        raise InputError("key must give one right answer to each item.")
    items = labels(answers.index)
    return texts(answers) if items is None else key_by_item(items, texts(answers))


def key_by_item(items: Sequence[str], answers: Sequence[str]) -> dict[str, str]:
    """A key from pairs, in which an item may recur."""
    key: dict[str, str] = {}
    for item, answer in zip(items, answers, strict=True):
        if answer and meaning(key.setdefault(item, answer)) != meaning(answer):
            raise InputError(
                f"The answer key gives item {item!r} both {key[item]!r} and {answer!r}."
            )
    return key


def in_order(
    key: Key, items: Sequence[str], written: Sequence[str] | None, has_gaps: bool = False
) -> tuple[str, ...]:
    """The key in Q's order. It may call the items as Q was ``written``, or as the responses do.

    One that ``has_gaps`` may leave items out, or give them a dash.
    """
    if isinstance(key, dict):
        names, answers = list(key), list(key.values())
        found = locate(as_called(names, items, written), names)
        key = tuple("" if position is None else answers[position] for position in found)
    elif len(key) == 1 < len(items):
        key = _split(key[0], len(items))
    if len(key) != len(items):
        raise InputError(
            f"The answer key has {len(key)} answers ({listing(key)}) but the Q-matrix has "
            f"{len(items)} items. If a file or a column of Q was meant, check its name."
        )
    if has_gaps:
        return tuple("" if is_absent(answer) or answer == "-" else answer for answer in key)
    if lacking := [item for item, answer in zip(items, key, strict=True) if is_absent(answer)]:
        raise InputError(
            f"The answer key has no answer for item {listing(lacking)}. For an item that is scored "
            "already, give 1."
        )
    return key


def as_called(
    names: Collection[str], items: Sequence[str], written: Sequence[str] | None
) -> Sequence[str]:
    """The items' final names, or those that Q was ``written`` with: whichever a mapping uses."""
    used = set(map(fold, names))
    return max(written or items, items, key=lambda each: len(used.intersection(map(fold, each))))


def _split(text: str, n_items: int) -> tuple[str, ...]:
    """The answers in ``"A, B, D"``, ``"cat dog hen"`` or ``"ABD"``."""
    if re.search("[,;]", text):
        return tuple(answer.strip() for answer in re.split("[,;]", text))
    words = text.split()
    return tuple(words if len(words) == n_items else "".join(words))


def _from_file(file: File) -> Key:
    # No rule tells a key's header from its first row, so they are read alike.
    cells = replace(file, header=False) if is_typed_in(file) and file == File(file.path) else file
    return _from_table(read_table(cells, "answer key"))


def _from_table(table: pd.DataFrame) -> Key:
    """A key down a column or along a row, beside the items' names or without them."""
    if labels(table.index) is not None:
        table = table.reset_index(allow_duplicates=True)
    grid = np.array([texts(column) for _, column in table.items()], object).T
    if table.empty:
        raise InputError("The answer key is empty.")
    if (header := labels(table.columns)) is not None:
        grid = np.vstack([np.array(header, object), grid])
    sides = (grid, grid.T)
    for first, *rows in sides:
        folded = [fold(cell) for cell in first]
        if rows and (key_columns := [at for at, name in enumerate(folded) if name in KEY_HEADINGS]):
            item_column = next((at for at, name in enumerate(folded) if name in ITEM_HEADINGS), 0)
            answers = tuple(row[key_columns[0]] for row in rows)
            items = [row[item_column] for row in rows]
            return answers if item_column == key_columns[0] else key_by_item(items, answers)
    for side in sides:
        if side.shape[1] == 1:
            return tuple(side[:, 0])
    for side in sides:
        if side.shape[1] == 2:
            return key_by_item(*side.T.tolist())
    raise InputError("The table of the answer key needs a column headed 'item' and one 'key'.")

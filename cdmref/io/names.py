"""Names of items, columns and people: keeping them as typed, and matching them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd

from cdmref.errors import InputError, listing

# Text that a spreadsheet would run. It is written behind an apostrophe, which reading removes.
FORMULA_START = r"'*[=+\-@\t\r]"

# Headings, as ``fold`` leaves them.
ITEM_HEADINGS = ("item", "items", "itemid", "itemname")
KEY_HEADINGS = (
    "key", "keys", "answerkey", "answer", "correct", "correctanswer", "correctoption",
    "correctresponse", "rightanswer", "solution",
)  # fmt: skip

_GAP_IN_NUMBER = re.compile(r"(?<=\d)[\s_.]+(?=\d)")
_GAP = re.compile(r"[\s_.\ufeff]+")


def labels(index: pd.Index) -> tuple[str, ...] | None:
    """An axis's names as text, or ``None`` where it only counts positions."""
    if isinstance(index.dtype, pd.StringDtype):  # Arrow lists them in a third of the time
        return tuple(map(str, cast(Any, index.array).__arrow_array__().to_pylist()))
    names = index.tolist()
    return None if names == list(range(len(names))) else tuple(map(str, names))


def headings(table: pd.DataFrame) -> tuple[str, ...]:
    """What a table's columns are called in options and messages. Unnamed, they are V1, V2, ..."""
    return labels(table.columns) or tuple(f"V{number + 1}" for number in range(table.shape[1]))


def texts(column: pd.Series) -> tuple[str, ...]:
    """A short column of labels as text, an empty cell being ``""``."""
    return tuple("" if pd.isna(cell) else str(cell) for cell in as_typed(column).tolist())


def as_typed(column: pd.Series) -> pd.Series:
    """A column of labels. SPSS, Stata and R store the label 7 as 7.0."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        values = column.dtype.categories.array.take(column.cat.codes.to_numpy(), allow_fill=True)
        column = pd.Series(values, column.index, name=column.name)
    if column.dtype.kind == "f":
        numbers = column.dropna().to_numpy(float)
        if (np.abs(numbers) < 2**53).all() and (numbers % 1 == 0).all():
            return column.astype("Int64" if column.hasnans else "int64")
    return column


def fold(name: object) -> str:
    """What is left of a name once letter case, spaces, dots and underscores do not matter.

    Programs that forbid spaces write ``Item 1`` as ``Item.1`` or ``ITEM_1``. ``1.1`` is not ``11``.
    """
    text = unicodedata.normalize("NFKC", str(name)).casefold()
    return _GAP.sub("", _GAP_IN_NUMBER.sub("\0", text))


def locate(wanted: Sequence[str], columns: Sequence[str]) -> list[int | None]:
    """The position of each name among the columns: as typed if it is there, or else folded."""
    exact = {name: position for position, name in enumerate(columns)}
    names = set(wanted)
    refuse_repeats([name for name in columns if name in names], "column", "table")
    found = [exact.get(name) for name in wanted]
    if None not in found:
        return found
    candidates = defaultdict(list)
    for position, name in enumerate(columns):
        if name not in names:
            candidates[fold(name)].append(position)
    seekers = defaultdict(list)
    for number, name in enumerate(wanted):
        if name not in exact and fold(name) in candidates:
            seekers[fold(name)].append(number)
    for folded, numbers in seekers.items():
        if len(numbers) > 1 or len(candidates[folded]) > 1:
            raise InputError(
                f"Cannot tell how {listing(wanted[each] for each in numbers)} goes with column "
                f"{listing(columns[each] for each in candidates[folded])}: the names differ only "
                "by letter case or spacing. Spell them exactly alike."
            )
        found[numbers[0]] = candidates[folded][0]
    return found


def are_among(names: Sequence[str], columns: Sequence[str]) -> bool:
    """Whether every name is that of a column, if only when folded."""
    return set(names) <= set(columns) or set(map(fold, names)) <= set(map(fold, columns))


def refuse_repeats(names: Sequence[str], kind: str, where: str, hint: str = "") -> None:
    """Raise if a name occurs twice."""
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"The {kind} name {listing(repeated)} is repeated in the {where}.{hint}")

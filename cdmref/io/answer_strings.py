"""A person's answers written as one string, such as ``0110`` or ``ABDC``."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdmref.errors import InputError
from cdmref.io.file import advice
from cdmref.io.names import as_typed, headings, locate, texts

_STRING = re.compile(r"[0-9.* _-]{3,}|[A-HTX.* _-]{3,}|[a-htx.* _-]{3,}")
_MIXED = re.compile(r"[0-9A-HTX.* _-]{3,}|[0-9a-htx.* _-]{3,}")  # options among scores, or an ID
_ONE_CELL = re.compile(r"[01]\.0+|-\d+")  # an answer with decimals, or a code for no answer
_CHARACTERS = pd.CategoricalDtype(pd.Index([chr(code) for code in range(128)], dtype=object))
_ROWS_JUDGED = 20


def is_answer_string(cell: object, mixed: bool = False) -> bool:
    """Whether a cell could be three answers or more, run together: digits, letters or ``mixed``."""
    pattern = _MIXED if mixed else _STRING
    return isinstance(cell, str) and bool(pattern.fullmatch(cell)) and not _ONE_CELL.fullmatch(cell)


def find_strings(
    table: pd.DataFrame, items: Sequence[str] | None, n_items: int, mixed: bool = False
) -> int | None:
    """The position of the one column that holds the answers to all items, if there is one."""
    if table.shape[1] >= n_items or any(
        position is not None for position in locate(items or (), headings(table))
    ):
        return None
    found = []
    for position, (_, column) in enumerate(table.head(_ROWS_JUDGED).items()):
        lengths = [len(cell) for cell in texts(column) if is_answer_string(cell, mixed)]
        if n_items in lengths or (table.shape[1] == 1 and 2 * len(lengths) > len(column)):
            found.append(position)
    return found[0] if len(found) == 1 else None


def split_strings(column: pd.Series, n_items: int) -> pd.DataFrame:
    """A column for each item, in Q's order."""
    name = column.name if isinstance(column.name, str) else ""
    if re.fullmatch(r"[\d.]{3,}.*", name) or (
        len(name) == n_items and is_answer_string(name, True) and not name.isalpha()
    ):
        raise InputError(
            f"The heading {column.name!r} looks like a person's answers. If it is, use "
            f"{advice('header', False)}."
        )
    strings = as_typed(column).astype("str").fillna("").replace("NA", "")
    lengths = strings.str.len().to_numpy()
    faulty = ((lengths != n_items) & (lengths > 0)) | ~strings.str.isascii().to_numpy(bool)
    if faulty.any():
        row = int(faulty.argmax())
        raise InputError(
            f"Row {row + 1} of the responses holds {strings.iloc[row]!r}: {lengths[row]} answers "
            f"run together, where the Q-matrix has {n_items} items. Write one character for each "
            "item and a dot for no answer, and store the strings as text, so that leading zeros "
            "are kept."
        )
    characters = np.frombuffer("".join(strings.str.ljust(n_items)).encode(), np.int8)
    by_item = characters.reshape(-1, n_items).T
    columns = (pd.Categorical.from_codes(codes, dtype=_CHARACTERS) for codes in by_item)
    return pd.DataFrame(dict(enumerate(columns)), column.index, copy=False)

"""Responses that are scored already, and the likely cause where a cell is no score."""

from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from cdmref.arrays import RIGHT, WRONG, Codes, Flags
from cdmref.errors import InputError
from cdmref.io.answer_tables import AnswerTable
from cdmref.io.coded import Coded
from cdmref.io.coding import UNKNOWN, USE_A_KEY, is_answer, meaning

_HIGHEST_SCORE = 6  # 7, 8 and 9 are the customary codes for no answer


def answer_codes(
    table: AnswerTable, items: Sequence[str], missing: Collection[object], text: bool
) -> Coded:
    """Code responses that are already scored, item by person, or say which cell is no score."""
    if any(map(is_answer, missing)):
        raise InputError("0 and 1 are answers; they cannot be declared missing.")
    codes = table.encode(missing, text)
    if codes.highest == UNKNOWN:
        refuse_unknown(table, items, codes, f"; answers must be 0 or 1.{_cause(table, codes)}")
    return codes


def refuse_unknown(
    table: AnswerTable, items: Sequence[str], codes: Coded, explanation: str
) -> NoReturn:
    """Name the first cell that is not understood."""
    row, item = first_unknown(codes)
    value = str(table.column(item).iat[row]).removesuffix(".0")
    person = "" if isinstance(table.index, pd.RangeIndex) else f" ({str(table.index[row])!r})"
    raise InputError(
        f"The responses hold {value!r} in row {row + 1}{person}, item {items[item]!r}{explanation} "
        f"Only if {value!r} means no answer, declare it with missing=[{value!r}] (--missing on "
        "the command line)."
    )


def _is_unknown(codes: Codes) -> Flags:
    return codes == UNKNOWN


def first_unknown(codes: Coded) -> tuple[int, int]:
    """The row and the item."""
    row = int((codes.by_column(_is_unknown) > 0).argmax())
    return row, int(codes.columns(np.array([row])).array.argmax())


def _cause(table: AnswerTable, codes: Coded) -> str:
    """What the first cell that is no score is likely to be, judged with the others of its item."""
    (row, item), (n_items, n_people) = first_unknown(codes), codes.shape
    if n_items > 2 and row in (0, n_people - 1) and _stands_out(codes, row):
        return f" If that row holds {'totals' if row else 'labels or a key'}, remove it."
    value = meaning(table.column(item).iat[row])
    if isinstance(value, str):
        is_option = value.isalpha() and not (codes.of_item(item) <= RIGHT).any()
        return f" If they are the options that people chose, {USE_A_KEY}" if is_option else ""
    if not 0 < value <= _HIGHEST_SCORE:
        return ""
    if value % 1 == 0 and not codes.by_item(lambda each: each == WRONG).any():
        return (
            f" If they are the numbers of the options that people chose, {USE_A_KEY} If they are "
            "coded 1/2 for wrong/right, subtract 1 from each."
        )
    return (
        " If this is partial credit, declare the items' highest scores with cdmref.QMatrix(q, "
        "max_score=...) (--max-score on the command line), or give Q a row for each step."
    )


def _stands_out(codes: Coded, row: int) -> bool:
    """Whether most of a row is not understood, though the rest of the table is."""
    unknown = codes.by_column(_is_unknown)
    return bool(unknown.sum() == unknown[row] > codes.shape[0] / 2)

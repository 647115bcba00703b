"""Rows among the responses that are no person: an answer key, or the points that items carry."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdmref._kernels.layout import Flags
from cdmref.data.coding import USE_A_KEY, is_absent, meaning
from cdmref.data.names import texts
from cdmref.errors import InputError, warn_of_input

_KEY = (
    r"((answer|scoring|master|test)[ _.-]?)?key([ _.-]*(form|version)?[ _.-]+\w|\d)?"
    r"|answers?|solutions?|(correct|right)([ _.-]?(answer|response|option)s?)?"
)
_POINTS = (
    r"((total|max(imum)?)[ _.-]*)?((point|pt|mark|score)s?[ _.-]?(possible|available)"
    r"|possible([ _.-]?(point|mark|score)s?)?)|max(imum)?[ _.-]*(point|pt|mark|score)s?"
    r"|maximum|out[ _.-]?of|(total[ _.-]?)?points|full[ _.-]?marks"
)
_LABEL = rf"[ _*#(<\[-]*({_KEY}|{_POINTS})( \(.*)?[ _*#)>\]:-]*"
_SURNAME = "Key"
_MOST_ROWS = 8  # in a column of remarks, the same words can stand beside any number of people


def find_key_rows(
    answers: pd.DataFrame, beside: Sequence[pd.Series], key: tuple[str, ...] | None
) -> tuple[Flags, tuple[str, ...] | None]:
    """Which rows are no person, by a label in a column ``beside`` the answers; and the key."""
    found: dict[int, str] = {}
    for column in beside:
        found |= _labelled_rows(column)
    is_person = np.ones(len(answers), bool)
    is_person[list(found)] = False
    for row, label in sorted(found.items()):
        place, cells = f"Row {row + 1} of the responses ({label!r})", texts(answers.iloc[row])
        is_points = re.search(_POINTS, label, re.IGNORECASE)
        if is_points or (key is None and all(meaning(cell) == 1 for cell in cells)):
            warn_of_input(f"{place} is not a person, and is left out.")
        elif key is None:
            _refuse_if_perhaps_scored(place, answers[is_person])
            warn_of_input(f"{place} is taken for the answer key, and scores the other rows.")
            key = cells
        elif list(map(meaning, cells)) != list(map(meaning, key)):
            raise InputError(
                f"{place} is an answer key that differs from the one given before. Remove the "
                "row, or rename it if it is a person. Forms with different keys need items of "
                "their own."
            )
    return ~is_person, key


def _labelled_rows(column: pd.Series) -> dict[int, str]:
    if column.dtype.kind != "O":
        return {}
    labels = column.astype("str")
    rows = np.flatnonzero(labels.str.fullmatch(_LABEL, case=False)).tolist()
    if len(rows) > _MOST_ROWS:
        return {}
    ends = (0, len(column) - 1)
    return {row: labels.iloc[row] for row in rows if labels.iloc[row] != _SURNAME or row in ends}


def _refuse_if_perhaps_scored(place: str, people: pd.DataFrame) -> None:
    cells = people.head(100).to_numpy().ravel()
    if all(pd.isna(cell) or is_absent(cell) or meaning(cell) in (0, 1) for cell in cells):
        raise InputError(
            f"{place} looks like an answer key, but the other rows hold only 0 and 1. If those "
            f"are scores, remove the row. If they are raw answers, {USE_A_KEY}"
        )

"""The labels that people give to a key, or to a row of the items' points or statistics."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cdmref.io.names import texts

# In these patterns a blank stands for any gap between words, or none.
_KEY = (
    r"((answer|scoring|master|test|teacher'?s?) )?key( (form|version)?[_.\s-]+\w|\d+)?"
    r"|(model )?(answer|solution)s?|correct|(correct|right) (answer|response|option)s?"
    r"|(muster)?l(ö|oe)sung(en)?|schl(ü|ue)ssel|corrig[ée]|clave|soluci[óo]n|gabarito|答案|正解"
)
_POINTS = r"(point|pt|mark|score|grade)s?"
_STATISTIC = (
    rf"((total|max(imum)?|item) )*({_POINTS} (possible|available|value)|possible( {_POINTS})?)"
    rf"|(total|max(imum)?|full|perfect) ({_POINTS}|punkte|punktzahl)|out of|weights?|punkte"
    r"|((overall|class|group|item|grand|column) )?(average|mean|median|mode|total|m(ax|in)imum)s?"
    r"( score)?|item (max|difficulty)|difficulty|facility|p values?|st(andar)?d? dev(iation)?"
    r"|(%|percent(age)?|proportion|number|total|n|#) correct|mittelwert|summe|moyenne|promedio"
)
_ALSO_A_NAME = r"max|min|marks|points|sum|avg|count|sd|n"
_ANY = f"{_KEY}|{_STATISTIC}|{_ALSO_A_NAME}"
_SURNAME = "Key"
_MOST_ROWS = 12  # in a column of remarks, the same words can stand beside any number of people
_ROWS_JUDGED = 100
_ROWS_TO_SHOW_A_FORM = 10


class Label(NamedTuple):
    """One that ``is_doubtful`` could be a person's name or category, so the row's cells decide."""

    text: str
    is_key: bool
    is_doubtful: bool
    stands_out: bool


def find_labels(column: pd.Series, holds_ids: bool) -> dict[int, Label]:
    """The labels in a column beside the answers, by row."""
    if column.dtype.kind != "O":
        return {}
    cells = column.astype("str")
    # pandas would hand this pattern to Python, which takes seconds on a million IDs.
    matches = pc.match_substring_regex(pa.array(cells), f"^{_pattern(_ANY)}$", ignore_case=True)
    is_label = np.asarray(matches.fill_null(False))
    rows = np.flatnonzero(is_label).tolist()
    if not 0 < len(rows) <= min(_MOST_ROWS, len(column) - 1):
        return {}
    found = dict(zip(rows, texts(cells.iloc[rows]), strict=True))
    others = [cell for cell in texts(cells[~is_label][:_ROWS_JUDGED]) if cell]
    are_categories = not holds_ids and 2 * len(set(others)) <= len(others) > 0
    names_people = holds_ids or (not are_categories and len(others) >= _ROWS_TO_SHOW_A_FORM)
    labels = {}
    for row, text in found.items():
        is_key = _is(_KEY, text)
        is_shared = are_categories and list(found.values()).count(text) > 1
        if not is_shared and (text != _SURNAME or row in (0, len(column) - 1)):
            is_doubtful = _is(_ALSO_A_NAME, text) or not (names_people or " " in text or is_key)
            labels[row] = Label(text, is_key, is_doubtful, are_numbered(others))
    return labels


def is_row_label(text: str) -> bool:
    """Whether a cell could label a key, or a row of points or statistics."""
    return _is(_ANY, text)


def are_numbered(ids: list[str]) -> bool:
    """Whether these IDs all hold a digit, so that a mere word among them is no ID."""
    return len(ids) >= _ROWS_TO_SHOW_A_FORM and all(re.search(r"\d", each) for each in ids)


def _pattern(words: str) -> str:
    return rf"[ _*#(<\[-]*({words.replace(' ', r'[_.\s-]*')})( \(.*)?[ _*#)>\]:.-]*"


def _is(words: str, text: str) -> bool:
    return bool(re.fullmatch(_pattern(words), text, re.IGNORECASE))

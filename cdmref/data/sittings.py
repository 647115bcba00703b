"""Telling that a table with a row for each answer holds more than one sitting of a person.

Mastery changes between sittings, so their answers must not be pooled into one profile.
"""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdmref._kernels.layout import Integers
from cdmref.data.file import leaving_out
from cdmref.data.names import texts
from cdmref.errors import InputError

_TIME_HEADING = re.compile(
    r"(wave|occasion|sitting|session|admin(istration)?|visit|round|cycle|phase|period|t|time|when"
    r"|timepoint|date|day|week|month|season|term|quarter|(se|tri)mester|year|prepost|retest"
    r"|measurement|welle|(mess)?zeitpunkt|vague|ola|onda)s?"
)
_TIME = re.compile(
    r"(spring|summer|autumn|fall|winter|baseline|[bme]oy|before|after)\b.*|follow.?up.*"
    r"|(pre|mid|post|delayed|re)(.?test)?\W?\d*|(t|w|time|wave|week|day|term|year).?\d+"
    r"|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(r?uary|ch|il|e|y|ust|t?ember|ober)?\W*\d*"
    r"|(19|20)\d\d([-/.]?\d\d){0,2}|\d\d?[-/.]\d\d?[-/.]\d{2,4}"
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_OF_DAY = r"[ T]\d\d?:\d\d.*"
_MOST_NUMBERED_SITTINGS = 8  # a column headed "time" with more values holds response times
_VALUES_JUDGED = 100


def refuse_several_sittings(
    person: Integers, item: Integers, ids: pd.Series, items: pd.Series, columns: Sequence[pd.Series]
) -> None:
    """Raise if a person answers an item twice, or if a column shows answers at several times."""
    answer = person * (item.max() + 1) + item
    if (repeated := pd.Index(answer).duplicated()).any():
        row = int(repeated.argmax())
        problem = (
            f"Person {str(ids.iloc[row])!r} has a second answer to item {str(items.iloc[row])!r} "
            f"in row {row + 1}."
        )
        telling = [each for each in columns if _n_pairs(answer, each) == len(answer)]
        if not telling:
            raise InputError(f"{problem} Keep one row for each person and item.")
        name = min(telling, key=pd.Series.nunique).name
        raise InputError(f"{problem} The column {name!r} tells the answers apart. {_advice(name)}")
    for column in columns:
        if (times := _as_times(column)) is None:
            continue
        dated = (times.notna() & ~times.isin(["", "NA"])).to_numpy()
        n_sittings = _n_pairs(person[dated], times[dated])
        # A sitting holds several answers, where a response time goes with one.
        if len(pd.unique(person[dated])) < n_sittings <= dated.sum() / 2:
            raise InputError(
                f"The column {column.name!r} shows that people answered at several times, and one "
                f"profile cannot describe them all. {_advice(column.name)} If the answers do "
                f"belong to one sitting, {leaving_out(column.name)}."
            )


def _advice(name: object) -> str:
    return (
        f"Fit one sitting at a time, or give each person another ID at each sitting and use "
        f"groups={name!r}."
    )


def _n_pairs(numbers: Integers, column: pd.Series) -> int:
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return len(pd.unique(numbers * len(distinct) + codes))


def _as_times(column: pd.Series) -> pd.Series | None:
    """The column, with days for moments, if its heading or its values speak of time."""
    spread = column.iloc[np.linspace(0, len(column) - 1, _VALUES_JUDGED).astype(int)]
    sample = {text for text in texts(spread) if text}
    if any(re.search(_TIME_OF_DAY, text) for text in sample):
        return column.astype("str").str.replace(_TIME_OF_DAY, "", regex=True)
    if sample and all(_TIME.fullmatch(text.lower().replace("_", " ")) for text in sample):
        return column
    words = _WORD.findall(str(column.name))
    is_headed = any(_TIME_HEADING.fullmatch(word.lower()) for word in words)
    is_measure = len(sample) > _MOST_NUMBERED_SITTINGS and any(text[0].isdigit() for text in sample)
    return column if is_headed and not is_measure else None

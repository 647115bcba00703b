"""Sorting the columns of the responses into answers, IDs, groups and weights."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref._kernels.layout import Flags
from cdmref.data.coding import is_understood, meaning
from cdmref.data.file import advice
from cdmref.data.long_form import widen_responses
from cdmref.data.matching import find_items
from cdmref.data.names import labels
from cdmref.data.people import Column, PerPerson, Rows, find_column, identify
from cdmref.data.qmatrix import QMatrix, read_q
from cdmref.data.reading import Cells, Table
from cdmref.errors import InputError, warn_of_input

_PER_PERSON = ("frequencies", "sampling_weights", "groups")


class Roles(NamedTuple):
    """The options of :func:`cdmref.fit` that may name a column."""

    id_column: str | None
    item_column: str | None
    answer_column: str | None
    frequencies: PerPerson
    sampling_weights: PerPerson
    groups: PerPerson

    def positions(self, table: pd.DataFrame) -> dict[str, int]:
        """Where each named column is."""
        found = {
            option: find_column(table, given, option)
            for option, given in zip(self._fields, self, strict=True)
            if given is not None and (isinstance(given, str) or option not in _PER_PERSON)
        }
        if len(set(found.values())) < len(found):
            raise InputError(f"Two of {', '.join(found)} name the same column.")
        return found


class Arranged(NamedTuple):
    """Answers by person and in Q's order, and the values that go with them, still unchecked."""

    q: QMatrix
    answers: pd.DataFrame
    rows: Rows
    unused: tuple[str, ...]
    frequencies: ArrayLike | Column | None
    sampling_weights: ArrayLike | Column | None
    groups: ArrayLike | Column | None


def arrange(
    cells: Cells, q: Table | QMatrix, roles: Roles, missing: Collection[object]
) -> Arranged:
    """Give each column its part."""
    table, blank = cells
    if 0 in table.shape:
        raise InputError("The responses are empty. They need one row per person, below a header.")
    positions = roles.positions(table)
    unused: tuple[str, ...] = ()
    rows = None
    if roles.item_column is not None or roles.answer_column is not None:
        rows = _rows(cells.filled(), positions)
        table, positions, unused = _widened(cells.filled(), positions)
        blank, q = None, read_q(q)  # the order in which items first appear must not name Q's rows
    elif blank is not None and (positions or not isinstance(table.index, pd.RangeIndex)):
        table, blank = cells.filled(), None  # a person would have an ID, a group or a weight
    answers, columns = table, labels(table.columns)
    if positions:
        answers = table.iloc[:, np.delete(np.arange(table.shape[1]), list(positions.values()))]
        columns = columns and labels(answers.columns)
        if answers.empty:
            raise InputError("The responses have no columns left for the items.")
    if columns and missing and cells.blank is not None:
        _refuse_answers_as_header(columns, missing)
    q = read_q(q, columns)
    answers, others = find_items(q, answers, columns)
    if blank is not None and blank.any():
        answers = Cells(answers, blank if others else _blank_end(blank)).filled()
    rows = rows or _rows(table if positions else answers, positions)
    if "id_column" in positions:
        answers = answers.set_axis(identify(table.iloc[:, positions["id_column"]]))
    values: list[Any] = [
        Column(table.iloc[:, positions[option]]) if option in positions else getattr(roles, option)
        for option in _PER_PERSON
    ]
    return Arranged(q, answers, rows, unused + others, *values)


def _rows(table: pd.DataFrame, positions: dict[str, int]) -> Rows:
    ids = table.iloc[:, positions["id_column"]] if "id_column" in positions else None
    return Rows(table.index, ids)


def _widened(
    table: pd.DataFrame, positions: dict[str, int]
) -> tuple[pd.DataFrame, dict[str, int], tuple[str, ...]]:
    """The wide table, the positions of the named columns in it, and the columns left behind."""
    needed = ("id_column", "item_column", "answer_column")
    if not set(needed) <= set(positions):
        raise InputError(f"Responses with a row for each answer need all of {', '.join(needed)}.")
    if labels(table.columns) is None:
        table = table.rename(columns=lambda position: f"V{position + 1}")
    persons, items, answers = (table.iloc[:, positions[option]] for option in needed)
    carried = [option for option in _PER_PERSON if option in positions]
    wide = widen_responses(
        persons, items, answers, [table.iloc[:, positions[option]] for option in carried]
    )
    unused = tuple(map(str, table.columns.delete(list(positions.values()))))
    return wide, {option: at for at, option in enumerate(["id_column", *carried])}, unused


def _blank_end(blank: Flags) -> Flags:
    """With only items to go by, a blank row is a person unless no other row follows it."""
    end = np.logical_and.accumulate(blank[::-1])[::-1]
    if end.any():
        warn_of_input(
            f"The responses end in blank rows ({end.sum():,}), which are left out. To keep them "
            "as people with no answers, write NA in them or add a column of IDs."
        )
    return end


def _refuse_answers_as_header(columns: Collection[str], missing: Collection[object]) -> None:
    declared = set(map(meaning, missing))
    if all(is_understood(name) or meaning(name) in declared for name in columns):
        raise InputError(
            "The first row of the responses holds only answers and missing codes, yet looks like "
            f"a header. If it is a person, use {advice('header', False)}."
        )

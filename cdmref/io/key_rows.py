"""Rows among the responses that are no person: a key, or the items' points or statistics."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdmref.arrays import Flags, Integers
from cdmref.errors import InputError, warn_of_input
from cdmref.io.answer_tables import AnswerTable
from cdmref.io.coding import USE_A_KEY, is_absent, meaning
from cdmref.io.names import texts
from cdmref.io.row_labels import Label, are_numbered, find_labels

_ROWS_JUDGED = 100


def find_key_rows(
    answers: AnswerTable,
    ids: pd.Series | None,
    beside: Sequence[pd.Series],
    key: tuple[str, ...] | None,
) -> tuple[Flags, tuple[str, ...] | None]:
    """Which rows are no person, by a label among the IDs or ``beside`` them; and the key."""
    found: dict[int, Label] = {}
    for column in [*beside, *([] if ids is None else [ids])]:
        found |= find_labels(column, column is ids)
    unlabelled = np.delete(np.arange(len(answers.index)), list(found))
    usual = _given(answers.rows(unlabelled[:_ROWS_JUDGED])) if found else set()
    is_no_person = np.zeros(len(answers.index), bool)
    for row, label in sorted(found.items()):
        place, cells = _place(row, label.text), _cells(answers, row)
        if label.is_doubtful and _is_person(answers, row, label, usual):
            continue
        is_no_person[row] = True
        if not label.is_key or (key is None and _are_right(cells, key)):
            warn_of_input(f"{place} is not a person, and is left out.")
        elif key is None:
            if usual <= {0, 1}:
                raise InputError(
                    f"{place} looks like an answer key, but the other rows hold only 0 and 1. If "
                    "it is a person, rename it. If the others are scores, remove the row. If they "
                    f"are raw answers, {USE_A_KEY}"
                )
            warn_of_input(f"{place} is taken for the answer key, and scores the other rows.")
            key = cells
        elif not _are_right(cells, key):
            raise InputError(
                f"{place} is an answer key that differs from the one given before. Remove the "
                "row, or rename it if it is a person. Forms with different keys need items of "
                "their own."
            )
    if ids is not None and len(unlabelled):
        _refuse_unknown_label(answers, ids, unlabelled, key)
    return is_no_person, key


def _is_person(answers: AnswerTable, row: int, label: Label, usual: set[float | str]) -> bool:
    """Whether Max, say, is a person, or else the most that each item gives."""
    cells = _cells(answers, row)
    given = [meaning(cell) for cell in cells if not is_absent(cell)]
    numbers = [each for each in given if isinstance(each, float)]
    if 2 * sum(each not in usual | {0, 1} for each in numbers) > len(given):
        return False
    if given != [0 if "min" in label.text.lower() else 1] * len(cells):
        return True
    if not label.stands_out and row in (0, len(answers.index) - 1):
        raise _unclear(row, label.text)
    return not label.stands_out


def _refuse_unknown_label(
    answers: AnswerTable, ids: pd.Series, rows: Integers, key: tuple[str, ...] | None
) -> None:
    """A key under any name is the first or last row, and lacks a number where people have one."""
    for end in (rows[:_ROWS_JUDGED], rows[::-1][:_ROWS_JUDGED]):
        row, (label, *others) = int(end[0]), texts(ids.take(end))
        if not any(map(str.isdigit, label)) and are_numbered(others):
            cells = _cells(answers, row)
            is_raw = key is None and set(map(meaning, cells)) <= {"true", "false"}
            if is_raw or _are_right(cells, key):
                raise _unclear(row, label)


def _cells(answers: AnswerTable, row: int) -> tuple[str, ...]:
    return texts(answers.rows([row]).iloc[0])


def _given(answers: pd.DataFrame) -> set[float | str]:
    cells = pd.unique(answers.to_numpy().ravel())
    return {meaning(cell) for cell in cells if not pd.isna(cell) and not is_absent(cell)}


def _are_right(cells: Sequence[str], key: Sequence[str] | None) -> bool:
    return list(map(meaning, cells)) == list(map(meaning, key or "1" * len(cells)))


def _place(row: int, label: str) -> str:
    return f"Row {row + 1} of the responses ({label!r})"


def _unclear(row: int, label: str) -> InputError:
    return InputError(
        f"{_place(row, label)} could be a person, or else the items' key or points. If it is a "
        "person, give it an ID with a number. If it is the key to raw answers, label it KEY. "
        "Otherwise remove it."
    )

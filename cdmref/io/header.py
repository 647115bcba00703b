"""Telling the header of a text file or a sheet from a title above it and the data below.

What decides is particular to tests: in a column of answers, a cell that is no answer is a name.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat

from cdmref.errors import InputError
from cdmref.io.answer_strings import is_answer_string
from cdmref.io.coding import is_absent, is_understood, meaning
from cdmref.io.file import advice
from cdmref.io.row_labels import is_row_label

type Row = Sequence[str]

_MARK = re.compile(r"\D|yes|no", re.IGNORECASE)
_PADDED = re.compile(r"0\d")  # 01 is a name, though its value is an answer's


@dataclass(frozen=True)
class Header:
    """The columns' names, if they have any; the first row of data; and the cells in each row."""

    names: Row | None
    first_data_row: int
    width: int


def find_header(rows: Sequence[Row], stated: bool | None) -> Header:
    """Judge the first few rows that are not blank. ``stated`` is the user's word, if given."""
    lengths = Counter(map(len, reversed(rows)))
    width = max(lengths, key=lambda length: length * lengths[length])  # that of the most cells
    columns = _columns(rows, width)
    judged = _with_raw_answers_as_ones(rows, columns)
    position = 0 if stated else None if stated is False else _header_row(judged, width)
    if position is not None:
        return Header(_aligned(rows[position], columns), position + 1, width)
    if stated is False:
        return Header(None, 0, width)
    if is_row_label(rows[0][0]) and _header_row(judged[1:], width) is not None:
        raise InputError(
            f"The row {rows[0][0]!r} stands above the header. Move it below the header, or pass "
            f"over it, as in {advice('skip', 1)}."
        )
    return Header(None, _count_titles(judged, width), width)


def _columns(rows: Sequence[Row], width: int) -> list[Row]:
    return list(zip(*(row for row in rows if len(row) == width), strict=True))


def _with_raw_answers_as_ones(rows: Sequence[Row], columns: Sequence[Row]) -> list[Row]:
    """Letters, marks and strings of answers would otherwise pass for names."""
    bodies = [[cell for cell in cells[1:] if not is_absent(cell)] for cells in columns]
    marks = {cell for body in bodies for cell in body if _MARK.fullmatch(cell)}
    answers = dict(enumerate(map(_raw_answers, columns, bodies, repeat(marks))))
    return [
        ["1" if cell in answers.get(number, ()) else cell for number, cell in enumerate(row)]
        for row in rows
    ]


def _raw_answers(cells: Row, body: Row, marks: set[str]) -> set[str]:
    """The raw answers in a column, if most of its ``body``, below the first cell, is such."""
    chosen = [cell for cell in body if cell in marks]
    if 2 * len(chosen) > len(body) and len(set(chosen)) < len(chosen):
        return marks
    lengths = [len(cell) for cell in body if is_answer_string(cell)]
    if 2 * len(lengths) > len(body):
        return {cell for cell in cells if is_answer_string(cell) and len(cell) in lengths}
    return set()


def _header_row(rows: Sequence[Row], width: int) -> int | None:
    """The row above the data that names the most columns, unless that is a mere title."""
    columns = _columns(rows, width)
    answering = [number for number, cells in enumerate(columns) if _holds_answers(cells)]
    n_names = []
    for row in rows:
        cells = [row[number] for number in answering if number < len(row)] if answering else row
        if any(cells) and not _are_names([cell for cell in cells if cell]):
            break
        n_names.append(len(set(row) - {""}))
    if not n_names:
        return None
    best = n_names.index(max(n_names))
    n_used = sum(map(any, columns))
    is_title = rows[best][0] != "" and 2 * sum(map(bool, rows[best])) <= n_used
    return None if is_title else best


def _holds_answers(cells: Row) -> bool:
    """Whether most of a column is answers, or numbers that repeat as missing codes do."""
    counts = {cell: cells.count(cell) for cell in set(cells) - {""}}
    n_answers = sum(
        count
        for cell, count in counts.items()
        if is_understood(cell) or (count > 1 and not _is_word(cell))
    )
    return 0 < sum(counts.values()) <= 2 * n_answers


def _are_names(cells: Row) -> bool:
    strangers = [cell for cell in cells if not is_understood(cell) or _PADDED.match(cell)]
    if 2 * sum(map(_is_word, strangers)) >= len(cells):
        return True
    # Items may be numbered. Unlike answers and missing codes, their numbers never repeat.
    if not strangers or len(set(cells)) < len(cells):
        return False
    return len(strangers) > 1 or "2" in cells or len(cells) == 1


def _is_word(cell: str) -> bool:
    return isinstance(meaning(cell), str) and any(map(str.isalnum, cell))


def _count_titles(rows: Sequence[Row], width: int) -> int:
    """The lines of prose above a table that has no header."""
    for count, row in enumerate(rows):
        if len(row) == width:
            if not any(row[1:]) and _is_word(row[0]) and not is_understood(row[0]):
                raise InputError(
                    f"There is no header, and the row {row[0]!r} could be a title or a person with "
                    f"no answers. Remove a title; for a person, use {advice('header', False)}."
                )
            return count
        if 2 * sum(map(is_understood, row)) >= len(row):  # data, with too few or too many cells
            return count
    return 0


def _aligned(names: Row, columns: Sequence[Row]) -> Row:
    """A name, perhaps empty, for each column."""
    width = len(columns)
    if len(names) == width - 1 and any(columns[-1]):  # R gives its column of row names none
        return ["", *names]
    if any(names[width:]) or any(map(any, columns[len(names) :])):
        raise InputError(
            f"The header has {len(names)} cells but the rows below it have {width}. Put quotation "
            f"marks around names that hold the separator, or use {advice('separator', ';')}."
        )
    return [*names, *[""] * width][:width]

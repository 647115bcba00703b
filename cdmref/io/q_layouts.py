"""From the ways in which people lay out a Q-matrix to its names and its entries."""

import re
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cdmref.arrays import MISSING, RIGHT, WRONG, Codes
from cdmref.errors import InputError
from cdmref.io import q_rows
from cdmref.io.coding import UNKNOWN, USE_A_KEY, distinct_meanings, encode, is_absent, meaning
from cdmref.io.file import advice, leaving_out
from cdmref.io.keys import Key, KeySource, key_by_item, read_key
from cdmref.io.long_form import number_labels
from cdmref.io.names import ITEM_HEADINGS, KEY_HEADINGS, fold, headings, labels, locate, texts
from cdmref.io.numbering import are_row_numbers
from cdmref.io.q_attrs import declarations_of
from cdmref.io.q_rows import Rows
from cdmref.io.reading import Table, read_cells, without_columns
from cdmref.io.skill_lists import names_attributes, widen_q, with_lists_as_text

_ENTRIES: dict[float | str, int] = {
    **dict.fromkeys([1.0, "true", "x", "yes", "y", "*", *"\u00d7✓✔✗✘√•●"], RIGHT),
    **dict.fromkeys([0.0, "false", "no", "n"], WRONG),
    **dict.fromkeys(["", "-", "\u2013"], MISSING),
}
_ALSO_ATTRIBUTES = ("solution", "answer", "correct", "keys")
_POINTS_HEADING = re.compile(r"(max|total)?(points?|pts|marks?|score)|max|total|sum|weight")
_ROWS_PER_ITEM_IN_RESPONSES = 10  # no Q-matrix by step or by option has so many


class Layout(NamedTuple):
    """A Q-matrix as it was written, before it meets the responses.

    ``codes`` are attribute x item. ``is_headed`` tells items in a column of their own from an
    index, which may only number the rows. Names that are ``is_final`` give way to no others.
    ``rows`` are by item, if some have several or any needs a level above 1; ``codes`` then say
    which attributes an item involves at all. The rest is as declared to a ``QMatrix``.
    """

    items: tuple[str, ...] | None
    attributes: tuple[str, ...] | None
    codes: Codes
    key: Key | None = None
    is_headed: bool = False
    is_final: bool = False
    by_position: bool = False
    rows: tuple[Rows, ...] | None = None
    max_score: Any = None
    levels: Any = None
    misconceptions: Collection[str] = ()


class AnswerColumns(NamedTuple):
    """Of responses with a row for each answer: the column of items, and the others with a role."""

    item: str
    others: Collection[str]


def read_layout(
    source: Table,
    key: KeySource | None = None,
    answers: AnswerColumns | None = None,
    levels: object = None,
    misconceptions: Collection[str] = (),
) -> Layout:
    """Read a Q-matrix, which may be written on the rows of the responses."""
    if (carried := declarations_of(source)) is None:
        return _read(source, key, answers, levels is not None)
    layout = _read(source, key, answers, levels is not None or carried.has_levels)
    names, rows = layout.attributes or (), layout.rows
    if rows and layout.items:
        rights = map(carried.right_options.get, layout.items)
        rows = tuple(
            own._replace(right=own.labels.index(right)) if right in own.labels else own
            for own, right in zip(rows, rights, strict=True)
        )
    return layout._replace(
        rows=rows,
        levels=carried.levels_of(names) if levels is None else None,
        misconceptions=() if len(misconceptions) else carried.misconceptions_of(names),
    )


def _read(
    source: Table, key: KeySource | None, answers: AnswerColumns | None, has_levels: bool
) -> Layout:
    if isinstance(source, pd.DataFrame) and set(source.index.names) & set(q_rows.KINDS):
        source = source.reset_index()
    cells = read_cells(source.to_frame() if isinstance(source, pd.Series) else source, "Q-matrix")
    table = cells.chosen("Q-matrix")
    if 0 in table.shape:
        raise InputError("The Q-matrix is empty. It needs one row per item, below a header.")
    table, key_column = _take_column(table, key if isinstance(key, str) else None)
    item_column = None
    if answers is not None and _has_columns(table, answers):
        table, item_column = _take_column(table, answers.item)
        table = without_columns(table, _positions(table, answers.others))
    if table.empty:
        raise InputError("The Q-matrix has no columns left for the attributes.")
    if cells.blank is None and table.to_numpy().dtype == object:
        table = with_lists_as_text(table)
    kinds, levels = q_rows.kinds_of_columns(table), {}
    if has_levels:
        named = [at for at, name in enumerate(table.columns) if fold(name) in ITEM_HEADINGS]
        table, levels = q_rows.without_levels(table, [*kinds, *named])
    codes = encode(table, text=cells.blank is not None)
    if item_column is None and codes.max() <= RIGHT:
        _refuse_other_columns(table)
        layout = Layout(labels(table.index), labels(table.columns), codes)
        names = None
    else:
        names, is_headed, body = (
            _split_names(table, codes) if item_column is None else (item_column, True, table)
        )
        if names is not None and not names.is_unique and item_column is None and kinds:
            layout, levels = _by_row(names, body, levels), {}
        else:
            layout = _laid_out(names, body, item_column is not None)
        layout = layout._replace(is_headed=is_headed)
    if levels:
        rows = _with_levels(layout, levels).T.tolist()
        layout = layout._replace(rows=tuple(Rows("", ("",), (tuple(row),)) for row in rows))
    if layout.items and "" in layout.items:
        raise InputError(f"Row {layout.items.index('') + 1} of the Q-matrix has no item name.")
    if key_column is None:
        return layout._replace(key=None if key is None else read_key(key))
    if names is None or names.is_unique:
        return layout._replace(key=texts(key_column))
    pairs = pd.DataFrame({"item": names.array, "key": key_column.array}).drop_duplicates()
    return layout._replace(key=key_by_item(texts(pairs["item"]), texts(pairs["key"])))


def _by_row(items: pd.Series, body: pd.DataFrame, levels: dict[str, Codes]) -> Layout:
    """Read each step, option or strategy as an item would be, and gather them."""
    kinds = q_rows.kinds_of_columns(body)
    try:
        flat = _laid_out(q_rows.row_names(items, body, kinds), without_columns(body, kinds), False)
    except InputError as error:
        raise InputError(q_rows.readable(str(error))) from None
    rows = q_rows.by_item(flat.items or (), _with_levels(flat, levels))
    codes = np.array([np.any(each.entries, axis=0) for each in rows.values()], np.uint8).T
    return Layout(tuple(rows), flat.attributes, codes, rows=tuple(rows.values()))


def _with_levels(layout: Layout, levels: dict[str, Codes]) -> Codes:
    names = layout.attributes or map(str, range(len(layout.codes)))
    entries = [levels.get(name, row) for name, row in zip(names, layout.codes, strict=True)]
    if len(set(map(len, [*entries, *levels.values()]))) > 1 or not set(levels) <= set(
        layout.attributes or levels
    ):
        raise InputError("A Q-matrix with levels needs a column of its own for each attribute.")
    return np.array(entries)


def _positions(table: pd.DataFrame, names: Collection[str]) -> list[int]:
    return [at for at in locate(list(names), headings(table)) if at is not None]


def _has_columns(table: pd.DataFrame, answers: AnswerColumns) -> bool:
    names = [answers.item, *answers.others]
    return labels(table.columns) is not None and len(_positions(table, names)) == len(names)


def _take_column(table: pd.DataFrame, name: str | None) -> tuple[pd.DataFrame, pd.Series | None]:
    found = [] if name is None else _positions(table, [name])
    return without_columns(table, found), table.iloc[:, found[0]] if found else None


def _split_names(table: pd.DataFrame, codes: Codes) -> tuple[pd.Series | None, bool, pd.DataFrame]:
    """The items' names if there are any, whether they had a column, and the other columns."""
    index = labels(table.index)
    if (position := _column_of_names(table, codes, index)) is not None:
        return table.iloc[:, position], True, without_columns(table, [position])
    return None if index is None else pd.Series(index), False, table


def _column_of_names(
    table: pd.DataFrame, codes: Codes, index: tuple[str, ...] | None
) -> int | None:
    """The column headed ``item``, or else the first if it holds names and the index does not."""
    if len(codes) == 1:
        return None
    headed = [at for at, name in enumerate(table.columns) if fold(name) in ITEM_HEADINGS]
    if headed and codes[headed[0]].max() > RIGHT:
        return headed[0]
    if index is not None and isinstance(table.index[0], str) and not are_row_numbers(index):
        return None
    # A stray value among an attribute's entries must not pass for a column of names.
    first = table.iloc[:, 0]
    n_entries = int(np.count_nonzero(_entries(first) < UNKNOWN))
    are_labels = first.is_unique and (codes[0] != MISSING).all() and codes[0].max() == UNKNOWN
    return 0 if are_labels or 2 * n_entries < len(table) else None


def _laid_out(names: pd.Series | None, body: pd.DataFrame, on_answer_rows: bool) -> Layout:
    if names is not None and not names.is_unique:
        is_long = len(names) >= _ROWS_PER_ITEM_IN_RESPONSES * names.nunique()
        if on_answer_rows or (is_long and not names_attributes(names, body)):
            names, body = _one_row_per_item(names, body)
    _refuse_other_columns(body)
    items = None if names is None else texts(names)
    codes = np.array([_entries(column) for _, column in body.items()])
    if names is not None:
        _refuse_footer(names, codes)
        if names_attributes(names, body):
            body = widen_q(names, body)
            items, codes = (
                tuple(body.index),
                np.array([_entries(column) for _, column in body.items()]),
            )
    if not (codes == WRONG).any():  # only what is required is marked
        codes[codes == MISSING] = WRONG
    if codes.max() > RIGHT:
        _refuse_entry(items, body, codes)
    return Layout(items, labels(body.columns), codes)


def _entries(column: pd.Series) -> Codes:
    positions, meanings = distinct_meanings(column)
    return np.array([_ENTRIES.get(meant, UNKNOWN) for meant in meanings], np.uint8)[positions]


def _one_row_per_item(names: pd.Series, body: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """Of a table with a row for each answer, the columns that describe the items."""
    item, items = number_labels(names)
    first = np.unique(item, return_index=True)[1]
    describing, marking = list[int](), list[int]()
    for position, (heading, column) in enumerate(body.items()):
        values, entries = pd.factorize(column)[0], _entries(column)
        varying = np.unique(item[values != values[first][item]])
        holds_entries = 2 * np.count_nonzero(entries < UNKNOWN) > len(entries)
        if not len(varying):
            (marking if holds_entries else describing).append(position)
        if holds_entries and 0 < 2 * len(varying) <= len(items):
            problem = f"The rows of item {str(items[varying[0]])!r} disagree on {heading!r}"
        elif (entries == RIGHT).all():
            problem = f"Every row has 1 for {heading!r}"
        else:
            continue
        raise InputError(
            f"{problem}, in a Q-matrix that is written on each answer's row. If that column is not "
            f"an attribute, {leaving_out(heading)}."
        )
    if not marking + describing:
        raise InputError(
            "The Q-matrix has many rows for each item, and no column that is the same on all of "
            "them. Is it the table of responses?"
        )
    return names.iloc[first], body.iloc[first].iloc[:, marking or describing]


def _refuse_other_columns(body: pd.DataFrame) -> None:
    """Refuse a key or the items' points, whose cells could pass for an attribute's entries."""
    for at, name in enumerate(labels(body.columns) or ()):
        heading, is_alone = fold(name), body.shape[1] == 1
        if heading in KEY_HEADINGS and is_alone:
            raise InputError(
                f"This is an answer key, not a Q-matrix: its column is headed {name!r}. Beside "
                f"the Q-matrix, {USE_A_KEY}"
            )
        if heading in KEY_HEADINGS and not (heading in _ALSO_ATTRIBUTES and _fits_in(body, at)):
            raise InputError(
                f"The column {name!r} of the Q-matrix looks like an answer key. To score with it, "
                f"use cdmref.QMatrix(q, key={name!r}), or --key on the command line. If it is an "
                f"attribute, rename it. If the answers are scored already, {leaving_out(name)}."
            )
        is_points = _POINTS_HEADING.fullmatch(heading) and not is_alone
        if is_points and np.isin(_entries(body.iloc[:, at]), (RIGHT, UNKNOWN)).all():
            raise InputError(
                f"The column {name!r} of the Q-matrix looks like the items' points or totals. If "
                f"it is an attribute, rename it; if not, {leaving_out(name)}."
            )


def _fits_in(body: pd.DataFrame, position: int) -> bool:
    """Whether a column is written as the others are, which a key of letters or TRUE is not."""
    written = [set(distinct_meanings(column)[1]) for _, column in body.items()]
    return written.pop(position) <= set[float | str]([0, 1]).union(*written)


def _refuse_footer(names: pd.Series, codes: Codes) -> None:
    is_bare = (codes == MISSING).all(axis=0)
    if is_bare[-1]:
        row = len(is_bare) - int(is_bare[::-1].argmin() or len(is_bare))
        raise InputError(
            f"The Q-matrix ends in a row with no entries: {texts(names)[row]!r}. If it is a note "
            "or a footer, remove it; if it is an item, mark its attributes."
        )


def _refuse_entry(items: tuple[str, ...] | None, body: pd.DataFrame, codes: Codes) -> None:
    attribute, item = np.argwhere(codes == codes.max())[0]
    value, heading = texts(body.iloc[:, attribute])[item], headings(body)[attribute]
    hint = ""
    if len(codes) == 1 and isinstance(meaning(value), float):
        hint = " If the numbers name attributes, write them as lists: [1], [2] or [1, 2]."
    elif not (codes == RIGHT).any():
        hint = (
            " To name each item's attributes instead, give just two columns, as in "
            f"{advice('columns', ['item', 'skills'])}."
        )
    elif 2 * np.count_nonzero(codes[attribute] == UNKNOWN) > len(body):
        hint = f" If that column is not an attribute, remove it: {leaving_out(heading)}."
    elif item == len(body) - 1 and 2 * np.count_nonzero(codes[:, item] > RIGHT) > len(codes):
        hint = " If that row holds totals or a note, remove it."
    elif meaning(value) in range(2, 10):
        hint = (
            f" If the attribute has levels 0 to {value}, declare cdmref.QMatrix(q, "
            f"levels={int(float(value)) + 1}) (--levels on the command line)."
        )
    elif is_absent(value):
        hint = " Write 0 where an attribute is not required."
    place = f"row {item + 1}" if items is None else f"item {items[item]!r}"
    raise InputError(
        f"The Q-matrix holds {value!r} for {place} and attribute {heading!r}. Every entry must "
        f"be 0 or 1.{hint}"
    )

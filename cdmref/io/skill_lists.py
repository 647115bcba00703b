"""Q-matrices that name each item's attributes: one on each row, or a list of them in a cell."""

import re
from collections import Counter
from collections.abc import Collection, Sequence, Set
from typing import Any

import numpy as np
import pandas as pd

from cdmref.errors import InputError, listing
from cdmref.io.coding import USE_A_KEY, is_absent, is_understood, meaning
from cdmref.io.file import advice
from cdmref.io.long_form import MOST_ITEMS, number_labels
from cdmref.io.names import fold, texts

MAX_ATTRIBUTES = 1000
_MOST_ITEMS_WITH_AN_ATTRIBUTE_EACH = 4
_NUMERAL = re.compile(r"\d+|[IVX]+")  # 12 and III are no lists of 1 and 2, or of I and II
_BRACKETED = re.compile(r"(?:c?\(([^()]*)\)|\[(.*)\]|\{(.*)\})", re.DOTALL)
_CERTAIN_MARK = re.compile(r"[;|\n]|~~")
_NUMBERS = re.compile(r"\d+([\s,_+&/]+\d+)+")
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
# These also occur within names, the last few of them often.
_LIKELY_MARKS, _POSSIBLE_MARKS = (",", "+", "&", "/", " and "), (" ", "_", "-")
_ATTRIBUTE_HEADING = re.compile(r"attr|skill|kc|compet|concept|knowledge|dimension|topic|domain")
_HINT_OF_A_KEY = re.compile(r"key|^ans|answ|corr|solut|resp|option|choice|right")
_PLURAL = re.compile(r"s\)?$|list", re.IGNORECASE)
_UNCLEAR = (
    "{!r} in the Q-matrix could be one attribute or a list of them. Separate the attributes of an "
    "item with semicolons, or give a column for each attribute."
)


def with_lists_as_text(table: pd.DataFrame) -> pd.DataFrame:
    """Write the Python lists in a table's cells as a file would hold them."""
    cells = (cell for _, column in table.items() if column.dtype == object for cell in column)
    return table.map(_written) if any(map(pd.api.types.is_list_like, cells)) else table


def _written(cell: Any) -> Any:
    if not pd.api.types.is_list_like(cell):
        return cell
    names = map(str, cell)
    return f"[{';'.join(sorted(names) if isinstance(cell, Set) else names)}]"


def names_attributes(items: pd.Series, body: pd.DataFrame) -> bool:
    """Whether the columns beside the items hold names of attributes, and perhaps entries."""
    # With two columns and no item repeated, the first could be a description.
    if body.shape[1] != 1 and (body.shape[1] != 2 or items.is_unique):
        return False
    cells = [cell for cell in texts(body.iloc[:, 0].drop_duplicates()) if not is_absent(cell)]
    strangers = [cell for cell in cells if not is_understood(cell)]
    if any(map(_NUMBERS.fullmatch, strangers)) or any(map(_is_certain_list, cells)):
        return True
    return (
        bool(cells) and all(isinstance(meaning(cell), str) for cell in cells) and cells == strangers
    )


def widen_q(items: pd.Series, body: pd.DataFrame, highest: int) -> pd.DataFrame:
    """Item by attribute, in order of appearance. A pair that is not listed is 0."""
    (item, item_names), cells = number_labels(items), texts(body.iloc[:, 0])
    heading = str(body.columns[0])
    lists = _lists(list(dict.fromkeys(cells)), items.is_unique, heading)
    if items.is_unique and _are_q_vectors(lists.values(), highest):
        return pd.DataFrame([lists[cell] for cell in cells], item_names.astype(str))
    attributes = list(dict.fromkeys(name for names in lists.values() for name in names))
    if all(map(str.isdecimal, attributes)):
        attributes.sort(key=int)
    _refuse_other_tables(items, heading, attributes, len(item_names))
    is_bare = body.shape[1] == 1
    entries = np.zeros((len(item_names), len(attributes)), np.int8 if is_bare else object)
    listed, column_of = set(), {name: column for column, name in enumerate(attributes)}
    values = [1] * len(body) if is_bare else body.iloc[:, 1].tolist()
    for row, cell, value in zip(item.tolist(), cells, values, strict=True):
        for name in lists[cell]:
            if (row, name) in listed:
                raise InputError(
                    f"The Q-matrix lists item {str(item_names[row])!r} with attribute {name!r} "
                    "twice."
                )
            listed.add((row, name))
            entries[row, column_of[name]] = value
    return pd.DataFrame(entries, item_names.astype(str), pd.Index(attributes, dtype=str))


def _are_q_vectors(lists: Collection[list[str]], highest: int) -> bool:
    """Whether the cells hold entries, as in ``[1, 0, 1]``, and not the attributes 0 and 1."""
    lengths, entries = set(map(len, lists)), set(map(str, range(highest + 1)))
    return len(lengths) == 1 and min(lengths) > 1 and set().union(*lists) <= entries


def _refuse_other_tables(
    items: pd.Series, heading: str, attributes: Sequence[str], n_items: int
) -> None:
    if n_items > MOST_ITEMS or len(attributes) > MAX_ATTRIBUTES:
        raise InputError(
            f"Read as items with their attributes, the Q-matrix has {n_items:,} items and "
            f"{len(attributes):,} attributes, which is too many. Is it the right table?"
        )
    listed = re.split(r"\s*[,;|]\s*", heading.strip("[](){}"))
    if items.name in texts(items) or {heading, *listed} & set(attributes):
        raise InputError(
            "The first row of the Q-matrix looks like an item with its attributes. Add a header, "
            f"or use {advice('header', False)}."
        )
    are_options = all(len(name) == 1 and name.isascii() and name.isalpha() for name in attributes)
    all_differ = len(attributes) >= n_items > _MOST_ITEMS_WITH_AN_ATTRIBUTE_EACH
    is_key = are_options or all_differ or _HINT_OF_A_KEY.search(fold(heading))
    if is_key and items.is_unique and not _ATTRIBUTE_HEADING.search(fold(heading)):
        raise InputError(
            f"This looks like an answer key, not a Q-matrix: each item has one of "
            f"{listing(sorted(attributes))}. Beside the Q-matrix, {USE_A_KEY} If these are "
            "attributes, head their column 'attribute'."
        )
    # AB may be A and B, and a spreadsheet may have turned 1,2 into 1.2.
    known = set(attributes)
    for name in attributes if items.is_unique else ():
        if _joins_two(name, known) and not _NUMERAL.fullmatch(name):
            raise InputError(_UNCLEAR.format(name))
    spellings: dict[str, str] = {}
    for name in attributes:
        if (other := spellings.setdefault(fold(name), name)) != name and len(name) > 1:
            raise InputError(
                f"The Q-matrix names attributes {other!r} and {name!r}, which differ only by "
                "letter case or spacing. Spell one attribute one way."
            )


def _joins_two(name: str, names: Set[str]) -> bool:
    pairs = ((name[:at], name[at:]) for at in range(1, len(name)) if name[:at] in names)
    return any(
        first != second and second in names
        for first, rest in pairs
        for second in (rest, rest.removeprefix(" "), rest.removeprefix("."))
    )


def _is_certain_list(cell: str) -> bool:
    return bool(_BRACKETED.fullmatch(cell) or _CERTAIN_MARK.search(cell))


def _lists(cells: Sequence[str], one_row_each: bool, heading: str) -> dict[str, list[str]]:
    """The names in each cell. The cells that hold a single name show what separates the others."""
    found = {cell: _certain_split(cell) for cell in cells}
    # Where lists are marked beyond doubt, or items recur, a comma more often belongs to a name.
    expects_lists = one_row_each and not any(map(_is_certain_list, cells))
    for mark in _LIKELY_MARKS + _POSSIBLE_MARKS * expects_lists:
        names = {name for each in found.values() for name in each}
        pieces = {name: split for name in names if len(split := _split(name.split(mark))) > 1}
        if _separates(mark, pieces, names, expects_lists, bool(_PLURAL.search(heading))):
            found = {
                cell: [piece for name in each for piece in pieces.get(name, [name])]
                for cell, each in found.items()
            }
    return found


def _certain_split(cell: str) -> list[str]:
    if is_absent(cell):
        return []
    if bracketed := _BRACKETED.fullmatch(cell):
        cell = "".join(filter(None, bracketed.groups())).strip()
        if cell.startswith(("'", '"')):
            return _split(["".join(captures) for captures in _QUOTED.findall(cell)])
    if _NUMBERS.fullmatch(cell):
        return re.findall(r"\d+", cell)
    if bracketed and not _CERTAIN_MARK.search(cell):
        return _split(cell.split(","))
    return _split(_CERTAIN_MARK.split(cell))


def _split(pieces: Sequence[str]) -> list[str]:
    return [piece.strip() for piece in pieces if piece.strip()]


def _separates(
    mark: str, pieces: dict[str, list[str]], names: set[str], expects_lists: bool, is_plural: bool
) -> bool:
    """Whether a mark separates names, rather than being a part of them."""
    known = {name: [piece in names for piece in each] for name, each in pieces.items()}
    if not expects_lists:
        return any(map(all, known.values()))
    if mark in _POSSIBLE_MARKS:
        suspects = [name for name in pieces if all(known[name])]
        is_plain = bool(suspects) and all(map(any, known.values()))
    else:
        counts = Counter(piece for each in pieces.values() for piece in each)
        sharing = [name for name, each in pieces.items() if max(map(counts.__getitem__, each)) > 1]
        is_announced = is_plural and mark == ","
        suspects = list(pieces) if is_announced else sharing
        is_plain = any(map(any, known.values())) or (is_announced and bool(sharing))
    if suspects and not is_plain:
        raise InputError(_UNCLEAR.format(min(suspects)))
    return is_plain

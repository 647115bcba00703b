"""The Q-matrix: which attributes each item requires."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cdmref._kernels.layout import RIGHT, Codes
from cdmref.data.coding import encode, is_absent
from cdmref.data.long_form import is_long_q, widen_q
from cdmref.data.names import as_typed, fold, labels, refuse_repeats
from cdmref.data.reading import Table, read_cells
from cdmref.errors import InputError, listing

MAX_ATTRIBUTES = 20
MAX_ATTRIBUTES_PER_ITEM = 10
MAX_ITEMS_TIMES_PROFILES = 2**27

_ITEM_HEADINGS = ("item", "items", "itemid", "itemname")


@dataclass(frozen=True)
class QMatrix:
    """A checked Q-matrix."""

    items: tuple[str, ...]
    attributes: tuple[str, ...]
    entries: bytes  # item x attribute; bytes make the whole immutable and hashable

    @property
    def values(self) -> Codes:
        """The entries as a read-only array."""
        return np.frombuffer(self.entries, np.uint8).reshape(len(self.items), -1)

    def to_frame(self) -> pd.DataFrame:
        """The entries with their names."""
        items, attributes = self._labels
        return pd.DataFrame(
            self.values.astype(np.int64), items.copy(), attributes.copy(), copy=False
        )

    @cached_property
    def _labels(self) -> tuple[pd.Index, pd.Index]:
        return pd.Index(self.items, name="item"), pd.Index(self.attributes, name="attribute")


def read_q(source: Table | QMatrix, columns: Sequence[str] | None = None) -> QMatrix:
    """Read and check a Q-matrix.

    ``columns`` are the names in the responses, if they have any. They name the items of a
    Q-matrix that does not.
    """
    if isinstance(source, QMatrix):
        return source
    cells = read_cells(source, "Q-matrix")
    table = cells.filled()
    if 0 in table.shape:
        raise InputError("The Q-matrix is empty. It needs one row per item, below a header.")
    codes = encode(table, text=cells.blank is not None)
    only_entries = codes.max() <= RIGHT
    if not only_entries and is_long_q(table):
        table = widen_q(table)
        codes = encode(table)
    items, attributes = labels(table.index), labels(table.columns)
    entries = list(range(len(codes)))
    if not only_entries and (naming := _column_of_names(table, codes, items)) is not None:
        names = as_typed(table.iloc[:, naming]).tolist()
        items = tuple("" if pd.isna(name) else str(name) for name in names)
        del entries[naming]
        codes, attributes = codes[entries], attributes and tuple(attributes[at] for at in entries)
    if items and "" in items:
        raise InputError(f"Row {items.index('') + 1} of the Q-matrix has no item name.")
    alike = items == columns
    if (
        items
        and columns
        and not alike
        and _are_row_numbers(items)
        and not _are_among(items, columns)
    ):
        items = None
    if columns and not alike and _is_transposed(items, attributes, codes.shape, columns):
        raise InputError(
            "The Q-matrix looks transposed: its columns match the items. "
            "It needs one row per item and one column per attribute."
        )
    if items is None and columns and len(columns) != len(table):
        raise InputError(
            f"The Q-matrix has {len(table)} unnamed rows but the responses have {len(columns)} "
            f"columns ({listing(columns)}). Name the items in Q, or declare the columns that "
            "are not items as id_column, groups, frequencies or sampling_weights."
        )
    items = items or tuple(columns or (f"I{number + 1}" for number in range(len(table))))
    attributes = attributes or tuple(f"A{number + 1}" for number in range(len(codes)))
    refuse_repeats(items, "item", "Q-matrix")
    refuse_repeats(attributes, "attribute", "Q-matrix")
    if not only_entries and codes.max() > RIGHT:
        attribute, item = np.argwhere(codes > RIGHT)[0]
        value = str(table.iat[item, entries[attribute]])
        hint = " Write 0 where an attribute is not required." if is_absent(value) else ""
        if codes[attribute].min() > RIGHT:
            hint = " If that column is not an attribute, remove it."
        raise InputError(
            f"The Q-matrix holds {value!r} for item {items[item]!r} and attribute "
            f"{attributes[attribute]!r}. Every entry must be 0 or 1.{hint}"
        )
    _check_size(items, codes)
    _check_coverage(items, attributes, codes)
    return QMatrix(items, attributes, codes.T.tobytes())


def _column_of_names(table: pd.DataFrame, codes: Codes, index: Sequence[str] | None) -> int | None:
    """The column headed ``item``, or else the first if it holds names and the index does not."""
    if len(codes) == 1:
        return None
    headed = [at for at, name in enumerate(table.columns) if fold(name) in _ITEM_HEADINGS]
    if headed and codes[headed[0]].max() > RIGHT:
        return headed[0]
    if index is not None and isinstance(table.index[0], str) and not _are_row_numbers(index):
        return None
    # A stray value among an attribute's entries must not pass for a column of names.
    n_entries = int(np.count_nonzero(codes[0] <= RIGHT))
    if n_entries < len(table) and (2 * n_entries < len(table) or table.iloc[:, 0].is_unique):
        return 0
    return None


def _are_among(names: Sequence[str], columns: Sequence[str]) -> bool:
    return set(names) <= set(columns) or set(map(fold, names)) <= set(map(fold, columns))


def _are_row_numbers(items: Sequence[str]) -> bool:
    """R and pandas write row numbers where there are no names."""
    return any(
        all(name == str(number) for number, name in enumerate(items, first)) for first in (0, 1)
    )


def _is_transposed(
    items: Sequence[str] | None,
    attributes: Sequence[str] | None,
    shape: tuple[int, ...],
    columns: Sequence[str],
) -> bool:
    n_attributes, n_items = shape
    if _are_among(items, columns) if items else n_items == len(columns):
        return False
    if attributes and _are_among(attributes, columns):
        return True
    return not (items and attributes) and n_attributes == len(columns) != n_items


def _check_size(items: Sequence[str], codes: Codes) -> None:
    n_attributes = len(codes)
    if n_attributes > MAX_ATTRIBUTES:
        hint = " Is it transposed?" if n_attributes > len(items) else ""
        raise InputError(
            f"The Q-matrix has {n_attributes} attributes; the limit is {MAX_ATTRIBUTES}.{hint}"
        )
    if len(items) << n_attributes > MAX_ITEMS_TIMES_PROFILES:
        raise InputError(
            f"{len(items)} items with {n_attributes} attributes are too many: the limit on "
            f"items x profiles is {MAX_ITEMS_TIMES_PROFILES:,}."
        )
    if n_attributes <= MAX_ATTRIBUTES_PER_ITEM:
        return
    required = codes.sum(axis=0)
    if required.max() > MAX_ATTRIBUTES_PER_ITEM:
        raise InputError(
            f"Item {items[int(required.argmax())]!r} requires {required.max()} attributes; "
            f"the limit on one item is {MAX_ATTRIBUTES_PER_ITEM}."
        )


def _check_coverage(items: Sequence[str], attributes: Sequence[str], codes: Codes) -> None:
    measuring, measured = codes.any(axis=0), codes.any(axis=1)
    if not measuring.all():
        raise InputError(
            f"Item {listing(np.compress(~measuring, items))} requires no attribute: its row of "
            "the Q-matrix is all zeros. Mark an attribute, or leave the item out."
        )
    if not measured.all():
        raise InputError(
            f"No item requires attribute {listing(np.compress(~measured, attributes))}: its "
            "column of the Q-matrix is all zeros. Mark an item, or leave the attribute out."
        )

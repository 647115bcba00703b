"""The Q-matrix: which attributes each item requires."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cdmref._kernels.layout import RIGHT, Codes
from cdmref.data.coding import encode
from cdmref.data.reading import Table, labels, read_table
from cdmref.errors import InputError, listing

MAX_ATTRIBUTES = 20
MAX_ATTRIBUTES_PER_ITEM = 10
MAX_ITEMS_TIMES_PROFILES = 2**27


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
        return pd.DataFrame(
            self.values.astype(np.int64),
            index=pd.Index(self.items, name="item"),
            columns=pd.Index(self.attributes, name="attribute"),
        )


def read_q(source: Table | QMatrix, columns: Sequence[str] | None = None) -> QMatrix:
    """Read and check a Q-matrix.

    ``columns`` are the names in the responses, if they have any. They name the items of a
    Q-matrix that does not.
    """
    if isinstance(source, QMatrix):
        return source
    table = read_table(source, "Q-matrix")
    if table.empty:
        raise InputError("The Q-matrix is empty. It needs one row per item, below a header.")
    items, attributes = labels(table.index), labels(table.columns)
    codes = encode(table)
    if len(codes) > 1 and _holds_names(table, codes[0]):
        items = tuple(map(str, table.iloc[:, 0]))
        table, codes, attributes = table.iloc[:, 1:], codes[1:], attributes and attributes[1:]
    if items and columns and _are_row_numbers(items) and not set(items) <= set(columns):
        items = None
    if columns and _is_transposed(items, attributes, codes.shape, columns):
        raise InputError(
            "The Q-matrix looks transposed: its columns match the items. "
            "It needs one row per item and one column per attribute."
        )
    if items is None and columns and len(columns) != len(table):
        raise InputError(
            f"The Q-matrix has {len(table)} unnamed rows but the responses have {len(columns)} "
            f"columns ({listing(columns)}). Name the items in Q, or give one row for each column."
        )
    items = items or tuple(columns or (f"I{number + 1}" for number in range(len(table))))
    attributes = attributes or tuple(f"A{number + 1}" for number in range(len(codes)))
    refuse_repeats(items, "item", "Q-matrix")
    refuse_repeats(attributes, "attribute", "Q-matrix")
    if codes.max() > RIGHT:
        attribute, item = np.argwhere(codes > RIGHT)[0]
        raise InputError(
            f"The Q-matrix holds {str(table.iat[item, attribute])!r} for item {items[item]!r} and "
            f"attribute {attributes[attribute]!r}. Every entry must be 0 or 1."
        )
    _check_size(items, codes)
    _check_coverage(items, attributes, codes)
    return QMatrix(items, attributes, codes.T.tobytes())


def refuse_repeats(names: Sequence[str], kind: str, where: str) -> None:
    """Raise if a name occurs twice."""
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"The {kind} name {listing(repeated)} is repeated in the {where}.")


def _holds_names(table: pd.DataFrame, first_column: Codes) -> bool:
    """A stray value among an attribute's entries must not pass for a column of names."""
    n_entries = int(np.count_nonzero(first_column <= RIGHT))
    if n_entries == len(first_column):
        return False
    return 2 * n_entries < len(first_column) or table.iloc[:, 0].is_unique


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
    if n_items == len(columns) or (items and set(items) <= set(columns)):
        return False
    return n_attributes == len(columns) or bool(attributes and set(attributes) <= set(columns))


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
    required = codes.sum(axis=0)
    if required.max() > MAX_ATTRIBUTES_PER_ITEM:
        raise InputError(
            f"Item {items[int(required.argmax())]!r} requires {required.max()} attributes; the limit "
            f"on one item is {MAX_ATTRIBUTES_PER_ITEM}."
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

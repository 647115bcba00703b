"""The Q-matrix: which attributes each item requires."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref.arrays import Codes
from cdmref.errors import InputError, listing
from cdmref.io.keys import KeySource, in_order, read_key
from cdmref.io.matching import is_far_too_wide, name_items
from cdmref.io.names import refuse_repeats
from cdmref.io.numbering import are_row_numbers
from cdmref.io.q_layouts import AnswerColumns, Layout, read_layout
from cdmref.io.reading import Table
from cdmref.io.skill_lists import MAX_ATTRIBUTES as MAX_ATTRIBUTES

MAX_ATTRIBUTES_PER_ITEM = 10


# The folders of studies hold a fingerprint of this class's repr, so that must stay as it is.
@dataclass(frozen=True, init=False)
class QMatrix:
    """A Q-matrix with options. It serves wherever a Q-matrix is taken.

    Parameters
    ----------
    source
        A path, :class:`File`, DataFrame or array with a row for each item.
    key
        The right answer to each item, for responses that are not yet scored: a mapping or Series
        by item; a sequence or a string such as ``"ABDC"``, in Q's order; a file; or the name of a
        column of ``source``. A fit keeps the key, and scores new people's answers with it too.
    by_position
        Match Q's rows to the columns of the responses in their order, whatever their names. The
        items are then called as in the responses.

    Examples
    --------
    >>> import cdmref
    >>> q = QMatrix([[1, 0], [0, 1], [1, 1]], key="BAD")
    >>> answers = [["B", "A", "D"], ["B", "C", "A"], ["A", "A", None]]
    >>> cdmref.classify_nonparametric(answers, q, "NPC").profiles.to_numpy().tolist()
    [[1, 1], [1, 0], [0, 1]]
    """

    items: tuple[str, ...]
    attributes: tuple[str, ...]
    entries: bytes  # item x attribute; bytes make the whole immutable and hashable
    key: tuple[str, ...] | None = field(repr=False)
    # Kept until the responses are known, as their columns may name the items.
    _layout: Layout | None = field(repr=False, compare=False)

    def __init__(
        self, source: "Table | QMatrix", *, key: KeySource | None = None, by_position: bool = False
    ) -> None:
        if not isinstance(by_position, bool):
            raise InputError(f"by_position must be True or False, not {by_position!r}.")
        if isinstance(source, QMatrix):
            layout = layout_of(source)
            layout = layout if key is None else layout._replace(key=read_key(key))
        else:
            layout = read_layout(source, key)
        layout = layout._replace(by_position=by_position or layout.by_position)
        # A key by item may use names that only the responses will bring.
        names = layout.items or ("0",)
        waits = (
            are_row_numbers(names) and isinstance(layout.key, dict) and names[0] not in layout.key
        )
        checked = settle(layout._replace(key=None) if waits else layout)
        vars(self).update(vars(checked), _layout=layout)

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
    if isinstance(source, QMatrix) and source._layout is None and columns in (None, source.items):
        return source
    return settle(layout_of(source), columns)


def stored_q(
    items: Sequence[str], attributes: Sequence[str], rows: ArrayLike, key: Sequence[str] | None
) -> QMatrix:
    """A Q-matrix that cdmref wrote, about which nothing needs to be guessed."""
    entries = np.array(rows)
    if entries.shape != (len(items), len(attributes)) or not np.isin(entries, (0, 1)).all():
        raise InputError("The Q-matrix needs 0 or 1 for each item and attribute.")
    answers = None if key is None else tuple(key)
    return settle(Layout(tuple(items), tuple(attributes), entries.astype(np.uint8).T, answers))


def layout_of(source: Table | QMatrix, answers: AnswerColumns | None = None) -> Layout:
    """A Q-matrix as it was written."""
    if not isinstance(source, QMatrix):
        return read_layout(source, answers=answers)
    return source._layout or Layout(
        source.items, source.attributes, source.values.T, source.key, is_final=True
    )


def settle(layout: Layout, columns: Sequence[str] | None = None, ordered: bool = True) -> QMatrix:
    """Give a Q-matrix its names, and check it. Columns not ``ordered`` come from a long table."""
    codes, items = layout.codes, name_items(layout, columns, ordered)
    attributes = layout.attributes or tuple(f"A{number + 1}" for number in range(len(codes)))
    refuse_repeats(items, "item", "Q-matrix")
    refuse_repeats(attributes, "attribute", "Q-matrix")
    _check_size(items, codes)
    _check_coverage(items, attributes, codes)
    key = None if layout.key is None else in_order(layout.key, items, layout.items)
    q = object.__new__(QMatrix)
    vars(q).update(
        items=items, attributes=attributes, entries=codes.T.tobytes(), key=key, _layout=None
    )
    return q


def _check_size(items: Sequence[str], codes: Codes) -> None:
    n_attributes = len(codes)
    hint = " Is it transposed?" * is_far_too_wide(len(items), n_attributes)
    if n_attributes > MAX_ATTRIBUTES:
        raise InputError(
            f"The Q-matrix has {n_attributes:,} attributes; the limit is {MAX_ATTRIBUTES:,}.{hint}"
        )
    if n_attributes <= MAX_ATTRIBUTES_PER_ITEM:
        return
    required = codes.sum(axis=0)
    if required.max() > MAX_ATTRIBUTES_PER_ITEM:
        raise InputError(
            f"Item {items[int(required.argmax())]!r} requires {required.max()} attributes; "
            f"the limit on one item is {MAX_ATTRIBUTES_PER_ITEM}.{hint}"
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

"""The Q-matrix: which attributes each item requires."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref.arrays import Codes
from cdmref.data.scales import Counts, Scales
from cdmref.data.scheme import Item, Scheme
from cdmref.errors import InputError, listing
from cdmref.io.keys import KeySource, in_order, read_key
from cdmref.io.matching import is_far_too_wide, name_items
from cdmref.io.names import refuse_repeats
from cdmref.io.numbering import are_row_numbers
from cdmref.io.q_layouts import AnswerColumns, Layout, read_layout
from cdmref.io.q_rows import OPTION, Rows
from cdmref.io.reading import Table
from cdmref.io.skill_lists import MAX_ATTRIBUTES as MAX_ATTRIBUTES

MAX_ATTRIBUTES_PER_ITEM = 10


@dataclass(frozen=True, init=False, repr=False)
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
    max_score
        The highest score of items with partial credit: one number, or a mapping by item. Each step
        of such an item needs the item's attributes. A Q-matrix with a column ``step``, ``option``
        or ``strategy`` has a row for each of those, and needs no declaration.
    levels
        How many ordered levels the attributes have: one number, or a mapping by attribute. With 3,
        an entry is 0, 1 or 2, and is the level that the item needs.
    misconceptions
        The attributes that lower the chance of a right answer.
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

    # These three are the binary parts and thresholds of ``scheme``, on which the models work.
    items: tuple[str, ...]
    attributes: tuple[str, ...]
    entries: bytes  # item x attribute; bytes make the whole immutable and hashable
    key: tuple[str, ...] | None = field(repr=False)  # by item of the scheme
    _scheme: Scheme | None = field(repr=False)  # only if it is not plain
    # Kept until the responses are known, as their columns may name the items.
    _layout: Layout | None = field(repr=False, compare=False)

    def __init__(
        self,
        source: "Table | QMatrix",
        *,
        key: KeySource | None = None,
        max_score: Counts = None,
        levels: Counts = None,
        misconceptions: str | Collection[str] = (),
        by_position: bool = False,
    ) -> None:
        if not isinstance(by_position, bool):
            raise InputError(f"by_position must be True or False, not {by_position!r}.")
        if isinstance(misconceptions, str) or not isinstance(misconceptions, Collection):
            misconceptions = [misconceptions]
        if isinstance(source, QMatrix):
            layout = layout_of(source)
            layout = layout if key is None else layout._replace(key=read_key(key))
        else:
            layout = read_layout(source, key, levels=levels, misconceptions=misconceptions)
        layout = layout._replace(
            by_position=by_position or layout.by_position,
            max_score=layout.max_score if max_score is None else max_score,
            levels=layout.levels if levels is None else levels,
            misconceptions=tuple(misconceptions) or layout.misconceptions,
        )
        # A key by item may use names that only the responses will bring.
        names = layout.items or ("0",)
        waits = (
            are_row_numbers(names) and isinstance(layout.key, dict) and names[0] not in layout.key
        )
        checked = layout._replace(key=None) if waits else layout
        if are_row_numbers(names) and hasattr(layout.max_score, "items"):
            is_named = set(map(str, layout.max_score.keys())) <= set(
                settle(checked._replace(max_score=None)).scheme.names
            )
            checked = checked if is_named else checked._replace(max_score=None)
        vars(self).update(vars(settle(checked)), _layout=layout)

    # The folders of studies hold a fingerprint of this, so for a plain Q-matrix it must not change.
    def __repr__(self) -> str:
        shown = f"items={self.items!r}, attributes={self.attributes!r}, entries={self.entries!r}"
        return f"QMatrix({shown}{'' if self.is_plain else f', scheme={self._scheme!r}'})"

    @property
    def is_plain(self) -> bool:
        """Whether its items are its parts, and its attributes their thresholds."""
        return self._scheme is None

    @cached_property
    def scheme(self) -> Scheme:
        """The items and attributes as they were written."""
        if self._scheme is not None:
            return self._scheme
        rows = zip(self.items, self.values.tolist(), strict=True)
        items = tuple(Item(name, "", ("",), (tuple(row),)) for name, row in rows)
        return Scheme(items, Scales.declared(self.attributes))

    @property
    def item_names(self) -> tuple[str, ...]:
        """Those of the items as they were written, which name the columns of the responses."""
        return self.items if self._scheme is None else self._scheme.names

    def as_written(self) -> pd.DataFrame:
        """The entries by item, or by item and step, option or strategy."""
        return self.to_frame() if self._scheme is None else self._scheme.to_frame()

    @property
    def values(self) -> Codes:
        """The entries as a read-only array."""
        return np.frombuffer(self.entries, np.uint8).reshape(len(self.items), -1)

    def to_frame(self) -> pd.DataFrame:
        """The entries, by part and threshold."""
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
    if (
        isinstance(source, QMatrix)
        and source._layout is None
        and columns in (None, source.item_names)
    ):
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
    if source._layout is not None:
        return source._layout
    if (scheme := source._scheme) is None:
        return Layout(source.items, source.attributes, source.values.T, source.key, is_final=True)
    scales = scheme.scales
    return Layout(
        scheme.names,
        scales.names,
        np.array([np.any(item.entries, axis=0) for item in scheme.items], np.uint8).T,
        source.key,
        is_final=True,
        rows=tuple(Rows(*item[1:5]) for item in scheme.items),
        levels=dict(zip(scales.names, scales.levels, strict=True)),
        misconceptions=tuple(compress(scales.names, scales.is_misconception)),
    )


def settle(layout: Layout, columns: Sequence[str] | None = None, ordered: bool = True) -> QMatrix:
    """Give a Q-matrix its names, and check it. Columns not ``ordered`` come from a long table."""
    codes, items = layout.codes, name_items(layout, columns, ordered)
    attributes = layout.attributes or tuple(f"A{number + 1}" for number in range(len(codes)))
    refuse_repeats(items, "item", "Q-matrix")
    refuse_repeats(attributes, "attribute", "Q-matrix")
    _check_size(items, codes)
    _check_coverage(items, attributes, codes)
    if not (layout.rows or layout.misconceptions) and layout.max_score is layout.levels is None:
        key = None if layout.key is None else in_order(layout.key, items, layout.items)
        return _made(items, attributes, codes.T, key, None)
    rows = layout.rows or [Rows("", ("",), (tuple(row),)) for row in codes.T.tolist()]
    scales, key = Scales.declared(attributes, layout.levels, layout.misconceptions), None
    if layout.key is not None:
        key = in_order(layout.key, items, layout.items, optional=items)
    scheme = Scheme.declared(items, rows, scales, layout.max_score, key)
    if key is not None:
        _check_key(scheme, key)
    return of_scheme(scheme, key)


def with_scheme(q: QMatrix, scheme: Scheme) -> QMatrix:
    """The same items and key, under another reading of the attributes."""
    return q if scheme == q.scheme else of_scheme(scheme, q.key)


def of_scheme(scheme: Scheme, key: tuple[str, ...] | None) -> QMatrix:
    """The Q-matrix of a scheme that is already checked."""
    parts, thresholds = scheme.parts, scheme.scales.thresholds
    refuse_repeats(parts, "item", "Q-matrix")
    refuse_repeats(thresholds, "attribute", "Q-matrix")
    _check_size(parts, scheme.values.T)
    return _made(parts, thresholds, scheme.values, key, None if scheme.is_plain else scheme)


def _made(
    items: Sequence[str],
    attributes: Sequence[str],
    values: Codes,
    key: tuple[str, ...] | None,
    scheme: Scheme | None,
) -> QMatrix:
    q = object.__new__(QMatrix)
    vars(q).update(items=items, attributes=attributes, entries=values.tobytes(), key=key)
    vars(q).update(_scheme=scheme, _layout=None)
    return q


def _check_key(scheme: Scheme, key: Sequence[str]) -> None:
    """In a test with ordered or nominal items, an item without a key is scored already."""
    for item, answer in zip(scheme.items, key, strict=True):
        if answer and item.kind != OPTION and len(item.parts) > 1:
            raise InputError(
                f"The answer key gives {answer!r} for item {item.name!r}, which is scored in "
                f"{len(item.parts)} steps. Leave that item's key empty."
            )
    if not scheme.has_categories:
        in_order(tuple(key), scheme.names, None)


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

"""The Q-matrix: which attributes each item requires."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref.arrays import Codes
from cdmref.data.declaring import by_item, declared_scheme
from cdmref.data.scales import Scales
from cdmref.data.scheme import Item, Scheme
from cdmref.errors import InputError, listing
from cdmref.io.counts import CountSource, read_counts
from cdmref.io.keys import KeySource, in_order, read_key
from cdmref.io.matching import is_far_too_wide, name_items
from cdmref.io.names import are_among, fold, refuse_repeats
from cdmref.io.numbering import are_row_numbers
from cdmref.io.q_layouts import AnswerColumns, Layout, read_layout, read_or_recall
from cdmref.io.q_rows import Rows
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
        In a test with ordered or nominal items it may leave out the items that are scored already,
        and nominal items whose right option is the one that needs most attributes.
    max_score
        The highest score of items with partial credit: one number, a mapping by item, a sequence in
        Q's order, or the name of a column of ``source``. Each step of such an item needs the item's
        attributes. A Q-matrix with a column ``step``, ``option`` or ``strategy`` has a row for each
        of those, and needs no declaration.
    levels
        How many ordered levels the attributes have: one number, a mapping by attribute or a
        sequence. With 3, an entry is 0, 1 or 2, and is the level that the item needs.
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
        max_score: CountSource | str = None,
        levels: CountSource = None,
        misconceptions: str | Collection[str] = (),
        by_position: bool = False,
    ) -> None:
        if not isinstance(by_position, bool):
            raise InputError(f"by_position must be True or False, not {by_position!r}.")
        scores = max_score if isinstance(max_score, str) else read_counts("max_score", max_score)
        counts, harmful = read_counts("levels", levels), _names(misconceptions)
        if not isinstance(source, QMatrix):
            layout = read_layout(
                source, key, max_score=scores, levels=counts, misconceptions=harmful
            )
        elif isinstance(scores, str):
            raise InputError(
                f"max_score names the column {scores!r}, but a QMatrix has none left. Give the "
                "table that it was read from."
            )
        else:
            layout = layout_of(source)
            layout = layout._replace(
                key=layout.key if key is None else read_key(key),
                max_score=layout.max_score if scores is None else scores,
                levels=layout.levels if counts is None else counts,
                misconceptions=harmful or layout.misconceptions,
            )
        layout = layout._replace(by_position=by_position or layout.by_position)
        vars(self).update(vars(settle(_without_what_waits(layout))), _layout=layout)

    # The folders of studies hold a fingerprint of this, so for a plain Q-matrix it must not change.
    def __repr__(self) -> str:
        shown = f"items={self.items!r}, attributes={self.attributes!r}, entries={self.entries!r}"
        return f"QMatrix({shown}{'' if self.is_plain else f', scheme={self._scheme!r}'})"

    @property
    def is_plain(self) -> bool:
        """Whether its items are its parts, and its attributes their thresholds."""
        return self._scheme is None

    @property
    def has_categories(self) -> bool:
        """Whether any item is ordered or nominal."""
        return self._scheme is not None and self._scheme.has_categories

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
        """The entries by item, or by item and step, option or strategy. They can be read back."""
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
        return read_or_recall(source) if answers is None else read_layout(source, answers=answers)
    if source._layout is not None:
        return source._layout
    if (scheme := source._scheme) is None:
        return Layout(source.items, source.attributes, source.values.T, source.key, is_final=True)
    scales = scheme.scales
    return Layout(
        scheme.names,
        scales.names,
        np.array(
            [[*map(any, zip(*item.entries, strict=True))] for item in scheme.items], np.uint8
        ).T,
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
    scales = Scales.declared(attributes, layout.levels, layout.misconceptions)
    return _declared(items, *by_item(layout, items), scales)


@lru_cache(maxsize=16)  # checking takes longer than reading a small table of responses
def _declared(
    items: tuple[str, ...],
    rows: tuple[Rows, ...],
    scores: tuple[int | None, ...],
    key: tuple[str, ...] | None,
    scales: Scales,
) -> QMatrix:
    return of_scheme(declared_scheme(items, rows, scores, key, scales), key)


def _names(given: object) -> tuple[str, ...]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(map(str, given))
    return () if given is None else (str(given),)


def _without_what_waits(layout: Layout) -> Layout:
    """A key or scores by item may use names that only the responses will bring."""
    if layout.items and not (layout.by_position or are_row_numbers(layout.items)):
        return layout
    scores, key, written = layout.max_score, layout.key, set(map(fold, layout.items or ()))
    if isinstance(scores, dict) and not are_among([*scores], name_items(layout, None, True)):
        layout = layout._replace(max_score=None)
    elif not (isinstance(key, dict) and written.isdisjoint(map(fold, key))):
        return layout
    # Until then, any coded option will do as the right one.
    rows = (own._replace(right=int(np.sum(own.entries, 1).argmax())) for own in layout.rows or ())
    return layout._replace(key=None, rows=tuple(rows) or None)


def with_scheme(q: QMatrix, scheme: Scheme) -> QMatrix:
    """The same items and key, under another reading of the attributes."""
    return q if scheme == q.scheme else of_scheme(scheme, q.key)


def of_scheme(scheme: Scheme, key: tuple[str, ...] | None) -> QMatrix:
    """The Q-matrix of a scheme that is already checked."""
    parts, thresholds = scheme.parts, scheme.scales.thresholds
    refuse_repeats(parts, "item", "Q-matrix")
    refuse_repeats(thresholds, "attribute", "Q-matrix")
    unit = "levels above 0" if max(scheme.scales.levels) > 2 else "attributes"
    _check_size(parts, scheme.values.T, unit)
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


def _check_size(items: Sequence[str], codes: Codes, unit: str = "attributes") -> None:
    n_attributes = len(codes)
    hint = " Is it transposed?" * is_far_too_wide(len(items), n_attributes)
    if n_attributes > MAX_ATTRIBUTES:
        raise InputError(
            f"The Q-matrix has {n_attributes:,} {unit}; the limit is {MAX_ATTRIBUTES:,}.{hint}"
        )
    if n_attributes <= MAX_ATTRIBUTES_PER_ITEM:
        return
    required = codes.sum(axis=0)
    if required.max() > MAX_ATTRIBUTES_PER_ITEM:
        raise InputError(
            f"Item {items[int(required.argmax())]!r} requires {required.max()} {unit}; "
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

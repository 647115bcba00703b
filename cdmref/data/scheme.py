"""Items with ordered scores, options or strategies, as binary parts.

An item with C categories is C - 1 parts that a person meets in turn, until one ends the item. A
part of an ordered item is a step, and failing it ends the item. A part of a nominal item is an
option, and choosing it does. The parts after the end are missing. The likelihood of the parts is
then that of the item, so one engine serves all kinds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np
import pandas as pd

from cdmref.arrays import MISSING, RIGHT, WRONG, Codes, Flags, Floats, Integers
from cdmref.data.scales import Counts, Scales, by_name
from cdmref.errors import InputError, listing
from cdmref.io.coded import Coded, Dense, Sparse
from cdmref.io.coding import meaning
from cdmref.io.q_attrs import Declarations
from cdmref.io.q_rows import OPTION, STEP, STRATEGY, Rows

MOST_CATEGORIES = 20


class Item(NamedTuple):
    """An item as it was written. ``kind`` is ``STEP``, ``OPTION``, ``STRATEGY`` or empty.

    It has a q-vector for each of its labels. ``right`` is the place of a nominal item's key.
    """

    name: str
    kind: str
    labels: tuple[str, ...]
    entries: tuple[tuple[int, ...], ...]
    right: int = 0
    takes_every_level: bool = False

    @property
    def order(self) -> list[int]:
        """Of a nominal item's options: the key, and then those that need more attributes first."""
        sizes = [sum(row) for row in self.entries]
        return sorted(range(len(sizes)), key=lambda at: (at != self.right, -sizes[at]))

    @property
    def categories(self) -> tuple[str, ...]:
        """Their labels, by the number of parts that a person gets past."""
        if self.kind == OPTION:
            return tuple(self.labels[at] for at in self.order)
        return tuple(map(str, range(len(self.labels) + 1 if self.kind == STEP else 2)))

    @property
    def parts(self) -> list[str]:
        """Their names."""
        if self.kind == OPTION:
            return [f"{self.name} option {label}" for label in self.categories[:-1]]
        if self.kind == STEP and len(self.labels) > 1:
            return [f"{self.name} step {label}" for label in self.labels]
        return [self.name]


@dataclass(frozen=True)
class Scheme:
    """A Q-matrix as it was written, and the parts and thresholds that stand for it."""

    items: tuple[Item, ...]
    scales: Scales

    @classmethod
    def declared(
        cls,
        names: Sequence[str],
        rows: Sequence[Rows],
        scales: Scales,
        max_score: Counts,
        key: Sequence[str] | None,
    ) -> "Scheme":
        """Check the rows of each item against the options of a ``QMatrix``."""
        scores = by_name("max_score", max_score, names, "item", 1, MOST_CATEGORIES - 1)
        is_for_all = not hasattr(max_score, "items")
        items = []
        for name, own, score, answer in zip(
            names, rows, scores, key or [""] * len(names), strict=True
        ):
            item = Item(name, own.kind, own.labels, own.entries)
            if score and not (item.kind and is_for_all):
                item = _with_steps(item, score)
            _check(item, scales)
            answer = answer or ("" if own.right is None else own.labels[own.right])
            items.append(_with_key(item, answer) if item.kind == OPTION else item)
        return cls(tuple(items), scales)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it says no more than a table of 0 and 1 by item and attribute."""
        return self.scales.is_plain and not any(item.kind for item in self.items)

    @cached_property
    def has_categories(self) -> bool:
        """Whether any item is answered otherwise than by wrong or right."""
        return len(self.parts) > len(self.items) or bool(self.is_nominal.any())

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Of the items."""
        return tuple(item.name for item in self.items)

    @cached_property
    def parts(self) -> tuple[str, ...]:
        """Their names, item after item."""
        return tuple(part for item in self.items for part in item.parts)

    @cached_property
    def first(self) -> Integers:
        """Where each item's parts start, and then their total. Whoever answers meets the first."""
        return np.cumsum([0, *(len(item.parts) for item in self.items)])

    @cached_property
    def item(self) -> Integers:
        """By part."""
        return np.arange(len(self.items)).repeat(np.diff(self.first))

    @cached_property
    def place(self) -> Integers:
        """By part: how many of its item's come before it."""
        return np.arange(len(self.item)) - self.first[self.item]

    @cached_property
    def is_nominal(self) -> Flags:
        """By part."""
        return np.array([item.kind == OPTION for item in self.items])[self.item]

    @property
    def earns_a_point(self) -> Flags:
        """By part: the steps do, and of a nominal item the key."""
        return ~self.is_nominal | (self.place == 0)

    def needs(self, item: Item) -> Flags:
        """Label x threshold: those that each of an item's q-vectors names."""
        entries = np.array(item.entries)[:, self.scales.owner]
        return entries > 0 if item.takes_every_level else entries == self.scales.level

    @cached_property
    def values(self) -> Codes:
        """Part x threshold: the Q-matrix on which the models work."""
        rows = []
        for item in self.items:
            needs = self.needs(item)
            rows += list(needs) if item.kind == STEP else [needs.any(axis=0)] * len(item.parts)
        return np.array(rows, np.uint8)

    def split(self, categories: Coded) -> Coded:
        """Part x column, from item x column by the places of ``Item.categories``."""
        got_past, ending = np.arange(256), self._ending[:, None]
        codes = np.where(got_past > self.place[:, None], 1 - ending, ending).astype(np.uint8)
        codes[(got_past < self.place[:, None]) | (got_past >= MISSING)] = MISSING
        if isinstance(repeated := categories.items(self.item), Dense):
            return Dense(np.array([*map(np.take, codes, repeated.array)]))
        part, (_, columns, given) = repeated.item_of_answer, repeated.given
        return Sparse.of(repeated.shape, part, columns, codes[part, given])

    def join(self, parts: Codes) -> Codes:
        """The inverse of ``split``, for an array. Parts after an item's end are not looked at."""
        goes_on = self.cut_short(parts) == (1 - self._ending)[:, None]
        got_past = np.add.reduceat(goes_on, self.first[:-1], dtype=np.uint8)
        return np.where(parts[self.first[:-1]] == MISSING, np.uint8(MISSING), got_past)

    def cut_short(self, parts: Codes) -> Codes:
        """Answers that were drawn for every part, less those after each item's end."""
        parts = parts.copy() if self.place.any() else parts
        for part in np.flatnonzero(self.place).tolist():
            parts[part][parts[part - 1] != 1 - self._ending[part]] = MISSING
        return parts

    def category_chances(self, item: int, right: Floats) -> Floats:
        """From the chances of an item's parts on the first axis, those of its categories."""
        ending = right if self.items[item].kind == OPTION else 1 - right
        reached = np.concatenate([np.ones_like(right[:1]), (1 - ending).cumprod(axis=0)])
        return reached * np.concatenate([ending, np.ones_like(right[:1])])

    def answers_as_written(
        self, categories: Codes, persons: pd.Index | None = None
    ) -> pd.DataFrame:
        """Person x item, from item x person: scores, or the options' labels. NaN is missing."""
        columns = {}
        for item, row in zip(self.items, categories, strict=True):
            labels = pd.Series(item.categories)
            if labels.str.fullmatch(r"\d{1,9}").all():
                labels = labels.astype(np.int64)
            columns[item.name] = labels.reindex(row).array
        return pd.DataFrame(columns, persons)

    def to_frame(self) -> pd.DataFrame:
        """The entries, by item and by whichever of step, option and strategy occur.

        What the entries do not tell is in ``attrs``, where the reader looks for it.
        """
        kinds = [
            kind for kind in (STEP, OPTION, STRATEGY) if any(i.kind == kind for i in self.items)
        ]
        labels = [
            (item.name, *(label * (kind == item.kind) for kind in kinds))
            for item in self.items
            for label in item.labels
        ]
        index = pd.MultiIndex.from_tuples(labels, names=["item", *kinds])
        table = pd.DataFrame(
            [row for item in self.items for row in item.entries],
            index if kinds else index.get_level_values("item"),
            pd.Index(self.scales.names, name="attribute"),
        )
        scales, nominal = self.scales, [item for item in self.items if item.kind == OPTION]
        return Declarations(
            dict(zip(scales.names, scales.levels, strict=True)),
            [*compress(scales.names, scales.is_misconception)],
            {item.name: item.labels[item.right] for item in nominal},
        ).attached_to(table)

    @cached_property
    def _ending(self) -> Integers:
        """By part: the answer that ends its item."""
        return np.where(self.is_nominal, RIGHT, WRONG)


def _with_steps(item: Item, score: int) -> Item:
    """Without a row for each step, every step needs the item's attributes."""
    if not item.kind:
        labels = tuple(str(step + 1) for step in range(score))
        return Item(item.name, STEP, labels, item.entries * score) if score > 1 else item
    if item.kind != STEP or len(item.labels) != score:
        raise InputError(
            f"max_score is {score} for item {item.name!r}, but the Q-matrix has "
            f"{len(item.labels)} rows by {item.kind} for it. Leave that item out of max_score."
        )
    return item


def _check(item: Item, scales: Scales) -> None:
    entries, subject = np.array(item.entries), f"Item {item.name!r}"
    if len(item.categories) > MOST_CATEGORIES:
        raise InputError(
            f"{subject} has {len(item.categories)} categories; the limit is {MOST_CATEGORIES}."
        )
    if (too_high := entries.max(axis=0) >= scales.levels).any():
        at, highest = int(too_high.argmax()), entries[:, too_high.argmax()].max()
        raise InputError(
            f"{subject} requires level {highest} of {scales.names[at]!r}, which has "
            f"{scales.levels[at]} levels, counted from 0. For levels 0 to {highest}, declare "
            f"levels={highest + 1}."
        )
    if item.kind != OPTION and item.kind and not (required := entries.any(axis=1)).all():
        raise InputError(
            f"The {item.kind} {item.labels[required.argmin()]} of item {item.name!r} requires no "
            "attribute: its row of the Q-matrix is all zeros. Mark an attribute."
        )
    if item.kind == OPTION and len(item.labels) < 2:
        raise InputError(
            f"{subject} has one option in the Q-matrix. Give each other option a row too, of zeros "
            "if it points to no attribute."
        )
    if item.kind == OPTION and (harmful := entries.any(axis=0) & scales.is_misconception).any():
        raise InputError(
            f"An option of item {item.name!r} names the misconception "
            f"{listing(np.compress(harmful, scales.names))}. MC-DINA codes an option by what its "
            "choosers have, so mark it as an ordinary attribute, without declaring it."
        )


def _with_key(item: Item, answer: str) -> Item:
    """Without a key, the right option is the one that needs most."""
    sizes = [sum(row) for row in item.entries]
    if not answer:
        if max(sizes) > 0 and sizes.count(max(sizes)) > 1:
            raise InputError(
                f"No one option of item {item.name!r} needs more than the others, so its key "
                "cannot be told. Give it: cdmref.QMatrix(q, key=...), or --key on the command line."
            )
        return item._replace(right=sizes.index(max(sizes)))
    if (right := option_places(item.labels).get(meaning(answer))) is None or not sizes[right]:
        raise InputError(
            f"The key of item {item.name!r} is {answer!r}, but the Q-matrix marks attributes only "
            f"for its option {listing(np.compress(sizes, item.labels))}."
        )
    return item._replace(right=right)


def option_places(labels: Sequence[str]) -> dict[float | str, int]:
    """The place of each way to write an option. A, B, C and 1, 2, 3 stand for each other."""
    meant = [meaning(label) for label in labels]
    letters = [chr(ord("a") + at) for at in range(len(labels))]
    series = letters, [at + 1.0 for at in range(len(labels))]
    places = {each: at for at, each in enumerate(meant)}
    for ours, theirs in series, series[::-1]:
        if set(meant) == set(ours):
            places |= {other: places[own] for own, other in zip(ours, theirs, strict=True)}
    return places

"""The entries of a Q-matrix that can be validated, and the way back to it as it was written.

A *row* is a binary item, a step, or a nominal item's key, whose answers are right or wrong. Its
*marks* are flags by threshold, with at most one for each attribute: the level that it needs. A GDM
row uses every level of its attributes, and is marked at the first.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cdmref.arrays import Flags, Floats, Integers
from cdmref.data.scales import Scales
from cdmref.data.scheme import Scheme
from cdmref.errors import listing
from cdmref.io.q_rows import OPTION, STEP
from cdmref.model.model import Model


@dataclass(frozen=True, eq=False)
class QEntries:
    """Those of a model's Q-matrix."""

    model: Model

    @property
    def scales(self) -> Scales:
        """The attributes as they were written."""
        return self.model.attributes.written

    @cached_property
    def has_levels(self) -> bool:
        """Whether any attribute has more than two."""
        return max(self.scales.levels) > 2

    @cached_property
    def parts(self) -> Integers:
        """By row."""
        q = self.model.q
        return np.arange(len(q.items)) if q.is_plain else np.flatnonzero(q.scheme.earns_a_point)

    @cached_property
    def is_key(self) -> Flags:
        """By row: whether it stands for a nominal item."""
        q = self.model.q
        return np.zeros(len(q.items), bool) if q.is_plain else q.scheme.is_nominal[self.parts]

    @cached_property
    def is_linear(self) -> Flags:
        """By row: whether it uses every level."""
        if not self.has_levels:
            return np.zeros(len(self.parts), bool)
        scheme = self.model.q.scheme
        return np.array([item.takes_every_level for item in scheme.items])[scheme.item[self.parts]]

    @cached_property
    def names(self) -> pd.Index:
        """By row."""
        q = self.model.q
        names = [
            q.item_names[q.scheme.item[part]] if is_key else q.items[part]
            for part, is_key in zip(self.parts.tolist(), self.is_key.tolist(), strict=True)
        ]
        return pd.Index(names, name="item")

    @property
    def columns(self) -> pd.Index:
        """By threshold."""
        return pd.Index(self.scales.columns, name="attribute")

    @cached_property
    def given(self) -> Flags:
        """The marks of the Q-matrix. An item with strategies has the most that any one needs."""
        q = self.model.q
        if q.is_plain:
            return q.values.astype(bool)
        rows: list[tuple[int, ...]] = []
        for item in q.scheme.items:
            one = item.entries[item.right] if item.kind == OPTION else np.max(item.entries, axis=0)
            rows += item.entries if item.kind == STEP else [tuple(one)]
        entries = np.array(rows)
        entries[self.is_linear] = entries[self.is_linear] > 0
        return entries[:, self.scales.owner] == self.scales.level

    @cached_property
    def is_judged(self) -> Flags:
        """By row. Right and wrong do not say in which strategy an attribute belongs.

        Nor do they show a key's q-vector if a distractor claims some of those who have it.
        """
        if self.model.q.is_plain:
            return np.ones(len(self.parts), bool)
        roles = [self.model.patterns.lattices[part].roles for part in self.parts.tolist()]
        return np.array([r.own == 0 if r.is_nominal else not r.alternatives for r in roles])

    @cached_property
    def free(self) -> Flags:
        """Row x threshold: what may change. A key takes no attribute from a distractor.

        Nor does it take a misconception, or an attribute that no row has to show its meaning.
        """
        free = self.is_judged[:, None].repeat(len(self.scales.owner), axis=1)
        keys = np.flatnonzero(self.is_key)
        if len(keys):
            named = self._spread(self.model.q.values[self.parts[keys]] > 0)
            free[keys] &= (self._spread(self.given[keys]) | ~named) & ~self.scales.is_flipped
            free &= self._spread(self.given[self.is_used].any(axis=0, keepdims=True))
        return free

    @property
    def is_used(self) -> Flags:
        """By row: whether its chance of a right answer rises with the attributes that it has."""
        return self.is_judged | ~self.is_key

    @property
    def note(self) -> str:
        """What was not judged."""
        keys, judged, names = self.is_key, self.is_judged, self.names
        sentences = {
            "Of item {} only the key's q-vector is judged, from right and wrong; the coding of "
            "the distractors is not.": keys & judged,
            "Item {} is not judged: a distractor needs more than its key.": keys & ~judged,
            "Item {} is not judged: its answers do not show which strategy needs an attribute.": (
                ~keys & ~judged
            ),
        }
        return " ".join(
            text.format(listing(names[on])) for text, on in sentences.items() if on.any()
        )

    def required(self, marks: Flags) -> Flags:
        """Row x threshold: those on which the rows depend."""
        if self.model.q.is_plain:
            return marks
        required = np.where(self.is_linear[:, None], self._spread(marks), marks)
        return np.where(self.is_judged[:, None], required, self.model.q.values[self.parts] > 0)

    def levels(self, marks: Flags) -> Integers:
        """Row x attribute: the entries."""
        return np.add.reduceat(marks * self.scales.level, self.scales.first, axis=1)

    def outranked(self, marks: Flags) -> Flags:
        """By row: whether it is a changed key that would need no more than a distractor."""
        found, sizes = np.zeros(len(marks), bool), marks @ self.scales.level
        for row in np.flatnonzero(self.is_key & (marks != self.given).any(axis=1)).tolist():
            scheme = self.model.q.scheme
            item = scheme.items[scheme.item[self.parts[row]]]
            found[row] = sizes[row] <= sum(item.entries[item.order[1]])
        return found

    def likeliest(self, probabilities: Floats, threshold: float) -> Flags:
        """Where an entry is wrong with more than that probability, its likeliest other level."""
        marks = self.given.copy()
        for first, count in zip(self.scales.first.tolist(), self.scales.levels, strict=True):
            own = slice(first, first + count - 1)
            chances = np.column_stack(
                [1 - probabilities[:, own].sum(axis=1), probabilities[:, own]]
            )
            given = np.column_stack([~marks[:, own].any(axis=1), marks[:, own]])
            is_wrong = 1 - chances[given] > threshold
            marks[is_wrong, own] = chances[is_wrong].argmax(axis=1)[:, None] == np.arange(1, count)
        return marks

    def values(self, marks: Flags) -> Flags:
        """Part x threshold: the Q-matrix on which the models would work."""
        return marks if self.model.q.is_plain else self._scheme(marks).values.astype(bool)

    def as_written(self, marks: Flags) -> pd.DataFrame:
        """A Q-matrix that can be fitted."""
        if self.model.q.is_plain:
            return pd.DataFrame(marks.astype(np.int64), self.names, self.columns, copy=False)
        return self._scheme(marks).to_frame()

    def _scheme(self, marks: Flags) -> Scheme:
        scheme, before, after = self.model.q.scheme, self.levels(self.given), self.levels(marks)
        items = list(scheme.items)
        for row in np.flatnonzero((before != after).any(axis=1)).tolist():
            item = items[at := scheme.item[self.parts[row]]]
            place = item.right if item.kind == OPTION else scheme.place[self.parts[row]]
            entries = list(item.entries)
            new = np.where(before[row] == after[row], entries[place], after[row])
            entries[place] = tuple(new.tolist())
            items[at] = item._replace(entries=tuple(entries))
        return replace(scheme, items=tuple(items))

    def _spread(self, flags: Flags) -> Flags:
        """From any threshold of an attribute to all of them."""
        return np.logical_or.reduceat(flags, self.scales.first, axis=1)[:, self.scales.owner]

"""The probabilities of each item's scores or options, from those of its parts."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from cdmref.arrays import Codes, Floats, Integers
from cdmref.data.qmatrix import MAX_ATTRIBUTES_PER_ITEM
from cdmref.data.scheme import Item
from cdmref.errors import InputError
from cdmref.io.q_rows import OPTION
from cdmref.model.patterns import Patterns, offsets
from cdmref.model.profiles import bit_numbers, spell
from cdmref.model.roles import Roles

_MOST_REQUIRED = 16


class WholeItem(NamedTuple):
    """An item over the patterns of all that any of its parts requires.

    Attributes
    ----------
    required, patterns, names
        The thresholds, pattern x threshold, and the patterns as they are spelt.
    labels
        The scores, or the options in the Q-matrix's order.
    reduced
        Part x pattern: the part's own reduced pattern, numbered as in ``Patterns``.
    """

    required: list[int]
    patterns: Codes
    names: list[str]
    labels: tuple[str, ...]
    reduced: Integers


@dataclass(frozen=True, eq=False)
class Categories:
    """Cells ``(item, category, pattern)``, numbered in that order."""

    patterns: Patterns

    @property
    def are_worth_listing(self) -> bool:
        """Unasked: whether they add to the item probabilities, and no item has too many."""
        if (q := self.patterns.q).is_plain or not q.scheme.has_categories:
            return False
        required = np.logical_or.reduceat(q.values, q.scheme.first[:-1]).sum(axis=1)
        return bool(required.max() <= MAX_ATTRIBUTES_PER_ITEM)

    @cached_property
    def items(self) -> list[WholeItem]:
        """By item as it was written."""
        return list(map(self._whole, range(len(self.patterns.q.scheme.items))))

    @cached_property
    def first(self) -> Integers:
        """Where each item's cells start, and then their total."""
        return offsets([len(item.labels) * len(item.names) for item in self.items])

    @cached_property
    def index(self) -> pd.MultiIndex:
        """Their labels. The levels keep Q's order, so that ``unstack`` does too."""
        cells = [
            (name, label, pattern)
            for name, item in zip(self.patterns.q.item_names, self.items, strict=True)
            for label in item.labels
            for pattern in item.names
        ]
        codes, levels = zip(*map(pd.factorize, np.array(cells, object).T), strict=True)
        return pd.MultiIndex(
            [level.tolist() for level in levels],
            [each.tolist() for each in codes],
            names=["item", "category", "pattern"],
        )

    def of_item(self, item: int, right: np.ndarray) -> Floats:
        """From reduced patterns on the last axis, category x pattern on the last two."""
        return self.from_parts(item, right[..., self.items[item].reduced])

    def from_parts(self, item: int, by_part: np.ndarray) -> Floats:
        """The same from part x pattern on the last two axes."""
        scheme = self.patterns.q.scheme
        chances = scheme.category_chances(item, np.moveaxis(by_part, -2, 0))
        return np.moveaxis(chances[in_written_order(scheme.items[item])], 0, -2)

    def slopes(self, item: int, right: Floats) -> Floats:
        """Part x category x pattern: the derivatives of ``of_item`` in each part's probability."""
        by_part = right[self.items[item].reduced]
        is_moved = np.eye(len(by_part), dtype=bool)[:, :, None]
        low, high = (self.from_parts(item, np.where(is_moved, end, by_part)) for end in (0.0, 1.0))
        return high - low  # as each is linear in any one part

    def chances(self, right: np.ndarray) -> Floats:
        """From reduced patterns on the last axis, all cells. Groups and draws may come before."""
        by_item = (self.of_item(item, right) for item in range(len(self.items)))
        return np.concatenate([each.reshape(*right.shape[:-1], -1) for each in by_item], axis=-1)

    def _whole(self, at: int) -> WholeItem:
        patterns, scheme = self.patterns, self.patterns.q.scheme
        item, parts = scheme.items[at], range(scheme.first[at], scheme.first[at + 1])
        required = sorted({each for part in parts for each in patterns.required[part]})
        if len(required) > _MOST_REQUIRED:
            raise InputError(
                f"The steps of item {item.name!r} require {len(required)} attributes in all, and "
                "their patterns are too many to list. item_probabilities gives them step by step."
            )
        listed, reduced = patterns.attributes.among(required).profiles, []
        for part in parts:
            bits = bit_numbers(listed[:, np.isin(required, patterns.required[part])])
            reduced.append(patterns.lattices[part].pattern_of_bits[bits] + patterns.first[part])
        owners, is_flipped = scheme.scales.owner[required], scheme.scales.is_flipped[required]
        names = spell(Roles(tuple(owners.tolist()), tuple(is_flipped.tolist())).written(listed))
        labels = tuple(item.categories[place] for place in in_written_order(item))
        return WholeItem(required, listed, names, labels, np.array(reduced))


def in_written_order(item: Item) -> Integers:
    """The places in ``Item.categories`` of its scores, or of its options in Q's order."""
    return np.argsort(item.order) if item.kind == OPTION else np.arange(len(item.parts) + 1)


categories_of = lru_cache(maxsize=4)(Categories)

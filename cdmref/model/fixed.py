"""Item probabilities that are held at given values, as those of an item bank."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cdmref.arrays import Flags, Floats
from cdmref.errors import InputError, listing
from cdmref.io.names import locate
from cdmref.io.probabilities import read_probabilities
from cdmref.io.reading import Table
from cdmref.model.labels import Labels
from cdmref.model.parameters import Parameters, by_item_and_pattern
from cdmref.model.tables import PROBABILITY_FLOOR

type FixedValues = pd.Series | Parameters | Table

EVERY_GROUP = ""  # in place of a label


@dataclass(frozen=True, eq=False)
class Fixed:
    """Group x reduced pattern: the probability to hold, or NaN."""

    values: Floats

    @property
    def is_given(self) -> Flags:
        """The same as flags."""
        return ~np.isnan(self.values)


def read_fixed(source: FixedValues, labels: Labels) -> Fixed:
    """Check the ``fixed`` option of a fit.

    ``Parameters`` may come from a longer test, so items that Q lacks are left out of those.
    """
    patterns, groups, given = labels.patterns, labels.groups, _as_series(source)
    table = given.index.to_frame(index=False).astype(str)
    written = table["item"].unique().tolist()
    found = zip(locate(patterns.q.items, written), range(len(patterns.q.items)), strict=True)
    position = {written[at]: item for at, item in found if at is not None}
    unknown = [name for name in written if name not in position]
    if unknown and (wholes := [item for item in patterns.q.scheme.items if item.name in unknown]):
        raise InputError(
            f"fixed names item {wholes[0].name!r}, whose probabilities go by its parts: "
            f"{listing(wholes[0].parts)}. Give them as fit.item_probabilities does."
        )
    if not position or (unknown and not isinstance(source, Parameters)):
        raise InputError(
            f"fixed names item {listing(unknown)}, which the Q-matrix does not have. Correct the "
            "name, or leave those rows out."
            if unknown
            else "fixed holds no item probability."
        )
    kept = table["item"].isin(position).to_numpy()
    table, values = table[kept], given.to_numpy()[kept]
    items = [position[name] for name in table["item"]]
    keys = [  # a spreadsheet drops a pattern's leading zeros
        (patterns.q.items[item], digits if isinstance(source, Parameters) else digits.zfill(size))
        for item, digits in zip(items, table["pattern"], strict=True)
        for size in [len(patterns.lattices[item].names[0])]
    ]
    places = patterns.index.get_indexer(pd.MultiIndex.from_tuples(keys))
    if (places < 0).any():
        item, digits = keys[int(places.argmin())]
        raise InputError(
            f"fixed gives item {item!r} the pattern {digits!r}, but its reduced patterns are "
            f"{listing(name for owner, name in patterns.index if owner == item)}."
        )

    held = np.full((len(groups), len(patterns)), np.nan)
    is_free = np.isin(items, groups.free_items)
    for group, place, value, differs in zip(
        _groups(table, labels), places, values, is_free, strict=True
    ):
        rows = slice(group, group + 1) if differs and group >= 0 else slice(None)
        if (abs(held[rows, place] - value) > 0).any():
            raise InputError(
                f"fixed gives {patterns.index[int(place)]!r} two different probabilities. If they "
                "are those of different groups, the item must be among the free_items."
            )
        held[rows, place] = value
    return Fixed(held.clip(PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR))


def _as_series(source: FixedValues) -> pd.Series:
    if isinstance(source, Parameters):
        return source.item_probabilities
    if isinstance(source, pd.Series | Mapping):
        return by_item_and_pattern(source, "fixed")
    written = read_probabilities(source, "fixed probabilities")
    return by_item_and_pattern(written[written.index.get_level_values("item") != ""], "fixed")


def _groups(table: pd.DataFrame, labels: Labels) -> list[int]:
    """Each row's group, or -1 for all of them."""
    if "group" not in table or not labels.groups.free_items:
        return [-1] * len(table)
    position = {str(name): group for group, name in enumerate(labels.groups.labels or ())}
    if unknown := set(table["group"]) - position.keys() - {EVERY_GROUP}:
        raise InputError(
            f"fixed names group {listing(sorted(unknown))}, but the groups are {listing(position)}."
        )
    return [position.get(name, -1) for name in table["group"]]

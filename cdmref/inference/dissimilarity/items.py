"""Reading and checking the success probabilities that are to be approximated."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from cdmref.arrays import Floats
from cdmref.errors import InputError, listing
from cdmref.estimation.result import Fit
from cdmref.inference.applicable import takes_every_level
from cdmref.model.parameters import Parameters
from cdmref.model.patterns import lattice
from cdmref.model.profiles import Prerequisites, spell

type OneItem = Mapping[str, float] | pd.Series
type ManyItems = Fit | Parameters | pd.Series | pd.DataFrame | Mapping[Any, OneItem]

_MOST_ATTRIBUTES = 10


@dataclass(frozen=True, eq=False)
class Item:
    """An item's probabilities, in the standard order of its patterns."""

    n_required: int
    prerequisites: Prerequisites
    probabilities: Floats


def read_item(given: object, what: str = "The item", prerequisites: Prerequisites = ()) -> Item:
    """Check one item's probabilities by pattern, given in any order."""
    if not isinstance(given, Mapping | pd.Series) or len(given) == 0:
        raise InputError(
            f"{what} must be a mapping or Series of probabilities by pattern, such as "
            "{'0': 0.2, '1': 0.9}. For a fit or several items, use dissimilarity_table."
        )
    labels = list(given.keys())
    if odd := [each for each in labels if not isinstance(each, str) or set(each) - set("01")]:
        hint = " For several items, use dissimilarity_table." * isinstance(odd[0], tuple)
        raise InputError(f"{what} needs patterns as text such as '01', not {odd[0]!r}.{hint}")
    n_required = len(labels[0])
    if any(len(label) != n_required for label in labels):
        raise InputError(f"{what} has patterns of different lengths: {listing(labels)}.")
    if not 1 <= n_required <= _MOST_ATTRIBUTES:
        raise InputError(f"{what} has {n_required} attributes, not 1 to {_MOST_ATTRIBUTES}.")
    by_pattern = dict(given.items())
    if len(by_pattern) < len(labels):
        repeated = [label for label in by_pattern if labels.count(label) > 1]
        raise InputError(f"{what} gives pattern {listing(repeated)} more than once.")
    patterns = spell(lattice(n_required, prerequisites).patterns)
    if missing := [pattern for pattern in patterns if pattern not in by_pattern]:
        raise InputError(
            f"{what} has no probability for pattern {listing(missing)}. "
            "If a hierarchy rules that out, give the fit to dissimilarity_table."
        )
    for pattern, value in by_pattern.items():
        if not (isinstance(value, int | float | np.integer | np.floating) and 0 <= value <= 1):
            raise InputError(f"{what} holds {value!r} at {pattern!r}: not a number in [0, 1].")
    return Item(n_required, prerequisites, np.array([by_pattern[key] for key in patterns], float))


def read_items(given: ManyItems) -> tuple[pd.Index, list[Item]]:
    """Check several items, and return their labels with them."""
    prerequisites: dict[str, Prerequisites] = {}
    if isinstance(given, Fit):
        lattices = zip(
            given.specification.q.items, given.specification.patterns.lattices, strict=True
        )
        prerequisites = {str(item): each.prerequisites for item, each in lattices}
        given = given.item_probabilities if given.specification.q.is_plain else _by_part(given)
    if isinstance(given, Parameters):
        given = given.item_probabilities
    labels, rows = _rows(given)
    if not rows:
        raise InputError("There are no items to approximate.")
    if not labels.is_unique:
        raise InputError(f"Item {listing(labels[labels.duplicated()])} is given more than once.")
    names = labels.get_level_values(-1)
    items = [
        read_item(row, f"Item {label!r}", prerequisites.get(name, ()))
        for label, name, row in zip(labels, names, rows, strict=True)
    ]
    return labels.set_names(["item"]) if labels.names == [None] else labels, items


def _by_part(fit: Fit) -> pd.Series:
    """Patterns are respelt so that 1 helps. The reduced models are not for nominal or GDM items."""
    model = fit.specification
    lattices, item = model.patterns.lattices, model.patterns.item
    kept = np.array([not (at.roles.is_nominal or takes_every_level(at.roles)) for at in lattices])
    if not kept.any():
        raise InputError(
            "The dissimilarity index compares DINA, DINO and the additive models, which apply "
            "neither to nominal items nor to GDM items on levels, and this fit has no others."
        )
    index = model.patterns.by_item([spell(each.patterns) for each in lattices], "pattern")
    respelt = fit.item_probabilities.set_axis(model.labels.for_each_group(index))
    return respelt[np.tile(kept[item], len(model.groups))]


def _rows(given: object) -> tuple[pd.Index, list[object]]:
    if isinstance(given, pd.DataFrame):
        return given.index, [row.dropna() for _, row in given.iterrows()]
    if isinstance(given, pd.Series) and given.index.nlevels > 1:
        owners = cast(pd.MultiIndex, given.index).droplevel(-1)
        flat, labels = given.set_axis(given.index.get_level_values(-1)), owners.unique()
        return labels, [row for _, row in flat.groupby(labels.get_indexer(owners))]
    if isinstance(given, Mapping) and all(
        isinstance(row, Mapping | pd.Series) for row in given.values()
    ):
        return pd.Index(list(given)), list(given.values())
    raise InputError(
        "items must be a fit, Parameters, a Series by (item, pattern), a DataFrame of items x "
        "patterns or {item: {pattern: probability}}. For one item, use dissimilarity."
    )

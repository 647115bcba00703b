"""The table of item models: each is a set of terms and a link (de la Torre, 2011)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

import numpy as np
import pandas as pd

from cdmref._kernels.layout import CELLWISE, Codes, Floats, Integers
from cdmref.errors import InputError, choose, listing
from cdmref.model.links import IDENTITY, LOG, LOGIT, Link
from cdmref.model.profiles import all_profiles, bit_numbers

type ModelNames = str | Sequence[str] | Mapping[str, str] | pd.Series


class Terms(Enum):
    """Which effects an item has beside its intercept."""

    SATURATED = auto()  # every main effect and interaction
    ADDITIVE = auto()  # main effects
    CONJUNCTIVE = auto()  # one, for mastering all its attributes
    DISJUNCTIVE = auto()  # one, for mastering any


@dataclass(frozen=True, eq=False)
class ItemModel:
    """A row of the table."""

    name: str
    terms: Terms
    link: Link

    def __reduce__(self) -> tuple[object, ...]:
        return item_model, (self.name,)


ITEM_MODELS = {
    model.name: model
    for model in (
        ItemModel("GDINA", Terms.SATURATED, IDENTITY),
        ItemModel("LCDM", Terms.SATURATED, LOGIT),
        ItemModel("DINA", Terms.CONJUNCTIVE, IDENTITY),
        ItemModel("DINO", Terms.DISJUNCTIVE, IDENTITY),
        ItemModel("ACDM", Terms.ADDITIVE, IDENTITY),
        ItemModel("LLM", Terms.ADDITIVE, LOGIT),
        ItemModel("RRUM", Terms.ADDITIVE, LOG),
    )
}


def item_model(name: str) -> ItemModel:
    """Look a model up by name."""
    return choose("item model", name, {**ITEM_MODELS, "CRUM": ITEM_MODELS["LLM"]})


def item_models(given: ModelNames, items: Sequence[str]) -> tuple[ItemModel, ...]:
    """One model for each item, from one name, a list of names, or names by item."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        return (item_model(given),) * len(items)
    if isinstance(given, pd.Series) and isinstance(given.index, pd.RangeIndex):
        given = given.tolist()
    if isinstance(given, Mapping | pd.Series):
        by_item = {str(item): name for item, name in given.items()}
        if differing := set(by_item) ^ set(items):
            raise InputError(
                "model must name each item of the Q-matrix and no other; "
                f"check {listing(sorted(differing))}."
            )
        given = [by_item[item] for item in items]
    names = list(given)
    if len(names) != len(items):
        raise InputError(f"model has {len(names)} names for {len(items)} items.")
    return tuple(map(item_model, names))


@dataclass(frozen=True, eq=False)
class ItemForm:
    """An item model for a given number of required attributes.

    Attributes
    ----------
    patterns
        Pattern x required attribute.
    design
        Pattern x effect: the model says that link(probabilities) = design @ effects.
    effects
        Effect x required attribute: the attributes that each effect involves.
    cell_of_bits
        The cell of each pattern, by the pattern's bit number.
    edges
        Pairs of cells, the first of which a monotone item keeps below the second.
    solver
        The M-step's code. With one attribute every model is saturated, and so cell-wise.
    """

    model: ItemModel
    patterns: Codes
    design: Floats
    effects: Codes
    cell_of_bits: Integers
    edges: Integers
    solver: int

    @property
    def n_cells(self) -> int:
        """How many distinct probabilities the item has."""
        return int(self.cell_of_bits[-1]) + 1

    def term_names(self, attributes: Sequence[str]) -> list[str]:
        """Name the effects after the item's required attributes."""
        joint = "|" if self.model.terms is Terms.DISJUNCTIVE else ":"
        return [joint.join(np.compress(row, attributes)) or "intercept" for row in self.effects]


@cache
def item_form(model: ItemModel, n_required: int) -> ItemForm:
    """Spell out a model for an item that requires ``n_required`` attributes."""
    patterns, bits = all_profiles(n_required), np.arange(2**n_required)
    effects, cell_of_bits = {
        Terms.SATURATED: (patterns, bits),
        Terms.ADDITIVE: (patterns[: n_required + 1], bits),
        Terms.CONJUNCTIVE: (patterns[[0, -1]], (bits == bits[-1]).astype(np.int64)),
        Terms.DISJUNCTIVE: (patterns[[0, -1]], (bits > 0).astype(np.int64)),
    }[model.terms]
    needed = effects.sum(axis=1)
    if model.terms is Terms.DISJUNCTIVE:
        needed = np.minimum(needed, 1)
    design = (patterns @ effects.T >= needed).astype(float)
    steps = cell_of_bits[np.column_stack(
        [bits.repeat(n_required), (bits[:, None] | bit_numbers(patterns[1 : n_required + 1])).ravel()]
    )]  # fmt: skip
    edges = np.unique(steps[steps[:, 0] != steps[:, 1]], axis=0)
    solver = CELLWISE if len(effects) == cell_of_bits[-1] + 1 else model.link.code
    return ItemForm(model, patterns, design, effects, cell_of_bits, edges, solver)

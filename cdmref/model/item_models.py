"""The table of item models: each is a set of terms and a link (de la Torre, 2011)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property
from itertools import compress

import numpy as np
import pandas as pd

from cdmref._engine.layout import CELLWISE
from cdmref.arrays import Codes, Floats, Integers
from cdmref.errors import InputError, choose, listing
from cdmref.model.links import IDENTITY, LOG, LOGIT, Link
from cdmref.model.profiles import bit_numbers
from cdmref.model.structures import allowed_profiles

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

    @property
    def is_gate(self) -> bool:
        """Whether the item has only a lower and an upper probability."""
        return self.terms in (Terms.CONJUNCTIVE, Terms.DISJUNCTIVE)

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
        Pattern x required attribute; only those that a hierarchy allows.
    design
        Pattern x effect: the model says that link(probabilities) = design @ effects.
    effects
        Effect x required attribute: the attributes that each effect involves.
    steps
        Pairs of patterns, the second with one attribute more, and that attribute.
    """

    model: ItemModel
    patterns: Codes
    design: Floats
    effects: Codes
    steps: Integers
    pattern_of_bits: Integers
    cell_of_pattern: Integers

    @cached_property
    def n_cells(self) -> int:
        """How many distinct probabilities the item has."""
        return int(self.cell_of_pattern[-1]) + 1

    @cached_property
    def solver(self) -> int:
        """The M-step's code. With one attribute every model is saturated, and so cell-wise."""
        return CELLWISE if len(self.effects) == self.n_cells else self.model.link.code

    @cached_property
    def edges(self) -> Integers:
        """Sorted pairs of cells, the first of which a monotone item keeps below the second."""
        pairs = self.cell_of_pattern[self.steps[:, :2]]
        return np.unique(pairs[pairs[:, 0] != pairs[:, 1]], axis=0)

    @cached_property
    def bits_of_cell(self) -> Integers:
        """The bit number of each cell's first pattern."""
        return bit_numbers(self.patterns)[np.unique(self.cell_of_pattern, return_index=True)[1]]

    @cached_property
    def contrasts(self) -> Floats:
        """Pattern x required attribute: weights that average the steps of each attribute."""
        lower, upper, attribute = self.steps.T
        contrasts = np.zeros(self.patterns.shape)
        contrasts[lower, attribute], contrasts[upper, attribute] = -1, 1
        return contrasts / np.bincount(attribute)

    @cached_property
    def inverse_design(self) -> Floats:
        """Effect x pattern: what gives a cell-wise item's effects from its values on a link."""
        patterns = np.unique(self.cell_of_pattern, return_index=True)[1]
        inverse = np.zeros(self.design.T.shape)
        inverse[:, patterns] = np.linalg.inv(self.design[patterns])
        return inverse

    def term_names(self, attributes: Sequence[str]) -> list[str]:
        """Name the effects after the item's required attributes."""
        joint = "|" if self.model.terms is Terms.DISJUNCTIVE else ":"
        return [joint.join(compress(attributes, row)) or "intercept" for row in self.effects]


@cache
def item_form(
    model: ItemModel, n_required: int, prerequisites: tuple[tuple[int, int], ...] = ()
) -> ItemForm:
    """Spell out a model for an item with ``n_required`` attributes and their prerequisites."""
    patterns = allowed_profiles(n_required, prerequisites)
    bits, each = bit_numbers(patterns), np.arange(len(patterns))
    effects, cell_of_pattern = {
        Terms.SATURATED: (patterns, each),
        Terms.ADDITIVE: (np.eye(n_required + 1, n_required, -1, np.uint8), each),
        Terms.CONJUNCTIVE: (patterns[[0, -1]], each // each[-1]),
        Terms.DISJUNCTIVE: (patterns[[0, -1]], np.sign(each)),
    }[model.terms]
    needed = effects.sum(axis=1)
    if model.terms is Terms.DISJUNCTIVE:
        needed = np.minimum(needed, 1)
    design = (patterns @ effects.T >= needed).astype(float)
    pattern_of_bits = np.full(2**n_required, -1)
    pattern_of_bits[bits] = each
    lower, attribute = np.nonzero(patterns == 0)
    upper = pattern_of_bits[bits[lower] | 1 << attribute]
    steps = np.column_stack([lower, upper, attribute])[upper >= 0]
    return ItemForm(model, patterns, design, effects, steps, pattern_of_bits, cell_of_pattern)

"""The table of item models: each is a design matrix and a link (de la Torre, 2011)."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref.arrays import Integers
from cdmref.errors import InputError, choose, listing
from cdmref.model import roles
from cdmref.model.links import Link, read_link
from cdmref.model.profiles import all_profiles

type Design = Callable[..., ArrayLike | pd.DataFrame]
type ModelName = str | ItemModel
type ModelNames = ModelName | Sequence[ModelName] | Mapping[str, ModelName] | pd.Series


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ItemModel:
    """An item model: link(probabilities) = design matrix @ effects.

    Parameters
    ----------
    name
        What tables and reports call it.
    design
        Takes an item's reduced patterns as a 0/1 matrix, and returns a matrix with a row for each
        pattern and a column for each effect. The columns of a DataFrame name the effects, with
        ``{0}``, ``{1}``, ... for the item's attributes. Columns that earlier ones span are dropped.
    link
        ``"identity"``, ``"logit"`` or ``"log"``.
    shared
        Whether effects of the same name are one parameter for all items with this model. The design
        must then name them.

    Examples
    --------
    >>> import cdmref
    >>> def by_count(patterns):
    ...     return np.column_stack([np.ones(len(patterns)), patterns.sum(axis=1)])
    >>> counting = ItemModel("counting", by_count, "logit")
    >>> cdmref.fit(*cdmref.example("ecpe"), model=counting).n_parameters
    63
    """

    name: str
    design: Design
    link: Link
    shared: bool

    def __init__(
        self, name: str, design: Design, link: str | Link = "identity", shared: bool = False
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise InputError(f"An item model's name must be text, not {name!r}.")
        if not callable(design):
            raise InputError(
                f"The design of {name} must be a function from reduced patterns to a matrix, not "
                f"a {type(design).__name__}."
            )
        vars(self).update(name=name, design=design, link=read_link(link), shared=bool(shared))

    @cached_property
    def is_built_in(self) -> bool:
        """Whether its name alone gives this model."""
        return _built_in(self.name) is self

    @property
    def is_saturated(self) -> bool:
        """Whether it has every main effect and interaction."""
        return self.design is saturated

    @property
    def is_gate(self) -> bool:
        """Whether it has only a lower and an upper probability."""
        return self.design in (conjunctive, disjunctive, roles.by_strategy)

    @property
    def reads_roles(self) -> bool:
        """Whether its design takes the item's ``Roles`` too."""
        return getattr(self.design, "__module__", None) == roles.__name__

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_built_in:
            return item_model, (self.name,)
        return ItemModel, (self.name, self.design, self.link, self.shared)

    def __repr__(self) -> str:
        return f"<ItemModel: {self.name}, {self.link.name} link>"


def saturated(patterns: Integers) -> pd.DataFrame:
    """An effect for each pattern, which all who have its attributes share."""
    return _products(patterns, patterns)


def additive(patterns: Integers) -> pd.DataFrame:
    """An intercept and main effects."""
    return up_to(1, patterns)


def up_to(order: int, patterns: Integers) -> pd.DataFrame:
    """An intercept, main effects, and interactions of at most so many attributes."""
    terms = all_profiles(patterns.shape[1]).astype(np.int64)
    return _products(patterns, terms[terms.sum(axis=1) <= order])


def conjunctive(patterns: Integers) -> pd.DataFrame:
    """An intercept, and an effect of mastering all attributes."""
    return _products(patterns, patterns[[0, -1]])


def disjunctive(patterns: Integers) -> pd.DataFrame:
    """An intercept, and an effect of mastering any."""
    return pd.DataFrame({"intercept": 1, term_name(patterns[-1], "|"): patterns.any(axis=1)})


def by_attribute(patterns: Integers) -> pd.DataFrame:
    """An intercept and a slope for each attribute."""
    columns: dict[str, Any] = {}
    for position, mastered in enumerate(patterns.T):
        columns |= {f"{{{position}}} intercept": 1, f"{{{position}}} slope": mastered}
    return pd.DataFrame(columns)


ITEM_MODELS = {
    model.name: model
    for model in (
        ItemModel("GDINA", saturated, "identity"),
        ItemModel("LCDM", saturated, "logit"),
        ItemModel("DINA", conjunctive, "identity"),
        ItemModel("DINO", disjunctive, "identity"),
        ItemModel("ACDM", additive, "identity"),
        ItemModel("LLM", additive, "logit"),
        ItemModel("RRUM", additive, "log"),
        ItemModel("NIDA", by_attribute, "log", shared=True),
        ItemModel("NIDO", by_attribute, "logit", shared=True),
        ItemModel("GDM", roles.by_level, "logit"),
        ItemModel("MCDINA", roles.by_option, "identity"),
        ItemModel("MSDINA", roles.by_strategy, "identity"),
        ItemModel("BUGDINO", conjunctive, "identity"),
        ItemModel("SISM", roles.skills_and_misconceptions, "identity"),
    )
}
GDINA = ITEM_MODELS["GDINA"]


def term_name(attributes: Integers, joint: str = ":") -> str:
    """The name of the effect of the attributes that a 0/1 row marks."""
    return joint.join(f"{{{position}}}" for position in attributes.nonzero()[0]) or "intercept"


def _products(patterns: Integers, terms: Integers) -> pd.DataFrame:
    """A column for each term, which is 1 for the patterns that have all its attributes."""
    design = patterns @ terms.T.astype(float) >= terms.sum(axis=1)
    return pd.DataFrame(design, columns=list(map(term_name, terms)))


@cache
def _lcdm(order: int) -> ItemModel:
    return ItemModel(f"LCDM{order}", partial(up_to, order), "logit")


def _built_in(name: str) -> ItemModel | None:
    found = re.fullmatch(r"LCDM[-_ ]?([1-9]|10)", name, re.IGNORECASE)
    return _lcdm(int(found[1])) if found else ITEM_MODELS.get(name)


def item_model(name: ModelName) -> ItemModel:
    """Look a model up by name."""
    if isinstance(name, ItemModel):
        return name
    others = {"CRUM": ITEM_MODELS["LLM"], "LCDM2": _lcdm(2)}
    return _built_in(str(name)) or choose("item model", name, ITEM_MODELS | others)


def item_models(given: ModelNames, items: Sequence[str]) -> tuple[ItemModel, ...]:
    """One model for each item, from one model, a list of them, or models by item."""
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

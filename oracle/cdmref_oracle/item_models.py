"""Item models, each a design matrix and a link, and their form on an item's reduced patterns."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .arrays import Floats, Indices
from .links import LINKS

Prerequisites = tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False)
class ItemModel:
    """link(P) = design @ effects.

    Parameters
    ----------
    name : str
    design : function
        From an item's reduced patterns (a 0/1 matrix, in the order 00, 10, 01, 11) to a matrix of
        pattern x effect. A DataFrame's columns name the terms, with `{0}`, `{1}` for the item's
        attributes. Patterns with equal rows are one latent group.
    link : {"identity", "logit", "log"}
    shared : bool
        Whether terms of the same name are one effect in all items with this model.

    Examples
    --------
    >>> count = ItemModel("count", lambda patterns: np.vander(patterns.sum(axis=1), 2), "logit")
    >>> item_form(count, 2).latent_group_of_pattern.tolist()
    [0, 1, 1, 2]
    """

    name: str
    design: Callable[[Indices], ArrayLike]
    link: str = "identity"
    shared: bool = False

    def __post_init__(self) -> None:
        if self.link not in LINKS:
            raise ValueError(f"Unknown link {self.link!r}; choose from {', '.join(LINKS)}.")


class Gate(ItemModel):
    """A model with only a lower and an upper probability."""


class Levelled(ItemModel):
    """GDM: an intercept, and then a column for the level of each attribute."""


class TwoKinds(ItemModel):
    """SISM: all of the skills or not, crossed with none of the misconceptions or some."""


@dataclass(frozen=True, eq=False)
class Choice(ItemModel):
    """Choosing an option. The design has a column for each group, the first for being in none.

    `own` is the column of the option's group, and `needs` are the places of its attributes.
    """

    own: int = 0
    needs: tuple[int, ...] = ()


def _term(attributes: Sequence[int] | Indices, joint: str = ":") -> str:
    return joint.join(f"{{{attribute}}}" for attribute in attributes) or "intercept"


def _interactions(order: float, patterns: Indices) -> pd.DataFrame:
    """An effect for each set of at most `order` attributes. A hierarchy rules some sets out."""
    sets = patterns if order >= patterns.shape[1] else in_order(binary_rows(patterns.shape[1]))
    sets = sets[sets.sum(axis=1) <= order]
    mastered = patterns.astype(float) @ sets.T == sets.sum(axis=1)
    return pd.DataFrame(mastered, columns=[_term(np.flatnonzero(row)) for row in sets])


def _gate(opens: Callable[..., ArrayLike], joint: str, patterns: Indices) -> pd.DataFrame:
    term = _term(range(patterns.shape[1]), joint)
    return pd.DataFrame({"intercept": 1.0, term: opens(patterns, axis=1)})


def _by_attribute(patterns: Indices) -> pd.DataFrame:
    """Each attribute brings an intercept, and a slope if it is mastered."""
    columns: dict[str, ArrayLike] = {}
    for attribute, mastered in enumerate(patterns.T):
        columns |= {f"{{{attribute}}} intercept": 1.0, f"{{{attribute}}} slope": mastered}
    return pd.DataFrame(columns)


MODELS = {
    model.name: model
    for model in (
        ItemModel("GDINA", partial(_interactions, np.inf)),
        ItemModel("LCDM", partial(_interactions, np.inf), "logit"),
        Gate("DINA", partial(_gate, np.all, ":")),
        Gate("DINO", partial(_gate, np.any, "|")),
        ItemModel("ACDM", partial(_interactions, 1)),
        ItemModel("LLM", partial(_interactions, 1), "logit"),
        ItemModel("RRUM", partial(_interactions, 1), "log"),
        ItemModel("NIDA", _by_attribute, "log", shared=True),
        ItemModel("NIDO", _by_attribute, "logit", shared=True),
    )
}


@cache
def named_model(name: str) -> ItemModel:
    """Look a model up. LCDM2 is the LCDM with interactions up to the second order, and so on."""
    if (spelled := name.upper().replace("-", "")) != name:
        return named_model(spelled)
    if order := re.fullmatch(r"LCDM([1-9]\d*)", name):
        return ItemModel(name, partial(_interactions, int(order[1])), "logit")
    if name not in MODELS:
        raise ValueError(f"Unknown item model {name!r}; choose from {', '.join(MODELS)}, LCDM2.")
    return MODELS[name]


def binary_rows(width: int) -> Indices:
    """List every 0/1 vector of a length, in the order of the binary numbers they spell."""
    return np.array(list(product((0, 1), repeat=width)), dtype=np.intp)


def customary_order(rows: Indices) -> Indices:
    """The positions that list 0/1 rows as 000, 100, 010, 001, 110, 101, 011, 111."""
    return np.lexsort((*-rows.T[::-1], rows.sum(axis=1)))


def in_order(rows: Indices) -> Indices:
    return rows[customary_order(rows)]


def obeying(rows: Indices, prerequisites: Prerequisites) -> Indices:
    """Keep the rows in which no pair (prerequisite, attribute) reads (0, 1)."""
    broken = [(rows[:, first] == 0) & (rows[:, second] == 1) for first, second in prerequisites]
    return rows[~np.any(broken, axis=0)] if broken else rows


def spell(rows: Indices) -> list[str]:
    """Write each 0/1 row as a string such as "101"."""
    return ["".join(map(str, row)) for row in rows.tolist()]


@dataclass(frozen=True, eq=False)
class ItemForm:
    """An item model on some reduced patterns, which are in the order of binary numbers.

    Attributes
    ----------
    latent_group_of_pattern
        Latent groups are numbered in the customary order of their first patterns.
    matrix, terms
        Latent group x effect, and the effects' names.
    """

    model: ItemModel
    patterns: Indices
    latent_group_of_pattern: Indices
    matrix: Floats
    terms: tuple[str, ...]

    @property
    def merged(self) -> bool:
        """Whether some patterns share a latent group, or would on more attributes."""
        return isinstance(self.model, Gate) or len(self.matrix) < len(self.patterns)

    @cached_property
    def mastery_of_pattern(self) -> Indices:
        """0, 1 or 2: whether its latent group stands for none, some or all of the attributes."""
        groups = self.latent_group_of_pattern
        return np.select([groups == groups[0], groups == groups[-1]], [0, 2], 1)

    @cached_property
    def representatives(self) -> Indices:
        """The pattern that stands for each latent group: the first, or that of all ones."""
        groups = self.latent_group_of_pattern
        found = np.unique(groups, return_index=True)[1]
        if groups[-1] != groups[0]:
            found[groups[-1]] = len(groups) - 1
        return found

    def term_names(self, attributes: Sequence[Hashable]) -> list[str]:
        """Put the item's attributes in the place of `{0}`, `{1}` and so on."""
        names = {f"{{{place}}}": str(name) for place, name in enumerate(attributes)}
        return [re.sub(r"\{\d+\}", lambda at: names.get(at[0], at[0]), term) for term in self.terms]

    def pattern_of(self, rows: Indices) -> Indices:
        """Find each row among the patterns."""
        place_values = 2 ** np.arange(self.patterns.shape[1])[::-1]
        return np.searchsorted(self.patterns @ place_values, rows @ place_values)

    @cached_property
    def steps(self) -> Indices:
        """Rows (lower pattern, higher pattern, attribute gained)."""
        lower, attribute = np.nonzero(self.patterns == 0)
        raised = self.patterns[lower] + np.eye(self.patterns.shape[1], dtype=np.intp)[attribute]
        higher = self.pattern_of(raised)
        reachable = (self.patterns[higher] == raised).all(axis=1)
        return np.column_stack([lower, higher, attribute])[reachable]

    @cached_property
    def edges(self) -> Indices:
        """Pairs of latent groups, the first of which a monotone item keeps below the second."""
        pairs = np.unique(self.latent_group_of_pattern[self.steps[:, :2]], axis=0)
        return pairs[pairs[:, 0] != pairs[:, 1]]

    @property
    def shares(self) -> Floats:
        """By pattern: numbers from 0 to 1 that rise along every edge."""
        return self.patterns.mean(axis=1)

    @property
    def contrasts(self) -> Floats:
        """Pattern x attribute: weights that average the steps of each attribute."""
        (lower, higher, attribute), found = self.steps.T, np.zeros(self.patterns.shape)
        share = 1 / np.bincount(attribute)[attribute]
        found[lower, attribute], found[higher, attribute] = -share, share
        return found


class ChoiceForm(ItemForm):
    """An option is at least as probable in its own group as in any other."""

    model: Choice

    @cached_property
    def _own(self) -> Indices:
        """The latent group of a coded option, unless a hierarchy leaves nobody in it."""
        return np.flatnonzero(self.matrix[:, self.model.own] * self.model.own)

    @cached_property
    def steps(self) -> Indices:
        """Rows (a pattern of another group, one of its own, -1)."""
        stands = self.representatives
        rows = [(at, stands[own], -1) for own in self._own for at in np.delete(stands, own)]
        return np.array(rows, np.intp).reshape(-1, 3)

    @property
    def shares(self) -> Floats:
        return np.isin(self.latent_group_of_pattern, self._own).astype(float)

    @property
    def contrasts(self) -> Floats:
        """Its own group against being in none, for each attribute that the option needs."""
        found = np.zeros(self.patterns.shape)
        for own in self.representatives[self._own]:
            found[0, self.model.needs], found[own, self.model.needs] = -1, 1
        return found


def _name_of(place: int, column: Floats, patterns: Indices) -> str:
    """Name a column after the attributes whose product it is, or else by its place."""
    attributes = np.flatnonzero(patterns[column != 0].all(axis=0))
    is_product = (column == patterns[:, attributes].prod(axis=1)).all()
    return _term(attributes) if is_product else f"term {place + 1}"


@lru_cache(maxsize=256)
def item_form(model: ItemModel, n_attributes: int, prerequisites: Prerequisites = ()) -> ItemForm:
    """Spell a model out for an item on so many attributes."""
    patterns = obeying(binary_rows(n_attributes), prerequisites)
    order = customary_order(patterns)
    given = model.design(patterns[order])
    rows = np.asarray(given, dtype=float) + 0.0  # no negative zeros, which have other bytes
    if rows.ndim != 2 or len(rows) != len(patterns) or not np.isfinite(rows).all():
        raise ValueError(f"The design of {model.name} needs a row of numbers for each pattern.")
    numbers: dict[bytes, int] = {}
    groups = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in rows])
    if isinstance(given, pd.DataFrame) and not isinstance(given.columns, pd.RangeIndex):
        terms = tuple(map(str, given.columns))
    else:
        terms = tuple(_name_of(*column, patterns[order]) for column in enumerate(rows.T))
    matrix = rows[np.unique(groups, return_index=True)[1]]
    kind = ChoiceForm if isinstance(model, Choice) else ItemForm
    return kind(model, patterns, groups[np.argsort(order)], matrix, terms)

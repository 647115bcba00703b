"""The item models, each as a design matrix, a link and linear constraints."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Prerequisites = tuple[tuple[int, int], ...]
Kind = Literal["saturated", "conjunctive", "disjunctive", "additive"]


@dataclass(frozen=True)
class Link:
    """A map from probability to linear predictor; `slope` is dp/d(predictor) at p."""

    name: str
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]
    lowest: float
    highest: float

    def probabilities(self, predictor: Floats) -> Floats:
        """Invert the link, holding the predictor to the range in which that is a probability."""
        return self.inverse(np.clip(predictor, self.lowest, self.highest))


IDENTITY = Link("identity", np.positive, np.positive, np.ones_like, 0.0, 1.0)
LOGIT = Link("logit", logit, expit, lambda p: p * (1 - p), -np.inf, np.inf)
LOG = Link("log", np.log, np.exp, np.positive, -np.inf, 0.0)

# A saturated item spans the same probabilities under every link, so LCDM is G-DINA here.
MODELS: dict[str, tuple[Kind, Link]] = {
    "GDINA": ("saturated", IDENTITY),
    "LCDM": ("saturated", IDENTITY),
    "DINA": ("conjunctive", IDENTITY),
    "DINO": ("disjunctive", IDENTITY),
    "ACDM": ("additive", IDENTITY),
    "LLM": ("additive", LOGIT),
    "RRUM": ("additive", LOG),
}


def binary_rows(width: int) -> Indices:
    """List every 0/1 vector of a length, in the order of the binary numbers they spell."""
    return np.array(list(product((0, 1), repeat=width)), dtype=np.intp)


def obeying(rows: Indices, prerequisites: Prerequisites) -> Indices:
    """Keep the rows in which no pair (prerequisite, attribute) reads (0, 1)."""
    broken = [(rows[:, first] == 0) & (rows[:, second] == 1) for first, second in prerequisites]
    return rows[~np.any(broken, axis=0)] if broken else rows


def spell(rows: Indices) -> list[str]:
    """Write each 0/1 row as a string such as "101"."""
    return ["".join(map(str, row)) for row in rows.tolist()]


@dataclass(frozen=True)
class ItemModel:
    """One item model on some number of required attributes.

    A *group* is a set of patterns with one probability and one prior: DINA and DINO have two,
    and every other model has one for each pattern. link(group probabilities) = matrix @ effects.
    """

    kind: Kind
    link: Link
    n_attributes: int
    prerequisites: Prerequisites = ()

    @property
    def additive(self) -> bool:
        return self.kind == "additive"

    @property
    def merged(self) -> bool:
        return self.kind in ("conjunctive", "disjunctive")

    @cached_property
    def patterns(self) -> Indices:
        return obeying(binary_rows(self.n_attributes), self.prerequisites)

    def pattern_of(self, rows: Indices) -> Indices:
        """Find each row among the patterns."""
        return np.searchsorted(self.patterns @ self.singles, rows @ self.singles)

    @cached_property
    def group_of_pattern(self) -> Indices:
        if not self.merged:
            return np.arange(len(self.patterns))
        needed = self.n_attributes if self.kind == "conjunctive" else 1
        return (self.patterns.sum(axis=1) >= needed).astype(np.intp)

    @cached_property
    def representatives(self) -> Indices:
        """The pattern that stands for each group."""
        return np.array([0, len(self.patterns) - 1]) if self.merged else self.group_of_pattern

    @cached_property
    def singles(self) -> Indices:
        """Each attribute's place value: without prerequisites, the pattern that has only it."""
        return 2 ** np.arange(self.n_attributes)[::-1]

    @cached_property
    def edges(self) -> Indices:
        """Rows (lower pattern, higher pattern, attribute gained) of the pattern lattice."""
        lower, attribute = np.nonzero(self.patterns == 0)
        raised = self.patterns[lower] + np.eye(self.n_attributes, dtype=np.intp)[attribute]
        higher = self.pattern_of(raised)
        reachable = (self.patterns[higher] == raised).all(axis=1)
        return np.column_stack([lower, higher, attribute])[reachable]

    @cached_property
    def matrix(self) -> Floats:
        if self.additive:
            return np.column_stack([np.ones(len(self.patterns)), self.patterns])
        return np.eye(len(self.representatives))

    @cached_property
    def order_rows(self) -> Floats:
        """The item is monotone when order_rows @ effects >= 0."""
        if self.additive:
            return np.eye(self.n_attributes + 1)[1:]
        if self.merged:
            return np.array([[-1.0, 1.0]])
        return self.matrix[self.edges[:, 1]] - self.matrix[self.edges[:, 0]]

    def constraints(
        self, monotone: bool, lowest: Floats | float, highest: Floats | float
    ) -> tuple[Floats, Floats]:
        """State bounds on the predictor, and monotonicity, as rows @ effects >= limits."""
        order = self.order_rows if monotone else self.order_rows[:0]
        ones = np.ones(len(self.matrix))
        rows = np.vstack([self.matrix, -self.matrix, order])
        limits = np.concatenate([lowest * ones, -highest * ones, np.zeros(len(order))])
        binding = np.isfinite(limits)
        return rows[binding], limits[binding]


@cache
def item_model(name: str, n_attributes: int, prerequisites: Prerequisites = ()) -> ItemModel:
    """Look a model up by name. An additive model on one attribute, or a chain, is saturated."""
    kind, link = MODELS[name]
    n_patterns = len(obeying(binary_rows(n_attributes), prerequisites))
    if kind == "additive" and n_patterns == n_attributes + 1:
        kind, link = MODELS["GDINA"]
    return ItemModel(kind, link, n_attributes, prerequisites)

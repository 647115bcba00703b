"""What an item does between its ends, under the learnt prior.

On the link g of its model, g(P) = g(low) + f (g(high) - g(low)). The *fractions* f have a row for
each draw and a column for each latent group.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from .arrays import Floats, Indices, Tensor
from .item_models import MODELS, ItemForm
from .links import LINKS, Link

ADDITIVE = ("ACDM", "LLM", "RRUM")
# Fractions that are read off single-precision draws are no more exact than this.
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Shape:
    """A model on the latent groups of `form`. Its fractions are `constant`, if it has those."""

    name: str
    link: Link
    form: ItemForm
    constant: Floats | None = None

    @cached_property
    def patterns(self) -> Indices:
        """Latent group x attribute."""
        return self.form.patterns[self.form.representatives]

    @property
    def matrix(self) -> Floats:
        """Its columns span the predictors that the model allows."""
        assert self.constant is not None
        return np.vander(self.constant, 2)

    @property
    def directions(self) -> Floats:
        """Rows along which the fractions can move."""
        return np.zeros((1, len(self.patterns)))

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        assert self.constant is not None
        return np.tile(self.constant, (size, 1))

    def log_density(self, fractions: Floats) -> Floats:
        """But for a constant."""
        lower, higher = fractions.T[self.form.edges.T]
        return np.where((higher >= lower - _ROUNDING).all(axis=0), 0.0, -np.inf)


class Additive(Shape):
    """f is the sum of the mastered attributes' weights, which are Dirichlet(1)."""

    @property
    def matrix(self) -> Floats:
        return np.column_stack([np.ones(len(self.patterns)), self.patterns])

    @cached_property
    def directions(self) -> Floats:
        return np.array([one - other for one, other in combinations(self.patterns.T, 2)], float)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        return rng.dirichlet(np.ones(self.patterns.shape[1]), size) @ self.patterns.T


class ByLevel(Additive):
    """The same for GDM, where an attribute counts by the share of its highest level."""

    @cached_property
    def patterns(self) -> Tensor:
        levels = self.form.matrix[:, 1:]
        return levels / levels.max(axis=0)


class Ordered(Shape):
    """f = b + (1 - b) u: b is the largest f with one attribute fewer, and u is Beta(1, lacking)."""

    @property
    def matrix(self) -> Floats:
        return np.eye(len(self.patterns))

    @cached_property
    def directions(self) -> Floats:
        return self.matrix[1:-1]

    @cached_property
    def lacking(self) -> Indices:
        return (1 - self.patterns).sum(axis=1)

    @cached_property
    def below(self) -> Indices:
        """For each latent group, those with one attribute fewer; the first fills the rest."""
        found = np.zeros(self.patterns.shape, np.intp)
        lower, higher, attribute = self.form.steps.T
        groups = self.form.latent_group_of_pattern
        found[groups[higher], attribute] = groups[lower]
        return found

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        fractions = np.zeros((len(self.patterns), size))
        for lacking in range(self.patterns.shape[1] - 1, 0, -1):
            level = self.lacking == lacking
            floor = fractions[self.below[level]].max(axis=1)
            fractions[level] = floor + (1 - floor) * rng.beta(1, lacking, floor.shape)
        fractions[-1] = 1.0
        return fractions.T

    def log_density(self, fractions: Floats) -> Floats:
        rest, lacking = np.maximum(1 - fractions.T, _ROUNDING), self.lacking[1:-1]
        room = rest[self.below[1:-1]].min(axis=1)
        inner = (lacking - 1) @ np.log(rest[1:-1]) - lacking @ np.log(room)
        return inner + super().log_density(fractions)


def shape_of(name: str, form: ItemForm) -> Shape:
    """One of the six models, on a form with a latent group for each pattern."""
    link, patterns = LINKS[MODELS[name].link], form.patterns[form.representatives]
    if name in ("DINA", "DINO"):
        opens = patterns.all(axis=1) if name == "DINA" else patterns.any(axis=1)
        return Shape(name, link, form, opens.astype(float))
    return (Additive if name in ADDITIVE else Ordered)(name, link, form)


def between(link: Link, low: Tensor, high: Tensor, fractions: Tensor) -> Tensor:
    """The probabilities."""
    bottom = link.forward(low)
    return link.inverse(bottom + fractions * (link.forward(high) - bottom))

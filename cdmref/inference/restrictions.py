"""Reduced item models as restrictions on saturated items.

Items with the same patterns are handled together, as arrays whose first axis is the item. An item
that differs between groups of people has the cells of all of them, and is restricted in all.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from scipy import linalg

from cdmref.arrays import Floats, Integers
from cdmref.errors import InputError
from cdmref.inference.covariance import Covariance
from cdmref.inference.information import Information
from cdmref.inference.products import folded_product, tiles
from cdmref.model.forms import ItemForm, item_form
from cdmref.model.item_models import ITEM_MODELS, ItemModel, item_model
from cdmref.model.model import Model

REDUCED_MODELS = tuple(
    name for name, model in ITEM_MODELS.items() if not (model.is_saturated or model.shared)
)

_CELLS_AT_ONCE = 512
_RANK_TOLERANCE = 1e-13  # relative; a logit at the floor of a probability has a slope of 1e-10


@dataclass(frozen=True, eq=False)
class ItemSet:
    """Items of a saturated specification that have the same patterns and as many units."""

    items: list[int]
    cells: Integers  # item x cell, unit after unit
    n_required: int
    prerequisites: tuple[tuple[int, int], ...]
    n_units: int

    def form(self, model: ItemModel) -> ItemForm:
        """One unit under a model."""
        return item_form(model, self.n_required, self.prerequisites)

    def design(self, model: ItemModel) -> Floats:
        """Cell x effect."""
        design = self.form(model).design
        return design if self.n_units == 1 else linalg.block_diag(*[design] * self.n_units)

    def degrees_of_freedom(self, model: ItemModel) -> int:
        """The parameters that a model saves; none if a hierarchy makes it saturated."""
        return self.cells.shape[1] - self.n_units * len(self.form(model).terms)

    @cached_property
    def shares_mastered(self) -> Floats:
        """Each of one unit's patterns' share of the required attributes."""
        return self.form(item_model("GDINA")).patterns.mean(axis=1)


class Outcome(NamedTuple):
    """One test of one model for one item."""

    item: int
    model: ItemModel
    statistic: float
    df: int
    note: str = ""


def reduced_models(names: str | Sequence[str]) -> list[ItemModel]:
    """Check the ``models`` option."""
    given = [names] if isinstance(names, str) or not np.iterable(names) else names
    models = list(dict.fromkeys(map(item_model, given)))
    if not models or any(model.is_saturated for model in models):
        raise InputError(f"models must name one or more of {', '.join(REDUCED_MODELS)}.")
    return models


@lru_cache(maxsize=4)
def item_sets(specification: Model) -> list[ItemSet]:
    """The items that require more than one attribute."""
    members: dict[tuple[int, tuple[tuple[int, int], ...], int], dict[int, Integers]] = {}
    for item, required in enumerate(specification.patterns.required):
        if len(required) > 1:
            cells = np.unique(
                specification.latent_of_pattern[:, specification.patterns.slices[item]]
            )
            n_units = len(cells) // len(specification.forms[item].patterns)
            key = len(required), specification.patterns.lattices[item].prerequisites, n_units
            members.setdefault(key, {})[item] = cells
    sets = []
    for key, own in members.items():
        items, cells = list(own), np.array(list(own.values()))
        for some in tiles(len(items), max(_CELLS_AT_ONCE // cells.shape[1], 1)):
            sets.append(ItemSet(items[some], cells[some], *key))
    return sets


def design_effects(information: Information, covariance: Covariance, cells: Integers) -> Floats:
    """By item, the mean factor by which weights inflate variances (Rao and Scott, 1981)."""
    if information.data.sampling_weights is None:
        return np.ones(len(cells))
    influence = (covariance.whitenings(cells) @ covariance.influence(cells)).reshape(cells.size, -1)
    weighted, plain = (
        (folded_product(influence, matrix) * influence).reshape(len(cells), -1).sum(axis=1)
        for matrix in (information.score_covariance, information.outer)
    )
    return np.divide(weighted, plain, out=np.ones(len(cells)), where=plain > 0)


@dataclass(frozen=True, eq=False)
class Projection:
    """Whitened estimates, and the tangent space of a model. Each has the item first."""

    whitening: Floats
    basis: Floats  # orthonormal columns; those beyond the rank are zero
    residuals: Floats
    predictors: Floats  # the nearest point of the tangent space, on the link

    @classmethod
    def of(
        cls, whitening: Floats, estimates: Floats, at: Floats, design: Floats, model: ItemModel
    ) -> "Projection":
        """Generalised least squares of link(estimates) on the design, linearised ``at`` a point.

        At the estimates themselves, the sum of squared residuals is the Wald statistic
        (R g)' (R V R')^-1 (R g) for any R whose rows span the design's left null space.
        """
        slopes = model.link.slope(at)
        target = np.matvec(whitening, slopes * model.link.of(at) + estimates - at)
        left, sizes, right = np.linalg.svd(whitening @ (slopes[..., None] * design), False)
        kept = sizes > _RANK_TOLERANCE * sizes[:, :1]
        basis = left * kept[:, None]
        along = np.vecmat(target, basis)
        effects = np.vecmat(along / np.where(kept, sizes, 1.0), right)
        return cls(whitening, basis, target - np.matvec(basis, along), effects @ design.T)

    @property
    def statistics(self) -> Floats:
        """The squared distances from the model."""
        return (self.residuals**2).sum(axis=1)

    @property
    def degrees_of_freedom(self) -> Integers:
        """The identified combinations, less those that the model leaves free."""
        return self.whitening.any(axis=2).sum(axis=1) - self.basis.any(axis=1).sum(axis=1)

    def towards(self, direction: Floats) -> Floats:
        """The standard normal part of the residuals along a change of the probabilities."""
        whitened = np.matvec(self.whitening, direction)
        outside = whitened - np.matvec(self.basis, np.vecmat(whitened, self.basis))
        return np.vecdot(outside, self.residuals) / np.linalg.norm(outside, axis=1)

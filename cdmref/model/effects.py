"""A model's effects by name."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from cdmref.arrays import Floats, Integers
from cdmref.model.blocks import Block
from cdmref.model.item_models import GDINA
from cdmref.model.links import Link
from cdmref.model.model import Model
from cdmref.model.tables import PROBABILITY_FLOOR, Params

_LARGEST_DRAW = 1 - 2.0**-26  # the middle of what single precision rounds to one


def on_link(model: Model, link: Link | None) -> Model:
    """The same items, with the terms that they need on a link.

    An additive item has interactions on any link but its own.
    """
    kept = (form.is_free or link in (None, form.model.link) for form in model.forms)
    pairs = zip(model.item_models, kept, strict=True)
    return model.with_models(tuple(item_model if keep else GDINA for item_model, keep in pairs))


class ItemEffects(NamedTuple):
    """One item's effects in one group: ``matrix @ link.of(probabilities[latent_groups])``.

    If a ``block`` has them as parameters, that holds only up to a constant. Its ``expansion``, if
    it has one, lists them in these ``rows``.
    """

    latent_groups: Integers
    link: Link
    matrix: Floats
    block: Block | None = None
    rows: list[int] | None = None

    def at(self, params: Params) -> Floats:
        """Their values."""
        if self.block is None:
            return self.matrix @ self.link.of(params.tables.right[self.latent_groups])
        free, expansion = params.effects[self.block.effects], self.block.expansion
        return free if expansion is None else (expansion.base + expansion.basis @ free)[self.rows]

    def over(self, draws: NDArray[np.float32], held: Floats) -> Floats:
        """Draw x effect, from chain x draw x latent group; ``held`` is as in ``Measurement``."""
        shape, given = (len(draws) * draws.shape[1], -1), held[self.latent_groups]
        right: Floats = draws[..., self.latent_groups].reshape(shape).astype(np.float64)
        right = np.where(np.isnan(given), right.clip(PROBABILITY_FLOOR, _LARGEST_DRAW), given)
        if (block := self.block) is None or block.expansion is None:
            return self.link.of(right) @ self.matrix.T
        predictors = self.link.of(right) - block.offset[block.predictor.basis]
        return block.expansion.base[self.rows] + predictors @ self.matrix.T


def item_effects(model: Model, params: Params, link: Link | None) -> pd.Series:
    """Each item's effects, on its own link by default. A shared one stands under all its items."""
    effects = np.concatenate([item.at(params) for item in effect_maps(model, link)])
    return pd.Series(effects, effect_index(on_link(model, link)).copy(), name="effect")


def effect_draws(model: Model, draws: NDArray[np.float32], link: Link | None) -> Iterator[Floats]:
    """Draw x effect for each group and item, from chain x draw x latent group."""
    return (item.over(draws, model.measurement.held) for item in effect_maps(model, link))


def mean_effects(model: Model, draws: NDArray[np.float32], link: Link | None) -> pd.Series:
    """The means of ``item_effects``. On a curved link they are not the effects at the means."""
    effects = np.concatenate([each.mean(axis=0) for each in effect_draws(model, draws, link)])
    return pd.Series(effects, effect_index(on_link(model, link)).copy(), name="effect")


def effect_maps(model: Model, link: Link | None) -> Iterator[ItemEffects]:
    """For each group and item."""
    measurement, first, forms = model.measurement, model.patterns.first, on_link(model, link).forms
    for group, latent_of_pattern in enumerate(model.latent_of_pattern):
        for item, form in enumerate(forms):
            scale, block = link or form.model.link, measurement.block_of(group, item)
            if block is None or scale is not model.item_models[item].link:
                latent_groups = latent_of_pattern[first[item] + form.representatives]
                yield ItemEffects(latent_groups, scale, form.predictor.inverse)
                continue
            matrix, rows = block.predictor.inverse, None
            if (expansion := block.expansion) is not None:
                rows = [expansion.names.index(name) for name in measurement.term_names(item)]
                matrix = expansion.basis[rows] @ matrix
            yield ItemEffects(
                block.latent_groups[block.predictor.basis], scale, matrix, block, rows
            )


@lru_cache(maxsize=8)
def effect_index(model: Model) -> pd.Index:
    """Labels ``(item, term)`` of all items' effects."""
    terms = list(map(model.measurement.term_names, range(len(model.forms))))
    return model.labels.for_each_group(model.patterns.by_item(terms, "term"))


@lru_cache(maxsize=8)
def parameter_index(model: Model) -> pd.MultiIndex:
    """Labels ``(item, term)`` of ``Params.effects``. A shared effect has its model for an item."""
    labels = []
    for block in model.blocks:
        item, expansion = block.items[0], block.expansion
        owner = (
            model.item_models[item].name if model.item_models[item].shared else model.q.items[item]
        )
        if expansion is None:
            labels += [(owner, name) for name in model.measurement.term_names(item)]
        else:
            labels += [(owner, expansion.names[place]) for place in expansion.free]
    return pd.MultiIndex.from_tuples(labels, names=["item", "term"])

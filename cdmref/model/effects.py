"""Item probabilities as intercepts, main effects and interactions."""

from itertools import product

import numpy as np
import pandas as pd

from cdmref._engine.layout import CELLWISE
from cdmref.arrays import Floats
from cdmref.model.item_models import ITEM_MODELS
from cdmref.model.links import Link
from cdmref.model.specification import Specification


def on_link(specification: Specification, link: Link | None) -> Specification:
    """The same items, with the terms that they need on a link.

    An additive item has interactions on any link but its own.
    """
    models = [
        form.model if form.solver == CELLWISE or link in (None, form.model.link) else None
        for form in specification.forms
    ]
    return specification.with_models(tuple(model or ITEM_MODELS["GDINA"] for model in models))


def item_effects(specification: Specification, right: Floats, link: Link | None) -> pd.Series:
    """Solve link(probabilities) = design @ effects for each item, on its own link by default."""
    specification = on_link(specification, link)
    effects = []
    items = zip(specification.forms, specification.item_slices, strict=True)
    for own, (form, groups) in product(right, items):
        scale = link or form.model.link
        if form.solver == CELLWISE:
            effects.append(form.inverse_design @ scale.of(own[groups]))
            continue
        # A probability that was raised to the floor no longer obeys an additive model, so each
        # equation counts by its error on the probability scale.
        weights = scale.slope(own[groups])
        system = form.design * weights[:, None], scale.of(own[groups]) * weights
        effects.append(np.linalg.lstsq(*system)[0])
    return pd.Series(np.concatenate(effects), specification.effect_index.copy(), name="effect")

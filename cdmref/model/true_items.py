"""The true item probabilities of a simulation, from guessing and slipping rates."""

import numpy as np

from cdmref.arrays import Floats
from cdmref.errors import InputError, choose
from cdmref.model.batches import batches
from cdmref.model.item_models import ItemForm, Terms
from cdmref.model.specification import Specification

type Rate = float | tuple[float, float]

_DEFAULT_RATE = 0.2
_IS_RANDOM = {"equal": False, "random": True}


def draw_item_probabilities(
    specification: Specification,
    guess: Rate | None,
    slip: Rate | None,
    effects: str | None,
    rng: np.random.Generator,
) -> Floats:
    """Each group's probability of a right answer. The options are those of ``simulate``."""
    forms = specification.forms
    ends = np.array(
        [_rates("guess", guess, len(forms), rng), 1 - _rates("slip", slip, len(forms), rng)]
    )
    chosen = None if effects is None else choose("effects", effects, _IS_RANDOM)
    random = {
        batch.form
        for batch in batches(specification)
        if (batch.form.model.terms is Terms.SATURATED if chosen is None else chosen)
    }
    # Drawn in the items' order, so that the batches have no bearing on what a seed gives.
    drawn = {item: _draw_for(form, rng) for item, form in enumerate(forms) if form in random}
    right = np.empty(specification.first_group[-1])
    for batch in batches(specification):
        form, link = batch.form, batch.form.model.link
        if form in random:
            shares = _random_shares(form, np.array([drawn[i] for i in batch.items.tolist()]).T)
        else:
            shares = _additive_shares(form, np.ones((len(form.effects) - 1, 1)))
        with np.errstate(divide="ignore"):
            low, high = linked = link.of(ends[:, batch.items])
        if not np.isfinite(linked).all():
            item = batch.items[np.isfinite(linked).all(axis=0).argmin()]
            raise InputError(
                f"Item {specification.q.items[item]!r} is {form.model.name}, whose link "
                "is infinite at the given guess or slip. Keep both strictly between 0 and 1."
            )
        right[batch.groups] = link.inverse(low * (1 - shares) + high * shares)
    return right


def _rates(name: str, given: Rate | None, n_items: int, rng: np.random.Generator) -> Floats:
    try:
        low, high = np.full(2, _DEFAULT_RATE if given is None else given, float)
    except (TypeError, ValueError):
        low = high = np.nan
    if not 0 <= low <= high <= 1:
        raise InputError(f"{name} must be a number or (low, high) within [0, 1], not {given!r}.")
    return rng.uniform(low, high, n_items)


def _draw_for(form: ItemForm, rng: np.random.Generator) -> Floats:
    """The random numbers behind one item's effects."""
    if form.model.terms is Terms.SATURATED:
        return rng.random(len(form.patterns) - 2)
    return rng.standard_exponential(len(form.effects) - 1)


def _additive_shares(form: ItemForm, effects: Floats) -> Floats:
    """Pattern x item: how far along the way from no attribute to all, on the item's link."""
    sums = form.design[:, 1:] @ effects
    return sums / sums[-1]


def _random_shares(form: ItemForm, drawn: Floats) -> Floats:
    if form.model.terms is not Terms.SATURATED:
        return _additive_shares(form, drawn)
    # Each pattern is uniform between the best of its sub-patterns and the top.
    shares = np.zeros((len(form.patterns), drawn.shape[1]))
    for pattern, (is_below, uniform) in enumerate(
        zip(form.design[1:-1] > 0, drawn, strict=True), 1
    ):
        best = shares[is_below].max(axis=0)
        shares[pattern] = best + (1 - best) * uniform
    shares[-1] = 1.0
    return shares

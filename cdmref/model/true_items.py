"""The true item probabilities of a simulation, from guessing and slipping rates."""

import numpy as np

from cdmref.arrays import Floats
from cdmref.errors import InputError, choose
from cdmref.model.forms import ItemForm, item_form
from cdmref.model.links import Link
from cdmref.model.model import Model

type Rate = float | tuple[float, float]

_DEFAULT_RATE = 0.2
_IS_RANDOM = {"equal": False, "random": True}


def draw_item_probabilities(
    model: Model,
    guess: Rate | None,
    slip: Rate | None,
    effects: str | None,
    rng: np.random.Generator,
) -> Floats:
    """Each reduced pattern's chance of a right answer. The options are those of ``simulate``."""
    forms, first = model.forms, model.patterns.first
    ends = _ends(guess, slip, len(forms), rng)
    chosen = None if effects is None else choose("effects", effects, _IS_RANDOM)
    alike: dict[ItemForm, list[int]] = {}
    for item, form in enumerate(forms):
        if not (form.model.shared or form.lattice.roles.is_nominal):
            alike.setdefault(form, []).append(item)
    random = {form for form in alike if (form.model.is_saturated if chosen is None else chosen)}
    # Drawn in the items' order, so that the batches have no bearing on what a seed gives.
    drawn = {item: _draw_for(form, rng) for item, form in enumerate(forms) if form in random}
    right = np.full(first[-1], np.nan)
    for form, items in alike.items():
        if form in random:
            shares = _random_shares(form, np.array([drawn[item] for item in items]).T)
        else:
            shares = _additive_shares(form, np.ones((np.count_nonzero(~form.is_intercept), 1)))
        low, high = _linked(form.model.link, ends[:, items], model, items)
        patterns = first[items] + np.arange(len(form.patterns))[:, None]
        right[patterns] = form.model.link.inverse(low * (1 - shares) + high * shares)
    if shared := [item for item, form in enumerate(forms) if form.model.shared]:
        by_attribute = _ends(guess, slip, len(model.attributes), rng)
        for item in shared:
            right[model.patterns.slices[item]] = _shared(model, item, by_attribute)
    if not model.q.is_plain:
        scheme = model.q.scheme
        for part in np.flatnonzero(scheme.is_nominal & (scheme.place == 0)).tolist():
            chances = _of_options(model, part, ends[:, part], rng if chosen else None)
            right[first[part] : first[part + len(chances) - 1]] = _in_turn(chances).ravel()
    if not (valid := (right >= 0) & (right <= 1)).all():
        item = model.patterns.item[valid.argmin()]
        raise InputError(
            f"Guessing and slipping do not settle the probabilities of item "
            f"{model.q.items[item]!r}, whose model is {forms[item].model.name}. Give the "
            "true values as parameters."
        )
    return right


def _ends(guess: Rate | None, slip: Rate | None, count: int, rng: np.random.Generator) -> Floats:
    return np.array([_rates("guess", guess, count, rng), 1 - _rates("slip", slip, count, rng)])


def _linked(link: Link, ends: Floats, model: Model, items: list[int]) -> Floats:
    with np.errstate(divide="ignore"):
        linked = link.of(ends)
    if not np.isfinite(linked).all():
        item = items[np.isfinite(linked).all(axis=0).argmin() % len(items)]
        raise InputError(
            f"Item {model.q.items[item]!r} is {model.item_models[item].name}, "
            "whose link is infinite at the given guess or slip. Keep both strictly between 0 and 1."
        )
    return linked


def _shared(model: Model, item: int, ends: Floats) -> Floats:
    """Guessing and slipping are by attribute: those that an item on it alone would have."""
    form, names = model.forms[item], model.attributes.names
    single, required = item_form(form.model, 1), model.patterns.required[item]
    linked, effects = (
        _linked(form.model.link, ends[:, required], model, [item]),
        dict[str, float](),
    )
    for attribute, predictors in zip(required, linked.T, strict=True):
        solved, _, rank, _ = np.linalg.lstsq(single.design, predictors)
        effects |= dict(zip(single.term_names([names[attribute]]), solved, strict=True))
    terms = model.measurement.term_names(item)
    is_by_attribute = rank == 2 and len(effects) == 2 * len(required) and set(terms) == set(effects)
    values = [effects[term] if is_by_attribute else np.nan for term in terms]
    return form.model.link.inverse(form.design @ values)


def _of_options(model: Model, part: int, ends: Floats, rng: np.random.Generator | None) -> Floats:
    """Option x pattern, for the nominal item that starts at a part, with the key first.

    A group chooses its own option unless it slips, and those in none guess the key. What is left
    is spread over the other options: equally, or at random if there is a generator.
    """
    scheme, lattice = model.q.scheme, model.patterns.lattices[part]
    item, roles = scheme.items[scheme.item[part]], lattice.roles
    needs = scheme.needs(item)[np.ix_(item.order, model.patterns.required[part])]
    options = [tuple(row.nonzero()[0].tolist()) for row in needs]
    is_key, by_group = np.arange(len(options)) == 0, []
    for needed in (*roles.alternatives, None):  # NO_GROUP is the last
        is_own = (
            is_key if needed in (None, options[0]) else np.array([needed == o for o in options])
        )
        chance = ends[int(needed is not None)]
        spread = ~is_own * (1.0 if rng is None else rng.standard_exponential(len(options)))
        by_group.append(chance * is_own / is_own.sum() + (1 - chance) * spread / spread.sum())
    return np.array(by_group)[roles.groups(lattice.patterns)].T


def _in_turn(chances: Floats) -> Floats:
    """The chance of each option but the last, for those who chose none before it."""
    left = chances[::-1].cumsum(axis=0)[:0:-1]
    return np.divide(chances[:-1], left, out=np.full(left.shape, 0.5), where=left > 0)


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
    if form.model.is_saturated:
        return rng.random(len(form.patterns) - 2)
    return rng.standard_exponential(np.count_nonzero(~form.is_intercept))


def _additive_shares(form: ItemForm, effects: Floats) -> Floats:
    """Pattern x item: how far along the way from no attribute to all, on the item's link."""
    sums = form.design[:, ~form.is_intercept] @ effects
    sums = sums - sums[0]
    is_settled = form.is_intercept.any() and (sums[-1] != 0).all()
    return sums / sums[-1] if is_settled else np.full(sums.shape, np.nan)


def _random_shares(form: ItemForm, drawn: Floats) -> Floats:
    if not form.model.is_saturated:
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

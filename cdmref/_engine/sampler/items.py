"""Drawing each item's model and probabilities, given the counts."""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.linear import copy
from cdmref._engine.sampler import blocks, ends, proposal
from cdmref._engine.sampler.blocks import BlockSpace
from cdmref._engine.sampler.layout import N_ENDS, Candidates, Items, ItemState, Record
from cdmref._engine.sampler.slicing import slice_each
from cdmref._engine.sampler.variates import Stream, accepts, uniform
from cdmref.arrays import RIGHT, WRONG, Floats, Indices

_WELL_PROPOSED = 8  # with more coordinates, slice steps do most of the moving
_SWEEPS_PER_SLICE = 8
_REFLECTED = 0.75  # of the moves within a model; the others draw afresh


class ItemSpace(NamedTuple):
    """Scratch arrays of one chain."""

    block: BlockSpace
    coordinates: Floats  # proposed ones, in the places of the state's
    right: Floats  # the same for probabilities
    shares: Floats  # block x end
    tallies: Floats  # by item model
    typical: Floats
    moments: Floats


def item_space(forms: Candidates, items: Items, n_models: int = 0) -> ItemSpace:
    """Allocate what the moves need, for items that have or may come to have so many models."""
    coordinates, right = np.empty((2, len(items.latent_groups)))
    typical, moments = np.empty((2, 2, 2))
    largest = (int(forms.headers[name].max(initial=0)) for name in ("n_rows", "size"))
    return ItemSpace(
        blocks.block_space(*largest),
        coordinates,
        right,
        np.empty((len(items.blocks), N_ENDS)),
        np.empty(items.items["n_candidates"].max(initial=n_models)),
        typical,
        moments,
    )


@subroutine
def draw_items(
    forms: Candidates,
    items: Items,
    hyperprior: Floats,
    state: ItemState,
    space: ItemSpace,
    stream: Stream,
    counts: Floats,
    tables: Floats,
    sweep: int,
) -> None:
    """Move every block, and then the population of ends. ``tables`` is answer x latent group."""
    for answer in range(len(counts)):
        for latent in range(counts.shape[1]):
            counts[answer, latent] += items.prior_counts[answer, latent]
    ends.fill_typical(state.population, space.typical)
    space.tallies[:] = items.model_shape
    for index in range(len(items.items)):
        space.tallies[state.models[index]] += items.items[index]["n_candidates"] > 1
    space.moments[:] = 0.0
    n_shaped = 0
    for index in range(len(items.items)):
        item, model = items.items[index], state.models[index]
        space.tallies[model] -= item["n_candidates"] > 1
        slicing = sweep == 1 or (sweep + index) % _SWEEPS_PER_SLICE == 0
        model = _move_item(forms, items, item, model, state, space, stream, counts, tables, slicing)
        space.tallies[model] += item["n_candidates"] > 1
        state.models[index] = model
        if forms.headers[item["first_candidate"]]["is_shaped"]:
            for number in range(item["first_block"], item["end_block"]):
                block, n_shaped = items.blocks[number], n_shaped + 1
                _add_moments(tables, block["low"], block["high"], space.moments)
    if n_shaped:
        ends.draw_population(stream, hyperprior, n_shaped, space.moments, state.population)


@inlined
def _move_item(
    forms: Candidates,
    items: Items,
    item: Record,
    model: int,
    state: ItemState,
    space: ItemSpace,
    stream: Stream,
    counts: Floats,
    tables: Floats,
    slicing: bool,
) -> int:
    """Move each block within its model, and then try another for them all. Returns the model.

    The shares of the models are integrated out, so the prior odds are the other items' tallies.
    """
    other = _another_model(stream, space.tallies, model) if item["n_candidates"] > 1 else model
    header, rival = (
        forms.headers[item["first_candidate"] + model],
        forms.headers[item["first_candidate"] + other],
    )
    is_large, population, weight = header["size"] > _WELL_PROPOSED, state.population, 0.0
    for number in range(item["first_block"], item["end_block"]):
        places = _places(items, number)
        latent_groups, at = items.latent_groups[places], state.coordinates[places]
        blocks.gather(forms, header, latent_groups, counts, space.block)
        if slicing or is_large:
            slice_each(forms, header, population, space.block, stream, at)
            _publish(forms, header, latent_groups, space.block.right, tables)
        if other != model or not _is_only_sliced(header):
            is_alone = item["n_candidates"] == 1
            proposal.prepare(forms, header, population, space.typical, space.block, is_alone)
            trial = space.coordinates[places]
            reached, has_moved = _move_within(
                forms, header, population, space, stream, at, trial, number
            )
            weight += reached
            if has_moved:
                _publish(forms, header, latent_groups, space.block.right, tables)
    if other == model:
        return model
    gain = propose(forms, items, item, rival, population, space, stream, counts) - weight
    if not accepts(stream, gain + _odds_over_chances(space.tallies, model, other)):
        return model
    take(forms, items, item, rival, state, space, tables)
    return other


@inlined
def weigh(
    forms: Candidates,
    items: Items,
    item: Record,
    model: int,
    state: ItemState,
    space: ItemSpace,
    counts: Floats,
) -> float:
    """An item's log weight where it stands, to be held against one that ``propose`` returns."""
    header, weight = forms.headers[item["first_candidate"] + model], 0.0
    for number in range(item["first_block"], item["end_block"]):
        places = _places(items, number)
        blocks.gather(forms, header, items.latent_groups[places], counts, space.block)
        proposal.prepare(forms, header, state.population, space.typical, space.block, False)
        at = state.coordinates[places]
        weight += proposal.walk(forms, header, state.population, space.block, at, False)
        copy(space.block.shares[:N_ENDS], space.shares[number])
    return weight


@inlined
def take(
    forms: Candidates,
    items: Items,
    item: Record,
    rival: Record,
    state: ItemState,
    space: ItemSpace,
    tables: Floats,
) -> None:
    """Move an item to what was last proposed for it."""
    for number in range(item["first_block"], item["end_block"]):
        places = _places(items, number)
        copy(space.coordinates[places], state.coordinates[places])
        _publish(forms, rival, items.latent_groups[places], space.right[places], tables)


@inlined
def _is_only_sliced(header: Record) -> bool:
    """A large saturated item, whose coordinates meet only at their bounds."""
    return header["n_rows"] == header["size"] > _WELL_PROPOSED


@inlined
def _places(items: Items, number: int) -> slice:
    return slice(items.blocks[number]["first_latent"], items.blocks[number]["end_latent"])


@inlined
def _another_model(stream: Stream, tallies: Floats, model: int) -> int:
    """Any but this one, in proportion to the root of its tally."""
    target = uniform(stream) * _roots_without(tallies, model)
    for other in range(len(tallies)):
        target -= math.sqrt(tallies[other]) * (other != model)
        if target <= 0.0:
            return other
    return model


@inlined
def _roots_without(tallies: Floats, model: int) -> float:
    total = 0.0
    for other in range(len(tallies)):
        total += math.sqrt(tallies[other]) * (other != model)
    return total


@inlined
def _odds_over_chances(tallies: Floats, model: int, other: int) -> float:
    """The log prior odds of the other model, less those of proposing it and the way back."""
    ratio = _roots_without(tallies, model) / _roots_without(tallies, other)
    return math.log(ratio * math.sqrt(tallies[other] / tallies[model]))


@inlined
def _move_within(
    forms: Candidates,
    header: Record,
    population: Floats,
    space: ItemSpace,
    stream: Stream,
    at: Floats,
    trial: Floats,
    number: int,
) -> tuple[float, bool]:
    """A Metropolis-Hastings step; returns the log weight of where it ends, and whether it moved.

    A reflection goes to the opposite point of the cube. That is overrelaxation (Adler, 1981): it
    halves the sweeps that the slowest directions take.
    """
    weight, shares = (
        proposal.walk(forms, header, population, space.block, at, False),
        space.block.shares,
    )
    kept = space.shares[number]
    copy(shares[: min(N_ENDS, len(shares))], kept)
    if _is_only_sliced(header):
        return weight, False
    reflecting = uniform(stream) < _REFLECTED
    for index in range(header["size"]):
        shares[index] = 1 - shares[index] if reflecting else uniform(stream)
    reached = proposal.walk(forms, header, population, space.block, trial, True)
    if not accepts(stream, reached - weight):
        return weight, False
    copy(trial[: header["size"]], at)
    copy(shares[: min(N_ENDS, len(shares))], kept)
    return reached, True


@subroutine
def propose(
    forms: Candidates,
    items: Items,
    item: Record,
    rival: Record,
    population: Floats,
    space: ItemSpace,
    stream: Stream,
    counts: Floats,
) -> float:
    """An item's log weight under another model (Green, 1995).

    Half the time the ends keep their quantiles, which makes a jump likelier. They must not always:
    a model that misfits lies far out in its own proposal, and could then never be left.
    """
    n_kept = N_ENDS if uniform(stream) < 0.5 else 0
    weight, shares = 0.0, space.block.shares
    for number in range(item["first_block"], item["end_block"]):
        places = _places(items, number)
        blocks.gather(forms, rival, items.latent_groups[places], counts, space.block)
        proposal.prepare(forms, rival, population, space.typical, space.block, False)
        for index in range(np.int64(rival["size"])):
            shares[index] = space.shares[number, index] if index < n_kept else uniform(stream)
        weight += proposal.walk(
            forms, rival, population, space.block, space.coordinates[places], True
        )
        copy(space.block.right[: rival["n_rows"]], space.right[places])
    return weight


@inlined
def _publish(
    forms: Candidates, header: Record, latent_groups: Indices, by_row: Floats, tables: Floats
) -> None:
    rows = forms.lists[header["first_place"] :]
    for place in range(len(latent_groups)):
        right = by_row[rows[place]]
        tables[WRONG, latent_groups[place]], tables[RIGHT, latent_groups[place]] = 1 - right, right


@inlined
def _add_moments(tables: Floats, low: int, high: int, moments: Floats) -> None:
    lower = math.log(tables[RIGHT, low] / tables[WRONG, low])
    upper = math.log(tables[RIGHT, high] / tables[WRONG, high])
    for row, value in enumerate(((lower + upper) / 2, upper - lower)):
        moments[row, 0] += value
        moments[row, 1] += value * value

"""Moving each item's q-vector, given everyone's attributes. ``model/q_prior.py`` has the prior.

It is a reversible jump to another set of attributes, with another model and other probabilities.
Every block is a column, and has room for the latent groups of the longest q-vector.
"""

import math
from typing import NamedTuple

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.linear import copy, sum_of
from cdmref._engine.sampler import items as moves
from cdmref._engine.sampler.attributewise import cells
from cdmref._engine.sampler.attributewise.layout import Answers, Cells, People, Rows
from cdmref._engine.sampler.items import ItemSpace
from cdmref._engine.sampler.layout import Candidates, Items, ItemState, Record
from cdmref._engine.sampler.variates import Stream, accepts, uniform
from cdmref.arrays import Codes, Floats, Indices, Integers

_SWAPS = 0.25  # of the proposals; the others add an attribute or drop one


class QMoves(NamedTuple):
    """The prior, a chain's proposal, and scratch arrays. If Q is held, ``centre`` has no rows."""

    centre: Codes  # item x attribute
    shapes: Floats  # dropped x added
    log_chances: Floats  # item x dropped x added: of one row among its kind
    first_candidate: Integers  # by the number of attributes, and then the total
    pattern_of_bits: Indices  # by that number
    preferences: Floats  # item x attribute: how often each is tried; 0 if it is not free
    tallies: Floats  # dropped x added
    required: Integers
    cells: Cells  # by answer
    latent_groups: Indices
    counts: Floats


@subroutine
def draw_q_vectors(
    answers: Answers,
    rows: Rows,
    people: People,
    q: QMoves,
    forms: Candidates,
    items: Items,
    state: ItemState,
    space: ItemSpace,
    by_cell: Floats,
    stream: Stream,
    counts: Floats,
    tables: Floats,
) -> None:
    """One proposal for each item. ``space`` must be as ``draw_items`` left it."""
    for dropped in range(len(q.shapes)):
        copy(q.shapes[dropped], q.tallies[dropped])
    for index in range(len(q.centre)):
        column = items.items[index]["first_block"]
        kind = _kind(q, index, rows.required[column][: rows.sizes[column]])
        q.tallies[kind] += sum_of(q.preferences[index]) > 0
    for index in range(len(q.centre)):
        item, model = items.items[index], state.models[index]
        old = rows.required[item["first_block"]][: rows.sizes[item["first_block"]]]
        size, odds = _another_row(stream, q.preferences[index], old, q.required)
        new = q.required[:size]
        was, kind = _kind(q, index, old), _kind(q, index, new)
        if not 0 < size <= rows.required.shape[1] or not _has_shape(q, kind):
            continue
        q.tallies[was] -= 1
        space.tallies[model] -= len(old) > 1
        # The model is drawn from its prior, which therefore drops out of the ratio.
        other = _pick(stream, space.tallies) if size > 1 else 0
        rival = forms.headers[q.first_candidate[size] + other]
        gain = math.log(odds * q.tallies[kind] / q.tallies[was])
        gain += q.log_chances[index][kind] - q.log_chances[index][was]
        gain -= moves.weigh(forms, items, item, model, state, space, counts)
        _count_anew(answers, people, q, items, item, new, by_cell)
        _resize(items, item, size)
        gain += moves.propose(forms, items, item, rival, state.population, space, stream, q.counts)
        if accepts(stream, gain):
            _take_row(answers, rows, people, q, items, item, new, counts)
            moves.take(forms, items, item, rival, state, space, tables)
            state.models[index] = other
        else:
            _resize(items, item, len(old))
            kind = was
        q.tallies[kind] += 1
        space.tallies[state.models[index]] += item["n_candidates"] > 1
    cells.list_uses(rows)


@inlined
def _kind(q: QMoves, index: int, row: Integers) -> tuple[int, int]:
    given = kept = 0
    for entry in q.centre[index]:
        given += entry
    for attribute in row:
        kept += q.centre[index, attribute]
    return given - kept, len(row) - kept


@inlined
def _has_shape(q: QMoves, kind: tuple[int, int]) -> bool:
    return kind[0] < q.shapes.shape[0] and kind[1] < q.shapes.shape[1]


@inlined
def _pick(stream: Stream, weights: Floats) -> int:
    left = uniform(stream) * sum_of(weights)
    for index in range(len(weights)):
        left -= weights[index]
        if left < 0.0:
            return index
    return 0


@inlined
def _another_row(
    stream: Stream, preferences: Floats, old: Integers, new: Integers
) -> tuple[int, float]:
    """Fill ``new``. Returns its size, or 0; and the chance of the way back over that of this."""
    chosen, size = _pick(stream, preferences), 0
    if preferences[chosen] == 0.0:
        return 0, 1.0
    for attribute in old:
        if attribute != chosen:
            new[size], size = attribute, size + 1
    if uniform(stream) < _SWAPS:
        place = int(uniform(stream) * len(old))
        if size < len(old) or preferences[old[place]] == 0.0:
            return 0, 1.0
        new[place] = chosen
        return size, preferences[old[place]] / preferences[chosen]
    new[size] = chosen
    return size + (size == len(old)), 1.0


@inlined
def _fill_latent_groups(q: QMoves, block: Record, size: int, target: Indices) -> None:
    for bits in range(1 << size):
        target[bits] = block["first_latent"] + q.pattern_of_bits[size, bits]


@inlined
def _count_anew(
    answers: Answers,
    people: People,
    q: QMoves,
    items: Items,
    item: Record,
    row: Integers,
    by_cell: Floats,
) -> None:
    """Fill the item's part of ``q.cells`` and ``q.counts``, as if it required these attributes."""
    for column in range(item["first_block"], item["end_block"]):
        places, block = cells.places_of(answers, column), items.blocks[column]
        tried = q.cells[places]
        copy(answers.codes[places], tried)
        for place in range(len(row)):
            cells.set_bits(answers.people[places], people.mastered[row[place]], place, tried)
        latent_groups = q.latent_groups[: 1 << len(row)]
        _fill_latent_groups(q, block, len(row), latent_groups)
        q.counts[:, block["first_latent"] : block["first_latent"] + len(latent_groups)] = 0.0
        cells.count_column(answers, column, tried, latent_groups, by_cell, q.counts)


@inlined
def _resize(items: Items, item: Record, size: int) -> None:
    for column in range(item["first_block"], item["end_block"]):
        block = items.blocks[column]
        block["end_latent"] = block["first_latent"] + (1 << size)
        block["high"] = block["end_latent"] - 1


@inlined
def _take_row(
    answers: Answers,
    rows: Rows,
    people: People,
    q: QMoves,
    items: Items,
    item: Record,
    row: Integers,
    counts: Floats,
) -> None:
    size = len(row)
    item["first_candidate"] = q.first_candidate[size]
    item["n_candidates"] = q.first_candidate[size + 1] - q.first_candidate[size]
    for column in range(item["first_block"], item["end_block"]):
        places, block = cells.places_of(answers, column), items.blocks[column]
        rows.sizes[column], rows.required[column] = size, -1
        copy(row, rows.required[column])
        copy(q.cells[places], people.cells[places])
        _fill_latent_groups(q, block, size, rows.latent_groups[rows.first_pattern[column] :])
        for answer in range(len(counts)):
            own = slice(block["first_latent"], block["end_latent"])
            copy(q.counts[answer][own], counts[answer][own])

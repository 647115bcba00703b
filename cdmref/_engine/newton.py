"""The M-step of a block with a design matrix: a concave maximisation under linear constraints.

Every constraint is a bound on a *row*: a linear predictor, an effect or a difference. A tableau
writes all rows in terms of a basis of as many rows as the block has effects, and Newton's method
moves the basic rows that are not held at a bound (the reduced-gradient method). The basis is kept
on the latent groups of greatest curvature, so the Newton system stays well scaled although their
weights span twenty orders of magnitude in a sparse fit.

An L1 penalty is linear while an effect keeps its sign. So zero is a bound of a penalised effect,
which it crosses when the likelihood pulls harder than the penalty.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.layout import IDENTITY, LOG, LOGIT, PROBABILITY_FLOOR, Predictors
from cdmref._engine.linear import solve_in_place
from cdmref.arrays import Flags, Floats, Integers

_NEWTON_STEPS, _NEWTON_STEPS_PER_ROW = 300, 10
_SETTLED = 1e-5  # a relative step this small leaves an error of about its square
_ROUNDING = 1e-15
_CANCELLED = 1e-12
_ZERO_ENTRY = 1e-9  # a design's entries are of moderate size
_PIVOT_ADVANTAGE = 1e3
_TOWARDS_POLE = 0.9  # share of the way to a probability of 0 or 1 that one step may cover
_LONGEST_STEP = 2.0  # on the logit and log scales
_FARTHEST_PREDICTOR = 300.0  # keeps exp() and its square finite


class NewtonSpace(NamedTuple):
    """One thread's arrays. The first ten carry over from one call to the next."""

    tableaus: Floats
    constants: Floats  # by row
    values: Floats
    lower: Floats
    upper: Floats
    pulls: Floats  # the penalty's slope
    right: Floats  # the probability of a right answer, in the rows that have one
    wrong: Floats
    basis: Integers  # by column: the basic row
    held: Integers  # by column: -1 at its lower bound, 1 at its upper, 0 free
    hits: Floats  # by row of the block in hand
    misses: Floats
    slopes: Floats
    curvatures: Floats
    moves: Floats
    system: Floats


class _Block(NamedTuple):
    link: int
    n_latent: int
    n_sloped: int  # the rows on which the objective depends
    n_rows: int
    n_columns: int
    column: int  # offsets into the arrays
    row: int
    entry: int


def newton_space(blocks: Predictors) -> NewtonSpace:
    """Allocate what the solver needs."""
    by_row, by_column = (
        np.empty((12, len(blocks.constants))),
        np.empty((2, len(blocks.effects)), int),
    )
    width = (blocks.first_column[1:] - blocks.first_column[:-1]).max(initial=0)
    tableaus, system = np.empty(len(blocks.entries)), np.empty((width, width + 1))
    return NewtonSpace._make([tableaus, *by_row[:7], *by_column, *by_row[7:], system])


@inlined
def _describe(blocks: Predictors, index: int, penalised: bool) -> _Block:
    column, row = blocks.first_column[index], blocks.first_row[index]
    n_latent = blocks.first_latent[index + 1] - blocks.first_latent[index]
    n_rows, n_columns = blocks.first_row[index + 1] - row, blocks.first_column[index + 1] - column
    n_sloped, entry = n_latent + n_columns * penalised, blocks.first_entry[index]
    return _Block(blocks.links[index], n_latent, n_sloped, n_rows, n_columns, column, row, entry)


@inlined
def _at(block: _Block, row: int, column: int) -> np.uint64:
    return np.uint64(block.entry + row * block.n_columns + column)


@subroutine
def reset(
    blocks: Predictors, index: int, space: NewtonSpace, monotone: bool, effects: Floats, l1: Floats
) -> None:
    """Start from ``effects``, with them as the basis. They may be empty, as may ``l1``.

    Effects that break a constraint give way to the block's feasible ones.
    """
    block = _describe(blocks, index, False)
    for entry in range(block.entry, blocks.first_entry[index + 1]):
        space.tableaus[entry] = blocks.entries[entry]
    for row in range(block.row, block.row + block.n_rows):
        lower, upper = 0.0 if monotone and blocks.is_ordered[row] else -math.inf, math.inf
        if row < block.row + block.n_latent:
            lower, upper = _range(block.link)
        space.lower[row], space.upper[row] = lower, upper
        space.constants[row], space.pulls[row] = blocks.constants[row], 0.0
    first_effect, is_given = block.row + block.n_latent, len(effects) > 0
    while True:
        for column in range(block.n_columns):
            place = block.column + column
            space.basis[place], space.held[place] = block.n_latent + column, 0
            start = effects[blocks.effects[place]] if is_given else blocks.starts[place]
            space.values[first_effect + column] = start
        _advance(block, space, 0.0)
        if not is_given or _is_feasible(block, space):
            break
        is_given = False
    for column in range(block.n_columns if len(l1) else 0):
        row, strength = first_effect + column, l1[blocks.effects[block.column + column]]
        if strength > 0.0 and space.values[row] < 0.0 and space.lower[row] < 0.0:
            space.upper[row], space.pulls[row] = 0.0, strength
        elif strength > 0.0:
            space.lower[row], space.pulls[row] = 0.0, -strength
            space.held[block.column + column] = -1 if space.values[row] <= 0.0 else 0


@inlined
def _range(link: int) -> tuple[float, float]:
    if link == IDENTITY:
        return PROBABILITY_FLOOR, 1.0 - PROBABILITY_FLOOR
    return -_FARTHEST_PREDICTOR, -PROBABILITY_FLOOR if link == LOG else _FARTHEST_PREDICTOR


@inlined
def _is_feasible(block: _Block, space: NewtonSpace) -> bool:
    feasible = True
    for row in range(block.row, block.row + block.n_rows):
        value = space.values[row]
        feasible &= space.lower[row] - _CANCELLED <= value <= space.upper[row] + _CANCELLED
    return feasible


@subroutine
def solve(
    blocks: Predictors,
    index: int,
    space: NewtonSpace,
    monotone: bool,
    penalised: bool,
    rates: Floats,
    weights: Floats,
    right: Floats,
    effects: Floats,
) -> None:
    """Maximise the sum of weight x (rate log p + (1 - rate) log(1 - p)), less any penalty.

    Fills the block's part of ``right`` and ``effects``.
    """
    block = _describe(blocks, index, penalised)
    latent_groups = blocks.latent_groups[blocks.first_latent[index] :]
    for row in range(block.n_latent):
        rate, weight = rates[latent_groups[row]], weights[latent_groups[row]]
        space.hits[row], space.misses[row] = weight * rate, weight * (1.0 - rate)
    _climb(block, space, blocks.is_ordered, monotone)
    for row in range(block.n_latent):
        right[latent_groups[row]] = within_floor(space.right[block.row + row])
    for column in range(block.n_columns):
        effect = space.values[block.row + block.n_latent + column]
        is_zero = penalised and abs(effect) < _CANCELLED  # other constraints may have put it there
        effects[blocks.effects[block.column + column]] = 0.0 if is_zero else effect


@inlined
def within_floor(probability: float) -> float:
    """The nearest probability that an estimate may have."""
    return min(max(probability, PROBABILITY_FLOOR), 1.0 - PROBABILITY_FLOOR)


@inlined
def _climb(block: _Block, space: NewtonSpace, is_ordered: Flags, monotone: bool) -> None:
    _differentiate(block, space)
    for _ in range(_NEWTON_STEPS + _NEWTON_STEPS_PER_ROW * block.n_rows):
        _keep_basis_on_stiff_rows(block, space)
        _newton_direction(block, space)
        step, blocking, settled = _step_length(block, space)
        if settled and blocking < 0:
            _advance(block, space, step)
            if not _release_one(block, space, is_ordered, monotone):
                return
            _differentiate(block, space)
            continue
        rise = _slope_along_move(block, space)
        _advance(block, space, step)
        _differentiate(block, space)
        while not settled and step > _ROUNDING and _slope_along_move(block, space) < -0.5 * rise:
            step, blocking = step / 2, -1  # far past the summit of this line
            _advance(block, space, -step)
            _differentiate(block, space)
        if blocking >= 0:
            _hold(block, space, blocking)


@subroutine
def _advance(block: _Block, space: NewtonSpace, step: float) -> None:
    """Move the basic rows, and derive the others from them so that no error builds up."""
    values, constants, basic = (
        space.values[block.row :],
        space.constants[block.row :],
        space.system[0],
    )
    for column in range(block.n_columns):
        row, side = space.basis[block.column + column], space.held[block.column + column]
        if side:
            basic[column] = (space.upper if side > 0 else space.lower)[block.row + row]
        else:
            basic[column] = values[row] + (step * space.moves[row] if step else 0.0)
    right, wrong = space.right[block.row :], space.wrong[block.row :]
    for row in range(block.n_rows):
        value = constants[row]
        for column in range(block.n_columns):
            value += space.tableaus[_at(block, row, column)] * basic[column]
        values[row] = value
    for row in range(block.n_latent):
        value = values[row]
        if block.link == IDENTITY:
            right[row], wrong[row] = value, 1.0 - value
        elif block.link == LOGIT:
            odds = math.exp(value)
            wrong[row] = 1.0 / (1.0 + odds)
            right[row] = odds * wrong[row]
        else:
            right[row] = math.exp(value)
            wrong[row] = 1.0 - right[row]


@subroutine
def _differentiate(block: _Block, space: NewtonSpace) -> None:
    for row in range(block.n_latent):
        place = np.uint64(block.row + row)
        right, wrong = space.right[place], space.wrong[place]
        hits, misses = space.hits[row], space.misses[row]
        if block.link == IDENTITY:
            over_right, over_wrong = 1.0 / right, 1.0 / wrong
            slope = hits * over_right - misses * over_wrong
            curvature = hits * over_right * over_right + misses * over_wrong * over_wrong
        elif block.link == LOGIT:
            slope, curvature = hits * wrong - misses * right, (hits + misses) * right * wrong
        else:
            over_wrong = 1.0 / wrong
            slope = hits - misses * right * over_wrong
            curvature = misses * right * over_wrong * over_wrong
        space.slopes[row], space.curvatures[row] = slope, curvature
    for row in range(block.n_latent, block.n_rows):
        space.slopes[row], space.curvatures[row] = space.pulls[block.row + row], 0.0


@inlined
def _keep_basis_on_stiff_rows(block: _Block, space: NewtonSpace) -> None:
    column = 0
    while column < block.n_columns:  # each pivot raises the basis's weighted volume, so this ends
        best, most = -1, _PIVOT_ADVANTAGE * space.curvatures[space.basis[block.column + column]]
        if not space.held[block.column + column]:
            for row in range(block.n_latent):
                stiffness = space.curvatures[row] * space.tableaus[_at(block, row, column)] ** 2
                if stiffness > most:
                    best, most = row, stiffness
        if best >= 0:
            _pivot(block, space, best, column)
        column = 0 if best >= 0 else column + 1


@subroutine
def _pivot(block: _Block, space: NewtonSpace, entering: int, leaving: int) -> None:
    tableau, entries = space.tableaus, space.system[0]
    for column in range(block.n_columns):
        entries[column] = tableau[_at(block, entering, column)]
    constant = space.constants[block.row + entering]
    for row in range(block.n_rows):
        factor = tableau[_at(block, row, leaving)] / entries[leaving]
        space.constants[block.row + row] -= factor * constant
        for column in range(block.n_columns):
            entry = tableau[_at(block, row, column)] - factor * entries[column]
            tableau[_at(block, row, column)] = entry if abs(entry) > _ZERO_ENTRY else 0.0
        tableau[_at(block, row, leaving)] = factor
    space.basis[block.column + leaving] = entering


@inlined
def _newton_direction(block: _Block, space: NewtonSpace) -> None:
    """Solve for the free columns, and fill ``moves``."""
    tableau, system = space.tableaus, space.system
    held, size = space.held[block.column :], block.n_columns
    for column in range(size):
        slope, gross = 0.0, 0.0
        for row in range(block.n_sloped):
            term = space.slopes[row] * tableau[_at(block, row, column)]
            slope, gross = slope + term, gross + abs(term)
        # Along a ridge the terms cancel, and what is left of them would push the block about.
        system[column, size] = 0.0 if held[column] or abs(slope) < _CANCELLED * gross else slope
        for other in range(column + 1):
            curvature = 0.0
            for row in range(block.n_latent):
                product = tableau[_at(block, row, column)] * tableau[_at(block, row, other)]
                curvature += space.curvatures[row] * product
            if held[column] or held[other]:
                curvature = 1.0 if column == other else 0.0
            system[column, other] = system[other, column] = curvature
    solve_in_place(system, size)
    for row in range(block.n_rows):
        move = 0.0
        for column in range(size):
            move += tableau[_at(block, row, column)] * system[column, size]
        space.moves[row] = move


@inlined
def _step_length(block: _Block, space: NewtonSpace) -> tuple[float, int, bool]:
    """The share of the move to take, the row whose bound stops it, and whether it is tiny."""
    step, blocking, settled = 1.0, -1, True
    for row in range(block.n_rows):
        place = np.uint64(block.row + row)
        value, move = space.values[place], space.moves[row]
        lower, upper = space.lower[place], space.upper[place]
        length = abs(move)
        room = max(upper - value if move > 0.0 else value - lower, 0.0)
        if length > _ROUNDING and room < step * length:
            step, blocking = room / length, row
        if row >= block.n_latent:
            continue
        if block.link == IDENTITY:
            scale = min(value, 1.0 - value)
            trusted = _TOWARDS_POLE * (1.0 - value if move > 0.0 else value)
        elif block.link == LOG:
            scale = min(-value, 1.0)
            trusted = min(-_TOWARDS_POLE * value, _LONGEST_STEP) if move > 0.0 else _LONGEST_STEP
        else:
            scale, trusted = 1.0, _LONGEST_STEP
        if trusted < step * length:
            step, blocking = trusted / length, -1
        settled &= length < _SETTLED * scale + _ROUNDING
    return step, blocking, settled


@inlined
def _slope_along_move(block: _Block, space: NewtonSpace) -> float:
    slope = 0.0
    for row in range(block.n_sloped):
        slope += space.slopes[row] * space.moves[row]
    return slope


@subroutine
def _hold(block: _Block, space: NewtonSpace, row: int) -> None:
    """Make a row that has met its bound basic, and keep it there."""
    leaving, largest = 0, 0.0
    for column in range(block.n_columns):
        move = space.moves[space.basis[block.column + column]]
        share = abs(space.tableaus[_at(block, row, column)] * move)
        if share > largest:
            leaving, largest = column, share
    _pivot(block, space, row, leaving)
    space.held[block.column + leaving] = 1 if space.moves[row] > 0.0 else -1


@inlined
def _release_one(block: _Block, space: NewtonSpace, is_ordered: Flags, monotone: bool) -> bool:
    """Free the first held row whose slope points inward (Bland's rule, against cycling)."""
    chosen, chosen_row, crosses = -1, block.n_rows, False
    for column in range(block.n_columns):
        side, basic = space.held[block.column + column], space.basis[block.column + column]
        if side == 0 or basic > chosen_row:
            continue
        slope, size = 0.0, 0.0
        for row in range(block.n_sloped):
            entry = space.tableaus[_at(block, row, column)]
            slope += entry * (space.slopes[row] - space.curvatures[row] * space.moves[row])
            size += abs(entry * space.slopes[row])
        pull, noise = space.pulls[block.row + basic], _SETTLED**2 * size
        may_cross = pull != 0.0 and not (monotone and is_ordered[block.row + basic])
        beyond = may_cross and side * (slope - 2 * pull) > noise
        if beyond or side * slope < -noise:
            chosen, chosen_row, crosses = column, basic, beyond
    if crosses:
        row = block.row + chosen_row
        space.lower[row], space.upper[row] = -space.upper[row], -space.lower[row]
        space.pulls[row] = -space.pulls[row]
    if chosen >= 0:
        space.held[block.column + chosen] = 0
    return chosen >= 0

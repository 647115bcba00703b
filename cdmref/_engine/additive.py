"""The M-step of an additive item: a concave maximisation under linear constraints.

Every constraint is a bound on a *row*: a cell's linear predictor, or a main effect. A tableau
writes all rows in terms of a basis of as many rows as the item has effects, and Newton's method
moves the basic rows that are not held at a bound (the reduced-gradient method). The basis is kept
on the cells of greatest curvature, so the Newton system stays well scaled although the cells'
weights span twenty orders of magnitude in a sparse fit.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.layout import IDENTITY, LOG, LOGIT, PROBABILITY_FLOOR, Design
from cdmref._engine.linear import solve_in_place
from cdmref.arrays import Floats, Integers

_MAX_NEWTON_STEPS = 300
_SETTLED = 1e-5  # a relative step this small leaves an error of about its square
_ROUNDING = 1e-15
_CANCELLED = 1e-12
_ZERO_ENTRY = 1e-9  # tableau entries are ratios of small integers
_PIVOT_ADVANTAGE = 1e3
_TOWARDS_POLE = 0.9  # share of the way to a probability of 0 or 1 that one step may cover
_LONGEST_STEP = 2.0  # on the logit and log scales
_FARTHEST_PREDICTOR = 300.0  # keeps exp() and its square finite


class AdditiveSpace(NamedTuple):
    """One thread's arrays. The first six carry over from one call to the next."""

    tableaus: Floats
    values: Floats  # by row; an item's rows start at twice its first cell
    right: Floats  # by cell: the probability of a right answer
    wrong: Floats
    basis: Integers  # by column, from the item's first cell: the basic row
    held: Integers  # by column: -1 at its lower bound, 1 at its upper, 0 free
    slopes: Floats  # by row of the item in hand
    curvatures: Floats
    moves: Floats
    system: Floats


class _Item(NamedTuple):
    link: int
    n_cells: int
    n_rows: int
    n_columns: int
    cell: int  # offsets into the arrays
    row: int
    entry: int
    monotone: bool


def additive_space(design: Design) -> AdditiveSpace:
    """Allocate what the solver needs."""
    n_cells, width = design.first_cell[-1], design.n_effects.max()
    values, slopes, curvatures, moves = np.empty((4, 2 * n_cells))
    right, wrong = np.empty((2, n_cells))
    basis, held = np.empty((2, n_cells), np.int64)
    tableaus, system = np.empty(design.first_entry[-1]), np.empty((width, width + 1))
    return AdditiveSpace(
        tableaus, values, right, wrong, basis, held, slopes, curvatures, moves, system
    )


@inlined
def _describe(design: Design, index: int, monotone: bool) -> _Item:
    cell, n_columns = design.first_cell[index], design.n_effects[index]
    n_cells = design.first_cell[index + 1] - cell
    link, entry = design.solver[index], design.first_entry[index]
    return _Item(link, n_cells, n_cells + n_columns - 1, n_columns, cell, 2 * cell, entry, monotone)


@inlined
def _at(item: _Item, row: int, column: int) -> np.uint64:
    return np.uint64(item.entry + row * item.n_columns + column)


@subroutine
def reset(design: Design, index: int, space: AdditiveSpace) -> None:
    """Start from a flat item at one half, with the intercept and main effects as the basis."""
    item = _describe(design, index, False)
    middle = 0.5 if item.link == IDENTITY else math.log(0.5) if item.link == LOG else 0.0
    for row in range(item.n_rows):
        is_cell = row < item.n_cells
        members = (
            2 * design.bits_of_cell[item.cell + row] + 1 if is_cell else 2 << row - item.n_cells
        )
        for column in range(item.n_columns):
            space.tableaus[_at(item, row, column)] = (members >> column) & 1
        space.values[item.row + row] = middle if is_cell else 0.0
    for column in range(item.n_columns):
        space.basis[item.cell + column] = item.n_cells + column - 1 if column else 0
        space.held[item.cell + column] = 0
    _advance(item, space, 0.0)


@subroutine
def solve(
    design: Design, index: int, space: AdditiveSpace, monotone: bool, rates: Floats, weights: Floats
) -> None:
    """Maximise sum of weight x (rate log p + (1 - rate) log(1 - p)) into ``space.right``."""
    item = _describe(design, index, monotone)
    _differentiate(item, space, rates, weights)
    for _ in range(_MAX_NEWTON_STEPS):
        _keep_basis_on_stiff_cells(item, space)
        _newton_direction(item, space)
        step, blocking, settled = _step_length(item, space)
        if settled and blocking < 0:
            _advance(item, space, step)
            if not _release_one(item, space):
                return
            _differentiate(item, space, rates, weights)
            continue
        rise = _slope_along_move(item, space)
        _advance(item, space, step)
        _differentiate(item, space, rates, weights)
        while not settled and step > _ROUNDING and _slope_along_move(item, space) < -0.5 * rise:
            step, blocking = step / 2, -1  # far past the summit of this line
            _advance(item, space, -step)
            _differentiate(item, space, rates, weights)
        if blocking >= 0:
            _hold(item, space, blocking)


@inlined
def _bounds(item: _Item, row: int) -> tuple[float, float]:
    if row >= item.n_cells:
        return 0.0 if item.monotone else -math.inf, math.inf
    if item.link == IDENTITY:
        return PROBABILITY_FLOOR, 1.0 - PROBABILITY_FLOOR
    return -_FARTHEST_PREDICTOR, -PROBABILITY_FLOOR if item.link == LOG else _FARTHEST_PREDICTOR


@subroutine
def _advance(item: _Item, space: AdditiveSpace, step: float) -> None:
    """Move the basic rows, and derive the others from them so that no error builds up."""
    values, basic = space.values[item.row :], space.system[0]
    for column in range(item.n_columns):
        row, side = space.basis[item.cell + column], space.held[item.cell + column]
        if side:
            basic[column] = _bounds(item, row)[1 if side > 0 else 0]
        else:
            basic[column] = values[row] + (step * space.moves[row] if step else 0.0)
    right, wrong = space.right[item.cell :], space.wrong[item.cell :]
    for row in range(item.n_rows):
        value = 0.0
        for column in range(item.n_columns):
            value += space.tableaus[_at(item, row, column)] * basic[column]
        values[row] = value
    for cell in range(item.n_cells):
        value = values[cell]
        if item.link == IDENTITY:
            right[cell], wrong[cell] = value, 1.0 - value
        elif item.link == LOGIT:
            odds = math.exp(value)
            wrong[cell] = 1.0 / (1.0 + odds)
            right[cell] = odds * wrong[cell]
        else:
            right[cell] = math.exp(value)
            wrong[cell] = 1.0 - right[cell]


@subroutine
def _differentiate(item: _Item, space: AdditiveSpace, rates: Floats, weights: Floats) -> None:
    for row in range(item.n_cells):
        cell = np.uint64(item.cell + row)
        right, wrong = space.right[cell], space.wrong[cell]
        hits, misses = weights[cell] * rates[cell], weights[cell] * (1.0 - rates[cell])
        if item.link == IDENTITY:
            over_right, over_wrong = 1.0 / right, 1.0 / wrong
            slope = hits * over_right - misses * over_wrong
            curvature = hits * over_right * over_right + misses * over_wrong * over_wrong
        elif item.link == LOGIT:
            slope, curvature = hits * wrong - misses * right, weights[cell] * right * wrong
        else:
            over_wrong = 1.0 / wrong
            slope = hits - misses * right * over_wrong
            curvature = misses * right * over_wrong * over_wrong
        space.slopes[row], space.curvatures[row] = slope, curvature
    for row in range(item.n_cells, item.n_rows):
        space.curvatures[row] = 0.0


@inlined
def _keep_basis_on_stiff_cells(item: _Item, space: AdditiveSpace) -> None:
    column = 0
    while column < item.n_columns:  # each pivot raises the basis's weighted volume, so this ends
        best, most = -1, _PIVOT_ADVANTAGE * space.curvatures[space.basis[item.cell + column]]
        if not space.held[item.cell + column]:
            for row in range(item.n_cells):
                stiffness = space.curvatures[row] * space.tableaus[_at(item, row, column)] ** 2
                if stiffness > most:
                    best, most = row, stiffness
        if best >= 0:
            _pivot(item, space, best, column)
        column = 0 if best >= 0 else column + 1


@subroutine
def _pivot(item: _Item, space: AdditiveSpace, entering: int, leaving: int) -> None:
    tableau, entries = space.tableaus, space.system[0]
    for column in range(item.n_columns):
        entries[column] = tableau[_at(item, entering, column)]
    for row in range(item.n_rows):
        factor = tableau[_at(item, row, leaving)] / entries[leaving]
        for column in range(item.n_columns):
            entry = tableau[_at(item, row, column)] - factor * entries[column]
            tableau[_at(item, row, column)] = entry if abs(entry) > _ZERO_ENTRY else 0.0
        tableau[_at(item, row, leaving)] = factor
    space.basis[item.cell + leaving] = entering


@inlined
def _newton_direction(item: _Item, space: AdditiveSpace) -> None:
    """Solve for the free columns, and fill ``moves``."""
    tableau, system = space.tableaus, space.system
    held, size = space.held[item.cell :], item.n_columns
    for column in range(size):
        slope, gross = 0.0, 0.0
        for row in range(item.n_cells):
            term = space.slopes[row] * tableau[_at(item, row, column)]
            slope, gross = slope + term, gross + abs(term)
        # Along a ridge the terms cancel, and what is left of them would push the item about.
        system[column, size] = 0.0 if held[column] or abs(slope) < _CANCELLED * gross else slope
        for other in range(column + 1):
            curvature = 0.0
            for row in range(item.n_cells):
                product = tableau[_at(item, row, column)] * tableau[_at(item, row, other)]
                curvature += space.curvatures[row] * product
            if held[column] or held[other]:
                curvature = 1.0 if column == other else 0.0
            system[column, other] = system[other, column] = curvature
    solve_in_place(system, size)
    for row in range(item.n_rows):
        move = 0.0
        for column in range(size):
            move += tableau[_at(item, row, column)] * system[column, size]
        space.moves[row] = move


@inlined
def _step_length(item: _Item, space: AdditiveSpace) -> tuple[float, int, bool]:
    """The share of the move to take, the row whose bound stops it, and whether it is tiny."""
    step, blocking, settled = 1.0, -1, True
    for row in range(item.n_rows):
        value, move = space.values[item.row + row], space.moves[row]
        lower, upper = _bounds(item, row)
        length = abs(move)
        room = max(upper - value if move > 0.0 else value - lower, 0.0)
        if length > _ROUNDING and room < step * length:
            step, blocking = room / length, row
        if row >= item.n_cells:
            continue
        if item.link == IDENTITY:
            scale = min(value, 1.0 - value)
            trusted = _TOWARDS_POLE * (1.0 - value if move > 0.0 else value)
        elif item.link == LOG:
            scale = min(-value, 1.0)
            trusted = min(-_TOWARDS_POLE * value, _LONGEST_STEP) if move > 0.0 else _LONGEST_STEP
        else:
            scale, trusted = 1.0, _LONGEST_STEP
        if trusted < step * length:
            step, blocking = trusted / length, -1
        settled &= length < _SETTLED * scale + _ROUNDING
    return step, blocking, settled


@inlined
def _slope_along_move(item: _Item, space: AdditiveSpace) -> float:
    slope = 0.0
    for row in range(item.n_cells):
        slope += space.slopes[row] * space.moves[row]
    return slope


@subroutine
def _hold(item: _Item, space: AdditiveSpace, row: int) -> None:
    """Make a row that has met its bound basic, and keep it there."""
    leaving, largest = 0, 0.0
    for column in range(item.n_columns):
        move = space.moves[space.basis[item.cell + column]]
        share = abs(space.tableaus[_at(item, row, column)] * move)
        if share > largest:
            leaving, largest = column, share
    _pivot(item, space, row, leaving)
    space.held[item.cell + leaving] = 1 if space.moves[row] > 0.0 else -1


@inlined
def _release_one(item: _Item, space: AdditiveSpace) -> bool:
    """Free the first held row whose slope points inward (Bland's rule, against cycling)."""
    chosen, chosen_row = -1, item.n_rows
    for column in range(item.n_columns):
        side, basic = space.held[item.cell + column], space.basis[item.cell + column]
        if side == 0 or basic > chosen_row:
            continue
        slope, size = 0.0, 0.0
        for row in range(item.n_cells):
            entry = space.tableaus[_at(item, row, column)]
            slope += entry * (space.slopes[row] - space.curvatures[row] * space.moves[row])
            size += abs(entry * space.slopes[row])
        if side * slope < -(_SETTLED**2) * size:
            chosen, chosen_row = column, basic
    if chosen >= 0:
        space.held[item.cell + chosen] = 0
    return chosen >= 0

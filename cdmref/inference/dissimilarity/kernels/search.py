"""Splitting nodes, least bound first, in calls that can be resumed."""

import numpy as np

from cdmref._engine.compiling import kernel, subroutine
from cdmref._engine.linear import copy, dot
from cdmref.arrays import Floats
from cdmref.inference.dissimilarity.kernels.layout import (
    HIGH,
    LOW,
    PRICE,
    RESOLUTION,
    Region,
    Space,
    predictor_of,
    probability_of,
)
from cdmref.inference.dissimilarity.kernels.relaxation import least_priced, paired_bound, relax

# A split leaves at least this share of the interval's probability on either side.
_LEAST_SHARE = 0.25
# Local descent pays only in long searches, which run it at this interval and on each record.
_LONG_SEARCH = 64
_DESCENT_STEPS = 30
# Long searches try the paired bound on nodes whose own bound is this close to the best cost.
_NEAR = 0.1

# Entries of ``Space.state``, all zero at first. Slots are numbered as they come into use.
_BEST, _UNSPLITTABLE, _N_OPEN, _N_SPLITS, _N_SLOTS, N_STATES = range(6)


@subroutine
def _candidate(region: Region, space: Space) -> float:
    """Turn the relaxation's solution into admissible effects, and return their cost, if any."""
    effects, n_patterns = space.effects, len(space.target)
    effects[0] = space.predictors[0]
    for column in range(1, len(effects)):
        row = n_patterns + column - 1
        effects[column] = max(space.predictors[row], region.low[row])
    for row in range(n_patterns + len(effects) - 1, len(region.rows)):
        if dot(region.rows[row], effects) < region.low[row] - RESOLUTION:
            return np.inf
    for row in range(n_patterns):
        effects[0] -= max(dot(region.rows[row], effects) - region.high[row], 0.0)
    cost = 0.0
    for row in range(n_patterns):
        predictor = dot(region.rows[row], effects)
        cost += abs(space.target[row] - probability_of(region.link, predictor))
    return cost


@subroutine
def _descend(region: Region, space: Space, cost: float) -> float:
    """Improve ``space.effects`` by solving relaxations in a shrinking box around them."""
    copy(space.effects, space.centre)
    radius = 1.0
    for _ in range(_DESCENT_STEPS):
        for row in range(len(region.rows)):
            predictor = dot(region.rows[row], space.centre)
            space.trial[LOW, row] = max(predictor - radius, region.low[row])
            space.trial[HIGH, row] = min(predictor + radius, region.high[row])
            space.trial[PRICE, row] = 0.0
        if relax(region, space, space.trial) > cost - region.tolerance / 100:
            break
        moved = _candidate(region, space)
        if moved < cost - region.tolerance / 100:
            cost = moved
            copy(space.effects, space.centre)
        else:
            radius /= 3
    copy(space.centre, space.effects)
    return cost


@subroutine
def _propagate(region: Region, node: Floats, n_patterns: int) -> bool:
    """Narrow intervals by upper predictor = lower predictor + effect; false if one empties."""
    low, high = node[LOW], node[HIGH]
    for _ in range(2):
        for step in region.steps:
            lower, upper, effect = step[0], step[1], n_patterns + step[2]
            low[effect] = max(low[effect], low[upper] - high[lower])
            high[effect] = min(high[effect], high[upper] - low[lower])
            low[upper] = max(low[upper], low[lower] + low[effect])
            high[upper] = min(high[upper], high[lower] + high[effect])
            low[lower] = max(low[lower], low[upper] - high[effect])
            high[lower] = min(high[lower], high[upper] - low[effect])
            if low[effect] > high[effect] + RESOLUTION:
                return False
    return True


@subroutine
def _trim(space: Space, node: Floats, slack: float) -> None:
    """Cut from each interval the ends in which the dual bound would rise by over ``slack``."""
    for row in range(len(space.n_knots)):
        price, count = node[PRICE, row], space.n_knots[row]
        ceiling = least_priced(space, row, price) + slack
        for end in (LOW, HIGH):
            for inward in range(count - 1):
                knot = inward if end == LOW else count - 1 - inward
                position = space.knots[row, knot]
                excess = space.heights[row, knot] - price * position - ceiling
                if excess <= 0:
                    break
                inner = knot + 1 if end == LOW else knot - 1
                beyond = space.heights[row, inner] - price * space.knots[row, inner] - ceiling
                share = excess / (excess - min(beyond, 0.0))
                node[end, row] = position + share * (space.knots[row, inner] - position)


@subroutine
def _choose_split(link: int, space: Space, node: Floats) -> tuple[int, float]:
    """The pattern whose line lies furthest under its cost at the solution, and where to cut."""
    chosen, widest = -1, 0.0
    for row in range(len(space.target)):
        predictor = min(max(space.predictors[row], node[LOW, row]), node[HIGH, row])
        line = least_priced(space, row, node[PRICE, row]) + node[PRICE, row] * predictor
        gap = abs(space.target[row] - probability_of(link, predictor)) - line
        if gap > widest:
            chosen, widest = row, gap
    if widest <= RESOLUTION:
        return -1, 0.0
    low, high = node[LOW, chosen], node[HIGH, chosen]
    least, most = probability_of(link, low), probability_of(link, high)
    margin = _LEAST_SHARE * (most - least)
    cut = min(max(probability_of(link, space.predictors[chosen]), least + margin), most - margin)
    return chosen, min(max(predictor_of(link, cut), low), high)


@subroutine
def _settle(space: Space, place: int, n_open: int) -> None:
    """Move one entry of the heap up or down to where it belongs."""
    heap, bounds = space.heap, space.bounds
    while True:
        other = (place - 1) // 2
        if place == 0 or bounds[heap[other]] <= bounds[heap[place]]:
            other = 2 * place + 1
            if other + 1 < n_open and bounds[heap[other + 1]] < bounds[heap[other]]:
                other += 1
            if other >= n_open or bounds[heap[other]] >= bounds[heap[place]]:
                return
        heap[place], heap[other] = heap[other], heap[place]
        place = other


@subroutine
def _begin(region: Region, space: Space) -> None:
    node, state = space.nodes[0], space.state
    for row in range(len(region.rows)):
        node[LOW, row], node[HIGH, row], node[PRICE, row] = region.low[row], region.high[row], 0.0
    space.heap[0], space.bounds[0] = 0, 0.0
    state[_BEST] = state[_UNSPLITTABLE] = np.inf
    state[_N_OPEN], state[_N_SPLITS], state[_N_SLOTS] = 1, 0, 1


@subroutine
def _visit(region: Region, space: Space, best_effects: Floats) -> None:
    """Take the node of least bound, and discard it or split it."""
    heap, bounds, nodes, state = space.heap, space.bounds, space.nodes, space.state
    state[_N_OPEN] -= 1
    slot, n_open, n_patterns = heap[0], int(state[_N_OPEN]), len(space.target)
    heap[0], heap[n_open] = heap[n_open], slot
    _settle(space, 0, n_open)
    node, best = nodes[slot], state[_BEST]
    if not _propagate(region, node, n_patterns):
        return
    bound = relax(region, space, node)
    if bound >= best - region.tolerance:
        return
    row, cut = _choose_split(region.link, space, node)
    _trim(space, node, best - region.tolerance - bound)
    cost = _candidate(region, space)
    copy(space.predictors, space.solution)
    state[_N_SPLITS] += 1
    is_long = state[_N_SPLITS] >= _LONG_SEARCH
    if is_long and (cost < best or int(state[_N_SPLITS]) % _LONG_SEARCH == 0):
        cost = _descend(region, space, cost)
    if cost < best:
        best = state[_BEST] = cost
        copy(space.effects, best_effects)
    bound = max(bound, bounds[slot])
    if is_long and bound > best - _NEAR:
        for effect in range(n_patterns, len(region.rows)):
            if bound < best - region.tolerance:
                negligible = abs(space.solution[effect])
                bound = max(bound, paired_bound(region, space, node, negligible))
            if node[LOW, effect] < 0 < node[HIGH, effect]:
                row, cut = effect, 0.0
    if bound >= best - region.tolerance:
        return
    if row < 0:
        state[_UNSPLITTABLE] = min(state[_UNSPLITTABLE], bound)
        return
    if n_open + 1 == state[_N_SLOTS]:
        heap[n_open + 1] = n_open + 1
        state[_N_SLOTS] += 1
    twin = heap[n_open + 1]
    for part in (LOW, HIGH, PRICE):
        copy(node[part], nodes[twin, part])
    node[HIGH, row] = min(cut, node[HIGH, row])
    nodes[twin, LOW, row] = max(cut, node[LOW, row])
    bounds[slot] = bounds[twin] = bound
    for place in range(n_open, n_open + 2):
        _settle(space, place, place + 1)
    state[_N_OPEN] += 2


@kernel
def search_items(
    region: Region, space: Space, targets: Floats, effects: Floats, bounds: Floats, visits: int
) -> int:
    """Fill in each item's best effects and lower bound, and return how many items are finished.

    After so many ``visits`` it stops, to be called again with the remaining items.
    """
    state = space.state
    for item in range(len(targets)):
        if not state[_N_SLOTS]:
            copy(targets[item], space.target)
            _begin(region, space)
        while True:
            least = space.bounds[space.heap[0]] if state[_N_OPEN] else np.inf
            enough = state[_BEST] - region.tolerance
            if state[_N_SPLITS] >= region.max_splits or least >= enough:
                break
            if not visits:
                return item
            _visit(region, space, effects[item])
            visits -= 1
        bounds[item], state[_N_SLOTS] = min(enough, state[_UNSPLITTABLE], least), 0
    return len(targets)

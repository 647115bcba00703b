"""Branch and bound for the least sum of |target - inverse link(design @ effects)|.

The sum is separable in the predictors, so a node is an interval for each of them, and its
relaxation puts a convex broken line under each term. A *row* is a pattern's predictor or,
after those, one attribute's effect, which costs nothing but has an interval too.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._kernels.compiling import inlined, kernel, subroutine
from cdmref._kernels.layout import LOGIT, Floats, Integers
from cdmref._kernels.linear import copy, dot

# Predictors that differ by less than this are taken as equal.
RESOLUTION = 1e-9
# Two ends, the two ends of the convex stretch, and two crossings of its three tangents.
MOST_KNOTS = 6
LOW, HIGH, PRICE = 0, 1, 2

# Leaving an interval costs this much per unit, so that every relaxation has a solution.
_PENALTY = 1e3
_PIVOTS_PER_ROW = 10
# A split leaves at least this share of the interval's probability on either side.
_LEAST_SHARE = 0.25
# Local descent pays only in long searches, which run it at this interval and on each record.
_LONG_SEARCH = 64
_DESCENT_STEPS = 30
# Long searches try the paired bound on nodes whose own bound is this close to the best cost.
_NEAR = 0.1


class Problem(NamedTuple):
    """What all items of a batch share. ``low`` and ``high`` are the first node."""

    rows: Floats
    steps: Integers
    low: Floats
    high: Floats
    link: int
    tolerance: float
    max_splits: int


class Space(NamedTuple):
    """Working memory for one search at a time."""

    target: Floats  # by pattern
    knots: Floats  # row x knot
    heights: Floats
    slopes: Floats  # slopes[row, knot] leads up to that knot
    n_knots: Integers
    knot: Integers  # the knot that each row's price selects
    tableau: Floats  # each row as a combination of the basic rows
    basis: Integers
    predictors: Floats  # by row: the relaxation's solution
    effects: Floats
    trial: Floats  # a node for local descent or the paired bound
    centre: Floats  # its effects
    solution: Floats  # the predictors that solved the node being split
    signs: Floats  # by pattern: of target - probability there, or 0 once paired
    charges: Floats  # effect x (LOW, HIGH): the cost that pairs have moved to it
    nodes: Floats  # slot x (LOW, HIGH, PRICE) x row
    bounds: Floats  # by slot
    heap: Integers  # open slots by least bound, and then the free slots


@inlined
def _probability(link: int, predictor: float) -> float:
    return 1 / (1 + math.exp(-predictor)) if link == LOGIT else math.exp(predictor)


@inlined
def _predictor(link: int, probability: float) -> float:
    return np.log(probability / (1 - probability) if link == LOGIT else probability)


@inlined
def _slope(link: int, probability: float) -> float:
    return probability * (1 - probability) if link == LOGIT else probability


@subroutine
def _add_knot(space: Space, row: int, position: float, height: float) -> None:
    """Extend a row's lower convex hull to the right."""
    count = space.n_knots[row]
    if count and position <= space.knots[row, count - 1] + RESOLUTION:
        return
    slope = -_PENALTY
    while count:
        slope = (height - space.heights[row, count - 1]) / (position - space.knots[row, count - 1])
        if count == 1 or slope > space.slopes[row, count - 1]:
            break
        count -= 1
    space.knots[row, count], space.heights[row, count] = position, height
    space.slopes[row, count], space.slopes[row, count + 1] = slope, _PENALTY
    space.n_knots[row] = count + 1


@subroutine
def _underestimate(link: int, space: Space, row: int, low: float, high: float) -> None:
    """Put a convex broken line under a row's cost.

    For both links the cost is convex between 0 and the target's predictor, where tangents lie
    under it, and concave on either side, where chords do.
    """
    space.n_knots[row] = 0
    if row >= len(space.target):
        _add_knot(space, row, low, 0.0)
        _add_knot(space, row, high, 0.0)
        return
    target = space.target[row]
    kink = _predictor(link, target)
    first, last = max(min(kink, 0.0), low), min(max(kink, 0.0), high)
    if low < first or first > last:
        _add_knot(space, row, low, abs(target - _probability(link, low)))
    if first <= last:
        side = 1.0 if kink < 0 else -1.0
        before = before_height = before_slope = 0.0
        middle = _predictor(link, (_probability(link, first) + _probability(link, last)) / 2)
        for tangent, position in enumerate((first, min(max(middle, first), last), last)):
            probability = _probability(link, position)
            height = abs(target - probability)
            slope = side * _slope(link, probability)
            if tangent == 0:
                _add_knot(space, row, position, height)
            elif slope > before_slope:
                width = position - before
                run = (before_height + slope * width - height) / (slope - before_slope)
                run = min(max(run, 0.0), width)
                _add_knot(space, row, before + run, before_height + before_slope * run)
            before, before_height, before_slope = position, height, slope
        _add_knot(space, row, last, before_height)
    if last < high or first > last:
        _add_knot(space, row, high, abs(target - _probability(link, high)))


@subroutine
def _move_price(space: Space, prices: Floats, row: int) -> None:
    """One long step of the dual simplex method: move a row's price while the bound rises."""
    tableau, basis, size = space.tableau, space.basis, len(space.basis)
    violation = space.predictors[row] - space.knots[row, space.knot[row]]
    direction, gain = math.copysign(1.0, violation), abs(violation)
    while True:
        step, blocking, mover, upward = np.inf, size, row, 0
        for column in range(size + 1):
            each = basis[column] if column < size else row
            rate = -direction * tableau[row, column] if column < size else direction
            if abs(rate) > RESOLUTION:
                room = (space.slopes[each, space.knot[each] + (rate > 0)] - prices[each]) / rate
                if room <= step:
                    step, blocking, mover, upward = room, column, each, int(rate > 0)
        prices[row] += direction * step
        for column in range(size):
            prices[basis[column]] -= direction * step * tableau[row, column]
        here = space.knot[mover]
        prices[mover] = space.slopes[mover, here + upward]
        there = here + 2 * upward - 1
        if not 0 <= there < space.n_knots[mover]:
            break
        weight = tableau[row, blocking] if blocking < size else 1.0
        gain -= abs(weight * (space.knots[mover, there] - space.knots[mover, here]))
        if gain <= RESOLUTION:
            break
        space.knot[mover] = there
    if blocking < size:
        pivot = space.effects
        for column in range(size):
            pivot[column] = (tableau[row, column] - (column == blocking)) / tableau[row, blocking]
        for each in range(len(tableau)):
            weight = tableau[each, blocking]
            for column in range(size):
                tableau[each, column] -= weight * pivot[column]
        basis[blocking] = row


@inlined
def _least_priced(space: Space, row: int, price: float) -> float:
    least = np.inf
    for knot in range(space.n_knots[row]):
        least = min(least, space.heights[row, knot] - price * space.knots[row, knot])
    return least


@subroutine
def _relax(problem: Problem, space: Space, node: Floats) -> float:
    for row in range(len(problem.rows)):
        _underestimate(problem.link, space, row, node[LOW, row], node[HIGH, row])
    return _solve(problem, space, node)


@subroutine
def _solve(problem: Problem, space: Space, node: Floats) -> float:
    """Solve a node's linear programme from the prices that it holds, and return a lower bound.

    By weak duality, any prices give the bound sum of min(line - price * predictor), less the
    most that (rows' @ prices) . effects can be. So it holds wherever the simplex method stops.
    """
    n_rows, size = problem.rows.shape
    prices = node[PRICE]
    for row in range(n_rows):
        knot = 0
        while knot + 1 < space.n_knots[row] and space.slopes[row, knot + 1] < prices[row]:
            knot += 1
        space.knot[row] = knot
        for column in range(size):
            space.tableau[row, column] = problem.rows[row, column]
    for column in range(size):
        space.basis[column] = len(space.target) + column - 1 if column else 0
    for _ in range(_PIVOTS_PER_ROW * n_rows):
        for column in range(size):
            basic = space.basis[column]
            space.effects[column] = space.knots[basic, space.knot[basic]]
        worst, largest = -1, RESOLUTION
        for row in range(n_rows):
            predictor, knot = 0.0, space.knot[row]
            for column in range(size):
                predictor += space.tableau[row, column] * space.effects[column]
            space.predictors[row] = predictor
            excess = predictor - space.knots[row, knot]
            if excess > 0 and prices[row] >= space.slopes[row, knot + 1]:
                ended = knot + 1 == space.n_knots[row]
                excess = 0.0 if ended else max(predictor - space.knots[row, knot + 1], 0.0)
            elif excess < 0 and prices[row] <= space.slopes[row, knot]:
                excess = 0.0 if knot == 0 else min(predictor - space.knots[row, knot - 1], 0.0)
            if abs(excess) > largest:
                worst, largest = row, abs(excess)
        if worst < 0:
            break
        _move_price(space, prices, worst)
    bound = 0.0
    for row in range(n_rows):
        bound += _least_priced(space, row, prices[row])
    for column in range(size):
        imbalance = 0.0
        for row in range(n_rows):
            imbalance += problem.rows[row, column] * prices[row]
        own = len(space.target) + column - 1 if column else 0
        bound += min(imbalance * node[LOW, own], imbalance * node[HIGH, own])
    return bound


@subroutine
def _candidate(problem: Problem, space: Space) -> float:
    """Turn the relaxation's solution into admissible effects, and return their true cost."""
    effects, n_patterns = space.effects, len(space.target)
    effects[0] = space.predictors[0]
    for column in range(1, len(effects)):
        row = n_patterns + column - 1
        effects[column] = max(space.predictors[row], problem.low[row])
    for row in range(n_patterns):
        effects[0] -= max(dot(problem.rows[row], effects) - problem.high[row], 0.0)
    cost = 0.0
    for row in range(n_patterns):
        predictor = dot(problem.rows[row], effects)
        cost += abs(space.target[row] - _probability(problem.link, predictor))
    return cost


@subroutine
def _pair(problem: Problem, space: Space, node: Floats, first: int, second: int) -> None:
    """Give two patterns constant costs, and charge the effects for what lies between them."""
    link, n_patterns = problem.link, len(space.target)
    low, high = min(node[LOW, first], node[LOW, second]), max(node[HIGH, first], node[HIGH, second])
    least = min(_slope(link, _probability(link, low)), _slope(link, _probability(link, high)))
    most = _slope(link, _probability(link, min(max(0.0, low), high)))
    for column in range(1, len(space.basis)):
        effect = n_patterns + column - 1
        change = space.signs[first] * (problem.rows[second, column] - problem.rows[first, column])
        for end in (LOW, HIGH):
            rise = change * node[end, effect]
            space.charges[column, end] += min(least * rise, most * rise)
    for row in (first, second):
        space.n_knots[row] = 0
        for end in (LOW, HIGH):
            _add_knot(space, row, node[end, row], space.signs[row] * space.target[row])
        space.signs[row] = 0.0


@subroutine
def _paired_bound(problem: Problem, space: Space, node: Floats, negligible: float) -> float:
    """A bound that stays exact where effects of zero make a whole region of optima tie.

    Two patterns cost at least sign * (difference of targets + slope * difference of predictors),
    for either sign and some slope of the inverse link over their intervals. The worst slope gives
    a concave function of each effect, which lies above its chord. Patterns are paired if they
    miss their targets on opposite sides and differ only by effects up to ``negligible``.
    """
    n_patterns, size, trial = len(space.target), len(space.basis), space.trial
    for row in range(len(problem.rows)):
        _underestimate(problem.link, space, row, node[LOW, row], node[HIGH, row])
        trial[LOW, row], trial[HIGH, row], trial[PRICE, row] = node[LOW, row], node[HIGH, row], 0.0
    for column in range(size):
        space.charges[column, LOW] = space.charges[column, HIGH] = 0.0
    for row in range(n_patterns):
        miss = space.target[row] - _probability(problem.link, space.solution[row])
        space.signs[row] = math.copysign(1.0, miss) if abs(miss) > RESOLUTION else 0.0
        for other in range(row):
            alike = space.signs[row] * space.signs[other] < 0
            for column in range(1, size if alike else 0):
                if problem.rows[row, column] != problem.rows[other, column]:
                    alike &= abs(space.solution[n_patterns + column - 1]) <= negligible
            if alike:
                _pair(problem, space, node, other, row)
    for column in range(1, size):
        effect = n_patterns + column - 1
        space.n_knots[effect] = 0
        for end in (LOW, HIGH):
            _add_knot(space, effect, node[end, effect], space.charges[column, end])
    return _solve(problem, space, trial)


@subroutine
def _descend(problem: Problem, space: Space, cost: float) -> float:
    """Improve ``space.effects`` by solving relaxations in a shrinking box around them."""
    copy(space.effects, space.centre)
    radius = 1.0
    for _ in range(_DESCENT_STEPS):
        for row in range(len(problem.rows)):
            predictor = dot(problem.rows[row], space.centre)
            space.trial[LOW, row] = max(predictor - radius, problem.low[row])
            space.trial[HIGH, row] = min(predictor + radius, problem.high[row])
            space.trial[PRICE, row] = 0.0
        if _relax(problem, space, space.trial) > cost - problem.tolerance / 100:
            break
        moved = _candidate(problem, space)
        if moved < cost - problem.tolerance / 100:
            cost = moved
            copy(space.effects, space.centre)
        else:
            radius /= 3
    copy(space.centre, space.effects)
    return cost


@subroutine
def _propagate(problem: Problem, node: Floats, n_patterns: int) -> bool:
    """Narrow intervals by upper predictor = lower predictor + effect; false if one empties."""
    low, high = node[LOW], node[HIGH]
    for _ in range(2):
        for step in problem.steps:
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
        ceiling = _least_priced(space, row, price) + slack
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
        line = _least_priced(space, row, node[PRICE, row]) + node[PRICE, row] * predictor
        gap = abs(space.target[row] - _probability(link, predictor)) - line
        if gap > widest:
            chosen, widest = row, gap
    if widest <= RESOLUTION:
        return -1, 0.0
    low, high = node[LOW, chosen], node[HIGH, chosen]
    least, most = _probability(link, low), _probability(link, high)
    margin = _LEAST_SHARE * (most - least)
    cut = min(max(_probability(link, space.predictors[chosen]), least + margin), most - margin)
    return chosen, min(max(_predictor(link, cut), low), high)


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
def _search(problem: Problem, space: Space, best_effects: Floats) -> float:
    """Split the node of least bound until none can beat the best cost; return the lower bound."""
    heap, bounds, nodes = space.heap, space.bounds, space.nodes
    node, n_patterns = nodes[heap[0]], len(space.target)
    for row in range(len(problem.rows)):
        node[LOW, row], node[HIGH, row] = problem.low[row], problem.high[row]
        node[PRICE, row] = bounds[heap[0]] = 0.0
    best, unsplittable, n_open, n_splits = np.inf, np.inf, 1, 0
    while n_open and n_splits < problem.max_splits and bounds[heap[0]] < best - problem.tolerance:
        slot, n_open = heap[0], n_open - 1
        heap[0], heap[n_open] = heap[n_open], slot
        _settle(space, 0, n_open)
        node = nodes[slot]
        if not _propagate(problem, node, n_patterns):
            continue
        bound = _relax(problem, space, node)
        if bound >= best - problem.tolerance:
            continue
        row, cut = _choose_split(problem.link, space, node)
        _trim(space, node, best - problem.tolerance - bound)
        cost = _candidate(problem, space)
        copy(space.predictors, space.solution)
        n_splits += 1
        if n_splits >= _LONG_SEARCH and (cost < best or n_splits % _LONG_SEARCH == 0):
            cost = _descend(problem, space, cost)
        if cost < best:
            best = cost
            copy(space.effects, best_effects)
        bound = max(bound, bounds[slot])
        if n_splits >= _LONG_SEARCH and bound > best - _NEAR:
            for effect in range(n_patterns, len(problem.rows)):
                if bound < best - problem.tolerance:
                    negligible = abs(space.solution[effect])
                    bound = max(bound, _paired_bound(problem, space, node, negligible))
                if node[LOW, effect] < 0 < node[HIGH, effect]:
                    row, cut = effect, 0.0
        if bound >= best - problem.tolerance:
            continue
        if row < 0:
            unsplittable = min(unsplittable, bound)
            continue
        twin = heap[n_open + 1]
        for part in (LOW, HIGH, PRICE):
            copy(node[part], nodes[twin, part])
        node[HIGH, row] = min(cut, node[HIGH, row])
        nodes[twin, LOW, row] = max(cut, node[LOW, row])
        bounds[slot] = bounds[twin] = bound
        for _ in range(2):
            n_open += 1
            _settle(space, n_open - 1, n_open)
    return min(best - problem.tolerance, unsplittable, bounds[heap[0]] if n_open else np.inf)


@kernel
def search_items(
    problem: Problem, space: Space, targets: Floats, effects: Floats, bounds: Floats
) -> None:
    """Fill in each item's best effects and lower bound."""
    for item in range(len(targets)):
        copy(targets[item], space.target)
        bounds[item] = _search(problem, space, effects[item])

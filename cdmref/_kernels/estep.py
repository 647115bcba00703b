"""The E-step: from probabilities to the log-likelihood and expected counts.

Classes are taken a tile of ``LANES`` at a time, so that the tables stay in the fastest cache. A
pattern's likelihood is the product of one table row for each block of items. A first pass sums it
over the classes; a second adds each posterior to the same rows of a table of sums, which is then
folded back onto the single answers. Nothing holds a pattern x class matrix.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._kernels.compiling import inlined, kernel, subroutine
from cdmref._kernels.lanes import LANES, Lanes, add, load, multiply, repeat, store, total
from cdmref._kernels.layout import Answers, Design, Flags, Floats, Indices

# No factor exceeds one, so a likelihood above this has lost nothing to underflow. Below it, as on
# tests of several hundred items, the tables hold logarithms instead.
_SAFE_LIKELIHOOD = 1e-200
_SAFE_PRODUCT = 1e-100
_NEGLIGIBLE_LOG_RATIO = -700.0


class EStepSpace(NamedTuple):
    """Scratch arrays of one thread."""

    table: Floats
    sums: Floats
    factors: Floats  # wrong and right answers by cell, then class weights
    class_counts: Floats
    likelihoods: Floats
    lanes: Floats
    in_logs: Flags


def estep_space(design: Design, answers: Answers) -> EStepSpace:
    """Allocate what the E-step needs."""
    n_tiles, n_items, _ = design.cell_of_class.shape
    size = (2 * n_items + 2 + len(answers.parents)) * LANES
    memory = np.empty(2 * size + LANES)
    start = -memory.ctypes.data // 8 % LANES  # one row to a cache line
    return EStepSpace(
        table=memory[start : start + size],
        sums=memory[start + size : start + 2 * size],
        factors=np.empty(2 * design.first_cell[-1] + n_tiles * LANES),
        class_counts=np.empty(n_tiles * LANES),
        likelihoods=np.empty(len(answers.weights)),
        lanes=np.empty(LANES),
        in_logs=np.zeros(1, np.bool_),
    )


@kernel
def expect(
    design: Design, answers: Answers, space: EStepSpace, probabilities: Floats, counts: Floats
) -> float:
    """Fill ``counts`` with their expectations and return the weighted log-likelihood.

    The probabilities of a wrong and a right answer need not sum to one, which variational Bayes
    relies on.
    """
    if not space.in_logs[0]:
        _set_factors(design, probabilities, space.factors, False)
        _sum_likelihoods(design, answers, space, False)
        space.in_logs[0] = _any_below(space.likelihoods, _SAFE_LIKELIHOOD)
    in_logs = space.in_logs[0]
    if in_logs:
        _set_factors(design, probabilities, space.factors, True)
        _sum_likelihoods(design, answers, space, in_logs)
    loglik = _weigh(answers.weights, space.likelihoods, in_logs)

    counts[:] = 0.0
    last_tile = len(design.cell_of_class) - 1
    for tile in range(last_tile, -1, -1):
        if tile != last_tile:
            _build_table(design, answers, space, tile, in_logs)
        space.sums[:] = 0.0
        own = _patterns_of(design, answers, tile)
        if in_logs:
            _add_posteriors_from_logs(
                answers.rows[own], answers.weights[own], space.likelihoods[own], space
            )
        else:
            _add_posteriors(answers.rows[own], space.table, space.likelihoods[own], space.sums)
        _fold_sums(design, answers, space, tile, counts)
    _share_among_profiles(design, space, probabilities, counts, in_logs)
    return loglik


@kernel
def log_joint(
    design: Design, answers: Answers, space: EStepSpace, probabilities: Floats, result: Floats
) -> None:
    """Fill the pattern x class ``result`` with log(class weight x likelihood) in its population."""
    _set_factors(design, probabilities, space.factors, True)
    for tile in range(len(design.cell_of_class)):
        _build_table(design, answers, space, tile, True)
        own, width = _patterns_of(design, answers, tile), result.shape[1]
        for pattern in range(own.start, own.stop):
            joint = _look_up(answers.rows, space.table, pattern, True)
            store(result, pattern * width + tile * LANES % width, joint)


@inlined
def _patterns_of(design: Design, answers: Answers, tile: int) -> slice:
    population = tile * design.structure.n_populations // len(design.cell_of_class)
    return slice(answers.first_pattern[population], answers.first_pattern[population + 1])


@inlined
def _combine(left: Lanes, right: Lanes, in_logs: bool) -> Lanes:
    return add(left, right) if in_logs else multiply(left, right)


@inlined
def _look_up(rows: Indices, table: Floats, pattern: int, in_logs: bool) -> Lanes:
    joint = load(table, rows[pattern, 0])
    for block in range(1, rows.shape[1]):
        joint = _combine(joint, load(table, rows[pattern, block]), in_logs)
    return joint


@inlined
def _add_to_rows(rows: Indices, sums: Floats, pattern: int, posterior: Lanes) -> None:
    for block in range(rows.shape[1]):
        row = rows[pattern, block]
        store(sums, row, add(load(sums, row), posterior))


@subroutine
def _set_factors(design: Design, probabilities: Floats, factors: Floats, in_logs: bool) -> None:
    n_answers = 2 * design.first_cell[-1]
    for index in range(n_answers):
        factors[index] = probabilities[index]
    factors[n_answers:] = 0.0
    for profile in range(len(design.class_of_profile)):
        factors[n_answers + design.class_of_profile[profile]] += probabilities[n_answers + profile]
    if in_logs:
        for index in range(len(factors)):
            factors[index] = math.log(factors[index])


@subroutine
def _build_table(
    design: Design, answers: Answers, space: EStepSpace, tile: int, in_logs: bool
) -> None:
    table, cells, n_cells = space.table, design.cell_of_class, design.first_cell[-1]
    wrong, right = space.factors, space.factors[n_cells:]
    n_items = cells.shape[1]
    for item in range(n_items):
        for lane in range(LANES):
            cell = cells[tile, item, lane]
            table[np.uint64(2 * item * LANES + lane)] = wrong[cell]
            table[np.uint64((2 * item + 1) * LANES + lane)] = right[cell]
    ones = 2 * n_items * LANES
    store(table, ones, repeat(0.0 if in_logs else 1.0))
    store(table, ones + LANES, load(space.factors, 2 * n_cells + tile * LANES))
    for node in range(len(answers.parents)):
        parent, leaf = load(table, answers.parents[node]), load(table, answers.leaves[node])
        store(table, ones + (2 + node) * LANES, _combine(parent, leaf, in_logs))


@subroutine
def _sum_likelihoods(design: Design, answers: Answers, space: EStepSpace, in_logs: bool) -> None:
    space.likelihoods[:] = -math.inf if in_logs else 0.0
    for tile in range(len(design.cell_of_class)):
        own = _patterns_of(design, answers, tile)
        rows, table, likelihoods = answers.rows[own], space.table, space.likelihoods[own]
        _build_table(design, answers, space, tile, in_logs)
        if in_logs:
            for pattern in range(len(rows)):
                store(space.lanes, 0, _look_up(rows, table, pattern, True))
                likelihoods[pattern] = _log_sum_exp(likelihoods[pattern], space.lanes)
        else:
            for pattern in range(len(rows)):
                likelihoods[pattern] += total(_look_up(rows, table, pattern, False))


@inlined
def _log_sum_exp(so_far: float, terms: Floats) -> float:
    largest = so_far
    for lane in range(LANES):
        largest = max(largest, terms[lane])
    scaled = math.exp(so_far - largest)
    for lane in range(LANES):
        if terms[lane] - largest > _NEGLIGIBLE_LOG_RATIO:
            scaled += math.exp(terms[lane] - largest)
    return largest + math.log(scaled)


@subroutine
def _any_below(values: Floats, limit: float) -> bool:
    found = False
    for index in range(len(values)):
        found |= values[index] < limit
    return found


@subroutine
def _weigh(weights: Floats, likelihoods: Floats, in_logs: bool) -> float:
    """Sum the log-likelihood, and turn plain likelihoods into weight / likelihood."""
    loglik, product = 0.0, 1.0
    for pattern in range(len(weights)):
        if in_logs:
            loglik += weights[pattern] * likelihoods[pattern]
        elif weights[pattern] != 1.0:
            loglik += weights[pattern] * math.log(likelihoods[pattern])
        else:
            # Most patterns occur once, and a run of them can share one logarithm.
            product *= likelihoods[pattern]
            if product < _SAFE_PRODUCT:
                loglik, product = loglik + math.log(product), 1.0
    if not in_logs:
        for pattern in range(len(weights)):
            likelihoods[pattern] = weights[pattern] / likelihoods[pattern]
    return loglik + math.log(product)


@subroutine
def _add_posteriors(rows: Indices, table: Floats, scales: Floats, sums: Floats) -> None:
    for pattern in range(len(rows)):
        posterior = multiply(_look_up(rows, table, pattern, False), repeat(scales[pattern]))
        _add_to_rows(rows, sums, pattern, posterior)


@subroutine
def _add_posteriors_from_logs(
    rows: Indices, weights: Floats, log_likelihoods: Floats, space: EStepSpace
) -> None:
    lanes = space.lanes
    for pattern in range(len(rows)):
        store(lanes, 0, _look_up(rows, space.table, pattern, True))
        for lane in range(LANES):
            ratio = lanes[lane] - log_likelihoods[pattern]
            lanes[lane] = math.exp(ratio) if ratio > _NEGLIGIBLE_LOG_RATIO else 0.0
        _add_to_rows(rows, space.sums, pattern, multiply(load(lanes, 0), repeat(weights[pattern])))


@subroutine
def _fold_sums(
    design: Design, answers: Answers, space: EStepSpace, tile: int, counts: Floats
) -> None:
    sums, cells = space.sums, design.cell_of_class
    wrong, right = counts, counts[design.first_cell[-1] :]
    n_items = cells.shape[1]
    ones = 2 * n_items * LANES
    n_nodes = len(answers.parents)
    for back in range(n_nodes):
        node = np.uint64(n_nodes - 1 - back)
        posterior = load(sums, ones + (n_nodes + 1 - back) * LANES)
        parent, leaf = answers.parents[node], answers.leaves[node]
        store(sums, parent, add(load(sums, parent), posterior))
        store(sums, leaf, add(load(sums, leaf), posterior))
    store(space.class_counts, tile * LANES, load(sums, ones + LANES))
    for lane in range(LANES):
        for item in range(n_items):
            cell = cells[tile, item, lane]
            wrong[cell] += sums[np.uint64(2 * item * LANES + lane)]
            right[cell] += sums[np.uint64((2 * item + 1) * LANES + lane)]


@subroutine
def _share_among_profiles(
    design: Design, space: EStepSpace, probabilities: Floats, counts: Floats, in_logs: bool
) -> None:
    n_answers = 2 * design.first_cell[-1]
    for profile in range(len(design.class_of_profile)):
        own_class = design.class_of_profile[profile]
        class_weight = space.factors[n_answers + own_class]
        share = probabilities[n_answers + profile] / (
            math.exp(class_weight) if in_logs else class_weight
        )
        counts[n_answers + profile] = share * space.class_counts[own_class]

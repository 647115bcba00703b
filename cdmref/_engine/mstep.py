"""The M-step: from expected counts to probabilities, for modes and for variational Bayes."""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine import additive, isotonic, structure
from cdmref._engine.compiling import inlined, kernel, subroutine
from cdmref._engine.layout import CELLWISE, PROBABILITY_FLOOR, PROPORTION_FLOOR, Design, Objective
from cdmref.arrays import Floats

# A cell that nobody is in keeps its rate, at a weight that cannot sway any other cell.
_LEAST_WEIGHT = 1e-30
_LEAST_FACTOR = 1e-300  # under a shape of 0.001, exp(E log p) would underflow to zero


class MStepSpace(NamedTuple):
    """Scratch arrays of one thread."""

    rates: Floats
    weights: Floats
    pooling: isotonic.IsotonicSpace
    newton: additive.AdditiveSpace
    scoring: structure.StructureSpace


def mstep_space(design: Design) -> MStepSpace:
    """Allocate what the M-step needs; ``reset`` and ``structure.reset`` ready it."""
    rates, weights = np.empty((2, design.first_cell[-1]))
    pooling, newton = isotonic.isotonic_space(design), additive.additive_space(design)
    return MStepSpace(rates, weights, pooling, newton, structure.structure_space(design.structure))


@kernel
def maximise_afresh(
    design: Design,
    objective: Objective,
    space: MStepSpace,
    counts: Floats,
    estimates: Floats,
    factors: Floats,
) -> None:
    """One exact M-step outside the loop, whose first compilation need not wait for this one."""
    reset(design, space)
    maximise(design, objective, space, counts, estimates, factors, False)


@subroutine
def reset(design: Design, space: MStepSpace) -> None:
    """Forget the items' warm starts, so that a run does not depend on the one before it."""
    space.rates[:] = 0.5
    space.pooling.multipliers[:] = 0.0
    for item in range(len(design.solver)):
        if design.solver[item] != CELLWISE:
            additive.reset(design, item, space.newton)


@subroutine
def maximise(
    design: Design,
    objective: Objective,
    space: MStepSpace,
    counts: Floats,
    estimates: Floats,
    factors: Floats,
    rough: bool,
) -> float:
    """Fill ``estimates``, and the ``factors`` that the next E-step multiplies.

    Returns what the objective adds to that E-step's log-likelihood, less the prior's normalising
    constant. For a mode the factors are the estimates. A ``rough`` step may leave a structure
    short of its optimum, to go on in the next update.
    """
    if objective.variational:
        return _update_shapes(design, objective.prior_counts, counts, estimates, factors)
    prior, n_cells = objective.prior_counts, design.first_cell[-1]
    wrong, right = estimates[:n_cells], estimates[n_cells : 2 * n_cells]
    rates, weights = space.rates, space.weights
    for cell in range(n_cells):
        hits = counts[n_cells + cell] + prior[n_cells + cell]
        weight = hits + counts[cell] + prior[cell]
        if weight > _LEAST_WEIGHT:
            rates[cell] = _within_floor(hits / weight)
        right[cell], weights[cell] = rates[cell], max(weight, _LEAST_WEIGHT)
    for item in range(len(design.solver)):
        if design.solver[item] != CELLWISE:
            additive.solve(design, item, space.newton, objective.monotone, rates, weights)
            for cell in range(design.first_cell[item], design.first_cell[item + 1]):
                right[cell] = _within_floor(space.newton.right[cell])
        elif objective.monotone and _out_of_order(design, item, rates):
            isotonic.regress(design, item, space.pooling, rates, weights, right)
    for cell in range(n_cells):
        wrong[cell] = 1.0 - right[cell]

    n_profiles = design.structure.terms.shape[1]
    for population in range(design.structure.n_populations):
        first, people = 2 * n_cells + population * n_profiles, 0.0
        shares = estimates[first : first + n_profiles]
        for profile in range(n_profiles):
            shares[profile] = counts[first + profile] + prior[first + profile]
            people += shares[profile]
        for profile in range(n_profiles):
            shares[profile] /= people
        if objective.structured:
            structure.smooth(design.structure, space.scoring, population, shares, rough)
        for profile in range(n_profiles):
            shares[profile] = max(shares[profile], PROPORTION_FLOOR)
    for index in range(len(counts)):
        factors[index] = estimates[index]

    log_prior = 0.0
    if objective.has_prior:
        for index in range(len(counts)):
            if prior[index] != 0.0:
                log_prior += prior[index] * math.log(estimates[index])
    return log_prior


@inlined
def _within_floor(probability: float) -> float:
    return min(max(probability, PROBABILITY_FLOOR), 1.0 - PROBABILITY_FLOOR)


@inlined
def _out_of_order(design: Design, item: int, rates: Floats) -> bool:
    found = False
    for edge in range(design.first_edge[item], design.first_edge[item + 1]):
        found |= rates[design.edge_lower[edge]] > rates[design.edge_upper[edge]]
    return found


@subroutine
def _update_shapes(
    design: Design, prior: Floats, counts: Floats, means: Floats, factors: Floats
) -> float:
    n_cells, n_profiles, bound = design.first_cell[-1], design.structure.terms.shape[1], 0.0
    for first in range(2 * n_cells, len(counts), n_profiles):
        bound += _update_dirichlet(first, first + n_profiles, 1, prior, counts, means, factors)
    for cell in range(n_cells):
        bound += _update_dirichlet(cell, 2 * n_cells, n_cells, prior, counts, means, factors)
    return bound


@subroutine
def _update_dirichlet(
    start: int, stop: int, step: int, prior: Floats, counts: Floats, means: Floats, factors: Floats
) -> float:
    """Update one Dirichlet (a Beta has two parts) to shapes = prior + counts.

    Its factors are exp(E log p). Returns minus its divergence from the prior, less the prior's
    constant: log B(shapes) - sum of counts x E log p.
    """
    size = 0.0
    for index in range(start, stop, step):
        size += prior[index] + counts[index]
    digamma_of_size, bound = _digamma(size), -math.lgamma(size)
    for index in range(start, stop, step):
        shape = prior[index] + counts[index]
        expected_log = _digamma(shape) - digamma_of_size
        means[index], factors[index] = shape / size, max(math.exp(expected_log), _LEAST_FACTOR)
        bound += math.lgamma(shape) - counts[index] * expected_log
    return bound


@subroutine
def _digamma(x: float) -> float:
    """The recurrence up to 12, then the asymptotic series; the error is below 2e-15."""
    numerator, denominator = 0.0, 1.0  # the sum of 1 / x as one fraction, to divide only once
    while x < 12.0:
        numerator, denominator = numerator * x + denominator, denominator * x
        x += 1.0
    inverse_square, series = 1.0 / (x * x), 0.0
    for coefficient in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * inverse_square
    return math.log(x) - 0.5 / x - series - numerator / denominator

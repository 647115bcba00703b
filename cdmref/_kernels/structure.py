"""The M-step of an attribute structure: from profile counts to the parameters behind them.

Both kinds of structure are fitted by Fisher scoring, which is Newton's method for a log-linear
one. They differ only in how parameters give proportions and scores.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._kernels.compiling import inlined, kernel, subroutine
from cdmref._kernels.layout import Floats, Structure
from cdmref._kernels.linear import dot, solve_in_place

# Beyond this slope an attribute is a step in the ability, which no quadrature resolves.
STEEPEST_SLOPE = 10.0
# Keeps the optimum finite when profiles are empty; it costs 1e-12 a person for each profile.
_LEAST_SHARE = 1e-12
_RIDGE = 1e-13
_MAX_STEPS = 200
_LONGEST_STEP = 2.0
_SETTLED = 1e-22  # the squared length of a step in the information metric
_ROUNDING = 1e-15


class StructureSpace(NamedTuple):
    """One thread's arrays. ``parameters`` (population x parameter) carries over between calls."""

    parameters: Floats
    scores: Floats  # parameter x profile: derivatives of the log proportions
    system: Floats
    shares: Floats
    weighted: Floats
    mastery: Floats


def structure_space(structure: Structure) -> StructureSpace:
    """Allocate what the solver needs."""
    n_terms, n_profiles = structure.terms.shape
    size = 2 * n_terms if len(structure.nodes) else n_terms
    shares, weighted = np.empty((2, n_profiles))
    parameters, scores = np.empty((structure.n_populations, size)), np.empty((size, n_profiles))
    return StructureSpace(
        parameters, scores, np.empty((size, size + 1)), shares, weighted, np.empty(n_terms)
    )


@kernel
def reset(structure: Structure, space: StructureSpace) -> None:
    """No effects; a higher-order structure has its intercepts first, then slopes of one."""
    for population in range(structure.n_populations):
        for index in range(space.parameters.shape[1]):
            space.parameters[population, index] = 1.0 if index >= len(structure.terms) else 0.0


@kernel
def smooth(structure: Structure, space: StructureSpace, population: int, shares: Floats) -> None:
    """Replace observed ``shares`` by the structure's maximum-likelihood proportions."""
    parameters, system, observed = space.parameters[population], space.system, space.shares
    size = len(parameters)
    for profile in range(len(shares)):
        observed[profile] = max(shares[profile], _LEAST_SHARE)
    value = _evaluate(structure, space, parameters, shares)
    for _ in range(_MAX_STEPS):
        length = _scoring_step(len(structure.terms), space, parameters, shares)
        if not length > _SETTLED:
            return
        step = 1.0
        for index in range(size):
            step = min(step, _LONGEST_STEP / abs(system[index, size]))
            system[index, 0] = parameters[index]
        while True:
            for index in range(size):
                limit = STEEPEST_SLOPE if index >= len(structure.terms) else math.inf
                moved = system[index, 0] + step * system[index, size]
                parameters[index] = min(max(moved, -limit), limit)
            reached = _evaluate(structure, space, parameters, shares)
            if reached >= value - _ROUNDING * abs(value) or step < _ROUNDING:
                break
            step /= 2
        value = reached


@inlined
def _scoring_step(n_terms: int, space: StructureSpace, parameters: Floats, fitted: Floats) -> float:
    """Leave the step in the system's last column, and return its squared length."""
    system, scores, weighted, size = space.system, space.scores, space.weighted, len(parameters)
    for row in range(size):
        for profile in range(len(fitted)):
            weighted[profile] = fitted[profile] * scores[row, profile]
        for column in range(row + 1):
            system[row, column] = system[column, row] = dot(weighted, scores[column])
        system[row, row] += _RIDGE
    for row in range(size):
        slope = system[row, size] = dot(space.shares, scores[row])
        if (
            row >= n_terms
            and abs(parameters[row]) >= STEEPEST_SLOPE
            and slope * parameters[row] > 0
        ):
            for other in range(size + 1):
                system[row, other] = 1.0 if other == row else 0.0
    solve_in_place(system, size)
    length = 0.0
    for row in range(size):
        length += system[row, size] * dot(space.shares, scores[row])
    return length


@subroutine
def _evaluate(
    structure: Structure, space: StructureSpace, parameters: Floats, fitted: Floats
) -> float:
    """Fill the proportions and their scores, and return the log-likelihood of one person."""
    if len(structure.nodes):
        _higher_order(structure, space, parameters, fitted)
    else:
        _log_linear(structure.terms, space.scores, parameters, fitted)
    # Normalising here lets a hierarchy leave profiles out.
    total, value = 0.0, 0.0
    for profile in range(len(fitted)):
        total += fitted[profile]
    for profile in range(len(fitted)):
        fitted[profile] /= total
        value += space.shares[profile] * math.log(fitted[profile])
    for row in range(len(parameters)):
        mean = dot(fitted, space.scores[row])
        for profile in range(len(fitted)):
            space.scores[row, profile] -= mean
    return value


@inlined
def _log_linear(terms: Floats, scores: Floats, parameters: Floats, weights: Floats) -> None:
    weights[:] = 0.0
    for term in range(len(terms)):
        for profile in range(len(weights)):
            weights[profile] += parameters[term] * terms[term, profile]
            scores[term, profile] = terms[term, profile]
    for profile in range(len(weights)):
        weights[profile] = math.exp(weights[profile])


@inlined
def _higher_order(
    structure: Structure, space: StructureSpace, parameters: Floats, weights: Floats
) -> None:
    """Attributes are independent given a normal ability, each logistic in it."""
    states, scores, mastery, joint = structure.terms, space.scores, space.mastery, space.weighted
    n_attributes = len(states)
    weights[:] = 0.0
    scores[:] = 0.0
    for node in range(len(structure.nodes)):
        ability = structure.nodes[node]
        joint[:] = structure.node_weights[node]
        for attribute in range(n_attributes):
            odds = math.exp(parameters[attribute] + parameters[n_attributes + attribute] * ability)
            lacking = 1.0 / (1.0 + odds)
            mastery[attribute] = odds * lacking
            for profile in range(len(weights)):
                joint[profile] *= odds * lacking if states[attribute, profile] else lacking
        for profile in range(len(weights)):
            weights[profile] += joint[profile]
        for attribute in range(n_attributes):
            intercept, slope = scores[attribute], scores[n_attributes + attribute]
            for profile in range(len(weights)):
                residual = joint[profile] * (states[attribute, profile] - mastery[attribute])
                intercept[profile] += residual
                slope[profile] += residual * ability
    for row in range(2 * n_attributes):
        for profile in range(len(weights)):
            scores[row, profile] /= weights[profile]

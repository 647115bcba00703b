"""The M-step of an attribute structure: from profile counts to the parameters behind them.

Both kinds of structure are fitted by Fisher scoring, which is Newton's method for a log-linear
one. They differ only in how parameters give proportions and scores. A step that is too long is
damped (Levenberg and Marquardt): shortening it whole would let one parameter on its way to
infinity hold all the others back.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, kernel, subroutine
from cdmref._engine.lanes import LANES, add, load, multiply, repeat, store, total
from cdmref._engine.layout import Structure
from cdmref._engine.linear import copy, dot, solve_in_place, sum_of
from cdmref.arrays import Floats

# Beyond this slope an attribute is a step in the ability, which no quadrature resolves.
STEEPEST_SLOPE = 10.0
# Keeps the optimum finite when profiles are empty; it costs 1e-12 a person for each profile.
_LEAST_SHARE = 1e-12
_RIDGE = 1e-13
_DAMPING_FACTOR = 4.0
_MAX_STEPS, _MAX_ROUGH_STEPS = 200, 8
_STEPS_TIMES_PROFILES = 2**20  # about a second, after which Ctrl-C must be heard
_LONGEST_STEP = 2.0
_SETTLED = 1e-22  # the squared length of a step in the information metric
_ROUGHLY_SETTLED = 1e-6  # the same, as a share of the first step's
_ROUNDING = 1e-15
_PROFILES_AT_ONCE = 256  # their scores stay in the cache


class StructureSpace(NamedTuple):
    """One thread's arrays. ``parameters`` (group x parameter) carries over between calls."""

    parameters: Floats
    scores: Floats  # parameter x profile: derivatives of the log proportions
    information: Floats  # with the gradient as its last column
    system: Floats
    shares: Floats
    weighted: Floats
    by_node: Floats  # each attribute's two chances; then the prior, the abilities and a product


def structure_space(structure: Structure, n_groups: int) -> StructureSpace:
    """Allocate what the solver needs."""
    n_terms, n_profiles = structure.terms.shape
    size = len(structure.bounds)
    shares, weighted = np.empty(n_profiles), np.empty(max(n_profiles, size))
    parameters, scores = np.empty((n_groups, size)), np.empty((size, n_profiles))
    by_node = np.zeros((2 * n_terms + 3, -(-len(structure.nodes) // LANES) * LANES))
    information, system = np.empty((2, size, size + 1))
    return StructureSpace(parameters, scores, information, system, shares, weighted, by_node)


@kernel
def smooth(
    structure: Structure, space: StructureSpace, group: int, shares: Floats, rough: bool
) -> None:
    """Replace observed ``shares`` by the structure's maximum-likelihood proportions.

    A ``rough`` solution is far nearer to them than the last one was, which suffices for the loop.
    """
    parameters, system, observed = space.parameters[group], space.system, space.shares
    size = len(parameters)
    for profile in range(len(shares)):
        observed[profile] = max(shares[profile], _LEAST_SHARE)
    value, length = evaluate(structure, space, parameters, shares), math.inf
    settled, noise, radius = _SETTLED, _ROUNDING * math.sqrt(len(shares)), _LONGEST_STEP
    most = 0 if rough else min(_MAX_STEPS, _STEPS_TIMES_PROFILES // len(shares))
    for turn in range(max(most, _MAX_ROUGH_STEPS)):
        _fill_information(structure.bounds, space, parameters, shares)
        previous, (length, longest, ridge) = length, _step_within(space, radius, _RIDGE)
        if rough and turn == 0:
            settled += _ROUGHLY_SETTLED * length
        if not length > settled or previous <= length < _ROUNDING:
            return
        before = space.weighted
        copy(parameters, before)
        while True:
            for index in range(size):
                bound = structure.bounds[index]
                parameters[index] = min(max(before[index] + system[index, size], -bound), bound)
            reached = evaluate(structure, space, parameters, shares)
            if reached >= value - noise * abs(value) or longest < _ROUNDING:
                break
            radius = longest / _DAMPING_FACTOR
            _, longest, ridge = _step_within(space, radius, ridge)
        value, radius = reached, min(2 * radius, _LONGEST_STEP)


@inlined
def _fill_information(
    bounds: Floats, space: StructureSpace, parameters: Floats, fitted: Floats
) -> None:
    """A parameter that presses on its bound is left without a gradient."""
    matrix, scores, weighted, size = (
        space.information,
        space.scores,
        space.weighted,
        len(parameters),
    )
    matrix[:] = 0.0
    for first in range(0, len(fitted), _PROFILES_AT_ONCE):
        some = slice(first, first + _PROFILES_AT_ONCE)
        shares = fitted[some]
        for row in range(size):
            row_scores = scores[row][some]
            for profile in range(len(shares)):
                weighted[profile] = shares[profile] * row_scores[profile]
            for column in range(row + 1):
                matrix[row, column] += dot(weighted[: len(shares)], scores[column][some])
    for row in range(size):
        for column in range(row):
            matrix[column, row] = matrix[row, column]
    for row in range(size):
        slope = matrix[row, size] = dot(space.shares, scores[row])
        if abs(parameters[row]) >= bounds[row] and slope * parameters[row] > 0:
            for other in range(size + 1):
                matrix[row, other] = 1.0 if other == row else 0.0


@subroutine
def _step_within(space: StructureSpace, radius: float, ridge: float) -> tuple[float, float, float]:
    """Raise the ridge until no parameter moves by more than ``radius``.

    Leaves the step in the system's last column. Returns its squared length in the information
    metric, its largest entry and the ridge.
    """
    system, size = space.system, len(space.system)
    while True:
        for row in range(size):
            copy(space.information[row], system[row])
            system[row, row] += ridge
        solve_in_place(system, size)
        length, longest = 0.0, 0.0
        for row in range(size):
            length += system[row, size] * space.information[row, size]
            longest = max(longest, abs(system[row, size]))
        if not longest > radius:
            return length, longest, ridge
        ridge *= max(_DAMPING_FACTOR, longest / radius)


@kernel
def evaluate(
    structure: Structure, space: StructureSpace, parameters: Floats, fitted: Floats
) -> float:
    """Fill the proportions and their scores, and return the log-likelihood of one person."""
    if len(structure.nodes):
        _higher_order(structure, space, parameters, fitted)
    else:
        _log_linear(structure.terms, space.scores, parameters, fitted)
    # Normalising here lets a hierarchy leave profiles out.
    whole, value = sum_of(fitted), 0.0
    for profile in range(len(fitted)):
        fitted[profile] /= whole
        if space.shares[profile]:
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
    states, scores, rows = structure.terms, space.scores, space.by_node
    n_attributes, prior, abilities, joint = len(states), rows[-3], rows[-2], rows[-1]
    copy(structure.node_weights, prior)
    copy(structure.nodes, abilities)
    for attribute in range(n_attributes):
        for node in range(len(structure.nodes)):
            ability = abilities[node]
            odds = math.exp(parameters[attribute] + parameters[n_attributes + attribute] * ability)
            lacking = 1.0 / (1.0 + odds)
            rows[2 * attribute, node], rows[2 * attribute + 1, node] = lacking, odds * lacking
    for profile in range(len(weights)):
        copy(prior, joint)
        for attribute in range(n_attributes):
            chances = rows[2 * attribute + int(states[attribute, profile])]
            for node in range(0, len(joint), LANES):
                store(joint, node, multiply(load(joint, node), load(chances, node)))
        weights[profile] = sum_of(joint)
        for attribute in range(n_attributes):
            # State less the chance of mastery is, up to its sign, the chance of the other state.
            mastered = int(states[attribute, profile])
            others, intercept, slope = rows[2 * attribute + 1 - mastered], repeat(0.0), repeat(0.0)
            for node in range(0, len(joint), LANES):
                residual = multiply(load(joint, node), load(others, node))
                intercept = add(intercept, residual)
                slope = add(slope, multiply(residual, load(abilities, node)))
            scale = (2 * mastered - 1) / weights[profile]
            scores[attribute, profile] = scale * total(intercept)
            scores[n_attributes + attribute, profile] = scale * total(slope)

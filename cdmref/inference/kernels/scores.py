"""People's scores, and the second derivatives of their likelihoods, in the free parameters.

Given a profile, a likelihood is a product of one value for each answered item, and the profile's
proportion. A value's *slope* is the derivative of the logarithm of that product.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, kernel, subroutine
from cdmref._engine.lanes import LANES, Lanes, add, load, multiply, repeat, store
from cdmref.arrays import RIGHT, WRONG, Codes, Floats, Indices, Integers

ROWS = 4  # with ``LANES`` columns, as many sums as the registers hold
_TILE = 64


class Values(NamedTuple):
    """A model's values, with their Jacobian as compressed rows."""

    if_wrong: Floats  # the slopes
    if_right: Floats
    first_entry: Integers
    parameter: Integers
    derivative: Floats
    negligible: float  # a posterior probability


class Items(NamedTuple):
    """The items that some people of one group answered."""

    latent_of_class: Indices  # class x item of the whole test
    class_of_profile: Indices
    first_proportion: int  # among the values
    answered: Integers
    first_latent: Integers  # by answered item
    end_latent: Integers


def aligned_zeros(*shape: int) -> Floats:
    """An array in which no vector straddles two cache lines."""
    memory = np.zeros(math.prod(shape) + LANES)
    start = -memory.ctypes.data // 8 % LANES
    return memory[start : start - LANES].reshape(shape)


@inlined
def _add(sums: Floats, offset: int, vector: Lanes) -> None:
    store(sums, offset, add(load(sums, offset), vector))


@inlined
def _add_score(values: Values, value: int, score: Lanes, scores: Floats, first: int) -> None:
    for entry in range(values.first_entry[value], values.first_entry[value + 1]):
        offset = values.parameter[entry] * scores.shape[1] + first
        _add(scores, offset, multiply(score, repeat(values.derivative[entry])))


@kernel
def add_scores(
    values: Values,
    items: Items,
    codes: Codes,
    posterior: Floats,
    roots: Floats,
    masses: Floats,
    lanes: Floats,
    scores: Floats,
) -> None:
    """Add each pattern's scores, times the root of its weight, to parameter x pattern.

    ``codes`` is answered item x pattern. ``masses`` has ``LANES`` zeros for each latent group and
    is left so; ``lanes`` has room for two vectors.
    """
    for first in range(0, len(roots), LANES):
        count = min(LANES, len(roots) - first)
        lanes[:] = 0.0
        for profile in range(posterior.shape[1]):
            possible = False
            for lane in range(count):
                share = posterior[first + lane, profile]
                possible |= share > values.negligible
                lanes[lane] = share * roots[first + lane] if share > values.negligible else 0.0
            if possible:
                mass, row = load(lanes, 0), items.latent_of_class[items.class_of_profile[profile]]
                for item in items.answered:
                    _add(masses, row[np.uint64(item)] * LANES, mass)
                proportion = items.first_proportion + profile
                score = multiply(mass, repeat(values.if_right[proportion]))
                _add_score(values, proportion, score, scores, first)
        for item in range(len(codes)):
            for lane in range(count):
                lanes[lane] = codes[item, first + lane] == WRONG
                lanes[LANES + lane] = codes[item, first + lane] == RIGHT
            wrong, right = load(lanes, 0), load(lanes, LANES)
            for latent in range(items.first_latent[item], items.end_latent[item]):
                slopes = add(
                    multiply(wrong, repeat(values.if_wrong[latent])),
                    multiply(right, repeat(values.if_right[latent])),
                )
                _add_score(
                    values, latent, multiply(slopes, load(masses, latent * LANES)), scores, first
                )
                store(masses, latent * LANES, repeat(0.0))


@kernel
def subtract_pairs(
    values: Values,
    factors: Indices,
    answers: Floats,
    people: Floats,
    slopes: Floats,
    lanes: Floats,
    lower: Floats,
) -> None:
    """From a lower triangle, subtract the sum of people x slope x slope, for every two factors.

    ``factors`` is profile x factor, and ``people`` profile x pattern. ``answers`` is pattern x
    (wrong, right) x factor, padded with zeros to whole vectors. ``slopes`` has half its size, and
    ``lanes`` room for ``ROWS`` vectors or one pattern's answers, whichever is more.
    """
    n_patterns, _, width = answers.shape
    for profile in range(len(factors)):
        of_profile, count = factors[profile], 0
        lanes[:] = 0.0
        for factor in range(len(of_profile)):
            lanes[factor] = values.if_wrong[of_profile[factor]]
            lanes[width + factor] = values.if_right[of_profile[factor]]
        for pattern in range(n_patterns):
            if people[profile, pattern] > 0:
                root, start = repeat(math.sqrt(people[profile, pattern])), 2 * width * pattern
                for first in range(0, width, LANES):
                    wrong = multiply(load(answers, start + first), load(lanes, first))
                    right = multiply(
                        load(answers, start + width + first), load(lanes, width + first)
                    )
                    offset = first * n_patterns + count * LANES
                    store(slopes, offset, multiply(add(wrong, right), root))
                count += 1
        for row in range(0, len(of_profile) if count else 0, ROWS):
            left = (row - row % LANES) * n_patterns + row % LANES
            for column in range(0, row + 1, LANES):
                _multiply_tile(slopes, left, column * n_patterns, count, lanes)
                _subtract_tile(values, of_profile, row, column, lanes, lower)


@subroutine
def _multiply_tile(slopes: Floats, left: int, right: int, count: int, tile: Floats) -> None:
    first = second = third = fourth = repeat(0.0)
    for offset in range(0, count * LANES, LANES):
        columns = load(slopes, right + offset)
        first = add(first, multiply(columns, repeat(slopes[np.uint64(left + offset)])))
        second = add(second, multiply(columns, repeat(slopes[np.uint64(left + offset + 1)])))
        third = add(third, multiply(columns, repeat(slopes[np.uint64(left + offset + 2)])))
        fourth = add(fourth, multiply(columns, repeat(slopes[np.uint64(left + offset + 3)])))
    store(tile, 0, first)
    store(tile, LANES, second)
    store(tile, 2 * LANES, third)
    store(tile, 3 * LANES, fourth)


@inlined
def _subtract_tile(
    values: Values, factors: Indices, row: int, column: int, tile: Floats, lower: Floats
) -> None:
    starts, parameter, derivative = values.first_entry, values.parameter, values.derivative
    for one in range(row, min(row + ROWS, len(factors))):
        for entry in range(starts[factors[one]], starts[factors[one] + 1]):
            here, scale = np.uint64(parameter[entry]), derivative[entry]
            for other in range(column, min(column + LANES, one)):
                product = scale * tile[np.uint64((one - row) * LANES + other - column)]
                value = factors[np.uint64(other)]
                for partner in range(np.uint64(starts[value]), np.uint64(starts[value + 1])):
                    there = np.uint64(parameter[partner])
                    # An effect that both factors share meets itself in either order.
                    term = product * derivative[partner] * (2.0 if here == there else 1.0)
                    lower[max(here, there), min(here, there)] -= term


@kernel
def add_block(block: Floats, rows: Integers, columns: Integers, matrix: Floats) -> None:
    """``matrix[np.ix_(rows, columns)] += block``, which NumPy does ten times as slowly."""
    for row in range(len(rows)):
        target = matrix[rows[row]]
        for column in range(len(columns)):
            target[np.uint64(columns[column])] += block[row, column]


@kernel
def mirror(lower: Floats) -> None:
    """Copy the lower triangle onto the upper one."""
    for first in range(0, len(lower), _TILE):
        for row in range(first, len(lower)):
            for column in range(first, min(first + _TILE, row)):
                lower[column, row] = lower[row, column]

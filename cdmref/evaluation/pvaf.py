"""The proportion of variance accounted for by each q-vector (de la Torre and Chiu, 2016)."""

import numpy as np

from cdmref._kernels.layout import EMPTY_CELL, Floats
from cdmref.evaluation.by_profile import ProfileCounts, ratio
from cdmref.model.profiles import bit_numbers
from cdmref.model.specification import Specification

MAX_ATTRIBUTES = 13  # the work grows as 3^K

_CELLS_AT_ONCE = 2**21
_NO_VARIANCE = 1e-12


def explained_variance(specification: Specification, found: ProfileCounts) -> Floats:
    """Item x q-vector (by bit number): the variance of the success rate between its groups.

    A profile's rate comes from those who answered, and its weight from everyone. An item that
    differs between populations has the mean of its variances within them.
    """
    n_attributes, units = len(specification.q.attributes), specification.units
    right, answered, people = np.zeros((3, len(specification.item_of_unit), 2**n_attributes))
    places = bit_numbers(specification.profiles)
    for population, own in enumerate(units):
        right[own[:, None], places] += found.right[population]
        answered[own[:, None], places] += found.answered[population]
        people[own[:, None], places] += found.people[population]
    people *= answered > 0
    rates, sizes = ratio(right, answered, 0.0), people.sum(axis=1, keepdims=True)
    means = ratio((rates * people).sum(axis=1, keepdims=True), sizes, 0.0)
    counts = np.array([(rates - means) * people, people])
    step = max(_CELLS_AT_ONCE // 3**n_attributes, 1)
    by_unit = [
        _sums_of_squares(counts[:, first : first + step], n_attributes)
        for first in range(0, len(sizes), step)
    ]
    squares = np.zeros((units.shape[1], 2**n_attributes))
    np.add.at(squares, specification.item_of_unit, np.concatenate(by_unit))
    return ratio(squares, np.bincount(specification.item_of_unit, sizes[:, 0])[:, None])


def proportions_of_variance(variance: Floats) -> Floats:
    """As shares of the variance between all profiles; NaN for an item that has none."""
    whole = variance[:, -1:]
    return ratio(variance, np.where(whole > _NO_VARIANCE, whole, 0.0))


def _sums_of_squares(counts: Floats, n_attributes: int) -> Floats:
    """Sum deviation^2 / size over the groups of every q-vector at once.

    Each attribute gets a third state, "either", which gives all 3^K groups of all q-vectors. The
    groups are then added up: "either" counts towards q = 0, and the other two towards q = 1.
    """
    n_units = counts.shape[1]
    for done in range(n_attributes):
        counts = counts.reshape(-1, 2, 3**done)
        counts = np.concatenate([counts, counts[:, :1] + counts[:, 1:]], axis=1)
    deviations, sizes = counts.reshape(2, -1)
    squares = deviations**2 / np.maximum(sizes, EMPTY_CELL)
    for left in range(n_attributes - 1, -1, -1):
        squares = squares.reshape(-1, 3, 3**left)
        squares = np.stack([squares[:, 2], squares[:, 0] + squares[:, 1]], axis=1)
    return squares.reshape(n_units, -1)

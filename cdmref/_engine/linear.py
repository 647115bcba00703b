"""Linear algebra on systems too small to be worth a call to LAPACK."""

import math

import numpy as np

from cdmref._engine.compiling import inlined, subroutine, summing
from cdmref.arrays import Floats


@inlined
def copy(source: np.ndarray, target: np.ndarray) -> None:
    """``target[:] = source``, which Numba cannot do without allocating."""
    for index in range(len(source)):
        target[index] = source[index]


@summing
def dot(left: Floats, right: Floats) -> float:
    """The inner product."""
    total = 0.0
    for index in range(len(left)):
        total += left[index] * right[index]
    return total


@summing
def sum_of(values: Floats) -> float:
    """The sum."""
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@inlined
def largest_of(values: Floats) -> float:
    """The maximum."""
    largest = -math.inf
    for index in range(len(values)):
        largest = max(largest, values[index])
    return largest


@inlined
def whiten(factor: Floats, vector: Floats) -> None:
    """Solve ``factor @ x = vector`` in place, for the leading part of a lower triangular factor."""
    for row in range(len(vector)):
        for earlier in range(row):
            vector[row] -= factor[row, earlier] * vector[earlier]
        vector[row] /= factor[row, row]


@inlined
def colour(factor: Floats, vector: Floats) -> None:
    """The same with the factor's transpose."""
    for row in range(len(vector) - 1, -1, -1):
        for later in range(row + 1, len(vector)):
            vector[row] -= factor[later, row] * vector[later]
        vector[row] /= factor[row, row]


@subroutine
def factorise(system: Floats) -> None:
    """Replace the lower triangle of a positive definite matrix by Cholesky's factor."""
    for row in range(len(system)):
        whiten(system, system[row][:row])
        for column in range(row):
            system[row, row] -= system[row, column] ** 2
        system[row, row] = math.sqrt(system[row, row])


@subroutine
def solve_in_place(system: Floats, size: int) -> None:
    """Solve a positive definite system whose right side, and then solution, is column ``size``."""
    for pivot in range(size):
        system[pivot, pivot] = 1.0 / system[pivot, pivot]
        for row in range(pivot + 1, size):
            factor = system[row, pivot] * system[pivot, pivot]
            for column in range(pivot + 1, size + 1):
                system[row, column] -= factor * system[pivot, column]
    for row in range(size - 1, -1, -1):
        for column in range(row + 1, size):
            system[row, size] -= system[row, column] * system[column, size]
        system[row, size] *= system[row, row]

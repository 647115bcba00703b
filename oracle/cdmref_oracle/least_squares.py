"""Small least-squares problems under linear inequalities, solved exactly through NNLS.

Source: Lawson and Hanson, Solving Least Squares Problems (1974), chapter 23.
"""

import numpy as np
from scipy.linalg import qr, solve_triangular
from scipy.optimize import lsq_linear, nnls

from .arrays import Flags, Floats

_OPTIMAL = 1e-11
_NNLS_PASSES = 30
_BVLS_TOLERANCE = 1e-14
# The last NNLS residual is -1 / (1 + |x|^2) for a solution x, and zero if there is none.
_INFEASIBLE_RESIDUAL = 1e-14
_SPANNED = 1e-9


def nonnegative_fit(columns: Floats, target: Floats) -> Floats:
    """Give the point of the columns' cone that is nearest to the target."""
    if not columns.size:
        return np.zeros_like(target)
    unit = columns / np.linalg.norm(columns, axis=0)
    nearest = unit @ nnls(unit, target, maxiter=_NNLS_PASSES * max(unit.shape))[0]
    # SciPy's NNLS can return a wrong point without warning when columns are dependent, as the
    # edges around a face of the lattice are.
    residual, size = target - nearest, float(np.linalg.norm(target))
    slack = np.append(size * residual @ unit, np.abs(residual @ nearest))
    if slack.max() <= _OPTIMAL * size**2:
        return nearest
    return unit @ lsq_linear(unit, target / size, (0, np.inf), "bvls", tol=_BVLS_TOLERANCE).x * size


def shortest_solution(rows: Floats, limits: Floats) -> Floats | None:
    """Minimise |x| subject to rows @ x >= limits; None if no x satisfies them."""
    if (limits <= 0).all():
        return np.zeros(rows.shape[1])
    # Rescaling keeps |x| near 1, where the reduction to NNLS loses no digits.
    scale = (limits / np.linalg.norm(rows, axis=1)).max()
    target = np.append(np.zeros(rows.shape[1]), 1.0)
    residual = nonnegative_fit(np.vstack([rows.T, limits / scale]), target) - target
    if -residual[-1] < _INFEASIBLE_RESIDUAL:
        return None
    return -scale * residual[:-1] / residual[-1]


def orthonormalise(matrix: Floats) -> tuple[Floats, Floats]:
    """Give an orthonormal basis of the columns, and T with matrix @ T = basis.

    Sorted rows and pivoted columns keep this accurate when rows differ hugely in size.
    """
    order = np.argsort(-np.abs(matrix).max(axis=1))
    basis, triangle, pivots = qr(matrix[order], mode="economic", pivoting=True)
    inverse = solve_triangular(triangle, np.eye(len(triangle)))
    return basis[np.argsort(order)], inverse[np.argsort(pivots)]


def constrained_fit(matrix: Floats, target: Floats, rows: Floats, limits: Floats) -> Floats | None:
    """Minimise |matrix @ x - target| subject to rows @ x >= limits; None if that fails."""
    basis, transform = orthonormalise(matrix)
    free = basis.T @ target
    turned = rows @ transform
    correction = shortest_solution(turned, limits - turned @ free)
    return None if correction is None else transform @ (free + correction)


def independent_columns(matrix: Floats) -> Flags:
    """Flag the columns that the earlier ones do not span, by Gram-Schmidt."""
    n_rows, n_columns = matrix.shape
    triangular = not (np.triu(matrix, 1).any() and np.tril(matrix, -1).any())
    if n_rows == n_columns and triangular and matrix.diagonal().all():
        return np.ones(n_columns, bool)
    basis, kept = np.empty((0, n_rows)), np.zeros(n_columns, bool)
    for place, column in enumerate(matrix.T):
        rest = column - (basis @ column) @ basis
        rest -= (basis @ rest) @ basis  # a second pass removes the rounding of the first
        if (size := np.linalg.norm(rest)) > _SPANNED * np.linalg.norm(column):
            basis, kept[place] = np.vstack([basis, rest / size]), True
    return kept

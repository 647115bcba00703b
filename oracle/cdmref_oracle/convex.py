"""What the convex programs have in common: cvxpy's operations, and a quiet way to solve."""

from collections.abc import Callable, Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.sparse import block_diag, coo_array

from .arrays import Floats, Tensor
from .blocks import Block
from .links import IDENTITY, LOG, LOGIT, Link
from .tracing import ARITHMETIC, Operations

# The error in a probability is about the square root of that in the objective.
TIGHT = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13}
_OSQP_INTERRUPTED = 10
LOG_PROBABILITIES: dict[Link, Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    IDENTITY: lambda x: (cp.log(x), cp.log(1 - x)),
    LOGIT: lambda x: (-cp.logistic(-x), -cp.logistic(x)),
    LOG: lambda x: (x, cp.log(1 - cp.exp(x))),
}


class NotConvex(ValueError):
    """cvxpy cannot show that a step is a convex program."""


def _power(base: Tensor, exponent: Tensor) -> Tensor:
    if not isinstance(exponent, np.ndarray) or exponent.ndim:
        raise NotConvex
    # cvxpy would confine the base of an odd or negative whole power to positive numbers.
    if (
        exponent % 1 == 0
        and exponent != 1
        and (exponent < 0 or exponent % 2)
        and not base.is_nonneg()
    ):
        raise NotConvex
    return cp.power(base, float(exponent))


CVXPY: Operations = {
    **ARITHMETIC,
    **{name: getattr(cp, name) for name in ("log", "exp", "log1p", "sqrt", "square", "sum")},
    "multiply": lambda a, b: cp.square(a) if a is b else cp.multiply(a, b),
    "matmul": lambda a, b: cp.sum_squares(a) if a is b and a.ndim == 1 else a @ b,
    "power": _power,
    "absolute": cp.abs,
    "reshape": lambda a, shape: cp.reshape(a, shape, order="C"),
}


def expression(build: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Build a cvxpy expression from a user's code, which may have none."""
    try:
        return cp.Constant(0) + build(*arguments)
    except ValueError as error:
        raise NotConvex from error


def solve_quietly(program: Any, solver: str, **options: Any) -> str:
    try:
        # cvxpy also evaluates the objective, which may take log(0) on a face.
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            data, chain, inverse = program.get_problem_data(solver, solver_opts=options)
            found = chain.solve_via_data(program, data, solver_opts=options)
            # OSQP catches Ctrl-C itself, which cvxpy would pass on as a failure to solve.
            if solver == cp.OSQP and found.info.status_val == _OSQP_INTERRUPTED:
                raise KeyboardInterrupt
            # `unpack_results` would warn of what the status says.
            solution = chain.invert(found, inverse)
            if solution.status in cp.settings.ERROR:
                return cp.SOLVER_ERROR
            program.unpack(solution)
    except cp.SolverError:
        return cp.SOLVER_ERROR
    return str(program.status)


def has_solution(program: Any, **options: Any) -> bool:
    """Solve with Clarabel, and say whether that gave an answer."""
    return solve_quietly(program, cp.CLARABEL, **options) in cp.settings.SOLUTION_PRESENT


def stacked(matrices: Sequence[Floats]) -> Any:
    return block_diag([coo_array(matrix) for matrix in matrices], format="csr")


def predictors(blocks: Sequence[Block], effects: Tensor) -> Tensor:
    """Those of all the blocks' latent groups, from all their effects."""
    offset = np.concatenate([block.offset for block in blocks])
    return stacked([block.matrix for block in blocks]) @ effects + offset


def order_constraints(blocks: Sequence[Block], effects: Tensor, monotone: bool) -> list[Any]:
    if not (monotone and any(len(block.edges) for block in blocks)):
        return []
    rows, limits = zip(*(block.order for block in blocks), strict=True)
    return [stacked(rows) @ effects >= np.concatenate(limits)]


def binomial_gain(link: Link, predictor: Tensor, counts: Floats) -> Tensor:
    """right log p + wrong log(1 - p). The logarithms' domains keep p within [0, 1]."""
    log_right, log_wrong = LOG_PROBABILITIES[link](predictor)
    return counts[0] @ log_right + counts[1] @ log_wrong


def split_effects(blocks: Sequence[Block], effects: Floats) -> list[Floats]:
    return np.split(effects, np.cumsum([block.matrix.shape[1] for block in blocks])[:-1])

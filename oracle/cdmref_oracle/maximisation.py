"""M-steps from expected counts, as convex programs in cvxpy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.sparse import block_diag, coo_array
from scipy.special import xlog1py, xlogy

from .design import Item
from .expectation import ExpectedCounts, read_counts
from .item_models import IDENTITY, LOG, LOGIT, Floats, Link
from .problem import Problem
from .refinement import PROBABILITY_MARGIN, refine

_OSQP = {"eps_abs": 1e-10, "eps_rel": 1e-10, "polishing": True, "max_iter": 100_000}
_OSQP_INTERRUPTED = 10
# Items are independent, so they go in programs small enough for Ctrl-C to be heard between them.
_GROUPS_PER_PROGRAM = 512
_LOG_PROBABILITIES: dict[Link, Callable[[Any], tuple[Any, Any]]] = {
    IDENTITY: lambda x: (cp.log(x), cp.log(1 - x)),
    LOGIT: lambda x: (-cp.logistic(-x), -cp.logistic(x)),
    LOG: lambda x: (x, cp.log(1 - cp.exp(x))),
}


@dataclass(frozen=True)
class MStep:
    """The maximiser of the expected complete-data objective.

    Attributes
    ----------
    item_probabilities, class_proportions : Series
        The maximiser. Item probabilities are NaN where the solver gave no answer.
    item_objectives : Series
        By item: `m_step_objective` at the maximiser.
    weight_shares : Series
        By (item, pattern): its group's share of the item's counts and pseudo-counts. A group
        with next to no weight has no unique answer, so compare only the others.
    status : Series
        By item: "optimal", or "inaccurate" or "failed" if the solver fell short.
    """

    item_probabilities: pd.Series
    class_proportions: pd.Series
    item_objectives: pd.Series
    weight_shares: pd.Series
    status: pd.Series

    @property
    def objective(self) -> float:
        return float(self.item_objectives.sum(skipna=False))

    @property
    def accurate(self) -> bool:
        """Whether every item was solved to full accuracy. If not, it proves nothing."""
        return bool((self.status == "optimal").all())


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


def _stack(matrices: list[Floats]) -> Any:
    return block_diag([coo_array(matrix) for matrix in matrices], format="csc")


def _order_constraints(items: Sequence[Item], effects: Any, monotone: bool) -> list[Any]:
    return [_stack([item.model.order_rows for item in items]) @ effects >= 0] if monotone else []


def _split(items: Sequence[Item], effects: Floats) -> list[Floats]:
    return np.split(effects, np.cumsum([item.model.matrix.shape[1] for item in items])[:-1])


def _least_squares(items: Sequence[Item], shares: Floats, monotone: bool) -> list[Floats]:
    """Weighted isotonic regression of the rates, which also maximises the binomial objective.

    The list is empty if the solver falls short.

    Source: Robertson, Wright and Dykstra, Order Restricted Statistical Inference (1988), 1.5.
    """
    right, wrong = np.hstack([shares[:, item.groups] for item in items])
    values = cp.Variable(len(right))
    loss = (right + wrong) @ cp.square(values) - 2 * right @ values
    constraints = [values >= 0, values <= 1, *_order_constraints(items, values, monotone)]
    # OSQP prints a notice when no constraint is active, so give it one that always is.
    anchor = cp.Variable()
    program = cp.Problem(cp.Minimize(loss + cp.square(anchor)), [*constraints, anchor == 1])
    status = solve_quietly(program, cp.OSQP, **_OSQP)
    return _split(items, values.value) if status == cp.OPTIMAL else []


def _binomial(items: Sequence[Item], shares: Floats, monotone: bool) -> list[Floats | None]:
    """Maximise the binomial objective of items that share a link, in exponential-cone form."""
    link = items[0].model.link
    counts = np.hstack([shares[:, item.groups] for item in items])
    matrix = _stack([item.model.matrix for item in items])
    effects = cp.Variable(matrix.shape[1])
    predictor = matrix @ effects
    log_right, log_wrong = _LOG_PROBABILITIES[link](predictor)
    # The logarithms' domains keep the probabilities within [0, 1].
    gain = cp.Maximize(counts[0] @ log_right + counts[1] @ log_wrong)
    status = solve_quietly(
        cp.Problem(gain, _order_constraints(items, effects, monotone)), cp.CLARABEL
    )
    if status in cp.settings.SOLUTION_PRESENT:
        return [*_split(items, effects.value)]
    if len(items) == 1:
        return [None]
    half = len(items) // 2
    return _binomial(items[:half], shares, monotone) + _binomial(items[half:], shares, monotone)


def _in_programs(items: Sequence[Item]) -> Iterator[list[Item]]:
    ends = np.cumsum([len(item.model.matrix) for item in items])
    numbered = zip((ends - 1) // _GROUPS_PER_PROGRAM, items, strict=True)
    for _, own in groupby(numbered, key=lambda pair: pair[0]):
        yield [item for _, item in own]


def _solve_items(problem: Problem, shares: Floats, least_squares: bool) -> tuple[Floats, pd.Series]:
    items, monotone = problem.design.items, problem.monotone
    values = np.full(shares.shape[1], np.nan)
    status = dict.fromkeys(problem.design.item_names, "failed")
    for batch in _in_programs(
        [item for item in items if least_squares and not item.model.additive]
    ):
        for item, own in zip(batch, _least_squares(batch, shares, monotone), strict=False):
            values[item.groups], status[item.name] = own, "optimal"
    for link in _LOG_PROBABILITIES:
        left = [i for i in items if i.model.link is link and status[i.name] == "failed"]
        for batch in _in_programs(left):
            for item, effects in zip(batch, _binomial(batch, shares, monotone), strict=True):
                if effects is not None:
                    own, settled = refine(item.model, shares[:, item.groups], effects, monotone)
                    values[item.groups] = own
                    status[item.name] = "optimal" if settled else "inaccurate"
    return np.clip(values, PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN), pd.Series(status)


def _with_pseudo_counts(problem: Problem, counts: ExpectedCounts) -> tuple[Floats, Floats]:
    if (problem.group_shapes < 1).any() or (problem.concentrations < 1).any():
        raise ValueError("A prior with a shape below 1 has no mode.")
    answers, classes = read_counts(problem, counts)
    answers[:, problem.design.representatives] += problem.group_shapes - 1
    return answers, classes + (problem.concentrations - 1)


def _item_objectives(problem: Problem, answers: Floats, probabilities: Floats) -> pd.Series:
    terms = xlogy(answers[0], probabilities) + xlog1py(answers[1], -probabilities)
    starts = [item.cells.start for item in problem.design.items]
    return pd.Series(np.add.reduceat(terms, starts), problem.q.index)


def m_step_objective(
    problem: Problem, counts: ExpectedCounts, item_probabilities: pd.Series
) -> pd.Series:
    """Give, by item, sum (successes + a - 1) log p + (failures + b - 1) log(1 - p).

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> ones = pd.Series(1.0, problem.cells)
    >>> counts = ExpectedCounts(ones, ones, pd.Series(2.0, problem.profiles))
    >>> m_step_objective(problem, counts, ones / 2).round(4).tolist()
    [-2.7726]
    """
    answers, _ = _with_pseudo_counts(problem, counts)
    return _item_objectives(problem, answers, problem.design.read_cells(item_probabilities))


def m_step(
    problem: Problem, counts: ExpectedCounts, form: Literal["auto", "binomial"] = "auto"
) -> MStep:
    """Maximise `m_step_objective` under the item models, priors and constraints.

    Parameters
    ----------
    problem : Problem
    counts : ExpectedCounts
        As `e_step` gives them: unmerged, and without pseudo-counts.
    form : {"auto", "binomial"}
        "auto" solves saturated, DINA and DINO items as least squares (OSQP), and the others, or
        any that OSQP cannot finish, as exponential cones (Clarabel, then Newton refinement).
        "binomial" uses the cones for all, and so does not rely on the two forms agreeing.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]), monotone=True)
    >>> right, wrong = pd.Series([3, 2], problem.cells), pd.Series([1, 4], problem.cells)
    >>> step = m_step(problem, ExpectedCounts(right, wrong, pd.Series([4, 6], problem.profiles)))
    >>> step.accurate, step.item_probabilities.round(6).tolist()
    (True, [0.5, 0.5])
    """
    if form not in ("auto", "binomial"):
        raise ValueError(f"Unknown form {form!r}; choose 'auto' or 'binomial'.")
    design = problem.design
    answers, classes = _with_pseudo_counts(problem, counts)
    shares = np.array([design.sum_by_group(side) for side in answers])
    for item in design.items:
        shares[:, item.groups] /= shares[:, item.groups].sum() or 1.0
    values, status = _solve_items(problem, shares, least_squares=form == "auto")
    probabilities = values[design.group_of_cell]
    return MStep(
        item_probabilities=pd.Series(probabilities, design.cells),
        class_proportions=pd.Series(classes / classes.sum(), design.profiles),
        item_objectives=_item_objectives(problem, answers, probabilities),
        weight_shares=pd.Series(shares.sum(axis=0)[design.group_of_cell], design.cells),
        status=status,
    )

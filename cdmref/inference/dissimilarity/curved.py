"""The index under a logit or log link, where it is not convex."""

import numpy as np

from cdmref.arrays import Floats
from cdmref.inference.dissimilarity.kernels.layout import MOST_KNOTS, RESOLUTION, Problem, Space
from cdmref.inference.dissimilarity.kernels.search import N_STATES, search_items
from cdmref.model.forms import ItemForm
from cdmref.parallel import stop_if_cancelled

# Beyond this predictor, either way, a probability is within RESOLUTION of its limit.
_SATURATION = -np.log(RESOLUTION)
# What the bound gives up for each pattern: saturation, merged knots and rounding.
ALLOWANCE = 10 * RESOLUTION
# The search hands control back after so many nodes x patterns, so that Ctrl-C is heard.
_WORK_PER_CALL = 16_384


def solve_curved(
    form: ItemForm,
    targets: Floats,
    monotone: bool,
    tolerance: float,
    max_splits: int,
) -> tuple[Floats, Floats]:
    """The closest probabilities (item x pattern) and a lower bound on each item's distance."""
    n_patterns, n_effects = form.design.shape
    rows = np.vstack([form.design, np.eye(n_effects)[1:]])
    reach = _reach(n_effects)
    low, high = np.full(len(rows), -reach), np.full(len(rows), reach)
    with np.errstate(divide="ignore"):
        high[:n_patterns] = np.minimum(form.model.link.of(np.ones(n_patterns)), reach)
    if monotone:
        low[n_patterns:] = 0
    steps = np.ascontiguousarray(form.steps)
    problem = Problem(rows, steps, low, high, form.model.link.code, tolerance, max_splits)
    effects, bounds = np.empty((len(targets), n_effects)), np.empty(len(targets))
    space, done, visits = _space(problem, n_patterns), 0, _WORK_PER_CALL // n_patterns
    while done < len(targets):
        stop_if_cancelled()
        done += search_items(problem, space, targets[done:], effects[done:], bounds[done:], visits)
    return form.model.link.inverse(effects @ form.design.T), bounds - ALLOWANCE * n_patterns


def _reach(n_effects: int) -> float:
    """A limit on predictors and effects that loses nothing, even if the infimum is at infinity.

    Given any effects, hold the unsaturated predictors fixed and keep the others saturated.
    That polyhedron has a vertex, which solves a 0/1 system whose right side is at most
    ``_SATURATION``. Cramer's rule and Hadamard's bound on 0/1 determinants limit every row there.
    """
    determinant = (n_effects + 1) ** ((n_effects + 1) / 2) / 2**n_effects
    return float(_SATURATION * n_effects * determinant)


def _space(problem: Problem, n_patterns: int) -> Space:
    n_rows, n_effects = problem.rows.shape
    n_slots = problem.max_splits + 2
    return Space(
        target=np.empty(n_patterns),
        knots=np.empty((n_rows, MOST_KNOTS)),
        heights=np.empty((n_rows, MOST_KNOTS)),
        slopes=np.empty((n_rows, MOST_KNOTS + 1)),
        n_knots=np.empty(n_rows, np.int64),
        knot=np.empty(n_rows, np.int64),
        tableau=np.empty((n_rows, n_effects)),
        basis=np.empty(n_effects, np.int64),
        predictors=np.empty(n_rows),
        effects=np.empty(n_effects),
        trial=np.empty((3, n_rows)),
        centre=np.empty(n_effects),
        solution=np.empty(n_rows),
        signs=np.empty(n_patterns),
        charges=np.empty((n_effects, 2)),
        nodes=np.empty((n_slots, 3, n_rows)),
        bounds=np.empty(n_slots),
        heap=np.empty(n_slots, np.int64),
        state=np.zeros(N_STATES),
    )

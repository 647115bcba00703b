"""The index under a logit or log link, where it is not convex."""

import numpy as np

from cdmref._kernels.layout import Floats
from cdmref.inference.dissimilarity import kernels
from cdmref.model.item_models import ItemForm

# Beyond this predictor, either way, a probability is within RESOLUTION of its limit.
_SATURATION = -np.log(kernels.RESOLUTION)
# What the bound gives up for each pattern: saturation, merged knots and rounding.
ALLOWANCE = 10 * kernels.RESOLUTION


def solve_curved(
    form: ItemForm, targets: Floats, monotone: bool, tolerance: float, max_splits: int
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
    problem = kernels.Problem(rows, steps, low, high, form.model.link.code, tolerance, max_splits)
    effects, bounds = np.empty((len(targets), n_effects)), np.empty(len(targets))
    kernels.search_items(problem, _space(problem, n_patterns), targets, effects, bounds)
    return form.model.link.inverse(effects @ form.design.T), bounds - ALLOWANCE * n_patterns


def _reach(n_effects: int) -> float:
    """A limit on predictors and effects that loses nothing, even if the infimum is at infinity.

    Given any effects, hold the unsaturated predictors fixed and keep the others saturated.
    That polyhedron has a vertex, which solves a 0/1 system whose right side is at most
    ``_SATURATION``. Cramer's rule and Hadamard's bound on 0/1 determinants limit every row there.
    """
    determinant = (n_effects + 1) ** ((n_effects + 1) / 2) / 2**n_effects
    return float(_SATURATION * n_effects * determinant)


def _space(problem: kernels.Problem, n_patterns: int) -> kernels.Space:
    n_rows, n_effects = problem.rows.shape
    n_slots = problem.max_splits + 2
    return kernels.Space(
        target=np.empty(n_patterns),
        knots=np.empty((n_rows, kernels.MOST_KNOTS)),
        heights=np.empty((n_rows, kernels.MOST_KNOTS)),
        slopes=np.empty((n_rows, kernels.MOST_KNOTS + 1)),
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
        heap=np.arange(n_slots, dtype=np.int64),
    )

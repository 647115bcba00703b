"""First-order optimality of a point estimate, from the gradient of the objective.

Both measures assume a feasible estimate; `feasibility` checks that. They take a `gradient` in
place of the problem's own where that is a sum over several groups of people.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from . import autodiff
from .design import ParameterValues
from .item_models import Floats, ItemModel
from .least_squares import constrained_fit, nonnegative_fit, orthonormalise
from .membership import nearest_effects
from .problem import Problem

ACTIVE_WITHIN = 1e-8
# Keeps the search direction computable for probabilities far below any estimator's floor.
_SMALLEST_SLOPE = 1e-11
# Changes of the predictor to try along a curved link: enough to come in from p = 1e-26.
_PREDICTOR_MOVES = np.arange(0.25, 60, 0.25)
_STEP_FRACTIONS = np.append(0.5 ** np.arange(8), 0.0)


def _measure(
    problem: Problem,
    item_probabilities: pd.Series,
    class_proportions: pd.Series,
    for_item: Callable[[ItemModel, Floats, Floats, bool], Floats],
    for_classes: Callable[[Floats, Floats], Floats],
    gradient: ParameterValues | None,
) -> ParameterValues:
    design = problem.design
    probabilities, proportions = design.read_estimates(item_probabilities, class_proportions)
    gradient = gradient or autodiff.gradient(problem, item_probabilities, class_proportions)
    cell_slope = design.read_cells(gradient.items, "gradient")
    class_slope = design.read_classes(gradient.classes, "gradient")
    values = probabilities[design.representatives]
    slopes = design.sum_by_group(cell_slope) / problem.n
    by_group = np.concatenate(
        [
            for_item(item.model, values[item.groups], slopes[item.groups], problem.monotone)
            for item in design.items
        ]
    )
    by_class = for_classes(proportions, class_slope / problem.n)
    return design.label(by_group[design.group_of_cell], by_class)


def _active_rows(model: ItemModel, values: Floats, within: float) -> Floats:
    if not model.additive:
        return model.order_rows[model.order_rows @ values <= within]
    lower, higher, attribute = model.edges.T
    gains = np.zeros(model.n_attributes)
    np.maximum.at(gains, attribute, values[higher] - values[lower])
    return model.order_rows[gains <= within]


def _item_kkt(
    model: ItemModel, values: Floats, slope: Floats, monotone: bool, within: float
) -> Floats:
    variance = values * (1 - values)
    scaled = variance * slope
    active = _active_rows(model, values, within) if monotone else model.order_rows[:0]
    if not model.additive:
        return scaled + nonnegative_fit((active * variance).T, -scaled)
    # Whatever is normal to the model is absorbed by the multipliers of its equality constraints.
    basis, transform = orthonormalise((model.link.slope(values) / variance)[:, None] * model.matrix)
    tangent = basis.T @ scaled
    return basis @ (tangent + nonnegative_fit((active @ transform).T, -tangent))


def _class_kkt(proportions: Floats, slope: Floats) -> Floats:
    return proportions * (slope - proportions @ slope)


def kkt_residual(
    problem: Problem,
    item_probabilities: pd.Series,
    class_proportions: pd.Series,
    active_within: float = ACTIVE_WITHIN,
    gradient: ParameterValues | None = None,
) -> ParameterValues:
    """Give what the constraints' multipliers leave of the scaled gradient.

    For items this is p(1 - p)(g + multipliers) / N, with non-negative multipliers by NNLS on the
    monotone edges whose ends differ by at most `active_within`. For classes it is
    pi (g - pi . g) / N. The scaling vanishes at 0 and 1, where `projected_gradient` takes over.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]]))
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> kkt_residual(problem, items, classes).largest < 1e-12
    True
    """
    for_item = partial(_item_kkt, within=active_within)
    return _measure(problem, item_probabilities, class_proportions, for_item, _class_kkt, gradient)


def _additive_step(model: ItemModel, values: Floats, slope: Floats, monotone: bool) -> Floats:
    """Project on the linearised model, then follow that direction on the model itself.

    The point kept is the one nearest to p + g / N. Since it is a true member of the model, the
    linearisation cannot promise a move that the curved link does not allow.
    """
    link, matrix = model.link, model.matrix
    effects = nearest_effects(model, values, monotone)
    predictor = matrix @ effects
    start = link.probabilities(predictor)
    rate = np.maximum(link.slope(start), _SMALLEST_SLOPE)
    highest = link.highest if np.isfinite(link.highest) else predictor + (1 - start) / rate
    rows, limits = model.constraints(monotone, predictor - start / rate, highest)
    room = np.minimum(limits - rows @ effects, 0.0)
    direction = constrained_fit(rate[:, None] * matrix, slope, rows, room)
    if direction is None:
        return np.full_like(values, np.nan)
    move = matrix @ direction
    reach = np.abs(move).max()
    fractions = np.append(_STEP_FRACTIONS, _PREDICTOR_MOVES[reach > _PREDICTOR_MOVES] / reach)
    steps = link.probabilities(predictor + fractions[:, None] * move) - start
    return steps[np.argmax(steps @ slope - (steps**2).sum(axis=1) / 2)]


def _item_step(model: ItemModel, values: Floats, slope: Floats, monotone: bool) -> Floats:
    if model.additive:
        return _additive_step(model, values, slope, monotone)
    target = values + slope
    if monotone:
        # Moreau's decomposition; clipping an isotonic fit gives the bounded isotonic fit.
        target = target + nonnegative_fit(model.order_rows.T, -target)
    return np.clip(target, 0, 1) - values


def _class_step(proportions: Floats, slope: Floats) -> Floats:
    target = proportions + slope
    thresholds = (np.cumsum(np.sort(target)[::-1]) - 1) / np.arange(1, len(target) + 1)
    return np.maximum(target - thresholds.max(), 0) - proportions


def projected_gradient(
    problem: Problem,
    item_probabilities: pd.Series,
    class_proportions: pd.Series,
    gradient: ParameterValues | None = None,
) -> ParameterValues:
    """Give project(x + g / N) - x, the gradient step that the constraints allow.

    Unlike the KKT residual, it sees an estimate at 0 or 1 whose gradient points inward.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]]))
    >>> items, classes = pd.Series([1e-10, 0.5], problem.cells), pd.Series(0.5, problem.profiles)
    >>> projected_gradient(problem, items, classes).items.round(3).tolist()
    [0.667, 0.5]
    """
    return _measure(
        problem, item_probabilities, class_proportions, _item_step, _class_step, gradient
    )

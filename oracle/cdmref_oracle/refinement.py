"""Newton refinement of a conic solver's M-step, which also tests its accuracy.

An interior-point solver stops on the objective, so its probabilities are good only to about the
square root of its tolerance. A few Newton steps under the same constraints remove the rest.
"""

import numpy as np

from .item_models import IDENTITY, LOG, LOGIT, Floats, ItemModel
from .least_squares import constrained_fit

# Keeps the logarithms finite; it costs at most this much of the objective per unit of weight.
PROBABILITY_MARGIN = 1e-12
_MAX_STEPS = 60
_MAX_HALVINGS = 40
# Gives empty groups, which have no curvature, a direction.
_SMALLEST_CURVATURE = 1e-12
_ROUNDING = 1e-14
_SETTLED_GAIN = 1e-11
# The largest weight share times change of probability: 1e-7 for a group with a share of 1e-4.
_SETTLED_MOVE = 1e-11
_FEASIBLE_WITHIN = 1e-9
# Minus the second derivative, in the predictor, of right log p + wrong log(1 - p).
_CURVATURE = {
    IDENTITY: lambda p, right, wrong: right / p**2 + wrong / (1 - p) ** 2,
    LOGIT: lambda p, right, wrong: (right + wrong) * p * (1 - p),
    LOG: lambda p, right, wrong: wrong * p / (1 - p) ** 2,
}


def refine(
    model: ItemModel, shares: Floats, effects: Floats, monotone: bool
) -> tuple[Floats, bool]:
    """Give refined group probabilities, and whether a full Newton step no longer moves them."""
    link, matrix = model.link, model.matrix
    right, wrong = shares
    inner = link.forward(np.array([PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN]))
    bounds = np.array([link.lowest, link.highest])
    rows, limits = model.constraints(monotone, *np.where(np.isfinite(bounds), inner, bounds))

    def evaluate(point: Floats) -> tuple[Floats, float]:
        p = np.clip(link.probabilities(matrix @ point), PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)
        return p, right @ np.log(p) + wrong @ np.log1p(-p)

    effects = _pull_inside(model, effects, rows, limits)
    values, reached = evaluate(effects)
    for _ in range(_MAX_STEPS):
        slope = (right / values - wrong / (1 - values)) * link.slope(values)
        root = np.sqrt(_CURVATURE[link](values, right, wrong) + _SMALLEST_CURVATURE)
        room = np.minimum(limits - rows @ effects, 0.0)
        step = constrained_fit(root[:, None] * matrix, slope / root, rows, room)
        if step is None:
            break
        moved = (right + wrong) * np.abs(evaluate(effects + step)[0] - values)
        if slope @ matrix @ step < _SETTLED_GAIN and moved.max() < _SETTLED_MOVE:
            return values, bool((limits - rows @ effects <= _FEASIBLE_WITHIN).all())
        for _ in range(_MAX_HALVINGS):
            trial = _pull_inside(model, effects + step, rows, limits)
            trial_values, trial_reached = evaluate(trial)
            if trial_reached >= reached - _ROUNDING:
                effects, values, reached = trial, trial_values, trial_reached
                break
            step = step / 2
        else:
            break
    return values, False


def _pull_inside(model: ItemModel, effects: Floats, rows: Floats, limits: Floats) -> Floats:
    """Remove a solver's slight violations by moving towards a strictly feasible item."""
    excess = limits - rows @ effects
    violated = excess > 0
    if not violated.any():
        return effects
    share = model.patterns[model.representatives].mean(axis=1)
    low, high = model.link.forward(np.array([0.25, 0.75]))
    inside = np.linalg.lstsq(model.matrix, low + (high - low) * share)[0]
    fraction = (excess[violated] / (rows[violated] @ (inside - effects))).max()
    return effects + fraction * (inside - effects)

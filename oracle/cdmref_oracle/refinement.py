"""Newton refinement of a conic solver's M-step, which also tests its accuracy.

An interior-point solver stops on the objective, so its probabilities are good only to about the
square root of its tolerance. A few Newton steps under the same constraints remove the rest.
"""

import numpy as np

from .arrays import Floats
from .blocks import Block
from .least_squares import constrained_fit, shortest_solution
from .links import IDENTITY, LOG, LOGIT

# Keeps the logarithms finite; it costs at most this much of the objective per unit of weight.
PROBABILITY_MARGIN = 1e-12
_MAX_STEPS = 60
_MAX_HALVINGS = 40
# Gives empty latent groups, which have no curvature, a direction.
_SMALLEST_CURVATURE = 1e-12
_ROUNDING = 1e-14
_SETTLED_GAIN = 1e-11
# The largest weight share times change of probability: 1e-7 where the share is 1e-4.
_SETTLED_MOVE = 1e-11
_FEASIBLE_WITHIN = 1e-9
# Minus the second derivative, in the predictor, of right log p + wrong log(1 - p).
_CURVATURE = {
    IDENTITY: lambda p, right, wrong: right / p**2 + wrong / (1 - p) ** 2,
    LOGIT: lambda p, right, wrong: (right + wrong) * p * (1 - p),
    LOG: lambda p, right, wrong: wrong * p / (1 - p) ** 2,
}


def inner_constraints(block: Block, monotone: bool) -> tuple[Floats, Floats]:
    """The block's constraints, with any bound that the effects can reach moved just inside."""
    inner = block.link.forward(np.array([PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN]))
    bounds = np.array([block.link.lowest, block.link.highest])
    return block.constraints(monotone, *np.where(np.isfinite(bounds), inner, bounds))


def evaluate(block: Block, shares: Floats, effects: Floats) -> tuple[Floats, float]:
    """The probabilities, and right log p + wrong log(1 - p)."""
    p = np.clip(block.probabilities(effects), PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN)
    return p, shares[0] @ np.log(p) + shares[1] @ np.log1p(-p)


def derivatives(block: Block, shares: Floats, p: Floats) -> tuple[Floats, Floats]:
    """The slope of that sum in each predictor, and the root of its curvature."""
    right, wrong = shares
    slope = (right / p - wrong / (1 - p)) * block.link.slope(p)
    return slope, np.sqrt(_CURVATURE[block.link](p, right, wrong) + _SMALLEST_CURVATURE)


def refine(block: Block, shares: Floats, effects: Floats, monotone: bool) -> tuple[Floats, bool]:
    """Give refined probabilities, and whether a full Newton step no longer moves them."""
    rows, limits = inner_constraints(block, monotone)
    effects = pull_inside(effects, rows, limits)
    values, reached = evaluate(block, shares, effects)
    for _ in range(_MAX_STEPS):
        slope, root = derivatives(block, shares, values)
        room = np.minimum(limits - rows @ effects, 0.0)
        step = constrained_fit(root[:, None] * block.matrix, slope / root, rows, room)
        if step is None:
            break
        moved = shares.sum(axis=0) * np.abs(evaluate(block, shares, effects + step)[0] - values)
        if slope @ block.matrix @ step < _SETTLED_GAIN and moved.max() < _SETTLED_MOVE:
            return values, bool((limits - rows @ effects <= _FEASIBLE_WITHIN).all())
        for _ in range(_MAX_HALVINGS):
            trial = pull_inside(effects + step, rows, limits)
            trial_values, trial_reached = evaluate(block, shares, trial)
            if trial_reached >= reached - _ROUNDING:
                effects, values, reached = trial, trial_values, trial_reached
                break
            step = step / 2
        else:
            break
    return values, False


def pull_inside(effects: Floats, rows: Floats, limits: Floats) -> Floats:
    """Remove a solver's slight violations, by the shortest move that does."""
    move = shortest_solution(rows, limits - rows @ effects)
    return effects if move is None else effects + move

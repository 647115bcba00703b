"""Where the iteration starts."""

import numpy as np

from cdmref.arrays import Floats
from cdmref.estimation.solution import Start
from cdmref.model.model import Model

_ERROR_RATES = 0.02, 0.4
_ROUGH_CONCENTRATION = 0.5
_JUMP = 0.4, 0.8


def fixed_start(model: Model) -> Start:
    """P = 0.2 + 0.6 x the share of required attributes mastered, with uniform classes."""
    weights = np.ones(model.n_proportions)
    return _for_all(model, 0.2 + 0.6 * model.patterns.share_mastered, weights)


def random_start(model: Model, rng: np.random.Generator, rough: bool) -> Start:
    """Random guessing and slipping; a rough start also scatters the classes and middle patterns.

    Smooth starts reach good optima more often, and rough ones reach more of them.
    """
    guess, slip = rng.uniform(*_ERROR_RATES, (2, len(model.forms)))
    shares, weights = model.patterns.share_mastered, np.ones(model.n_proportions)
    if rough:
        shares = np.where(shares % 1 > 0, rng.random(len(shares)), shares)
        # Profiles that the test cannot tell apart start equal, and so stay equal.
        weights = rng.gamma(_ROUGH_CONCENTRATION, size=len(weights))
        weights = weights[model.class_of_profile]
    items = model.patterns.item
    return _for_all(model, guess[items] + (1 - guess - slip)[items] * shares, weights)


def nearby_start(model: Model, best: Start, rng: np.random.Generator, rough: bool) -> Start:
    """A jump from the best optimum so far, part of the way to a random start."""
    other, jump = random_start(model, rng, rough), rng.uniform(*_JUMP)
    return Start(
        best.right + jump * (other.right - best.right),
        best.proportions + jump * (other.proportions - best.proportions),
    )


def _for_all(model: Model, right: Floats, weights: Floats) -> Start:
    n_groups = len(model.groups)
    return Start(
        right[None].repeat(n_groups, 0), (weights / weights.sum())[None].repeat(n_groups, 0)
    )

"""The first pass of the E-step, for one draw after another."""

import math

import numpy as np
from numpy.typing import NDArray

from cdmref._engine import tiles
from cdmref._engine.compiling import kernel
from cdmref._engine.lanes import total
from cdmref._engine.layout import PROBABILITY_FLOOR, PROPORTION_FLOOR, Answers, Classes
from cdmref._engine.posterior import fill_joint, leave_logs, sum_of_tiles
from cdmref._engine.tiles import SAFE_LIKELIHOOD, Tiles
from cdmref.arrays import RIGHT, WRONG, Floats


@kernel
def fill_log_likelihoods(
    classes: Classes,
    answers: Answers,
    tiled: Tiles,
    right: NDArray[np.floating],
    proportions: NDArray[np.floating],
    buffer: Floats,
    table: Floats,
    carried: Floats,
    joint: Floats,
    result: Floats,
) -> bool:
    """Fill the pattern x draw ``result``. If a likelihood underflowed, a second call succeeds."""
    n_latent = right.shape[1]
    for draw in range(len(right)):
        for latent in range(n_latent):
            chance = min(max(right[draw, latent], PROBABILITY_FLOOR), 1 - PROBABILITY_FLOOR)
            buffer[RIGHT * n_latent + latent] = chance
            buffer[WRONG * n_latent + latent] = 1 - chance
        for profile in range(proportions.shape[1]):
            buffer[2 * n_latent + profile] = max(proportions[draw, profile], PROPORTION_FLOOR)
        tiles.choose(classes, tiled, buffer, False)
        fill_joint(classes, answers, tiled, 0, table, carried, joint)
        for pattern in range(len(result)):
            log_scale = leave_logs(joint[pattern]) if tiled.in_logs[0] else 0.0
            likelihood = total(sum_of_tiles(joint[pattern]))
            if likelihood < SAFE_LIKELIHOOD:
                tiled.in_logs[0] = True
                return False
            result[pattern, draw] = log_scale + math.log(likelihood)
    return True

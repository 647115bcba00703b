"""Each pattern's posterior over the profiles."""

import math

from cdmref._engine import products, tiles
from cdmref._engine.compiling import kernel
from cdmref._engine.lanes import LANES, store
from cdmref._engine.layout import Answers, Classes
from cdmref._engine.linear import largest_of, sum_of
from cdmref._engine.tiles import SAFE_LIKELIHOOD, Tiles
from cdmref.arrays import Flags, Floats, Integers


@kernel
def fill_posteriors(
    classes: Classes,
    answers: Answers,
    tiled: Tiles,
    probabilities: Floats,
    shares: Floats,
    table: Floats,
    carried: Floats,
    joint: Floats,
    result: Floats,
) -> bool:
    """Fill the pattern x profile ``result``, by way of the pattern x lane ``joint``.

    ``shares`` is group x profile: its part of its class. Returns ``False`` if a likelihood
    underflowed; a second call then succeeds.
    """
    in_logs, width = tiled.in_logs[0], joint.shape[1]
    tiles.choose(classes, tiled, probabilities, False)
    for tile in range(tiled.n_tiles[0]):
        first, last = tiles.patterns_of(answers, tiled, tile, 0, len(result))
        if first < last:
            tiles.prepare(classes, answers, tiled, tile, first, last, table, carried)
        rows, start = products.rows_of(answers, 0, first), first * width + tile * LANES % width
        for pattern in range(last - first):
            store(
                joint, start + pattern * width, tiles.joint(rows, table, carried, pattern, in_logs)
            )
    for group in range(len(shares)):
        for pattern in range(answers.group_starts[group], answers.group_starts[group + 1]):
            by_class, by_profile, share = joint[pattern], result[pattern], shares[group]
            if in_logs:
                largest = largest_of(by_class)
                for lane in range(width):
                    by_class[lane] = math.exp(by_class[lane] - largest)
            likelihood = sum_of(by_class)
            if likelihood < SAFE_LIKELIHOOD:
                tiled.in_logs[0] = True
                return False
            scale = 1.0 / likelihood
            for profile in range(len(by_profile)):
                by_profile[profile] = by_class[classes.of_profile[profile]] * scale * share[profile]
    return True


@kernel
def find_modes(posteriors: Floats, resolution: float, chosen: Integers, tied: Flags) -> None:
    """Each pattern's first profile that is most probable, and whether another one is too."""
    for pattern in range(len(posteriors)):
        posterior, n_modes = posteriors[pattern], 0
        largest = largest_of(posterior)
        for profile in range(len(posterior)):
            if posterior[profile] >= largest * (1.0 - resolution):
                chosen[pattern] = chosen[pattern] if n_modes else profile
                n_modes += 1
        tied[pattern] = n_modes > 1

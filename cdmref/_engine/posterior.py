"""Each pattern's posterior over the profiles."""

import math

from cdmref._engine import products, tiles
from cdmref._engine.compiling import inlined, kernel, subroutine
from cdmref._engine.lanes import LANES, Lanes, add, load, multiply, repeat, store, total
from cdmref._engine.layout import Answers, Classes
from cdmref._engine.linear import largest_of
from cdmref._engine.tiles import SAFE_LIKELIHOOD, Tiles
from cdmref.arrays import Flags, Floats, Integers


@kernel
def fill_posteriors(
    classes: Classes,
    answers: Answers,
    tiled: Tiles,
    draws: Floats,
    table: Floats,
    carried: Floats,
    joint: Floats,
    sums: Floats,
    result: Floats,
) -> bool:
    """Fill the pattern x profile ``result`` with the mean over the rows of ``draws``.

    ``joint`` and ``sums`` are pattern x lane. Returns ``False`` if a likelihood underflowed; a
    second call then succeeds.
    """
    n_profiles, last = result.shape[1], len(draws) - 1
    # How a class is shared among its profiles differs between draws. Else classes can be summed.
    is_merged = len(tiled.class_weights) < len(classes.of_profile)
    for draw in range(len(draws)):
        tiles.choose(classes, tiled, draws[draw], False)
        fill_joint(classes, answers, tiled, 0, table, carried, joint)
        for group in range(classes.n_groups):
            proportions = draws[draw][len(tiled.factors) + group * n_profiles :]
            weights = tiled.class_weights[group * len(tiled.class_weights) // classes.n_groups :]
            for pattern in range(answers.group_starts[group], answers.group_starts[group + 1]):
                by_class, by_profile, so_far = joint[pattern], result[pattern], sums[pattern]
                if tiled.in_logs[0]:
                    leave_logs(by_class)
                likelihood = total(sum_of_tiles(by_class))
                if likelihood < SAFE_LIKELIHOOD:
                    tiled.in_logs[0] = True
                    return False
                scale = 1.0 / (likelihood * len(draws))
                if is_merged:
                    for profile in range(n_profiles):
                        merged = classes.of_profile[profile]
                        share = by_class[merged] * scale * (proportions[profile] / weights[merged])
                        by_profile[profile] = share + by_profile[profile] if draw else share
                    continue
                for lane in range(0, len(by_class), LANES):
                    shares = multiply(load(by_class, lane), repeat(scale))
                    store(so_far, lane, add(shares, load(so_far, lane)) if draw else shares)
                for profile in range(n_profiles if draw == last else 0):
                    by_profile[profile] = so_far[classes.of_profile[profile]]
    return True


@inlined
def sum_of_tiles(by_class: Floats) -> Lanes:
    """By lane."""
    sums = load(by_class, 0)
    for lane in range(LANES, len(by_class), LANES):
        sums = add(sums, load(by_class, lane))
    return sums


@subroutine
def fill_joint(
    classes: Classes,
    answers: Answers,
    tiled: Tiles,
    start: int,
    table: Floats,
    carried: Floats,
    joint: Floats,
) -> None:
    """Pattern x lane of its group: class weight x likelihood, from the pattern ``start`` on."""
    in_logs, width = tiled.in_logs[0], joint.shape[1]
    for tile in range(tiled.n_tiles[0]):
        first, last = tiles.patterns_of(answers, tiled, tile, start, start + len(joint))
        if first < last:
            tiles.prepare(classes, answers, tiled, tile, first, last, table, carried)
        rows = products.rows_of(answers, 0, first)
        offset = (first - start) * width + tile * LANES % width
        if in_logs:
            for pattern in range(last - first):
                store(
                    joint,
                    offset + pattern * width,
                    tiles.joint(rows, table, carried, pattern, True),
                )
        else:
            for pattern in range(last - first):
                store(
                    joint,
                    offset + pattern * width,
                    tiles.joint(rows, table, carried, pattern, False),
                )


@subroutine
def leave_logs(by_class: Floats) -> float:
    """Turn logarithms into values, over the largest; return its logarithm."""
    largest = largest_of(by_class)
    for lane in range(len(by_class)):
        by_class[lane] = math.exp(by_class[lane] - largest)
    return largest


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

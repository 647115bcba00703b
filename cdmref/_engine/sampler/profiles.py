"""Drawing everyone's latent class, and counting the answers in each latent group."""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine import tiles
from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.lanes import (
    LANES,
    add,
    count_below,
    load,
    multiply,
    repeat,
    running_sums,
    store,
)
from cdmref._engine.layout import Answers, Classes
from cdmref._engine.posterior import fill_joint, leave_logs, sum_of_tiles
from cdmref._engine.sampler.variates import Stream, binomial, uniform
from cdmref._engine.tiles import SAFE_LIKELIHOOD, Tiles
from cdmref.arrays import MISSING, RIGHT, Codes, Floats, Integers

_FEWEST_CELLS, _MOST_CELLS, _ENOUGH_PATTERNS = 2**16, 2**21, 2048
_ONE_BY_ONE = 48  # more people with one response pattern are shared out by binomial draws
_SAFE_PRODUCT = 1e-100
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8), bitorder="little").astype(float)


class People(NamedTuple):
    """Those behind each response pattern."""

    copies: Integers
    weights: Floats  # of each copy
    bits: Codes  # response pattern x byte: the right answers, and then any missing ones


class ProfileSpace(NamedTuple):
    """One chain's arrays."""

    tiles: Tiles
    table: Floats
    carried: Floats
    joint: Floats  # response pattern x lane, for one stretch of them
    by_lane: Floats
    drawn: Integers
    sums: Floats  # class x bit
    sizes: Floats  # by class


def new_people(patterns: Codes, copies: Integers, weights: Floats) -> People:
    """From item x response pattern codes."""
    kinds = (RIGHT, MISSING) if patterns.max() == MISSING else (RIGHT,)
    bits = [np.packbits(patterns == kind, axis=0, bitorder="little") for kind in kinds]
    return People(copies, weights, np.ascontiguousarray(np.vstack(bits).T))


def profile_space(classes: Classes, answers: Answers, people: People) -> ProfileSpace:
    """Allocate what the draw needs."""
    n_classes = len(classes.latent_groups)
    width = -(-n_classes // classes.n_groups // LANES) * LANES
    cells = min(max(_ENOUGH_PATTERNS * width, _FEWEST_CELLS), _MOST_CELLS)
    return ProfileSpace(
        tiles.new_tiles(classes, answers),
        tiles.new_tables(answers, 1)[0],
        tiles.new_carried(answers, 1)[0],
        np.empty((min(max(cells // width, 1), len(people.copies)), width)),
        np.zeros(1 + LANES),
        np.empty(len(people.copies), np.int64),
        np.empty((n_classes, LANES * people.bits.shape[1])),
        np.empty(n_classes),
    )


@subroutine
def draw_profiles(
    classes: Classes,
    answers: Answers,
    people: People,
    space: ProfileSpace,
    stream: Stream,
    probabilities: Floats,
    counts: Floats,
) -> float:
    """Fill ``counts`` (answer x latent group) and ``space.sizes``; return the log-likelihood."""
    while True:
        tiles.choose(classes, space.tiles, probabilities, False)
        space.sums[:] = 0.0
        space.sizes[:] = 0.0
        loglik, n_classes = 0.0, len(space.sizes) // classes.n_groups
        for group in range(classes.n_groups):
            first, end = answers.group_starts[group], answers.group_starts[group + 1]
            for start in range(first, end, len(space.joint)):
                joint = space.joint[: end - start]
                fill_joint(classes, answers, space.tiles, start, space.table, space.carried, joint)
                loglik += _draw_stretch(people, space, stream, start, joint, group, n_classes)
        if not math.isnan(loglik) or space.tiles.in_logs[0]:
            _count_answers(classes, space, counts)
            return loglik
        space.tiles.in_logs[0] = True


@subroutine
def _draw_stretch(
    people: People,
    space: ProfileSpace,
    stream: Stream,
    first: int,
    joint: Floats,
    group: int,
    n_classes: int,
) -> float:
    """The log-likelihood of some response patterns, which is NaN if it underflowed.

    Each pattern's first person is drawn before anyone is counted, so that no draw waits for a sum.
    """
    loglik, product, by_lane, in_logs = 0.0, 1.0, space.by_lane, space.tiles.in_logs[0]
    first_class, last = group * n_classes, n_classes - 1
    copies, weights, bits = people.copies[first:], people.weights[first:], people.bits[first:]
    for row in range(len(joint)):
        chances, weight = joint[row], copies[row] * weights[row]
        if in_logs:
            loglik += weight * leave_logs(chances)
        space.drawn[row], likelihood = _choose(chances, by_lane, last, uniform(stream))
        if not likelihood >= SAFE_LIKELIHOOD:
            return math.nan
        if weight != 1.0:
            loglik += weight * math.log(likelihood)
        else:
            product *= likelihood
        if not _SAFE_PRODUCT < product < 1 / _SAFE_PRODUCT:
            loglik, product = loglik + math.log(product), 1.0
    for row in range(len(joint)):
        chances, left = joint[row], copies[row] - 1
        if left >= 0:
            _add(bits[row], space, first_class + space.drawn[row], weights[row])
        if left > _ONE_BY_ONE:
            _share_out(bits[row], space, stream, chances, first_class, left, weights[row])
            continue
        for _ in range(left):
            drawn = _choose(chances, by_lane, last, uniform(stream))[0]
            _add(bits[row], space, first_class + drawn, weights[row])
    return loglik + math.log(product)


@inlined
def _choose(chances: Floats, by_lane: Floats, last: int, share: float) -> tuple[int, float]:
    """The class at which the running total passes this share of the whole; and the whole.

    First its lane is found, and then its tile. ``by_lane`` is scratch that begins with a zero.
    """
    running = running_sums(sum_of_tiles(chances))
    store(by_lane, 1, running)
    whole = by_lane[LANES]
    chosen = lane = min(count_below(running, repeat(share * whole)), LANES - 1)
    left = share * whole - by_lane[np.uint64(lane)]
    for tile in range(0, len(chances) - LANES, LANES):
        left -= chances[np.uint64(tile + lane)]
        chosen += LANES * (left > 0.0)
    return min(chosen, last), whole  # rounding could run into the lanes that fill the last tile


@subroutine
def _share_out(
    bits: Codes,
    space: ProfileSpace,
    stream: Stream,
    chances: Floats,
    first_class: int,
    copies: int,
    weight: float,
) -> None:
    """A multinomial draw, as a binomial one for each class from the last."""
    for drawn in range(len(chances) - 1):
        chances[drawn + 1] += chances[drawn]
    for drawn in range(len(chances) - 1, -1, -1):
        earlier = binomial(stream, copies, chances[drawn - 1] / chances[drawn]) if drawn else 0
        if earlier < copies:
            _add(bits, space, first_class + drawn, weight * (copies - earlier))
        if earlier == 0:
            return
        copies = earlier


@inlined
def _add(bits: Codes, space: ProfileSpace, drawn: int, weight: float) -> None:
    sums, weights = space.sums[np.uint64(drawn)], repeat(weight)
    space.sizes[np.uint64(drawn)] += weight
    for byte in range(len(bits)):
        ones = multiply(load(_BITS, LANES * np.int64(bits[byte])), weights)
        store(sums, LANES * byte, add(load(sums, LANES * byte), ones))


@inlined
def _count_answers(classes: Classes, space: ProfileSpace, counts: Floats) -> None:
    n_items = classes.latent_groups.shape[1]
    first_missing = -(-n_items // LANES) * LANES
    counts[:] = 0.0
    wrong, right = counts[0], counts[1]
    for drawn in range(len(space.sizes)):
        size = space.sizes[drawn]
        if size > 0.0:
            latent_groups, sums = classes.latent_groups[drawn], space.sums[drawn]
            for item in range(n_items):
                missing = sums[first_missing + item] if len(sums) > first_missing else 0.0
                right[latent_groups[item]] += sums[item]
                wrong[latent_groups[item]] += max(size - missing - sums[item], 0.0)

"""The classes that an E-step visits, ``LANES`` at a time, and the joint probabilities on a tile."""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine import products
from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.lanes import LANES, Lanes, load, store
from cdmref._engine.layout import ONES, PROPORTION_FLOOR, WEIGHTS, Answers, Classes
from cdmref.arrays import Flags, Floats, Indices, Integers

# No factor exceeds one, so a likelihood above this has lost nothing to underflow. Below it, as on
# tests of several hundred items, the tables hold logarithms instead.
SAFE_LIKELIHOOD = 1e-200


class Tiles(NamedTuple):
    """What ``choose`` lays out. A group's last tile is filled up with lanes of no weight."""

    factors: Floats  # of each answer in each latent group
    class_weights: Floats
    visited: Flags  # by class
    classes: Indices  # by lane
    weights: Floats
    groups: Integers  # by tile
    n_tiles: Integers
    skipped_any: Flags
    in_logs: Flags


def new_tiles(classes: Classes, answers: Answers) -> Tiles:
    """Allocate tiles for all classes."""
    n_classes = len(classes.latent_groups)
    n_lanes = n_classes + classes.n_groups * LANES
    return Tiles(
        np.empty(answers.n_categories * classes.n_latent),
        np.empty(n_classes), np.empty(n_classes, np.bool_),
        np.empty(n_lanes, np.uint32), np.empty(n_lanes), np.empty(n_lanes // LANES, np.int64),
        np.zeros(1, np.int64), np.zeros(1, np.bool_), np.zeros(1, np.bool_),
    )  # fmt: skip


def new_tables(answers: Answers, count: int) -> Floats:
    """Allocate tables, with one row to a cache line."""
    size = answers.first_product + LANES * int(np.diff(answers.first_node).max())
    memory = np.empty(count * size + LANES)
    start = -memory.ctypes.data // 8 % LANES
    return memory[start : start + count * size].reshape(count, size)


def new_carried(answers: Answers, count: int) -> Floats:
    """Allocate arrays for one tile's likelihoods, if there are segments to carry them between."""
    return np.empty((count, len(answers.weights) * LANES * (len(answers.widths) > 1)))


@subroutine
def choose(classes: Classes, tiles: Tiles, probabilities: Floats, skip_empty: bool) -> None:
    """Put the classes into tiles, perhaps without those whose proportions are on the floor."""
    in_logs, n_answers = tiles.in_logs[0], len(tiles.factors)
    for index in range(n_answers):
        tiles.factors[index] = math.log(probabilities[index]) if in_logs else probabilities[index]
    tiles.class_weights[:] = 0.0
    tiles.visited[:] = not skip_empty
    proportions = probabilities[n_answers:]
    for profile in range(len(proportions)):
        latent_class = classes.of_profile[profile]
        tiles.class_weights[latent_class] += proportions[profile]
        tiles.visited[latent_class] |= proportions[profile] > PROPORTION_FLOOR
    n_classes, lane = len(tiles.visited) // classes.n_groups, 0
    tiles.skipped_any[0] = False
    for group in range(classes.n_groups):
        for latent_class in range(group * n_classes, (group + 1) * n_classes):
            if tiles.visited[latent_class]:
                weight = tiles.class_weights[latent_class]
                tiles.weights[lane] = math.log(weight) if in_logs else weight
                tiles.classes[lane], tiles.groups[lane // LANES] = latent_class, group
                lane += 1
            else:
                tiles.skipped_any[0] = True
        while lane % LANES:
            tiles.weights[lane] = -math.inf if in_logs else 0.0
            tiles.classes[lane] = tiles.classes[lane - 1]
            lane += 1
    tiles.n_tiles[0] = lane // LANES


@inlined
def patterns_of(
    answers: Answers, tiles: Tiles, tile: int, first: int, last: int
) -> tuple[int, int]:
    """The part of a stretch of patterns that is in the tile's group."""
    group = tiles.groups[tile]
    first = max(first, answers.group_starts[group])
    return first, max(first, min(last, answers.group_starts[group + 1]))


@subroutine
def prepare(
    classes: Classes,
    answers: Answers,
    tiles: Tiles,
    tile: int,
    first: int,
    last: int,
    table: Floats,
    carried: Floats,
) -> None:
    """Leave the first segment in ``table``, and the likelihoods on the others in ``carried``."""
    in_logs, tile_classes = tiles.in_logs[0], tiles.classes[tile * LANES :]
    store(table, WEIGHTS, load(tiles.weights, tile * LANES))
    carried[: (last - first) * LANES] = 0.0 if in_logs else 1.0
    for segment in range(len(answers.widths) - 1, -1, -1):
        products.build(classes, answers, segment, tile_classes, tiles.factors, table, in_logs)
        rows = products.rows_of(answers, segment, first)
        if segment and in_logs:
            _carry(rows, table, last - first, carried, True)
        elif segment:
            _carry(rows, table, last - first, carried, False)


@inlined
def _carry(rows: products.Rows, table: Floats, count: int, carried: Floats, in_logs: bool) -> None:
    for pattern in range(count):
        if products.row(rows, pattern, 0) != ONES:
            store(carried, pattern * LANES, joint(rows, table, carried, pattern, in_logs))


@inlined
def joint(
    rows: products.Rows, table: Floats, carried: Floats, pattern: int, in_logs: bool
) -> Lanes:
    """Class weight x likelihood after ``prepare``. With one segment, ``carried`` is empty."""
    product = products.look_up(rows, table, pattern, in_logs)
    if len(carried):
        return products.combine(product, load(carried, pattern * LANES), in_logs)
    return product

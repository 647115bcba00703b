"""What a search works on, and the links."""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined
from cdmref.arrays import Floats, Integers
from cdmref.model.links import LOGIT_CODE

# Predictors that differ by less than this are taken as equal.
RESOLUTION = 1e-9
# Two ends, the two ends of the convex stretch, and two crossings of its three tangents.
MOST_KNOTS = 6
LOW, HIGH, PRICE = 0, 1, 2


class Region(NamedTuple):
    """What all items of a batch share. ``low`` and ``high`` are the first node."""

    rows: Floats
    steps: Integers
    low: Floats
    high: Floats
    link: int
    tolerance: float
    max_splits: int


class Space(NamedTuple):
    """Working memory for one search at a time."""

    target: Floats  # by pattern
    knots: Floats  # row x knot
    heights: Floats
    slopes: Floats  # slopes[row, knot] leads up to that knot
    n_knots: Integers
    knot: Integers  # the knot that each row's price selects
    tableau: Floats  # each row as a combination of the basic rows
    basis: Integers
    predictors: Floats  # by row: the relaxation's solution
    effects: Floats
    trial: Floats  # a node for local descent or the paired bound
    centre: Floats  # its effects
    solution: Floats  # the predictors that solved the node being split
    signs: Floats  # by pattern: of target - probability there, or 0 once paired
    charges: Floats  # effect x (LOW, HIGH): the cost that pairs have moved to it
    nodes: Floats  # slot x (LOW, HIGH, PRICE) x row
    bounds: Floats  # by slot
    heap: Integers  # open slots by least bound, and then the free slots
    state: Floats  # of a search that is under way


@inlined
def probability_of(link: int, predictor: float) -> float:
    """The inverse link."""
    return 1 / (1 + math.exp(-predictor)) if link == LOGIT_CODE else math.exp(predictor)


@inlined
def predictor_of(link: int, probability: float) -> float:
    """The link."""
    return np.log(probability / (1 - probability) if link == LOGIT_CODE else probability)


@inlined
def slope_at(link: int, probability: float) -> float:
    """The inverse link's derivative."""
    return probability * (1 - probability) if link == LOGIT_CODE else probability

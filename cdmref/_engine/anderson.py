"""Anderson acceleration of a fixed-point iteration.

The next point combines the latest images so as to make the same combination of their residuals
smallest. Near a saddle that would lead back to the saddle, against the residual; the last step
is then repeated instead, which gathers speed along the way out. On a curved ridge every full jump
may overshoot, so jumps that fail again and again are shortened.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.linear import dot, solve_in_place
from cdmref.arrays import Floats, Integers

_DEPTH = 10
_RIDGE = 1e-10  # relative; the stored residuals become collinear near convergence
_LEAST_PROGRESS = 0.1  # along the residual, as a share of a plain step; less could stall for good
_FAILURES_TOLERATED = 2
_REACH_FACTOR = 4.0


class History(NamedTuple):
    """The latest image and residual, and a ring of their differences."""

    image: Floats
    residual: Floats
    image_steps: Floats
    residual_steps: Floats
    gram: Floats
    system: Floats
    length: Integers  # steps stored since the last restart
    reach: Floats  # in plain steps: the longest jump allowed, and the last one made
    failures: Integers  # in a row


def new_history(size: int) -> History:
    """Allocate a history for vectors of this size."""
    image, residual = np.zeros((2, size))
    image_steps, residual_steps = np.empty((2, _DEPTH, size))
    gram, system = np.empty((2, _DEPTH, _DEPTH + 1))
    return History(
        image,
        residual,
        image_steps,
        residual_steps,
        gram,
        system,
        np.zeros(1, np.int64),
        np.zeros(2),
        np.zeros(1, np.int64),
    )


def forget_failures(history: History) -> None:
    """Ready a history for a new run."""
    history.reach[:], history.failures[:] = math.inf, 0


@subroutine
def remember(history: History, point: Floats, image: Floats) -> None:
    """Record that the iteration maps ``point`` to ``image``."""
    newest = history.length[0] % _DEPTH
    image_step, residual_step = history.image_steps[newest], history.residual_steps[newest]
    for index in range(len(point)):
        image_step[index] = image[index] - history.image[index]
        history.image[index] = image[index]
    for index in range(len(point)):
        residual = image[index] - point[index]
        residual_step[index] = residual - history.residual[index]
        history.residual[index] = residual
    history.length[0] += 1
    for other in range(min(history.length[0], _DEPTH)):
        product = dot(residual_step, history.residual_steps[other])
        history.gram[newest, other] = history.gram[other, newest] = product


@subroutine
def extrapolate(history: History, point: Floats) -> None:
    """Fill ``point`` with the next point to try. Needs at least one stored step."""
    depth, system = min(history.length[0], _DEPTH), history.system
    for row in range(depth):
        for column in range(depth):
            system[row, column] = history.gram[row, column]
        system[row, row] *= 1.0 + _RIDGE
        system[row, depth] = dot(history.residual_steps[row], history.residual)
    solve_in_place(system, depth)
    point[:] = 0.0
    for row in range(depth):
        weight, step = system[row, depth], history.image_steps[row]
        for index in range(len(point)):
            point[index] -= weight * step[index]
    # A singular system gives NaN, which fails this test too.
    plain_progress = dot(history.residual, history.residual)
    forward = dot(point, history.residual) + plain_progress > _LEAST_PROGRESS * plain_progress
    jump = point if forward else history.image_steps[(history.length[0] - 1) % _DEPTH]
    length = math.sqrt(dot(jump, jump) / plain_progress)
    share = history.reach[0] / length if length > history.reach[0] else 1.0
    history.reach[1] = share * length
    for index in range(len(point)):
        point[index] = history.image[index] + share * jump[index]


@inlined
def judge_jump(history: History, kept: bool) -> None:
    """Adapt the reach to whether the last jump was kept."""
    history.failures[0] = 0 if kept else history.failures[0] + 1
    if kept:
        history.reach[0] *= _REACH_FACTOR
    elif history.failures[0] > _FAILURES_TOLERATED:
        history.reach[0] = max(history.reach[1] / _REACH_FACTOR, 1.0)

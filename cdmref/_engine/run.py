"""The state of one run from one start, and the settings that govern it."""

import math
from typing import Any, NamedTuple

import numpy as np

from cdmref._engine import anderson
from cdmref.arrays import Floats

ALL_PROBABILITIES, ITEM_PROBABILITIES, OBJECTIVE = range(3)
# The kinds of step. A probe is a plain update that is made only to be judged.
NONE, START, PLAIN, PROBE, JUMP, LIFTED, FINISHED = range(7)

_FIRST_LIFT = 0.1  # people, for each unit of gradient
_STATUS = np.dtype(
    [
        ("objective", float),  # of the estimates that were last kept
        ("loglik", float),
        ("gain", float),
        ("updates", int),
        ("converged", bool),
        ("step", int),  # the kind of step that is under way, and the kind before it
        ("last_step", int),
        ("trial_loglik", float),
        ("trial_log_prior", float),
        ("lift", float),
        ("skipped", int),  # kept updates in a row whose E-step skipped empty classes
        ("visited", bool),  # whether the last one ended such a row
        ("ending", bool),  # whether no class may be skipped any more
        ("choice", int),  # of classes, for the trial's E-step
    ],
    align=True,
)


class Settings(NamedTuple):
    """When to stop, and whether to accelerate."""

    n_latent: int
    n_answers: int  # the entries of a buffer that come before the profiles
    tolerance: float
    max_updates: int
    criterion: int
    accelerate: bool


class Run(NamedTuple):
    """The estimates that were last kept, and the trial that may replace them."""

    status: Any  # one record
    estimates: Floats
    source: Floats  # the counts that gave the estimates
    counts: Floats  # the counts expected under the estimates
    trial_estimates: Floats
    trial_source: Floats
    trial_counts: Floats
    history: anderson.History


def new_run(size: int) -> Run:
    """Allocate a run on buffers of this size; ``begin`` starts it, as often as needed."""
    return Run._make([np.zeros(1, _STATUS), *np.zeros((6, size)), anderson.new_history(size)])


_AT_START = np.zeros(1, _STATUS)
_AT_START[["updates", "objective", "lift"]] = -1, -math.inf, _FIRST_LIFT


def begin(run: Run, start: Floats) -> None:
    """Make ``start`` the first trial's source."""
    run.trial_source[:], run.trial_counts[:], run.status[:] = start, 0.0, _AT_START
    anderson.forget_failures(run.history)

"""The EM algorithm, for any method, structure and E-step.

``methods.py`` has the M-steps, and ``e_step.py`` the E-step. Equation numbers are as there.
"""

from typing import NamedTuple

import numpy as np

from cdmref.arrays import Floats
from cdmref.estimation.e_step import EStep
from cdmref.estimation.method import Method, Point
from cdmref.estimation.pace import Pace
from cdmref.model.model import Model
from cdmref.model.tables import PROPORTION_FLOOR, Counts, Params, Tables


class State(NamedTuple):
    """Estimates, the counts expected under them, and the two terms of their objective."""

    params: Params
    counts: Counts
    loglik: float
    log_prior: float


def iterate(
    model: Model, method: Method, e_step: EStep, n: float, state: State, pace: Pace
) -> State:
    """Alternate the two steps on a sample of ``n`` people, until the estimates stop moving.

    Without acceleration ``pace.counts()`` are always ``state.counts``, and every trial is kept.
    """
    while pace.goes_on():
        params = method.update(model, pace.counts(), state.params)  # the M-step
        while pace.revises(params):  # the stopping rule judges it, and may ask for other counts
            params = method.update(model, pace.counts(), state.params)
        if pace.has_finished():
            break
        counts, loglik = e_step(params.factors)  # (3) to (5)
        trial = State(params, counts, loglik, method.log_prior(Point(model, params, n)))
        if pace.keeps(*trial[1:]):
            state = trial
    return state


def first_state(
    model: Model, e_step: EStep, start: Tables, structure: Floats, monotone: bool
) -> State:
    """Start from the probabilities nearest to ``start`` that the item models allow.

    The structure is not imposed yet: from uniform classes a higher-order one would have slopes of
    zero, and keep them.
    """
    effects, right = model.fit_items(start.right, np.ones(model.n_latent), monotone=monotone)
    shares = start.classes / start.classes.sum(axis=1, keepdims=True)
    params = Params(effects, structure, Tables.binary(right, shares.clip(PROPORTION_FLOOR)))
    return State(params, *e_step(params.factors), 0.0)

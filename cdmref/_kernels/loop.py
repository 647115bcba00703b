"""The one loop of every estimator: counts -> M-step -> E-step -> counts.

Acceleration extrapolates the square roots of the expected counts, where distance is the
complete-data information metric. Whatever the counts, the M-step turns them into estimates that
obey the model and its constraints, so every point tried is feasible. It is kept only if the
objective did not fall.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._kernels import anderson, estep, mstep
from cdmref._kernels.compiling import inlined, kernel, subroutine
from cdmref._kernels.layout import EMPTY_CELL, Answers, Design, Floats, Objective

ALL_PROBABILITIES, ITEM_PROBABILITIES, OBJECTIVE = 0, 1, 2

# Entries of ``Run.status``.
VALUE, LOGLIK, UPDATES, CONVERGED, _GAIN, _LIFT = range(6)

_ROUNDING = 2e-14  # of the objective, relative
_LAST_DIGITS = 1e-15  # of a probability near one
_STEEPEST_DROP = 0.1  # an extrapolated root keeps at least this share of its plain value
_GRADIENT_TOLERANCE = 100.0  # for each person, as a multiple of the tolerance
_FIRST_LIFT = 0.1  # people, for each unit of gradient


class Settings(NamedTuple):
    """When to stop, and whether to accelerate."""

    tolerance: float
    max_updates: int
    criterion: int
    accelerate: bool


class Run(NamedTuple):
    """One run's state, and the scratch arrays that it works in."""

    status: Floats
    estimates: Floats
    source: Floats  # the counts that gave the estimates
    counts: Floats  # the counts expected under the estimates
    trial_estimates: Floats
    trial_source: Floats
    trial_counts: Floats
    factors: Floats
    history: anderson.History
    expecting: estep.EStepSpace
    maximising: mstep.MStepSpace


def new_run(design: Design, answers: Answers) -> Run:
    """Allocate a run; ``begin`` starts it, as often as needed."""
    size = 2 * design.first_cell[-1] + len(design.class_of_profile)
    estimates, source, counts, trial, trial_source, trial_counts, factors = np.empty((7, size))
    return Run(
        np.empty(_LIFT + 1), estimates, source, counts, trial, trial_source, trial_counts, factors,
        anderson.new_history(size), estep.estep_space(design, answers), mstep.mstep_space(design),
    )  # fmt: skip


@kernel
def begin(design: Design, answers: Answers, objective: Objective, run: Run, start: Floats) -> None:
    """Start from the probabilities nearest to ``start`` that the item models allow.

    They are the maximum-likelihood estimates from ``start`` taken as counts. The structure is not
    imposed yet: from uniform classes a higher-order one would have slopes of zero, and keep them.
    """
    run.trial_counts[:] = 0.0
    no_prior = Objective(run.trial_counts, False, False, objective.monotone, False)
    mstep.reset(design, run.maximising)
    mstep.maximise(design, no_prior, run.maximising, start, run.estimates, run.factors)
    run.expecting.in_logs[0] = False
    run.status[:] = 0.0
    run.status[LOGLIK] = estep.expect(design, answers, run.expecting, run.factors, run.counts)
    comparable = not (objective.has_prior or objective.structured)
    run.status[VALUE] = run.status[LOGLIK] if comparable else -math.inf
    run.status[_GAIN], run.status[_LIFT] = math.inf, _FIRST_LIFT
    for index in range(len(start)):
        run.history.image[index], run.history.residual[index] = math.sqrt(run.counts[index]), 0.0
    run.history.length[0] = 0


@kernel
def iterate(
    design: Design,
    answers: Answers,
    objective: Objective,
    settings: Settings,
    run: Run,
    trace: Floats,
) -> int:
    """Update until the run ends or ``trace`` is full of objectives; return the updates made."""
    status = run.status
    for made in range(len(trace)):
        if status[CONVERGED] or status[UPDATES] >= settings.max_updates:
            return made
        _update(design, answers, objective, settings, run)
        status[UPDATES] += 1
        trace[made] = status[VALUE]
    return len(trace)


@inlined
def _update(
    design: Design, answers: Answers, objective: Objective, settings: Settings, run: Run
) -> None:
    status, n_cells = run.status, design.first_cell[-1]
    plain = not settings.accelerate or run.history.length[0] == 0
    if settings.criterion == OBJECTIVE and status[_GAIN] < settings.tolerance:
        plain = True
    lifted, penalty = False, 0.0
    if plain or _may_have_converged(n_cells, settings, run):
        _copy(run.counts, run.trial_source)
        penalty = _maximise(design, objective, run)
        if status[UPDATES] > 0 or not objective.variational:  # a start is no variational state
            status[CONVERGED], lifted = _judge(n_cells, objective, settings, run)
        if status[CONVERGED] and settings.accelerate and status[UPDATES] > 0:
            return  # with the very estimates that passed
    plain = (plain or status[CONVERGED] > 0) and not lifted
    if not plain:
        if not lifted:
            _extrapolate(n_cells, run)
        penalty = _maximise(design, objective, run)
    loglik = estep.expect(design, answers, run.expecting, run.factors, run.trial_counts)
    gain = loglik + penalty - status[VALUE]
    kept = plain or gain >= -_ROUNDING * (abs(loglik) + abs(penalty))
    if kept:
        _accept(settings, run)
        status[VALUE], status[LOGLIK], status[_GAIN] = loglik + penalty, loglik, gain
    if not kept or lifted or status[UPDATES] == 0:
        run.history.length[0] = 0
    if lifted and not kept:
        status[_LIFT] /= 100
    if plain and settings.criterion == OBJECTIVE:
        status[CONVERGED] = abs(gain) < settings.tolerance


@inlined
def _maximise(design: Design, objective: Objective, run: Run) -> float:
    return mstep.maximise(
        design, objective, run.maximising, run.trial_source, run.trial_estimates, run.factors
    )


@subroutine
def _copy(source: Floats, target: Floats) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@inlined
def _accept(settings: Settings, run: Run) -> None:
    _copy(run.trial_estimates, run.estimates)
    _copy(run.trial_source, run.source)
    _copy(run.trial_counts, run.counts)
    if settings.accelerate:
        point, image = run.trial_source, run.trial_counts
        for index in range(len(point)):
            point[index], image[index] = math.sqrt(point[index]), math.sqrt(image[index])
        anderson.remember(run.history, point, image)


@inlined
def _extrapolate(n_cells: int, run: Run) -> None:
    source, image, counts = run.trial_source, run.history.image, run.counts
    anderson.extrapolate(run.history, source)
    for index in range(len(source)):
        source[index] = max(source[index], _STEEPEST_DROP * image[index]) ** 2
    for wrong in range(n_cells):
        right = n_cells + wrong
        if counts[wrong] + counts[right] < EMPTY_CELL:  # their ratio would be noise
            source[wrong], source[right] = counts[wrong], counts[right]


@subroutine
def _sum(values: Floats) -> float:
    total = 0.0
    for index in range(len(values)):
        total += values[index]
    return total


@inlined
def _may_have_converged(n_cells: int, settings: Settings, run: Run) -> bool:
    """Whether a plain update is worth computing only to judge it."""
    if settings.criterion != ALL_PROBABILITIES:
        return settings.criterion == ITEM_PROBABILITIES
    limit = settings.tolerance * math.sqrt(_sum(run.counts[2 * n_cells :]))
    moving = False
    for index in range(len(run.counts)):
        moving |= abs(run.history.residual[index]) > limit
    return not moving


@inlined
def _judge(n_cells: int, objective: Objective, settings: Settings, run: Run) -> tuple[bool, bool]:
    """Judge the plain update in ``run.trial_estimates``: is this the end, or was a lift made?

    The update multiplies a probability, so one near zero barely moves even when its gradient is
    steep. The ratio gives that gradient, and the end needs it small or pointing outward. Counts
    that would take long to climb back are lifted in ``run.trial_source``.
    """
    if settings.criterion == OBJECTIVE:
        return False, False
    old, new, counts, prior = run.estimates, run.trial_estimates, run.counts, objective.prior_counts
    people = _sum(counts[2 * n_cells :])
    steep = _GRADIENT_TOLERANCE * settings.tolerance
    settled, stationary, lifted = True, True, False
    for index in range(len(old)):
        change = new[index] - old[index]
        if settings.criterion == ITEM_PROBABILITIES:
            settled &= index >= 2 * n_cells or abs(change) < settings.tolerance
            continue
        weight, spread = people, old[index]
        if index < 2 * n_cells:
            other = index + n_cells if index < n_cells else index - n_cells
            weight = counts[index] + prior[index] + counts[other] + prior[other]
            if weight < EMPTY_CELL or abs(change) < _LAST_DIGITS or old[index] > 0.5:
                continue
            spread *= old[other]
        settled &= abs(change) < settings.tolerance
        gradient = weight / people * change / spread
        stationary &= gradient < steep and min(-gradient, old[index]) < steep
        raised = run.status[_LIFT] * min(gradient, 1.0) * weight / people
        if settings.accelerate and gradient > steep and raised > 2 * counts[index]:
            run.trial_source[index], lifted = raised, True
    return settled and stationary, lifted

"""The one loop of every estimator: counts -> M-step -> E-step -> counts.

Acceleration extrapolates the square roots of the expected counts, where distance is the
complete-data information metric. Whatever the counts, the M-step turns them into estimates that
obey the model and its constraints, so every point tried is feasible. It is kept only if the
objective did not fall.

With many attributes most classes are soon empty. The E-step then skips them, but for a regular
visit that lets them fill again, and a run ends only on counts that skipped none.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine import anderson, estep, mstep
from cdmref._engine.compiling import inlined, kernel, lengthy, subroutine
from cdmref._engine.layout import EMPTY_CELL, PROPORTION_FLOOR, Answers, Design, Objective
from cdmref._engine.linear import copy, sum_of
from cdmref.arrays import Floats

ALL_PROBABILITIES, ITEM_PROBABILITIES, OBJECTIVE = 0, 1, 2

# Entries of ``Run.status``. STEP is the kind of step that awaits its E-step, if any.
# CHOICE is its first stage, and ENDING is whether the run may no longer skip classes.
VALUE, LOGLIK, UPDATES, CONVERGED, STEP, TRIAL_LOGLIK, CHOICE, ENDING = range(8)
# _SKIPPED counts the kept updates in a row that skipped classes; _VISITED marks the next one.
_PENALTY, _GAIN, _LAST, _VISITED, _SKIPPED, _LIFT = range(8, 14)
_NONE, _START, _PLAIN, _PROBE, _JUMP, _LIFTED, _FINISHED = range(7)

_ROUNDING = 2e-14  # of the objective, relative
_LAST_DIGITS = 1e-15  # of a probability near one
_JITTER = 1e-13  # what a structure's M-step leaves open of a proportion
_STEEPEST_DROP = 0.1  # an extrapolated root keeps at least this share of its plain value
_GRADIENT_TOLERANCE = 100.0  # for each person, as a multiple of the tolerance
_FIRST_LIFT = 0.1  # people, for each unit of gradient
_UPDATES_BETWEEN_VISITS = 15
_LAST_UPDATES = 3  # at least one of them is kept


class Settings(NamedTuple):
    """When to stop, and whether to accelerate."""

    tolerance: float
    max_updates: int
    criterion: int
    accelerate: bool
    skip_empty: bool
    pause_for_estep: bool  # the caller then shares it among threads, and calls again


class Run(NamedTuple):
    """One run's state."""

    status: Floats
    estimates: Floats
    source: Floats  # the counts that gave the estimates
    counts: Floats  # the counts expected under the estimates
    trial_estimates: Floats
    trial_source: Floats
    trial_counts: Floats
    factors: Floats
    structural: Floats  # the structure's parameters behind the estimates, by population
    history: anderson.History


def new_run(design: Design, maximising: mstep.MStepSpace) -> Run:
    """Allocate a run; ``begin`` starts it, as often as needed."""
    size = 2 * design.first_cell[-1] + len(design.class_of_profile)
    estimates, source, counts, trial, trial_source, trial_counts, factors = np.zeros((7, size))
    return Run(
        np.zeros(_LIFT + 1), estimates, source, counts, trial, trial_source, trial_counts, factors,
        np.empty_like(maximising.scoring.parameters), anderson.new_history(size),
    )  # fmt: skip


def begin(run: Run, start: Floats) -> None:
    """Start from the probabilities nearest to ``start`` that the item models allow.

    They are the maximum-likelihood estimates from ``start`` taken as counts. The structure is not
    imposed yet: from uniform classes a higher-order one would have slopes of zero, and keep them.
    """
    run.trial_source[:], run.trial_counts[:], run.status[:] = start, 0.0, 0.0
    run.status[UPDATES], run.status[VALUE], run.status[_LIFT] = -1, -math.inf, _FIRST_LIFT
    anderson.forget_failures(run.history)


@kernel
@lengthy
def iterate(
    design: Design,
    answers: Answers,
    objective: Objective,
    settings: Settings,
    run: Run,
    expecting: estep.EStepSpace,
    maximising: mstep.MStepSpace,
    trace: Floats,
) -> int:
    """Update until the run ends or ``trace`` is full of objectives; return the updates made."""
    status, n_cells, made = run.status, design.first_cell[-1], 0
    while True:
        if status[STEP] != _NONE:
            # The M-step of a higher-order structure has local optima, and must climb from ours.
            kept = _settle(objective, settings, run, expecting)
            for population in range(len(run.structural)):
                ours, tried = run.structural[population], maximising.scoring.parameters[population]
                copy(tried if kept else ours, ours if kept else tried)
            if status[UPDATES] > 0:
                trace[made] = status[VALUE]
                made += 1
        if status[CONVERGED] or status[UPDATES] >= settings.max_updates or made == len(trace):
            return made
        step, maximised = _choose_step(n_cells, objective, settings, run), objective
        rough = settings.accelerate and status[UPDATES] > 0  # the first has nothing to improve on
        if step == _START:
            mstep.reset(design, maximising)
            maximised = Objective(run.trial_counts, False, False, objective.monotone, False)
        while True:
            status[_PENALTY] = _maximise(design, maximised, maximising, run, rough)
            if step != _PLAIN and step != _PROBE:
                break
            step = _revise_step(step, n_cells, objective, settings, run)
            if step in (_PLAIN, _FINISHED):
                break
        status[STEP] = step
        if step != _FINISHED:
            status[CHOICE] = _choose_classes(settings, run)
            copy(run.counts, run.trial_counts)
            if settings.pause_for_estep:
                return made
            status[TRIAL_LOGLIK] = _expect(design, answers, expecting, run)


@inlined
def _maximise(
    design: Design, objective: Objective, space: mstep.MStepSpace, run: Run, rough: bool
) -> float:
    source, estimates = run.trial_source, run.trial_estimates
    return mstep.maximise(design, objective, space, source, estimates, run.factors, rough)


@inlined
def _expect(design: Design, answers: Answers, space: estep.EStepSpace, run: Run) -> float:
    """An E-step of a single part, without the cost of going back to Python."""
    factors, counts, part = run.factors, run.trial_counts, len(space.logliks) - 1
    for _ in range(estep.ATTEMPTS):
        for stage in (int(run.status[CHOICE]), estep.FIRST_PASS, estep.SECOND_PASS, estep.COLLECT):
            loglik = estep.take_stage(design, answers, space, factors, counts, stage, part)
        if not math.isnan(loglik):
            break
    return loglik


@inlined
def _choose_classes(settings: Settings, run: Run) -> int:
    updates = int(run.status[UPDATES]) + 1
    ending = run.status[ENDING] != 0 or updates > settings.max_updates - _LAST_UPDATES
    due = updates == 0 or run.status[_SKIPPED] >= _UPDATES_BETWEEN_VISITS
    skip = settings.skip_empty and not (ending or due)
    return estep.CHOOSE_OCCUPIED if skip else estep.CHOOSE_ALL


@subroutine
def _choose_step(n_cells: int, objective: Objective, settings: Settings, run: Run) -> int:
    """Fill ``run.trial_source``. A probe is a plain update that is made only to be judged."""
    if run.status[UPDATES] < 0:
        return _START
    levelled = settings.criterion == OBJECTIVE and run.status[_GAIN] < settings.tolerance
    plain = levelled or not settings.accelerate or run.history.length[0] == 0
    if plain or run.status[_VISITED] or _may_have_converged(n_cells, objective, settings, run):
        copy(run.counts, run.trial_source)
        return _PLAIN if plain else _PROBE
    _extrapolate(n_cells, run)
    return _JUMP


@subroutine
def _revise_step(
    step: int, n_cells: int, objective: Objective, settings: Settings, run: Run
) -> int:
    """Decide what follows from a plain update, whose M-step has been made."""
    first = run.status[UPDATES] == 0
    if first and objective.variational:  # a start is no variational state, so cannot be judged
        return step
    converged, lifted = _judge(n_cells, objective, settings, run)
    if converged and run.status[_SKIPPED] > 0:
        run.status[ENDING], step = True, _PLAIN
    elif converged:
        run.status[CONVERGED] = True
        # The textbook iteration returns the update; otherwise keep the estimates that passed.
        return _FINISHED if settings.accelerate and not first else _PLAIN
    if lifted and not first and run.status[_LAST] != _LIFTED:
        return _LIFTED
    if step == _PLAIN:
        copy(run.counts, run.trial_source)
        return _PLAIN
    _extrapolate(n_cells, run)
    return _JUMP


@subroutine
def _settle(objective: Objective, settings: Settings, run: Run, space: estep.EStepSpace) -> bool:
    """Keep or reject the step whose E-step has been made; return whether it was kept."""
    status = run.status
    step, loglik, penalty = int(status[STEP]), status[TRIAL_LOGLIK], status[_PENALTY]
    status[STEP], status[_LAST] = _NONE, step
    status[UPDATES] += 1
    if step == _FINISHED:
        return False
    gain = loglik + penalty - status[VALUE]
    noise = _ROUNDING * (abs(loglik) + abs(penalty))
    kept = step in (_START, _PLAIN) or gain >= -noise
    if kept:
        _accept(settings, run)
        status[VALUE], status[LOGLIK], status[_GAIN] = loglik + penalty, loglik, gain
        skipped = space.tiles.skipped_any[0]
        status[_VISITED] = status[_SKIPPED] > 0 and not skipped
        status[_SKIPPED] = status[_SKIPPED] + 1 if skipped else 0
    if step == _JUMP:
        anderson.judge_jump(run.history, kept)
    if step == _LIFTED and gain < noise:
        status[_LIFT] /= 10
    if not kept or step == _LIFTED or status[UPDATES] <= 1:
        run.history.length[0] = 0
    if step == _START and (objective.has_prior or objective.structured):
        status[VALUE] = -math.inf  # its objective is not comparable with an update's
    if step == _PLAIN and settings.criterion == OBJECTIVE:
        status[CONVERGED] = abs(gain) < settings.tolerance
    return kept


@inlined
def _accept(settings: Settings, run: Run) -> None:
    copy(run.trial_estimates, run.estimates)
    copy(run.trial_source, run.source)
    copy(run.trial_counts, run.counts)
    if settings.accelerate:
        point, image = run.trial_source, run.trial_counts
        for index in range(len(point)):
            point[index], image[index] = math.sqrt(point[index]), math.sqrt(image[index])
        anderson.remember(run.history, point, image)


@subroutine
def _extrapolate(n_cells: int, run: Run) -> None:
    source, image, counts = run.trial_source, run.history.image, run.counts
    anderson.extrapolate(run.history, source)
    for index in range(len(source)):
        source[index] = max(source[index], _STEEPEST_DROP * image[index]) ** 2
    for wrong in range(n_cells):
        right = n_cells + wrong
        if counts[wrong] + counts[right] < EMPTY_CELL:  # their ratio would be noise
            source[wrong], source[right] = counts[wrong], counts[right]


@inlined
def _may_have_converged(n_cells: int, objective: Objective, settings: Settings, run: Run) -> bool:
    """Whether a plain update is worth computing only to judge it."""
    if settings.criterion != ALL_PROBABILITIES:
        return settings.criterion == ITEM_PROBABILITIES
    limit = settings.tolerance * math.sqrt(sum_of(run.counts[2 * n_cells :]))
    moving = False
    for index in range(len(run.counts)):
        settles = not objective.structured or run.counts[index] >= EMPTY_CELL
        moving |= settles and abs(run.history.residual[index]) > limit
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
    people = sum_of(counts[2 * n_cells :])
    steep = _GRADIENT_TOLERANCE * settings.tolerance
    items_only = settings.criterion == ITEM_PROBABILITIES
    as_published = items_only and not settings.accelerate  # waits even for empty cells
    settled, stationary, lifted = True, True, False
    for index in range(len(old)):
        change = new[index] - old[index]
        weight, spread = people, old[index]
        if index < 2 * n_cells:
            other = index + n_cells if index < n_cells else index - n_cells
            weight = counts[index] + prior[index] + counts[other] + prior[other]
            if (weight < EMPTY_CELL and not as_published) or abs(change) < _LAST_DIGITS:
                continue
            if old[index] > 0.5:  # the cell's other answer holds more digits
                continue
            spread *= old[other]
        elif items_only:
            break
        else:
            out_of_date = run.status[_SKIPPED] > 0 and old[index] <= PROPORTION_FLOOR
            if out_of_date or (objective.structured and abs(change) < _JITTER):
                continue
        settled &= abs(change) < settings.tolerance
        if items_only:
            continue
        gradient = weight / people * change / spread
        stationary &= gradient < steep and min(-gradient, old[index]) < steep
        raised = run.status[_LIFT] * min(gradient, 1.0) * weight / people
        free = index < 2 * n_cells or not objective.structured  # a structure would undo a lift
        if settings.accelerate and free and gradient > steep and raised > 2 * counts[index]:
            run.trial_source[index], lifted = raised, True
    return settled and stationary, lifted

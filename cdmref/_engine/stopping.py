"""The stopping rule: whether one plain update still moves the estimates."""

import math

from cdmref._engine.compiling import inlined
from cdmref._engine.layout import NOBODY, PROPORTION_FLOOR, Objective
from cdmref._engine.linear import sum_of
from cdmref._engine.run import ALL_PROBABILITIES, ITEM_PROBABILITIES, OBJECTIVE, Run, Settings
from cdmref.arrays import Floats

_LAST_DIGITS = 1e-15  # of a probability near one
_JITTER = 1e-13  # what a structure's M-step leaves open of a proportion
_GRADIENT_TOLERANCE = 100.0  # for each person, as a multiple of the tolerance


@inlined
def people_in(settings: Settings, counts: Floats, latent: int) -> float:
    """A latent group's counts, summed over the answers."""
    people = 0.0
    while latent < settings.n_answers:
        people, latent = people + counts[latent], latent + settings.n_latent
    return people


@inlined
def may_have_converged(objective: Objective, settings: Settings, run: Run) -> bool:
    """Whether a plain update is worth computing only to judge it."""
    if settings.criterion != ALL_PROBABILITIES:
        return settings.criterion == ITEM_PROBABILITIES
    limit = settings.tolerance * math.sqrt(sum_of(run.counts[settings.n_answers :]))
    moving = False
    for index in range(len(run.counts)):
        settles = not objective.structured or run.counts[index] >= NOBODY
        moving |= settles and abs(run.history.residual[index]) > limit
    return not moving


@inlined
def judge(objective: Objective, settings: Settings, run: Run) -> tuple[bool, bool]:
    """Judge the plain update in ``run.trial_estimates``: is this the end, or was a lift made?

    The update multiplies a probability, so one near zero barely moves even when its gradient is
    steep. The ratio gives that gradient, and the end needs it small or pointing outward. Counts
    that would take long to climb back are lifted in ``run.trial_source``.
    """
    if settings.criterion == OBJECTIVE:
        return False, False
    old, new, counts, prior = run.estimates, run.trial_estimates, run.counts, objective.prior_counts
    status, people = run.status[0], sum_of(counts[settings.n_answers :])
    steep = _GRADIENT_TOLERANCE * settings.tolerance
    items_only = settings.criterion == ITEM_PROBABILITIES
    as_published = items_only and not settings.accelerate  # waits even for empty latent groups
    settled, stationary, lifted, latent = True, True, False, -1
    for index in range(settings.n_answers if items_only else len(old)):
        change, is_answer = new[index] - old[index], index < settings.n_answers
        weight, spread = people, old[index]
        if is_answer:
            latent = latent + 1 if latent + 1 < settings.n_latent else 0
            if old[index] > 0.5 or abs(change) < _LAST_DIGITS:  # other answers hold more digits
                continue
            weight = people_in(settings, counts, latent) + people_in(settings, prior, latent)
            if weight < NOBODY and not as_published:
                continue
            spread *= 1.0 - old[index]
        else:
            out_of_date = status.skipped > 0 and old[index] <= PROPORTION_FLOOR
            if out_of_date or (objective.structured and abs(change) < _JITTER):
                continue
        settled &= abs(change) < settings.tolerance
        if items_only:
            continue
        gradient = weight / people * change / spread
        stationary &= gradient < steep and min(-gradient, old[index]) < steep
        raised = status.lift * min(gradient, 1.0) * weight / people
        free = is_answer or not objective.structured  # a structure would undo a lift
        if settings.accelerate and free and gradient > steep and raised > 2 * counts[index]:
            run.trial_source[index], lifted = raised, True
    return settled and stationary, lifted

"""Which counts each M-step is given, which updates are kept, and when a run ends.

Both drivers go round ``propose``, an M-step, ``revise``, an E-step and ``settle``. Without
acceleration the counts are always the last E-step's, and every update is kept.

Acceleration extrapolates the square roots of the expected counts, where distance is the
complete-data information metric. Whatever the counts, the M-step turns them into estimates that
obey the model and its constraints, so every point tried is feasible. It is kept only if the
objective did not fall.
"""

import math

from cdmref._engine import anderson, stopping
from cdmref._engine.compiling import inlined, kernel, subroutine
from cdmref._engine.layout import NOBODY, Objective
from cdmref._engine.linear import copy
from cdmref._engine.run import (
    FINISHED,
    JUMP,
    LIFTED,
    NONE,
    OBJECTIVE,
    PLAIN,
    PROBE,
    START,
    Run,
    Settings,
)

PROPOSE, REVISE, SETTLE = range(3)

_ROUNDING = 2e-14  # of the objective, relative
_STEEPEST_DROP = 0.1  # an extrapolated root keeps at least this share of its plain value


@kernel
def call(objective: Objective, settings: Settings, run: Run, which: int) -> bool:
    """One of the three, from Python."""
    if which == PROPOSE:
        return propose(objective, settings, run)
    if which == REVISE:
        return revise(objective, settings, run)
    return settle(objective, settings, run, False)


@subroutine
def propose(objective: Objective, settings: Settings, run: Run) -> bool:
    """Fill ``run.trial_source``, unless the run is over."""
    status = run.status[0]
    if status.converged or status.updates >= settings.max_updates:
        return False
    levelled = settings.criterion == OBJECTIVE and status.gain < settings.tolerance
    plain = levelled or not settings.accelerate or run.history.length[0] == 0
    if status.updates < 0:
        status.step = START
    elif plain or status.visited or stopping.may_have_converged(objective, settings, run):
        copy(run.counts, run.trial_source)
        status.step = PLAIN if plain else PROBE
    else:
        _jump(settings, run)
    return True


@subroutine
def revise(objective: Objective, settings: Settings, run: Run) -> bool:
    """Judge a plain update by its M-step. Returns whether to make that again, from other counts."""
    status = run.status[0]
    first = status.updates == 0
    # A start is no variational state, so it cannot be judged.
    if (status.step != PLAIN and status.step != PROBE) or (first and objective.variational):
        return False
    converged, lifted = stopping.judge(objective, settings, run)
    if converged and status.skipped > 0:
        status.ending, status.step = True, PLAIN
    elif converged:
        # The textbook iteration returns the update; otherwise keep the estimates that passed.
        status.converged = True
        status.step = FINISHED if settings.accelerate and not first else PLAIN
        return False
    if lifted and not first and status.last_step != LIFTED:
        status.step = LIFTED
    elif status.step == PLAIN:
        copy(run.counts, run.trial_source)
    else:
        _jump(settings, run)
    return bool(status.step != PLAIN)


@subroutine
def settle(objective: Objective, settings: Settings, run: Run, skipped_classes: bool) -> bool:
    """Keep or reject the trial, whose E-step has been made; return whether it was kept."""
    status = run.status[0]
    step, loglik, log_prior = status.step, status.trial_loglik, status.trial_log_prior
    status.step, status.last_step = NONE, step
    status.updates += 1
    if step == FINISHED:
        return False
    gain = loglik + log_prior - status.objective
    noise = _ROUNDING * (abs(loglik) + abs(log_prior))
    kept = step in (START, PLAIN) or gain >= -noise
    if kept:
        _accept(settings, run)
        status.objective, status.loglik, status.gain = loglik + log_prior, loglik, gain
        status.visited = status.skipped > 0 and not skipped_classes
        status.skipped = status.skipped + 1 if skipped_classes else 0
    if step == JUMP:
        anderson.judge_jump(run.history, kept)
    if step == LIFTED and gain < noise:
        status.lift /= 10
    if not kept or step == LIFTED or status.updates <= 1:
        run.history.length[0] = 0
    if step == START and (objective.has_prior or objective.structured):
        status.objective = -math.inf  # it is not comparable with an update's
    if step == PLAIN and settings.criterion == OBJECTIVE:
        status.converged = abs(gain) < settings.tolerance
    return bool(kept)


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
def _jump(settings: Settings, run: Run) -> None:
    source, image, counts = run.trial_source, run.history.image, run.counts
    anderson.extrapolate(run.history, source)
    for index in range(len(source)):
        source[index] = max(source[index], _STEEPEST_DROP * image[index]) ** 2
    for latent in range(settings.n_latent):
        if stopping.people_in(settings, counts, latent) < NOBODY:  # their ratios would be noise
            for index in range(latent, settings.n_answers, settings.n_latent):
                source[index] = counts[index]
    run.status[0].step = JUMP

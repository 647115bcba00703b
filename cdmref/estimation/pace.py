"""The accelerator and the stopping rule, for the loop in ``em.py``. The engine computes both."""

import math
from functools import partial

from cdmref._engine import layout, pace
from cdmref._engine import run as runs
from cdmref.arrays import Floats
from cdmref.errors import InputError
from cdmref.estimation.estimator import Estimator
from cdmref.model.tables import Counts, Params, Tables
from cdmref.parallel import stop_if_cancelled


class Pace:
    """Chooses the counts of each M-step, and judges its result.

    Attributes
    ----------
    trace
        The objective after each update.
    """

    def __init__(self, estimator: Estimator, run: runs.Run, settings: runs.Settings) -> None:
        self.trace: list[float] = []
        self._estimator, self._run, self._status = estimator, run, run.status[0]
        self._call = partial(pace.call, estimator.objective, settings, run)

    def begin(self, params: Params, counts: Counts, loglik: float) -> None:
        """Take note of the start."""
        self.goes_on()
        self.revises(params)
        self.keeps(counts, loglik, 0.0)

    def goes_on(self) -> bool:
        """Whether another update is due."""
        stop_if_cancelled()
        return self._call(pace.PROPOSE)

    def counts(self) -> Counts:
        """The last E-step's counts, or an extrapolation of the last few."""
        return self._tables(self._run.trial_source.copy())

    def revises(self, params: Params) -> bool:
        """Whether to make the M-step again, as ``counts`` have changed."""
        if not isinstance(params, Params):
            raise InputError(
                f"The update of {self._estimator.method.name} returned {type(params).__name__}. It "
                "must return Params, such as model.params_from(effects, counts, params)."
            )
        self._run.trial_estimates[:] = layout.pack(params.tables.items, params.tables.classes)
        return self._call(pace.REVISE)

    def has_finished(self) -> bool:
        """Whether the last M-step showed that the estimates before it have converged."""
        if finished := self._status["step"] == runs.FINISHED:
            self._settle()
        return bool(finished)

    def keeps(self, counts: Counts, loglik: float, log_prior: float) -> bool:
        """Whether to keep the update: an extrapolated one must not lower the objective."""
        self._run.trial_counts[:] = layout.pack(counts.items, counts.classes)
        self._status["trial_loglik"], self._status["trial_log_prior"] = loglik, log_prior
        if (kept := self._settle()) and not math.isfinite(loglik + log_prior):
            raise InputError(
                f"Update {len(self.trace)} of {self._estimator.method.name} gave a log-likelihood "
                f"of {loglik} and a log-prior of {log_prior}. Both must be finite."
            )
        return kept

    def _settle(self) -> bool:
        kept = self._call(pace.SETTLE)
        if self._status["updates"] > 0:
            self.trace.append(float(self._status["objective"]))
        return kept

    def _tables(self, buffer: Floats) -> Tables:
        return Tables(*layout.unpack(buffer, self._estimator.specification.classes))

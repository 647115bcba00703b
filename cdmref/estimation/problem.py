"""One estimation problem, and running the loop on it from one start."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from cdmref._engine import estep, loop, mstep, structure
from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.estimation.estimator import CRITERIA, Estimator
from cdmref.estimation.expectation import Expectation, lookups_per_update
from cdmref.model.orientation import NO_EFFECT, mean_effects, mirror
from cdmref.model.specification import Specification
from cdmref.model.structures import restarted_parameters, with_rising_ability
from cdmref.parallel import Threads, stop_if_cancelled

# The compiled loop hands control back after about this many table look-ups (a few hundredths of
# a second), so that Ctrl-C is heard.
_LOOKUPS_PER_CALL = 20_000_000
_MOST_UPDATES_PER_CALL = 1000
_MOST_FLIPS = 3
_SCREENING_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class Start:
    """Probabilities and proportions, each by population. They need not obey the model.

    ``structural`` is where the structure's first M-step starts, if not as usual.
    """

    right: Floats
    proportions: Floats
    structural: Floats | None = None


@dataclass(frozen=True, eq=False)
class Solution:
    """Where a run ended. Vectors have the kernels' layout.

    Attributes
    ----------
    estimates
        Modes, or posterior means for VB.
    source, counts
        The counts that gave the estimates, and those expected under them.
    trace
        The objective after each update since the last flip of an attribute.
    oriented
        Whether no attribute's mean effect is negative.
    dropped
        Whether the run was given up as hopeless.
    structural
        Population x parameter: those of the structure, which give the class proportions.
    """

    estimates: Floats
    source: Floats
    counts: Floats
    objective: float
    loglik: float
    n_iter: int
    converged: bool
    oriented: bool
    dropped: bool
    trace: Floats
    structural: Floats


class _Workspace(NamedTuple):
    run: loop.Run
    expectation: Expectation
    maximising: mstep.MStepSpace


@dataclass(frozen=True, eq=False)
class Problem:
    """An estimator with data. Any number of threads may solve it at once."""

    estimator: Estimator
    data: Responses
    _local: threading.local = field(default_factory=threading.local, init=False, repr=False)

    @property
    def specification(self) -> Specification:
        """What is estimated."""
        return self.estimator.specification

    @cached_property
    def lookups_per_update(self) -> int:
        """The cost of one update, in a unit that does not depend on the machine."""
        return lookups_per_update(self.specification.design, self.data.answers)

    def _workspace(self) -> _Workspace:
        if not hasattr(self._local, "workspace"):
            design = self.specification.design
            expectation = Expectation(design, self.data.answers)
            maximising = mstep.mstep_space(design)
            self._local.workspace = _Workspace(
                loop.new_run(design, maximising), expectation, maximising
            )
        workspace: _Workspace = self._local.workspace
        return workspace

    def compile(self) -> None:
        """Have the loop ready before threads start, as they would not hear Ctrl-C."""
        if not loop.iterate.signatures:  # type: ignore[attr-defined]
            self._iterator(self.estimator.tol, 0)(np.empty(0))

    def expect(self, factors: Floats, threads: Threads | None = None) -> tuple[float, Floats]:
        """One E-step: the log-likelihood and the expected counts."""
        counts, expectation = np.empty(len(factors)), self._workspace().expectation
        expectation.reset()
        return expectation.fill(counts, factors, estep.CHOOSE_ALL, threads), counts

    def maximise(self, counts: Floats) -> Floats:
        """One M-step: the estimates."""
        design, space = self.specification.design, self._workspace().maximising
        estimates, factors = np.empty((2, len(counts)))
        structure.reset(design.structure, space.scoring)
        mstep.maximise_afresh(design, self.estimator.objective, space, counts, estimates, factors)
        return estimates

    def as_start(self, solution: Solution) -> Start:
        """A solution, to start from again."""
        return Start(*self.specification.split(solution.estimates)[1:], solution.structural)

    def start_at(self, right: Floats, proportions: Floats) -> Start:
        """A start that may obey the model, and must then be kept."""
        return Start(
            right,
            proportions,
            restarted_parameters(self.specification.design.structure, proportions),
        )

    def solve(
        self, start: Start, drop_below: float = -math.inf, threads: Threads | None = None
    ) -> Solution:
        """Iterate from a start; give up early if the objective levels off under ``drop_below``.

        Relabelling a finished fit is valid only for some models, so an attribute that comes out
        reversed is flipped, and the iteration goes on from there.
        """
        solution = self._iterate(self._oriented(start), 0, drop_below, threads)
        for _ in range(_MOST_FLIPS if self.estimator.algorithm.orient else 0):
            if solution.oriented or solution.dropped:
                break
            # A flip needs at least one update, or its estimates would have no source.
            done = min(solution.n_iter, self.estimator.max_iter - 1)
            flipped = self._oriented(Start(*self.specification.split(solution.estimates)[1:]))
            solution = self._iterate(flipped, done, drop_below, threads)
        return solution

    def _oriented(self, start: Start) -> Start:
        flipped = mean_effects(self.specification, start.right) < -NO_EFFECT
        if not (self.estimator.algorithm.orient and flipped.any()):
            return start
        populations = zip(start.right, start.proportions, flipped, strict=True)
        right, proportions = zip(
            *(mirror(self.specification, *own) for own in populations), strict=True
        )
        return Start(np.array(right), np.array(proportions))

    def _iterate(
        self, start: Start, done: int, drop_below: float, threads: Threads | None
    ) -> Solution:
        specification = self.specification
        run, expectation, maximising = self._workspace()
        loop.begin(run, specification.join(1 - start.right, start.right, start.proportions))
        expectation.reset()
        structure.reset(specification.design.structure, maximising.scoring)
        if start.structural is not None:
            maximising.scoring.parameters[:] = start.structural
        screened = drop_below > -math.inf and self.estimator.tol < _SCREENING_TOLERANCE
        traces = self._advance(
            _SCREENING_TOLERANCE if screened else self.estimator.tol, done, threads
        )
        dropped = screened and run.status[loop.VALUE] + self.estimator.log_constant < drop_below
        if screened:
            run.status[[loop.CONVERGED, loop.ENDING]] = False
            traces += [] if dropped else self._advance(self.estimator.tol, done, threads)
        estimates, trace = (
            run.estimates.copy(),
            np.concatenate(traces) + self.estimator.log_constant,
        )
        effects = mean_effects(specification, specification.split(estimates)[1])
        return Solution(
            estimates=estimates,
            source=run.source.copy(),
            counts=run.counts.copy(),
            objective=float(trace[-1]),
            loglik=float(run.status[loop.LOGLIK]),
            n_iter=done + len(trace),
            converged=bool(run.status[loop.CONVERGED]),
            oriented=bool(effects.min() >= -NO_EFFECT),
            dropped=bool(dropped),
            trace=trace,
            structural=with_rising_ability(specification.design.structure, run.structural),
        )

    def _advance(self, tol: float, done: int, threads: Threads | None) -> list[Floats]:
        (run, expectation, _), iterate = self._workspace(), self._iterator(tol, done)
        per_call = min(2 + _LOOKUPS_PER_CALL // self.lookups_per_update, _MOST_UPDATES_PER_CALL)
        status, traces = run.status, []
        while True:
            stop_if_cancelled()
            trace = np.empty(per_call)
            traces.append(trace[: iterate(trace)])
            if status[loop.STEP]:
                status[loop.TRIAL_LOGLIK] = expectation.fill(
                    run.trial_counts, run.factors, int(status[loop.CHOICE]), threads
                )
            elif len(traces[-1]) < per_call:
                return traces

    def _iterator(self, tol: float, done: int) -> Callable[[Floats], int]:
        """The compiled loop on this thread's run. It takes the trace to fill."""
        estimator, (run, expectation, maximising) = self.estimator, self._workspace()
        settings = loop.Settings(
            tolerance=tol,
            max_updates=estimator.max_iter - done,
            criterion=CRITERIA[estimator.algorithm.criterion],
            accelerate=bool(estimator.algorithm.accelerate),
            skip_empty=estimator.skips_empty_classes,
            pause_for_estep=expectation.n_parts > 1,
        )
        fixed = self.specification.design, self.data.answers, estimator.objective, settings
        return partial(loop.iterate, *fixed, run, expectation.space, maximising)

    def at_point_estimates(self, solution: Solution) -> Solution:
        """Give a variational solution the log-likelihood of its posterior means."""
        if not self.estimator.method.variational:
            return solution
        return replace(solution, loglik=self.expect(solution.estimates)[0])

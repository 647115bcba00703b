"""One estimation problem, and running the loop on it from one start."""

import threading
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from cdmref._kernels import estep, loop, mstep
from cdmref._kernels.layout import CELLWISE, Floats, Objective
from cdmref.data.responses import Responses
from cdmref.errors import InputError, listing
from cdmref.estimation.methods import CRITERIA, Algorithm, Method
from cdmref.model.orientation import NO_EFFECT, mean_effects, mirror
from cdmref.model.priors import Prior, PriorShapes, spell_out
from cdmref.model.specification import Specification

# The compiled loop hands control back after about this many table look-ups (a few hundredths of
# a second), so that Ctrl-C is heard.
_LOOKUPS_PER_CALL = 20_000_000
_MOST_UPDATES_PER_CALL = 1000
_MOST_FLIPS = 3


@dataclass(frozen=True, eq=False)
class Start:
    """Probabilities by group and proportions by profile. They need not obey the model."""

    right: Floats
    proportions: Floats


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
    """

    estimates: Floats
    source: Floats
    counts: Floats
    objective: float
    loglik: float
    n_iter: int
    converged: bool
    oriented: bool
    trace: Floats


class Cancelled(Exception):
    """Ends a worker thread's run once its result is no longer wanted."""


@dataclass(frozen=True, eq=False)
class Problem:
    """Data, a model and a method. Any number of threads may solve it at once."""

    data: Responses
    specification: Specification
    method: Method
    prior: Prior | None
    algorithm: Algorithm
    tol: float
    max_iter: int
    _runs: threading.local = field(default_factory=threading.local, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.method.variational:
            items = zip(self.specification.q.items, self.specification.forms, strict=True)
            if additive := [item for item, form in items if form.solver != CELLWISE]:
                raise InputError(
                    "VB needs a conjugate Beta prior on each probability, which only G-DINA, LCDM, "
                    f"DINA and DINO items have; {listing(additive)} are additive. Use BM or BMM."
                )

    @cached_property
    def shapes(self) -> PriorShapes | None:
        """The prior, spelt out."""
        return self.prior and spell_out(self.prior, self.specification, self.method.variational)

    @cached_property
    def objective(self) -> Objective:
        """The method and its prior, as the kernels take them."""
        method, n_profiles = self.method, len(self.specification.profiles)
        if self.shapes is None:
            prior_counts = np.zeros(2 * self.specification.n_cells + n_profiles)
        else:
            prior_counts = self.shapes.vector(n_profiles) - (0 if method.variational else 1)
        return Objective(prior_counts, method.has_prior, method.monotone, method.variational)

    @cached_property
    def lookups_per_update(self) -> int:
        """The cost of one update, in a unit that does not depend on the machine."""
        answers, tiles = self.data.answers, self.specification.design.cell_of_class
        return len(tiles) * (answers.rows.size + 3 * len(answers.parents)) + tiles.size

    @cached_property
    def _constant(self) -> float:
        return self.shapes.log_constant() if self.shapes else 0.0

    def _run(self) -> loop.Run:
        if not hasattr(self._runs, "run"):
            self._runs.run = loop.new_run(self.specification.design, self.data.answers)
        run: loop.Run = self._runs.run
        return run

    def expect(self, factors: Floats) -> tuple[float, Floats]:
        """One E-step: the log-likelihood and the expected counts."""
        design, counts = self.specification.design, np.empty(len(factors))
        loglik = estep.expect(design, self.data.answers, self._run().expecting, factors, counts)
        return loglik, counts

    def maximise(self, counts: Floats) -> Floats:
        """One M-step: the estimates."""
        design, space = self.specification.design, self._run().maximising
        estimates, factors = np.empty((2, len(counts)))
        mstep.reset(design, space)
        mstep.maximise(design, self.objective, space, counts, estimates, factors)
        return estimates

    def as_start(self, solution: Solution) -> Start:
        """A solution, to start from again."""
        return Start(*self.specification.split(solution.estimates)[1:])

    def solve(
        self, start: Start, tol: float | None = None, cancel: threading.Event | None = None
    ) -> Solution:
        """Iterate from a start, to the problem's tolerance or the given one.

        Relabelling a finished fit is valid only for some models, so an attribute that comes out
        reversed is flipped, and the iteration goes on from there.
        """
        tol = self.tol if tol is None else tol
        solution = self._iterate(self._oriented(start), tol, 0, cancel)
        for _ in range(_MOST_FLIPS * self.algorithm.orient):
            if solution.oriented:
                break
            # A flip needs at least one update, or its estimates would have no source.
            done = min(solution.n_iter, self.max_iter - 1)
            solution = self._iterate(self._oriented(self.as_start(solution)), tol, done, cancel)
        return solution

    def _oriented(self, start: Start) -> Start:
        flipped = mean_effects(self.specification, start.right) < -NO_EFFECT
        if not (self.algorithm.orient and flipped.any()):
            return start
        return Start(*mirror(self.specification, start.right, start.proportions, flipped))

    def _iterate(
        self, start: Start, tol: float, done: int, cancel: threading.Event | None
    ) -> Solution:
        specification, algorithm, run = self.specification, self.algorithm, self._run()
        fixed = specification.design, self.data.answers, self.objective
        settings = loop.Settings(
            tol, self.max_iter - done, CRITERIA[algorithm.criterion], bool(algorithm.accelerate)
        )
        loop.begin(*fixed, run, specification.join(1 - start.right, start.right, start.proportions))
        per_call = min(1 + _LOOKUPS_PER_CALL // self.lookups_per_update, _MOST_UPDATES_PER_CALL)
        traces: list[Floats] = []
        while not traces or len(traces[-1]) == per_call:
            if cancel is not None and cancel.is_set():
                raise Cancelled
            trace = np.empty(per_call)
            traces.append(trace[: loop.iterate(*fixed, settings, run, trace)])
        estimates, trace = run.estimates.copy(), np.concatenate(traces) + self._constant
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
            trace=trace,
        )

    def at_point_estimates(self, solution: Solution) -> Solution:
        """Give a variational solution the log-likelihood of its posterior means."""
        if not self.method.variational:
            return solution
        return replace(solution, loglik=self.expect(solution.estimates)[0])

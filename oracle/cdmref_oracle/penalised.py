"""The M-step under a user's log-prior, which may tie all blocks together, as one program.

cvxpy solves it in exponential-cone form, which is good to about 1e-4 in a probability. Proximal
Newton steps (Lee, Sun and Saunders, 2014) remove the rest: each is the same program with the
counts' part replaced by its quadratic expansion, and the log-prior as it is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import LinearConstraint, minimize

from . import convex, refinement
from .arrays import Floats, Indices, Tensor
from .blocks import Block
from .links import IDENTITY, LINKS
from .log_priors import LogPrior, log_prior_of
from .problem import Problem

_MAX_STEPS, _MAX_HALVINGS = 20, 30
_ROUNDING = 1e-13
# A full step that moves no probability this much has settled, and leaves about its square. One
# with less than this share of the people is loose in proportion.
_SETTLED_MOVE, _LIGHT_SHARE = 1e-6, 1e-4


@dataclass(frozen=True, eq=False)
class PenalisedStep:
    """The step from some counts, by latent group and by class.

    Its unknowns are the effects, and then the class proportions if they are free and the log-prior
    uses them. Otherwise those stay at `proportions`.
    """

    problem: Problem
    answers: Floats
    classes: Floats
    proportions: Floats

    @cached_property
    def _prior(self) -> LogPrior:
        prior = log_prior_of(self.problem)
        assert prior is not None
        return prior

    @cached_property
    def _blocks(self) -> list[Block]:
        """The items' blocks, then any for the proportions: probabilities with no wrong answers."""
        design, size = self.problem.design, self.proportions.size
        if not (self._prior.uses_proportions and self.problem.structure == "saturated"):
            return [*design.blocks]
        places, edges = len(design.held) + np.arange(size), np.empty((0, 2), np.intp)
        unnamed: Any = [], np.zeros(size, bool), np.empty(0), edges
        return [*design.blocks, Block("", IDENTITY, places, np.eye(size), np.zeros(size), *unnamed)]

    @cached_property
    def _places(self) -> Indices:
        return np.concatenate([block.latent_groups for block in self._blocks])

    @cached_property
    def _shares(self) -> Floats:
        people = np.outer([1, 0], self.classes)
        return np.hstack([self.answers, people]) / self.problem.n

    @cached_property
    def _inequalities(self) -> tuple[Tensor, Floats]:
        parts = (refinement.inner_constraints(each, self.problem.monotone) for each in self._blocks)
        rows, limits = zip(*parts, strict=True)
        return convex.stacked(rows), np.concatenate(limits)

    @cached_property
    def _n_effects(self) -> int:
        return sum(block.matrix.shape[1] for block in self.problem.design.blocks)

    @cached_property
    def _sums(self) -> Floats:
        """Rows that add up each group's unknown proportions."""
        size = sum(block.matrix.shape[1] for block in self._blocks)
        if size == self._n_effects:
            return np.empty((0, size))
        rows = np.kron(np.eye(len(self.classes)), np.ones(self.classes.shape[1]))
        return np.pad(rows, ((0, 0), (self._n_effects, 0)))

    def _evaluate(self, unknowns: Floats) -> tuple[Floats, float]:
        """The probabilities and then the proportions, and the objective per person."""
        design = self.problem.design
        values, total = np.append(design.held, self.proportions), 0.0
        for block, part in zip(
            self._blocks, convex.split_effects(self._blocks, unknowns), strict=True
        ):
            places = block.latent_groups
            values[places], gain = refinement.evaluate(block, self._shares[:, places], part)
            total += gain
        return values, total + self._prior.value(self._arguments(unknowns, values)) / self.problem.n

    def _arguments(self, unknowns: Floats, values: Floats) -> Floats:
        design = self.problem.design
        parts = unknowns[: self._n_effects], values[design.free], values[len(design.held) :]
        return np.concatenate(parts)

    def _penalty(self, unknowns: Tensor) -> Tensor:
        """The log-prior per person, as a concave expression."""
        design, predictor = self.problem.design, convex.predictors(self._blocks, unknowns)
        unusable = cp.Variable(len(self._shares.T))
        linear = all(block.link is IDENTITY for block in design.blocks)
        order = np.argsort(self._places)[: len(design.free)]
        parts = (
            unknowns[: self._n_effects],
            predictor[order] if linear else unusable[design.free],
            unknowns[self._n_effects :] if len(self._sums) else unusable[len(design.held) :],
        )
        found = convex.expression(self._prior.expression, convex.CVXPY, *parts)
        if not found.is_concave() or any(each is unusable for each in found.variables()):
            raise convex.NotConvex
        return cp.sum(found) / self.problem.n

    def _maximise(self, gain: Tensor, unknowns: Tensor, **options: float) -> bool:
        rows, limits = self._inequalities
        constraints = [rows @ unknowns >= limits] if len(limits) else []
        constraints += [self._sums @ unknowns == 1] if len(self._sums) else []
        program = cp.Problem(cp.Maximize(gain + self._penalty(unknowns)), constraints)
        return convex.has_solution(program, **options)

    def _by_cones(self) -> Floats | None:
        unknowns, gain = cp.Variable(self._sums.shape[1]), cp.Constant(0)
        predictor = convex.predictors(self._blocks, unknowns)
        names = np.concatenate([[block.link.name] * len(block.matrix) for block in self._blocks])
        for name in dict.fromkeys(names):
            rows = np.flatnonzero(names == name)
            shares = self._shares[:, self._places[rows]]
            gain += convex.binomial_gain(LINKS[name], predictor[rows], shares)
        return unknowns.value if self._maximise(gain, unknowns) else None

    def _derivatives(self, values: Floats) -> tuple[Floats, Floats]:
        parts = [
            refinement.derivatives(block, self._shares[:, places], values[places])
            for block, places in ((block, block.latent_groups) for block in self._blocks)
        ]
        slope, root = map(np.concatenate, zip(*parts, strict=True))
        return slope, root

    def _newton_step(self, unknowns: Floats, values: Floats) -> Floats | None:
        slope, root = self._derivatives(values)
        step = cp.Variable(len(unknowns))
        move = convex.stacked([block.matrix for block in self._blocks]) @ step
        gain = slope @ move - cp.sum_squares(cp.multiply(root, move)) / 2
        return step.value if self._maximise(gain, unknowns + step, **convex.TIGHT) else None

    def _refined(self, unknowns: Floats) -> tuple[Floats, str]:
        values, reached = self._evaluate(unknowns)
        firmness = np.minimum(self._shares.sum(axis=0) / _LIGHT_SHARE, 1.0)
        for _ in range(_MAX_STEPS):
            if (step := self._newton_step(unknowns, values)) is None:
                break
            moved = self._evaluate(unknowns + step)[0] - values
            if (firmness * np.abs(moved)).max() < _SETTLED_MOVE:
                return values + moved, "optimal"
            for fraction in 0.5 ** np.arange(_MAX_HALVINGS):
                trial = self._evaluate(unknowns + fraction * step)
                if trial[1] >= reached - _ROUNDING:
                    unknowns, (values, reached) = unknowns + fraction * step, trial
                    break
            else:
                break
        return values, "inaccurate"

    def _searched(self) -> Floats:
        """A local maximum by SLSQP, from the counts' rates."""
        rates = (self.answers[0] + 0.5) / (self.answers.sum(axis=0) + 1)
        values = np.append(rates, np.maximum(self.proportions, refinement.PROBABILITY_MARGIN))
        start = np.concatenate(
            [block.effects(values[block.latent_groups]) for block in self._blocks]
        )
        rows, limits = self._inequalities
        parts: Any = (rows.toarray(), limits, np.inf), (self._sums, 1, 1)
        settings: Any = {
            "method": "SLSQP",
            "jac": lambda unknowns: -self._gradient(unknowns),
            "constraints": [LinearConstraint(*part) for part in parts if len(part[0])],
            "options": {"ftol": 1e-15, "maxiter": 1000},
        }

        def loss(unknowns: Floats) -> float:
            return -self._evaluate(unknowns)[1]

        found = minimize(loss, start, **settings)
        return self._evaluate(found.x)[0]

    def _gradient(self, unknowns: Floats) -> Floats:
        values, size = self._evaluate(unknowns)[0], len(self.problem.design.held)
        slopes = self._prior.slopes(self._arguments(unknowns, values))[0]
        of_prior = self._prior.by_values(slopes, values[:size]) / self.problem.n
        rates = np.concatenate([b.link.slope(values[b.latent_groups]) for b in self._blocks])
        by_predictor = self._derivatives(values)[0] + rates * of_prior[self._places]
        return by_predictor @ convex.stacked([block.matrix for block in self._blocks])

    def solve(self) -> tuple[Floats, Floats, str]:
        """Give the probabilities by latent group, the proportions, and the solver's status."""
        values, status = np.append(self.problem.design.held, self.proportions), "failed"
        try:
            if not self._blocks:
                status = "local" if self._prior.uses_proportions else "optimal"
            elif (start := self._by_cones()) is not None:
                values, status = self._refined(start)
        except convex.NotConvex:
            values, status = self._searched(), "local"
        probabilities, proportions = np.split(values, [len(self.problem.design.held)])
        return probabilities, proportions.reshape(self.proportions.shape), status

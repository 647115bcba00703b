"""Estimates beside the problem that they should solve, with what the oracle makes of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

import cdmref_oracle as oracle
from cdmref.errors import InputError
from cdmref.estimation.result import Fit
from cdmref_validation.checks import Measurement
from cdmref_validation.estimates import Estimates
from cdmref_validation.statement import problem_of

# The oracle takes logarithms, so 0 and 1 are moved this far inside. That changes the
# log-likelihood by about N x J x 1e-15, a thousandth of what its check allows.
_INSIDE = 1e-15
# A group with less of its item's weight barely enters the objective, so solvers leave it loose.
LEAST_WEIGHT_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Candidate:
    """The subject of the exact checks. ``fit`` is there if cdmref made the estimates."""

    problem: oracle.Problem
    method: str
    estimates: Estimates
    fit: Fit | None = None

    @classmethod
    def of(cls, fit: Fit) -> Self:
        """Restate a fit."""
        return cls(problem_of(fit), fit.method, Estimates.of(fit), fit)

    @property
    def variational(self) -> bool:
        """Whether the objective is the ELBO."""
        return self.method == "VB"

    @cached_property
    def point(self) -> tuple[pd.Series, pd.Series]:
        """Item probabilities and class proportions, as the oracle's functions take them."""
        design = self.problem.design
        items = design.read_cells(self.estimates.item_probabilities)
        classes = design.read_classes(self.estimates.class_proportions)
        point = design.label(np.clip(items, _INSIDE, 1 - _INSIDE), np.maximum(classes, 0.0))
        return point.items, point.classes

    @cached_property
    def shapes(self) -> tuple[pd.DataFrame, pd.Series]:
        """VB's Beta and Dirichlet shapes."""
        if self.estimates.beta is None or self.estimates.dirichlet is None:
            raise InputError("VB estimates need their Beta and Dirichlet shapes.")
        return self.estimates.beta, self.estimates.dirichlet

    @cached_property
    def objective(self) -> float:
        """The method's objective here, by the oracle."""
        if self.variational:
            return oracle.elbo(self.problem, *self.shapes)
        return oracle.objective(self.problem, *self.point)

    @cached_property
    def gradient(self) -> oracle.ParameterValues:
        """Of the log-likelihood or the log-posterior."""
        return oracle.gradient(self.problem, *self.point)

    @cached_property
    def counts(self) -> oracle.ExpectedCounts:
        """The oracle's E-step."""
        if self.variational:
            return oracle.variational_e_step(self.problem, *self.shapes)
        return oracle.e_step(self.problem, *self.point)

    @cached_property
    def m_step(self) -> oracle.MStep:
        """cvxpy's M-step from those counts."""
        return oracle.m_step(self.problem, self.counts)

    def distance_from_update(self, other: "Candidate") -> Measurement:
        """How far ``other`` is from the exact update of these estimates."""
        items, classes = other.point
        if self.variational:
            exact = oracle.variational_update(self.problem, self.counts)
            means = variational_means(exact.shapes, exact.dirichlet)
            return largest(oracle.ParameterValues(items - means.items, classes - means.classes))
        step = self.m_step
        gaps = (items - step.item_probabilities).where(step.weight_shares > LEAST_WEIGHT_SHARE, 0.0)
        found = largest(oracle.ParameterValues(gaps, classes - step.class_proportions))
        return Measurement(found.value, found.detail, doubt_of(step))

    def shortfall_from_update(self, other: "Candidate") -> Measurement | None:
        """How much of the M-step's objective ``other`` misses on its worst item, per person."""
        if self.variational:
            return None
        reached = oracle.m_step_objective(self.problem, self.counts, other.point[0])
        gaps = (self.m_step.item_objectives - reached).abs().fillna(np.inf) / self.problem.n
        return Measurement(gaps.max(), f"item {gaps.idxmax()}", doubt_of(self.m_step))


def doubt_of(step: oracle.MStep) -> str:
    """Why an M-step proves nothing, if so."""
    unsolved = step.status[step.status != "optimal"]
    return f"cvxpy fell short on item {unsolved.index[0]}" if len(unsolved) else ""


def variational_means(beta: pd.DataFrame, dirichlet: pd.Series) -> oracle.ParameterValues:
    """The means of Beta and Dirichlet distributions."""
    return oracle.ParameterValues(beta["a"] / (beta["a"] + beta["b"]), dirichlet / dirichlet.sum())


def parameter_name(item: object, pattern: str) -> str:
    """Name an item probability or, where there is no item, a class proportion."""
    return f"class {pattern}" if item == "" else f"P({item} | {pattern})"


def largest(values: oracle.ParameterValues) -> Measurement:
    """The largest value in size, and whose it is."""
    return Measurement(values.largest, parameter_name(*values.worst(1).index[0]))

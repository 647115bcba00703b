"""A fit with an attribute structure or groups of people, with what the oracle makes of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

import cdmref_oracle as oracle
from cdmref.estimation.result import Fit
from cdmref_validation.candidate import Candidate
from cdmref_validation.estimates import Estimates
from cdmref_validation.statement import common_problem

EVERYONE = ""  # the label of the one group of a fit without groups


@dataclass(frozen=True, eq=False)
class StructuredCandidate:
    """A fit's claims beside its problem. The fit supplies only the options that the user gave."""

    fit: Fit
    estimates: Estimates
    structure_parameters: pd.Series

    @classmethod
    def of(cls, fit: Fit) -> "StructuredCandidate":
        """Restate a fit."""
        return cls(fit, Estimates.of(fit), fit.structure_parameters)

    @cached_property
    def populations(self) -> oracle.Populations:
        """The problem, cut into its groups."""
        problem, groups = common_problem(self.fit), self.fit.require_data().groups
        labels = pd.Series(EVERYONE, problem.responses.index) if groups is None else groups
        return oracle.Populations(problem, labels, self.fit.free_items)

    @cached_property
    def structure(self) -> oracle.Structure | None:
        """The model of each group's proportions, unless they are free."""
        name = self.fit.structure
        return None if name == "saturated" else oracle.Structure(self.populations.problem, name)

    def within(self, table: Any, label: Hashable) -> Any:
        """One group's rows of a table."""
        return table if table is None or self.fit.groups is None else table.xs(label)

    @cached_property
    def parts(self) -> dict[Hashable, Candidate]:
        """Each group's estimates beside its own responses."""
        given, parts = self.estimates, {}
        tables = given.item_probabilities, given.class_proportions, given.beta, given.dirichlet
        for label, problem in self.populations.parts.items():
            items, classes, beta, dirichlet = (self.within(table, label) for table in tables)
            own = Estimates(items, classes, beta=beta, dirichlet=dirichlet)
            parts[label] = Candidate(problem, self.fit.method, own, self.fit)
        return parts

    def each[T](self, take: Callable[[Candidate], T]) -> dict[Hashable, T]:
        """Something of each group."""
        return {label: take(part) for label, part in self.parts.items()}

    @property
    def variational(self) -> bool:
        """Whether the objective is the ELBO."""
        return self.fit.method == "VB"

    @cached_property
    def objective(self) -> float:
        """The method's objective here, by the oracle."""
        if self.variational:
            return self.populations.elbo(self.each(lambda part: part.shapes))
        return self.populations.objective(self.each(lambda part: part.point))

    @cached_property
    def items(self) -> pd.Series:
        """The probabilities of the pooled items."""
        return self.populations.pool(self.each(lambda part: part.point[0]))

    @cached_property
    def gradients(self) -> dict[Hashable, oracle.ParameterValues]:
        """By the pooled items, and by each group's proportions."""
        return self.populations.gradients(self.each(lambda part: part.point))

    @cached_property
    def counts(self) -> oracle.ExpectedCounts:
        """The oracle's E-step, added up over the groups."""
        return self.populations.pool_counts(self.each(lambda part: part.counts))

    @cached_property
    def m_step(self) -> oracle.MStep:
        """cvxpy's M-step for the pooled items."""
        return oracle.m_step(self.populations.pooled, self.counts)

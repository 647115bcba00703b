"""Models of the class proportions, written out with PyMC's densities.

Each is restricted to the profiles that a hierarchy allows, and normalised over them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from scipy.special import softmax

from .autodiff import numpy_function
from .design import aligned
from .item_models import Floats
from .maximisation import solve_quietly
from .problem import Problem

STRUCTURES = ("independent", "loglinear", "higher-order")
# The higher-order model is defined on this grid of abilities, with slopes bounded in size.
ABILITIES, STEEPEST_SLOPE = np.linspace(-6, 6, 81), 10.0
# A hierarchy can push the people with allowed profiles far out, so there the grid goes on, and the
# intercepts of the attributes in it are bounded too.
WIDE_ABILITIES, LARGEST_INTERCEPT = np.linspace(-24, 24, 321), 20.0
FINE_ABILITIES = np.linspace(-24, 24, 4801)
# The error in a proportion is about the square root of that in the objective.
_CLARABEL = {"tol_gap_abs": 1e-13, "tol_gap_rel": 1e-13, "tol_feas": 1e-13}


def _normalised(log_weights: Any, parameters: Any, inputs: list[Any]) -> Callable[..., Any]:
    """Proportions, and the gradient of counts . log(proportions) by the parameters."""
    counts, logs = pt.dvector("counts"), log_weights - pt.logsumexp(log_weights)
    outputs = [pt.exp(logs), pt.grad(pt.dot(counts, logs), parameters)]
    return numpy_function([parameters, counts, *inputs], outputs)


@cache
def _log_linear_function() -> Callable[..., Any]:
    parameters, terms = pt.dvector("parameters"), pt.dmatrix("terms")
    return _normalised(pt.dot(terms, parameters), parameters, [terms])


@cache
def _higher_order_function() -> Callable[..., Any]:
    parameters, abilities = pt.dvectors("parameters", "abilities")
    mastery = pt.dmatrix("mastery")
    intercepts, slopes = parameters[: mastery.shape[1]], parameters[mastery.shape[1] :]
    logits = intercepts[:, None] + slopes[:, None] * abilities
    given = pt.dot(mastery, -pt.softplus(-logits)) + pt.dot(1 - mastery, -pt.softplus(logits))
    joint = given + pm.logp(pm.Normal.dist(), abilities)
    peak = joint.max(axis=1, keepdims=True)
    log_weights = peak[:, 0] + pt.log(pt.exp(joint - peak).sum(axis=1))
    return _normalised(log_weights, parameters, [mastery, abilities])


@dataclass(frozen=True, eq=False)
class Structure:
    """A model of the class proportions of a problem.

    Parameters are labelled "A" and "A:B" (log-linear effects of mastery), or "A intercept" and
    "A slope" (the logit of mastery, given a standard normal ability).

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1, 1]], columns=["x", "y"]))
    >>> effects = pd.Series({"x": 0.0, "y": np.log(3)})
    >>> Structure(problem, "independent").proportions(effects).round(3).to_dict()
    {'00': 0.125, '01': 0.375, '10': 0.125, '11': 0.375}
    """

    problem: Problem
    name: str

    def __post_init__(self) -> None:
        if self.name not in STRUCTURES:
            raise ValueError(f"Unknown structure {self.name!r}; choose from {STRUCTURES}.")

    @cached_property
    def terms(self) -> pd.DataFrame:
        """Profile x log-linear term. An interaction that repeats a main effect is left out."""
        mains = pd.DataFrame(self.problem.design.mastery, columns=self.problem.q.columns.map(str))
        columns = {name: mains[name] for name in mains.columns}
        for first, second in combinations(mains.columns, 2) if self.name == "loglinear" else ():
            both = mains[first] * mains[second]
            if not (both.equals(mains[first]) or both.equals(mains[second])):
                columns[f"{first}:{second}"] = both
        return pd.DataFrame(columns, dtype=float)

    @cached_property
    def labels(self) -> pd.Index:
        """The parameters' names."""
        names = self.terms.columns
        if self.name != "higher-order":
            return names
        return pd.Index([f"{name} {role}" for role in ("intercept", "slope") for name in names])

    def _evaluate(self, parameters: pd.Series, counts: Floats, abilities: Floats | None) -> Any:
        values = aligned(parameters, self.labels, "structural parameters")
        if abilities is None:
            abilities = WIDE_ABILITIES if self.problem.hierarchy else ABILITIES
        if self.name == "higher-order":
            return _higher_order_function()(values, counts, self.terms.to_numpy(), abilities)
        return _log_linear_function()(values, counts, self.terms.to_numpy())

    def proportions(self, parameters: pd.Series, abilities: Floats | None = None) -> pd.Series:
        """Give the class proportions that the parameters imply."""
        values, _ = self._evaluate(parameters, np.zeros(len(self.terms)), abilities)
        return pd.Series(values, self.problem.profiles)

    def gradient_step(self, parameters: pd.Series, class_gradient: pd.Series) -> pd.Series:
        """Carry a gradient by the proportions over to the parameters, by the chain rule.

        The step along it stops at the bounds of a higher-order structure.
        """
        counts = self.proportions(parameters) * self.problem.design.read_classes(class_gradient)
        gradient = self._evaluate(parameters, counts.to_numpy(), None)[1]
        values = aligned(parameters, self.labels, "structural parameters")
        bounds = np.full(len(values), np.inf)
        if self.name == "higher-order":
            linked = self.problem.q.columns.isin(
                [name for pair in self.problem.hierarchy for name in pair]
            )
            intercepts, slopes = bounds.reshape(2, -1)
            intercepts[linked], slopes[:] = LARGEST_INTERCEPT, STEEPEST_SLOPE
        return pd.Series(np.clip(gradient, -bounds - values, bounds - values), self.labels)

    def m_step(self, shares: pd.Series) -> pd.Series | None:
        """Maximise shares . log(proportions) in cvxpy; None if that is not convex, or fails."""
        if self.name == "higher-order":
            return None
        terms, effects = self.terms.to_numpy(), cp.Variable(self.terms.shape[1])
        margins = self.problem.design.read_classes(shares) @ terms
        program = cp.Problem(cp.Maximize(margins @ effects - cp.log_sum_exp(terms @ effects)))
        if solve_quietly(program, cp.CLARABEL, **_CLARABEL) not in cp.settings.SOLUTION_PRESENT:
            return None
        return pd.Series(softmax(terms @ effects.value), self.problem.profiles)

"""The observed information behind the standard errors, against the oracle's Hessian.

Only what ``standard_errors`` reports is used. A variance is v = g' H^-1 g, so an error E in the
information H changes it by u' E u, where u = H^-1 g. Hence |change| / |u|^2 is the least error in H
that could explain a difference, however ill-conditioned H is.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg import null_space

import cdmref
import cdmref_oracle as oracle
from cdmref_oracle.arrays import Floats
from cdmref_validation.candidate import Candidate
from cdmref_validation.checks import Check, DoesNotApply, Measurement

INFORMATION_LIMIT = 1e-10
_LIMIT_BY_DIFFERENCES = 1e-7

# As standard errors define them: an estimate on the boundary, and an active order constraint.
_BOUNDARY, _TIE = 1e-5, 1e-8
# On a diagonal of about one. Between these, whether a direction counts as flat turns on its
# scaling.
_SURELY_FLAT, _SURELY_CURVED = 1e-7, 1e-5
# An estimate that moves more than this along a flat direction has no variance to compare. If it
# moves less, programs that scale that direction up to so many times differently still disagree.
_IDENTIFIED, _SCALING = 1e-8, 100.0
# The oracle passes over patterns x profiles x items once for each value: a few seconds.
_MOST_WORK = 2e9
_MOST_VALUES = 2500  # the Hessian is a dense square of these


@dataclass(frozen=True)
class _Variances:
    """By value: its variance (NaN if not identified), |u|^2, and the slack from flat directions."""

    variances: Floats
    sensitivities: Floats
    slack: Floats
    curvatures: Floats

    @classmethod
    def of(cls, information: Floats, jacobian: Floats, held: Floats) -> Self:
        """The parameters may move only so that ``held @`` them stays as it is."""
        scale = 1 / np.sqrt(1 + abs(information.diagonal()))
        directions = scale[:, None] * null_space(held * scale, rcond=_TIE)
        curvatures, axes = np.linalg.eigh(directions.T @ information @ directions)
        if ((abs(curvatures) > _SURELY_FLAT) & (abs(curvatures) < _SURELY_CURVED)).any():
            raise DoesNotApply("the information is too near to singular")
        loadings, curved = jacobian @ directions @ axes, curvatures > _SURELY_FLAT
        moves = loadings[:, curved] / curvatures[curved]
        variances, sensitivities = (moves * loadings[:, curved]).sum(axis=1), (moves**2).sum(axis=1)
        along_flat = (loadings[:, ~curved] ** 2).sum(axis=1)
        identified = along_flat < _IDENTIFIED**2 * sensitivities
        slack = _SCALING * np.sqrt(along_flat * sensitivities)
        return cls(np.where(identified, variances, np.nan), sensitivities, slack, curvatures)

    @property
    def n_flat(self) -> int:
        return int((self.curvatures < _SURELY_FLAT).sum())


def _expected(candidate: Candidate, method: cdmref.Method) -> Floats:
    """The variances that the manual describes, their |u|^2 and slack, as three rows."""
    problem = candidate.problem
    if candidate.variational:  # its pseudo-counts are the shapes themselves
        assert problem.shapes is not None
        assert problem.dirichlet is not None
        problem = replace(problem, shapes=problem.shapes + 1, dirichlet=problem.dirichlet + 1)
    structural = candidate.estimates.structure_parameters
    parameters = oracle.FreeParameters(problem, *candidate.point, structural)
    information, jacobian = -parameters.hessian, parameters.jacobian
    if not np.isfinite(information).all():
        raise DoesNotApply("the log-prior has no second derivatives here")
    kinks = parameters.kinks @ jacobian
    if (
        (abs(kinks) > _TIE * abs(kinks).max(axis=1, keepdims=True, initial=0)).sum(axis=1) > 1
    ).any():
        raise DoesNotApply(
            "the log-prior has a kink between effects, so there are no standard errors"
        )
    removes_zeros = type(method).zeroed is not cdmref.Method.zeroed
    held = np.vstack([parameters.bounds_reached(_BOUNDARY), *(kinks if removes_zeros else ())])
    parts = [_Variances.of(information, jacobian, held)]
    if len(ties := parameters.ties(_TIE)):
        tied = _Variances.of(information, jacobian, np.vstack([held, ties]))
        if (tied.curvatures > -_SURELY_FLAT).all():
            parts = [tied] if parts[0].n_flat > tied.n_flat else [*parts, tied]
        for part in parts:  # what the constraints hold still has a variance of zero
            part.variances[part.sensitivities == 0] = 0.0
    return np.mean([(each.variances, each.sensitivities, each.slack) for each in parts], axis=0)


def _difference(candidate: Candidate) -> Measurement | None:
    if (fit := candidate.fit) is None:
        return None
    design = candidate.problem.design
    n_values = len(design.held) + len(design.classes)
    work = (
        len(candidate.problem.distinct()[0]) * len(design.profiles) * len(design.items) * n_values
    )
    if work > _MOST_WORK or n_values > _MOST_VALUES:
        raise DoesNotApply("the Hessian is too large")
    variances, sensitivities, slack = _expected(candidate, fit.estimator.method)
    items, classes = (
        cdmref.standard_errors(fit, "observed", of=kind, progress=False)
        for kind in ("probabilities", "proportions")
    )
    items, classes = items.reindex(design.patterns), classes.reindex(design.classes)
    table = pd.concat([items.iloc[design.representatives], classes], ignore_index=True)
    errors = table["se"].mask(table["note"] == "not identified", np.inf).to_numpy()
    compared = ~np.isnan(errors + variances) & (sensitivities > 0)
    if not compared.any():
        raise DoesNotApply("no estimate is both identified and off the boundary")
    gaps = np.maximum(abs(errors**2 - variances) - slack, 0.0)[compared] / sensitivities[compared]
    return Measurement(gaps.max(), f"{compared.sum()} of {n_values} standard errors")


def _limit(candidate: Candidate) -> float:
    problem = candidate.problem
    exact = problem.log_prior is None and isinstance(problem.structure, str)
    return INFORMATION_LIMIT if exact else _LIMIT_BY_DIFFERENCES


INFORMATION_CHECK: Check[Candidate] = Check(
    "information",
    "The standard errors come from minus the objective's Hessian, by automatic differentiation: "
    "the least error in the information, relative to its diagonal, that explains their difference.",
    _limit,
    "Both are exact, and differ by rounding of about 1e-15; a wrong term shows far above. cdmref "
    "takes second differences of a user's structure or log-prior, whose rounding is about 1e-9.",
    _difference,
)

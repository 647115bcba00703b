"""The exact checks: a table, and a measure for each row."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

import cdmref_oracle as oracle
from cdmref_validation.candidate import Candidate, largest, variational_means
from cdmref_validation.checks import Check, Measurement

# Assignments of profiles to people, times probabilities: a fraction of a second.
_MOST_ENUMERATED = 1e6
_ROUNDING = 1e-12  # relative, in a long sum
_FLOOR = 1e-10  # how near to 0 and 1 a probability may come


def relative_difference(reported: float, exact: float) -> float:
    """The difference as a share of the exact value, or of one if that is smaller."""
    return abs(reported - exact) / max(abs(exact), 1.0)


def _feasible(candidate: Candidate) -> Measurement:
    given = candidate.estimates
    found = oracle.feasibility(candidate.problem, given.item_probabilities, given.class_proportions)
    items = found.model.index.get_level_values("item")
    distances = {
        f"item {items[int(found.model.abs().argmax())]} against its model": found.model.abs().max(),
        f"order within item {items[int(found.monotone.argmax())]}": found.monotone.max(),
        "sum and sign of the class proportions": found.simplex,
    }
    return Measurement(found.largest, max(distances, key=distances.__getitem__))


def _loglik(candidate: Candidate) -> float | None:
    if (reported := candidate.estimates.loglik) is None:
        return None
    return relative_difference(reported, oracle.log_likelihood(candidate.problem, *candidate.point))


def _objective(candidate: Candidate) -> float | None:
    reported = candidate.estimates.objective
    return None if reported is None else relative_difference(reported, candidate.objective)


def _first_order(
    residual: Callable[..., oracle.ParameterValues], candidate: Candidate
) -> Measurement | None:
    if candidate.variational:
        return None
    return largest(residual(candidate.problem, *candidate.point, gradient=candidate.gradient))


def _elbo_gradient(candidate: Candidate) -> Measurement | None:
    if not candidate.variational:
        return None
    return largest(oracle.elbo_gradient(candidate.problem, *candidate.shapes).by_parameter)


def _means(candidate: Candidate) -> Measurement | None:
    if not candidate.variational:
        return None
    (items, classes), means = candidate.point, variational_means(*candidate.shapes)
    return largest(oracle.ParameterValues(items - means.items, classes - means.classes))


def _evidence(candidate: Candidate) -> float | None:
    problem, reported = candidate.problem, candidate.estimates.objective
    size = problem.n * np.log(len(problem.profiles)) + np.log(len(problem.cells))
    enumerable = size <= np.log(_MOST_ENUMERATED) and not (problem.row_weights % 1).any()
    if not (candidate.variational and enumerable) or reported is None:
        return None
    gap = oracle.enumerate_posterior(problem).log_evidence - reported
    return abs(gap - oracle.mean_field_kl(problem, *candidate.shapes))


def _ascent(candidate: Candidate) -> Measurement | None:
    trace = np.asarray([] if candidate.estimates.trace is None else candidate.estimates.trace)
    if len(trace) < 2:
        return None
    drops = -np.diff(trace) / max(abs(trace[-1]), 1.0)
    return Measurement(max(0.0, drops.max()), f"{len(trace)} updates")


def ascent_limit(problem: oracle.Problem, objective: float) -> float:
    """Rounding, and what the floor on probabilities can take from an additive item's M-step."""
    n_additive = sum(item.model.additive for item in problem.design.items)
    return _ROUNDING + _FLOOR * problem.n * n_additive / max(abs(objective), 1.0)


def _spread(candidate: Candidate) -> Measurement:
    items, classes = (values.to_numpy() for values in candidate.point)
    table = items[candidate.problem.design.cell_of]
    spreads = np.sqrt((table - (table @ classes)[:, None]) ** 2 @ classes)
    return Measurement(spreads.max(), f"item {candidate.problem.q.index[spreads.argmax()]}")


def _reversal(candidate: Candidate) -> Measurement | None:
    if candidate.fit is not None and not candidate.fit.algorithm.orient:
        return None
    effects = mean_effects(candidate)
    return Measurement(max(-effects.min(), 0.0), f"attribute {effects.idxmin()}")


def mean_effects(candidate: Candidate) -> pd.Series:
    """What mastering each attribute adds to the probability, averaged over its items."""
    design, q = candidate.problem.design, candidate.problem.q
    values, sums = candidate.point[0].to_numpy(), np.zeros(q.shape[1])
    for item in design.items:
        lower, higher, attribute = item.model.edges.T
        gains = values[item.cells][higher] - values[item.cells][lower]
        sums[item.attributes] += np.bincount(attribute, gains) / np.bincount(attribute)
    return pd.Series(sums / q.sum().to_numpy(), q.columns)


_SUMS = "Two sums of the same terms differ by rounding, about 1e-15; a wrong term shows far above."

EXACT_CHECKS: tuple[Check[Candidate], ...] = (
    Check(
        "feasible",
        "The estimates obey their item models, the order constraints and the simplex: the largest "
        "distance from them, as a probability.",
        1e-9,
        "A tenth of the convergence tolerance, and room for probabilities floored short of 0 or 1.",
        _feasible,
    ),
    Check(
        "log-likelihood",
        "The reported log-likelihood is the one that PyMC's densities give: relative difference.",
        1e-12,
        _SUMS,
        _loglik,
    ),
    Check(
        "objective",
        "The reported objective (log-likelihood, log-posterior or ELBO) is the oracle's, constants "
        "included: relative difference.",
        1e-12,
        _SUMS,
        _objective,
    ),
    Check(
        "KKT",
        "The estimates are a stationary point under the constraints: the largest "
        "p(1-p)|gradient|/N by automatic differentiation, less the active constraints' share.",
        1e-7,
        "One EM update moves a probability by at least this quantity, so a fit that has converged "
        "to 1e-8 leaves less than 1e-8; the limit is ten times that.",
        partial(_first_order, oracle.kkt_residual),
    ),
    Check(
        "projected gradient",
        "No estimate rests at 0 or 1 with its gradient pointing inward: the largest feasible step "
        "along gradient/N.",
        1e-5,
        "This is the KKT residual without its factor p(1-p), so the limit is 100 times wider.",
        partial(_first_order, oracle.projected_gradient),
    ),
    Check(
        "ELBO gradient",
        "VB's shapes are a stationary point of the ELBO: the largest |x dELBO/dx|/N by automatic "
        "differentiation.",
        1e-7,
        "It is of the order of the change in one update, and the limit ten times the tolerance.",
        _elbo_gradient,
    ),
    Check(
        "posterior means",
        "VB's estimates are the means of its Beta and Dirichlet shapes: the largest difference.",
        1e-12,
        "One division differs from another by rounding alone.",
        _means,
    ),
    Check(
        "evidence",
        "On a sample small enough to enumerate, the log evidence less the reported ELBO equals the "
        "Kullback-Leibler divergence from the exact posterior: absolute difference.",
        1e-10,
        "An identity, up to rounding in a sum over some ten thousand assignments.",
        _evidence,
    ),
    Check(
        "fixed point",
        "An exact update, with cvxpy's M-step, returns the estimates: the largest change of a "
        "class, or of a group with over 1e-4 of its item's weight.",
        1e-5,
        "Convex solvers are good to about 1e-6 on such groups; lighter ones have no sharp optimum.",
        lambda candidate: candidate.distance_from_update(candidate),
    ),
    Check(
        "M-step objective",
        "The estimates reach the optimum of cvxpy's M-step, light groups included: the largest "
        "difference on an item, per person.",
        1e-7,
        "Convex solvers reach the objective to about 1e-9 per person.",
        lambda candidate: candidate.shortfall_from_update(candidate),
    ),
    Check(
        "ascent",
        "No update lowered the objective: the largest relative fall.",
        lambda candidate: ascent_limit(candidate.problem, candidate.objective),
        "EM and coordinate ascent cannot descend, so rounding (1e-12) is allowed. An additive "
        "item's probabilities are moved up to the floor of 1e-10 after its M-step, which can cost "
        "that much for each answer to it.",
        _ascent,
    ),
    Check(
        "not flat",
        "The fit is not the degenerate stationary point at which no item tells classes apart: the "
        "largest standard deviation of an item's probability over the population.",
        0.01,
        "It is 0 at that point. At 0.01, two items correlate by about 0.0004, which it takes "
        "millions of people to detect.",
        _spread,
        at_least=True,
    ),
    Check(
        "orientation",
        "Mastery is the higher state: the most by which an attribute lowers the probability, "
        "averaged over its items.",
        1e-5,
        "An attribute without effect may lean either way by the error left at convergence.",
        _reversal,
    ),
)

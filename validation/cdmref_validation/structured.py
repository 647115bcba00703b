"""The exact checks of a fit with an attribute structure or several groups of people.

They make the claims of ``exact.py``, with its limits. What differs is that shared items add up
their gradients and counts over the groups, and that proportions move only as the structure allows.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import cdmref_oracle as oracle
from cdmref_validation.candidate import LEAST_WEIGHT_SHARE, doubt_of, largest
from cdmref_validation.checks import Check, Measurement
from cdmref_validation.exact import EXACT_CHECKS, ascent_limit, relative_difference
from cdmref_validation.structured_candidate import EVERYONE, StructuredCandidate

_PLAIN = {check.name: check for check in EXACT_CHECKS}


def _worst(found: Iterable[tuple[Hashable, Measurement]], pick: Any = max) -> Measurement:
    """The worst of the groups' measurements; any that is doubtful or NaN comes first."""
    named = [
        replace(each, detail=f"{each.detail}, group {label}") if label != EVERYONE else each
        for label, each in found
    ]
    unsure = [each for each in named if each.doubt or np.isnan(each.value)]
    return unsure[0] if unsure else pick(named, key=lambda each: each.value)


def _top(values: pd.Series, what: str) -> Measurement:
    sizes = values.abs().fillna(np.inf)
    label = sizes.idxmax()
    parts = label if isinstance(label, tuple) else (label,)
    return Measurement(sizes.max(), " ".join(map(str, (what, *parts))))


def _in_each_group(name: str) -> Callable[[StructuredCandidate], Measurement | None]:
    def measure(candidate: StructuredCandidate) -> Measurement | None:
        found = candidate.each(_PLAIN[name].measure).items()
        applying = [(label, each) for label, each in found if isinstance(each, Measurement)]
        return _worst(applying, min if _PLAIN[name].at_least else max) if applying else None

    return measure


def _shared(candidate: StructuredCandidate) -> Measurement | None:
    if candidate.fit.groups is None:
        return None
    return _top(candidate.populations.disagreement(candidate.each(lambda p: p.point[0])), "item")


def _structure_gap(candidate: StructuredCandidate, **grid: Any) -> Measurement | None:
    if (structure := candidate.structure) is None:
        return None
    found = []
    for label, part in candidate.parts.items():
        parameters = candidate.within(candidate.structure_parameters, label)
        found.append(
            (label, _top(structure.proportions(parameters, **grid) - part.point[1], "class"))
        )
    return _worst(found)


def _quadrature(candidate: StructuredCandidate) -> Measurement | None:
    if candidate.fit.structure != "higher-order":
        return None
    return _structure_gap(candidate, abilities=oracle.FINE_ABILITIES)


def _loglik(candidate: StructuredCandidate) -> float | None:
    exact = candidate.each(lambda part: oracle.log_likelihood(part.problem, *part.point))
    reported = candidate.estimates.loglik
    return None if reported is None else relative_difference(reported, sum(exact.values()))


def _first_order(
    residual: Callable[..., oracle.ParameterValues],
) -> Callable[[StructuredCandidate], Measurement | None]:
    def measure(candidate: StructuredCandidate) -> Measurement | None:
        if candidate.variational:
            return None
        pooled = candidate.populations.pooled
        found: list[tuple[Hashable, Measurement]] = []
        for label, gradient in candidate.gradients.items():
            classes = candidate.parts[label].point[1]
            left = residual(pooled, candidate.items, classes, gradient=gradient)
            found.append((EVERYONE, largest(replace(left, classes=0 * classes))))
            if candidate.structure is None:
                found.append((label, _top(left.classes, "class")))
            else:
                parameters = candidate.within(candidate.structure_parameters, label)
                step = candidate.structure.gradient_step(parameters, gradient.classes / pooled.n)
                found.append((label, _top(step, "parameter")))
        return _worst(found)

    return measure


def _fixed_point(candidate: StructuredCandidate) -> Measurement:
    populations = candidate.populations
    if candidate.variational:
        return _shapes_gap(candidate)
    step = candidate.m_step
    gaps = candidate.items - step.item_probabilities
    items = _top(gaps.where(step.weight_shares > LEAST_WEIGHT_SHARE, 0.0), "item")
    found: list[tuple[Hashable, Measurement]] = [
        (EVERYONE, replace(items, doubt=doubt_of(candidate.m_step)))
    ]
    # A higher-order M-step is not convex, so there the KKT check stands alone.
    for label, part in candidate.parts.items() if candidate.fit.structure != "higher-order" else ():
        counts = part.counts.classes + populations.problem.concentrations - 1
        shares = counts / counts.sum()
        exact = candidate.structure.m_step(shares) if candidate.structure else shares
        unsolved = Measurement(np.nan, doubt="cvxpy fell short on the structure")
        found.append((label, unsolved if exact is None else _top(exact - part.point[1], "class")))
    return _worst(found)


def _shapes_gap(candidate: StructuredCandidate) -> Measurement:
    """How far VB's shapes lie from their exact update, per person."""
    populations, n = candidate.populations, candidate.populations.problem.n
    exact = oracle.variational_update(populations.pooled, candidate.counts).shapes
    found: list[tuple[Hashable, Measurement]] = []
    for side in "ab":
        given = {label: part.shapes[0][side] for label, part in candidate.parts.items()}
        found.append((EVERYONE, _top((populations.pool(given) - exact[side]) / n, "item")))
    for label, part in candidate.parts.items():
        dirichlet = oracle.variational_update(part.problem, part.counts).dirichlet
        found.append((label, _top((part.shapes[1] - dirichlet) / n, "class")))
    return _worst(found)


def _m_step_objective(candidate: StructuredCandidate) -> Measurement | None:
    if candidate.variational:
        return None
    pooled = candidate.populations.pooled
    reached = oracle.m_step_objective(pooled, candidate.counts, candidate.items)
    found = _top((candidate.m_step.item_objectives - reached) / pooled.n, "item")
    return replace(found, doubt=doubt_of(candidate.m_step))


def _like(name: str, measure: Callable[[Any], Any]) -> Check[StructuredCandidate]:
    plain: Check[Any] = _PLAIN[name]
    return replace(plain, measure=measure)


STRUCTURED_CHECKS: tuple[Check[StructuredCandidate], ...] = (
    _like("feasible", _in_each_group("feasible")),
    Check(
        "shared items",
        "An item that is not free has the same probabilities in every group: the largest "
        "difference.",
        1e-12,
        "They are one parameter, so only rounding is allowed.",
        _shared,
    ),
    Check(
        "structure",
        "The class proportions are those that the reported structural parameters give: the largest "
        "difference.",
        1e-9,
        "A tenth of the convergence tolerance; empty classes are held at about 1e-12.",
        _structure_gap,
    ),
    Check(
        "quadrature",
        "The abilities of a higher-order structure give the proportions that 4,801 from -24 to 24 "
        "give: the largest difference.",
        1e-4,
        "It is a tenth of a proportion's standard error with 100,000 people. Ordinary slopes give "
        "1e-9; only several near their bound of 10 come close.",
        _quadrature,
    ),
    _like("log-likelihood", _loglik),
    _like("objective", _PLAIN["objective"].measure),
    _like("KKT", _first_order(oracle.kkt_residual)),
    _like("projected gradient", _first_order(oracle.projected_gradient)),
    _like("posterior means", _in_each_group("posterior means")),
    _like("fixed point", _fixed_point),
    _like("M-step objective", _m_step_objective),
    replace(
        _like("ascent", _PLAIN["ascent"].measure),
        limit=lambda whole: ascent_limit(whole.populations.problem, whole.objective),
    ),
    _like("not flat", _in_each_group("not flat")),
    _like("orientation", _in_each_group("orientation")),
)

"""The observed information, against the Hessian that PyMC differentiates."""

import numpy as np

import cdmref_oracle as oracle
from cdmref.inference.information import Information
from cdmref_oracle.design import joint_index
from cdmref_validation.candidate import Candidate
from cdmref_validation.checks import Check, Measurement

INFORMATION_LIMIT = 1e-10

# Nearer to 0 or 1, automatic differentiation loses digits to cancellation.
_INTERIOR = 1e-3
# The oracle passes over patterns x profiles x items once for each value: a few seconds.
_MOST_WORK = 2e9
_MOST_VALUES = 2500  # the Hessian is a dense square of these
# A probability's second derivative in its linear predictor, over the square of its first.
_BENDS = {"LLM": lambda p: (1 - 2 * p) / (p * (1 - p)), "RRUM": lambda p: 1 / p}


def _difference(candidate: Candidate) -> Measurement | None:
    if (fit := candidate.fit) is None:
        return None
    items, classes = fit.item_probabilities, fit.parameters.class_proportions
    n_values = len(items) + len(classes)
    work = len(fit.require_data().weights) * len(classes) * len(fit.q) * n_values
    if work > _MOST_WORK or n_values > _MOST_VALUES:
        return None
    information = Information.of(fit)
    parameters = information.parameters
    jacobian = np.vstack([parameters.probability_jacobian[0], parameters.proportion_jacobian[0]])
    values = np.concatenate([items, classes])
    inside = ~jacobian[np.minimum(values, 1 - values) < _INTERIOR].any(axis=0)
    if not inside.any():
        return None

    labels = joint_index(items.index, classes.index)
    hessian = (
        oracle.hessian(candidate.problem, *candidate.point).loc[labels, labels].to_numpy(copy=True)
    )
    counts, right = oracle.e_step(candidate.problem, *candidate.point), candidate.point[0]
    slopes = counts.successes / right - counts.failures / (1 - right)
    additive = {
        item: _BENDS[form.model.name]
        for item, form in zip(fit.q.index, fit.specification.forms, strict=True)
        if form.model.name in _BENDS and len(form.effects) < len(form.patterns)
    }
    for position, (label, probability) in enumerate(zip(items.index, items, strict=True)):
        if label[0] in additive:
            hessian[position, position] += slopes[label] * additive[label[0]](probability)
    expected = -jacobian[:, inside].T @ hessian @ jacobian[:, inside]
    scale = np.sqrt(1 + information.outer.diagonal()[inside])
    gaps = abs(information.observed[np.ix_(inside, inside)] - expected) / np.outer(scale, scale)
    return Measurement(gaps.max(), f"{inside.sum()} of {len(inside)} parameters")


INFORMATION_CHECK: Check[Candidate] = Check(
    "information",
    "The observed information behind the standard errors is minus PyMC's Hessian: the largest "
    "difference relative to the diagonal, over the parameters away from the boundary.",
    INFORMATION_LIMIT,
    "Both are exact, and differ by rounding of about 1e-13; a wrong term shows far above.",
    _difference,
)

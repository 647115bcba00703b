"""The usual criteria of an estimator study, as one row.

They are those of ``Fit.diagnostics``, counted without its labelled tables, which would cost more
than the fit does.
"""

from functools import lru_cache

import numpy as np

from cdmref._kernels.layout import EMPTY_CELL, Floats, Integers
from cdmref.estimation.diagnostics import ROUNDING, on_boundary
from cdmref.estimation.problem import Solution
from cdmref.model.specification import Specification
from cdmref.simulation.samples import Sample
from cdmref.simulation.study import Row


def recovery(sample: Sample, specification: Specification, solution: Solution) -> Row:
    """How a fit to a sample ended, what is wrong with it, and how near it is to the truth.

    Examples
    --------
    >>> import cdmref
    >>> sample = Sample.of(cdmref.simulate([[1], [1], [1]], 50, guess=0.0, slip=0.0))
    >>> fit = cdmref.fit(sample.responses, sample.q, method="EM")
    >>> row = recovery(sample, fit.specification, fit.solution)
    >>> row["boundary_items"], row["profile_accuracy"]
    (1.0, 1.0)
    """
    _, (right,), (proportions,) = specification.split(solution.estimates)
    wrong_counts, right_counts, _ = specification.split(solution.counts)
    lower, upper = _steps(specification)
    errors = right - sample.probabilities
    profiles, attributes = sample.agreement_at(specification, solution.estimates)
    return {
        "converged": solution.converged,
        "updates": solution.n_iter,
        "objective": solution.objective,
        "empty_group": bool((wrong_counts + right_counts < EMPTY_CELL).any()),
        "boundary_items": float(on_boundary(right).mean()),
        "boundary_classes": float(on_boundary(proportions).mean()),
        "extreme": float((abs(_to_effects(specification) @ right) > 1 + ROUNDING).mean()),
        "violations": int((right[lower] - right[upper] > ROUNDING).sum()),
        "bias": float(errors.mean()),
        "rmse": float(np.sqrt(errors @ errors / len(errors))),
        "profile_accuracy": profiles,
        "attribute_accuracy": attributes,
    }


@lru_cache(maxsize=16)
def _steps(specification: Specification) -> Integers:
    """Two rows of groups, the second with one attribute more than the first."""
    pairs = zip(specification.forms, specification.first_group, strict=False)
    return np.concatenate([form.steps[:, :2] + first for form, first in pairs]).T


@lru_cache(maxsize=16)
def _to_effects(specification: Specification) -> Floats:
    """The matrix that turns probabilities into saturated identity-link effects."""
    matrix = np.zeros((specification.first_group[-1],) * 2)
    for groups, form in zip(
        specification.item_slices, specification.saturated().forms, strict=True
    ):
        matrix[groups, groups] = np.linalg.inv(form.design)
    return matrix

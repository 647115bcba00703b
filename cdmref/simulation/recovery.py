"""The usual criteria of an estimator study, as one row.

They are those of ``Fit.diagnostics``, counted without its labelled tables, which would cost more
than the fit does.
"""

from functools import cache

import numpy as np

from cdmref._engine.layout import EMPTY_CELL
from cdmref.arrays import Floats
from cdmref.estimation.diagnostics import ROUNDING, on_boundary
from cdmref.estimation.problem import Solution
from cdmref.model.batches import batches
from cdmref.model.item_models import ItemForm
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
    extreme, violations = _extremes_and_violations(specification, right)
    errors = right - sample.probabilities
    profiles, attributes = sample.agreement_at(specification, solution.estimates)
    return {
        "converged": solution.converged,
        "updates": solution.n_iter,
        "objective": solution.objective,
        "empty_group": bool((wrong_counts + right_counts < EMPTY_CELL).any()),
        "boundary_items": float(on_boundary(right).mean()),
        "boundary_classes": float(on_boundary(proportions).mean()),
        "extreme": extreme / len(right),
        "violations": violations,
        "bias": float(errors.mean()),
        "rmse": float(np.sqrt(errors @ errors / len(errors))),
        "profile_accuracy": profiles,
        "attribute_accuracy": attributes,
    }


def _extremes_and_violations(specification: Specification, right: Floats) -> tuple[int, int]:
    """Count saturated identity-link effects beyond 1 in size, and steps that go down."""
    extremes = violations = 0
    for batch in batches(specification.saturated()):
        own, (lower, upper, _) = right[batch.groups], batch.form.steps.T
        extremes += int((abs(_to_effects(batch.form) @ own) > 1 + ROUNDING).sum())
        violations += int((own[lower] - own[upper] > ROUNDING).sum())
    return extremes, violations


@cache
def _to_effects(form: ItemForm) -> Floats:
    return np.linalg.inv(form.design)

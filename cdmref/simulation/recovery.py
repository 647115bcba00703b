"""The usual criteria of an estimator study, as one row.

They are those of ``Fit.diagnostics``, counted without its labelled tables, which would cost more
than the fit does.
"""

from itertools import pairwise

import numpy as np

from cdmref.arrays import Floats
from cdmref.estimation.checks import ROUNDING, on_boundary
from cdmref.estimation.solution import Solution
from cdmref.model.item_models import GDINA
from cdmref.model.model import Model, specify
from cdmref.model.patterns import reduced_patterns
from cdmref.model.tables import NOBODY
from cdmref.simulation.samples import Sample
from cdmref.simulation.study import Row


def recovery(sample: Sample, model: Model, solution: Solution) -> Row:
    """How a fit to a sample ended, what is wrong with it, and how near it is to the truth.

    A Gibbs fit classifies by all its draws, and its estimates are their means. A fit that lists no
    profiles has ``prevalence_rmse`` in place of ``boundary_classes``. Errors are those of the
    probabilities of steps and of options. An attribute is classified rightly if its level is.

    Examples
    --------
    >>> import cdmref
    >>> sample = Sample.of(cdmref.simulate([[1], [1], [1]], 50, guess=0.0, slip=0.0))
    >>> fit = cdmref.fit(sample.responses, sample.q, method="EM")
    >>> row = recovery(sample, fit.specification, fit.solution)
    >>> row["boundary_items"], row["profile_accuracy"]
    (1.0, 1.0)
    """
    (right,) = model.by_pattern(solution.tables.right)
    pairs = zip(model.item_models, model.patterns.lattices, strict=True)
    models = tuple(own if lattice.roles.is_nominal else GDINA for own, lattice in pairs)
    saturated = specify(model.q, models, model.attributes)
    extreme = int((abs(saturated.effects_at(right)) > 1 + ROUNDING).sum())
    lower, upper = right[model.patterns.steps.T]
    errors = right - sample.probabilities if model.q.is_plain else _errors(sample, model, right)
    profiles, attributes = sample.agreement_at(model, solution.beliefs)
    posterior = solution.posterior
    mixing = posterior and {"worst_r_hat": posterior.r_hat, "least_size": posterior.effective_size}
    return {
        "converged": solution.converged,
        "updates": solution.n_iter,
        "objective": solution.objective,
        "empty_group": bool((solution.counts.total < NOBODY).any()),
        "boundary_items": float(on_boundary(right).mean()),
        **_of_population(sample, model, solution),
        "extreme": extreme / len(right),
        "violations": int((lower - upper > ROUNDING).sum()),
        "bias": float(errors.mean()),
        "rmse": float(np.sqrt(errors @ errors / len(errors))),
        "profile_accuracy": profiles,
        "attribute_accuracy": attributes,
        **(mixing or {}),
    }


def _errors(sample: Sample, model: Model, right: Floats) -> Floats:
    """Where only one of the truth and the fit is GDM, they are compared on its finer patterns."""
    ours, theirs = model.patterns, reduced_patterns(sample.q, model.attributes)
    scheme, pairs, errors = model.q.scheme, [], []
    for part in range(len(scheme.parts)):
        finer = ours if len(ours.required[part]) > len(theirs.required[part]) else theirs
        profiles = np.zeros((len(finer.lattices[part].patterns), len(model.attributes)), np.uint8)
        profiles[:, finer.required[part]] = finer.lattices[part].patterns
        pairs.append(
            [right[ours.of(part, profiles)], sample.probabilities[theirs.of(part, profiles)]]
        )
    for item, (first, end) in enumerate(pairwise(scheme.first)):
        both = pairs[first:end]
        if scheme.is_nominal[first]:
            both = list(scheme.category_chances(item, np.array(both)))
        errors += [estimated - true for estimated, true in both]
    return np.concatenate(errors)


def _of_population(sample: Sample, model: Model, solution: Solution) -> Row:
    if model.lists_profiles:
        return {"boundary_classes": float(on_boundary(solution.tables.classes).mean())}
    draws = solution.posterior
    assert draws is not None  # only the sampler fits such a model
    (shares,) = model.prevalence(draws.proportions, draws.structure).mean(axis=(0, 1))
    errors = shares - model.attributes.written.passed(sample.profiles).mean(axis=0)
    return {"prevalence_rmse": float(np.sqrt(errors @ errors / len(errors)))}

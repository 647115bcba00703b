"""The paper's data, and tests that mix all six item models with unequal effects."""

import numpy as np

import cdmref
from cdmref.estimation.estimator import TOLERANCE
from cdmref.simulation import Condition
from cdmref.simulation.pieces import Generated
from cdmref.simulation.samples import Sample
from cdmref_validation.studies.selection import design as paper

MIXED = "mixed"
ALL_MODELS = (*paper.REDUCED_MODELS, "GDINA")
ONE_START = "Each analysis is given a saturated fit from the fixed start."
# For the tests and the selection rule, which take only a start from the fit.
START_TOLERANCE = 1e-4


def saturated_fit(sample: Sample, method: str = "BMM", tol: float = TOLERANCE) -> cdmref.Fit:
    """The saturated model, from the fixed start."""
    return cdmref.fit(sample.responses, sample.q, method=method, starts=1, tol=tol, progress=False)


def generate(condition: Condition, seed: int) -> Generated:
    """As in the paper, but that ``generating_model`` may be ``"GDINA"`` or ``"mixed"`` too.

    Those have random effects, and in a mixed test every item draws its own model.

    Examples
    --------
    >>> condition = {"n": 9, "distribution": "uniform", "quality": "low"}
    >>> len(set(generate({**condition, "generating_model": "mixed"}, seed=1).model))
    6
    """
    model, n_items = condition["generating_model"], len(paper.Q.items)
    if model in paper.REDUCED_MODELS:
        return Generated(paper.generate(condition, seed), [model] * n_items)
    rng, rates = np.random.default_rng(seed), paper.ERROR_RATES[condition["quality"]]
    models = rng.choice(ALL_MODELS, n_items).tolist() if model == MIXED else [model] * n_items
    n, distribution = condition["n"], condition["distribution"]
    sample = Sample.drawn(paper.Q, n, models, rates, rates, distribution, rng, effects="random")
    return Generated(sample, models)

"""The paper's data, and tests that mix all six item models with unequal effects."""

from dataclasses import dataclass

import numpy as np

import cdmref
from cdmref.simulation import Condition
from cdmref.simulation.samples import Sample
from cdmref_validation.studies.selection import design as paper

MIXED = "mixed"
ALL_MODELS = (*paper.REDUCED_MODELS, "GDINA")
ONE_START = "Each analysis is given a saturated fit from the fixed start."


@dataclass(frozen=True, eq=False)
class Drawn:
    """A data set, and each item's true model."""

    sample: Sample
    models: list[str]

    def fit(self, method: str = "BMM", tol: float = 1e-8) -> cdmref.Fit:
        """The saturated model, from the fixed start."""
        data, q = self.sample.responses, self.sample.q
        return cdmref.fit(data, q, method=method, starts=1, tol=tol, progress=False)


def generate(condition: Condition, seed: int) -> Drawn:
    """As in the paper, but that ``generating_model`` may be ``"GDINA"`` or ``"mixed"`` too.

    Those have random effects, and in a mixed test every item draws its own model.

    Examples
    --------
    >>> condition = {"n": 9, "distribution": "uniform", "quality": "low"}
    >>> len(set(generate({**condition, "generating_model": "mixed"}, seed=1).models))
    6
    """
    model, n_items = condition["generating_model"], len(paper.Q.items)
    if model in paper.REDUCED_MODELS:
        return Drawn(paper.generate(condition, seed), [model] * n_items)
    rng, rates = np.random.default_rng(seed), paper.ERROR_RATES[condition["quality"]]
    models = rng.choice(ALL_MODELS, n_items).tolist() if model == MIXED else [model] * n_items
    simulation = cdmref.simulate(
        paper.Q,
        condition["n"],
        models,
        rates,
        rates,
        condition["distribution"],
        rng,
        effects="random",
    )
    return Drawn(Sample.of(simulation), models)

"""The Q-matrix, the conditions and the data of Ma, Iaconangelo and de la Torre (2016)."""

from itertools import combinations

import numpy as np

from cdmref.data.qmatrix import read_q
from cdmref.simulation import Condition
from cdmref.simulation.samples import Sample

SOURCE = (
    'Ma, Iaconangelo and de la Torre (2016), "Model similarity, model selection, and attribute '
    'classification", Applied Psychological Measurement 40, 200-217.'
)
REDUCED_MODELS = ("DINA", "DINO", "ACDM", "LLM", "RRUM")
ADDITIVE_MODELS = REDUCED_MODELS[2:]
LEVEL = 0.05
# The range from which each item draws its guessing and its slipping probability.
ERROR_RATES = {"low": (0.25, 0.35), "medium": (0.15, 0.25), "high": (0.05, 0.15)}
FACTORS: dict[str, tuple[str | int, ...]] = {
    "n": (500, 1000, 2000),
    "distribution": ("higher-order", "uniform"),
    "quality": tuple(ERROR_RATES),
    "generating_model": REDUCED_MODELS,
}

# Its Table 1: each of five attributes alone twice, then every pair and every triple.
Q = read_q(
    np.array(
        [
            np.bincount(required, minlength=5)
            for size in (1, 1, 2, 3)
            for required in combinations(range(5), size)
        ]
    )
)


def generate(condition: Condition, seed: int) -> Sample:
    """One data set for a level of each of ``FACTORS``. An additive item's effects are equal.

    Examples
    --------
    >>> generate({name: levels[0] for name, levels in FACTORS.items()}, seed=1).responses
    <Responses: 500 people, 30 items>
    """
    rates = ERROR_RATES[condition["quality"]]
    model, distribution = condition["generating_model"], condition["distribution"]
    return Sample.drawn(Q, condition["n"], model, rates, rates, distribution, seed, effects="equal")

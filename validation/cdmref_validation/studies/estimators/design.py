"""The Q-matrices, conditions, data and random starts of Zhao, Xin, Liu and Wang."""

import numpy as np

from cdmref.data.qmatrix import read_q
from cdmref.estimation.solution import Start
from cdmref.model.correlations import correlation_factor
from cdmref.model.model import Model
from cdmref.model.profiles import bit_numbers
from cdmref.simulation import Condition
from cdmref.simulation.samples import Sample
from cdmref_validation.studies.selection.design import Q as LONG_Q

SOURCE = (
    'Zhao, Xin, Liu and Wang, "The EM algorithm and its variants in cognitive diagnostic models", '
    "Applied Psychological Measurement."
)
ASSUMPTIONS = (
    "The paper's figures, appendix and code were not available, so these are assumptions: "
    "Q-matrices with equal numbers of items on one, two and three attributes, which give its "
    "parameter counts; variationalDCM's priors for VB; random monotone true probabilities; "
    "correlations drawn afresh for each data set and each start; and classification by EAP."
)
ERROR_RATES = {"low": 0.2, "high": 0.1}
FACTORS: dict[str, tuple[str | int, ...]] = {
    "distribution": ("mvnormal", "uniform"),
    "items": (15, 30),
    "quality": tuple(ERROR_RATES),
    "n": (50, 200, 1000),
}

# The condition that the paper takes its examples from.
EXAMPLE = {"distribution": "mvnormal", "items": 15, "quality": "high", "n": 50}

# The paper's Q-matrices are in an appendix that is not at hand. These have its 70 and 140 item
# parameters: five items each on one, two and three neighbouring attributes, and Ma et al.'s.
Q_MATRICES = {
    15: read_q(
        np.array([np.roll(np.arange(5) < size, first) for size in (1, 2, 3) for first in range(5)])
    ),
    30: LONG_Q,
}

_CORRELATIONS = 0.0, 0.8
_STARTING_ERROR_RATES = 0.01, 0.5
_STARTING_PEOPLE = 20_000


def generate(condition: Condition, seed: int) -> Sample:
    """One G-DINA data set for a level of each of ``FACTORS``.

    Examples
    --------
    >>> generate({name: levels[0] for name, levels in FACTORS.items()}, seed=1).responses
    <Responses: 50 people, 15 items>
    """
    q, rate = Q_MATRICES[condition["items"]], ERROR_RATES[condition["quality"]]
    return Sample.drawn(q, condition["n"], "GDINA", rate, rate, condition["distribution"], seed)


def draw_start(model: Model, rng: np.random.Generator) -> Start:
    """One of the paper's random starts.

    Guessing and slipping are uniform on (0.01, 0.5), and all of an item's main effects and
    interactions are equal. The class proportions are those among 20,000 normal abilities cut at
    zero, whose correlations are uniform on (0, 0.8).
    """
    guess, slip = rng.uniform(*_STARTING_ERROR_RATES, (2, len(model.forms)))
    items = model.patterns.item
    shares = (2.0**model.patterns.n_mastered - 1) / (2.0**model.patterns.n_required - 1)
    right = guess[items] + (1 - guess - slip)[items] * shares

    n_profiles, n_attributes = model.profiles.shape
    factor = correlation_factor(n_attributes, _CORRELATIONS, rng)
    mastered = factor @ rng.standard_normal((n_attributes, _STARTING_PEOPLE)) >= 0
    counts = np.bincount(bit_numbers(mastered.T), minlength=n_profiles)
    proportions = counts[bit_numbers(model.profiles)] / _STARTING_PEOPLE
    return Start(right[None], proportions[None])

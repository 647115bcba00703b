"""Small tests on which the sampler is judged. Together they use every part of its model."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import cdmref
from cdmref_validation.suite.scenarios import q_matrix
from cdmref_validation.suite.users_parts import COUNTING, Exchangeable

_SINGLES = "100 010 001 100 010 001"
_MIXED_Q = q_matrix(f"{_SINGLES} 110 111 101 011 110 101 111")
# Only two items are averaged over models, so that PyMC can sum over their combinations.
_MIXED = [*["GDINA"] * 8, "DINA", "DINO", "ACDM", "LLM", "RRUM"]
_SMALL_Q = q_matrix("10 01 10 01 10 01 11 11")
_SMALL = [*["GDINA"] * 7, "LLM"]
_FORK = [("A1", "A2")]
# A known item, half of one, and one pattern each of a saturated and an additive item.
_FIXED = pd.Series(
    {("I1", "0"): 0.2, ("I1", "1"): 0.85, ("I2", "0"): 0.15, ("I7", "00"): 0.1, ("I9", "11"): 0.8}
)
_MISSING_SHARE = 0.15
PRIORS = {
    "learnt": None,
    "default": cdmref.Prior(),
    "given": cdmref.Prior(none=(2, 6), all=(7, 2), items={"I3": (1.5, 3.0)}, classes=1.5),
}


@dataclass(frozen=True, eq=False)
class Design:
    """``options`` are those of ``cdmref.fit``, and ``people`` names what the rows come with."""

    q: pd.DataFrame
    n: int
    options: dict[str, Any] = field(default_factory=dict)
    people: tuple[str, ...] = ()
    errors: tuple[float, float] = (0.1, 0.25)
    # The first rows' frequencies. Far larger ones make classes of their own, and so several modes.
    largest: tuple[int, ...] = (6,)
    # Correlated attributes may all but empty a class, on which PyMC's draws often do not qualify.
    distribution: str = "mvnormal"

    def responses(self, rng: np.random.Generator) -> pd.DataFrame:
        """From G-DINA items, whatever is fitted."""
        hierarchy = self.options.get("hierarchy")
        rates = self.errors, self.errors
        drawn = cdmref.simulate(
            self.q, self.n, "GDINA", *rates, self.distribution, rng, hierarchy=hierarchy
        )
        return self.with_missing(drawn.responses, rng)

    def with_missing(self, responses: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        """Leave answers out at random, if the design does."""
        share = _MISSING_SHARE * ("missing" in self.people)
        return responses.mask(rng.random(responses.shape) < share)

    def keywords(self, rng: np.random.Generator) -> dict[str, Any]:
        """All the options of its fit."""
        frequencies = rng.integers(1, 4, self.n)
        frequencies[: len(self.largest)] = self.largest
        by_row = {
            "frequencies": frequencies,
            "sampling_weights": rng.lognormal(3, 0.5, self.n),
            "groups": np.arange(self.n) * 2 // self.n,
        }
        given = {name: values for name, values in by_row.items() if name in self.people}
        return self.options | given | {"seed": int(rng.integers(2**31)), "progress": False}


DESIGNS = {
    "small": Design(_SMALL_Q, 60, {"model": _SMALL}, ("missing",), distribution="uniform"),
    "mixed": Design(_MIXED_Q, 70, {"model": _MIXED}, ("missing", "frequencies")),
    "weights": Design(_SMALL_Q, 200, {"model": _SMALL}, ("sampling_weights",)),
    "groups": Design(
        q_matrix(f"{_SINGLES} 111 101 110"),
        100,
        {"model": [*["GDINA"] * 7, "DINA", "ACDM"], "hierarchy": _FORK, "free_items": ["I2", "I7"]},
        ("groups",),
    ),
    "shared": Design(
        q_matrix(f"{_SINGLES} 110 111 101 011 110"),
        120,
        {
            "model": [*["GDINA"] * 3, *["NIDA"] * 3, "GDINA", COUNTING, "LLM", "NIDA", "NIDA"],
            "fixed": _FIXED,
            "structure": Exchangeable(),
        },
    ),
    # Q is incomplete, so some profiles answer alike.
    "merged": Design(
        q_matrix("100 100 110 110 101 011 011 111"), 120, {"model": "DINA"}, distribution="uniform"
    ),
    **{
        name: Design(q_matrix(f"{_SINGLES} 110 011"), 100, {"model": "DINO", "structure": name})
        for name in ("independent", "loglinear", "higher-order")
    },
    # Many people and weak items make the chains slow, and so bring in the Hamiltonian move.
    # Many of them also share a response pattern, whose profiles are then drawn another way.
    "slow": Design(_SMALL_Q, 1500, {"model": _SMALL}, errors=(0.25, 0.33)),
    "slow-groups": Design(
        _SMALL_Q,
        2000,
        {"model": "RRUM", "structure": "loglinear", "free_items": ["I7"]},
        ("groups",),
        (0.25, 0.33),
    ),
    # Too many combinations for PyMC, but simulation-based calibration takes any size.
    "four": Design(q_matrix("1000 0100 0010 0001 1100 0011 1110 0111 1111"), 30, {}, ("missing",)),
    "tiny": Design(q_matrix("10 01 11 11"), 6, {"model": ["GDINA", "GDINA", "DINA", "DINO"]}),
}

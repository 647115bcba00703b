"""How often the point estimators' 95% intervals hold the true item probabilities."""

from collections.abc import Iterator

import numpy as np

import cdmref
from cdmref.estimation.methods import METHODS
from cdmref.simulation import Condition, Study
from cdmref.simulation.pieces import Generated
from cdmref.simulation.study import Row
from cdmref_validation.studies.claims import Topic, claim_table
from cdmref_validation.studies.defaults.design import ONE_START, generate, saturated_fit
from cdmref_validation.studies.display import grid, panels, select
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.design import FACTORS

RANGE = 0.93, 0.97
_MEASURES = ["covered", "withheld"]


def coverage(fit: cdmref.Fit, truth: np.ndarray, of: str = "probabilities") -> dict[str, float]:
    """The share of the intervals that hold the truth, and of the estimates that get none."""
    table = cdmref.standard_errors(fit, of=of, progress=False)
    lower, upper = table["lower"].to_numpy(), table["upper"].to_numpy()
    given = ~np.isnan(lower)
    return {
        "covered": ((lower <= truth) & (truth <= upper))[given].mean(),
        "withheld": 1 - given.mean(),
    }


def _each_method(drawn: Generated, condition: Condition, seed: int) -> Iterator[Row]:
    for method in METHODS:
        fit = saturated_fit(drawn.sample, method)
        yield {"method": method, **coverage(fit, drawn.sample.probabilities)}


STUDY = Study(
    "coverage",
    generate=generate,
    analyses={"intervals": _each_method},
    factors={**FACTORS, "n": [1000], "quality": ["medium"], "generating_model": ["GDINA", "ACDM"]},
    replications=60,
    seed=20162,
)


def _summarise(results: Results) -> Tables:
    labels = ["generating_model", "distribution", "method"]
    table = results["coverage"].summary(_MEASURES, labels)[["mean", "mcse"]].reset_index()
    topic, claims = Topic("Coverage"), []
    for method in METHODS:
        covered, withheld = (
            select(table, method=method, measure=each)["mean"] for each in _MEASURES
        )
        claims.append(
            topic.holds(
                f"The intervals of {method} cover at about their level.",
                f"The mean is between {RANGE[0]} and {RANGE[1]}.",
                f"{covered.mean():.3f}, from {covered.min():.3f} to {covered.max():.3f}; "
                f"{withheld.mean():.1%} of the estimates have no interval.",
                RANGE[0] <= covered.mean() <= RANGE[1],
            )
        )
    return {"claims": claim_table(claims), "coverage": table}


def _sections(tables: Tables) -> Iterator[Section]:
    yield Section(
        "Coverage of 95% intervals",
        "Covered is a share of the intervals given. An estimate on the boundary has its withheld.",
        panels(
            select(tables["coverage"], measure="covered"),
            "Coverage",
            "generating_model",
            ["measure"],
            ["distribution"],
            across="method",
            line=0.95,
        ),
        table=grid(tables["coverage"], ["measure", "generating_model", "distribution"], ["method"]),
    )


COVERAGE = Reproduction(
    "coverage",
    "Coverage of cdmref's default intervals",
    (
        'The five point estimators. The sampler\'s intervals are in "cdmref study accuracy".',
        f"1,000 people answer 30 items of medium quality on five attributes. {ONE_START}",
    ),
    {"coverage": STUDY},
    _summarise,
    _sections,
)

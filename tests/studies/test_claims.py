"""The tests that decide claims must be able to fail."""

import numpy as np
import pandas as pd
import pytest

from cdmref.simulation import Study, run_study
from cdmref_validation.studies.claims import Topic, by_condition, pooled
from cdmref_validation.studies.selection.design import REDUCED_MODELS, Q
from cdmref_validation.studies.selection.rates import rejection_rates

TOPIC = Topic("toy")


@pytest.fixture
def values():
    index = pd.MultiIndex.from_product([[1, 2, 3], range(400)], names=["n", "replication"])
    rng, n = np.random.default_rng(0), index.get_level_values("n").to_numpy()
    shared = rng.normal(0, 10, len(index))
    means = {"base": 0, "same": 0, "above": 0.3, "mostly": np.where(n == 1, -1, 2), "rising": 3 * n}
    columns = {name: mean + shared + rng.normal(size=len(index)) for name, mean in means.items()}
    return pd.DataFrame(columns, index)


@pytest.mark.parametrize(
    ("higher", "everywhere", "verdict"),
    [
        (["above"], True, "reproduced"),  # seen only because the differences are paired
        (["same"], False, "not reproduced"),
        (["above", "same"], False, "not reproduced"),
        (["mostly"], False, "reproduced"),
        (["mostly"], True, "not reproduced"),
    ],
)
def test_an_ordering_needs_every_difference(values, higher, everywhere, verdict):
    assert TOPIC.above("", values, higher, ["base"], everywhere).verdict == verdict


def test_a_trend_needs_every_step_in_its_direction(values):
    assert TOPIC.rises("", values["rising"], "n", (1, 2, 3)).verdict == "reproduced"
    assert TOPIC.rises("", values["rising"], "n", (3, 2, 1)).verdict == "not reproduced"
    plateau = values["mostly"] - values["base"]
    assert TOPIC.rises("", plateau, "n", (1, 2, 3)).verdict == "not reproduced"


def test_one_replication_reproduces_nothing(values):
    single = values.xs(0, level="replication", drop_level=False)
    assert TOPIC.above("", single, ["rising"], ["base"]).verdict == "not reproduced"


def test_pooling_treats_conditions_as_fixed(values):
    found = pooled(by_condition(100 * values.index.get_level_values("n") + values["base"]))
    assert found.mcse == pytest.approx(np.sqrt(101 / 1200), rel=0.1)


def test_empirical_critical_values_undo_an_inflated_test():
    """P values of U^2 under the tested model reject 0.22; U^4 otherwise gives 0.47, and 0.22."""

    def p_values(_, condition, seed):
        rng = np.random.default_rng(seed)
        for model in REDUCED_MODELS[:2]:
            p = rng.random(30) ** (2 if model == condition["generating_model"] else 4)
            yield {"tested_model": model, **dict(zip(Q.items, p, strict=True))}

    factors = {
        "n": [1],
        "distribution": ["x"],
        "quality": ["x"],
        "generating_model": REDUCED_MODELS[:2],
    }
    study = Study(
        "p", generate=lambda *_: 0, analyses={"p": p_values}, factors=factors, replications=200
    )
    rates = rejection_rates(run_study(study, workers=1))
    of_generating = rates["reference"] == "generating"
    assert (rates[of_generating]["mean"] - 0.05**0.5).abs().max() < 0.06
    rates = rates[~of_generating]
    inflated = (rates["generating_model"] == rates["tested_model"]) | (
        rates["reference"] == "empirical"
    )
    expected = np.where(inflated, 0.05**0.5, 0.05**0.25)
    assert len(rates) == 12
    assert ((rates["mean"] - expected).abs() < 3.5 * rates["mcse"]).all()
    binomial = np.sqrt(expected * (1 - expected) / 2000)
    assert (rates["mcse"] / binomial).between(0.8, 2.5).all()

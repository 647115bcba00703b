"""The evaluations against R's GDINA."""

import json
from functools import cache
from itertools import pairwise
from pathlib import Path

import pandas as pd
import pytest

import cdmref

HERE = Path(__file__).parent
# The DTMR data are under the GPL, so they are not bundled; these tests run where they are at hand.
OUTSIDE = HERE.parents[2] / "shared" / "data"


@cache
def case(name):
    if name == "ecpe":
        data, peers = cdmref.example(name), HERE / "ecpe_peers.json"
    else:
        data = OUTSIDE / name / "responses.csv", OUTSIDE / name / "q.csv"
        peers = OUTSIDE / name / "peers.json"
    if not peers.exists():
        pytest.skip(f"{name} is not bundled")
    return cdmref.fit(*data, method="EM", starts=1), json.loads(peers.read_text())


@pytest.mark.parametrize("name", ["ecpe", "dtmr"])
def test_model_fit(name):
    fit, peers = case(name)
    found, expected = cdmref.model_fit(fit), peers["model_fit"]
    # GDINA subtracts every parameter, though in DTMR two leave no trace in items and pairs.
    assert found.df == expected["M2.df"] + 2 * (name == "dtmr")
    assert found.m2 == pytest.approx(expected["M2"], rel=0.01)
    assert found.srmsr == pytest.approx(expected["SRMSR"], abs=1e-3)
    assert found.rmsea == pytest.approx(expected["RMSEA2"], abs=1e-3)


def test_rmsea_interval():
    found = cdmref.model_fit(case("ecpe")[0]).rmsea_interval
    assert found == pytest.approx((0.01154866, 0.01619863), abs=1e-6)


def test_booklets_that_follow_their_model_fit():
    found = cdmref.model_fit(case("dtmr_booklets")[0])
    assert found.df == 293
    assert found.p > 0.01


@pytest.mark.parametrize("name", ["ecpe", "dtmr", "dtmr_booklets"])
def test_accuracy_and_pvaf(name):
    fit, peers = case(name)
    accuracy = cdmref.classification_accuracy(fit, rule="MAP", method="plug-in")
    assert accuracy.profile == pytest.approx(peers["accuracy_map"]["profile"], abs=1e-3)
    assert list(accuracy.attributes) == pytest.approx(peers["accuracy_map"]["attributes"], abs=1e-3)
    expected = pd.DataFrame(peers["pvaf"]).T.stack()
    found = cdmref.validate_q(fit, "pvaf").pvaf
    assert found.index.tolist() == expected.index.tolist()
    assert found.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3)


@pytest.mark.parametrize("method", ["pvaf", "wald"])
def test_suggested_q(method):
    fit, peers = case("ecpe")
    found = cdmref.validate_q(fit, method).items["suggested"]
    assert " ".join(found) == peers["suggested"][method]


@pytest.mark.parametrize("name", ["ecpe", "dtmr"])
@pytest.mark.parametrize(
    "structure", ["independent", "loglinear", "higher_order_2pl", "chain_last_to_first"]
)
def test_structures_reach_the_peer(name, structure):
    fit, peers = case(name)
    options = {
        "higher_order_2pl": {"structure": "higher-order"},
        "chain_last_to_first": {"hierarchy": list(pairwise(fit.q.columns[::-1]))},
    }.get(structure, {"structure": structure})
    found = cdmref.fit(fit.data, fit.q, method="EM", **options).loglik
    slack = 0.5 if structure == "higher_order_2pl" else 0.01
    assert peers["structures"][structure] - slack <= found <= fit.loglik

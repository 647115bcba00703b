"""``cdmref fit`` with more attributes than can be listed."""

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm

FIT = "fit responses.csv q.csv --max-iter 20"


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    drawn = cdm.simulate(np.resize(np.eye(22, dtype=int), (44, 22)), 40)
    drawn.q.to_csv("q.csv")
    drawn.responses.to_csv("responses.csv", index=False)
    return command


@pytest.mark.parametrize(
    ("written", "count"), [("", 4), ("--structure factors", 4), ("--abilities 2", 2)]
)
def test_the_files_are_those_of_the_fit(written, count, run):
    _, summary, _ = run(f"{FIT} {written} --save fit.json --classify people.csv")
    assert f"factors with {count} abilities" in summary
    mastery = cdm.load("fit.json").mastery("responses.csv").add_suffix(" probability")
    np.testing.assert_allclose(pd.read_csv("people.csv")[mastery.columns], mastery)


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("--method EM", "22 attributes have too many"),
        ("--structure loglinear --abilities 2", "Only the structure factors takes abilities"),
        ("--abilities -1", "abilities"),
    ],
)
def test_refusals(written, message, run):
    status, _, errors = run(f"{FIT} {written}")
    assert status == 2
    assert message in " ".join(errors.split())

"""The commands on a test with every kind of item and attribute."""

import json

import pandas as pd
import pytest
from every_kind import Q_TEXT, answers

import cdmref as cdm

FIT = "fit r.csv q.csv --method BMM --starts 1"


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.csv").write_text(Q_TEXT)
    answers().to_csv("r.csv", index=False)


def test_fit_writes_levels_and_categories(command):
    options = "--levels L=3 --misconceptions B --classify people.csv --save fit.json --json"
    status, output, _ = command(f"{FIT} {options}")
    people, fit = pd.read_csv("people.csv"), cdm.load("fit.json", "r.csv")
    assert status == 0
    assert people[["A", "L", "S", "B"]].to_numpy().tolist() == fit.classify().to_numpy().tolist()
    assert people["items_answered"].tolist() == answers().count(axis=1).tolist()
    written = json.loads(output)["category_probabilities"]
    assert written["n1"]["B"]["10"] == fit.category_probabilities["n1", "B", "10"]


def test_max_score_gives_an_item_its_steps(command, tmp_path):
    (tmp_path / "q.csv").write_text("item,A,S\nb1,1,0\nb4,0,1\no1,1,1\no2,1,1\n")
    output = command(f"{FIT} --max-score o1=2 --max-score o2=3")[1]
    assert "4 items (2 with steps)" in output
    assert "o2 step 3" in output


@pytest.mark.parametrize("given", ["three", "2,3", "L=", "3 --levels L=3"])
def test_a_declaration_that_is_no_count_is_refused(command, given):
    status, _, errors = command(f"{FIT} --levels {given}")
    assert status == 2
    assert "NAME=NUMBER" in errors

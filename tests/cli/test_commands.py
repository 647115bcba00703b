"""``cdmref fit``, ``simulate`` and ``benchmark``."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm
from cdmref_validation.benchmarks.cases import simulated
from cdmref_validation.benchmarks.timing import measure
from cdmref_validation.benchmarks.workload import Workload


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    q = cdm.example("ecpe")[1].rename(columns={"lexical": "=lexical"})
    q.to_csv("q.csv")
    cdm.simulate(q, 300).responses.to_csv("responses.csv", index=False)
    return command


def test_fit_prints_what_the_library_gives(run):
    status, output, _ = run(
        "fit responses.csv q.csv --model dina --method em --json --save fit.json"
    )
    assert status == 0
    expected = cdm.fit("responses.csv", "q.csv", model="DINA", method="EM")
    assert json.loads(output)["loglik"] == cdm.load("fit.json").loglik == expected.loglik


@pytest.mark.parametrize(
    ("written", "method"),
    [
        ("", None),
        ("--method gibbs --chains 2 --effective-size 50 --r-hat 1.2", cdm.Gibbs(2, 50, 1.2)),
        ("--r-hat 1.1", cdm.Gibbs(r_hat=1.1)),
    ],
)
def test_the_sampler_and_its_files_are_the_librarys(written, method, run):
    status, output, errors = run(f"fit responses.csv q.csv --save f --classify p.csv {written}")
    expected = cdm.fit("responses.csv", "q.csv", method=method)
    assert (status, errors) == (0, "")
    assert output.startswith("GDINA by Gibbs")
    assert cdm.load("f").to_json() == expected.to_json()
    np.testing.assert_allclose(pd.read_csv("p.csv").filter(like="probability"), expected.mastery())


def test_the_command_takes_the_mode_of_very_many_people(run):
    pd.read_csv("responses.csv").assign(people=100).to_csv("many.csv", index=False)
    status, output, _ = run("fit many.csv q.csv --frequencies people")
    assert (status, output[:12]) == (0, "GDINA by BMM")
    assert "people are so many" in output


def test_classifications_keep_names_as_text(run):
    named = pd.read_csv("responses.csv").assign(id=["007", "=1+1", *map(str, range(298))])
    named.to_csv("named.csv", index=False)
    assert run("fit named.csv q.csv --method BMM --id-column id --classify people.csv")[0] == 0
    people = pd.read_csv("people.csv", dtype={"id": str})
    assert people["id"][:2].tolist() == ["007", "'=1+1"]
    assert (
        people["'=lexical"].tolist()
        == cdm.fit("responses.csv", "q.csv", method="BMM").classify()["=lexical"].tolist()
    )


@pytest.mark.parametrize("method", ["BMM", "Gibbs"])
def test_a_fit_that_does_not_converge_fails(method, run):
    status, output, errors = run(f"fit responses.csv q.csv --method {method} --max-iter 2 --save f")
    assert status == 1
    assert "NOT CONVERGED" in output
    assert errors.startswith(f"Warning: {method} did not converge")
    assert not cdm.load("f").converged


def test_simulated_files_can_be_fitted(run):
    assert (
        run("simulate q.csv -n 2000 --guess 0.05,0.1 --slip 0.1 -o r.csv --profiles p.csv")[0] == 0
    )
    recovered = (
        cdm.fit("r.csv", "q.csv", method="BMM").classify().to_numpy()
        == pd.read_csv("p.csv").to_numpy()
    )
    assert recovered.mean() > 0.98


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv q.csv", "absent.csv"),
        ("fit responses.csv q.csv --model rasch", "Unknown item model"),
        ("fit responses.csv q.csv --save responses.csv", "is an input"),
        ("fit responses.csv q.csv --save a.csv --classify a.csv", "same name"),
        ("fit responses.csv q.csv --save nowhere/fit.json", "does not exist"),
        ("fit responses.csv q.csv --hierarchy cohesive", "PREREQUISITE:ATTRIBUTE"),
        ("fit responses.csv q.csv --method em --chains 2", "Only the method Gibbs takes chains"),
        ("fit responses.csv q.csv --r-hat 0.9", "r_hat must be"),
        ("simulate q.csv --guess low", "--guess takes"),
        ("benchmark --suite none", "Unknown suite"),
    ],
)
def test_bad_input_is_a_message_and_status_two(line, message, run, tmp_path):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, output, errors = run(line)
    assert (status, output) == (2, "")
    assert message in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_benchmark_without_r_times_cdmref_alone(run, monkeypatch):
    monkeypatch.setenv("PATH", "")
    status, output, _ = run("benchmark --data . --only VB -o times.csv")
    assert status == 0
    assert "No R peer was found" in output
    times = pd.read_csv("times.csv")
    assert times["value"][0] == pytest.approx(
        cdm.fit("responses.csv", "q.csv", method="VB").objective
    )
    assert times["ratio"].isna().all()


def test_benchmark_shows_baselines_and_refusals():
    case = simulated(50)
    workloads = [
        Workload("a", "beside itself", case, lambda: 1.0, baselines={"again": lambda: 2.0}),
        Workload(
            "b", "refused", case, lambda: cdm.fit(case.responses, np.eye(30), method="EM").loglik
        ),
    ]
    times = measure(workloads, None, limit=1)
    assert (times["peer"][0], times["peer_value"][0]) == ("again", 2.0)
    assert "the limit is 20" in times["note"][1]


def test_help_and_import_load_nothing_heavy():
    code = (
        "import sys, cdmref; from cdmref.cli.main import build_app; build_app();"
        "print(sorted({'numpy', 'numba', 'pandas', 'pymc', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"

"""The command line's forms of fixed items, the lasso, given estimates and a user's own code."""

import json
import sys
from itertools import islice
from pathlib import Path

import pytest

import cdmref as cdm
from cdmref.io.user_code import load_object
from cdmref_validation.benchmarks import extended

OWN_CODE = (Path(__file__).parents[1] / "simulation/own_code.py").read_text()
FIT = "fit responses.csv q.csv --method BMM --starts 1"  # a later --method replaces this one


@pytest.fixture
def run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    q = cdm.example("ecpe")[1][:12]
    q.to_csv("q.csv")
    cdm.simulate(q, 400).responses.to_csv("responses.csv", index=False)
    Path("mine.py").write_text(OWN_CODE)
    bank = cdm.fit("responses.csv", "q.csv", model="DINA", method="BMM", starts=1)
    bank.save("bank.fit")
    bank.parameters.to_frame().to_csv("bank.csv", index=False)
    return command


def mine(name):
    return load_object(f"mine.py:{name}")[0]


@pytest.mark.parametrize(
    ("written", "options"),
    [
        ("--model nida", lambda: {"model": "NIDA"}),
        ("--model LCDM2 --method lasso", lambda: {"model": "LCDM2", "method": cdm.Lasso()}),
        ("--method Lasso --strength 0.01 --monotone", lambda: {"method": cdm.Lasso(0.01, True)}),
        ("--method lasso --strength 0.01,0.1", lambda: {"method": cdm.Lasso([0.01, 0.1])}),
        ("--fixed bank.fit", lambda: {"fixed": cdm.load("bank.fit")}),
        ("--fixed bank.csv", lambda: {"fixed": cdm.load("bank.fit")}),
        ("--model mine.py:counting", lambda: {"model": mine("counting")}),
        (
            f"--model {'mine.py:counting,DINA,' * 5}DINO,mine:counting",
            lambda: {"model": [mine("counting"), "DINA"] * 5 + ["DINO", mine("counting")]},
        ),
        ("--method mine:Smoothed", lambda: {"method": mine("Smoothed")(0.5)}),
        ("--method mine.py:strongly_smoothed", lambda: {"method": mine("Smoothed")(5.0)}),
        ("--structure mine.py:Exchangeable", lambda: {"structure": mine("Exchangeable")()}),
    ],
)
def test_an_option_gives_what_the_library_gives(written, options, run):
    status, output, errors = run(f"{FIT} --json {written}")
    assert status == 0, errors
    found = json.loads(output)
    expected = cdm.fit("responses.csv", "q.csv", starts=1, **{"method": "BMM"} | options())
    assert found["objective"] == pytest.approx(expected.objective, rel=1e-10)
    assert (found["n_parameters"], found["method"]) == (expected.n_parameters, expected.method)


@pytest.mark.parametrize("file", ["bank.csv", "bank.fit"])
def test_given_estimates_are_summarised_and_analysed(file, run):
    status, output, errors = run(f"fit responses.csv q.csv --model DINA --estimates {file}")
    assert (status, errors) == (0, "")
    assert "DINA by EM (maximum likelihood), at given values" in output
    assert f"{cdm.load('bank.fit').loglik:.2f}" in output
    status, output, errors = run(f"analyze responses.csv q.csv --model DINA --estimates {file}")
    assert status == 0, errors
    assert "given" in output
    assert "not converge" not in Path("analysis/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    "options",
    ["--model mine.py:counting --method mine.py:Smoothed", "--fixed some.csv --method BM"],
)
def test_certify_and_audit_take_the_same_options(options, run):
    Path("some.csv").write_text("item,pattern,probability\nE2,0,0.25\n")
    assert run(f"{FIT} {options} --save fit.json")[0] == 0
    cdm.load("fit.json").parameters.to_frame().to_csv("estimates.csv", index=False)
    status, output, errors = run(f"certify responses.csv q.csv {options}")
    assert status == 0, output + errors
    status, output, errors = run(f"audit responses.csv q.csv estimates.csv {options}")
    assert status == 0, output + errors


def test_simulate_takes_a_users_model_or_the_truth(run):
    assert run("simulate q.csv --model mine.py:counting --parameters true.csv -o a.csv")[0] == 0
    expected = cdm.simulate("q.csv", 1000, mine("counting"))
    assert Path("a.csv").read_text("utf-8-sig") == expected.responses.to_csv(index=False)
    assert run("simulate q.csv --truth bank.fit -o b.csv")[0] == 0
    expected = cdm.simulate("q.csv", 1000, parameters=cdm.load("bank.fit").parameters)
    assert Path("b.csv").read_text("utf-8-sig") == expected.responses.to_csv(index=False)


@pytest.mark.parametrize(
    ("line", "file"),
    [
        (f"{FIT} --fixed bank.fit --save", "bank.fit"),
        (f"{FIT} --fixed bank.csv --classify", "bank.csv"),
        (f"{FIT} --method mine:Smoothed --save", "mine.py"),
        (f"{FIT} --model mine.py:counting --save", "mine.py"),
        ("fit responses.csv q.csv --estimates bank.fit --save", "bank.fit"),
        ("simulate q.csv --truth bank.csv --parameters", "bank.csv"),
    ],
)
def test_no_output_replaces_a_file_that_an_option_names(line, file, run, monkeypatch):
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    before = Path(file).read_bytes()
    status, _, errors = run(f"{line} {file}")
    assert (status, Path(file).read_bytes()) == (2, before)
    assert "is an input of this command" in errors


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("--strength 0.1", "Only the method lasso takes strength"),
        ("--method EM --monotone", "Only the method lasso takes monotone"),
        ("--method lasso --strength weak", "--strength takes a number"),
        ("--method laso", "lasso"),
        ("--method mine.py:Absent", "mine.py defines no 'Absent'"),
        ("--method absent.py:Ridge", "FileNotFoundError"),
        ("--method mine.py:counting", "not a cdmref.Method"),
        ("--model mine.py:", "module:name or file.py:name"),
        ("--fixed absent.csv", "absent.csv"),
        ("--estimates bank.csv", "leave out 'starts'"),
    ],
)
def test_a_mistake_is_named(written, message, run):
    status, _, errors = run(f"{FIT} {written}")
    assert status == 2
    assert message in errors


def test_the_extended_workloads_time_the_fits_that_they_name():
    own_design, fixed, lasso = islice(extended.workloads([]), 3)
    case = own_design.case
    two_way = cdm.fit(case.responses, case.q, model="LCDM2", method="EM", starts=1)
    assert own_design.call() == pytest.approx(two_way.loglik, abs=1e-4)
    assert fixed.call() == pytest.approx(case.fit.loglik, abs=1e-4)  # held at that fit's estimates
    assert lasso.call() < case.fit.loglik - 1
    assert all("start <- list(c(" in each.r_setup() for each in (own_design, fixed, lasso))

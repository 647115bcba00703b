"""The stress run passes on sound code, and catches a planted crash, hang and NaN."""

import copy
import itertools
import re
import shlex
import signal
import time
import warnings
from dataclasses import replace

import numpy as np
import pytest

import cdmref as cdm
from cdmref.cli.main import main
from cdmref.simulation import load_study, run_study
from cdmref_validation.stress import running, steps
from cdmref_validation.stress.inspection import unexplained
from cdmref_validation.stress.outcomes import attempt
from cdmref_validation.stress.problems import draw_problem

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")


@pytest.fixture
def only(monkeypatch):
    def keep(*names):
        kept = {name: replace(steps.STEPS[name], every=1, displayed_every=1) for name in names}
        monkeypatch.setattr(running, "STEPS", kept)

    return keep


def stress(*arguments):
    with pytest.raises(SystemExit) as ended:
        main(["stress", *map(str, arguments)])
    return ended.value.code


@pytest.mark.parametrize("seed", [7599426683720021, 4716471515829986])
def test_a_structure_with_empty_classes_comes_to_rest(seed):
    """Its proportions near zero jitter for ever, by the rounding of the M-step."""
    with warnings.catch_warnings(action="ignore"):
        fit = draw_problem(seed, extended=False).fit(
            structure="higher-order", starts=4, max_iter=5000
        )
    assert fit.diagnostics.n_unconverged_starts == 0


def test_every_common_step_runs_and_a_folder_resumes(only, tmp_path, capsys):
    common = [name for name, step in steps.STEPS.items() if step.every == 1]
    only(*common)
    assert stress("--problems", 5, "--folder", tmp_path, "--workers", 1) == 0
    first = running.outcomes(load_study(tmp_path))
    assert stress("--problems", 12, "--folder", tmp_path, "--workers", 1) == 0
    table = running.outcomes(load_study(tmp_path))
    assert table["seconds"].iloc[: len(first)].equals(first["seconds"])
    assert set(table.loc[table["outcome"] == "fine", "step"]) == {"fit", *common}
    assert "12 problems, 0 with a crash" in capsys.readouterr().out


def spin(_):
    while True:
        try:
            sum(range(1000))
        except Exception:
            continue


def refuse(message):
    raise cdm.InputError(message)


@pytest.mark.parametrize(
    ("bug", "outcome", "detail"),
    [
        (lambda result: result.no_such_member, "crash", "AttributeError"),
        (lambda result: np.log(np.zeros(1)), "crash", "RuntimeWarning: divide by zero"),
        (lambda result: refuse("Not for this fit."), "crash", "Not for this fit."),
        (spin, "hang", "in spin"),
        (lambda result: time.sleep(60), "hang", "time.sleep"),
        (lambda result: replace(result, p=np.nan, note=""), "unexplained NaN", "ModelFit.p"),
        (lambda result: replace(result, note="Off by nan."), "unexplained NaN", "ModelFit.note"),
    ],
)
def test_a_planted_failure_is_caught_and_replayed(bug, outcome, detail, only, monkeypatch, capsys):
    result = cdm.model_fit(draw_problem(0).fit())
    only("model_fit")
    monkeypatch.setattr(cdm, "model_fit", lambda fit: bug(result))
    monkeypatch.setattr(running, "_generate", lambda *_: draw_problem(0))
    assert stress("--problems", 1, "--workers", 1, "--limit", 0.1 if outcome == "hang" else 60) == 1
    shown = capsys.readouterr().out
    assert f"\n{outcome}: " in shown
    assert stress(*shlex.split(re.search(r"Replay +cdmref stress (.*)", shown)[1])) == 1
    assert detail in capsys.readouterr().out.split(f"model_fit: {outcome}")[1]


@pytest.mark.parametrize(
    ("message", "outcome"), [("Too few items.", "refused"), ("It holds nan.", "crash")]
)
def test_a_refusal_passes_unless_it_is_of_a_nan(message, outcome, only, monkeypatch):
    only("validate_q")
    monkeypatch.setattr(cdm, "validate_q", lambda *_, **__: refuse(message))
    table = running.outcomes(run_study(running.stress_study(1, 0, 60), workers=1))
    assert table["outcome"].tolist() == ["fine", outcome]


def test_a_hang_is_caught_on_a_system_without_alarms(monkeypatch):
    monkeypatch.delattr(signal, "setitimer", raising=False)
    monkeypatch.delattr(signal, "SIGALRM", raising=False)
    assert attempt(lambda: (str(n) for n in itertools.count() if n < 0), 0.2).outcome == "hang"
    assert attempt(list, 0.2).outcome == "fine"


def test_a_problem_that_cannot_be_drawn_is_a_crash(monkeypatch, capsys):
    monkeypatch.setattr(cdm, "simulate", lambda *_, **__: 1 / 0)
    assert stress("--replay", 0) == 1
    assert "ZeroDivisionError" in capsys.readouterr().out


@pytest.fixture(scope="module")
def with_an_unanswered_item():
    data = cdm.simulate([[1, 0], [0, 1], [1, 1]] * 3, 300)
    responses = data.responses.assign(I9=np.nan)
    return replace(draw_problem(0), responses=responses, q=data.q, people={}, model={}, run={})


@pytest.mark.parametrize(
    ("name", "member", "column"),
    [
        ("standard_errors", None, "se"),
        ("item_tests", None, "p"),
        ("item_fit", "items", "rmsd"),
        ("item_fit", "pairs", "z"),
        ("validate_q", "items", "original_pvaf"),
    ],
)
def test_a_reason_excuses_only_its_own_cells(name, member, column, with_an_unanswered_item):
    problem = with_an_unanswered_item
    result = getattr(cdm, name)(fit := problem.fit())
    table = getattr(result, member) if member else result
    assert np.isnan(table[column].iloc[-1])
    assert list(unexplained(result, name, problem, fit)) == []
    for row, value in ((0, np.nan), (-1, np.inf)):
        changed = table.copy()
        changed.loc[table.index[row], column] = value
        wrong = copy.copy(result) if member else changed
        if member:
            vars(wrong)[member] = changed
        (place,) = unexplained(wrong, name, problem, fit, displayed=False)
        assert column in place

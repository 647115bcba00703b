"""The certificate passes right fits of every kind, and fails each way of being wrong."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref.cli.main import main
from cdmref_validation import Estimates, audit, auditing, certify
from cdmref_validation.candidate import Candidate
from cdmref_validation.checks import Check, Measurement, overall, run_checks
from cdmref_validation.exact import EXACT_CHECKS
from cdmref_validation.statement import METHODS
from cdmref_validation.suite.scenarios import MODELS, Q_MATRICES, methods_for

Q = Q_MATRICES[10]
DATA = cdmref.simulate(Q, 200, guess=0.1, slip=0.1, seed=3)


def failed(certificate):
    return certificate.checks.index[certificate.checks["verdict"] != "pass"].tolist()


@pytest.mark.parametrize(
    ("model", "method"), [(model, method) for model in MODELS for method in methods_for(model)]
)
def test_every_method_and_model_with_missing_answers_and_weights(model, method):
    rng = np.random.default_rng(1)
    responses = DATA.responses.mask(rng.random(DATA.responses.shape) < 0.15)
    responses.iloc[0] = np.nan
    weights = {"frequencies": rng.integers(0, 3, 200), "sampling_weights": rng.uniform(1, 9, 200)}
    fit = cdmref.fit(responses, Q, model=model, method=method, starts=1, **weights)
    assert failed(certify(fit)) == []


def test_a_boundary_fit_of_real_data():
    fit = cdmref.fit(*cdmref.example("ecpe"), method="EM")
    assert len(fit.diagnostics.boundary_items)
    assert len(fit.diagnostics.boundary_classes)
    certificate = certify(fit)
    assert certificate.passed
    assert {"value", "limit", "verdict"} <= set(certificate.checks)
    assert repr(certificate).startswith("Certified: GDINA by EM, 2,922 people")


@pytest.mark.parametrize("method", ["BM", "BMM", "VB"])
def test_a_prior_of_the_users_own(method):
    items = {"I7": (3, 3), ("I7", "11"): (9, 2), ("I10", "010"): (2, 5)}
    classes = pd.Series(np.arange(1.0, 9), DATA.parameters.class_proportions.index)
    prior = cdmref.Prior(none=(2, 7), some=(3, 4), items=items, classes=classes)
    models = ["GDINA"] * 6 + ["DINA", "DINO", "LCDM", "GDINA"]
    assert certify(cdmref.fit(DATA.responses, Q, model=models, method=method, prior=prior)).passed


@pytest.mark.parametrize("method", METHODS)
def test_a_fit_that_stopped_early_fails(method):
    certificate = certify(cdmref.fit(DATA.responses, Q, method=method, tol=1e-3, starts=1))
    assert not certificate.passed
    assert ("ELBO gradient" if method == "VB" else "KKT") in failed(certificate)


def test_the_flat_optimum_fails_and_other_starts_do_better():
    truth = DATA.parameters
    start = cdmref.Parameters(1 - truth.item_probabilities, truth.class_proportions)
    with pytest.warns(cdmref.FitWarning):
        fit = cdmref.fit(
            DATA.responses, Q, method="EMM", starts=start, algorithm=cdmref.Algorithm(orient=False)
        )
    certificate = certify(fit)
    assert failed(certificate) == ["not flat"]
    assert certificate.other_starts["objective"].max() > fit.objective + 100
    assert "not the global optimum" in repr(certificate)


@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_the_elbo_is_held_to_enumeration_on_a_tiny_sample():
    data = cdmref.simulate(Q_MATRICES[4], 7, seed=1)
    fit = cdmref.fit(data.responses, data.q, method="VB")
    assert certify(fit).checks.loc["evidence", "verdict"] == "pass"
    lowered = replace(Estimates.of(fit), objective=fit.objective - 1e-8)
    results = run_checks(EXACT_CHECKS, replace(Candidate.of(fit), estimates=lowered))
    assert {each.check for each in results if each.verdict == "fail"} == {"objective", "evidence"}


def test_only_a_pass_counts():
    def verdict(found):
        return Check("x", "", 1.0, "", lambda _: found).run(None).verdict

    assert [verdict(each) for each in (1.0, 1.1, np.inf)] == ["pass", "fail", "fail"]
    assert verdict(np.nan) == verdict(Measurement(0.0, doubt="no")) == "inconclusive"
    assert overall([]) == overall(["pass", "inconclusive"]) == "inconclusive"


@pytest.mark.parametrize("method", ["BMM", "Gibbs"])
def test_names_stay_text(method):
    q = Q.rename(index=lambda name: f"<b>{name}")
    responses = DATA.responses.set_axis(q.index, axis="columns")
    certificate = certify(cdmref.fit(responses, q, method=method))
    assert "&lt;b&gt;I" in certificate._repr_html_()
    assert "<b>I" not in certificate._repr_html_()


def test_what_cannot_be_certified_is_refused(tmp_path):
    cdmref.fit(DATA.responses, Q, method="BMM").save(tmp_path / "fit.json")
    with pytest.raises(cdmref.InputError, match="without its responses"):
        certify(cdmref.load(tmp_path / "fit.json"))
    with pytest.raises(cdmref.InputError, match="not a Parameters"):
        certify(DATA.parameters)


@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_too_large_a_problem_is_refused_before_any_search(monkeypatch):
    data = cdmref.simulate(np.eye(12, dtype=int), 25_000, guess=0.0, slip=0.0)
    responses = data.responses * 0 + data.responses.iloc[0]  # one pattern, which is quick to fit
    with pytest.raises(cdmref.InputError, match="limit on rows x profiles"):
        certify(cdmref.fit(responses, data.q, method="BMM", starts=1, max_iter=1))
    monkeypatch.delattr(auditing, "refit")
    with pytest.raises(cdmref.InputError, match="limit on rows x profiles"):
        audit(responses, data.q, data.parameters)


@pytest.mark.parametrize(
    ("options", "status"),
    [([], 0), (["--max-iter", "50"], 1), (["--method", "BMM", "--tol", "0.01"], 1)],
)
@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_command(tmp_path, capsys, options, status):
    DATA.responses.to_csv(tmp_path / "responses.csv", index=False)
    Q.to_csv(tmp_path / "q.csv")
    with pytest.raises(SystemExit) as ended:
        main(["certify", str(tmp_path / "responses.csv"), str(tmp_path / "q.csv"), *options])
    assert ended.value.code == status
    assert capsys.readouterr().out.startswith("Not certified" if status else "Certified")

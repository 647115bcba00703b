"""Certificates, posteriors and audits of scores, options, strategies, levels and misconceptions."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import cdmref as cdm
from cdmref_validation import audit, certify
from cdmref_validation.as_written import WRITTEN_CHECKS, AsWritten
from cdmref_validation.candidate import Candidate
from cdmref_validation.chain_checks import CHAIN_CHECKS
from cdmref_validation.chains import Chains
from cdmref_validation.checks import run_checks
from cdmref_validation.exact import EXACT_CHECKS
from cdmref_validation.factor_checks import FACTOR_CHECKS
from cdmref_validation.suite.groups.category_bugs import detection
from cdmref_validation.suite.kinds import KINDS
from cdmref_validation.suite.planted.in_the_categories import CATEGORY_BUGS, Textbook

OUTSIDE = Path(__file__).parents[1] / "fitting" / "extended"
MIXED = KINDS["mixed"]
ANSWERS = MIXED.responses(400, np.random.default_rng(0), 0.1)


def mixed(method, **options):
    return cdm.fit(ANSWERS, MIXED.q, method=method, **{"model": MIXED.models} | options)


def unmet(checks, subject):
    results = run_checks(checks, subject)
    assert results
    return [each.check for each in results if each.verdict != "pass"]


@pytest.mark.parametrize(
    ("name", "model", "declared"),
    [
        ("sequential", "GDINA", {}),
        ("multiple_choice", "MCDINA", {}),
        ("levels", "GDINA", {"levels": 3}),
        ("multiple_strategies", "MSDINA", {}),
        ("bug_dino", "BUGDINO", {}),
        ("misconceptions", "SISM", {"misconceptions": ["B1", "B2"]}),
    ],
)
def test_the_fits_that_match_r_solve_their_problems(name, model, declared):
    q = cdm.QMatrix(OUTSIDE / name / "q.csv", **declared)
    fit = cdm.fit(OUTSIDE / name / "responses.csv", q, model=model, method="EM", starts=1)
    assert not unmet(EXACT_CHECKS, Candidate.of(fit)) + unmet(WRITTEN_CHECKS, AsWritten.of(fit))


def test_a_mixed_test_is_certified_with_groups_and_a_hierarchy():
    setting = {"groups": np.arange(400) % 2, "free_items": ["I13"], "hierarchy": [("A", "B>=2")]}
    certificate = certify(mixed("BMM", model=MIXED.models | {"I10": "GDM"}, **setting))
    assert certificate.passed
    assert {check.name for check in WRITTEN_CHECKS} <= set(certificate.checks.index)
    assert "M-step as written" in str(certificate.summary())


@pytest.mark.parametrize("method", ["VB", cdm.Lasso(0.004)], ids=["VB", "lasso"])
def test_other_objectives(method):
    assert not unmet(EXACT_CHECKS, Candidate.of(mixed(method, model=None, starts=1)))


@pytest.mark.parametrize("structure", ["saturated", "factors"])
def test_what_a_sampler_reports_follows_from_its_draws(structure):
    fit = mixed(cdm.Gibbs(2, 30, 1.3), structure=structure)
    checks = FACTOR_CHECKS if structure == "factors" else CHAIN_CHECKS
    wanted = ("feasible draws", "means of the draws", "mastery", "integrated log-likelihood")
    assert not unmet([check for check in checks if check.name in wanted], Chains.of(fit))
    assert not unmet(WRITTEN_CHECKS, AsWritten.of(fit))


def test_wrong_reports_fail():
    right = AsWritten.of(mixed("BM", starts=1))
    swapped = right.categories.rename({"B": "C", "C": "B"}, level="category")
    assert "categories" in unmet(WRITTEN_CHECKS, replace(right, categories=swapped))
    mirrored = right.classes.rename(lambda profile: profile[:2] + "10"[int(profile[2])])
    failed = unmet(WRITTEN_CHECKS, replace(right, classes=mirrored))
    assert {"prevalence as written", "log-likelihood as written"} <= set(failed)


@pytest.mark.parametrize("bug", CATEGORY_BUGS.values(), ids=CATEGORY_BUGS)
def test_a_planted_bug_fails_a_check_that_recodes_nothing(bug):
    failed = detection(bug.name, bug.estimator, bug.setting).failed
    assert any(name.endswith("as written") for name in failed)


def test_without_a_bug_the_same_estimator_passes():
    assert {each.verdict for each in detection(None, Textbook, "options").results} == {"pass"}


def test_an_audit_tells_the_mode_from_the_maximum():
    kind = KINDS["options"]
    answers = kind.responses(300, np.random.default_rng(0))
    mode = cdm.fit(answers, kind.q, method="BM").parameters
    verdicts = [
        audit(answers, kind.q, mode, method=name, starts=1).verdict for name in ("BM", "EM")
    ]
    assert verdicts == ["correct", "wrong"]

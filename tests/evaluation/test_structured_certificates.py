"""Exact checks of structures, hierarchies and groups, and the errors that they must catch."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref.model.structures import higher_order
from cdmref_validation import Estimates, audit, certify
from cdmref_validation.candidate import Candidate
from cdmref_validation.checks import run_checks
from cdmref_validation.exact import EXACT_CHECKS

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [1, 0, 1], [1, 1, 1]])
N, FORK = 600, [("A1", "A2"), ("A1", "A3")]
GROUPS = {"groups": np.arange(N) % 2, "free_items": ["I1", "I10"]}
MIXED = ["GDINA"] * 8 + ["DINA", "DINO", "LLM", "RRUM"]


@cache
def responses():
    drawn = cdmref.simulate(Q, N, guess=0.15, slip=0.15, distribution="mvnormal").responses
    return drawn.mask(np.random.default_rng(0).random(drawn.shape) < 0.05)


def fitted(**options):
    return cdmref.fit(responses(), Q, starts=1, **{"method": "BMM"} | options)


def failures(candidate):
    return {each.check for each in run_checks(EXACT_CHECKS, candidate) if each.verdict != "pass"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"structure": "independent", "method": "EM"}, "structure"),
        ({"structure": "loglinear", "prior": cdmref.Prior(classes=3), "model": MIXED}, "structure"),
        ({"structure": "higher-order", "method": "EMM"}, "quadrature"),
        ({"hierarchy": FORK, "model": MIXED}, "KKT"),
        ({"hierarchy": [("A1", "A2"), ("A2", "A3")], "model": "ACDM", "method": "EM"}, "KKT"),
        ({"hierarchy": FORK, "method": "VB"}, "ELBO gradient"),
        (GROUPS | {"sampling_weights": np.arange(N) % 5 + 1, "model": MIXED}, "shared items"),
        (GROUPS | {"method": "VB"}, "posterior means"),
        (GROUPS | {"structure": "loglinear", "hierarchy": FORK}, "structure"),
    ],
)
def test_right_fits_are_certified(options, expected):
    certificate = certify(fitted(**options))
    assert certificate.passed, certificate
    assert {expected, "information"} <= set(certificate.checks.index)


def claims(fit, other, **changes):
    """Another fit's estimates, passed off as this one's."""
    return replace(Candidate.of(fit), estimates=replace(Estimates.of(other), **changes))


def test_a_missing_interaction_is_caught():
    fit, simpler = fitted(structure="loglinear"), fitted(structure="independent")
    padded = simpler.structure_parameters.reindex(fit.structure_parameters.index, fill_value=0.0)
    found = failures(claims(fit, simpler, structure_parameters=padded))
    assert found == {"KKT", "projected gradient", "fixed point"}


@pytest.mark.parametrize("structure", ["independent", "loglinear", "higher-order"])
def test_free_proportions_are_not_a_structure(structure):
    fit = fitted(structure=structure, **GROUPS)
    found = claims(fit, fitted(**GROUPS), structure_parameters=fit.structure_parameters)
    assert "structure" in failures(found)


def test_stopping_early_is_caught_in_a_higher_order_fit():
    assert "KKT" in failures(Candidate.of(fitted(structure="higher-order", tol=1e-3)))


def test_a_coarse_quadrature_is_caught(monkeypatch):
    monkeypatch.setattr(higher_order, "_ABILITY_STEP", 1.5)
    q = pd.DataFrame(Q, columns=["x", "y", "z"])  # other names, so that no design is reused
    fit = cdmref.fit(responses(), q, structure="higher-order", starts=1, method="BMM")
    assert {"structure", "quadrature"} <= failures(Candidate.of(fit))


@pytest.mark.parametrize("method", ["EM", "BMM", "VB"])
def test_items_freed_or_shared_by_mistake_are_caught(method):
    fit = fitted(method=method, **GROUPS)
    freed, shared = (fitted(method=method, **GROUPS | {"free_items": i}) for i in ("all", None))
    assert "shared items" in failures(claims(fit, freed))
    assert "fixed point" in failures(claims(fit, shared))


def test_a_shared_prior_counted_in_each_group_is_caught():
    groups = {"groups": GROUPS["groups"], "method": "BM"}
    doubled = cdmref.Prior(none=(2, 4), some=(3, 3), all=(4, 2))
    found = failures(claims(fitted(**groups), fitted(prior=doubled, **groups)))
    assert {"objective", "KKT", "fixed point"} <= found


def test_groups_mixed_up_are_caught():
    swapped = fitted(method="EM", **GROUPS | {"groups": 1 - GROUPS["groups"]})
    assert {"log-likelihood", "KKT"} <= failures(claims(fitted(method="EM", **GROUPS), swapped))


def test_a_hierarchy_imposed_afterwards_is_caught():
    fit, free = fitted(hierarchy=FORK, method="EM"), fitted(method="EM")
    shares = free.class_proportions[fit.class_proportions.index]
    cut = claims(
        fit,
        fit,
        item_probabilities=free.item_probabilities[fit.item_probabilities.index],
        class_proportions=shares / shares.sum(),
    )
    assert {"KKT", "fixed point"} <= failures(cut)


@pytest.mark.parametrize(
    "options",
    [
        {"hierarchy": FORK},
        {"structure": "loglinear"},
        {"structure": "higher-order"},
        GROUPS,
        GROUPS | {"method": "VB"},
        GROUPS | {"structure": "independent", "hierarchy": FORK},
    ],
)
def test_the_audit_tells_converged_from_unconverged_estimates(options, tmp_path):
    options = {"method": "BM"} | options
    right, early = fitted(**options).parameters, fitted(tol=5e-2, **options).parameters
    right.to_frame().round(5).to_csv(tmp_path / "estimates.csv", index=False)
    assert audit(responses(), Q, tmp_path / "estimates.csv", starts=2, **options).passed
    assert audit(responses(), Q, early, starts=2, **options).verdict != "correct"


def test_the_audit_sees_estimates_of_a_wider_model():
    free = fitted(**GROUPS | {"free_items": "all"}).parameters
    for estimates, options in ((fitted().parameters, {"structure": "independent"}), (free, GROUPS)):
        result = audit(responses(), Q, estimates, method="BMM", starts=2, **options)
        assert (result.verdict, result.checks.loc["feasible", "verdict"]) == ("wrong", "fail")

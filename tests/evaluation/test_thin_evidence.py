"""Results stay modest where the design, the weights or dependent items leave little evidence."""

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm
from cdmref.estimation.cautions import without_fit_warnings

pytestmark = pytest.mark.filterwarnings("error::cdmref.errors.FitWarning")

ROWS = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [1, 0, 1], [0, 1, 1]] * 2
Q = pd.DataFrame(ROWS, [f"I{number}" for number in range(1, 19)], list("ABC"))
SHORT = Q.iloc[[0, 1, 2, 3, 4, 5, 12, 13, 14]]


def draw(n, q=Q, noise=0.15):
    return cdm.simulate(q, n, "DINA", guess=noise, slip=noise)


def findings(responses, q=Q, **options):
    with without_fit_warnings():
        return {
            each.step: each
            for each in cdm.analyze(responses, q, method="BMM", starts=3, **options).findings
        }


@pytest.mark.parametrize("follows", [False, True], ids=["copy", "follow-up"])
def test_an_attribute_that_became_a_pair_of_items_is_diagnosed(follows):
    responses = draw(1000, SHORT).responses
    responses["I4"] = responses["I1"] * (responses["I4"] if follows else 1)
    responses.loc[0, ["I1", "I4"]] = 0, 1
    with pytest.warns(cdm.FitWarning, match="hardly ever right unless"):
        fit = cdm.fit(responses, SHORT, method="BMM")
    assert fit.diagnostics.dependent_items == [("I4", "I1") if follows else ("I1", "I4")]
    found = findings(responses, SHORT)
    assert (found["fit"].tone, found["accuracy"].tone) == ("problem", "review")


@pytest.mark.parametrize("noise", [0.001, 0.02, 0.15, 0.35])
def test_independent_items_are_not_called_dependent(noise):
    assert (
        cdm.fit(
            draw(1000, noise=noise).responses, Q, starts=1, method="BMM"
        ).diagnostics.dependent_items
        == []
    )


@pytest.mark.parametrize("name", ["ecpe", "fraction"])
def test_the_examples_have_no_dependent_items(name):
    with without_fit_warnings():
        assert cdm.fit(*cdm.example(name), starts=1, method="BMM").diagnostics.dependent_items == []


@pytest.mark.parametrize(("rule", "structure"), [("MLE", "saturated"), ("EAP", "independent")])
def test_accuracy_is_among_the_classified(rule, structure):
    drawn = draw(4000)
    responses = drawn.responses.astype(float)
    responses.loc[::2, Q["C"] == 1] = np.nan
    fit = cdm.fit(responses, Q, structure=structure, starts=1, method="BMM")
    profiles = fit.classify(rule=rule)
    right = (profiles == drawn.profiles).where(profiles.notna())
    for replications in 0, 3:
        found = cdm.classification_accuracy(fit, rule, replications=replications)
        assert found.attributes.tolist() == pytest.approx(right.mean().tolist(), abs=0.015)
        assert found.profile == pytest.approx(right.dropna().all(axis=1).mean(), abs=0.025)


@pytest.mark.parametrize("method", ["pvaf", "wald"])
def test_a_stop_rule_changes_no_q_vector_of_a_true_model(method):
    responses = draw(1500).responses
    errors_before = (1 - responses).cumsum(axis=1).shift(1, axis=1, fill_value=0)
    result = cdm.validate_q(
        cdm.fit(responses.mask(errors_before >= 4), Q, starts=1, method="BMM"), method
    )
    assert result.changes.empty
    assert method == "pvaf" or "is not judged" in result.note


def test_a_wrong_q_vector_is_still_found_with_missing_answers():
    responses, wrong = draw(1500).responses, Q.copy()
    wrong.loc["I7", "B"] = 1
    responses = responses.mask(np.random.default_rng(0).random(responses.shape) < 0.6)
    changes = cdm.validate_q(cdm.fit(responses, wrong, starts=1, method="BMM"), "wald").changes
    assert changes.loc["I7", "drop"] == "B"


def test_a_free_item_is_unanswered_only_in_its_group():
    responses, groups = draw(600).responses.astype(float), np.arange(600) % 2
    responses.loc[groups == 0, "I13"] = np.nan
    responses.loc[groups == 0, "I1"] = 1
    with pytest.warns(cdm.FitWarning, match="free item 'I13' in group '0'"):
        fit = cdm.fit(responses, Q, groups=groups, free_items=["I1", "I13"], starts=1, method="BMM")
    found = fit.diagnostics
    assert found.unanswered_items == found.constant_items == []
    assert found.unanswered_in_group.to_dict() == pytest.approx({(0, "I13"): 300})
    for test in "calibrated", "wald", "lr", "score":
        with without_fit_warnings():
            row = cdm.item_tests(fit, test, models=["DINO"]).loc["I13", "DINO"]
        assert row["p"] < 1e-6


def test_one_huge_weight_leaves_too_few_people():
    weights = np.r_[300, np.ones(599)]
    with pytest.warns(cdm.FitWarning, match="600 people, whose unequal weights make them worth 9"):
        fit = cdm.fit(draw(600).responses, Q, sampling_weights=weights, starts=1, method="BMM")
    assert f"design effect {fit.design_effect:.2f}" in fit.summary()


def test_tests_of_a_tiny_sample_are_not_called_fine():
    found = findings(draw(8).responses)
    assert [step for step, each in found.items() if each.tone == "fine"] == ["q_check"]


def test_no_dif_shows_little_of_a_small_group():
    finding = findings(draw(600).responses, groups=np.arange(600) < 20)["dif"]
    assert finding.tone == "note"
    assert "counts as 20 people" in finding.text


def test_items_without_answers_favour_no_model():
    responses = draw(600).responses.assign(I13=np.nan, I14=1)
    assert findings(responses)["selection"].text.startswith("For the 4 items")


def test_a_report_names_numbered_groups_and_omits_a_structure_that_is_not_estimable():
    responses = draw(600).responses.astype(float).assign(grade=np.arange(600) % 2 + 4)
    responses.loc[responses["grade"] == 5, Q.index[Q["C"] == 1]] = np.nan
    with without_fit_warnings():
        analysis = cdm.analyze(
            responses, Q, groups="grade", structure="loglinear", starts=1, method="BMM"
        )
    assert analysis.tables()["structure"].index.unique("group").tolist() == [4]
    assert "(grade 4)" in analysis.to_html()
    assert cdm.plots.residuals(analysis.item_fit).axes[1].get_title("left") == "group 5"

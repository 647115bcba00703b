"""The evaluations on ordered and nominal items, strategies, levels and misconceptions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from every_kind import QUICK, Q, answers, declared, simulated

import cdmref as cdm
from cdmref.evaluation.correlations import attribute_correlations
from cdmref.evaluation.redrawing import sit_again
from cdmref.evaluation.unlisted import pairs as unlisted_pairs
from cdmref.evaluation.unlisted.item_fit import compare_with_draws

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")

POINT = {"method": "BMM", "starts": 1}
ITEMS = list(Q["item"].unique())
PARTS = pd.Series(dict.fromkeys(ITEMS, 1) | {"o1": 2, "o2": 3, "n1": 3, "n2": 2})
POINTS = PARTS.mask(PARTS.index.isin(["n1", "n2"]), 1)


@cache
def complete():
    return cdm.fit(simulated().responses, declared(), **POINT)


@cache
def with_gaps():
    return cdm.fit(answers(), declared(), **POINT)


@cache
def unlisted():
    return cdm.fit(answers(), declared(), method=QUICK, structure="factors")


def points(responses):
    keys = {"n1": responses["n1"] == "C", "n2": responses["n2"] == "B"}
    return responses.assign(**keys).astype(float).where(responses.notna())


def with_linked_distractors():
    """Right and wrong are as they were, but a wrong option of n2 follows item b5."""
    responses = simulated().responses.copy()
    wrong = responses["n2"] != "B"
    responses.loc[wrong, "n2"] = np.where(responses.loc[wrong, "b5"] == 1, "A", "C")
    return responses


def test_m2_has_the_margins_of_all_categories_and_no_pairs_within_an_item():
    result, parts = cdm.model_fit(complete()), PARTS.sum()
    margins = parts + (parts**2 - (PARTS**2).sum()) // 2
    assert margins - complete().n_parameters <= result.df <= margins - len(ITEMS) * 2
    assert (result.n_pairs, result.n_pairs_left_out) == (105, 0)
    assert result.p > 0.001
    excess = max(result.m2 - result.df, 0)
    assert result.rmsea == pytest.approx(np.sqrt(excess / (600 * result.df)))
    assert "adjusted M2" in str(result)


def test_dependent_distractors_are_found():
    fit = cdm.fit(with_linked_distractors(), declared(), **POINT)
    result, pairs = cdm.model_fit(fit), cdm.item_fit(fit).pairs
    assert result.p < 1e-6
    assert result.rmsea == pytest.approx(np.sqrt((result.m2 - result.df) / (600 * result.df)))
    assert result.srmsr_beyond_chance > cdm.model_fit(complete()).srmsr_beyond_chance
    assert pairs["p"].idxmin() == ("b5", "n2")
    assert pairs.at[("b5", "n2"), "compared"] in ("score, option A", "score, option C")
    checked = cdm.predictive_check(fit, 40).pairs
    assert checked["z"].abs().idxmax() == ("b5", "n2")


def test_pairs_have_the_correlations_of_scores_and_options():
    result, given = cdm.item_fit(with_gaps()), answers()
    assert list(result.items.index) == ITEMS
    assert result.items["n"].tolist() == given.count().tolist()
    np.testing.assert_allclose(result.items["observed"], points(given).mean() / POINTS)
    assert len(result.pairs) == 105
    for (item, other), row in result.pairs.iterrows():
        both = given[[item, other]].dropna()
        one, two = (
            (both[name] if shown == "score" else both[name] == shown[-1]).astype(float)
            for name, shown in zip(both, row["compared"].split(", "), strict=True)
        )
        assert (row["n"], row["observed"]) == pytest.approx((len(both), one.corr(two)))


def test_expected_correlations_are_those_of_the_fitted_model():
    many = cdm.simulate(declared(), 40_000, parameters=complete().parameters).responses
    pairs = cdm.item_fit(complete()).pairs
    for item, other in ("o1", "o2"), ("b3", "o2"):
        assert pairs.at[(item, other), "expected"] == pytest.approx(
            many[item].corr(many[other]), abs=0.02
        )


def test_item_fit_from_drawn_profiles_agrees():
    listed, (_, measures, _) = cdm.item_fit(with_gaps()).items, compare_with_draws(unlisted())
    drawn = pd.DataFrame(measures[:, 0].T, ITEMS, listed.columns[:6])
    np.testing.assert_allclose(drawn[["n", "observed"]], listed[["n", "observed"]], atol=1e-6)
    np.testing.assert_allclose(drawn[["expected", "gdi"]], listed[["expected", "gdi"]], atol=0.04)
    assert (drawn["discrimination"] > 0.5).all()


@pytest.mark.parametrize("fit", [with_gaps, unlisted])
def test_a_total_score_counts_steps_and_keys(fit):
    result = cdm.predictive_check(fit(), 40, routed=False)
    totals = np.bincount(points(answers()).sum(axis=1).astype(int), minlength=POINTS.sum() + 1)
    np.testing.assert_allclose(result.scores["observed"], totals)
    means = result.scores.index.to_numpy() @ result.scores[["observed", "replicated"]] / 600
    assert means["replicated"] == pytest.approx(means["observed"], abs=0.3)
    assert result.pairs["n"].tolist() == cdm.item_fit(with_gaps()).pairs["n"].tolist()


def test_parts_that_are_not_reached_are_no_routing():
    assert not cdm.predictive_check(complete(), 20).routed
    assert not cdm.predictive_check(complete(), 20, routed=True).routed


def test_a_log_has_the_same_pairs(monkeypatch):
    fit = unlisted()
    of_test = cdm.predictive_check(fit, 20, routed=False).pairs
    monkeypatch.setattr(unlisted_pairs, "_LOG", 0.0)
    of_log = cdm.predictive_check(fit, 20, routed=False).pairs
    pd.testing.assert_series_equal(of_log["n"], of_test["n"])
    assert (of_log["compared"] == of_test["compared"]).mean() > 0.9


def test_a_second_sitting_has_whole_items():
    fit = unlisted()
    again = sit_again(fit.specification, fit.solution.beliefs, fit.data, np.random.default_rng(0))
    assert again.to_frame().count().tolist() == answers().count().tolist()
    assert (again.scheme.cut_short(again.patterns) == again.patterns).all()
    np.testing.assert_allclose(points(again.to_frame()).mean(), points(answers()).mean(), atol=0.2)


def test_accuracy_is_of_the_attributes_as_written():
    fit = with_gaps()
    result = cdm.classification_accuracy(fit, method="plug-in")
    posterior, chosen = fit.profile_posterior(), fit.classify().to_numpy()
    profiles = np.array([[*map(int, name)] for name in posterior.columns])
    agree = np.einsum("np,npa->na", posterior, profiles == chosen[:, None])
    np.testing.assert_allclose(result.attributes, agree.mean(axis=0))
    assert list(result.attributes.index) == ["A", "L", "S", "B"]
    assert list(result.by_attribute.index) == ["A", "L", "L>=1", "L>=2", "S", "B"]
    held = fit.mastery()["B"]
    expected = [held.mean(), held @ chosen[:, 3] / held.sum()]
    np.testing.assert_allclose(
        result.by_attribute.loc["B", ["prevalence", "sensitivity"]], expected
    )
    drawn = cdm.classification_accuracy(unlisted()).by_attribute
    np.testing.assert_allclose(drawn, result.by_attribute, atol=0.08)
    corrected = cdm.classification_accuracy(fit, replications=2).attributes
    np.testing.assert_allclose(corrected, result.attributes, atol=0.05)
    assert list(attribute_correlations(fit)) == ["A", "L", "S", "B"]


@pytest.mark.parametrize("test", ["wald", "lr"])
def test_dif_is_by_step_and_by_nominal_item(test):
    responses, second = simulated().responses.copy(), np.arange(600) % 2 == 1
    responses.loc[second, "n1"] = responses.loc[second, "n1"].replace({"A": "D", "D": "A"})
    anchors = [*ITEMS[:11], "o2 step 1"]
    table = cdm.dif(responses, declared(), second, test=test, anchors=anchors, starts=1)
    assert list(table.index) == ["o2 step 2", "o2 step 3", "n1", "n2", "s1"]
    assert table["df"].tolist() == [2, 8, 12, 6, 2]
    assert table.index[table["p"] < 1e-4].tolist() == ["n1"]
    assert table.at["n1", "difference"] > 0.3


def test_an_option_is_no_anchor():
    with pytest.raises(cdm.InputError, match="as a whole"):
        cdm.dif(answers(), declared(), np.arange(600) % 2, anchors="n1 option C")


def test_levels_keep_their_order_in_the_hierarchy_test():
    with pytest.raises(cdm.InputError, match="own levels"):
        cdm.hierarchy_test(complete())
    fit = cdm.fit(answers(), declared(), hierarchy=[("A", "L>=2")], **POINT)
    result = cdm.hierarchy_test(fit, replications=2)
    assert sorted(result.excluded.index) == ["0200", "0201", "0210", "0211"]
    assert result.statistic > 5 * result.replicates.max()


@pytest.mark.parametrize("method", ["NPC", "GNPC"])
def test_nonparametric_profiles_are_as_written(method):
    found = cdm.classify_nonparametric(answers(), declared(), method).profiles
    assert (found == simulated().profiles).mean().min() > 0.8


def test_each_option_points_to_its_group():
    q = Q[Q["item"] == "n1"][["item", "option", "A", "S"]]
    found = cdm.classify_nonparametric(pd.DataFrame({"n1": list("ABCD")}), q, "NPC")
    assert found.profiles.to_numpy().tolist() == [[1, 0], [0, 0], [1, 1], [0, 1]]
    np.testing.assert_allclose(found.distance, [0, 3 / 8, 0, 0])


def steps(*items):
    rows = [(f"i{j}", h + 1, *row) for j, item in enumerate(items) for h, row in enumerate(item)]
    return pd.DataFrame(rows, columns=["item", "step", "A", "B"])


@pytest.mark.parametrize(
    ("items", "verdict"),
    [
        ([[(1, 0), (1, 1)], [(0, 1)]] * 3, "yes"),
        ([[(1, 0), (0, 1)]] * 3, "undecided"),  # as binary items, its steps would do
        ([[(1, 0), (1, 1)]] * 3, "no"),
    ],
)
def test_first_steps_prove_and_all_steps_refute(items, verdict):
    check = cdm.check_q(steps(*items))
    assert check.identifiable.at["DINA", "strict"] == verdict
    assert "first steps" in check.note
    assert check.attributes.at["A", "items"] == 3


def test_options_tell_profiles_apart():
    options = [("n", "a", 1, 1), ("n", "b", 1, 0), ("n", "c", 0, 1)]
    singles = [(f"i{j}", None, j % 2, 1 - j % 2) for j in range(4)]

    def check(rows):
        return cdm.check_q(pd.DataFrame(rows, columns=["item", "option", "A", "B"]))

    assert check(options).all_told_apart.all()
    assert (
        "steps" not in check([*options, ("m", "a", 1, 0), ("m", "b", 0, 0), ("m", "c", 0, 0)]).note
    )
    assert (check(options).identifiable == "undecided").all(axis=None)
    assert (check(options + singles).identifiable == "yes").all(axis=None)
    assert check(options[:2]).indistinguishable["GDINA"].to_dict() == {"00": "00", "01": "00"}


def test_a_level_that_no_item_needs_is_not_identified():
    check = cdm.check_q(cdm.QMatrix([[2]] * 3, levels=3))
    assert (check.identifiable == "no").all(axis=None)
    assert check.indistinguishable["DINA"].to_dict() == {"0": "0", "1": "0"}


@cache
def misspecified():
    wrong = Q.copy()
    wrong.loc[1, "L"] = 2  # another level
    wrong.loc[10, ["A", "S"]] = 0, 1  # a step on another attribute
    wrong.loc[5, "B"] = 0  # a misconception is overlooked
    wrong.loc[20, "L"] = 1  # a key's level
    responses = cdm.simulate(declared(), 1500, "DINA", 0.1, 0.1).responses
    return cdm.fit(responses, declared(wrong), **POINT)


@pytest.mark.parametrize("method", ["posterior", "pvaf", "wald"])
def test_suggestions_come_back_as_written(method):
    fit = misspecified()
    result = cdm.validate_q(fit, method)
    mended = {"b2": "0100", "o1 step 1": "1000", "b6": "1001", "n2": "1200"}
    assert result.changes["suggested"][list(mended)].to_dict() == mended
    assert result.changes.loc["b2", ["add", "drop"]].tolist() == ["L>=1", "L>=2"]
    assert "'s1' is not judged" in result.note
    assert "'n1', 'n2' only the key" in result.note
    assert result.items.loc["s1"].drop(["original", "suggested"]).isna().all()
    pd.testing.assert_frame_equal(result.original, fit.q)
    refitted = cdm.fit(fit.data, result.suggested, **POINT)
    assert refitted.loglik > fit.loglik + 100
    assert list(refitted.prevalence.index) == ["A", "L>=1", "L>=2", "S", "B"]
    assert refitted.specification.attributes == fit.specification.attributes


@pytest.mark.parametrize("method", ["posterior", "pvaf"])
def test_a_gdm_item_takes_an_attribute_with_all_its_levels(method):
    q = np.array([[1, 0], [0, 1]] * 6 + [[1, 1]])
    data = cdm.simulate(cdm.QMatrix(q, levels=3), 1500, "GDM", 0.05, 0.05)
    wrong = data.q.copy()
    wrong.iloc[-1, 1] = 0
    result = cdm.validate_q(cdm.fit(data.responses, wrong, model="GDM", **POINT), method)
    assert result.suggested.to_numpy().tolist() == q.tolist()


@pytest.mark.parametrize("items", [["b1", "b2", "b4", "o1"], ["n1", "n2"]])
def test_learn_q_says_that_it_needs_right_and_wrong(items):
    with pytest.raises(cdm.InputError, match="only from answers that are right or wrong") as error:
        cdm.learn_q(simulated().responses[items], 1)
    assert "give Q a row" not in str(error.value)

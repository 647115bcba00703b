"""A fit of one test with every kind of item and attribute."""

import json

import numpy as np
import pandas as pd
import pytest
from every_kind import QUICK, Q, answers, declared, simulated

import cdmref as cdm

GROUPS = np.arange(600) % 2
OPTIONS = {
    "VB": {"method": "VB"},
    "Gibbs": {"method": QUICK, "starts": None},
    "GDM": {"method": "EMM", "model": "GDM", "structure": "higher-order"},
    "groups": {
        "method": "BM",
        "groups": GROUPS,
        "free_items": ["o1", "n1"],
        "sampling_weights": 1 + np.arange(600) % 3,
        "hierarchy": [("L>=2", "S")],
    },
}


@pytest.fixture(scope="module")
def fit():
    return cdm.fit(simulated().responses, declared(), method="BMM", starts=1)


@pytest.fixture(scope="module")
def sampled():
    return cdm.fit(answers(), declared(), method=QUICK)


def test_people_are_shown_by_level_and_by_misconception_held(fit):
    found, mastery, truth = fit.classify(), fit.mastery(), simulated().profiles
    assert list(mastery) == fit.prevalence.index.tolist() == ["A", "L>=1", "L>=2", "S", "B"]
    for rule in ("EAP", "MAP", "MLE"):
        assert (fit.classify(rule=rule) == truth).mean().min() > 0.8
    assert found["L"].tolist() == (mastery[["L>=1", "L>=2"]] > 0.5).sum(axis=1).tolist()
    assert fit.classify(threshold=0.9)["B"].tolist() == (mastery["B"] > 0.9).tolist()
    np.testing.assert_allclose(mastery.mean(), fit.prevalence, atol=1e-6)
    held = fit.class_proportions.index.str.endswith("1")
    assert fit.prevalence["B"] == pytest.approx(fit.class_proportions[held].sum())


def test_the_likelihood_follows_from_the_category_probabilities(fit):
    given, chances = answers().iloc[:8], fit.category_probabilities
    pattern_of = {  # of the items on which the levels and the misconception meet
        "o2": lambda profile: profile,
        "n2": lambda profile: profile[:2],
        "b3": lambda profile: str(int(profile[1] == "2")),
        "b6": lambda profile: profile[0] + profile[3],
    }
    given = given[list(pattern_of)].convert_dtypes()
    expected = [
        sum(
            share * np.prod([chances[i, str(x), pattern_of[i](p)] for i, x in row.dropna().items()])
            for p, share in fit.class_proportions.items()
        )
        for _, row in given.iterrows()
    ]
    np.testing.assert_allclose(fit.log_likelihood(given), np.log(expected))


def test_steps_not_reached_are_not_missing_answers(fit):
    text, table = str(fit.summary()), fit.scoring().table("EAP", 0.5)
    assert "15 items (2 with steps, 2 with options, 1 with strategies)" in text
    assert not any(word in text for word in ("missing", "Partial rows", "n1 option"))
    assert set(fit.diagnostics.findings()) <= {
        *("Convergence", "Optima", "Boundary", "Extreme", "Unstable", "Tied rows")
    }
    assert set(table["items_answered"]) == {15}
    assert table["L items"].max() == 9
    assert fit.key.to_dict() == {"n1": "C", "n2": "B"}


def test_the_summary_shows_scores_and_options(sampled):
    text, chances = " ".join(str(sampled.summary()).split()), sampled.category_probabilities
    assert f"C L>=1 {chances['n2', 'C', '00']:.3f} {chances['n2', 'C', '01']:.3f}" in text
    assert f"2 {chances['o1', '2', '000']:.3f} {chances['o1', '2', '111']:.3f}" in text
    assert "Option prior Dirichlet" in text


def test_draws_are_of_whole_items_and_written_attributes(sampled):
    tree, means = sampled.draws, sampled.draws["posterior"].mean(["chain", "draw"])
    np.testing.assert_allclose(means["prevalence"], sampled.prevalence, atol=1e-6)
    np.testing.assert_allclose(means["category_probabilities"], sampled.category_probabilities)
    observed = tree["observed_data"].to_dataset().to_dataframe()
    observed = observed.pivot_table("responses", "person", "item")
    expected = answers().replace({"A": 0, "B": 1, "C": 2, "D": 3}).astype(float)
    np.testing.assert_array_equal(observed[expected.columns], expected)


@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
@pytest.mark.parametrize("name", OPTIONS)
def test_a_saved_fit_is_the_same_fit(name, sampled, tmp_path):
    options = {"starts": 1} | OPTIONS[name]
    made = sampled if name == "Gibbs" else cdm.fit(answers(), declared(), **options)
    made.save(path := tmp_path / "fit.json")
    reading = {key: options[key] for key in ("groups", "sampling_weights") if key in options}
    loaded = cdm.load(path, answers(), **reading)
    assert loaded.specification.q == made.specification.q
    assert loaded.hierarchy == options.get("hierarchy", [])
    assert str(loaded.summary()) == str(made.summary())
    pd.testing.assert_frame_equal(cdm.load(path).mastery(answers(), **reading), made.mastery())


def test_a_scheme_that_was_edited_is_refused(fit, tmp_path):
    record = json.loads(fit.to_json())
    record["scheme"]["items"][0]["entries"] = [[0, 0, 1, 0]]
    (path := tmp_path / "fit.json").write_text(json.dumps(record))
    with pytest.raises(cdm.InputError, match="damaged"):
        cdm.load(path)


def test_estimates_pass_to_other_fits(fit):
    order = ["step", "option", "strategy", "B", "S", "L", "A"]
    reordered = cdm.fit(answers(), declared(Q[["item", *order]]), method="EM", fixed=fit, starts=1)
    assert reordered.n_parameters == 23
    assert (
        reordered.item_probabilities["o2 step 3", "110"]
        == fit.item_probabilities["o2 step 3", "011"]
    )
    ours, theirs = reordered.category_probabilities, fit.category_probabilities
    assert ours["n2", "C", "10"] == theirs["n2", "C", "01"]
    given = cdm.from_parameters(fit.data, fit.q, fit.parameters.to_frame())
    assert given.loglik == pytest.approx(fit.loglik)


def test_values_for_other_parts_are_refused(fit):
    recoded = Q.copy()
    recoded.loc[(Q["item"] == "n1") & (Q["option"] == "A"), "A"] = 0
    with pytest.raises(cdm.InputError, match="another key or coding"):
        cdm.fit(answers(), declared(recoded), method="EM", fixed=fit)
    with pytest.raises(cdm.InputError, match="'o1 step 1', 'o1 step 2'"):
        cdm.fit(answers(), declared(), method="EM", fixed={"o1": {"0": 0.2}})


def test_a_prior_may_name_an_item_or_a_step():
    prior = cdm.Prior(items={"o2 step 1": (4, 4), "o2": (3, 3)})
    found = cdm.fit(answers(), declared(), method="BM", prior=prior, starts=1).prior_shapes.beta
    assert [set(found.loc[f"o2 step {step}", "a"]) for step in (1, 2, 3)] == [{4}, {3}, {3}]


def test_categories_that_nobody_gave_have_their_own_words():
    given = simulated().responses.assign(o1=np.nan, n2="A")
    given = given.assign(o2=given["o2"].clip(upper=1), n1=given["n1"].replace("B", "A"))
    with pytest.warns((cdm.FitWarning, cdm.InputWarning)):
        found = cdm.fit(given, declared(), method="BM", starts=1).diagnostics
    assert found.unused_categories == [("o2", "2"), ("o2", "3"), ("n1", "B")]
    assert (found.unanswered_items, found.constant_items) == (["o1"], ["n2"])
    assert found.findings()["Nobody chose"] == "B on item 'n1'"
    assert found.findings()["Nobody scored"] == "2 or 3 on item 'o2'"


def test_a_wrong_key_of_a_nominal_item_is_found(sampled):
    given = answers().assign(n1=answers()["n1"].replace({"B": "C", "C": "B"}))
    with pytest.warns(cdm.FitWarning) as caught:
        cdm.fit(given, declared(), method=QUICK, max_iter=300)
    assert any("Item 'n1' is answered wrongly" in str(each.message) for each in caught)
    assert sampled.diagnostics.reversed_items == []


def test_the_lasso_leaves_nominal_items_alone():
    found = cdm.fit(answers(), declared(), model="LCDM", method=cdm.Lasso(0.003), starts=1)
    effects = found.item_effects()
    assert (effects == 0).any()
    assert effects.filter(like="option").min() > 0
    only_options = Q.loc[Q["item"] == "n1", ["item", "option", "A", "S"]]
    with pytest.raises(cdm.InputError, match="nominal items have none"):
        cdm.fit(answers()[["n1"]], only_options, method=cdm.Lasso(0.01))

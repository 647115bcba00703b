import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref.inference.selection import simplest_retained
from cdmref_validation.studies.defaults.design import generate, saturated_fit
from cdmref_validation.studies.published import published

RULES = ["pooled", "wald-simplest"]


def test_the_papers_ten_selections():
    table = published("selection_wald_p")
    assert simplest_retained(table.loc[:, "DINA":"RRUM"]).tolist() == table["selected"].tolist()


def test_the_papers_rule_is_itemwise_wald_then_em(mixed):
    chosen = cdmref.select_models(
        cdmref.fit(mixed.responses, mixed.q, method="BMM", starts=1), "wald-simplest"
    )
    saturated = cdmref.fit(mixed.responses, mixed.q, method="EM", starts=1)
    tests = cdmref.item_tests(saturated, "wald", "itemwise")
    pd.testing.assert_frame_equal(chosen.tests, tests, rtol=1e-4)
    assert chosen.models[12:].tolist() == simplest_retained(tests["p"].unstack()).tolist()
    refit = cdmref.fit(mixed.responses, mixed.q, model=chosen.models, method="EM", starts=1)
    assert (chosen.fit.method, chosen.fit.loglik) == ("EM", pytest.approx(refit.loglik))


def test_the_default_finds_clear_models_and_gives_an_ordinary_fit(mixed, mixed_fit, tmp_path):
    chosen = cdmref.select_models(mixed_fit)
    assert chosen.models[["I13", "I14", "I16", "I18"]].tolist() == ["DINA", "DINO", "RRUM", "DINA"]
    np.testing.assert_allclose(chosen.probabilities.sum(axis="columns"), 1)
    assert chosen.probabilities.idxmax(axis="columns").tolist() == chosen.models[12:].tolist()
    pd.testing.assert_frame_equal(chosen.tests, cdmref.item_tests(mixed_fit))
    options = {"model": chosen.models, "method": "BM", "prior": chosen.fit.prior, "starts": 1}
    again = cdmref.fit(mixed.responses, mixed.q, **options)
    assert chosen.fit.objective == pytest.approx(again.objective)
    chosen.fit.save(tmp_path / "fit.json")
    assert cdmref.load(tmp_path / "fit.json").prior == chosen.fit.prior
    assert "RRUM" in repr(chosen)


@pytest.mark.parametrize("rule", RULES)
def test_an_item_that_no_candidate_fits_stays_saturated(mixed_fit, rule):
    chosen = cdmref.select_models(mixed_fit, rule, models="DINA")
    assert chosen.models[12:].tolist() == ["DINA", *["GDINA"] * 4, "DINA"]


@pytest.mark.parametrize("model", ["ACDM", "RRUM"])
def test_items_that_are_almost_never_guessed(mixed, model):
    answers = cdmref.simulate(mixed.q, 2000, model, guess=0.001, slip=0.001).responses
    chosen = cdmref.select_models(cdmref.fit(answers, mixed.q, method="BMM", starts=1))
    assert (chosen.models[12:] == model).mean() > 0.5


@pytest.mark.parametrize("model", ["LLM", "mixed"])
def test_the_default_classifies_better_with_poor_items(model):
    condition = {"n": 500, "distribution": "higher-order", "quality": "low"}
    right = []
    for seed in range(4):
        drawn = generate({**condition, "generating_model": model}, seed)
        fit = saturated_fit(drawn.sample)
        right.append(
            [drawn.sample.agreement(cdmref.select_models(fit, rule).fit)[0] for rule in RULES]
        )
    ours, papers = np.mean(right, axis=0)
    assert ours > papers + 0.02


@pytest.mark.parametrize("rule", RULES)
def test_the_rest_of_the_model_carries_over(mixed, rule):
    options = {"hierarchy": [("A1", "A2")], "groups": np.arange(600) % 2, "free_items": ["I15"]}
    answers = cdmref.simulate(mixed.q, 600, "ACDM", hierarchy=options["hierarchy"]).responses
    fit = cdmref.fit(answers, mixed.q, structure="loglinear", method="BMM", starts=1, **options)
    chosen = cdmref.select_models(fit, rule)
    for name in ("structure", "hierarchy", "groups", "free_items"):
        assert getattr(chosen.fit, name) == getattr(fit, name)
    assert chosen.models["I13"] == "GDINA"  # on three patterns an additive model is saturated


@pytest.mark.parametrize("rule", RULES)
def test_nothing_to_choose(mixed, rule):
    fit = cdmref.fit(
        mixed.responses.iloc[:, :12], mixed.q[:12], model="LLM", method="BMM", starts=1
    )
    chosen = cdmref.select_models(fit, rule)
    assert set(chosen.models) == {"GDINA"}
    assert "coincide" in repr(chosen)


def test_options_of_the_other_rule_are_refused(mixed_fit):
    with pytest.raises(cdmref.InputError, match="level applies"):
        cdmref.select_models(mixed_fit, level=0.01)
    with pytest.raises(cdmref.InputError, match="without a prior"):
        cdmref.select_models(mixed_fit, "wald-simplest", prior=cdmref.Prior())


def test_compare_refits_without_the_prior(mixed, mixed_fit):
    dina, exact = (
        cdmref.fit(mixed.responses, mixed.q, model="DINA", method=method, starts=1)
        for method in ("VB", "EM")
    )
    table = cdmref.compare(mixed_fit, dina)
    row = table.loc["DINA"]
    assert (row["method"], row["against"], row["df"]) == ("EM", "GDINA", 20)
    expected = [exact.aic, exact.bic, 2 * (mixed_fit.loglik - exact.loglik)]
    assert row[["aic", "bic", "lr"]].tolist() == pytest.approx(expected)
    assert np.isnan(table.loc["GDINA", "p"])


@pytest.mark.parametrize(
    ("big", "small", "nested"),
    [
        ({"model": "ACDM"}, {"model": "DINA"}, False),
        ({"model": "LLM"}, {"model": "RRUM", "structure": "independent"}, False),
        ({"model": "LLM"}, {"model": "LLM", "structure": "independent"}, True),
        ({"structure": "loglinear"}, {"structure": "independent"}, True),
        ({"structure": "loglinear"}, {"structure": "higher-order", "model": "DINA"}, False),
        ({}, {"hierarchy": [("A1", "A2")]}, True),
        ({"method": "EMM"}, {"model": "ACDM"}, False),
        ({"model": "LLM"}, {"model": "ACDM", "drop": True}, True),
        ({"model": "DINA"}, {"model": "DINA", "drop": True, "structure": "independent"}, False),
    ],
)
def test_which_models_are_nested(mixed, big, small, nested):
    def fitted(drop=False, **options):
        q = mixed.q.copy()
        if drop:
            q.iloc[12:] = [0, 1, 0]
        return cdmref.fit(mixed.responses[:300], q, **{"method": "EM", "starts": 1, **options})

    table = cdmref.compare(big=fitted(**big), small=fitted(**small))
    assert table.loc["small", ["against", "p"]].notna().tolist() == [nested] * 2


def test_compare_needs_the_same_answers(mixed, mixed_fit):
    reordered = cdmref.fit(mixed.responses[::-1], mixed.q[::-1], method="EM", starts=1)
    table = cdmref.compare(mixed_fit, reordered)
    assert table.index.tolist() == ["GDINA (1)", "GDINA (2)"]
    with pytest.raises(cdmref.InputError, match="same responses"):
        cdmref.compare(mixed_fit, cdmref.fit(mixed.responses[1:], mixed.q, method="BMM", starts=1))
    with pytest.raises(cdmref.InputError, match="one or more fits"):
        cdmref.compare([mixed_fit, mixed_fit])


@pytest.mark.parametrize("analysis", ["standard_errors", "item_tests", "select_models"])
def test_analyses_need_a_fit_with_its_data(mixed, mixed_fit, analysis, tmp_path):
    with pytest.raises(cdmref.InputError, match="not DataFrame"):
        getattr(cdmref, analysis)(mixed.responses)
    mixed_fit.save(tmp_path / "fit.json")
    with pytest.raises(cdmref.InputError, match="without its responses"):
        getattr(cdmref, analysis)(cdmref.load(tmp_path / "fit.json"))

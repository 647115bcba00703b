"""Errors, tests and comparisons on a test with every kind of item and attribute."""

import numpy as np
import pandas as pd
import pytest
from every_kind import QUICK, Q, answers, declared, simulated

import cdmref as cdm
from cdmref.arrays import MISSING
from cdmref.inference.booklets import skip_like_peers
from cdmref.inference.covariance import covariance
from cdmref.model.drawing import draw_answers


def by_em(responses=None, q=None, **options):
    responses = answers() if responses is None else responses
    return cdm.fit(responses, q or declared(), method="EM", starts=1, **options)


@pytest.fixture(scope="module")
def fit():
    return by_em()


@pytest.fixture(scope="module")
def gdm():
    return by_em(model="GDM")


@pytest.fixture(scope="module")
def sampled():
    return cdm.fit(answers(), declared(), method=QUICK)


def test_errors_of_categories_follow_from_the_covariance_of_the_steps():
    fit = by_em(groups=np.arange(600) % 2, free_items="o1")
    right, model = fit.item_probabilities, fit.specification
    cells = [right.index.get_loc(cell) for cell in ((1, "o1 step 1", "1"), (1, "o1 step 2", "10"))]
    first, second = right.iloc[cells]
    among = covariance(fit).among(model.latent_of_pattern.ravel()[cells][None])[0]
    found = cdm.standard_errors(fit, of="categories")["se"]
    for score, gradient in enumerate(np.array([[-1, 0], [1 - second, -first], [second, first]])):
        expected = np.sqrt(gradient @ among @ gradient)
        assert found[1, "o1", str(score), "110"] == pytest.approx(expected)


@pytest.mark.parametrize("of", ["categories", "prevalence"])
def test_the_information_the_bootstrap_and_the_draws_agree(fit, sampled, of):
    analytic = cdm.standard_errors(fit, of=of)
    for table, source in (
        (cdm.standard_errors(fit, "bootstrap", of=of, replications=60), fit),
        (cdm.standard_errors(sampled, of=of), sampled),
    ):
        reported = source.prevalence if of == "prevalence" else source.category_probabilities
        np.testing.assert_allclose(table["estimate"], reported)
        assert (table["se"] / analytic["se"]).median() == pytest.approx(1, abs=0.3)
        assert table.dropna().eval("lower < estimate < upper").mean() > 0.95


def test_each_step_is_tested_against_the_models_that_it_can_have(fit):
    tests = cdm.item_tests(fit)
    tested = tests[tests["note"] == ""]["df"]
    assert tests.index.unique("item").tolist() == ["b6", "b7", "o1 step 2", "o2 step 3", "s1"]
    assert (tested["s1", "MSDINA"], tested["o2 step 3", "SISM"]) == (6, 4)
    assert tests.loc[[("s1", "DINA"), ("b7", "SISM")], "note"].tolist() == ["does not apply"] * 2
    assert tests.loc[("s1", "DINO"), "p"] < 0.001 < tests.loc[("s1", "MSDINA"), "p"]


def test_the_likelihood_ratio_is_that_of_a_refit(fit):
    wider = by_em(model=fit.models.replace("MSDINA", "GDINA"))
    statistic = cdm.item_tests(fit, "lr", models="MSDINA").loc[("s1", "MSDINA"), "statistic"]
    assert statistic == pytest.approx(2 * (wider.loglik - fit.loglik), abs=0.01)


def test_selection_names_models_that_can_be_fitted_again(fit):
    chosen = cdm.select_models(fit)
    assert chosen.models["s1"] == "MSDINA"
    assert set(chosen.models.filter(like="option")) == {"MCDINA"}
    np.testing.assert_allclose(chosen.probabilities.sum(axis=1), 1)
    assert by_em(model=chosen.models).n_parameters == chosen.fit.n_parameters


def test_gdm_is_tested_against_all_levels_and_not_chosen_among_others(gdm):
    tests = cdm.item_tests(gdm, "wald")
    assert tests.loc[("b7", "GDM"), "df"] == 3 * 2 - 3
    assert tests.loc[("b2", "GDM"), "p"] < 0.01  # only level 1 matters to it
    with pytest.raises(cdm.InputError, match="use compare"):
        cdm.select_models(gdm)


def test_the_same_answers_can_be_compared_under_any_q(fit, gdm, sampled):
    recoded = Q.copy()
    recoded.loc[(Q["item"] == "n1") & (Q["option"] == "A"), "A"] = 0  # its parts change order
    other = cdm.fit(answers().iloc[::-1], declared(recoded.iloc[::-1]), method=QUICK)
    table = cdm.compare(sampled, gdm=gdm, other=other)
    assert table.loc["other", "elpd"] == pytest.approx(cdm.loo(other).elpd)
    assert table.loc["gdm", "loglik"] == gdm.loglik < fit.loglik
    assert pd.isna(table.loc["gdm", "against"])


def test_scores_cannot_be_compared_with_right_and_wrong(fit):
    scored = answers().assign(o1=answers()["o1"].clip(upper=1))
    q = Q[(Q["item"] != "o1") | (Q["step"] == 1)]
    with pytest.raises(cdm.InputError, match="scored right or wrong has other answers"):
        cdm.compare(fit, by_em(scored, declared(q)))


def test_simulated_people_skip_whole_items_and_only_those_that_real_ones_did(fit):
    model, rng = fit.specification, np.random.default_rng(0)
    profiles = rng.integers(len(model.profiles), size=2000)
    right = model.by_pattern(fit.params.tables.right)[0]
    drawn = draw_answers(model, right, model.profiles[profiles], rng)
    complete, first = by_em(simulated().responses), model.q.scheme.first[:-1]
    skip_like_peers(
        model, fit.params.tables, complete.data, 0, profiles, codes := drawn.copy(), rng
    )
    np.testing.assert_array_equal(codes, drawn)
    skip_like_peers(model, fit.params.tables, fit.data, 0, profiles, codes, rng)
    skipped = (codes[first] == MISSING)[model.q.scheme.item]
    np.testing.assert_array_equal(codes, np.where(skipped, MISSING, drawn))
    assert skipped.mean() == pytest.approx(0.1, abs=0.02)


def test_dissimilarity_follows_the_sign_of_a_misconception(fit):
    values, right = cdm.dissimilarity_table(fit, "DINA")["value"], fit.item_probabilities["b6"]
    as_skills = {f"{pattern[0]}{1 - int(pattern[1])}": value for pattern, value in right.items()}
    assert values["b6", "DINA"] == pytest.approx(cdm.dissimilarity(as_skills, "DINA").value)
    assert not values.index.get_level_values("item").str.contains("option").any()

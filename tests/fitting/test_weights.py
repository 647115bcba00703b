"""Sampling weights mean what they mean in a survey."""

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm
from cdmref.inference.information import Information
from cdmref_validation import certify

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]])


@pytest.fixture(scope="module")
def two_countries():
    """The second finds I1 far harder or easier, by mastery."""
    first = cdm.simulate(Q, 1000, "DINA", 0.1, 0.1, seed=1).responses
    second = cdm.simulate(Q, 1000, "DINA", 0.1, 0.1, seed=2).responses
    second["I1"] |= np.random.default_rng(0).random(1000) < 0.5
    return pd.concat([first, second], ignore_index=True), np.repeat(["large", "small"], 1000)


def test_a_group_tells_as_much_as_its_people_whatever_its_weights(two_countries):
    responses, groups = two_countries
    within = np.random.default_rng(0).uniform(0.5, 1.5, 2000)
    fits, tests = [], []
    for weights in (within, within * np.where(groups == "large", 700, 1)):
        people = {"groups": groups, "sampling_weights": weights}
        fits.append(cdm.fit(responses, Q, method="BMM", free_items="all", starts=1, **people))
        tests.append(cdm.dif(responses, Q, starts=1, **people))
    assert fits[1].item_probabilities.to_numpy() == pytest.approx(fits[0].item_probabilities)
    assert (fits[1].loglik, fits[1].bic) == pytest.approx((fits[0].loglik, fits[0].bic))
    assert fits[1].item_probabilities["small", "I2"].tolist() == pytest.approx([0.1, 0.9], abs=0.05)
    assert tests[1].loc["I1", "p"] < 1e-10
    assert tests[1]["statistic"].to_numpy() == pytest.approx(tests[0]["statistic"], rel=1e-4)
    assert certify(fits[1]).passed


def test_other_groups_start_from_the_weights_as_given(two_countries):
    responses, groups = two_countries
    weights, halves = np.where(groups == "large", 3.0, 1.0), np.arange(2000) % 2
    first = cdm.fit(responses, Q, method="BMM", groups=groups, sampling_weights=weights, starts=1)
    again = cdm.fit(first.data, Q, method="BMM", groups=halves, starts=1)
    direct = cdm.fit(responses, Q, method="BMM", groups=halves, sampling_weights=weights, starts=1)
    assert again.loglik == pytest.approx(direct.loglik)


def test_a_weight_of_zero_is_the_same_as_no_row():
    responses = cdm.simulate(Q, 2000, "DINA").responses.astype(float)
    responses.iloc[1500:, :4] = np.nan
    weights = np.random.default_rng(0).uniform(1, 2, 2000) * (np.arange(2000) < 400)
    kept = cdm.fit(responses, Q, method="BMM", sampling_weights=weights, starts=1)
    dropped = cdm.fit(responses[:400], Q, method="BMM", sampling_weights=weights[:400], starts=1)
    assert kept.n == 400
    assert len(kept.classify()) == 2000
    for measure in (
        lambda fit: [fit.loglik, fit.aic, fit.aicc, fit.bic, cdm.model_fit(fit).m2],
        lambda fit: cdm.standard_errors(fit)["se"].tolist(),
        lambda fit: cdm.standard_errors(fit, "bootstrap", replications=5)["se"].tolist(),
        lambda fit: cdm.item_tests(fit)["statistic"].tolist(),
        lambda fit: cdm.classification_accuracy(fit, replications=2).profile,
    ):
        assert measure(kept) == pytest.approx(measure(dropped), rel=1e-4)
    assert certify(kept).passed


def test_equal_weights_leave_the_criteria_alone():
    responses = cdm.simulate(Q, 300).responses
    plain, equal = (
        cdm.fit(responses, Q, method="BMM", starts=1, sampling_weights=w) for w in (None, [7] * 300)
    )
    assert (equal.design_effect, equal.aic, equal.bic) == pytest.approx((1, plain.aic, plain.bic))


@pytest.mark.parametrize("related_to", ["nothing", "profile", "answers"])
def test_the_design_effect_is_the_mean_eigenvalue_of_the_design_effect_matrix(related_to):
    data = cdm.simulate(Q, 20_000)
    factor = {
        "nothing": 1,
        "profile": 1 + 4 * data.profiles["A1"],
        "answers": 1 + 4 * (data.responses.sum(axis=1) < 6),
    }[related_to]
    weights = np.random.default_rng(0).lognormal(0, 0.5, 20_000) * factor
    fit = cdm.fit(data.responses, Q, method="EM", sampling_weights=weights, starts=1)
    information = Information.of(fit)
    matrix = np.linalg.solve(information.observed, information.score_covariance)
    assert fit.design_effect == pytest.approx(matrix.trace() / len(matrix), rel=0.05)
    assert fit.aic == pytest.approx(-2 * fit.loglik + 2 * fit.design_effect * fit.n_parameters)


def test_weights_alone_do_not_make_aic_choose_the_larger_model():
    """A likelihood ratio on 12 df exceeds twice its df 2% of the time."""
    larger = {"design-based": 0, "plain": 0}
    for seed in range(20):
        responses = cdm.simulate(Q, 1000, "DINA", seed=seed).responses
        weights = np.random.default_rng(seed).lognormal(0, 1, 1000)
        options = {"method": "EM", "sampling_weights": weights, "starts": 1}
        small, big = (cdm.fit(responses, Q, model=name, **options) for name in ("DINA", "GDINA"))
        larger["design-based"] += big.aic < small.aic
        larger["plain"] += big.loglik - big.n_parameters > small.loglik - small.n_parameters
    assert larger["design-based"] <= 2 < larger["plain"]


def test_a_saved_fit_keeps_its_criteria(two_countries, tmp_path):
    responses, groups = two_countries
    people = {"groups": groups, "sampling_weights": np.arange(2000) % 7}
    fit = cdm.fit(responses, Q, method="BMM", starts=1, **people)
    fit.save(tmp_path / "fit.json")
    assert fit.design_effect > 1.1
    for loaded in (
        cdm.load(tmp_path / "fit.json"),
        cdm.load(tmp_path / "fit.json", responses, **people),
    ):
        assert (loaded.n, loaded.aic, loaded.bic) == pytest.approx((fit.n, fit.aic, fit.bic))

"""Fit statistics where the answers decide which items are seen."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

import cdmref
from cdmref.inference.booklets import skip_like_peers
from cdmref_validation.suite.groups import missing

Q = np.array([[1, 0], [0, 1]] * 3 + [[1, 1]] * 2)
PROFILES = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])  # in a fit's order
ANSWERS = np.array(list(product((0, 1), repeat=len(Q))), float)
PLACES = np.arange(len(Q))
UNSEEN = {
    "routing": lambda answers: (
        (PLACES >= 4) & ((PLACES < 6) == (answers[:, :4].sum(axis=1, keepdims=True) >= 2))
    ),
    "stop rule": lambda answers: (1 - answers).cumsum(axis=1) - (1 - answers) >= 3,
}


def successes(probabilities):
    """Profile x item."""
    labels = [["".join(map(str, profile[row > 0])) for row in Q] for profile in PROFILES]
    return np.array(
        [[probabilities[f"I{j + 1}", label] for j, label in enumerate(row)] for row in labels]
    )


def likelihoods(answers, success):
    """Person x profile."""
    each = np.where(answers[:, None] == 1, success, 1 - success)
    return np.where(np.isnan(answers[:, None]), 1, each).prod(axis=2)


@pytest.mark.parametrize("design", UNSEEN)
def test_a_whole_population_leaves_no_residual(design):
    truth = cdmref.simulate(Q, 1, distribution="higher-order", effects="random").parameters
    joint = likelihoods(ANSWERS, successes(truth.item_probabilities)) @ truth.class_proportions
    answers = np.where(UNSEEN[design](ANSWERS), np.nan, ANSWERS)
    fit = cdmref.fit(answers, Q, method="EM", frequencies=(1e10 * joint).round(), starts=truth)
    found = cdmref.item_fit(fit)
    assert abs(found.items["observed"] - found.items["expected"]).max() < 1e-6
    assert found.pairs["residual"].abs().max() < 1e-6
    assert found.pairs["log_odds"].abs().max() < 1e-5
    assert cdmref.model_fit(fit).rmsea == 0
    # Those who answered a pair are far from a random sample.
    complete = np.cov(ANSWERS.T, aweights=joint)
    everyone = (complete / np.sqrt(np.outer(*[complete.diagonal()] * 2)))[np.triu_indices(8, 1)]
    assert abs(found.pairs["observed"] - everyone).max() > 0.1


def adjusted_by_definition(fit, answers, weights):
    """Person by person, with differences for the derivatives."""
    items, classes = fit.item_probabilities, fit.class_proportions.to_numpy()
    means = classes @ successes(items)
    seen = np.c_[~np.isnan(answers), np.ones(len(answers))]
    together = (seen.T * weights) @ seen
    j, k = np.array([pair for pair in combinations(range(9), 2) if together[pair] > 0]).T

    def completed(items, classes):
        success = successes(items)
        posterior = likelihoods(answers, success) * classes
        c = np.c_[success - means, np.ones(4)]
        r = np.pad(np.nan_to_num(answers[:, None] - success), ((0, 0), (0, 0), (0, 1)))
        between = c[:, j] * c[:, k]
        terms = (
            (between - classes @ between) / together[8, 8]
            + c[:, j] * r[..., k] / together[k, k]
            + r[..., j] * c[:, k] / together[j, j]
        ) * together[j, k] + r[..., j] * r[..., k]
        return np.einsum("pc,pcm->pm", posterior / posterior.sum(axis=1, keepdims=True), terms)

    steps = [(step, 0) for step in np.eye(len(items))]
    steps += [(0, step) for step in np.diff(np.eye(4), axis=0)]
    slopes = [
        weights @ completed(items + 1e-5 * of_items, classes + 1e-5 * of_classes)
        - weights @ completed(items - 1e-5 * of_items, classes - 1e-5 * of_classes)
        for of_items, of_classes in steps
    ]
    posterior = fit.profile_posterior().to_numpy()
    shares = classes if np.ptp(weights) == 0 else weights**2 @ posterior / (weights @ weights)
    table = np.c_[ANSWERS - means, np.ones(256)]
    table, chances = table[:, j] * table[:, k], likelihoods(ANSWERS, successes(items))
    table -= chances @ classes @ table
    both = seen[:, j] * seen[:, k]
    covariance = (table.T * (chances @ shares)) @ table * ((both.T * weights**2) @ both)
    left = linalg.null_space(np.array(slopes))
    people = weights[:, None] * completed(items, classes) @ left
    products = people @ np.linalg.solve(left.T @ covariance @ left, people.T)
    np.fill_diagonal(products, 0)
    df = left.shape[1]
    return df + products.sum() * np.sqrt(df / (products**2).sum()), df


@pytest.mark.parametrize("design", UNSEEN)
@pytest.mark.parametrize("weighted", [False, True])
def test_m2_is_its_definition(design, weighted):
    answers = cdmref.simulate(Q, 800).responses.to_numpy(float, copy=True)
    answers[UNSEEN[design](answers)] = np.nan
    weights = np.random.default_rng(0).uniform(1, 3, 800) if weighted else None
    fit = cdmref.fit(answers, Q, sampling_weights=weights, starts=1, method="BMM")
    statistic, df = adjusted_by_definition(fit, answers, weights if weighted else np.ones(800))
    found = cdmref.model_fit(fit)
    assert (found.m2, found.df) == (pytest.approx(statistic, rel=1e-6), df)


def test_one_missing_answer_changes_little_and_a_blank_row_nothing():
    responses, q = cdmref.example("ecpe")
    responses = responses.astype(float)
    blank = responses.reindex(range(len(responses) + 1))
    assert cdmref.model_fit(cdmref.fit(blank, q, method="EM", starts=1)).m2 == pytest.approx(
        508.95, abs=0.01
    )
    responses.iloc[0, 0] = np.nan
    found = cdmref.model_fit(cdmref.fit(responses, q, method="EM", starts=1))
    assert (found.m2, found.df) == (pytest.approx(508.95, rel=0.02), 325)


@pytest.mark.parametrize("design", ["routing", "stop rule", "steps", "blocks"])
def test_a_true_model_is_not_found_to_misfit(design):
    """Over 30 data sets the mean of a standard normal has a standard error of 0.18."""
    fits = [missing.fitted(design, np.random.default_rng(seed)) for seed in range(30)]
    found = pd.concat(cdmref.model_fit(fit).tables()["statistics"] for fit in fits)
    assert abs(((found["m2"] - found["df"]) / np.sqrt(2 * found["df"])).mean()) < 0.7
    assert found["srmsr_beyond_chance"].max() < 0.05
    assert sum(cdmref.item_fit(fit).pairs["adjusted_p"].min() < 0.05 for fit in fits) <= 3


def test_thin_pairs_raise_srmsr_but_not_the_finding():
    data = cdmref.simulate(np.resize(Q, (28, 2)), 500)
    people, items = np.indices(data.responses.shape)
    analysis = cdmref.analyze(
        data.responses.mask((items // 4 - people) % 7 > 1), data.q, starts=1, method="BMM"
    )
    assert analysis.model_fit.srmsr > 0.05 > analysis.model_fit.srmsr_beyond_chance
    assert {each.step: each.tone for each in analysis.findings}["model_fit"] != "problem"


def test_simulated_people_are_routed_as_their_profiles_are():
    data = cdmref.simulate(Q, 20_000)
    answers = data.responses.to_numpy(float, copy=True)
    answers[UNSEEN["routing"](answers)] = np.nan
    fit = cdmref.fit(answers, Q, starts=1, method="BMM")
    profiles, codes = data.profiles.to_numpy() @ [1, 2], np.zeros((8, 20_000), np.uint8)
    model, rng = (fit.specification, fit.params.tables), np.random.default_rng(0)
    skip_like_peers(*model, fit.data, 0, profiles, codes, rng)
    real, simulated = (
        np.bincount(profiles, unseen) / np.bincount(profiles)
        for unseen in (np.isnan(answers[:, -1]), codes[-1] > 0)
    )
    assert np.ptp(real) > 0.5
    assert simulated == pytest.approx(real, abs=0.04)

"""Accuracy and consistency, and nonparametric classification."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

import cdmref

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 2 + [[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]])
PROFILES = np.array(list(product((0, 1), repeat=3)))


@pytest.mark.parametrize("rule", ["EAP", "MAP", "MLE"])
def test_accuracy_and_consistency_are_those_of_two_sittings(rule):
    data = cdmref.simulate(Q, 60_000, distribution="higher-order")
    fit = cdmref.fit(data.responses, Q, starts=1, tol=1e-5, method="BMM")
    true = data.profiles.to_numpy()
    chances = [
        data.parameters.item_probabilities[item][["".join(map(str, p[row == 1])) for p in PROFILES]]
        for item, row in zip(data.q.index, Q, strict=True)
    ]
    right = np.array(chances).T[true @ [4, 2, 1]]
    again = (np.random.default_rng(1).random(right.shape) < right).astype(int)
    first, second = (fit.classify(each, rule).to_numpy() for each in (None, again))
    found = cdmref.classification_accuracy(fit, rule)
    close = {"abs": 0.015}
    assert found.profile == pytest.approx((first == true).all(axis=1).mean(), **close)
    assert list(found.attributes) == pytest.approx((first == true).mean(axis=0), **close)
    assert found.profile_consistency == pytest.approx((first == second).all(axis=1).mean(), **close)
    assert list(found.attribute_consistency) == pytest.approx((first == second).mean(0), **close)
    sensitivity = (first * true).sum(axis=0) / true.sum(axis=0)
    assert list(found.by_attribute["sensitivity"]) == pytest.approx(sensitivity, **close)
    assert found.by_profile["share"] @ found.by_profile["accuracy"] == pytest.approx(found.profile)


def test_replications_and_the_posterior_remove_most_of_the_optimism():
    errors = []
    for seed in range(12):
        data = cdmref.simulate(Q, 300, guess=0.15, slip=0.15, seed=seed)
        fit = cdmref.fit(data.responses, Q, method="EM", starts=1, tol=1e-5)
        true = (fit.classify() == data.profiles).all(axis="columns").mean()
        ways = {"method": "plug-in"}, {"replications": 10}, {}
        found = [cdmref.classification_accuracy(fit, **way).profile for way in ways]
        errors.append(np.subtract(found, true))
    plain, corrected, posterior = np.mean(errors, axis=0)
    assert plain > 0.05
    assert abs(corrected) < plain / 2
    assert abs(posterior) < plain / 2


@pytest.mark.parametrize("gate", ["DINA", "DINO"])
def test_npc_is_the_least_hamming_distance(gate):
    responses = cdmref.simulate(Q, 80).responses
    responses = responses.mask(np.random.default_rng(0).random(responses.shape) < 0.2)
    ideal = (Q.sum(axis=1) if gate == "DINA" else 1) <= PROFILES @ Q.T
    distances = np.nansum(abs(responses.to_numpy()[:, None] - ideal), axis=2)
    found = cdmref.classify_nonparametric(responses, Q, "NPC", gate=gate)
    least = distances.min(axis=1)
    assert found.distance.tolist() == least.tolist()
    assert (distances[np.arange(80), found.profiles.to_numpy() @ [4, 2, 1]] == least).all()
    assert found.tied.tolist() == ((distances == least[:, None]).sum(axis=1) > 1).tolist()


def test_gnpc_ends_at_a_fixed_point_and_beats_the_wrong_gate():
    q = np.vstack([Q, Q[6:], Q[6:]])
    data = cdmref.simulate(q, 100, "ACDM", 0.05, 0.05)
    npc, gnpc = (cdmref.classify_nonparametric(data.responses, q, m) for m in ("NPC", "GNPC"))
    partly = (gnpc.profiles["A1"] == 1) & (gnpc.profiles["A2"] == 0)
    assert gnpc.ideal["I7"][["00", "11"]].tolist() == [0, 1]
    assert gnpc.ideal["I7", "10"] == pytest.approx(data.responses.loc[partly, "I7"].mean())
    assert (gnpc.profiles == data.profiles).sum().sum() > (
        npc.profiles == data.profiles
    ).sum().sum()


def test_gnpc_takes_frequencies_hierarchies_and_blank_rows():
    responses = cdmref.simulate(Q, 60).responses.astype(float)
    responses.iloc[0] = np.nan
    counts, options = np.arange(60) % 3 + 1, {"hierarchy": [("A1", "A2")]}
    found = cdmref.classify_nonparametric(responses, Q, frequencies=counts, **options)
    repeated = responses.loc[responses.index.repeat(counts)].reset_index(drop=True)
    expected = cdmref.classify_nonparametric(repeated, Q, **options)
    pd.testing.assert_series_equal(found.ideal, expected.ideal)
    assert (found.profiles["A1"] >= found.profiles["A2"])[1:].all()
    assert found.tied.isna().tolist() == [True] + [False] * 59
    assert not found.profiles.loc[0].any()


def test_specificity_survives_when_nearly_everyone_is_a_master():
    q = [[1]] * 6
    truth = cdmref.Parameters(
        {f"I{number}": {"0": 0.2, "1": 0.8} for number in range(1, 7)}, {"0": 0.0, "1": 1.0}
    )
    responses = cdmref.simulate(q, 200, parameters=truth).responses
    with pytest.warns(cdmref.FitWarning):
        fit = cdmref.fit(responses, q, method="EM", starts=truth, max_iter=1)
    found = cdmref.classification_accuracy(fit, "MLE", method="plug-in")
    assert 0 < found.by_profile.loc["0", "share"] < 1e-14
    assert found.by_attribute.loc["A1", "specificity"] == pytest.approx(
        found.by_profile.loc["0", "accuracy"], rel=1e-9
    )

"""The generators give what they say."""

import numpy as np
import pytest
from scipy import special, stats

import cdmref as cdm
from cdmref.model import correlations
from cdmref.model.distributions import draw_profiles
from cdmref.simulation.samples import Sample


@pytest.mark.parametrize("distribution", ["uniform", "higher-order", "mvnormal"])
def test_data_follow_the_stated_truth(distribution, q):
    data = cdm.simulate(q, 100_000, guess=(0.1, 0.3), slip=0.1, distribution=distribution)
    profiles = data.profiles.astype(str).sum(axis=1)
    truth = data.parameters.class_proportions
    assert truth.sum() == pytest.approx(1)
    assert stats.chisquare(profiles.value_counts()[truth.index], 100_000 * truth).pvalue > 1e-4
    rates = data.responses["i12"].groupby(profiles).agg(["mean", "sem"])
    assert (
        (rates["mean"] - data.parameters.item_probabilities["i12"]).abs() < 5 * rates["sem"]
    ).all()


def test_the_papers_attribute_distributions():
    normal = cdm.simulate(np.eye(5), 100_000, distribution="mvnormal").profiles
    np.testing.assert_allclose(normal.mean(), 1 - np.arange(1, 6) / 6, atol=0.01)
    ordered = cdm.simulate(np.eye(5), 100_000, distribution="higher-order").profiles
    expected = [
        stats.norm.expect(lambda x, d=d: special.expit(1.7 * (x - d)))
        for d in (-1, -0.5, 0, 0.5, 1)
    ]
    np.testing.assert_allclose(ordered.mean(), expected, atol=0.01)


@pytest.mark.parametrize(
    ("model", "between"),
    [("DINA", 0.1), ("DINO", 0.8), ("ACDM", 0.45), ("LLM", 0.4), ("RRUM", 0.08**0.5)],
)
def test_equal_effects(model, between):
    p = cdm.simulate([[1, 1]], 1, model, 0.1, 0.2).parameters.item_probabilities
    np.testing.assert_allclose(p, [0.1, between, between, 0.8])


@pytest.mark.parametrize("model", ["GDINA", "LCDM", "ACDM", "LLM", "RRUM"])
def test_random_effects_are_monotone_and_unequal(model):
    p = cdm.simulate([[1, 1, 1]], 1, model, effects="random").parameters.item_probabilities["I1"]
    assert p[["000", "111"]].tolist() == pytest.approx([0.2, 0.8])
    assert p.nunique() == 8
    for low in p.index:
        assert all(p[low] <= p[high] for high in p.index if int(low, 2) & ~int(high, 2) == 0)


def test_seeds_and_given_parameters(q):
    data = cdm.simulate(q, 50, seed=4)
    assert data.responses.equals(cdm.simulate(q, 50, seed=4).responses)
    assert not data.responses.equals(cdm.simulate(q, 50, seed=5).responses)
    assert cdm.simulate(q, 5, parameters=data.parameters).parameters == data.parameters


@pytest.mark.parametrize("n", [30, 20_000])
def test_a_seed_gives_the_draws_of_a_plain_loop(q, n):
    truth = cdm.simulate(q, 1, distribution="higher-order").parameters
    data, rng = cdm.simulate(q, n, seed=1, parameters=truth), np.random.default_rng(1)
    profiles = rng.choice(truth.class_proportions.index, n, p=truth.class_proportions)
    mastered = np.array([list(profile) for profile in profiles])
    assert np.array_equal(data.profiles, mastered.astype(int))
    for item, required in data.q.iterrows():
        patterns = ["".join(row) for row in mastered[:, required == 1].tolist()]
        chances = truth.item_probabilities[item][patterns]
        assert np.array_equal(data.responses[item], rng.random(n) < chances)


def test_nobody_is_drawn_from_an_empty_class():
    proportions = np.array([0, 0.25, 0, 0.75, 0])
    drawn = draw_profiles(np.arange(5)[:, None], proportions, 5000, np.random.default_rng(0))
    assert set(drawn.ravel()) == {1, 3}


def test_a_studys_sample_holds_the_same_draws(q):
    options = {"n": 80, "guess": (0.1, 0.3), "distribution": "mvnormal", "seed": 2}
    direct, labelled = Sample.drawn(q, **options), Sample.of(cdm.simulate(q, **options))
    assert direct.responses.to_frame().equals(labelled.responses.to_frame())
    assert np.array_equal(direct.profiles, labelled.profiles)
    assert np.array_equal(direct.probabilities, labelled.probabilities)


def test_gibbs_sampling_gives_the_correlations_that_rejection_gives(monkeypatch):
    def determinants():
        factors = (correlations.correlation_factor(4, (-0.9, 0.9), rng) for _ in range(300))
        return [np.linalg.det(factor) for factor in factors]

    rng = np.random.default_rng(0)
    rejected = determinants()
    monkeypatch.setattr(correlations, "_MOST_REDRAWS", 0)
    monkeypatch.setattr(correlations, "_SWEEPS", 10)
    assert stats.ks_2samp(rejected, determinants()).pvalue > 1e-4
    factor = correlations.correlation_factor(15, (0, 0.8), rng)
    entries = (factor @ factor.T)[np.triu_indices(15, 1)]
    assert 0 < entries.min() < entries.max() < 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n": 0}, "n must be"),
        ({"n": 10**12}, "limit"),
        ({"guess": 1.2}, "guess must be"),
        ({"slip": (0.3, 0.1)}, "slip must be"),
        ({"model": "LLM", "guess": 0}, "infinite"),
        ({"distribution": "mvnormal", "correlation": -0.9}, "positive definite"),
        ({"distribution": "mvnormal", "correlation": (-0.9, -0.6)}, "positive definite"),
        ({"correlation": 0.5}, "mvnormal"),
    ],
)
def test_bad_options(options, message, q):
    with pytest.raises(cdm.InputError, match=message):
        cdm.simulate(q, **{"n": 10, **options})

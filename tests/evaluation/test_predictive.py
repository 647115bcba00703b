"""Posterior predictive checks pass a true model under every design, and find what was planted."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cdmref as cdm
from cdmref.evaluation import replicating
from cdmref_validation.suite.groups.missing import DESIGNS

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")

Q = np.resize(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 1]], (21, 3)
)
QUICK = {"method": cdm.Gibbs(2, 50, 1.2), "max_iter": 400}


def drawn(n=1000, seed=0):
    return cdm.simulate(Q, n, guess=0.15, slip=0.15, distribution="higher-order", seed=seed)


def answers(design="complete", n=1000, seed=0):
    values = drawn(n, seed).responses.to_numpy(float, copy=True)
    values[DESIGNS[design](values)] = np.nan
    return values


def check(responses, q=Q, draws=199, routed=None, **options):
    return cdm.predictive_check(cdm.fit(responses, q, **QUICK | options), draws, routed=routed)


@pytest.mark.parametrize("design", DESIGNS)
def test_a_true_model_passes_and_a_follow_up_item_does_not(design):
    values = answers(design)
    found = check(values)
    assert min(found.score_p, found.pairs_p, found.pairs["adjusted_p"].min()) > 0.01
    assert found.routed == (design not in ("complete", "blocks"))
    values = answers()
    values[:, 1] *= values[:, 0]
    pairs = check(np.where(DESIGNS[design](values), np.nan, values)).pairs
    assert pairs["z"].idxmax() == ("I1", "I2")
    assert pairs.at[("I1", "I2"), "adjusted_p"] < 0.05


@pytest.mark.parametrize("design", ["routing", "stop rule"])
def test_keeping_routed_items_would_reject_a_true_model(design):
    found = check(answers(design), routed=False)
    assert min(found.score_p, found.pairs_p) < 0.02


def test_a_wrong_q_vector_is_found():
    wrong = Q.copy()
    wrong[0] = 0, 1, 0
    found = check(answers(n=2000), wrong)
    assert found.pairs_p < 0.02
    assert "I1" in found.pairs["z"].abs().idxmax()


def test_an_ability_beyond_the_attributes_shows_in_the_total_score():
    rng = np.random.default_rng(0)
    chances = stats.logistic.cdf(rng.normal(0, 1.5, (1000, 1)))
    assert check((rng.random((1000, 21)) < chances) * 1, Q[:, :1] * 0 + 1).score_p < 0.02


def test_the_tables_are_those_of_a_known_model():
    """With one attribute and every item fixed, the total score is a mixture of two binomials."""
    q = np.ones((6, 1), int)
    data = cdm.simulate(q, 3000, guess=0.2, slip=0.3, distribution="uniform")
    fit = cdm.fit(data.responses, q, fixed=data.parameters.item_probabilities, **QUICK)
    found, share = cdm.predictive_check(fit, 1000), fit.prevalence.iloc[0]
    shares = np.array([1 - share, share])
    expected = 3000 * stats.binom.pmf(np.arange(7)[:, None], 6, [0.2, 0.7]) @ shares
    scores = found.scores
    assert scores["observed"].tolist() == np.bincount(data.responses.sum(axis=1)).tolist()
    np.testing.assert_allclose(scores["replicated"], expected, rtol=0.02)
    widths = (scores["upper"] - scores["lower"]) / np.sqrt(expected * (1 - expected / 3000))
    assert widths.between(3.4, 5).all()  # 2 x 1.96, and a little for the unknown prevalence

    def log_odds(table):
        return np.log(table[0, 0] * table[1, 1] / (table[0, 1] * table[1, 0]))

    by_answer, pair = np.array([[0.8, 0.3], [0.2, 0.7]]), found.pairs.loc[("I2", "I5")]
    counts = pd.crosstab(data.responses["I2"], data.responses["I5"]).to_numpy()
    joint = by_answer * shares @ by_answer.T
    assert pair["observed"] == pytest.approx(log_odds(counts + 0.5))
    assert pair["replicated"] == pytest.approx(log_odds(joint), abs=0.015)
    assert pair["sd"] == pytest.approx(np.sqrt((1 / (3000 * joint)).sum()), rel=0.12)
    assert pair["p"] == pytest.approx(2 * stats.norm.sf(abs(pair["z"])), abs=0.12)


def test_weights_that_depend_on_mastery_make_the_masters_scores_noisier(monkeypatch):
    """At the estimates, a count's variance is about its mean times its people's weight."""
    monkeypatch.setattr("cdmref.evaluation.judging.why_not_sample", lambda *_: "people")
    q = np.ones((12, 1), int)
    data = cdm.simulate(q, 2000, guess=0.1, slip=0.1)
    weights = 1 + 9 * data.profiles["A1"].to_numpy()
    found = check(data.responses, q, 500, sampling_weights=weights, method="BMM", starts=1)
    assert min(found.score_p, found.pairs_p) > 0.01
    scores = found.scores.loc[[3, 9]]
    spreads = (scores["upper"] - scores["lower"]) / np.sqrt(scores["replicated"])
    assert spreads[9] / spreads[3] == pytest.approx(np.sqrt(10), rel=0.3)


def test_each_group_is_held_against_its_own_replicates():
    data = drawn()
    values, groups = data.responses.astype(float), data.profiles["A1"].to_numpy()
    values.loc[groups == 1, "I2"] = values["I3"]
    values.loc[groups == 0, "I21"] = np.nan
    found = check(values, groups=groups)
    assert found.pairs["z"].idxmax() == (1, "I2", "I3")
    assert found.pairs.loc[(0, "I1", "I21")].dropna().to_dict() == {"n": 0}
    totals = found.scores.mul(found.scores.index.get_level_values("score"), axis=0)
    totals = totals.groupby("group").sum()
    np.testing.assert_allclose(totals["replicated"], totals["observed"], rtol=0.04)


def test_very_many_people_and_items_are_checked_in_part(monkeypatch):
    data = drawn(20_000)
    fit = cdm.fit(data.responses, Q, starts=1)
    monkeypatch.setattr(replicating, "_MOST_ANSWERS", 1)
    monkeypatch.setattr("cdmref.evaluation.runs.MOST_PAIRS", 1)
    found = cdm.predictive_check(fit, 99)
    assert "so many people" in found.basis
    assert found.scores["observed"].sum() == pytest.approx(2000, abs=250)
    assert len(found.pairs) == 3 * 21
    assert "of the 20,000 people" in found.note
    assert "runs of 7" in found.note
    assert found.pairs["z"].std() == pytest.approx(1, abs=0.5)
    huge = cdm.fit(data.responses[:50], Q, frequencies=np.full(50, 10**9), starts=1)
    assert cdm.predictive_check(huge, 99).pairs_p == 0.01  # fifty patterns are no such sample


def test_one_item_has_no_pairs():
    found = check(answers()[:, :1], [[1]], 20)
    assert np.isnan(found.pairs_p)
    assert "none was answered together" in found.summary()
    assert cdm.plots.predictive_check(found).axes[1].get_title("left") == "Item pairs: not checked"


@pytest.mark.parametrize(
    "options", [{"draws": 5}, {"draws": 10**6}, {"routed": "yes"}, {"seed": -1}]
)
def test_bad_arguments(options):
    fit = cdm.fit(answers(n=50), Q, method="BMM", starts=1)
    with pytest.raises(cdm.InputError, match=next(iter(options))):
        cdm.predictive_check(fit, **options)

"""Model and item fit, against enumeration and in awkward data."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, optimize, stats

import cdmref

Q = pd.DataFrame(
    [[1, 0], [0, 1], [1, 0], [0, 1], [1, 0], [0, 1], [1, 1], [1, 1]],
    [f"I{number}" for number in range(1, 9)],
    ["A1", "A2"],
)
ANSWERS = np.array(list(product((0, 1), repeat=len(Q))))
SETS = [(item,) for item in range(len(Q))] + list(combinations(range(len(Q)), 2))


def simulate(n=1500, seed=1, **options):
    return cdmref.simulate(Q, n, seed=seed, **options).responses


def fitted(responses, **options):
    return cdmref.fit(responses, Q, **{"method": "EM", "starts": 1} | options)


def chances(items, classes):
    """The probability of every response pattern."""
    total = 0.0
    for profile, share in classes.items():
        mastery = np.array(list(profile))
        right = [items[item, "".join(mastery[row.to_numpy(bool)])] for item, row in Q.iterrows()]
        total = total + share * np.where(ANSWERS, right, 1 - np.array(right)).prod(axis=1)
    return total


def m2_by_enumeration(fit, responses, weights):
    """The textbook form, from all 256 patterns and exact differences of a multilinear model."""
    items, classes = fit.item_probabilities, fit.class_proportions
    joint = chances(items, classes)
    means = joint @ ANSWERS

    def moments(answers):
        return np.column_stack([(answers - means)[:, items].prod(axis=1) for items in SETS])

    table, observed = moments(ANSWERS), moments(responses.to_numpy(float))
    expected = joint @ table
    residuals = weights @ observed / weights.sum() - expected
    covariance = (table - expected).T @ ((table - expected) * joint[:, None]) / weights.sum()
    moved = [chances(items + step, classes) for step in np.eye(len(items))]
    moved += [chances(items, classes + step) for step in np.diff(np.eye(len(classes)), axis=0)]
    complement = linalg.null_space((np.array(moved) - joint) @ table)
    left = residuals @ complement
    return left @ np.linalg.solve(complement.T @ covariance @ complement, left), len(left)


@pytest.mark.parametrize("design", ["complete", "follow-up", "copy"])
@pytest.mark.parametrize("method", ["EM", "BMM"])
def test_m2_is_the_textbook_statistic(design, method):
    responses = simulate()
    if design != "complete":  # an empty cell, or two
        responses["I2"] = responses["I1"] & (responses["I2"] | (design == "copy"))
    counts = np.random.default_rng(0).integers(1, 4, len(responses))
    fit = fitted(responses, method=method, frequencies=counts)
    found, (statistic, df) = cdmref.model_fit(fit), m2_by_enumeration(fit, responses, counts)
    assert (found.df, found.n_pairs_left_out) == (df, 0)
    assert found.m2 == pytest.approx(statistic, rel=1e-8)
    assert found.p == pytest.approx(stats.chi2.sf(statistic, df))


def test_groups_with_all_items_free_add_up():
    first, second = simulate(seed=1), simulate(seed=2, guess=0.1)
    both = pd.concat([first, second], ignore_index=True)
    joint = cdmref.model_fit(fitted(both, groups=both.index >= len(first), free_items="all"))
    parts = [cdmref.model_fit(fitted(each)) for each in (first, second)]
    assert joint.m2 == pytest.approx(sum(part.m2 for part in parts), rel=1e-5)
    assert joint.df == sum(part.df for part in parts)


def test_unequal_weights_count_as_fewer_people():
    """Weights of 1 and 3 on two copies leave the estimates alone; n falls to 16/20 of it."""
    responses = simulate()
    twice = pd.concat([responses] * 2, ignore_index=True)
    plain = fitted(twice)
    weighted = fitted(twice, sampling_weights=np.repeat([1, 3], len(responses)))
    m2 = [cdmref.model_fit(fit).m2 for fit in (weighted, plain)]
    assert m2[0] == pytest.approx(0.8 * m2[1], rel=1e-5)
    z = [cdmref.item_fit(fit).pairs["log_odds_z"].to_numpy() for fit in (weighted, plain)]
    assert z[0] == pytest.approx(0.8**0.5 * z[1], abs=1e-5)


def test_hidden_parameters_cost_no_df():
    """Pairs of single-attribute items show neither the prevalences nor a three-way interaction."""
    data = cdmref.simulate(np.tile(np.eye(3, dtype=int), (4, 1)), 1000)
    fit = cdmref.fit(data.responses, data.q, starts=1, method="BMM")
    found = cdmref.model_fit(fit)
    assert found.df == 78 - fit.n_parameters + 4
    assert stats.chi2.sf(found.m2, found.df) == pytest.approx(found.p)


def test_dependent_items_are_found():
    responses = simulate(3000)
    copies = np.random.default_rng(0).random(len(responses)) < 0.3
    responses["I2"] = responses["I2"].mask(copies, responses["I1"])
    fit = fitted(responses)
    whole, pairs = cdmref.model_fit(fit), cdmref.item_fit(fit).pairs
    assert whole.p < 1e-6
    assert 0 < whole.rmsea_interval[0] < whole.rmsea < whole.rmsea_interval[1]
    assert pairs["z"].idxmax() == pairs["log_odds_z"].idxmax() == ("I1", "I2")
    assert pairs.loc[("I1", "I2"), "adjusted_p"] < 1e-3


def test_a_pair_that_nobody_answered_is_left_out():
    responses = simulate().astype(float)
    responses.loc[::2, "I1"] = responses.loc[1::2, "I2"] = np.nan
    fit = fitted(responses)
    found, pairs = cdmref.model_fit(fit), cdmref.item_fit(fit).pairs
    assert (found.df, found.n_pairs, found.n_pairs_left_out) == (35 - fit.n_parameters, 27, 1)
    assert np.isfinite([found.m2, found.srmsr]).all()
    assert pairs.index[pairs["p"].isna()].tolist() == [("I1", "I2")]


@pytest.mark.parametrize("dependence", ["follow-up", "copy"])
def test_an_empty_cell_that_should_be_full_is_the_strongest_evidence(dependence):
    responses = simulate(1000)
    responses["I2"] = responses["I1"] & (responses["I2"] | (dependence == "copy"))
    analysis = cdmref.analyze(responses, Q, starts=1, method="BMM")
    assert analysis.model_fit.n_pairs_left_out == 0
    assert analysis.model_fit.p < 1e-6
    assert {each.step: each.tone for each in analysis.findings}["model_fit"] == "problem"
    assert np.isfinite(analysis.item_fit.pairs.to_numpy()).all()
    # One changed answer fills a cell, and must change little.
    responses.loc[responses["I1"].idxmin(), "I2"] = True
    nearly = cdmref.model_fit(cdmref.fit(responses, Q, starts=1, method="BMM"))
    assert nearly.m2 == pytest.approx(analysis.model_fit.m2, rel=0.1)


def test_an_empty_cell_that_the_fit_expects_is_left_out():
    """Maximum likelihood makes a profile of those who solve these two."""
    responses = simulate()
    fit = fitted(responses.assign(I8=responses["I7"]))
    pairs = cdmref.item_fit(fit).pairs
    assert pairs.loc[("I7", "I8"), "expected"] == pytest.approx(1, abs=1e-4)
    assert pairs.index[pairs["p"].isna()].tolist() == [("I7", "I8")]
    assert cdmref.model_fit(fit).n_pairs_left_out == 1


def test_a_sparse_table_is_tested_by_its_likelihood_ratio():
    responses = simulate(60)
    fit = fitted(responses, method="BMM")
    joint = chances(fit.item_probabilities, fit.class_proportions)
    expected = np.bincount(ANSWERS[:, :2] @ [2, 1], joint)
    observed = np.bincount(responses[["I1", "I2"]] @ [2, 1])
    signs = np.array([1, -1, -1, 1])
    shift = optimize.brentq(
        lambda step: signs @ np.log((observed + step * signs) / expected),
        1e-9 - observed[[0, 3]].min(),
        observed[[1, 2]].min() - 1e-9,
    )
    z = -np.sign(shift) * np.sqrt(2 * observed @ np.log(observed / (observed + shift * signs)))
    found = cdmref.item_fit(fit).pairs.loc[("I1", "I2")]
    assert found[["z", "log_odds_z"]].tolist() == pytest.approx([z, z])


@pytest.mark.parametrize("answer", [1.0, np.nan])
def test_an_item_that_says_nothing_counts_for_nothing(answer):
    responses = simulate()
    with pytest.warns(cdmref.FitWarning, match="I8"):
        fit = fitted(responses.assign(I8=answer))
    without = cdmref.fit(responses.drop(columns="I8"), Q.drop("I8"), method="EM", starts=1)
    found, expected = cdmref.model_fit(fit), cdmref.model_fit(without)
    assert found.df == expected.df
    assert (found.m2, found.srmsr) == pytest.approx((expected.m2, expected.srmsr), rel=1e-4)
    for method in ("pvaf", "wald"):
        validation = cdmref.validate_q(fit, method)
        assert validation.pvaf["I8"].isna().all()
        assert "I8" not in validation.changes.index
        assert "'I8' does not vary" in repr(validation)


def test_without_degrees_of_freedom_there_is_a_reason_and_still_srmsr():
    data = cdmref.simulate([[1]] * 3, 300)
    found = cdmref.model_fit(cdmref.fit(data.responses, data.q, method="EM"))
    assert np.isnan([found.m2, found.p, found.rmsea]).all()
    assert "no degrees of freedom" in found.note
    assert found.srmsr < 1e-6


def test_item_measures_by_hand():
    responses = simulate(400).mask(np.random.default_rng(0).random((400, len(Q))) < 0.1)
    fit = fitted(responses, model="DINA")
    found, posterior = cdmref.item_fit(fit), fit.profile_posterior()
    observed = responses.corr().stack()[found.pairs.index]
    assert found.pairs["observed"].to_numpy() == pytest.approx(observed.to_numpy())
    squares = np.average(found.pairs["residual"] ** 2, weights=found.pairs["n"])
    assert cdmref.model_fit(fit).srmsr == pytest.approx(np.sqrt(squares))

    answers, probabilities = responses["I7"].dropna(), fit.item_probabilities["I7"]
    people = posterior.loc[answers.index]
    gaps = answers @ people / people.sum() - probabilities
    row = found.items.loc["I7"]
    assert row["n"] == len(answers)
    assert row["rmsd"] == pytest.approx(np.sqrt(gaps**2 @ people.mean()))
    assert row["discrimination"] == pytest.approx(probabilities["11"] - probabilities["00"])


def test_expected_correlations_by_hand():
    fit = fitted(simulate(400), model="DINA")
    found, joint = cdmref.item_fit(fit), chances(fit.item_probabilities, fit.class_proportions)
    covariance = np.cov(ANSWERS.T, aweights=joint, ddof=0)
    expected = covariance[0, 6] / np.sqrt(covariance[0, 0] * covariance[6, 6])
    assert found.pairs.loc[("I1", "I7"), "expected"] == pytest.approx(expected)


def test_m2_is_undefined_if_profiles_decide_the_answers():
    responses = simulate(300, guess=0.0, slip=0.0, model="DINA")
    assert "makes some answers certain" in cdmref.model_fit(fitted(responses)).note

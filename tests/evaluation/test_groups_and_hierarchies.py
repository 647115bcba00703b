"""DIF, and the test of a hierarchy."""

import numpy as np
import pandas as pd
import pytest

import cdmref

Q = np.array([[1, 0], [0, 1]] * 4 + [[1, 1]] * 2)
CHAIN = [("A1", "A2")]


def two_groups(n=1500, model="GDINA", shift=0.0, n_groups=2):
    """Later groups have mastered more, and the last finds I9 easier by ``shift``."""
    truth = cdmref.simulate(Q, 1, model, effects="equal").parameters
    parts = []
    for group in range(n_groups):
        items = truth.item_probabilities.copy()
        items.loc[["I9"]] += shift * (group == n_groups - 1)
        shares = truth.class_proportions * [1, 1, 1, 1 + group]
        truth = cdmref.Parameters(items, shares / shares.sum())
        parts.append(cdmref.simulate(Q, n, seed=group, parameters=truth).responses)
    return pd.concat(parts, ignore_index=True), np.repeat(list("abc")[:n_groups], n)


@pytest.mark.parametrize("test", ["wald", "lr"])
@pytest.mark.parametrize(("model", "effects"), [("GDINA", 4), ("DINO", 2), ("LLM", 3)])
def test_dif_is_found_and_impact_is_not(test, model, effects):
    responses, groups = two_groups(model=model, shift=0.15, n_groups=3)
    table = cdmref.dif(responses, Q, groups, test=test, model=model, anchors=["I1"], starts=1)
    assert table.index.tolist() == [f"I{number}" for number in range(2, 11)]
    assert table.index[table["adjusted_p"] < 0.01].tolist() == ["I9"]
    assert table["df"].tolist() == [4] * 7 + [2 * effects] * 2
    assert table.loc["I9", "difference"] == pytest.approx(0.15, abs=0.04)
    assert table.loc["I9", "easiest_for"] == "c"


def test_the_likelihood_ratio_is_that_of_two_fits_and_wald_agrees():
    responses, groups = two_groups(10_000, "RRUM")
    options = {"method": "EM", "model": "RRUM", "starts": 1}
    lr, wald = (cdmref.dif(responses, Q, groups, test=each, **options) for each in ("lr", "wald"))
    free, shared = (
        cdmref.fit(responses, Q, groups=groups, free_items=items, **options)
        for items in (lr.index.tolist(), lr.index.drop("I9").tolist())
    )
    assert lr.loc["I9", "statistic"] == pytest.approx(2 * (free.loglik - shared.loglik), abs=1e-3)
    assert wald["statistic"].to_numpy() == pytest.approx(lr["statistic"].to_numpy(), rel=0.03)


@pytest.mark.parametrize("test", ["wald", "lr"])
def test_identical_groups_give_zero_and_unanswered_items_say_why(test):
    one = cdmref.simulate(Q, 400, "DINA").responses.astype(float)
    responses = pd.concat([one, one, one.assign(I10=np.nan)], ignore_index=True)
    responses["I1"] = responses["I1"].where(responses.index < 400)
    responses["I1"] = responses["I1"].mask(responses.index >= 2, np.nan)
    with pytest.warns(cdmref.FitWarning):
        table = cdmref.dif(responses, Q, responses.index // 400, test=test, model="DINA", starts=1)
    assert table.loc["I1", "note"].startswith("needs answers from two groups")
    assert np.isnan(table.loc["I1", "p"])
    assert table.loc["I10", "df"] == 2
    assert table.loc["I10", "statistic"] < 0.01


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": None}, "two labels"),
        ({"groups": ["a"] * 200}, "two labels"),
        ({"anchors": ["I99"]}, "I99"),
        ({"anchors": [f"I{number}" for number in range(1, 11)]}, "Every item is an anchor"),
        ({"free_items": ["I1"]}, "give anchors"),
        ({"test": "score"}, "wald, lr"),
        ({"test": "lr", "sampling_weights": np.arange(200) + 1}, "not chi-square"),
    ],
)
def test_dif_refuses_with_the_reason(options, message):
    responses, groups = two_groups(100)
    with pytest.raises(cdmref.InputError, match=message):
        cdmref.dif(responses, Q, **{"groups": groups} | options)


def test_a_false_hierarchy_is_rejected():
    responses = cdmref.simulate(Q, 800).responses
    options = {"method": "EM", "starts": 1}
    fit = cdmref.fit(responses, Q, hierarchy=CHAIN, **options)
    found, free = cdmref.hierarchy_test(fit, replications=39), cdmref.fit(responses, Q, **options)
    assert found.p == 1 / 40
    assert found.statistic == pytest.approx(2 * (free.loglik - fit.loglik), abs=0.01)
    assert found.excluded.to_dict() == pytest.approx({"01": free.class_proportions["01"]}, abs=1e-3)


def test_a_true_hierarchy_is_kept_and_stops_early():
    results = []
    for seed in range(12):
        responses = cdmref.simulate(Q, 300, "DINA", seed=seed, hierarchy=CHAIN).responses
        fit = cdmref.fit(responses, Q, model="DINA", hierarchy=CHAIN, starts=1, method="BMM")
        results.append(cdmref.hierarchy_test(fit, replications=59, seed=seed))
    assert sum(result.p <= 0.05 for result in results) <= 2
    assert min(len(result.replicates) for result in results) < 59
    # On the boundary half the ratios or more vanish, which no chi-square allows.
    assert 0.4 < (pd.concat([result.replicates for result in results]) == 0).mean() < 0.9

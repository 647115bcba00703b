"""What nobody answered counts for nothing, and few people count for little."""

import numpy as np
import pytest

import cdmref as cdm

Q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [1, 0, 1], [0, 1, 1]] * 2)
pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")


def answers(seed=0):
    return cdm.simulate(Q, 1000, "DINA", 0.15, 0.15, seed=seed).responses.astype(float)


@pytest.mark.parametrize("structure", ["saturated", "independent", "loglinear"])
def test_an_attribute_that_nobody_met_has_no_parameters(structure):
    responses, kept = answers(), Q[:, 2] == 0
    without = cdm.fit(
        responses.loc[:, kept], Q[kept, :2], structure=structure, starts=1, method="BMM"
    )
    responses.loc[:, ~kept] = np.nan
    fit = cdm.fit(responses, Q, structure=structure, starts=1, method="BMM")
    assert fit.n_parameters == without.n_parameters
    assert fit.bic == pytest.approx(without.bic)


def test_a_free_item_costs_df_only_if_both_groups_saw_it():
    responses, groups = answers(), np.arange(1000) % 2
    responses.iloc[groups == 0, :3] = responses.iloc[groups == 1, 9:15] = np.nan
    options = {"groups": groups, "method": "EM", "starts": 1}
    fits = [cdm.fit(responses, Q, free_items=free, **options) for free in (None, "all")]
    assert cdm.compare(*fits)["df"].iloc[0] == 6 * 2 + 3 * 4


def test_a_hierarchy_on_an_unmet_attribute_is_not_tested():
    responses = answers()
    responses.loc[:, Q[:, 2] == 1] = np.nan
    with pytest.raises(cdm.InputError, match="cannot be tested"):
        cdm.hierarchy_test(cdm.fit(responses, Q, hierarchy=[("A1", "A3")], starts=1, method="BMM"))


def test_an_unanswered_item_is_given_no_model():
    chosen = cdm.select_models(cdm.fit(answers().assign(I13=np.nan), Q, starts=1, method="BMM"))
    assert chosen.probabilities.isna().all(axis=1).tolist() == [True] + [False] * 5
    assert chosen.models[["I13", "I14"]].tolist() == ["GDINA", "DINA"]


def test_a_tiny_group_does_not_drive_srmsr():
    for seed in range(5):
        found = cdm.model_fit(
            cdm.fit(answers(seed), Q, groups=np.arange(1000) < 20, starts=1, method="BMM")
        )
        assert found.srmsr_beyond_chance < 0.03


def test_weights_of_zero_and_one_choose_the_sample():
    responses, kept = answers(), np.arange(1000) < 200

    def tests(**people):
        fits = [
            cdm.fit(q=Q, model=model, method="BMM", starts=1, **people)
            for model in ("GDINA", "DINA")
        ]
        return [cdm.compare(*fits)["p"].iloc[1], *cdm.item_tests(fits[0], "score")["statistic"]]

    chosen = tests(responses=responses, sampling_weights=0.1 * kept)
    assert chosen == pytest.approx(tests(responses=responses[kept]), rel=1e-4, nan_ok=True)
    assert 0 < chosen[0] < 1

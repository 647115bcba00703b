"""Holding item probabilities at given values."""

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm

ONE = pd.Series({("i9", "00"): 0.21})


@pytest.fixture(scope="module")
def bank(responses, q):
    return cdm.fit(responses, q, method="BMM")


@pytest.mark.parametrize("method", ["EM", "BMM", "VB", cdm.Lasso(0.01)])
def test_held_values_stay_and_are_no_parameters(responses, q, bank, method):
    held = pd.concat([bank.item_probabilities[["i0", "i12"]], ONE])
    fit = cdm.fit(responses, q, fixed=held, method=method, starts=1)
    assert fit.item_probabilities[held.index].tolist() == held.tolist()
    assert fit.fixed.to_dict() == held.to_dict()
    assert fit.n_parameters <= bank.n_parameters - len(held)
    assert fit.method == "Lasso" or fit.n_parameters == bank.n_parameters - len(held)


@pytest.mark.parametrize("model", ["GDINA", "LCDM", "DINA", "ACDM", "RRUM", "NIDA", "LCDM2"])
@pytest.mark.parametrize("method", ["EM", "EMM"])
def test_holding_an_estimate_at_its_value_changes_nothing(responses, q, model, method, distance):
    free = cdm.fit(responses, q, model=model, method=method)
    held = free.item_probabilities[[("i9", "10"), ("i12", "111"), ("i0", "0")]]
    fit = cdm.fit(responses, q, model=model, method=method, fixed=held)
    assert fit.n_parameters == free.n_parameters - 3
    assert distance(fit, free) < 1e-5
    np.testing.assert_allclose(fit.item_effects(), free.item_effects(), atol=1e-3)


def test_every_form_gives_the_same_fit(responses, q, bank, tmp_path):
    table = bank.parameters.to_frame()
    table.to_csv(tmp_path / "tidy.csv", index=False)
    table.astype({"pattern": int}).to_csv(tmp_path / "zeros lost.csv", index=False)
    forms = bank, bank.parameters, bank.item_probabilities, table, *tmp_path.iterdir()
    fits = [cdm.fit(responses[:200], q, method="BMM", fixed=form, starts=1) for form in forms]
    for fit in fits:
        assert fit.n_parameters == 7
        assert fit.loglik == pytest.approx(fits[0].loglik, abs=1e-9)


def test_a_bank_serves_a_new_form_in_any_order(responses, q, bank):
    items = ["i12", "i9", "i4", "i2", "i0", "i1"]
    new_q = pd.concat(
        [q.loc[items, ["c", "b", "a"]], pd.DataFrame({"a": 1, "b": 0, "c": 0}, ["new"])]
    )
    answers = responses[items].assign(new=responses["i3"])
    fit = cdm.fit(answers, new_q, method="BMM", fixed=bank)
    assert fit.n_parameters == 7 + 2
    assert fit.item_probabilities["i12", "100"] == bank.item_probabilities["i12", "001"]
    new_q.loc["i9", "c"] = 1
    with pytest.raises(cdm.InputError, match="'i9' requires 'c', 'b', 'a' here, but 'a', 'b' in"):
        cdm.fit(answers, new_q, method="BMM", fixed=bank)


@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_what_a_bank_never_estimated_is_not_held(responses, q):
    bank = cdm.fit(responses.assign(i0=np.nan), q, method="BMM", starts=1)
    assert "i0" not in cdm.fit(responses, q, method="BMM", fixed=bank, starts=1).fixed


def test_a_known_item_need_not_obey_the_model_or_the_order(responses, q):
    held = pd.Series({("i9", "00"): 0.3, ("i9", "10"): 0.2, ("i9", "01"): 0.5, ("i9", "11"): 0.8})
    fit = cdm.fit(responses, q, model="DINA", method="BMM", fixed=held, starts=1)
    assert fit.item_probabilities["i9"].tolist() == held.tolist()
    assert fit.models.value_counts().to_dict() == {"DINA": 12, "GDINA": 1}


def test_free_probabilities_keep_their_order_to_held_ones(responses, q):
    fit = cdm.fit(responses, q, method="BMM", fixed={"i9": {"00": 0.7}}, starts=1)
    assert fit.item_probabilities["i9"].min() == pytest.approx(0.7)
    assert fit.diagnostics.monotonicity_violations.empty


def test_held_items_settle_which_state_is_mastery(responses, q, bank):
    reversed_items = {item: {"0": 0.85, "1": 0.15} for item in ("i0", "i3", "i6")}
    with pytest.warns(cdm.FitWarning, match="Mastering 'a' does not raise"):
        fit = cdm.fit(responses, q, method="EM", fixed=reversed_items)
    assert fit.prevalence["a"] == pytest.approx(1 - bank.prevalence["a"], abs=0.03)


def test_a_free_item_may_be_held_in_one_group(responses, q):
    groups, held = np.arange(600) % 2, pd.Series({(1, "i0", "0"): 0.4, (0, "i1", "1"): 0.7})
    fit = cdm.fit(
        responses, q, method="BMM", groups=groups, free_items=["i0"], fixed=held, starts=1
    )
    found = fit.item_probabilities
    assert (found[1, "i0", "0"], found[1, "i1", "1"]) == (0.4, 0.7)
    assert found[0, "i0", "0"] < 0.3


def test_a_held_item_that_nobody_answered_scores_new_people(responses, q, bank):
    fit = cdm.fit(responses.assign(i0=np.nan), q, method="BMM", fixed=bank, starts=1)
    mastery = fit.mastery(pd.DataFrame({"i0": [0, 1]}))["a"]
    assert mastery[1] - mastery[0] > 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": {"i99": {"0": 0.2}, "i0": {"0": 0.2}}}, "names item 'i99'"),
        ({"fixed": {"i0": {"10": 0.2}}}, "reduced patterns are '0', '1'"),
        ({"fixed": {"i0": {"0": 1.2}}}, r"not in \[0, 1\]"),
        ({"fixed": pd.Series([0.2], ["i0"])}, "indexed by item, pattern"),
        ({"fixed": pd.DataFrame({"item": ["i0"], "p": [0.2]})}, "'pattern', 'probability'"),
        ({"fixed": {"i9": {"00": 0.2, "10": 0.3}}, "model": "DINA"}, "No DINA model of item 'i9'"),
        ({"fixed": {"i9": {"00": 0.1, "10": 0.7, "01": 0.7}}, "model": "ACDM"}, "No ACDM model"),
        ({"fixed": {"i9": {"11": 0.9}}, "method": cdm.Lasso(0.1)}, "make one effect follow"),
        ({"fixed": {"i9": {"00": 0.6, "11": 0.4}}}, "Gibbs keeps items monotone"),
        ({"fixed": pd.Series({(0, "i0", "0"): 0.2, (1, "i0", "0"): 0.3})}, "two different"),
    ],
)
def test_bad_values_are_named(responses, q, options, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.fit(responses, q, **options)

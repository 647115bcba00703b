"""Fits at estimates that were made elsewhere."""

import warnings

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm


@pytest.fixture(scope="module")
def ecpe(peer_data):
    responses, q, peers = peer_data("ecpe")

    def estimates(key):
        found = peers["fits"][key]
        return cdm.Parameters(found["item_probabilities"], found["class_proportions"])

    return responses, q, estimates, peers["fits"]


@pytest.mark.parametrize("model", ["GDINA", "DINA", "DINO", "ACDM", "LLM", "RRUM"])
def test_the_estimates_of_r_have_its_loglik_and_stay_as_given(model, ecpe, distance):
    responses, q, estimates, reported = ecpe
    given, theirs = estimates(f"{model}/EM"), reported[f"{model}/EM"]
    with warnings.catch_warnings(action="error"):
        fit = cdm.from_parameters(responses, q, given, model=model)
    assert fit.loglik == pytest.approx(theirs["loglik"], abs=1e-4)
    assert (fit.n_parameters, fit.n_iter, fit.converged) == (theirs["n_parameters"], 0, False)
    assert distance(fit, given) < 1e-8


@pytest.mark.parametrize("decimals", [2, 3, 4])
@pytest.mark.parametrize("model", ["ACDM", "LLM", "RRUM"])
def test_a_printed_table_is_read(model, decimals, ecpe, log_joint, tmp_path):
    responses, q, estimates, _ = ecpe
    table = estimates(f"{model}/EM").to_frame().round(decimals)
    written = table.assign(item=table["item"].str.replace("E", "e."))
    written.assign(pattern=table["pattern"].astype(int)).to_csv(tmp_path / "r.csv", index=False)
    fit = cdm.from_parameters(responses, q, tmp_path / "r.csv", model=model)
    items = table[table["item"] != ""].set_index(["item", "pattern"])["probability"]
    assert (fit.item_probabilities - items).abs().max() < 1e-12
    assert fit.class_proportions.sum() == pytest.approx(1)
    long_way = np.logaddexp.reduce(log_joint(fit.parameters, responses, q).to_numpy(), axis=1)
    assert fit.loglik == pytest.approx(long_way.sum())


def test_zeros_and_ones_leave_a_finite_likelihood(ecpe):
    responses, q, estimates, _ = ecpe
    table = estimates("GDINA/EM").to_frame().round(1)
    table.loc[[0, 3], "probability"] = 0.0, 1.0
    table.loc[table["item"] == "", "probability"] = [0.5, 0, 0, 0, 0, 0, 0, 0.51]
    fit = cdm.from_parameters(responses, q, table, model="LCDM")
    assert np.isfinite([fit.loglik, *fit.item_effects()]).all()


@pytest.mark.parametrize(
    "options",
    [
        {"method": "BMM", "model": "RRUM", "structure": "loglinear"},
        {"method": "EM", "model": "NIDO", "hierarchy": [("a", "b")]},
        {"method": "BM", "structure": "higher-order", "fixed": {"i9": {"00": 0.2}}},
        {"method": cdm.Lasso(0.01), "model": "LCDM"},
        {"method": "EMM", "groups": np.arange(600) % 2, "free_items": ["i3"]},
    ],
)
@pytest.mark.filterwarnings("ignore:The higher-order slope")
def test_a_fit_at_its_own_estimates_is_the_same_fit(options, responses, q):
    fit = cdm.fit(responses, q, starts=1, **options)
    for source in (fit, fit.parameters.to_frame()):
        given = cdm.from_parameters(responses, q, source, **options)
        assert (given.objective, given.bic) == pytest.approx((fit.objective, fit.bic), abs=1e-6)
        pd.testing.assert_series_equal(given.item_effects(), fit.item_effects(), atol=1e-6)
        pd.testing.assert_frame_equal(given.mastery(), fit.mastery())


@pytest.mark.parametrize(
    ("key", "options", "reason"),
    [
        ("GDINA/EM", {"model": "DINA"}, "'E1'.* break the DINA model"),
        ("GDINA/EM", {"model": "ACDM"}, "break the ACDM model"),
        ("RRUM/EM", {"model": "NIDA"}, "break the NIDA model"),
        ("GDINA/EM", {"method": "BMM"}, "monotone order that BMM keeps"),
        ("GDINA/EM", {"structure": "independent"}, "do not have the independent structure"),
        ("GDINA/EM", {"fixed": {"E2": {"0": 0.5}}}, "'E2' differ from those in fixed"),
        ("GDINA/EM", {"hierarchy": [("lexical", "cohesive")]}, "this model does not have"),
        ("GDINA/EM", {"method": cdm.Lasso()}, "not from a path"),
        ("GDINA/VB", {"method": "VB"}, "set of distributions"),
        ("GDINA/EM", {"method": "Gibbs"}, "set of distributions"),
        ("GDINA/EM", {"starts": 3}, "leave out 'starts'"),
    ],
)
def test_values_that_break_what_is_stated_are_refused(key, options, reason, ecpe):
    responses, q, estimates, _ = ecpe
    with pytest.raises(cdm.InputError, match=reason):
        cdm.from_parameters(responses, q, estimates(key), **options)


def test_a_fit_must_mean_the_same_by_its_labels(responses, q):
    groups = np.arange(600) % 2
    fit = cdm.fit(responses, q, method="BMM", groups=groups, free_items=["i3"], starts=1)
    with pytest.raises(cdm.InputError, match="'i3' differ between groups"):
        cdm.from_parameters(responses, q, fit, groups=groups)
    with pytest.raises(cdm.InputError, match="in the same order"):
        cdm.from_parameters(responses, q[["b", "a", "c"]], fit, groups=groups)
    with pytest.raises(cdm.InputError, match="'i1', 'i0' requires other attributes"):
        cdm.from_parameters(responses, q.rename({"i0": "i1", "i1": "i0"}), fit, groups=groups)


def test_the_fit_says_that_it_was_given_even_once_saved(ecpe, tmp_path):
    responses, q, estimates, _ = ecpe
    fit = cdm.from_parameters(responses, q, estimates("DINA/EM"), model="DINA")
    fit.save(tmp_path / "fit.json")
    loaded = cdm.load(tmp_path / "fit.json", responses)
    assert loaded.is_given
    assert loaded.parameters == fit.parameters
    for text in map(str, (loaded, loaded.summary(), loaded.diagnostics)):
        assert "given" in text
        assert "converge" not in text.lower()


def test_analyses_of_the_estimates_of_r_agree_with_those_of_ours(ecpe):
    responses, q, estimates, _ = ecpe
    given = cdm.from_parameters(responses, q, estimates("DINA/EM"), model="DINA")
    fitted = cdm.fit(responses, q, model="DINA", method="EM")
    for analysis in (
        lambda fit: cdm.standard_errors(fit)["se"].to_numpy(),
        lambda fit: cdm.model_fit(fit).m2,
        lambda fit: cdm.classification_accuracy(fit).profile,
    ):
        assert analysis(given) == pytest.approx(analysis(fitted), rel=1e-3)

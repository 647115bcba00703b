import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cdmref
from cdmref.inference.adjustment import adjust_p
from cdmref.inference.covariance import covariance

SPREAD = ["se", "lower", "upper"]


def test_known_profiles_give_binomial_errors_and_wilson_intervals():
    data = cdmref.simulate(np.ones((40, 1), int), 400, guess=0.1, slip=0.1)
    fit = cdmref.fit(data.responses, data.q, method="EM", starts=1)
    masters = data.responses.loc[data.profiles["A1"] == 1, "I1"]
    row = cdmref.standard_errors(fit, level=0.9).loc["I1", "1"]
    wilson = stats.binomtest(masters.sum(), len(masters)).proportion_ci(0.9, "wilson")
    assert row[SPREAD].tolist() == pytest.approx([masters.sem(ddof=0), *wilson], rel=1e-6)
    share = cdmref.standard_errors(fit, of="prevalence").loc["A1", "se"]
    assert share == pytest.approx(data.profiles["A1"].sem(ddof=0), rel=1e-6)


@pytest.mark.parametrize("information", ["outer", "sandwich", "bootstrap"])
@pytest.mark.parametrize("of", ["probabilities", "effects", "proportions", "prevalence"])
def test_kinds_of_information_agree_under_a_true_model(mixed_fit, information, of):
    found = cdmref.standard_errors(mixed_fit, information, of=of, replications=100)
    ratios = found["se"] / cdmref.standard_errors(mixed_fit, of=of)["se"]
    assert ratios.between(0.7, 1.3).all()
    assert ratios.mean() == pytest.approx(1, abs=0.1)
    assert found["estimate"].between(found["lower"], found["upper"]).all()


def test_leaving_parameters_out_lowers_the_errors(mixed_fit):
    kinds = "itemwise", "incomplete", "outer"
    errors = [cdmref.standard_errors(mixed_fit, kind)["se"] for kind in kinds]
    assert (np.diff(errors, axis=0) > 0).all()


@pytest.mark.parametrize("model", ["DINA", "DINO", "ACDM", "LLM", "RRUM", "LCDM"])
@pytest.mark.parametrize("link", [None, "logit"])
def test_effects_follow_the_delta_method(mixed, model, link):
    fit = cdmref.fit(mixed.responses, mixed.q, model=model, method="BM", starts=1)
    table = cdmref.standard_errors(fit, of="effects", link=link)
    pd.testing.assert_series_equal(table["estimate"], fit.item_effects(link), check_names=False)
    lowest = cdmref.standard_errors(fit).loc["I15", "000"]
    p, scale = lowest["estimate"], link or {"LLM": "logit", "LCDM": "logit"}.get(model, model)
    slope = {"logit": p * (1 - p), "RRUM": p}.get(scale, 1.0)
    assert table.loc[("I15", "intercept"), "se"] == pytest.approx(lowest["se"] / slope)


def test_boundary_estimates_are_named_and_leave_the_others_alone(ecpe_fit):
    for of in ("probabilities", "proportions"):
        table = cdmref.standard_errors(ecpe_fit, of=of)
        edge = ~table["estimate"].between(1e-5, 1 - 1e-5)
        assert edge.sum() == 1
        assert (table["note"] == np.where(edge, "boundary", "")).all()
        assert table.loc[edge, SPREAD].isna().all(axis=None)
        assert table.loc[~edge, SPREAD].stack().between(0, 1, "neither").all()


def test_profiles_that_the_test_cannot_tell_apart_get_no_errors():
    fit = cdmref.fit(*cdmref.example("fraction"), model="DINA", method="EM", starts=1)
    table = cdmref.standard_errors(fit, of="proportions")
    merged = [name for names in fit.diagnostics.indistinguishable_profiles for name in names]
    assert table.loc[merged, "se"].isna().all()
    assert table.loc["11111111", "se"] > 0
    assert "not identified" not in cdmref.standard_errors(fit)["note"].tolist()


@pytest.mark.parametrize("method", ["EM", "EMM", "BM", "BMM", "VB"])
@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_a_tiny_sample_with_an_unanswered_item(mixed, method):
    answers = mixed.responses[:25].assign(I13=np.nan)
    table = cdmref.standard_errors(cdmref.fit(answers, mixed.q, method=method, starts=1))
    assert (table.loc["I13", "note"] == "no data").all()
    assert (table["se"].notna() == table["note"].isin(["", "tied"])).all()
    assert table[["lower", "upper"]].dropna().stack().between(0, 1).all()


def test_active_constraints_are_named():
    fit = cdmref.fit(*cdmref.example("ecpe"), method="BMM", starts=1)
    item = cdmref.standard_errors(fit).loc["E1"]
    assert item["note"].tolist() == ["tied", "tied", "", ""]
    assert item.loc["10", "se"] > 2 * item.loc["00", "se"]


def test_vb_errors_exceed_the_mean_field_ones():
    fit = cdmref.fit(*cdmref.example("ecpe"), method="VB", starts=1)
    shapes = fit.posterior_shapes.beta
    ratios = cdmref.standard_errors(fit)["se"] / stats.beta.std(shapes["a"], shapes["b"])
    assert ratios.min() > 1
    assert ratios.median() > 1.1


@pytest.mark.parametrize("information", ["auto", "sandwich", "bootstrap"])
def test_frequencies_equal_repeated_rows(mixed, information):
    rows, counts = mixed.responses[:300], 1 + np.arange(300) % 3
    fits = (
        cdmref.fit(rows, mixed.q, frequencies=counts, method="BMM", starts=1),
        cdmref.fit(rows.loc[rows.index.repeat(counts)], mixed.q, method="BMM", starts=1),
    )
    pd.testing.assert_frame_equal(
        *(cdmref.standard_errors(f, information, replications=5) for f in fits)
    )


def test_weights_of_zero_do_not_count_as_people(mixed):
    weights = np.arange(3000) < 1000
    weighted = cdmref.fit(mixed.responses, mixed.q, method="EM", sampling_weights=weights, starts=1)
    alone = cdmref.fit(mixed.responses[:1000], mixed.q, method="EM", starts=1)
    table = cdmref.standard_errors(weighted)
    assert table.attrs["information"] == "sandwich"
    np.testing.assert_allclose(table["se"], cdmref.standard_errors(alone, "sandwich")["se"], 1e-5)


def test_wholly_free_groups_equal_separate_fits(mixed):
    options = {"method": "EM", "starts": 1, "structure": "loglinear"}
    groups = np.arange(3000) % 2
    joint = cdmref.fit(mixed.responses, mixed.q, groups=groups, free_items="all", **options)
    alone = cdmref.fit(mixed.responses[1::2], mixed.q, **options)
    for of in ("probabilities", "proportions", "effects"):
        both, one = (cdmref.standard_errors(fit, of=of)["se"] for fit in (joint, alone))
        np.testing.assert_allclose(both.xs(1), one, rtol=1e-5)


def test_whitening_inverts_the_covariance(mixed_fit):
    found = covariance(mixed_fit)
    (rows,), (variances,) = found.whitenings(np.arange(6)[None]), found.among(np.arange(6)[None])
    np.testing.assert_allclose(rows @ variances @ rows.T, np.eye(6), atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"information": "expected"}, "Unknown information"),
        ({"level": 95}, "between 0 and 1"),
        ({"of": "people"}, "Unknown kind"),
        ({"link": "logit"}, "effects"),
        ({"information": "itemwise", "of": "proportions"}, "as known"),
        ({"information": "bootstrap", "replications": 1}, "replications"),
    ],
)
def test_bad_options(mixed_fit, options, message):
    with pytest.raises(cdmref.InputError, match=message):
        cdmref.standard_errors(mixed_fit, **options)


def test_adjusted_p_values():
    p = np.array([0.04, 0.001, 0.3, 0.02, 0.021])
    for method in ("BH", "BY"):
        np.testing.assert_allclose(
            adjust_p(p, method), stats.false_discovery_control(p, method=method)
        )
    np.testing.assert_allclose(adjust_p(p, "holm"), [0.08, 0.005, 0.3, 0.08, 0.08])
    np.testing.assert_allclose(adjust_p(p, "bonferroni"), [0.2, 0.005, 1, 0.1, 0.105])

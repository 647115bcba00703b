"""Tests, selection and comparison under fixed values, shared effects and users' definitions."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special
from simulation.own_code import Exchangeable, by_count

import cdmref
from cdmref.inference import products
from cdmref.inference.refitting import maximum_likelihood

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")

TESTS = ["calibrated", "wald", "lr", "score"]
RULES = ["pooled", "wald-simplest"]


def contrast_coded(patterns):
    return np.column_stack([2 * patterns[:, ::-1] - 1, np.ones(len(patterns))])


COUNT = cdmref.ItemModel("count", by_count)
LOGIT_COUNT = cdmref.ItemModel("count", by_count, "logit")


class Cubic(Exchangeable):
    def log_weights(self, parameters, profiles):
        return parameters[0] * profiles[:, 0] + parameters[1] * profiles.prod(axis=1)


def fitted(mixed, n=None, **options):
    return cdmref.fit(mixed.responses[:n], mixed.q, **{"method": "EM", "starts": 1, **options})


@pytest.fixture(scope="module")
def banked(mixed):
    """I13 is a DINA item given by its ends, I14 is given whole, and I15 and I16 in part."""
    truth = mixed.parameters.item_probabilities
    held = [("I13", "00"), ("I13", "11"), *(("I14", each) for each in truth["I14"].index)]
    fixed = truth[[*held, ("I15", "000"), ("I15", "100"), ("I16", "11"), ("I1", "0")]]
    models = ["GDINA"] * 12 + ["DINA", "DINO"] + ["GDINA"] * 4
    return fitted(mixed, model=models, fixed=fixed)


@pytest.mark.parametrize("test", TESTS)
def test_fixed_values_restrict_both_models(mixed, banked, test):
    table = cdmref.item_tests(banked, test)
    assert (table.loc[["I13", "I14"], "note"] == "fixed").all()
    assert table.loc[("I15", "DINA"), "note"] == "contradicts fixed"
    assert table.loc["I15", "df"].tolist() == [0, 6, 4, 4, 4]
    assert table.loc["I16", "df"].tolist() == [2, 2, 1, 1, 1]
    assert table.loc[[("I15", "DINO"), ("I16", "DINA"), ("I16", "DINO")], "p"].max() < 1e-10
    for item, name in [("I15", "ACDM"), ("I16", "RRUM")]:
        models = banked.models.mask(banked.models.index == item, name)
        ratio = 2 * (banked.loglik - fitted(mixed, model=models, fixed=banked.fixed).loglik)
        expected = special.chdtrc(table.loc[(item, name), "df"], ratio)
        assert table.loc[(item, name), "p"] == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("test", TESTS)
def test_an_item_that_is_fixed_in_one_group(mixed, test):
    truth = mixed.parameters.item_probabilities[["I13"]]
    options = {"groups": np.arange(3000) % 2, "free_items": ["I13"]}
    fit = fitted(mixed, fixed=pd.concat({1: truth}, names=["group"]), **options)
    table = cdmref.item_tests(fit, test, models=["DINA", "ACDM"]).loc["I13"]
    assert table["df"].tolist() == [2, 0]
    assert table["note"].tolist() == ["", "contradicts fixed"]
    assert table.loc["DINA", "p"] > 0.01


@pytest.mark.parametrize("rule", RULES)
def test_selection_keeps_what_is_fixed(banked, rule):
    chosen = cdmref.select_models(banked, rule)
    partly = ["GDINA", "GDINA"] if rule == "pooled" else ["ACDM", "RRUM"]
    assert chosen.models[12:].tolist() == ["DINA", "DINO", *partly, "DINO", "DINA"]
    if rule == "pooled":
        assert chosen.notes == {"I15": "partly fixed", "I16": "partly fixed"}
        assert chosen.probabilities.dropna().index.tolist() == ["I17", "I18"]
        assert "partly fixed" in repr(chosen)
    np.testing.assert_allclose(chosen.fit.item_probabilities[banked.fixed.index], banked.fixed)
    assert "I13" in repr(chosen)


@pytest.mark.parametrize("rule", RULES)
def test_selection_with_every_item_fixed(mixed, rule):
    bank = fitted(mixed, 500, model="LLM")
    chosen = cdmref.select_models(fitted(mixed, model="LLM", fixed=bank), rule)
    assert set(chosen.models) == {"LLM"}
    assert (chosen.tests["note"] == "fixed").all()
    assert "LLM" in repr(chosen)


def test_fixed_values_that_are_not_monotone(mixed):
    fit = fitted(mixed, 500, fixed=pd.Series({("I13", "00"): 0.15, ("I13", "10"): 0.0}))
    chosen = cdmref.select_models(fit)
    assert chosen.fit.item_probabilities["I13", "00"] == pytest.approx(0.15)
    assert chosen.tests.loc["I14", "p"].notna().all()


@pytest.mark.parametrize("rule", RULES)
def test_shared_effects_on_single_attributes_are_refitted(mixed, rule):
    options = {"responses": mixed.responses.iloc[:, :12], "q": mixed.q[:12], "method": "BMM"}
    chosen = cdmref.select_models(cdmref.fit(model="NIDA", **options), rule)
    assert chosen.fit.loglik == pytest.approx(cdmref.fit(**options).loglik, abs=0.1)


@pytest.mark.parametrize("test", TESTS)
@pytest.mark.parametrize("options", [{"model": "NIDA"}, {"method": cdmref.Lasso(0.3)}])
def test_a_shared_or_penalised_fit_serves_only_as_a_start(
    mixed, mixed_fit, options, test, assert_same_tests
):
    fits = mixed_fit, fitted(mixed, **options)
    tables = (cdmref.item_tests(fit, test, models="LLM") for fit in fits)
    assert_same_tests(test, *tables)


@pytest.mark.parametrize("test", TESTS)
def test_users_models_and_structures(mixed, test):
    recoded = cdmref.ItemModel("recoded", contrast_coded, "logit")
    fit = fitted(mixed, structure=Exchangeable())
    table = cdmref.item_tests(fit, test, models=["LLM", recoded, COUNT, "LCDM2"])
    by_model = table["statistic"].unstack()
    np.testing.assert_allclose(by_model["recoded"], by_model["LLM"], atol=1e-3)
    assert table.loc["I15", "df"].tolist() == [4, 4, 6, 1]
    assert table.loc[("I13", "LCDM2"), "note"] == "same as saturated"
    assert table.loc[("I13", "count"), "p"] < 1e-10 < 0.01 < table.loc[("I15", "count"), "p"]


@pytest.mark.parametrize("rule", RULES)
def test_a_users_model_can_be_chosen(mixed_fit, rule):
    chosen = cdmref.select_models(mixed_fit, rule, models=["DINA", "ACDM", COUNT, "LCDM2"])
    assert chosen.fit.item_models["I15"] is COUNT
    assert chosen.models["I13"] == "DINA"


def test_evidence_follows_the_design_and_not_its_name_or_coding(mixed_fit):
    gate = cdmref.ItemModel("gate", lambda patterns: np.c_[patterns.all(1), ~patterns.all(1)])
    recoded = cdmref.ItemModel("recoded", contrast_coded)
    ours, users = (
        cdmref.select_models(mixed_fit, models=models).probabilities
        for models in (["DINA", "ACDM"], [gate, recoded])
    )
    np.testing.assert_allclose(users, ours, atol=0.1)  # five Monte Carlo errors


@pytest.mark.parametrize("analysis", ["item_tests", "select_models", "dissimilarity_table"])
@pytest.mark.parametrize(
    ("models", "message"), [("NIDA", "shares its effects"), ([COUNT, LOGIT_COUNT], "Rename one")]
)
def test_models_that_cannot_stand_in_a_table_of_items(mixed_fit, analysis, models, message):
    with pytest.raises(cdmref.InputError, match=message):
        getattr(cdmref, analysis)(mixed_fit, models=models)


def test_a_probability_without_information_adds_no_rank(monkeypatch):
    q = np.array([[1, 0], [0, 1]] * 4 + [[1, 1]] * 2)
    answers = cdmref.simulate(q, 300, "ACDM", guess=0.15, slip=0.15, seed=2).responses.astype(float)
    start = cdmref.fit(answers, q, method="BMM", starts=1).parameters
    shares = start.class_proportions.mask(start.class_proportions.index == "11", 1e-12)
    start = cdmref.Parameters(start.item_probabilities, shares / shares.sum())
    answers = answers[answers.iloc[:, :8].sum(axis=1) <= 4]
    fit = cdmref.fit(answers, q, method="EM", starts=start)
    assert fit.class_proportions["11"] < 1e-9
    tables = []
    for tile in (768, 5):
        monkeypatch.setattr(products, "TILE", tile)
        tables.append(cdmref.item_tests(fit, "wald", "outer", models="DINA"))
    pd.testing.assert_frame_equal(*tables, rtol=1e-6)
    assert tables[0]["df"].tolist() == [2, 2]  # the three other patterns have one probability


ONE = pd.Series({("I13", "00"): 0.1})
ANOTHER = pd.Series({("I13", "00"): 0.2, ("I14", "00"): 0.1})
FALLING = pd.Series({("I1", "0"): 0.6, ("I1", "1"): 0.5})


@pytest.mark.parametrize(
    ("big", "small", "nested"),
    [
        ({"model": "RRUM"}, {"model": "NIDA"}, True),
        ({"model": "LLM"}, {"model": "NIDA"}, False),
        ({"model": "LCDM2"}, {"model": "NIDO"}, True),
        ({"model": "LCDM2"}, {"model": "DINA"}, False),
        ({"model": ["RRUM"] * 3 + ["NIDA"] * 15}, {"model": "NIDA"}, True),
        ({"model": "NIDA"}, {"model": "NIDA", "structure": "independent"}, True),
        ({"model": "NIDO"}, {"model": "NIDA", "structure": "independent"}, False),
        ({"model": "ACDM"}, {"model": COUNT}, True),
        ({"model": COUNT}, {"model": LOGIT_COUNT, "structure": "independent"}, False),
        ({"model": "LLM"}, {"model": "LLM", "fixed": ONE}, True),
        ({"fixed": ONE}, {"model": "DINA", "fixed": ONE}, True),
        ({"fixed": ONE}, {"model": "DINA"}, False),
        ({"fixed": ONE}, {"fixed": ANOTHER}, False),
        ({"method": "EMM"}, {"method": "EMM", "fixed": FALLING}, False),
        ({"structure": Exchangeable()}, {"structure": Exchangeable(), "model": "DINA"}, True),
        ({"structure": "loglinear"}, {"structure": Exchangeable()}, True),
        ({"structure": "loglinear"}, {"structure": Cubic()}, False),
        ({"structure": Cubic()}, {"structure": Exchangeable(), "model": "DINA"}, False),
        ({"structure": Exchangeable()}, {"model": "DINA"}, False),
    ],
)
def test_which_models_are_nested(mixed, big, small, nested):
    table = cdmref.compare(big=fitted(mixed, 300, **big), small=fitted(mixed, 300, **small))
    assert table.loc["small", "n_parameters"] < table.loc["big", "n_parameters"]
    assert table.loc["small", ["against", "p"]].notna().tolist() == [nested] * 2


def test_a_bank_is_nested_only_in_models_that_it_obeys(mixed):
    banked = fitted(mixed, 300, fixed=fitted(mixed, model="DINA"))
    for name, against in [("DINA", ["DINA"]), ("ACDM", [])]:
        table = cdmref.compare(fitted(mixed, 300, model=name), banked)
        assert table.index[1] == "GDINA, fixed"
        assert table["against"].dropna().tolist() == against


def test_a_lasso_is_compared_as_it_is(mixed, mixed_fit):
    lasso = fitted(mixed, method=cdmref.Lasso(0.02))
    table = cdmref.compare(mixed_fit, lasso, fitted(mixed, model="DINA"))
    row = table.loc["GDINA, Lasso"]
    assert row[["loglik", "bic"]].tolist() == pytest.approx([lasso.loglik, lasso.bic])
    assert row["n_parameters"] == lasso.n_parameters < mixed_fit.n_parameters
    assert (row["method"], row["note"]) == ("Lasso", "at the estimates of Lasso, so no test")
    assert table["against"].dropna().to_dict() == {"DINA": "GDINA"}


def test_given_values_have_their_errors_but_tests_need_the_maximum(mixed, mixed_fit):
    given = cdmref.from_parameters(mixed.responses, mixed.q, mixed.parameters)
    errors, expected = (cdmref.standard_errors(fit) for fit in (given, mixed_fit))
    np.testing.assert_allclose(errors["estimate"], mixed.parameters.item_probabilities)
    np.testing.assert_allclose(errors["se"], expected["se"], rtol=0.3)
    assert maximum_likelihood(given).loglik == pytest.approx(mixed_fit.loglik)
    row = cdmref.compare(given).iloc[0]
    assert row["loglik"] == pytest.approx(mixed_fit.loglik)
    assert row["note"] == "refitted from the given values"


PATTERNS = np.array([[int(digit) for digit in f"{number:03b}"] for number in range(8)])
STEPS = [(low, low | bit) for low in range(8) for bit in (1, 2, 4) if not low & bit]
DESIGNS = {
    "count": by_count,
    "root": lambda patterns: np.sqrt(by_count(patterns)),
    "recoded": contrast_coded,
    "pair": lambda patterns: np.c_[by_count(patterns), patterns[:, 0] * patterns[:, 1]],
    "two-way": lambda p: np.c_[np.ones(len(p)), p, p * np.roll(p, 1, axis=1)],
}


@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize("link", ["identity", "logit", "log"])
@pytest.mark.parametrize("name", DESIGNS)
def test_dissimilarity_from_any_design_against_local_searches(name, link, monotone):
    rng, design = np.random.default_rng(0), DESIGNS[name](PATTERNS)
    model, labels = cdmref.ItemModel(name, DESIGNS[name], link), [f"{n:03b}" for n in range(8)]
    target = 0.1 + 0.2 * PATTERNS.sum(axis=1) + rng.uniform(-0.1, 0.3, 8)
    found = cdmref.dissimilarity(dict(zip(labels, target, strict=True)), model, monotone)
    closest, (lower, upper) = found.probabilities[labels].to_numpy(), np.transpose(STEPS)
    predictors = model.link.of(closest)
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, predictors)[0], predictors, 0, 1e-6)
    assert not monotone or (closest[upper] >= closest[lower] - 1e-8).all()
    assert found.gap < 1e-4

    def slack(point):
        right = model.link.inverse(design @ point[8:])
        rises = (right[upper] - right[lower]) * monotone
        return np.r_[point[:8] - (right - target), point[:8] + right - target, 1 - right, rises]

    least = np.inf
    for _ in range(10):
        effects = np.linalg.lstsq(design, model.link.of(rng.uniform(0.1, 0.9, 8)))[0]
        limits = {"type": "ineq", "fun": slack}
        end = optimize.minimize(lambda x: x[:8].sum(), np.r_[[1] * 8, effects], constraints=limits)
        least = min(least, end.fun if slack(end.x).min() > -1e-6 else np.inf)
    assert found.lower_bound - 1e-5 <= least < np.inf  # local searches can end above the value


def test_designs_that_the_search_cannot_bound():
    bare = cdmref.ItemModel("bare", lambda patterns: patterns, "logit")
    with pytest.raises(cdmref.InputError, match="no intercept"):
        cdmref.dissimilarity({"00": 0.1, "10": 0.4, "01": 0.5, "11": 0.9}, bare)
    with pytest.raises(cdmref.InputError, match="16 effects of LCDM2"):
        cdmref.dissimilarity({f"{number:05b}": 0.5 for number in range(32)}, "LCDM2")

"""The dissimilarity index against worked values, cvxpy, and an independent search."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import cdmref as cdm
from cdmref_oracle.dissimilarity import linear_dissimilarity, searched_dissimilarity

EXAMPLE = {"00": 0.25, "10": 0.25, "01": 0.25, "11": 0.81}
CURVED = {"LLM": (logit, expit), "RRUM": (np.log, np.exp)}


def item_of(values):
    width = len(values).bit_length() - 1
    return dict(zip(map("".join, product("01", repeat=width)), values, strict=True))


def random_items(n_attributes, seed):
    """One unordered item, one monotone, and one with exact zeros and ones."""
    draws = np.random.default_rng([seed, n_attributes]).random((3, 2**n_attributes))
    return map(item_of, [draws[0], np.sort(draws[1]), np.clip(2 * draws[2] - 0.5, 0, 1)])


def design_of(patterns):
    return np.array([[1, *map(int, pattern)] for pattern in patterns], float)


def assert_attained(found, item):
    probabilities = found.probabilities
    assert probabilities.between(0, 1).all()
    assert (probabilities - pd.Series(item)).abs().sum() == pytest.approx(found.value, abs=1e-12)
    assert 0 <= found.lower_bound <= found.value
    if found.monotone:
        for lower, upper in product(probabilities.index, repeat=2):
            if all(a <= b for a, b in zip(lower, upper, strict=True)):
                assert probabilities[lower] <= probabilities[upper] + 1e-9
    if found.model in CURVED:
        link, inverse = CURVED[found.model]
        inner = probabilities[probabilities.between(1e-7, 1 - 1e-7)]
        if len(inner):
            design = design_of(inner.index)
            effects = np.linalg.lstsq(design, link(inner.to_numpy()))[0]
            assert inverse(design @ effects) == pytest.approx(inner.to_numpy(), abs=1e-8)


def test_the_published_example():
    found = cdm.dissimilarity(EXAMPLE, "A-CDM")
    assert (found.value, found.lower_bound) == pytest.approx((0.56, 0.56), abs=1e-12)
    assert_attained(found, EXAMPLE)


@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize("model", ["DINA", "DINO", "ACDM", "GDINA", "LCDM"])
def test_linear_programmes_match_cvxpy(model, monotone):
    for n_attributes in (1, 2, 3, 5):
        for item in random_items(n_attributes, 1):
            found = cdm.dissimilarity(item, model, monotone)
            assert_attained(found, item)
            expected = linear_dissimilarity(item, model, monotone).value
            assert (found.value, found.lower_bound) == pytest.approx((expected,) * 2, abs=1e-6)


@pytest.mark.parametrize("n_attributes", [2, 3, 4])
@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize("model", CURVED)
def test_no_search_beats_the_bound(model, monotone, n_attributes):
    for item in random_items(n_attributes, 2):
        rival = searched_dissimilarity(item, model, monotone, starts=1).value
        found = cdm.dissimilarity(item, model, monotone, max_splits=20_000)
        assert_attained(found, item)
        assert found.lower_bound <= rival
        assert found.value <= rival + 1e-4
        assert n_attributes > 3 or found.gap <= 1e-4
        for max_splits in (1, 10, 100):
            stopped = cdm.dissimilarity(item, model, monotone, max_splits=max_splits)
            assert_attained(stopped, item)
            assert stopped.lower_bound <= min(rival, found.value)


@pytest.mark.parametrize("model", CURVED)
def test_five_attributes_are_solved_and_a_stopped_search_shows_its_gap(model):
    _, item, _ = random_items(5, 3)
    found = cdm.dissimilarity(item, model)
    assert_attained(found, item)
    assert found.gap <= 1e-4
    assert found.lower_bound <= searched_dissimilarity(item, model, starts=1).value
    stopped = cdm.dissimilarity(item, model, max_splits=3)
    assert stopped.lower_bound < found.value - 1e-2
    assert stopped.value >= found.lower_bound


@pytest.mark.parametrize("n_attributes", [1, 2, 3, 5])
@pytest.mark.parametrize("model", CURVED)
def test_a_model_imitates_itself(model, n_attributes):
    effects = np.random.default_rng(n_attributes).normal(0, 0.7, n_attributes + 1)
    predictors = design_of(item_of([0] * 2**n_attributes)) @ effects
    item = item_of(CURVED[model][1](predictors - predictors.max()))
    assert cdm.dissimilarity(item, model).value <= 1e-6


@pytest.mark.parametrize(
    ("values", "model", "monotone", "index"),
    [
        ([0, 0, 0, 1], "LLM", False, 0),
        ([0, 0, 0, 1], "RRUM", False, 0),
        ([0, 0, 0, 0.7], "LLM", True, 0),
        ([0, 0.3, 0.6, 1], "LLM", False, 0),
        ([0, 1, 1, 0], "LLM", False, 1),
        ([0, 1, 1, 1], "RRUM", False, 1),
        ([0] * 8, "RRUM", False, 0),
        ([1] * 8, "LLM", True, 0),
        ([0, 0, 0, 1, 0, 1, 1, 1], "LLM", False, 0),
        # Every flat item between the two levels ties.
        ([0.9] * 4 + [0.1] * 4, "LLM", True, 3.2),
        ([0.9] * 4 + [0.1] * 4, "RRUM", True, 3.2),
    ],
)
def test_infinite_effects_and_ties(values, model, monotone, index):
    found = cdm.dissimilarity(item_of(values), model, monotone)
    assert found.lower_bound <= index
    assert found.value == pytest.approx(index, abs=2e-6)
    assert found.gap <= 2e-6


def test_order_does_not_matter_and_the_input_is_untouched():
    series = pd.Series(EXAMPLE).iloc[[3, 1, 0, 2]]
    before = series.copy()
    found = cdm.dissimilarity(series, "rrum")
    assert found.probabilities.equals(cdm.dissimilarity(EXAMPLE, "RRUM").probabilities)
    assert series.equals(before)


def test_every_form_of_many_items_gives_the_single_results():
    items = {"z": EXAMPLE, "a": {"1": 0.2, "0": 0.9}, "m": next(random_items(3, 4))}
    table = cdm.dissimilarity_table(items, monotone=True)
    assert table.index.names == ["item", "model"]
    assert len(table) == 15
    for (item, model), value in table["value"].items():
        assert value == pytest.approx(cdm.dissimilarity(items[item], model, True).value, abs=1e-9)
    long = pd.concat({name: pd.Series(item) for name, item in items.items()})
    for form in (long, pd.DataFrame(items).T):
        pd.testing.assert_frame_equal(cdm.dissimilarity_table(form, monotone=True), table)


def test_a_fit_with_groups_and_a_hierarchy():
    q = pd.DataFrame([[1, 0], [0, 1], [1, 1]] * 3, [f"i{n}" for n in range(9)], ["a", "b"])
    responses = cdm.simulate(q, 300, seed=1).responses
    fit = cdm.fit(responses, q, model="ACDM", starts=1)
    table = cdm.dissimilarity_table(fit)["value"]
    assert table.xs("ACDM", level="model").max() < 1e-8
    single = cdm.dissimilarity(fit.item_probabilities["i2"], "DINA").value
    assert table["i2", "DINA"] == pytest.approx(single)
    fit = cdm.fit(responses, q, hierarchy=[("a", "b")], groups=["x", "y"] * 150, starts=1)
    table = cdm.dissimilarity_table(fit, ["DINA", "LLM"])["value"]
    assert table.index.names == ["group", "item", "model"]
    chain = fit.item_probabilities["x", "i2"]
    assert table["x", "i2", "DINA"] == pytest.approx(abs(chain["10"] - chain["00"]))
    assert table["x", "i2", "LLM"] == pytest.approx(0, abs=1e-9)


def test_the_grid():
    grid = cdm.dissimilarity_grid(step=0.1)
    assert len(grid) == 5 * (2 * 25 + 3 * 150)
    assert (grid["value"] - grid["lower_bound"]).between(0, 2e-6).all()
    assert grid.query("generating == approximating")["value"].max() <= 1e-6
    means = grid.pivot_table("value", "generating", "approximating")
    assert means.loc["DINA", "ACDM"] == pytest.approx(0.5)
    for _, row in grid.sample(20, random_state=0).iterrows():
        item = {pattern: row[f"p{pattern}"] for pattern in EXAMPLE}
        single = cdm.dissimilarity(item, row["approximating"])
        assert row["value"] == pytest.approx(single.value, abs=1e-9)


def test_display():
    found = cdm.dissimilarity(EXAMPLE, "ACDM", monotone=True)
    for shown in (repr(found), found._repr_html_()):
        assert "closest monotone ACDM item" in shown
        assert "0.560000" in shown
    assert "<table" in found._repr_html_()


@pytest.mark.parametrize(
    ("item", "options", "message"),
    [
        ([0.1, 0.9], {}, "mapping or Series"),
        ({}, {}, "mapping or Series"),
        ({0: 0.1, 1: 0.9}, {}, "patterns as text"),
        ({("x", "0"): 0.1}, {}, "dissimilarity_table"),
        ({"0": 0.1, "11": 0.9}, {}, "different lengths"),
        ({"00": 0.1, "10": 0.2, "11": 0.9}, {}, "no probability for pattern '01'"),
        ({"0" * 40: 0.1}, {}, "40 attributes"),
        (pd.Series([0.1, 0.2, 0.3], ["0", "1", "1"]), {}, "more than once"),
        ({"0": np.nan, "1": 0.9}, {}, "nan at '0'"),
        ({"0": 0.1, "1": 90}, {}, "90 at '1'"),
        (EXAMPLE, {"model": "Rasch"}, "Unknown item model"),
        (EXAMPLE, {"monotone": "no"}, "True or False"),
        (EXAMPLE, {"tolerance": 0}, "tolerance"),
        (EXAMPLE, {"max_splits": 0}, "max_splits"),
        (EXAMPLE, {"max_splits": 10**12}, "memory"),
    ],
)
def test_bad_input_is_named(item, options, message):
    with pytest.raises(cdm.InputError, match=message):
        cdm.dissimilarity(item, **{"model": "LLM", **options})


def test_bad_batches_are_named():
    with pytest.raises(cdm.InputError, match="For one item"):
        cdm.dissimilarity_table(EXAMPLE)
    with pytest.raises(cdm.InputError, match="Item 'x' holds 2"):
        cdm.dissimilarity_table({"x": {"0": 0.1, "1": 2}})
    with pytest.raises(cdm.InputError, match="at least one"):
        cdm.dissimilarity_table({"x": EXAMPLE}, [])
    with pytest.raises(cdm.InputError, match="step"):
        cdm.dissimilarity_grid(0.03)


def test_a_small_item_is_searched_again_if_its_gap_is_wide(monkeypatch):
    item = next(random_items(3, 5))
    assert cdm.dissimilarity(item, "LLM", max_splits=2).gap > 1e-2
    monkeypatch.setattr("cdmref.inference.dissimilarity.solving._DEFAULT_WORK", 16)
    assert 2e-6 < cdm.dissimilarity(item, "LLM").gap <= 1e-4


def test_a_search_that_is_resumed_ends_where_it_would_have(monkeypatch):
    items = dict(enumerate(random_items(3, 6)))
    whole = cdm.dissimilarity_table(items, "LLM")
    monkeypatch.setattr("cdmref.inference.dissimilarity.curved._WORK_PER_CALL", 3 * 8)
    pd.testing.assert_frame_equal(cdm.dissimilarity_table(items, "LLM"), whole, rtol=0, atol=1e-12)

"""Designs, seeds, rows and summaries, all in memory."""

import hashlib
import json
import os
import signal
import sys
from contextlib import suppress
from types import MappingProxyType

import numpy as np
import pandas as pd
import pytest

from cdmref.errors import InputError
from cdmref.simulation import Study, run_replication, run_study


def draw(condition, seed):
    return np.random.default_rng(seed).normal(condition.get("centre", 0), size=4)


def first(data, condition, seed):
    return {"value": data[0], "analysis_seed": seed}


def toy(**options):
    return Study("toy", **{"generate": draw, "analyses": {"first": first}} | options)


def run(**options):
    return run_study(toy(**options), workers=1)


def test_seeds_follow_the_documented_formula_and_are_distinct():
    rows = run(factors={"b": ["x", "y"], "a": [1, 2]}, replications=3, seed=7).rows
    digest = hashlib.sha256(b'7|{"a": 1, "b": "x"}|2|data').hexdigest()
    assert rows["seed"][2] == int(digest, 16) % 2**53
    assert len({*rows["seed"], *rows["analysis_seed"]}) == 24


def test_a_replication_is_the_same_alone_and_in_another_design():
    study = toy(factors={"a": [1, 2], "b": ["x", "y"]}, replications=3)
    expected = run_study(study, workers=1).rows.tail(1).reset_index(drop=True)
    pd.testing.assert_frame_equal(run_replication(study, {"b": "y", "a": 2.0}, 2).rows, expected)
    other = run(conditions=[{"c": None}, {"b": "y", "a": np.int64(2)}], replications=[1, 3]).rows
    assert other["value"].iloc[-1] == expected["value"].item()
    assert other["replication"].tolist() == [0, 0, 1, 2]
    with pytest.raises(InputError, match="not a condition"):
        run_replication(study, {"a": 3}, 0)


@pytest.mark.parametrize("wrap", [dict, MappingProxyType])
def test_analyses_see_the_same_data_and_seed_even_if_one_changes_them(wrap):
    def spoil(data, condition, seed):
        row = first(data["x"], condition, seed)
        data["x"][:] = 0
        return row

    rows = run(
        generate=lambda *given: wrap({"x": draw(*given)}), analyses=dict.fromkeys("abc", spoil)
    ).rows
    assert len(rows) == 3
    assert rows[["value", "analysis_seed"]].nunique(dropna=False).tolist() == [1, 1]
    assert rows["failure"].isna().all()


@pytest.mark.parametrize(
    ("analysis", "reason"),
    [
        (lambda *_: 1 / 0, "ZeroDivisionError: division by zero"),
        (lambda *_: sys.exit("gave up"), "SystemExit: gave up"),
        (lambda *_: None, "gave a NoneType"),
        (lambda *_: {"x": [1]}, "Column 'x' is a list"),
        (lambda *_: {"x": 2**64}, "64-bit"),
        (lambda *_: {"seed": 1}, "column named 'seed'"),
        (lambda *_: {"n": 2}, "contradicts the factor"),
    ],
)
def test_a_failed_analysis_is_a_row_and_spares_the_others(analysis, reason):
    result = run(analyses={"bad": analysis, "first": first}, factors={"n": [1]})
    assert result.rows["value"].notna().tolist() == [False, True]
    assert reason in result.failures["failure"].item()
    assert "Traceback" in result.failures["traceback"].item()


def test_a_failed_generator_fails_every_analysis():
    failures = run(generate=lambda *_: {}["q"], analyses={"a": first, "b": first}).failures
    assert failures["analysis"].tolist() == ["a", "b"]
    assert set(failures["failure"]) == {"The generator failed: KeyError: 'q'"}


def test_a_dataframe_keeps_its_named_index_and_the_condition_column_is_json():
    table = pd.DataFrame({"x": [1, 2]}, index=pd.Index(["007", "b"], name="item"))
    rows = run(analyses={"a": lambda *_: table}, factors={"n": [5]}).rows
    assert rows[["item", "x"]].to_numpy().tolist() == [["007", 1], ["b", 2]]
    assert json.loads(rows["condition"][0]) == {"n": 5}


def test_an_analysis_cannot_swallow_an_interrupt():
    def sampler(*_):
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        return {"draws": 3}

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(analyses={"sampler": sampler})
    finally:
        signal.signal(signal.SIGINT, before)


def test_a_serial_run_restores_the_environment(monkeypatch):
    monkeypatch.setenv("CDMREF_THREADS", "5")
    rows = run(analyses={"a": lambda *_: {"threads": os.environ["CDMREF_THREADS"]}}).rows
    assert (rows["threads"].item(), os.environ["CDMREF_THREADS"]) == ("1", "5")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"factors": {"n": [1]}, "conditions": [{}]}, "not both"),
        ({"factors": {"n": []}}, "no conditions"),
        ({"factors": {"model": "DINA"}}, "must be a list"),
        ({"factors": {"n": [1, 1.0]}}, "more than once"),
        ({"factors": {"n": [(1, 2)]}}, "is a tuple"),
        ({"factors": {"n": [np.nan]}}, "is nan"),
        ({"factors": {"seed": [1]}}, "cannot be named 'seed'"),
        ({"replications": lambda condition: 0}, "1 or more"),
        ({"replications": [1, 2]}, "2 numbers for 1"),
        ({"seed": 1.5}, "seed must be"),
        ({"analyses": [first]}, "analyses must"),
        ({"generate": None}, "generate must"),
    ],
)
def test_a_bad_study_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        toy(**options)


def test_repeating_rows_within_a_replication_does_not_shrink_the_standard_error():
    analyses = {"once": first, "repeated": lambda *given: [first(*given)] * 5}
    result = run(analyses=analyses, replications=20)
    values = result.rows.query("analysis == 'once'")["value"]
    expected = [values.mean(), values.sem(), 20, 0]
    np.testing.assert_allclose(result.summary("value"), [expected, expected])


def test_differences_between_pooled_conditions_are_not_monte_carlo_error():
    result = run(factors={"centre": [0, 100]}, replications=20)
    errors = result.rows.groupby("centre")["value"].sem()
    assert result.summary("value", by=[])["mcse"].item() == pytest.approx(np.hypot(*errors) / 2)


def test_summaries_count_failures_and_keep_conditions_with_other_factors():
    def picky(data, condition, seed):
        if data[0] < 0:
            raise ValueError("negative")
        return {"item": "a", "value": data[0], "large": data[0] > 1}

    conditions = [{}, {"centre": -100}, {"centre": 100}]
    result = run(analyses={"picky": picky}, conditions=conditions, replications=[30, 2, 1])
    kept = result.rows["value"][:30].dropna()
    expected = [
        [kept.mean(), kept.sem(), len(kept), 30 - len(kept)],
        [np.nan, np.nan, 0, 2],
        [result.rows["value"].iloc[-1], np.nan, 1, 0],
    ]
    np.testing.assert_allclose(result.summary("value"), expected)
    assert set(result.summary().index.get_level_values("measure")) == {"value", "large"}
    assert result.summary("value", by="item").loc[("a", "value"), "failures"] == 32 - len(kept)
    with pytest.raises(InputError, match="Cannot average 'item'"):
        result.summary("item")
    with pytest.raises(InputError, match="no column 'x'"):
        result.summary(by="x")

"""Saving, extending and refusing."""

import json
import shutil
import time

import pandas as pd
import pytest

from cdmref.errors import InputError
from cdmref.simulation import Study, load_study, run_study, store

ROWS = [
    {"x": 1, "text": "007", "a:b": True},
    {"x": "=1+1", "detail": '{"é": [1, null]}', "count": 2**62 + 1},
    {"x": 0.5, "nothing": None, "size": float("inf")},
    {},
]


def toy(name="toy", calls=None, **options):
    def generate(condition, seed):
        if calls is not None:
            calls.append(seed)
        return seed

    analyses = {
        "mixed": lambda data, *_: ROWS[data % 4 :],
        "silent": lambda *_: [],
        "failing": lambda data, *_: {"ratio": 1 / (data % 2)},
    }
    defaults = {"generate": generate, "analyses": analyses, "factors": {"n": [1, 2]}}
    return Study(name, **defaults | {"replications": 4} | options)


def parts(folder):
    return list(folder.glob("*.parquet"))


def assert_same(result, expected):
    pd.testing.assert_frame_equal(result.rows, expected.rows, check_exact=True)
    pd.testing.assert_frame_equal(result.failures, expected.failures)


def test_values_come_back_exactly(tmp_path):
    run_study(toy(analyses={"a": lambda *_: ROWS}, factors={}, replications=1), tmp_path, 1)
    rows = load_study(tmp_path).rows
    assert [type(value) for value in rows["x"]] == [int, str, float, type(None)]
    for index, row in enumerate(ROWS):
        stored = rows.iloc[index, 5:].dropna().to_dict()
        assert stored == {name: value for name, value in row.items() if value is not None}


def test_more_replications_extend_and_fewer_select(tmp_path):
    calls = []
    few = run_study(toy(calls=calls), tmp_path, 1)
    more = run_study(toy(calls=calls, replications=9), tmp_path, 1)
    assert_same(run_study(toy(calls=calls), tmp_path, 1), few)
    assert len(calls) == len(set(calls)) == 18
    assert_same(more, run_study(toy(replications=9), workers=1))
    assert_same(load_study(tmp_path), more)
    assert len(parts(tmp_path)) == 1


def test_a_replication_without_rows_is_not_run_again(tmp_path):
    calls = []
    for _ in range(2):
        result = run_study(toy(calls=calls, analyses={"a": lambda *_: []}), tmp_path, 1)
    assert (len(calls), len(result.rows), len(result.summary())) == (8, 0, 0)


def test_leftovers_of_a_kill_during_a_merge_double_nothing(tmp_path):
    expected = run_study(toy(), tmp_path, 1)
    shutil.copy(parts(tmp_path)[0], tmp_path / "part-copy.parquet")
    (tmp_path / ".0123.partial").write_text("half a file")
    assert_same(load_study(tmp_path), expected)
    assert_same(run_study(toy(), tmp_path, 1), expected)
    assert not list(tmp_path.glob("*.partial"))


def test_files_are_saved_and_merged_while_a_replication_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_SAVE_SECONDS", 0.01)
    monkeypatch.setattr(store, "_MOST_PARTS", 2)
    seen = []

    def wait_for_earlier_ones(*_):
        deadline = time.monotonic() + 10
        while load_study(tmp_path).remaining > 12 - len(seen):
            assert time.monotonic() < deadline
        seen.append(len(parts(tmp_path)))
        return {"x": 1}

    result = run_study(toy(analyses={"a": wait_for_earlier_ones}, replications=6), tmp_path, 1)
    assert result.failures.empty
    assert max(seen) <= 4
    assert_same(load_study(tmp_path), result)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "other"}, "name was 'toy'"),
        ({"seed": 1}, "seed was 0 and is now 1"),
        ({"version": "2"}, "version was ''"),
        ({"factors": {"n": [1, 3]}}, "conditions added.*3.*conditions removed.*2"),
        ({"analyses": {"new": print}}, "analyses added: 'new'"),
    ],
)
def test_a_changed_design_is_refused(tmp_path, change, message):
    expected = run_study(toy(), tmp_path, 1)
    with pytest.raises(InputError, match=message):
        run_study(toy(**change), tmp_path, 1)
    assert_same(load_study(tmp_path), expected)


def test_a_newer_format_is_refused(tmp_path):
    manifest = {"format": "cdmref-study", "format_version": 3}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="newer format"):
        load_study(tmp_path)
    with pytest.raises(InputError, match="newer format"):
        run_study(toy(), tmp_path, 1)


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_foreign_folder_is_refused_and_untouched(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match="not a study's"):
        run_study(toy(), tmp_path, 1)
    with pytest.raises(InputError, match="as a folder"):
        run_study(toy(), tmp_path / name, 1)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_damaged_file_is_named_and_can_be_redone(tmp_path):
    expected = run_study(toy(), tmp_path, 1)
    [part] = parts(tmp_path)
    part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(InputError, match=part.name):
        run_study(toy(), tmp_path, 1)
    part.unlink()
    assert_same(run_study(toy(), tmp_path, 1), expected)

"""People's groups and weights go with the right rows, and their labels keep their type."""

import warnings

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm
from cdmref.data.loading import read_data

pytestmark = pytest.mark.filterwarnings("error::cdmref.errors.InputWarning")

N = 60
Q = pd.DataFrame(np.tile(np.eye(2, dtype=int), (3, 1)), list("uvwxyz"), ["add", "sub"])
LONG = {"id_column": "id", "item_column": "variable", "answer_column": "value"}
OPTIONS = ["groups", "frequencies", "sampling_weights"]


@pytest.fixture
def frame():
    """The IDs are the row numbers in another order, so a wrong match goes unnoticed."""
    rng = np.random.default_rng(0)
    answers = cdm.simulate(Q, N).responses.reset_index(drop=True)
    return answers.assign(id=rng.permutation(N), level=rng.choice([1, 2, 10], N))


def read(table, option, given, **reading):
    values = getattr(read_data(table, Q, **{"id_column": "id", option: given} | reading)[0], option)
    return list(values)


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1), slice(5, None, 2)])
def test_a_series_is_the_same_as_its_column(frame, option, rows):
    part = frame.iloc[rows]
    expected = read(part, option, "level")
    by_id = frame.set_index("id")["level"]
    for given in part["level"], frame["level"]:
        assert read(part, option, given) == expected
    for given in part["level"], frame["level"], by_id, by_id.sort_index(), by_id.rename(str):
        assert read(part.drop(columns="level"), option, given) == expected


@pytest.mark.parametrize("option", OPTIONS)
def test_a_series_goes_with_long_responses(frame, option):
    long = frame.melt(["id", "level"]).sample(frac=0.9, random_state=0)
    expected, bare = read(long, option, "level", **LONG), long.drop(columns="level")
    assert read(long, option, long["level"], **LONG) == expected
    for given in long["level"], long["level"].to_numpy(), frame.set_index("id")["level"]:
        assert read(bare, option, given, **LONG) == expected
    with pytest.raises(cdm.InputError, match=f"more than one value of '{option}'"):
        read(bare, option, bare["value"] + 1, **LONG)


def test_a_series_goes_with_the_file_that_it_was_read_from(frame, tmp_path):
    frame.drop(columns="level").to_csv(path := tmp_path / "responses.csv", index=False)
    for given in frame["level"], frame.set_index("id")["level"].sort_index():
        assert read(path, "groups", given) == frame["level"].tolist()


def test_an_index_that_can_be_read_in_two_ways_is_refused(frame):
    shuffled = frame.sample(frac=1, random_state=0)
    with pytest.raises(cdm.InputError, match="two ways"):
        read(frame.drop(columns="level"), "groups", shuffled["level"])
    with pytest.raises(cdm.InputError, match="two ways"):
        read_data(shuffled[Q.index].to_numpy(), Q, groups=shuffled["level"])
    with pytest.raises(cdm.InputError, match="each of the 30 rows"):
        read_data(frame[Q.index][::2].to_numpy(), Q, groups=frame["level"])
    with pytest.raises(cdm.InputError, match="does not match"):
        read(frame.drop(columns="level"), "groups", frame.set_index("id")["level"][1:])


@pytest.mark.parametrize("kind", ["frame", "text", "long text"])
def test_whole_numbers_stay_numbers(frame, kind, tmp_path):
    frame["id"] += 10100
    table = frame.melt(["id", "level"]) if kind == "long text" else frame
    table.to_csv(path := tmp_path / "responses.csv", index=False)
    reading = LONG if kind == "long text" else {"id_column": "id"}
    fit = cdm.fit(table if kind == "frame" else path, Q, groups="level", method="BMM", **reading)
    assert fit.groups == (1, 2, 10)
    assert fit.prevalence.loc[1].index.tolist() == ["add", "sub"]
    np.testing.assert_array_equal(frame.join(fit.mastery(), on="id")[Q.columns], fit.mastery())
    for person in 10110, "10110":
        assert cdm.plots.mastery(fit, person).get_suptitle() == "Mastery of person 10110"
    assert "by level: '1', '2', '10'" in fit.summary()
    assert "level 10" in fit.summary()
    assert fit.mastery(frame[Q.index][:1], groups=["10"]).equals(
        fit.mastery(frame[Q.index][:1], groups=[10])
    )
    as_text = fit.parameters.class_proportions.rename(str, level="group")
    start = cdm.Parameters(fit.item_probabilities[1], as_text)
    again = cdm.fit(fit.data, Q, method="BMM", starts=start)
    assert again.loglik == pytest.approx(fit.loglik)


def test_leading_zeros_keep_a_column_text(frame, tmp_path):
    ids = ["00592", *map(str, range(1, N))]
    frame.assign(id=ids, level=["01", "1"] * (N // 2)).to_csv(tmp_path / "r.csv", index=False)
    data, _ = read_data(tmp_path / "r.csv", Q, id_column="id", groups="level")
    assert (data.persons.tolist(), data.group_labels) == (ids, ("01", "1"))


def test_row_names_in_a_file_are_numbers_too(frame, tmp_path):
    frame.set_index("id")[Q.index].to_csv(tmp_path / "r.csv", index_label="")
    assert read_data(tmp_path / "r.csv", Q)[0].persons.tolist() == frame["id"].tolist()


def test_one_person_and_a_short_form_are_scored(frame, tmp_path):
    answers = frame[Q.index]
    fit = cdm.fit(answers, Q)
    for person in answers.iloc[3], answers.iloc[3].to_dict():
        np.testing.assert_allclose(fit.mastery(person), fit.mastery().iloc[[3]])
    assert fit.classify(answers.iloc[3]).index.tolist() == [3]
    with warnings.catch_warnings(action="ignore", category=cdm.InputWarning):
        short = fit.mastery(answers[["x", "u", "v"]])
    np.testing.assert_allclose(short, fit.mastery(answers.assign(w=np.nan, y=np.nan, z=np.nan)))
    fit.save(tmp_path / "fit.json")
    with pytest.raises(cdm.InputError, match="no column"):
        cdm.load(tmp_path / "fit.json", answers[["x", "u", "v"]])

"""Simulating and studying ordered and nominal items, strategies, levels and misconceptions."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import cdmref as cdm
from cdmref.cli.main import main
from cdmref.simulation import run_replication
from cdmref.simulation.recovery import recovery
from cdmref.simulation.samples import Sample

N = 20_000
MIXED = pd.DataFrame(
    [
        ("essay", "1", "", "", 1, 0, 0),
        ("essay", "2", "", "", 0, 2, 0),
        ("mc", "", "A", "", 1, 0, 0),
        ("mc", "", "B", "", 0, 0, 0),
        ("mc", "", "C", "", 1, 1, 0),
        ("mc", "", "D", "", 0, 0, 0),
        ("ways", "", "", "1", 1, 0, 0),
        ("ways", "", "", "2", 0, 2, 0),
        ("trap", "", "", "", 1, 0, 1),
    ],
    columns=["item", "step", "option", "strategy", "add", "read", "bug"],
)
Q = cdm.QMatrix(MIXED, levels={"read": 3}, misconceptions="bug")
MODELS = {"essay": "DINA", "ways": "MSDINA", "trap": "SISM"}
LEVELS = cdm.QMatrix([[1, 0], [2, 0], [0, 1], [0, 2], [1, 2]] * 3, levels=3)


def assert_shares(values, expected):
    found = values.value_counts(normalize=True).reindex(expected.keys(), fill_value=0)
    chances = np.array([*expected.values()])
    assert (abs(found - chances) <= 5 * np.sqrt(chances * (1 - chances) / len(values))).all()


def test_what_guessing_and_slipping_mean():
    data = cdm.simulate(Q, N, MODELS, guess=0.1, slip=0.4)
    answers, (add, read, bug) = data.responses, data.profiles.to_numpy().T
    has_add = add == 1
    assert_shares(answers["essay"][has_add & (read == 2)], {0: 0.4, 1: 0.24, 2: 0.36})
    assert_shares(answers["essay"][has_add & (read < 2)], {0: 0.4, 1: 0.54, 2: 0.06})
    assert_shares(answers["mc"][has_add & (read > 0)], dict.fromkeys("ABD", 0.4 / 3) | {"C": 0.6})
    assert_shares(answers["mc"][has_add & (read == 0)], dict.fromkeys("BCD", 0.4 / 3) | {"A": 0.6})
    assert_shares(answers["mc"][~has_add], dict.fromkeys("ABD", 0.3) | {"C": 0.1})
    assert_shares(answers["ways"][has_add ^ (read == 2)], {1: 0.6})
    assert_shares(answers["ways"][~has_add & (read < 2)], {1: 0.1})
    assert_shares(answers["trap"][has_add & (bug == 0)], {1: 0.6})
    assert_shares(answers["trap"][~has_add & (bug == 1)], {1: 0.1})
    assert cdm.simulate(data.q, 5, MODELS, parameters=data.parameters).parameters == data.parameters


def test_items_without_error_and_random_options():
    exact = cdm.simulate(Q, 300, guess=0.0, slip=0.0)
    masters = (exact.profiles[["add", "read"]] > 0).all(axis=1)
    assert (exact.responses["mc"] == "C").equals(masters)
    equal, random = (
        cdm.simulate(Q, 1, effects=effects).parameters.item_probabilities
        for effects in ("equal", "random")
    )
    np.testing.assert_allclose(random["mc option C"][["00", "11"]], [0.2, 0.8])
    assert random["mc option A (not C)"]["00"] != pytest.approx(equal["mc option A (not C)"]["00"])


def test_gdm_is_linear_in_the_levels_and_bugs_do_harm():
    right = cdm.simulate(LEVELS, 1, "GDM", 0.1, 0.1).parameters.item_probabilities
    np.testing.assert_allclose(right["I1"][["0", "1", "2"]], [0.1, 0.5, 0.9])
    bugs = cdm.simulate([[1, 1]], 200, "BUGDINO", 0.0, 0.0)
    assert bugs.responses["I1"].tolist() == (bugs.profiles.sum(axis=1) == 0).tolist()


@pytest.mark.parametrize("distribution", ["uniform", "higher-order", "mvnormal"])
@pytest.mark.parametrize("hierarchy", [None, [("add", "read")]])
def test_people_follow_the_true_proportions(distribution, hierarchy):
    data = cdm.simulate(Q, N, distribution=distribution, hierarchy=hierarchy)
    truth = data.parameters.class_proportions
    assert len(truth) == (8 if hierarchy else 12)
    assert_shares(data.profiles @ [100, 10, 1], truth.rename(int).to_dict())
    assert (truth.std() < 1e-12) == (distribution == "uniform")


def test_levels_are_cuts_of_one_ability():
    q, cuts = cdm.QMatrix([[1], [2], [3]], levels=4), special.logit([0.25, 0.5, 0.75])
    normal = cdm.simulate(q, 1, distribution="mvnormal").parameters.class_proportions
    np.testing.assert_allclose(normal, 0.25)
    graded = cdm.simulate(q, 1, distribution="higher-order").parameters.class_proportions
    reached = [stats.norm.expect(lambda x, at=at: special.expit(1.7 * (x - at))) for at in cuts]
    np.testing.assert_allclose(1 - graded.cumsum()[:-1], reached, atol=1e-7)


@pytest.mark.parametrize("distribution", ["uniform", "higher-order", "mvnormal"])
def test_many_attributes_with_levels(distribution):
    q = cdm.QMatrix(np.vstack([np.eye(12), 2 * np.eye(12)]), levels=3)
    data = cdm.simulate(q, 600, guess=0.0, slip=0.0, distribution=distribution)
    levels = data.responses.to_numpy().reshape(-1, 2, 12).sum(axis=1)
    np.testing.assert_array_equal(levels, data.profiles)
    if distribution == "uniform":
        assert_shares(pd.Series(levels.ravel()), dict.fromkeys(range(3), 1 / 3))


@pytest.mark.parametrize(("q", "model"), [(Q, MODELS), (LEVELS, "GDM")])
def test_a_sample_is_the_same_either_way(q, model):
    drawn, labelled = Sample.drawn(q, 50, model), Sample.of(cdm.simulate(q, 50, model))
    assert (drawn.q, drawn.responses.digest) == (labelled.q, labelled.responses.digest)
    np.testing.assert_array_equal(drawn.profiles, labelled.profiles)


@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_recovery_is_by_level_and_on_the_finer_patterns():
    data = cdm.simulate(LEVELS, 300, "GDM", 0.1, 0.1)
    sample = Sample.of(data)
    fit = cdm.fit(sample.responses, sample.q, method="BMM", starts=1)
    row = recovery(sample, fit.specification, fit.solution)
    assert row["attribute_accuracy"] == (fit.classify() == data.profiles).to_numpy().mean()
    errors = []
    for (item, pattern), true in data.parameters.item_probabilities.items():
        needed = [level for level in data.q.loc[item] if level]
        coarse = "".join(str(int(int(has) >= at)) for has, at in zip(pattern, needed, strict=True))
        errors.append(fit.parameters.item_probabilities[item, coarse] - true)
    assert row["rmse"] == pytest.approx(np.sqrt(np.mean(np.square(errors))))


def test_a_study_file_declares_its_test(tmp_path):
    copies = [MIXED.assign(item=MIXED["item"] + str(copy)) for copy in range(4)]
    pd.concat(copies).to_csv(tmp_path / "q.csv", index=False)
    (tmp_path / "study.toml").write_text(
        'data = { q = "q.csv", n = 400, levels = { read = 3 }, misconceptions = ["bug"] }\n'
        "factors.max_score = [1, 2]\n"
        'analyses.free = { model = "true", starts = 1 }\n'
        'analyses.held = { starts = 1, fixed = ["essay0", "mc0", "essay1 step 2"] }\n'
    )
    study = cdm.read_study(tmp_path / "study.toml")
    assert "trap0 step 2" in study.generate({"max_score": 2}, 0).sample.q.items
    rows = run_replication(study, {"max_score": 2}, 0).rows
    assert rows["failure"].isna().all()
    assert (rows["attribute_accuracy"] > 0.7).all()
    assert (rows["rmse"] < 0.15).all()


def test_the_command(tmp_path):
    q, truth, first, second = (str(tmp_path / f"{name}.csv") for name in "qtab")
    MIXED.to_csv(q, index=False)
    common = ["simulate", q, "-n", "40", "--levels", "read=3", "--misconceptions", "bug"]
    common += ["--max-score", "trap=2", "--key=-A--"]
    for more in ["-o", first, "--parameters", truth], ["-o", second, "--truth", truth]:
        with pytest.raises(SystemExit, match=r"^0$"):
            main(common + more)
    expected = cdm.simulate(cdm.QMatrix(Q, max_score={"trap": 2}, key={"mc": "A"}), 40)
    pd.testing.assert_frame_equal(pd.read_csv(first), expected.responses)
    assert list(pd.read_csv(second)) == ["essay", "mc", "ways", "trap"]


def test_an_option_is_not_taken_for_one_that_follows_other_options():
    rows = [
        ("x", option, *needs)
        for option, needs in zip("ABCD", ("10", "00", "11", "01"), strict=True)
    ]
    q = pd.DataFrame(rows, columns=["item", "option", "a", "b"])
    truth = cdm.simulate(q, 1).parameters
    with pytest.raises(cdm.InputError, match=r"option D \(not C\)"):
        cdm.simulate(q[::-1].reset_index(drop=True), 1, parameters=truth)

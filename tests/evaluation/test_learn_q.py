"""Learning a Q-matrix. The items are so good that a sound search cannot miss it."""

import os

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm
from cdmref.cli.main import main
from cdmref.data.arranging import Roles
from cdmref.evaluation.learning import chains, counting, draws, notes, starts
from cdmref.evaluation.learning.chains import Prediction
from cdmref.evaluation.learning.correlations import Correlations
from cdmref.evaluation.learning.reading import read_known, read_responses
from cdmref.model.q_prior import QPrior

# Its columns are in the order of their first items, as a learnt one's are.
Q = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [1, 0, 1], [0, 1, 1]]
DATA = cdm.simulate(Q, 600, "DINA", 0.08, 0.08)
Y = DATA.responses
LONG = {"id_column": "id", "item_column": "item", "answer_column": "answer"}


def learn(responses=Y, n_attributes=3, **options):
    return cdm.learn_q(responses, n_attributes, **{"sweeps": 200, "chains": 2} | options)


def read(source, missing=(), key=None, **roles):
    return read_responses(source, Roles(**dict.fromkeys(Roles._fields) | roles), missing, key)


def as_log(wide):
    return wide.rename_axis(index="id", columns="item").stack().dropna().reset_index(name="answer")


def is_nearly_true(q):
    """One q-vector may have an attribute too many, whose effect is next to nothing."""
    return (q.to_numpy() != Q).any(axis=1).sum() <= 1 and (q.to_numpy() >= Q).all()


@pytest.fixture(scope="module")
def learnt():
    return learn(n_attributes=None, sweeps=600, chains=4)


def test_q_and_the_number_of_attributes_are_found(learnt):
    assert learnt.n_attributes == 3
    assert is_nearly_true(learnt.q)
    assert learnt.probabilities.to_numpy()[np.array(Q, bool)].min() > 0.95
    assert learnt.probabilities.to_numpy()[~np.array(Q, bool)].mean() < 0.15
    assert {0, 2, 3, 4, 5} <= set(learnt.weighed.index)
    assert learnt.weighed.at[2, "difference"] < -5 * learnt.weighed.at[2, "standard_error"]
    assert learnt.has_structure
    assert learnt.agreement > 0.9
    assert list(learnt.tables()) == ["q", "probabilities", "items", "weighed", "chains"]
    assert "600 people, 12 items" in learnt.summary()
    assert learnt.fit.specification.q.to_frame().equals(learnt.q)


def test_the_score_is_that_of_each_answer_given_the_others(learnt):
    """Under the true parameters it is worked out over the eight profiles."""
    profiles = np.array(list(np.ndindex(2, 2, 2)))
    right = np.where(profiles @ np.transpose(Q) == np.sum(Q, axis=1), 0.92, 0.08)
    chances = np.where(Y.to_numpy(bool)[:, None], right, 1 - right)
    joint = chances.prod(axis=2, keepdims=True)
    exact = np.log(joint.sum(axis=1) / (joint / chances).sum(axis=1)).sum()
    # Some 35 parameters are estimated. Without leaving out, the score is higher by about 800.
    assert learnt.weighed.at[3, "log_score"] == pytest.approx(exact, abs=80)


def test_the_threads_change_nothing(monkeypatch):
    found = []
    for threads, seed in ("1", 0), ("3", 0), ("1", 1):
        monkeypatch.setenv("CDMREF_THREADS", threads)
        found.append(learn(sweeps=40, seed=seed))
    assert found[0].probabilities.equals(found[1].probabilities)
    assert found[0].weighed.equals(found[1].weighed)
    assert not found[0].weighed.equals(found[2].weighed)


def test_a_log_with_gaps_stays_sparse():
    log = as_log(Y.mask(np.random.default_rng(0).random(Y.shape) < 0.25)).sample(
        frac=1, random_state=0
    )
    found = learn(log.assign(half=log["id"] % 2), groups="half", **LONG)
    assert list(found.q.index) == list(Y.columns)
    assert is_nearly_true(found.q)
    assert "array" not in vars(found.data.coded)


@pytest.mark.parametrize("option", ["frequencies", "sampling_weights"])
def test_rows_without_weight_have_no_say(option):
    other = Y.set_axis(np.roll(Y.columns, 1), axis="columns")
    rows = pd.concat([Y.assign(w=1 + np.arange(600) % 2), other.assign(w=0)], ignore_index=True)
    assert is_nearly_true(learn(rows, **{option: "w"}).q)


def test_known_entries_are_held_and_name_their_attributes():
    known = pd.DataFrame({"carry": [1, np.nan, 1], "add": [0, 1, None]}, ["I3", "I1", "I5"])
    found = learn(known=known)  # I5 does not in truth require the third attribute
    assert list(found.q.columns) == ["carry", "add", "A3"]
    assert found.probabilities.loc["I3", ["carry", "add"]].tolist() == [1, 0]
    assert found.probabilities.at["I5", "carry"] == 1
    assert found.q.loc[["I6", "I9"], "carry"].all()
    assert found.q.loc[["I4", "I7"], "add"].all()
    assert found.q.loc[["I2", "I8"], "A3"].all()


def test_attributes_are_learnt_beside_a_known_one():
    found = learn(n_attributes=None, known=DATA.q[["A1"]].set_axis(["A2"], axis="columns"))
    assert list(found.q.columns[:3]) == ["A2", "A3", "A4"]
    assert found.q["A2"].tolist() == DATA.q["A1"].tolist()
    assert is_nearly_true(found.q)


def test_a_wholly_known_q_is_returned():
    found = learn(known=DATA.q, sweeps=20)
    assert found.probabilities.to_numpy().tolist() == found.q.to_numpy().tolist() == Q


def test_noise_has_no_structure():
    noise = np.random.default_rng(0).random((200, 60)) < 0.5
    with pytest.warns(cdm.FitWarning, match="no structure"):
        found = learn(noise, None)
    assert not found.has_structure
    assert found.notes == (notes.NO_STRUCTURE,)


def test_one_attribute_is_found():
    found = learn(cdm.simulate([[1]] * 6, 400, guess=0.1, slip=0.1).responses, None, sweeps=600)
    assert found.q.to_numpy().tolist() == [[1]] * 6


def test_faulty_items_are_named():
    found = learn(Y.assign(I4=1 - Y["I4"], easy=1, unseen=np.nan))
    text = " ".join(found.notes)
    assert "Item 'I4' is answered wrongly" in text
    assert "Item 'easy', 'unseen' seems to measure nothing" in text
    assert found.q.loc["I4", "A1"] == 1
    assert found.q.any(axis=1).all()


def test_too_many_attributes_leave_no_column_empty():
    found = learn(n_attributes=9)
    assert found.q.any(axis=0).all()
    assert "rests on one or two items" in found.summary().replace("\n     ", "")


def test_the_notes_on_attributes():
    q = pd.DataFrame([[1, 1, 0]] * 3 + [[1, 0, 0], [0, 1, 1]], columns=list("abc"))
    mastered = np.array([[0, 1, 1, 0], [0, 1, 1, 0], [0, 0, 1, 1]])
    known = read_known(pd.DataFrame({"a": [np.nan] * 5}), list("vwxyz"))
    text = " ".join(notes.on_attributes(q, known, mastered))
    for part in (
        "'c' rests on",
        "require 'a', so",
        "master 'a and b',",
        "does not make",
        "'b', 'c' al",
    ):
        assert part in text
    assert not list(notes.on_attributes(DATA.q, read_known(None, Y.columns), np.eye(3)))


def test_a_chain_in_a_poorer_mode_is_restarted_and_else_dropped(monkeypatch):
    made, merged = [], np.array([[a or b, 0, c] for a, b, c in Q], float)

    def start(prior):
        return QPrior(merged > 0, np.zeros_like(prior.free), prior.shapes, prior.most)

    def stuck_if_odd(sampler, first, seed):
        found = usual(sampler, first, seed)
        for at in range(len(found)):
            made.append(at)
            if len(made) == 2 or (len(made) == 3 and always):
                held = type(sampler)(
                    sampler.data, start(sampler.prior), sampler.attributes, sampler.groups
                )
                found[at] = usual(held, [merged > 0], seed)[0]
        return found

    usual = chains.QSampler.chains
    monkeypatch.setattr(chains.QSampler, "chains", stuck_if_odd)
    for always in False, True:
        made.clear()
        found = learn()
        assert len(made) == 3
        assert found.chains["kept"].tolist() == [True, not always]
        assert any("clearly worse" in note for note in found.notes) == always
        assert is_nearly_true(found.q)


def test_a_spare_attribute_that_won_by_luck_is_taken_back(monkeypatch):
    def misled(weigh, *_):
        return {3: weigh(2), 4: weigh(4)}

    monkeypatch.setattr(counting, "search", misled)
    monkeypatch.setattr(counting, "_CLEAR_GAIN", 4.0)
    monkeypatch.setattr(chains, "_SPARE", 4)  # true attributes have five items
    found = learn(n_attributes=None)
    assert found.n_attributes == 3
    assert is_nearly_true(found.q)


def test_chains_are_aligned_even_where_attributes_change_places():
    rows = np.array([[0, -1], [1, -1], [2, -1], [2, 0]], np.int16)
    turned = np.array([1, 2, 0, -1], np.int16)[rows]
    drawn = np.array([[rows] * 100, [turned] * 50 + [rows[:, ::-1]] * 50])
    prior = QPrior.sparse(np.full((4, 3), np.nan))
    assert draws.disagreement(drawn, 3).min() == 0.5
    aligned = draws.aligned(drawn, prior, 0)
    q = draws.likeliest_rows(aligned, prior)
    assert (
        q.tolist() == draws.probabilities(aligned, 3).tolist() == [*np.eye(3).tolist(), [1, 0, 1]]
    )
    assert (draws.row_probabilities(aligned, q) == 1).all()


@pytest.mark.parametrize(("guess", "truth"), [(1, 1), (1, 6), (12, 30), (30, 11), (38, 40), (9, 2)])
def test_the_search_finds_where_prediction_stops_rising(guess, truth):
    def weigh(count):
        return Prediction(np.full(10, min(count, truth) - count / 100), np.empty(0), np.ones(10))

    weighed = counting.search(weigh, guess, 1, 40)
    assert counting.preferred(weighed) == truth
    assert {max(truth - 1, 1), min(truth + 1, 40)} <= set(weighed)
    assert len(weighed) <= 12


@pytest.mark.parametrize("share", [0.0, 0.7])
def test_correlations_are_those_of_the_pairs_that_were_answered(share):
    wide = Y.mask(np.random.default_rng(1).random(Y.shape) < share)
    padded = wide.reindex(columns=[*Y.columns, *map(str, range(round(20 * share)))])
    found, z = Correlations.of_answers(read(padded)), (wide - wide.mean()) / wide.std(ddof=0)
    assert found.values[0, 3] == pytest.approx((z["I1"] * z["I4"]).mean())
    assert found.people[0, 3] == pytest.approx((z["I1"] * z["I4"]).count())


@pytest.mark.parametrize("number", range(4))
def test_a_start_has_the_single_attribute_items_apart(number):
    correlations, rng = Correlations.of_answers(read(Y)), np.random.default_rng(0)
    assert correlations.n_dimensions(rng) == 3
    known = np.full((12, 3), np.nan)
    known[:3] = np.eye(3)
    start = starts.allowed(starts.from_factors(correlations, 3, rng, number), QPrior.sparse(known))
    assert start[:9].tolist() == Q[:9]


def test_responses_are_read_as_for_a_fit(tmp_path):
    few = Y[:30]
    letters = few.replace({1: "B", 0: "C"})
    few.assign(id=range(30)).to_csv(path := tmp_path / "y.csv", index=False)
    for source, options in [
        (few.to_numpy(), {}),
        (path, {"id_column": "id"}),
        (cdm.File(path, drop=["id"]), {}),
        (letters, {"key": "B" * 12}),
        (letters, {"key": dict.fromkeys(Y.columns, "B")}),
        (as_log(letters), {"key": "B" * 12, **LONG}),
        (few.astype(str).sum(axis=1).to_frame("answers"), {}),
        (read(few), {}),
    ]:
        assert read(source, **options).to_frame().to_numpy().tolist() == few.to_numpy().tolist()
    assert read(few.replace(0, 9), missing=9).to_frame().count().sum() == few.to_numpy().sum()


@pytest.mark.parametrize(
    ("responses", "options", "message"),
    [
        (Y.assign(id=range(600)), {}, "Column 'id' .* Declare it as id_column"),
        (Y.assign(sex=["f", "m"] * 300), {}, "Column 'sex' of the responses does not look like"),
        (as_log(Y), {}, "give id_column, item_column and answer_column"),
        (as_log(Y), {"item_column": "item"}, "need all of"),
        (Y.replace({1: "B", 0: "C"}), {}, r"answer key as key=\.\.\."),
        (Y.iloc[:, :2], {"n_attributes": 1}, "have 2 items"),
        (Y[:0], {}, "empty"),
        (Y * np.nan, {}, "Nobody"),
        (Y, {"n_attributes": 0}, "1 or more"),
        (Y, {"n_attributes": 13}, "more than 12 items"),
        (Y, {"n_attributes": DATA.q}, "known="),
        (Y, {"chains": 1}, "2 or more"),
        (Y, {"sweeps": 10**9}, "limit"),
        (Y, {"known": DATA.q, "n_attributes": 2}, "known has 3 attributes"),
        (Y, {"known": DATA.q[["A1"]], "n_attributes": 1}, "requires none of them"),
        (Y, {"known": DATA.q.rename({"I1": "X"})}, "known names item 'X'"),
        (Y, {"known": DATA.q.T}, "a row for an item"),
        (Y, {"known": DATA.q.assign(A2=2)}, "holds '2' for item 'I1' and attribute 'A2'"),
        (Y, {"known": DATA.q.assign(A2=0)}, "0 for attribute 'A2' on every item"),
        (Y, {"known": Q[:5]}, "5 unnamed rows"),
    ],
)
def test_bad_input_is_refused(responses, options, message):
    with pytest.raises(cdm.InputError, match=message):
        learn(responses, **options)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(cdm.InputError, match="pipe"):
        learn(tmp_path / "pipe")


def test_the_command(tmp_path, monkeypatch, capsys):
    def status(line):
        with pytest.raises(SystemExit) as ending:
            main(f"learn-q {line} -k 3 --chains 2 --sweeps 200".split())
        return ending.value.code

    monkeypatch.chdir(tmp_path)
    Y.to_csv("y.csv", index_label="id")
    pd.DataFrame(np.random.default_rng(0).integers(0, 2, (100, 6))).add_prefix("I").to_csv(
        "noise.csv", index=False
    )
    (tmp_path / "known.csv").write_text("item,add,carry\nI1,1,\nI2,?,1\n")
    assert status("y.csv --id-column id --known known.csv -o q.csv --probabilities p.csv") == 0
    assert "Left-out answers predicted" in capsys.readouterr().out
    q = cdm.QMatrix("q.csv").to_frame()
    assert list(q.columns) == ["add", "carry", "A3"]
    assert is_nearly_true(q)
    assert pd.read_csv("p.csv", index_col="item").at["I2", "carry"] == 1
    assert status("y.csv --id-column id -o y.csv") == 2
    assert status("noise.csv") == 1


def test_answers_that_do_not_vary_show_no_structure():
    with pytest.raises(cdm.InputError, match="vary on 0 items"):
        cdm.learn_q(np.tile([1, 0], (100, 5)))

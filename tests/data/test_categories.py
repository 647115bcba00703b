"""Reading tests with ordered and nominal items, strategies, levels and misconceptions."""

import io

import numpy as np
import pandas as pd
import pytest

from cdmref import InputError, InputWarning, QMatrix
from cdmref.arrays import MISSING
from cdmref.data import subsets
from cdmref.data.loading import read_data
from cdmref.data.qmatrix import read_q
from cdmref.io.coded import Sparse

pytestmark = pytest.mark.filterwarnings("error::cdmref.InputWarning")

# Bars stand for line ends.
STEPS = "item,step,add,sub|a,1,1,0|b,1,0,1|b,2,1,1|c,1,1,0"
OPTIONS = "item,option,add,sub|m,A,1,0|m,B,1,1|m,C,0,0|n,A,0,1|n,B,0,0|n,C,0,0"
TIED = OPTIONS.replace("n,B,0,0", "n,B,1,0")
MIXED = (
    "item,step,option,add,sub|raw,,,1,0|essay,1,,1,0|essay,2,,0,1|mc,,A,1,0|mc,,B,1,1|mc,,C,0,0"
    "|done,,,0,1"
)
RAW = "id,raw,essay,mc,done|p1,D,2,B,1|p2,A,0,C,0|p3,D,1,A,|p4,,,,1"
SCORED = pd.DataFrame(
    {"raw": [1, 0, 1, None], "essay": [2, 0, 1, None], "mc": ["B", "C", "A", None]}
    | {"done": [1, 0, None, 1]},
    ["p1", "p2", "p3", "p4"],
)
LONG_FORM = {"id_column": "id", "item_column": "item", "answer_column": "value"}


def frame(text):
    return pd.read_csv(io.StringIO(text.replace("|", "\n")))


@pytest.fixture(params=["file", "frame"])
def table(request, write):
    """Text as a file gives it, or as pandas does."""
    names = (f"{number}.csv" for number in range(100))
    if request.param == "frame":
        return frame
    return lambda text: write(text.replace("|", "\n"), next(names))


def mixed(**options):
    return QMatrix(frame(MIXED), **{"key": {"raw": "D"}} | options)


def assert_mixed(data):
    pd.testing.assert_frame_equal(data.to_frame(), SCORED, check_dtype=False, check_names=False)


def keys(q):
    return [item.labels[item.right] for item in q.scheme.items if item.kind == "option"]


@pytest.mark.parametrize(
    "text",
    [
        STEPS,
        "Item,Cat,add,sub|a,1,1,0|b,1,0,1|b,2,1,1|c,1,1,0",
        "STEP,add,Item,sub|1,1,a,0|2,1,b,1|1,0,b,1|1,1,c,0",
        "add,sub,item,Step no.|1,0,a,1|0,1,b,1|1,0,c,1|1,1,b,2",
        "step,Question,add,sub|1,a,1,0|1,b,0,1|2,b,1,1|1,c,1,0",
        "item,step,add,sub|a,1,1,0|b,1,0,1|,2,1,1|c,1,1,0",
        "item,step,add,sub|a,,x,|b,Step 1,,x|,Step 2,x,X|c,-,x,",
        "item,step,add,sub|a,1E+00,1,0|b,01,0,1|B,2,1,1|c,1,1,0",
        "item,step,add,sub|a,,1,0|b,1.0,0,1|b,2.0,1,1|c,,1,0",
        "item,category,add,sub|a,0,0,0|a,1,1,0|b,0,0,0|b,1,0,1|b,2,1,1|c,1,1,0",
        "item,step,skills|a,1,add|b,1,sub|b,2,add; sub|c,1,add",
        "item,step,skill|a,1,add|b,1,sub|b,2,add|b,2,sub|c,1,add",
    ],
)
def test_steps_as_people_write_them(text, table):
    q = read_q(table(text))
    assert (q.items, q.attributes) == (("a", "b step 1", "b step 2", "c"), ("add", "sub"))
    assert q.values.tolist() == [[1, 0], [0, 1], [1, 1], [1, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "item,option,add,sub|m,A,1,0|,B,1,1|,C,,|n,A,0,1|,B,,|,C,,",
        "item,Choice,add,sub|m,A,x,|m,B,x,x|m,C,0,0|n,A,,x|n,B,,|n,C,-,-",
        "item,option,skills|m,A,add|m,B,add; sub|m,C,|n,A,sub|n,B,none|n,C,-",
    ],
)
def test_an_uncoded_option_may_be_blank(text, table):
    assert read_q(table(text)) == read_q(frame(OPTIONS))


@pytest.mark.parametrize(
    ("heading", "cells", "declared"),
    [
        ("key", ",x,,,x,", False),
        ("Correct", "0,1,0,0,1,0", False),
        ("is_correct", "FALSE,TRUE,FALSE,FALSE,TRUE,FALSE", False),
        ("answer", "0,1,0,0,1,0", False),
        ("key", "B,B,B,b,b,b", False),
        ("richtig", "B,,,B,,", True),
        ("richtig", "2,2,2,2,2,2", True),
    ],
)
def test_a_column_gives_or_marks_the_key(heading, cells, declared, table):
    rows = zip(TIED.split("|"), [heading, *cells.split(",")], strict=True)
    q = QMatrix(table("|".join(map(",".join, rows))), key=heading if declared else None)
    assert (keys(q), q.attributes) == (["B", "B"], ("add", "sub"))


def test_a_one_is_an_option_where_it_stands_for_the_whole_item():
    text = "item,option,key,add,sub|m,2,{},1,0|m,1,{},0,1"
    found = [keys(QMatrix(frame(text.format(*cells)))) for cells in ("11", "10", ("1", ""))]
    assert found == [["1"], ["2"], ["1"]]


def test_an_attribute_may_be_called_step_or_strategy(table):
    q = read_q(table("item,step,strategy|a,1,0|b,0,1|c,1,1"))
    assert q.is_plain
    assert q.attributes == ("step", "strategy")
    assert read_q(table(STEPS.replace("sub", "strategy"))).attributes == ("add", "strategy")
    assert read_q(table("item,category|a,add|b,add|b,sub")).attributes == ("add", "sub")
    with pytest.warns(InputWarning, match="'Cat' is an attribute, which all items require"):
        read_q(table("Item,Cat,add|a,1,1|b,1,0"))


def test_numbered_items_take_the_names_of_the_responses(table):
    q = table("Item,Cat,add,sub|1,1,1,0|2,1,0,1|2,2,1,1")
    data, found = read_data(table("E2,E1|2,1|0,0"), q)
    assert found.items == ("E1", "E2 step 1", "E2 step 2")
    assert data.to_frame().to_numpy().tolist() == [[1, 2], [0, 0]]
    tied = table(TIED.replace("m,", "1,").replace("|n,", "|2,"))
    assert keys(read_data(table("E1,E2|A,B"), QMatrix(tied, key={"E2": "B"}))[1]) == ["B", "B"]
    with pytest.raises(InputError, match="not in the order of their numbers"):
        read_data(frame("E2,E1|2,1"), QMatrix([[1], [1]], max_score=[1, 2]))


def test_ways_to_declare_scores(table):
    plain = "item,add,sub|a,1,0|b,1,1"
    expected = QMatrix(table(plain), max_score={"B": 3})
    assert expected.items == ("a", "b step 1", "b step 2", "b step 3")
    for text in "item,points,add,sub|a,1,1,0|b,3,1,1", "item,skill,points|a,add,|b,add,3|b,sub,3":
        assert QMatrix(table(text), max_score="points") == expected
    assert QMatrix(table(plain), max_score=np.array([1, 3])) == expected
    assert QMatrix(QMatrix(table(plain)), max_score=pd.Series({"a": None, "b": 3})) == expected
    waiting = QMatrix([[1, 0], [1, 1]], max_score={"b": 3}, key={"a": "C"})
    assert read_data(frame("a,b|C,3"), waiting)[1].items == expected.items
    # One number is for the items of which nothing else is said.
    assert [item.max_score for item in mixed(max_score=3).scheme.items] == [1, 2, 1, 3]


@pytest.mark.parametrize(
    "source",
    [
        np.array([[2, 0], [0, 1], [1, 2]]),
        "A1,A2|2,0|0,1|1,2",
        "no,A1,A2|1,2,|2,,1|3,1,2",
        "item,attribute,level|a,A1,2|b,A2,1|c,A1,1|c,A2,2",
        'item,q|a,"[2, 0]"|b,"[0, 1]"|c,"[1, 2]"',
    ],
)
def test_levels(source, table):
    q = QMatrix(table(source) if isinstance(source, str) else source, levels=3)
    assert q.as_written().to_numpy().tolist() == [[2, 0], [0, 1], [1, 2]]
    assert q.attributes == ("A1>=1", "A1>=2", "A2>=1", "A2>=2")


def test_a_q_matrix_as_written_keeps_its_declarations(tmp_path):
    rows = frame(TIED.replace("m,B,1,1", "m,B,2,1") + "|z,,0,0").assign(bug=[0] * 6 + [1])
    q = QMatrix(rows, key="AB-", levels={"add": 3}, misconceptions="bug")
    written = q.as_written()
    written.to_parquet(tmp_path / "q.parquet")
    for source in written, written.reset_index(), tmp_path / "q.parquet":
        assert read_q(source).scheme == q.scheme
    assert read_q(written.drop(index="z", columns="bug")).attributes == ("add>=1", "add>=2", "sub")
    assert keys(QMatrix(written, key={"m": "B"})) == ["B", "B"]
    with pytest.raises(InputError, match="misconceptions for 'bug', and now has 'B1'"):
        read_q(written.rename(columns={"bug": "B1"}))
    assert read_q(read_q(frame(STEPS)).as_written().loc[["a", "c"], ["add"]]).items == ("a", "c")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("item,a,b|x,1,0|y,2,1|z,0,1", {}, r"holds '2'.*QMatrix\(q, levels=3\)"),
        ("a,b|2,0|2,1|3,1|0,2", {}, r"QMatrix\(q, levels=4\)"),
        ("item,a,b|x,1,0|y,3,1", {"levels": 3}, "level 3 of 'a'.*levels=4"),
        ("item,a,b|x,1,0|y,1.5,1", {"levels": 3}, "must be a level"),
        ("item,part,a,b|x,1,1,0|x,2,0,1", {}, "'x' is repeated.*column headed step"),
        ("item,points,a|x,1,1|y,2,1", {}, "max_score='points'"),
        ("item,points,a|x,1,1|y,2.5,1", {"max_score": "points"}, "max_score of 'y' must be"),
        (STEPS, {"max_score": "points"}, "no column of the Q-matrix"),
        (STEPS, {"max_score": {"b": 3}}, "max_score is 3 for item 'b'"),
        (STEPS, {"max_score": {"d": 3}}, "names the item 'd'"),
        (STEPS, {"max_score": [1, 2]}, "2 numbers, but the Q-matrix has 3 items"),
        (STEPS, {"max_score": 0}, "1 or more"),
        (STEPS, {"max_score": 20}, "limit is 19"),
        (STEPS, {"levels": True}, "whole number"),
        (STEPS, {"levels": {"mul": 3}}, "names the attribute 'mul'"),
        (STEPS, {"misconceptions": ["mul"]}, "misconceptions names 'mul'"),
        (STEPS, {"misconceptions": "add", "levels": 3}, "held or not"),
        (STEPS, {"key": "ABC"}, "scored in 2 steps"),
        (STEPS.replace("b,2", "b,3"), {}, "without a gap"),
        (STEPS.replace("b,2", "b,1") + "|c,2,1,1", {}, "'b step 1' is repeated"),
        (STEPS.replace("b,2,1,1", "b,2,0,0"), {}, "step 2 of item 'b' requires no attribute"),
        (STEPS.replace("b,2,1,1", "b,2,1,"), {}, "'b step 2' and attribute 'sub'"),
        (STEPS.replace("|a,", "|,"), {}, "Row 1 of the Q-matrix has no item name"),
        (STEPS + "|Checked in May,,,", {}, "note or a footer"),
        (OPTIONS.replace("option", "Cat"), {}, "head their column 'option'"),
        (OPTIONS + "|o,A,1,0", {}, "has one option"),
        (OPTIONS, {"key": "CA"}, "marks attributes only for its option 'A', 'B'"),
        (OPTIONS, {"key": "DA"}, "options in the Q-matrix are 'A', 'B', 'C'"),
        (OPTIONS, {"key": {"m": "A", "nn": "A"}}, "names 'nn', which the Q-matrix lacks"),
        (OPTIONS, {"misconceptions": "sub"}, "names the misconception"),
        (TIED, {}, "key cannot be told"),
        ("item,option,key,a|m,1,,1|m,2,1,1|m,3,1,0", {}, "marks 2 options of item 'm'"),
        ("item,option,key,a|m,A,TRUE,1|m,B,FALSE,0|t,,FALSE,1", {}, "could be a mark"),
        (MIXED.replace("essay,1,", "essay,1,A"), {}, "both by step and by option"),
    ],
)
def test_a_bad_q_matrix_or_declaration(text, options, message, table):
    with pytest.raises(InputError, match=message):
        QMatrix(table(text), **options)


def test_parts_end_with_the_item():
    data, q = read_data(frame(RAW), mixed(), id_column="id")
    assert q.items[1:5] == ("essay step 1", "essay step 2", "mc option B", "mc option A (not B)")
    parts = data.patterns[1:5, data.pattern_of_person].T.tolist()
    assert parts == [[1, 1, 1, MISSING], [0, MISSING, 0, 0], [1, 0, 0, 1], [MISSING] * 4]
    assert (data.n_answered.tolist(), data.share_missing) == ([4, 4, 3, 1], 0.25)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (RAW, {}),
        (RAW.lower(), {}),
        ("id,done,mc,essay,raw|p1,1,2,2,D|p2,0,3,0,A|p3,,1,1,D|p4,1,,,", {}),
        ("id,raw,essay,mc,done|p1,D,2,B,1|p2,A,0,C,0|p3,D,1,A,9|p4,9,9,X,1", {"missing": [9, "x"]}),
        ("id,answers|p1,D2B1|p2,A0C0|p3,D1A.|p4,...1", {}),
    ],
)
def test_a_mixed_test(text, options, table):
    assert_mixed(read_data(table(text), mixed(), id_column="id", **options)[0])


@pytest.mark.parametrize("key", ["D---", "D,,B,", ["D", None, None, 1], {"RAW": "d", "mc": 2}])
def test_a_key_with_gaps(key):
    assert_mixed(read_data(frame(RAW), mixed(key=key), id_column="id")[0])


@pytest.mark.parametrize(
    ("row", "key", "message"),
    [
        ("KEY,D,,B,", None, "taken for the answer key"),
        ("KEY,D,2,B,1", None, "taken for the answer key"),
        ("KEY,D,,,", {"mc": "B"}, "taken for the answer key"),
        ("Max points,1,2,1,1", {"raw": "D"}, "not a person"),
    ],
)
def test_rows_that_are_no_person(row, key, message, table):
    with pytest.warns(InputWarning, match=message):
        data, _ = read_data(table(RAW.replace("|", f"|{row}|", 1)), mixed(key=key), id_column="id")
    assert_mixed(data)


def test_a_row_of_highest_scores_is_not_taken_for_max():
    people = "".join(f"|s{number},1,{number % 3},0" for number in range(12))
    with pytest.warns(InputWarning, match="not a person"):
        data, _ = read_data(frame("id,a,b,c|Max,1,2,1" + people), frame(STEPS), id_column="id")
    assert data.n == 12
    with pytest.raises(InputError, match="could be a person"):
        read_data(frame("id,a,b,c|Best,1,2,1" + people), frame(STEPS), id_column="id")


def test_a_first_person_is_not_taken_for_a_header(write):
    for text in "1,2,0\n0,1,1\n1,2,1\n", "D2B1\nA0C0\nD1A0\n":
        with pytest.raises(InputError, match="header=False"):
            read_data(write(text), mixed() if "D" in text else frame(STEPS))
    assert read_data(["D2B1", "A0C0"], mixed())[0].n == 2


def test_a_short_form():
    data, _ = read_data({"mc": "a", "essay": 1}, mixed(), short_form=True)
    assert data.to_frame().dropna(axis=1).to_numpy().tolist() == [[1, "A"]]


def test_a_log_stays_sparse():
    log = frame(RAW).melt("id", var_name="item").dropna()
    data, q = read_data(log, mixed(), **LONG_FORM)
    again, _ = read_data(data, mixed(key={"raw": "D", "mc": "A"}), frequencies=[1, 2, 3, 4])
    assert again.items != q.items
    assert data.digest == read_data(frame(RAW), q, id_column="id")[0].digest
    for each in data, again:
        assert isinstance(each.coded, Sparse)
        assert "array" not in vars(each.coded)
        assert_mixed(each)
    with pytest.raises(InputError, match=r"hold '2' in row 2.*'done'"):
        read_data(log.replace({"value": {0: 2}}), q, **LONG_FORM)


@pytest.mark.parametrize(
    ("text", "q", "options", "message"),
    [
        ("a,b,c|1,2,0|2,0,1", STEPS, {}, r"item 'a'; answers must be 0 or 1.*max_score={'a': 2}"),
        ("a,b,c|1,3,0|0,0,1", STEPS, {}, "scores run from 0 to 2.*max_score={'b': 3}"),
        ("a,b,c|1,3,0|0,1,1", STEPS, {}, "scores start at 1"),
        ("a,b,c|1,1.5,0|0,1,1", STEPS, {}, "whole steps"),
        ("a,b,c|1,2,0|0,1,1", STEPS, {"missing": 2}, "score on item 'b'"),
        ("a,b,c|A,2,0|B,1,1", STEPS, {}, "key=.*a row for each option"),
        ("m,n|A,B|D,A", OPTIONS, {}, "'D' in row 2.*row of zeros"),
        ("m,n|0,1|1,2|2,0", OPTIONS, {}, "number them from 0"),
        ("m,n|0,1|1,0", OPTIONS, {}, "scored already"),
        ("m,n|1,2|3,1", OPTIONS, {"missing": 3}, "3 is an option of item 'm'"),
    ],
)
def test_answers_that_do_not_fit(text, q, options, message, table):
    with pytest.raises(InputError, match=message):
        read_data(table(text), frame(q), **options)


def test_a_stray_two_beside_keyed_items_is_not_a_wrong_option():
    with pytest.raises(InputError, match="item 'done'; answers must be 0 or 1"):
        read_data(frame("raw,essay,mc,done|D,2,B,1|A,0,C,2"), mixed())


@pytest.mark.parametrize(
    ("answers", "q", "message"),
    [
        ([[1], [2], [3]], QMatrix([[1]], max_score=3), "start at 1"),
        ([[0], [1], [2]], QMatrix([[1]], max_score=3), "Nobody reached the highest score"),
        ([[0], [2], [2]], QMatrix([[1]], max_score=2), "count steps"),
        ([[1, 2], [2, 1], [1, 1]], frame(OPTIONS), "Nobody chose option 'C' of any item"),
        ([[1, 2], [3, 1], [1, 3]], frame(OPTIONS), "right option of item 'm'"),
    ],
)
def test_categories_that_nobody_has(answers, q, message):
    with pytest.warns(InputWarning, match=message):
        read_data(answers * 10, q)
    assert read_data(answers, q)[0].n == 3
    assert read_data(answers * 10, q, short_form=True)[0].n == 30


def test_reading_again_under_another_q_matrix():
    data, q = read_data(frame(RAW), mixed(), id_column="id")
    assert read_data(data, q)[0] is data
    assert read_data(data, q.as_written())[1] == q
    renamed, other = read_data(data, q.as_written().rename(columns={"add": "plus"}))
    assert renamed.coded is data.coded
    assert renamed.scheme == other.scheme
    plain = frame("item,add|raw,1|essay,1|mc,1|done,1")
    scored, other = read_data(data, QMatrix(plain, key={"mc": "A"}, max_score={"essay": 2}))
    assert other.key == scored.key == ("D", "", "A", "")
    np.testing.assert_array_equal(scored.to_frame()[:3].T[:3], [[1, 0, 1], [2, 0, 1], [0, 0, 1]])
    with pytest.raises(InputError, match="only scores for item 'mc'"):
        read_data(scored, q)
    with pytest.raises(InputError, match="not with this key"):
        read_data(data, mixed(key={"raw": "A"}))
    with pytest.raises(InputError, match="item 'essay'; answers must be 0 or 1"):
        read_data(data, QMatrix(plain, key="D1A1"))


def test_the_digest_tells_codings_apart():
    first, _ = read_data(frame("m,n|A,C|C,B"), frame(OPTIONS))
    second, q = read_data(frame("m,n|A,D|D,B"), frame(OPTIONS.replace("C", "D")))
    assert first.items == second.items
    np.testing.assert_array_equal(first.patterns, second.patterns)
    assert first.digest != second.digest
    with pytest.raises(InputError, match="hold 'C'"):
        read_data(first, q)


def test_subsets_keep_the_scheme():
    data, q = read_data(frame(RAW), mixed(), id_column="id")
    turned = subsets.with_items(data, tuple(p for item in q.scheme.items[::-1] for p in item.parts))
    assert turned.key == data.key[::-1]
    pd.testing.assert_frame_equal(turned.to_frame(), data.to_frame().iloc[:, ::-1])
    assert subsets.only(data, np.arange(2), data.weights).scheme == q.scheme

"""Matching responses to a Q-matrix, wide or long, and refusing what does not fit."""

import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref import InputError, InputWarning
from cdmref.cli.main import main
from cdmref.data.loading import read_data
from cdmref.data.qmatrix import read_q

pytestmark = pytest.mark.filterwarnings("error::cdmref.errors.InputWarning")

WIDE = pd.DataFrame({"z": [1, 0, 1, None], "a": [0, None, 1, 0], "8a": [1, 0, None, 1]})
Q = pd.DataFrame({"add": [1, 0, 1], "take away": [0, 1, 1]}, ["z", "a", "8a"])
LONG = """who,item,score,school,w
007,8a,1,b,2
007,z,1,b,2
007,a,0,b,2
002,z,0,a,1
002,8a,0,a,1
x,a,1,b,1
x,z,1,b,1
x,8a,9,b,1
001,a,0,a,3
001,8a,1,a,3
"""
LONG_OPTIONS = {
    "id_column": "who",
    "item_column": "item",
    "answer_column": "score",
    "groups": "school",
    "frequencies": "w",
    "missing": 9,
}


def test_unused_columns_are_named(check):
    with pytest.warns(InputWarning, match="'age', 'extra'") as caught:
        data = check(WIDE.assign(age=[9, 10, 9, 11], extra=1))
    assert data.unused_columns == ("age", "extra")
    assert "cdmref/" not in caught[0].filename


def test_names_that_differ_by_case_are_matched_exactly():
    table, q = pd.DataFrame({"A": [1], "a": [0]}), pd.DataFrame({"x": [1, 1]}, ["a", "A"])
    assert read_data(table, q)[0].to_frame().to_numpy().tolist() == [[0, 1]]
    with pytest.raises(InputError, match="no column for item 'A'"):
        read_data(table[["a"]], q)


def test_spacing_is_forgiven_but_not_within_a_number():
    q = pd.DataFrame({"x": [1, 1]}, ["Item 1.1", "é 2"])
    data, _ = read_data(pd.DataFrame({"E\u0301.2": [0], "ITEM_1_1": [1]}), q)
    assert data.to_frame().iloc[0].to_dict() == {"Item 1.1": 1, "é 2": 0}
    with pytest.raises(InputError, match=r"no column for item 'Item 1\.1'"):
        read_data(pd.DataFrame({"é 2": [0], "Item 11": [1]}), q)


def test_names_stay_as_typed_and_in_order(write):
    names = ["z", "a", "8a", "00592"]
    answers = cdmref.simulate(np.ones((4, 1)), 200).responses.set_axis(names, axis="columns")
    q = write("item,01\n" + "".join(f"{name},1\n" for name in names), "q.csv")
    fit = cdmref.fit(write(answers[names[::-1]].to_csv(index=False)), q, method="BMM", starts=1)
    assert fit.item_probabilities.index.unique("item").tolist() == names
    assert fit.classify().columns.tolist() == ["01"]
    assert (
        fit.loglik == cdmref.fit(answers.to_numpy(), np.ones((4, 1)), method="BMM", starts=1).loglik
    )


@pytest.mark.parametrize(
    "text",
    [
        '"","add","take away"\n"z",1,0\n"a",0,1\n"8a",1,1\n',
        '"","item","add","take away"\n"1","z",1,0\n"2","a",0,1\n"3","8a",1,1\n',
        '"","add","take away"\n"1",1,0\n"2",0,1\n"3",1,1\n',
        "add,take away,Item\n1,0,z\n0,1,a\n1,1,8a\n",
        "add,take away\n1,0\n0,1\n1,1\n",
        "item,attribute\nz,add\na,take away\n8a,add\n8a,take away\n",
        "item,skill,needed\nz,add,1\nz,take away,0\na,take away,1\n8a,add,1\n8a,take away,1\n",
    ],
)
def test_layouts_of_q(text, write):
    assert read_data(WIDE, write(text))[1] == read_q(Q)


@pytest.mark.parametrize("text", ["1 0\n0 1\n1 1\n", "z 1 0\na 0 1\n8a 1 1\n"])
def test_q_without_a_header(text, write):
    assert read_data(WIDE, write(text))[1] == read_q(Q.set_axis(["A1", "A2"], axis="columns"))


@pytest.mark.parametrize(
    ("q", "message"),
    [
        (Q.T, "transposed"),
        (Q.to_numpy().T, "transposed"),
        (Q.assign(third=1).T, "transposed"),
        (Q.mul([1, 0, 1], axis="index"), "Item 'a' requires no attribute"),
        (Q.assign(idle=0), "No item requires attribute 'idle'"),
        (Q.rename({"a": "b"}), "no column for item 'b'.*does not name: 'a'"),
        (Q.rename({"a": "z"}), "'z' is repeated"),
        (Q.assign(add=[1, 2, 0]), "'2' for item 'a' and attribute 'add'"),
        (Q.to_numpy()[:2], "2 unnamed rows|transposed"),
        (Q[:0], "empty"),
        (np.ones((3, 40)), "requires 40 attributes; the limit on one item is 10. Is it transposed"),
        (np.eye(3, 1001), "1,001 attributes; the limit is 1,000. Is it transposed"),
        ("item,x,y\nz,1,0\na,,1\n8a,1,1\n", "Write 0"),
        ("item,x,note\nz,1,easy\na,1,hard\n8a,1,new\n", "not an attribute, remove it"),
        ("item,x\nz,1\n,1\n8a,1\n", "Row 2 .* no item name"),
        ("8a,add\nz,add\na,take\n8a,take\n", "Add a header"),
        ("item,skill\nz,add\nz,add\n", "twice"),
    ],
)
def test_a_faulty_q_is_refused(q, message, write):
    with pytest.raises(InputError, match=message):
        read_data(WIDE, write(q) if isinstance(q, str) else q)


@pytest.mark.parametrize(
    ("responses", "options", "message"),
    [
        (WIDE + 1, {}, "coded 1/2"),
        (WIDE.fillna(9), {}, r"'9' in row 2, item 'a'.*missing=\['9'\]"),
        (WIDE.fillna(-99), {"missing": 9}, r"missing=\['-99'\]"),
        (WIDE, {"missing": 0}, "cannot be declared missing"),
        (WIDE.T.to_numpy(), {}, "transposed"),
        (WIDE.T.add_prefix("person"), {}, "transposed"),
        (WIDE[:0], {}, "empty"),
        (WIDE[[]], {}, "empty"),
        (np.ones((4, 3, 2)), {}, "3 dimensions"),
        (WIDE, {"groups": "school"}, "groups names the column 'school'"),
        (WIDE.assign(w=1), {"groups": "w", "frequencies": "w"}, "same column"),
        (WIDE, {"frequencies": [1, 2, 0.5, 1]}, "whole numbers"),
        (WIDE, {"sampling_weights": [1, -2, 1, 1]}, "'-2' in row 2"),
        (WIDE, {"groups": ["a", None, "b", "a"]}, "no label in row 2"),
        (WIDE, {"groups": ["a", "b"]}, "each of the 4 rows"),
        (LONG, {}, "give id_column, item_column and answer_column"),
        (LONG, {"item_column": "item"}, "need all of"),
        (LONG + "x,z,0,b,1\n", LONG_OPTIONS, "'x' has a second answer to item 'z'"),
        (LONG + "001,z,0,b,3\n", LONG_OPTIONS, "'001' has more than one value of 'school'"),
        (LONG + ",z,0,b,3\n", LONG_OPTIONS, "'who' is empty in row 11"),
        (LONG, LONG_OPTIONS | {"missing": ()}, r"'9' in row 3 \('x'\), item '8a'"),
    ],
)
def test_faulty_responses_are_refused(responses, options, message, write):
    with pytest.raises(InputError, match=message):
        read_data(write(responses) if isinstance(responses, str) else responses, Q, **options)


@pytest.mark.parametrize("code", [9, -99, "-99.0"])
def test_declared_codes_are_missing(code, check, write):
    table = WIDE.fillna(float(code))
    check(table, missing=code)
    check(write(table.to_csv(index=False)), missing=[code])


def test_a_repeated_id_is_announced(check):
    with pytest.warns(InputWarning, match="'7' is repeated"):
        check(WIDE.assign(id=[7, 8, 7, 9]), id_column="id")


def test_long_responses(write, check):
    path = write(LONG)
    for source in (path, pd.read_csv(path, dtype={"who": str})):
        data = check(source, **LONG_OPTIONS)
        assert data.groups.to_dict() == {"007": "b", "002": "a", "x": "b", "001": "a"}
        assert data.frequencies.tolist() == [2, 1, 1, 3]
    with pytest.warns(InputWarning, match="'w', 'new'"):
        check(write(LONG + "x,new,1,b,1\n"), **LONG_OPTIONS | {"frequencies": None})
    with pytest.raises(InputError, match="Give Q a column 'item'"):
        read_data(path, Q.to_numpy(), **LONG_OPTIONS)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["fit", *map(str, arguments)])
    return stop.value.code


def test_the_command_takes_long_data_and_reading_options(write, tmp_path, capsys):
    responses = write("a,b,c,d,e,f\n" + LONG.replace(",", ":"))
    q, output = write(Q.to_csv(sep="\t"), "q.txt"), tmp_path / "out.csv"
    options = [f"--{name.replace('_', '-')}={value}" for name, value in LONG_OPTIONS.items()]
    reading = ["--read=separator=:", "--read=skip=1", "--read-q=separator=tab"]
    assert run(responses, q, *options, *reading, "--classify", output) == 0
    assert pd.read_csv(output, dtype=str)["who"].tolist() == ["007", "002", "x", "001"]
    for setting in ("colour=red", "skip", "skip=-1", "header=perhaps", "separator=::"):
        capsys.readouterr()
        assert run(responses, q, "--read", setting) == 2
        assert setting.partition("=")[0] in capsys.readouterr().err


def test_the_command_classifies_people_named_by_row_names(write, q, tmp_path):
    responses = write(WIDE.set_axis(["p", "q", "r", "s"]).to_csv())
    assert run(responses, q, "--classify", tmp_path / "out.csv") == 0
    assert pd.read_csv(tmp_path / "out.csv").iloc[:, 0].tolist() == ["p", "q", "r", "s"]

"""Text files as people and programs save them."""

import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref import File, InputError, InputWarning
from cdmref.data.loading import read_data
from cdmref.data.qmatrix import read_q
from cdmref.io.reading import MAX_FILE_BYTES, read_table
from cdmref.tables import spreadsheet_text

pytestmark = pytest.mark.filterwarnings("error::cdmref.errors.InputWarning")

RESPONSES = "id,z,a,8a\n00592,1,0,1\n00017,0,,0\nJosé,1,1,NA\nA4,.,0,1\n"
IDS = ["00592", "00017", "José", "A4"]
Q = "item,Brüche,take away\nz,1,0\na,0,1\n8a,1,1\n"


def padding(text):
    return "," * text.partition("\n")[0].count(",")


SAVED = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "space after separator": lambda text: text.replace(",", ", "),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "utf-8 mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "utf-16 without mark": lambda text: text.encode("utf-16-be"),
    "all quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "empty lines": lambda text: "\n" + text.replace("\n", "\n\n"),
    "lines of spaces": lambda text: text.replace("\n", "\n  \n"),
    "bare separators": lambda text: text.replace("\n", f"\n{padding(text)}\n"),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "trailing separator below header": lambda text: text.replace("\n", ",\n").replace(
        ",\n", "\n", 1
    ),
    "empty first column": lambda text: "," + text.rstrip().replace("\n", "\n,"),
    "title": lambda text: f"Grade 4, wave 1\n\n{text}",
    "padded title": lambda text: f"Fractions{padding(text)}\n{padding(text)}\n{text}",
    "export details": lambda text: "Exported: today\n" * 6 + "Rows,120\n" + text,
    "sep line": lambda text: "sep=;\n" + text.replace(",", ";"),
    "decimal points": lambda text: text.replace(",1", ",1.0").replace(",0", ",0.0"),
    "decimal commas": lambda text: text.replace(",", ";").replace(";1", ";1,0"),
    "logical": lambda text: text.replace(",1", ",TRUE").replace(",0", ",false"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_file_saved_another_way_reads_the_same(save, write, check):
    assert check(write(save(RESPONSES)), id_column="id").persons.tolist() == IDS
    q = read_q(write(save(Q), "q.csv"))
    assert (q.items, q.attributes) == (("z", "a", "8a"), ("Brüche", "take away"))
    assert q.values.tolist() == [[1, 0], [0, 1], [1, 1]]


def test_both_kinds_of_quotes_in_names_do_not_hide_the_separator(write):
    names = ["<b>a='x'</b>", "b=\"c='y'\"", *"cdefgh"]
    q = pd.DataFrame(1, pd.Index(names, name="item"), names[:2])
    assert read_q(write(q.to_csv(), "q.csv")).items == tuple(names)


@pytest.mark.parametrize("name", ["Brüche", "año", "Größe", "adição", "compréhension"])
def test_a_guessed_code_page_is_announced(name, write):
    with pytest.warns(InputWarning, match="not Unicode"):
        q = read_q(write(Q.replace("Brüche", name).encode("cp1252")))
    assert q.attributes[0] == name


def test_an_encoding_can_be_given(write):
    path = write(Q.replace("Brüche", "ułamki").encode("cp1250"))
    assert read_q(File(path, encoding="cp1250")).attributes[0] == "ułamki"
    for wrong in ("utf-8", "no such"):
        with pytest.raises(InputError, match=f"encoding is not {wrong}"):
            read_q(File(path, encoding=wrong))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,0,1\n0,,0\n1,1,\n,0,1\n", {}),
        ("1 0 1\n0 . 0\n1 1 .\n. 0 1\n", {}),
        ("   1.000  0.000\t1.000 \n 0.000   * 0.000\n1 1 *\n  * 0 1", {"missing": "*"}),
        ("Fractions\n1 0 1\n0 . 0\n1 1 .\n. 0 1\n", {}),
        (" 1 1  0 1\n 2 0 -9 0\n 3 1 1 -9\n10 -9 0 1\n", {"missing": -9, "id_column": "V1"}),
        ("Ann,f,1,0,1\nBo,m,0,,0\nCy,m,1,1,\nDi,f,,0,1\n", {"id_column": "V1", "groups": "V2"}),
        ('"z" "a" "8a"\n"1" 1 0 1\n"2" 0 NA 0\n"3" 1 1 NA\n"4" NA 0 1\n', {}),
        ('"","z","a","8a"\n"1",1,0,1\n"2",0,NA,0\n"3",1,1,NA\n"4",NA,0,1\n', {}),
        ("Part 1,,Part 2\nz,a,8a\n1,0,1\n0,,0\n1,1,\n,0,1\n", {}),
        (" 8_A ,Z,a \n1,1,0\n0,0,\n,1,1\n1,,0\n", {}),
    ],
)  # fmt: skip
def test_layouts_keep_every_person(text, options, write, check):
    assert check(write(text, "responses.dat"), **options).items == ("z", "a", "8a")


@pytest.mark.parametrize("first", ["9,9,9", "0,1,9", "NA,NA,NA", "9,1,1", "TRUE,FALSE,NA"])
def test_a_first_person_with_missing_codes_is_no_header(first, write):
    data, _ = read_data(write(f"{first}\n1,0,1\n0,0,1\n"), np.ones((3, 1)), missing=9)
    assert len(data.persons) == 3


@pytest.mark.parametrize("names", ["1,2,3", "3,1,2", "0,1,2", "00592,00017,1", "1,a,b"])
def test_numbered_items_are_a_header(names, write):
    data, _ = read_data(write(f"{names}\n1,0,1\n0,0,1\n"), np.ones((3, 1)))
    assert (data.items, data.n) == (tuple(names.split(",")), 2)


def test_columns_full_of_missing_codes_do_not_hide_the_header(write):
    rows = "x,1,-99,0\ny,0,-99,-99\nz,1,1,-99\nw,0,-99,-99\nv,1,-99,-99\n"
    for header, name in (("id,1,2,3\n", "id"), ("", "V1")):
        data, _ = read_data(write(header + rows), np.ones((3, 1)), missing=-99, id_column=name)
        assert data.persons.tolist() == list("xyzwv")


def test_an_unclear_first_row_stops_until_it_is_declared(write):
    path, q = write("9,-99,1\n1,0,1\n0,0,1\n"), np.ones((3, 1))
    with pytest.raises(InputError, match="header=False"):
        read_data(path, q, missing=[9, -99])
    assert read_data(File(path, header=False), q, missing=[9, -99])[0].n == 3
    path = write("Ann,,,\nBo,1,0,1\nCy,0,0,1\n")
    with pytest.raises(InputError, match="title or a person"):
        read_data(path, q, id_column="V1")
    assert read_data(File(path, header=False), q, id_column="V1")[0].persons[0] == "Ann"
    assert read_data(File(path, skip=1), q, id_column="V1")[0].persons[0] == "Bo"


def test_blank_rows_and_people_without_answers(write, q):
    data, _ = read_data(write("id,z,a,8a\nx,1,0,1\n,,,\ny,,,\n,,,\n"), q, id_column="id")
    assert (data.persons.tolist(), data.n) == (["x", "y"], 1)
    data, _ = read_data(write("z,a,8a\n,,\n1,0,1\n,,\n0,0,1\nNA,NA,NA\n"), q)
    assert (len(data.persons), data.n) == (5, 2)
    with pytest.warns(InputWarning, match=r"blank rows \(2\)"):
        data, _ = read_data(write("z,a,8a\n1,0,1\n,,\n0,0,1\n,,\n,,\n"), q)
    assert (len(data.persons), data.n) == (3, 2)


def test_a_single_item(write):
    for text in ("x\n1\n0\n", "1\n0\n"):
        assert read_data(write(text), write("item,add\nx,1\n", "q.csv"))[0].n == 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("z,a,8a\n", "empty"),
        ("z,a,8a\n1,0,1\n\n1,0\n0,0,1\n", "Line 4 has 2 cells"),
        ("1 0\n1 0 1\n0 0 1\n", "Line 1 has 2 cells"),
        ("Wave one\n1 0 1\n0 0 1\n", "does not name: 'Wave', 'one'"),
        ("z,a,8a,x,y\n1,0,1\n0,0,1\n", "header has 5 cells"),
        ('z,a,8a,note\n1,0,1,"oh\n1,1,1,\n0,0,1,no"\n1,1,1,\n', "quotation mark before 'oh'"),
        ("z,a,8a\n1,0,1\n1,1,1\n1,1,0\n3,2,2\n", "totals"),
        ("z,a,8a\npts,pts,pts\n1,0,1\n1,1,1\n", "row holds labels"),
        ("z,a,8a\n1,0,1\n1,#REF!,1\n", "'#REF!' in row 2, item 'a'"),
        ("z,a,8a,a\n1,0,1,1\n", "'a' is repeated"),
        ("z,A,8a,a_\n1,0,1,1\n", "differ only by letter case"),
        ("1011\n0111\n0110\n", "4 answers run together"),
        (bytes(range(256)) * 4, "not text"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(content, message, write, q):
    with pytest.raises(InputError, match=message):
        read_data(write(content), q)


def test_absent_and_oversized_files(tmp_path, q):
    with pytest.raises(InputError, match="No such file"):
        read_data(tmp_path / "absent.csv", q)
    with pytest.raises(InputError, match="directory"):
        read_data(tmp_path, q)
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 500 MB"):
        read_data(tmp_path / "huge.csv", q)


def test_weights_with_commas(write, q):
    text = "z;a;8a;w\n1;0;1;{}\n0;0;1;{}\n"
    data, _ = read_data(write(text.format("1,5", "0,5")), q, sampling_weights="w")
    assert data.sampling_weights.tolist() == [1.5, 0.5]
    with pytest.raises(InputError, match="decimals or thousands"):
        read_data(write(text.format("1,500", "20")), q, sampling_weights="w")


@pytest.mark.parametrize(
    ("label", "message"), [("NA", "no label in row 2"), ("Girl", "letter case")]
)
def test_slips_in_group_labels(label, message, write, q):
    with pytest.raises(InputError, match=message):
        read_data(write(f"z,a,8a,g\n1,0,1,girl\n0,0,1,{label}\n"), q, groups="g")


def test_our_own_files_read_back_with_the_same_names(write):
    names = ["=1+1", "+a", "-b", "@c", "'=d", "'e", 'say "f", <b>', "00592", "NA", "two\nlines"]
    q = pd.DataFrame(1, pd.Index(names, name="item"), ["=skill"])
    answers = cdmref.simulate(q, 10).responses.set_axis(pd.Index(names, name="id"))
    q_file = write(spreadsheet_text(q), "q.csv")
    data, checked = read_data(write(spreadsheet_text(answers)), q_file, id_column="id")
    assert (list(checked.items), checked.attributes) == (names, ("=skill",))
    assert data.persons.tolist() == names
    np.testing.assert_array_equal(data.to_frame(), answers)


def test_other_tables_stay_text(write):
    text = "item,pattern,probability\nE1,00,0.2\n,,\nE1,10,0.5\n,010,1\n"
    assert read_table(write(text), "estimates").to_dict("list") == {
        "item": ["E1", "E1", ""],
        "pattern": ["00", "10", "010"],
        "probability": ["0.2", "0.5", "1"],
    }


def test_a_long_file_with_a_late_accent(write):
    answers = np.random.default_rng(0).integers(0, 2, (60_000, 12))
    ids = [f"{number:07}" for number in range(len(answers) - 1)] + ["Zoë"]
    text = pd.DataFrame(answers, pd.Index(ids, name="id")).add_prefix("x").to_csv()
    data, _ = read_data(write(text), np.ones((12, 1)), id_column="id")
    assert data.persons.tolist() == ids
    np.testing.assert_array_equal(data.to_frame(), answers)

"""Parts of a table: chosen columns, one person, a short form, one sitting."""

import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import cdmref
from cdmref import File, InputError, InputWarning
from cdmref.data.loading import read_data

pytestmark = pytest.mark.filterwarnings("error::cdmref.errors.InputWarning")

RESPONSES, Q = cdmref.example("ecpe")
RESPONSES = RESPONSES[:300]
LONG_FORM = {"id_column": "id", "item_column": "item", "answer_column": "value"}


@pytest.fixture(scope="module")
def fit():
    return cdmref.fit(RESPONSES, Q, model="DINA", method="BMM", starts=1)


def test_a_spare_column_without_a_header(write, check):
    path = write("x 7 1 0 1 a\ny 4 0 . 0 b\nz 5 1 1 . a\nw 4 . 0 1 b\n")
    with pytest.raises(InputError, match=r"drop=\[.*--read drop="):
        check(path, id_column="V1", groups="V6")
    for file in (File(path, drop="V2"), File(path, columns="V3:V5")):
        assert check(file, id_column="V1", groups="V6").groups.tolist() == list("abab")
    with pytest.raises(InputError, match="no column 'V9'"):
        check(File(path, drop="V9"))


def test_a_file_gives_its_table(write):
    path = write("Title\nid,item,x,y\n007,1.1,1,0.5\n\n8,1.10,,2\n")
    expected = {"id": ["007", "8"], "item": ["1.1", "1.10"], "x": [1, np.nan], "y": [0.5, 2]}
    pd.testing.assert_frame_equal(
        File(path).read(), pd.DataFrame(expected), check_column_type=False
    )
    assert File(path, columns=["id", "x"]).read().columns.tolist() == ["id", "x"]


def test_one_person(fit):
    person, expected = RESPONSES.iloc[7], fit.mastery()[7:8]
    assert fit.mastery(person).index.tolist() == [7]
    for source in (person, person[::-1], person.to_dict(), person.tolist(), person.to_numpy()):
        np.testing.assert_allclose(fit.mastery(source), expected)
    named = fit.mastery({"who": "Ann", **person.to_dict()}, id_column="who")
    assert named.index.tolist() == ["Ann"]


def test_a_short_form(fit, write):
    short = RESPONSES.iloc[:5, 20:3:-1]
    expected = fit.mastery(short.reindex(columns=RESPONSES.columns))
    long = short.rename_axis("id").reset_index().melt("id", var_name="item")
    np.testing.assert_allclose(fit.mastery(short), expected)
    np.testing.assert_allclose(fit.mastery(write(short.to_csv(index=False))), expected)
    np.testing.assert_allclose(fit.mastery(long, **LONG_FORM), expected)
    np.testing.assert_allclose(fit.mastery(short.iloc[0].to_dict()), expected[:1])
    with pytest.warns(InputWarning, match="'age'"):
        np.testing.assert_allclose(fit.mastery(short.assign(age=30)), expected)


@pytest.mark.parametrize(("name", "cell"), [("EE1", 1), ("first", 0), ("E1x", 2)])
def test_a_misspelt_item_is_not_unanswered(name, cell, fit):
    with pytest.raises(InputError, match=f"column '{name}' could be one of them"):
        fit.classify(RESPONSES.drop(columns="E1").assign(**{name: cell}))


def test_fitting_and_loading_need_every_item(fit, tmp_path):
    fit.save(tmp_path / "fit.json")
    for call in (
        lambda: cdmref.fit(RESPONSES.drop(columns="E1"), Q, method="BMM"),
        lambda: cdmref.load(tmp_path / "fit.json", RESPONSES.drop(columns="E1")),
        lambda: fit.mastery(RESPONSES.add_prefix("post_")),
    ):
        with pytest.raises(InputError, match="no column for item 'E1'"):
            call()


@pytest.fixture
def long():
    return RESPONSES[:20].rename_axis("id").reset_index().melt("id", var_name="item")


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("wave", "one", "two"),
        ("TestOccasion", 1, 2),
        ("time", 0, 1),
        ("x", 1, 2),
        ("V4", 1, 2),
        ("timestamp", 1_756_893_600, 1_775_035_800),
        ("x", "autumn", "spring"),
        ("x", "Pretest", "Posttest"),
        ("x", "T1", "T2"),
        ("x", 2024, 2025),
        ("x", "03/09/2025", "01/04/2026"),
        ("x", pd.Timestamp("2025-09-03 10:00"), pd.Timestamp("2026-04-01 09:30")),
    ],
)
def test_sittings_are_not_pooled(name, first, second, long, write):
    table = long.assign(**{name: [first] * 280 + [second] * 280})
    path = write(table.to_csv(index=False))
    for source, groups in [(table, None), (path, None), (path, name)]:
        with pytest.raises(InputError, match=f"column '{name}' shows .* several times"):
            read_data(source, Q, groups=groups, **LONG_FORM)
    assert read_data(File(path, drop=name), Q, **LONG_FORM)[0].n == 20


def test_repeated_items_name_the_column_that_tells_them_apart(long):
    table = pd.concat([long.assign(go="a"), long.assign(go="b")]).assign(line=range(1120))
    with pytest.raises(InputError, match="column 'go' tells the answers apart"):
        read_data(table, Q, **LONG_FORM)
    table["id"] = table["id"].astype("str") + table["go"]
    assert read_data(table.drop(columns="line"), Q, groups="go", **LONG_FORM)[0].n == 40


def test_other_columns_are_no_sittings(long):
    table = long.assign(
        section=["grammar"] * 280 + ["words"] * 280,
        time=np.random.default_rng(0).integers(3, 20, 560),
        at=pd.date_range("2025-09-03 10:00", periods=560, freq="s").where(long["value"] == 1),
        wave=long["id"] % 2,
    )
    with pytest.warns(InputWarning, match="'section', 'time', 'at', 'wave'"):
        np.testing.assert_array_equal(
            read_data(table, Q, **LONG_FORM)[0].to_frame(), RESPONSES[:20]
        )


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("part", np.repeat([1, 2], 280)),
        ("block", np.repeat([1, 2], 280)),
        ("response_time", np.arange(560) // 20 % 3 + 1),
        ("rt", np.arange(560) // 20 % 3 + 1),
        ("at", pd.date_range("2025-09-03 23:55", periods=560, freq="s")),
        ("timestamp", 1_756_943_700 + np.arange(560)),
    ],
)
def test_parts_durations_and_midnight_divide_no_sitting(name, values, long, write):
    table = long.assign(**{name: values})
    for source in (table, write(table.to_csv(index=False))):
        with pytest.warns(InputWarning, match=f"'{name}'.* count as one sitting"):
            data, _ = read_data(source, Q, **LONG_FORM)
        np.testing.assert_array_equal(data.to_frame(), RESPONSES[:20])


def workbook(path, rows, stored=""):
    """A workbook whose formulas hold the stored value, as its XML writes it."""
    book = openpyxl.Workbook()
    book.active.title = "notes"
    sheet = book.create_sheet("scores")
    for row in rows:
        sheet.append(row)
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, re.sub(r"</f><v ?(/>|></v>)", f"</f><v>{stored}</v>", text))
    return path


def people(formula, total="=SUM(B2:D2)"):
    rows = [["x", 1, 0, formula], ["y", 0, None, 0], ["z", 1, 1, None], ["w", None, 0, formula]]
    return [[], ["id", "z", "a", "8a", "total"], *([*row, total] for row in rows)]


@pytest.mark.parametrize("stored", ["", "0"])
def test_formulas_without_values_are_refused_where_they_are_used(stored, tmp_path, check):
    path = workbook(tmp_path / "book.xlsx", people("=1*1"), stored)
    with pytest.raises(InputError, match="formulas without stored values, in column '8a'"):
        check(path, id_column="id")
    path = workbook(path, people(1), stored)
    check(File(path, drop="total"), id_column="id")
    with pytest.raises(InputError, match="formulas without stored values, in column 'total'"):
        check(path, id_column="id", groups="total")
    with pytest.raises(InputError, match="Q-matrix has formulas without stored values"):
        cdmref.check_q(workbook(path, [["item", "a", "b"], ["x", 1, "=1"], ["y", None, 1]], stored))


def test_stored_values_of_formulas_are_read(tmp_path, check):
    path = workbook(tmp_path / "book.xlsx", people("=1*1"), stored="1")
    check(File(path, drop="total"), id_column="id")


def test_an_open_document_formula_without_a_value(tmp_path, q):
    def cell(value):
        if value == "=":
            return '<table:table-cell table:formula="of:=1*1"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    rows = "".join(
        f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in ("101", "0=1")
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table")
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="one">{rows}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    with pytest.raises(InputError, match="formulas without stored values"):
        read_data(tmp_path / "book.ods", q)


def test_an_unknown_encoding_gives_one_message(write, check):
    path = write("z,a,8a,room\n1,0,1,5　組\n0,,0,5\n1,1,,5\n,0,1,5\n".encode("shift_jis"))
    with pytest.raises(InputError, match="name its encoding"):
        check(path)
    check(File(path, encoding="shift_jis", drop="room"))

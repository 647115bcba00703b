"""Workbooks, statistics programs' files, and tables in memory."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

from cdmref import File, InputError
from cdmref.data.loading import read_data
from cdmref.data.qmatrix import read_q

pytestmark = pytest.mark.filterwarnings("error::cdmref.errors.InputWarning")

FROM_R = Path(__file__).parent / "files"
IDS = ["00592", "00017", "José", "A4"]
ANSWERS = {"z": [1, 0, 1, None], "a": [0, None, 1, 0], "8a": [1, 0, None, 1]}
UNNAMED_Q = [[1, 0], [0, 1], [1, 1]]


def workbook(path, **sheets):
    book = openpyxl.Workbook()  # its own first sheet stays empty
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_sheet_with_a_title_margins_and_blank_rows(tmp_path, check):
    people = [[None, *row] for row in zip(IDS, *ANSWERS.values(), strict=True)]
    people[0][2] = True
    rows = [[], [None, "Fractions"], [], [None, "id", *ANSWERS], *people[:2], [], *people[2:]]
    path = workbook(tmp_path / "book.XLSX", scores=rows)
    assert check(path, id_column="id").persons.tolist() == IDS
    check(File(path, skip=3, header=True), id_column="id")


def test_one_of_several_sheets_must_be_chosen(tmp_path, check):
    scores = [[1, 2, 3], *zip(*ANSWERS.values(), strict=True)]
    path = workbook(
        tmp_path / "book.xlsx", scores=scores, Q=[["item", "x"], [3, 1], [1, 1], [2, 1]]
    )
    with pytest.raises(InputError, match=r"several sheets: 'scores', 'Q'.*table='scores'"):
        check(path)
    with pytest.raises(InputError, match="no sheet 'other'"):
        check(File(path, table="other"))
    data, _ = read_data(File(path, table="scores"), File(path, table="Q"))
    assert data.to_frame().iloc[0].to_dict() == {"3": 1, "1": 1, "2": 0}


def test_an_error_in_a_sheet_is_not_a_missing_answer(tmp_path, q):
    path = workbook(tmp_path / "book.xlsx", scores=[list(ANSWERS), [1, 0, 1], [1, "#REF!", 0]])
    with pytest.raises(InputError, match="'#REF!' in row 2"):
        read_data(path, q)


def test_spss_user_missing_codes_labels_and_padded_ids(tmp_path, check):
    table = pd.DataFrame(ANSWERS).fillna({"z": 9, "a": -99}).add_prefix("i")
    pyreadstat.write_sav(
        table.assign(id=[592.0, 17, 3, 4], school=[1.0, 2, 1, 2]),
        tmp_path / "data.sav",
        missing_ranges={"iz": [9], "ia": [{"lo": -100, "hi": -90}]},
        variable_value_labels={"iz": {0: "wrong", 1: "right", 9: "skipped"}},
        variable_format={"id": "N5"},
    )
    data = check(tmp_path / "data.sav", UNNAMED_Q, id_column="ID", groups="school")
    assert data.persons.tolist() == ["00592", "00017", "00003", "00004"]
    assert data.group_labels == (1, 2)


def test_stata_extended_missing_values(tmp_path, check):
    table = pd.DataFrame(ANSWERS).add_prefix("i").assign(iz=[1, 0, 1, "a"], id=[592.0, 17, 3, 4])
    pyreadstat.write_dta(table, tmp_path / "data.dta", missing_user_values={"iz": ["a"]})
    data = check(tmp_path / "data.dta", UNNAMED_Q, id_column="id")
    assert list(map(str, data.persons)) == ["592", "17", "3", "4"]


def test_r_factors_give_their_labels(check):
    data = check(FROM_R / "tibble.rds", id_column="id", groups="school")
    assert (data.persons.tolist(), data.groups.tolist()) == (IDS, ["b", "a", "b", "a"])


def test_r_lists_and_matrices(check):
    path = FROM_R / "several.rda"
    with pytest.raises(InputError, match=r"'test\$data', 'test\$q', 'bare', 'named'"):
        check(path)
    q = read_q(File(path, table="test$q"))
    assert (q.items, q.attributes) == (("z", "a", "8a"), ("add", "take away"))
    assert q.values.tolist() == UNNAMED_Q
    check(File(path, table="bare"))
    assert check(File(path, table="named"), UNNAMED_Q).items == q.items
    check(File(path, table="test$data"), id_column="id", groups="school")


def test_repeated_names_in_r_are_not_merged():
    with pytest.raises(InputError, match="'z' is repeated"):
        read_data(FROM_R / "twice.rds", [[1]])


def test_parquet(tmp_path, check):
    pd.DataFrame(ANSWERS, IDS, dtype="Int8").to_parquet(tmp_path / "data.parquet")
    assert check(tmp_path / "data.parquet").persons.tolist() == IDS


@pytest.mark.parametrize("extension", ["xlsx", "xls", "sav", "dta", "rds", "rda", "parquet"])
def test_a_damaged_file_is_refused(extension, write, q):
    with pytest.raises(InputError, match="not a sound"):
        read_data(write("z,a,8a\n1,0,1\n", f"data.{extension}"), q)


def test_an_option_of_another_format_is_refused(q):
    with pytest.raises(InputError, match="table does not apply to text"):
        read_q(File(q, table="Q"))


def masked(dtype):
    values = pd.DataFrame(ANSWERS).to_numpy()
    return np.ma.array(np.nan_to_num(values, nan=1).astype(dtype), mask=np.isnan(values))


IN_MEMORY = {
    "nullable": lambda: pd.DataFrame(ANSWERS, dtype="Int64"),
    "logical": lambda: pd.DataFrame(ANSWERS, dtype="boolean"),
    "categorical": lambda: pd.DataFrame(ANSWERS).astype(pd.CategoricalDtype([1, 0])),
    "text": lambda: pd.DataFrame(ANSWERS).astype("str"),
    "polars": lambda: pl.DataFrame(ANSWERS).select("8a", "z", "a"),
    "polars logical": lambda: pl.DataFrame(ANSWERS).cast(pl.Boolean),
    "polars lazy": lambda: pl.LazyFrame(ANSWERS),
    "lists": lambda: list(zip(*ANSWERS.values(), strict=True)),
    "records": lambda: pd.DataFrame(ANSWERS).iloc[:, ::-1].to_records(index=False),
    "masked integers": lambda: masked(int),
    "masked floats": lambda: masked(float),
    "masked logical": lambda: masked(bool),
}


@pytest.mark.parametrize("make", IN_MEMORY.values(), ids=IN_MEMORY)
def test_tables_in_memory(make, check):
    check(make())


@pytest.mark.parametrize("kind", ["nullable", "logical", "categorical", "text"])
def test_long_tables_are_coded_like_short_ones(kind, q):
    table = IN_MEMORY[kind]()
    data, _ = read_data(table.iloc[np.arange(12_000) % 4], q)
    np.testing.assert_array_equal(data.to_frame()[-4:], pd.DataFrame(ANSWERS))


def test_polars_ids_groups_and_q(check):
    school = pl.Series(["b", "a", "b", "a"], dtype=pl.Categorical)
    q = pl.DataFrame({"item": list(ANSWERS), "add": [1, 0, 1], "take away": [0, 1, 1]})
    table = pl.DataFrame({"id": IDS, "school": school, **ANSWERS})
    data = check(table, q, id_column="id", groups="school", frequencies=pl.Series([1, 2, 3, 4]))
    assert (data.persons.tolist(), data.groups.tolist(), data.n) == (IDS, school.to_list(), 10)


def test_the_callers_arrays_are_untouched(check):
    values = masked(float)
    check(values)
    assert not np.isnan(values.data).any()
    with pytest.raises(InputError, match="frequencies holds 'nan' in row 2"):
        check(values, frequencies=np.ma.array([1, 1, 1, 1], mask=[0, 1, 0, 0]))


def test_libraries_are_imported_only_when_needed():
    code = (
        "import sys, cdmref, cdmref.io.reading as reading; reading.read_table([[1]], 'table');"
        "print(*(name for name in sys.argv[1:] if name in sys.modules))"
    )
    libraries = [
        "chardet",
        "clevercsv",
        "python_calamine",
        "pyreadstat",
        "rdata",
        "polars",
        "matplotlib",
    ]
    run = subprocess.run([sys.executable, "-c", code, *libraries], capture_output=True, check=True)
    assert run.stdout.split() == []

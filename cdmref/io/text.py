"""Delimited text: CSV, TSV and the blank-separated files of Mplus and R.

chardet finds the encoding, CleverCSV the separator, and Arrow parses. Every cell stays text, as a
small code into the distinct texts of the file.
"""

import csv
import io
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cdmref.arrays import Flags
from cdmref.errors import InputError, warn_of_input
from cdmref.io.file import FileOptions, advice
from cdmref.io.header import Header, find_header
from cdmref.io.names import FORMULA_START

_SEPARATORS = [",", ";", "\t", "|", " "]
# A few names among many digits are too little to tell code pages apart: offered more of them, the
# detector takes German for Chinese. So only the commonest is offered, and its use is announced.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_NAME_ENCODING = f"Save it as UTF-8, or name its encoding, as in {advice('encoding', 'gbk')}."
_SAMPLE_BYTES, _SAMPLE_LINES = 50_000, 20
_ROWS_JUDGED = 20
_MOST_CATEGORIES = 100  # a column with more distinct cells holds IDs or weights


def read_text(content: bytes, file: FileOptions) -> tuple[pd.DataFrame, Flags]:
    """The table in a text file, and which of its rows are blank."""
    content = _as_utf8(content, file).split(b"\n", file.skip)[-1]
    separator = file.separator or _separator(content)
    if separator == " ":
        content = _single_blanks(content)
    return parse(content, separator, file)


def parse(content: bytes, separator: str, file: FileOptions) -> tuple[pd.DataFrame, Flags]:
    """The table in UTF-8 text whose separator is known, and which of its rows are blank."""
    top = list(islice(_filled_rows(content, separator), _ROWS_JUDGED))
    if not top:
        return pd.DataFrame(), np.zeros(0, bool)
    header = find_header([row for row, _ in top], file.header)
    start = top[header.first_data_row - 1][1] if header.first_data_row else 0
    if header.first_data_row == len(top) < _ROWS_JUDGED:
        return pd.DataFrame(), np.zeros(0, bool)
    cells = _cells(content, start, separator, header.width, file.skip)
    return _frame(cells, header, separator)


def _as_utf8(content: bytes, file: FileOptions) -> bytes:
    encoding = file.encoding or _encoding(content, file)
    try:
        text = io.TextIOWrapper(io.BytesIO(content), encoding).read()
    except (UnicodeError, LookupError) as error:
        raise InputError(f"Its encoding is not {encoding} ({error}). {_NAME_ENCODING}") from error
    return text.removeprefix("\ufeff").encode()


def _encoding(content: bytes, file: FileOptions) -> str:
    import chardet

    encoding = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS, no_match_encoding=None
    )["encoding"]
    if encoding is None:
        raise InputError(
            f"It is not text in Unicode or Windows-1252. {_NAME_ENCODING} If it is a workbook or "
            "a statistics program's file, give it that format's extension."
        )
    if not encoding.lower().startswith(("ascii", "utf")):
        warn_of_input(
            f"{file.path} is not Unicode, and was read as {encoding}. Do names look wrong? "
            + _NAME_ENCODING
        )
    return encoding


def _separator(content: bytes) -> str:
    import clevercsv

    lines = content[:_SAMPLE_BYTES].decode(errors="ignore").strip().split("\n")[:_SAMPLE_LINES]
    sample = "\n".join(lines).replace("'", "")  # an apostrophe never quotes a cell here
    dialect = clevercsv.Detector().detect(sample, delimiters=_SEPARATORS)
    if dialect is None:
        raise InputError(f"Its separator is unclear. Use {advice('separator', ';')}.")
    return dialect.delimiter or ","  # a single column has none


def _single_blanks(content: bytes) -> bytes:
    content = content.replace(b"\t", b" ")
    while b"  " in content:
        content = content.replace(b"  ", b" ")
    return content.replace(b"\n ", b"\n").replace(b" \n", b"\n").strip(b" ")


def _filled_rows(content: bytes, separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row that is not blank, and where it ends."""
    stream = io.BytesIO(content)
    for row in csv.reader(map(bytes.decode, stream), delimiter=separator):
        if any(cells := [cell.strip() for cell in row]):
            yield cells, stream.tell()


def _cells(content: bytes, start: int, separator: str, width: int, skipped: int) -> list[Any]:
    """The columns from ``start`` on, as Arrow dictionary arrays."""
    ragged = []

    def judge(row: Any) -> str:
        if not row.text.replace(separator, "").strip():
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(number) for number in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(content)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=judge
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.dictionary(pa.int32(), pa.string()))
            ),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise InputError(f"A quotation mark is probably never closed ({error}).") from error
        row = ragged[0]
        place = (b"\n" + content + b"\n").find(b"\n" + row.text.encode() + b"\n", start)
        line = skipped + content.count(b"\n", 0, place) + 1
        raise InputError(
            f"Line {line} has {row.actual_columns} cells where the others have {width}: "
            f"{row.text[:60]!r}. Remove a footer; in a row of data, write NA for no answer."
        ) from error
    columns = table.columns
    del table  # so that each column's chunks are freed as soon as they are joined
    return [columns.pop(0).combine_chunks() for _ in names]


def _frame(cells: list[Any], header: Header, separator: str) -> tuple[pd.DataFrame, Flags]:
    # The names and every column's distinct texts are tidied in one go.
    parts = [pa.array(header.names or [], pa.string()), *(column.dictionary for column in cells)]
    ends = np.cumsum([len(part) for part in parts]).tolist()
    texts = _tidy(pa.concat_arrays(parts))
    _refuse_swallowed_rows(texts[ends[0] :], separator, header.width)
    by_column = [texts[first:last] for first, last in pairwise(ends)]
    few = [each.to_pylist() if len(each) <= _MOST_CATEGORIES else None for each in by_column]
    categories = list(dict.fromkeys(text for each in few if each for text in each))
    code_of = {text: code for code, text in enumerate(categories)}
    dtype = pd.CategoricalDtype(pd.Index(categories, dtype=object))
    is_empty = pc.equal(texts, "").to_numpy(zero_copy_only=False)

    columns: list[Any] = []
    used = []
    blank = np.ones(len(cells[0]), bool)
    for number, (column, distinct) in enumerate(zip(cells, few, strict=True)):
        positions, empty = column.indices.to_numpy(), is_empty[ends[number] : ends[number + 1]]
        blank &= empty.any() and empty.take(positions)
        used.append(not empty.all())
        if distinct is None:
            columns.append(pd.array(by_column[number].take(column.indices), dtype="str"))
        else:
            codes = np.array([code_of[text] for text in distinct], np.int32).take(positions)
            columns.append(pd.Categorical.from_codes(codes, dtype=dtype, validate=False))
    names = None if header.names is None else texts[: ends[0]].to_pylist()
    return _labelled(columns, names, used), blank


def _tidy(texts: Any) -> Any:
    trimmed = pc.utf8_trim_whitespace(texts)
    return pc.replace_substring_regex(trimmed, f"^'({FORMULA_START})", r"\1")


def _refuse_swallowed_rows(texts: Any, separator: str, width: int) -> None:
    """After a stray quotation mark, whole rows pass for the text of one cell."""
    for text in texts.filter(pc.match_substring(texts, "\n")).to_pylist():
        first, *others = text.split("\n")
        if any(line.count(separator) == width - 1 for line in others):
            raise InputError(
                f"The quotation mark before {first[:40]!r} is not closed on its line, so the rows "
                "after it would be lost. Close or remove it."
            )


def _labelled(columns: list[Any], names: list[str] | None, used: list[bool]) -> pd.DataFrame:
    """Leave out the margins. A first column without a name names the rows."""
    index = None
    if names is None:
        filled = np.flatnonzero(used)
        kept = list(range(filled[0], filled[-1] + 1))
    else:
        kept = [number for number, name in enumerate(names) if name or used[number]]
        if not names[kept[0]]:
            index = pd.Index(columns[kept.pop(0)]).astype("str")
    table = pd.DataFrame(dict(enumerate(columns[number] for number in kept)), index, copy=False)
    if names is not None:
        headings = [names[number] or f"V{number + 1}" for number in kept]
        table.columns = pd.Index(headings, dtype=object)
    return table

"""Excel and OpenDocument workbooks, read by calamine."""

import csv
import io

import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from cdmref._kernels.layout import Flags
from cdmref.data.file import File, choose_table
from cdmref.data.text import parse


def read_workbook(content: bytes, file: File) -> tuple[pd.DataFrame, Flags]:
    """The table on a sheet, and which of its rows are blank. It is laid out as text would be."""
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    names = [each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    sheet = choose_table(
        {name: each for name, each in sheets.items() if each.height}, file, "sheet"
    )
    # Unless errors are preserved, #REF! comes back as an empty cell: a missing answer.
    rows = sheet.to_python(preserve_errors=True)
    first_row, _ = sheet.start or (0, 0)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        map(_shown, row) for row in rows[max(file.skip - first_row, 0) :]
    )
    return parse(text.getvalue().encode(), ",", file)


def _shown(cell: object) -> object:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return cell.value if isinstance(cell, CellError) else cell

"""Finding a workbook's formulas that were never calculated.

Programs that write workbooks store formulas without their values, or with a zero in their place.
Only a spreadsheet program calculates them, and until then they read as empty or as 0.
"""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

_XLSX_BOOK = "xl/workbook.xml"
_FORMULA = re.compile(rb"[<:]f[ >/]")
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_VALUE_TYPE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}value-type"

type _Place = tuple[int, int]


def uncalculated_cells(content: bytes, sheet: str) -> list[_Place]:
    """Their rows and columns, from 0. The binary formats, .xls and .xlsb, do not tell."""
    if not content.startswith(b"PK"):
        return []
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if _XLSX_BOOK in archive.namelist():
            return _in_xlsx(archive, sheet)
        if "content.xml" in archive.namelist():
            return list(_in_ods(archive.read("content.xml"), sheet))
    return []


def _in_xlsx(archive: zipfile.ZipFile, sheet: str) -> list[_Place]:
    book = ElementTree.fromstring(archive.read(_XLSX_BOOK))
    entry = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == sheet)
    link = next(value for name, value in entry.items() if name.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
    xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if not _FORMULA.search(xml):
        return []
    values = dict(_formula_values(xml))
    calculation = book.find("{*}calcPr")
    is_pending = calculation is not None and calculation.get("fullCalcOnLoad") in ("1", "true")
    if is_pending and set(values.values()) <= {None, "0"}:
        return list(values)
    return [place for place, value in values.items() if value is None]


def _formula_values(xml: bytes) -> Iterator[tuple[_Place, str | None]]:
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if not element.tag.endswith("}row"):
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            column = _column_number(cell.attrib["r"]) if "r" in cell.attrib else column + 1
            if cell.find("{*}f") is not None:
                value = cell.findtext("{*}v")
                yield (row, column), value if cell.get("t") == "str" else value or None
        element.clear()


def _column_number(reference: str) -> int:
    letters = reversed(reference.rstrip("0123456789"))
    return sum((ord(letter) - ord("A") + 1) * 26**place for place, letter in enumerate(letters)) - 1


def _in_ods(xml: bytes, sheet: str) -> Iterator[_Place]:
    if b":formula=" not in xml:
        return
    tables = ElementTree.fromstring(xml).iter(f"{_TABLE}table")
    table = next(each for each in tables if each.get(f"{_TABLE}name") == sheet)
    row = 0
    for cells in table.iter(f"{_TABLE}table-row"):
        column = 0
        for cell in cells:
            # A formula that gives empty text has no type either, but an empty paragraph.
            if (
                f"{_TABLE}formula" in cell.attrib
                and _VALUE_TYPE not in cell.attrib
                and not len(cell)
            ):
                yield row, column
            column += int(cell.get(f"{_TABLE}number-columns-repeated", 1))
        row += int(cells.get(f"{_TABLE}number-rows-repeated", 1))

"""The folder of an analysis."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cdmref.errors import InputError
from cdmref.progress import Progress
from cdmref.report.folders import ResultsFolder
from cdmref.report.page import is_page
from cdmref.tables import spreadsheet_text

MOST_ROWS = 2**23  # of a table that is written; the PVAF of all q-vectors can be longer

_REPORT, _TABLES = "report.html", "tables"


def check(folder: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, a folder in which writing would fail or lose a file."""
    if not folder.parent.is_dir():
        raise InputError(f"Cannot write to {folder}: the folder {folder.parent} does not exist.")
    results = _results(folder)
    if not results.check([_REPORT], inputs):
        results.check([_TABLES])


def write(folder: Path, report: str, tables: Mapping[str, pd.DataFrame], bar: Progress) -> Path:
    """Write the report and the tables, and remove the tables that only an earlier analysis had."""
    texts = {}
    for name, table in tables.items():
        bar.advance(1, f"Writing {name}.csv")
        labelled = any(table.index.names) or not isinstance(table.index, pd.RangeIndex)
        texts[_table(name)] = spreadsheet_text(table, index=labelled)
    _results(folder).write({**texts, _REPORT: report}, tables=list(tables))
    return folder / _REPORT


def _results(folder: Path) -> ResultsFolder:
    def in_version_1(listed: Mapping[str, Any]) -> list[str]:
        report = [_REPORT] if listed and is_page(folder / _REPORT) else []
        return [*map(_table, listed.get("tables", ())), *report]

    return ResultsFolder(folder, "analysis", "an analysis", in_version_1)


def _table(name: str) -> str:
    return f"{_TABLES}/{name}.csv"

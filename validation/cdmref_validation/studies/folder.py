"""The report and the tables in the folder of a study."""

from collections.abc import Iterator
from pathlib import Path

from cdmref.files import write_text, writing
from cdmref.report.folders import ResultsFolder
from cdmref.report.page import check_page, is_page
from cdmref.tables import spreadsheet_text
from cdmref_validation.studies.reproduction import Reproduction, Tables

_REPORT, _STORED_REPORT = "report.html", "stored_report.html"


def check(folder: Path, study: Reproduction) -> None:
    """Refuse, before the run, a folder in which writing would fail or lose a file."""
    _results(folder, study).check([*map(_table, study.last_columns()), _REPORT])


def write(folder: Path, study: Reproduction, tables: Tables) -> Path:
    """Write the tables and the report of a run, and return the report's path."""
    texts = {
        _table(name): spreadsheet_text(table.map(_six_digits), index=False)
        for name, table in tables.items()
    }
    _results(folder, study).write({**texts, _REPORT: study.report(tables)})
    return folder / _REPORT


def write_stored(folder: Path, study: Reproduction, tables: Tables) -> Path:
    """Write the report of the results that come with cdmref, and return its path."""
    report = folder / _STORED_REPORT
    check_page(report)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    write_text(report, study.report(tables))
    return report


def _results(folder: Path, study: Reproduction) -> ResultsFolder:
    def recognised(_: object) -> Iterator[str]:
        """cdmref 0.2.0 left no list, so its files are known by their title and headers."""
        if is_page(folder / _REPORT, study.title):
            yield _REPORT
            for name, columns in study.last_columns().items():
                path, ending = folder / _table(name), ",".join(columns).encode()
                if path.is_file() and path.read_bytes().partition(b"\n")[0].endswith(ending):
                    yield path.name

    return ResultsFolder(folder, "study report", "a study", recognised)


def _table(name: str) -> str:
    return f"{name}.csv"


def _six_digits(cell: object) -> object:
    return float(f"{cell:.6g}") if isinstance(cell, float) else cell

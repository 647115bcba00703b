"""The folder of an analysis. Its list of contents says which files a later one may replace."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from cdmref.errors import InputError
from cdmref.files import write_text
from cdmref.progress import Progress
from cdmref.tables import spreadsheet_text

MOST_ROWS = 2**23  # of a table that is written; the PVAF of all q-vectors can be longer

_FORMAT, _VERSION = "cdmref analysis", 1
_REPORT, _TABLES, _CONTENTS = "report.html", "tables", "contents.json"


def check(folder: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any long work, a folder in which writing would fail or lose a file."""
    if not (folder.is_dir() if folder.exists() else folder.parent.is_dir()):
        raise InputError(f"Cannot write to {folder}: it is a file, or its parent does not exist.")
    own = _earlier_files(folder)
    for name in (_REPORT, _TABLES, _CONTENTS):
        if not own and (folder / name).exists():
            raise InputError(f"{folder / name} is not from an analysis; choose another folder.")
    for path in inputs:
        if any(path.exists() and each.exists() and path.samefile(each) for each in own):
            raise InputError(f"{path} is an input and would be replaced; choose another folder.")


def write(folder: Path, report: str, tables: Mapping[str, pd.DataFrame], bar: Progress) -> Path:
    """Write the report and the tables, and remove the tables that only an earlier analysis had."""
    earlier, paths = _earlier_files(folder), {name: _table(folder, name) for name in tables}
    for path in paths.values():
        if path.exists() and path not in earlier:
            raise InputError(f"{path} is not from an analysis; choose another folder.")
    stale = [path for path in earlier if path.suffix == ".csv" and path not in paths.values()]
    try:
        folder.mkdir(exist_ok=True)
        for path in stale:
            path.unlink(missing_ok=True)
        # The contents come first, so that an interrupted run can be run again.
        contents = {"format": _FORMAT, "version": _VERSION, "tables": list(tables)}
        write_text(folder / _CONTENTS, json.dumps(contents, indent=1) + "\n")
        (folder / _TABLES).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror or error}.") from error
    for name, table in tables.items():
        bar.advance(1, f"Writing {paths[name].name}")
        labelled = any(table.index.names) or not isinstance(table.index, pd.RangeIndex)
        write_text(paths[name], spreadsheet_text(table, index=labelled))
    write_text(folder / _REPORT, report)
    return folder / _REPORT


def _table(folder: Path, name: str) -> Path:
    return folder / _TABLES / f"{name}.csv"


def _earlier_files(folder: Path) -> list[Path]:
    try:
        contents = json.loads((folder / _CONTENTS).read_text(encoding="utf-8"))
        if (contents["format"], contents["version"]) != (_FORMAT, _VERSION):
            return []
        tables = [_table(folder, name) for name in contents["tables"] if name.isidentifier()]
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return []
    return [folder / _REPORT, folder / _CONTENTS, *tables]

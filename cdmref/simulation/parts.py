"""Outcomes as Parquet files, each written whole and holding whole replications."""

import io
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from cdmref.errors import InputError
from cdmref.files import write_files
from cdmref.simulation.replication import Record
from cdmref.simulation.study import Task, Value

_FIXED_COLUMNS = {
    "condition": pa.string(),
    "replication": pa.int64(),
    "analysis": pa.string(),
    "failure": pa.string(),
    "traceback": pa.string(),
    "columns": pa.list_(pa.string()),
}
_VALUE_TYPES = {
    "bool": pa.bool_(),
    "int": pa.int64(),
    "float": pa.float64(),
    "str": pa.string(),
    "none": pa.null(),
}


def list_parts(folder: Path) -> list[Path]:
    """The results files in a folder."""
    return sorted(folder.glob("part-*.parquet"))


def write_part(folder: Path, outcomes: Mapping[Task, list[Record]], mode: int) -> None:
    """Add one file to a folder, with at most these permissions."""
    rows = [_encoded(task, record) for task, records in outcomes.items() for record in records]
    names = dict.fromkeys(name for row in rows for name in row["columns"] or ())
    types = _FIXED_COLUMNS | {name: _VALUE_TYPES[name.rpartition(":")[2]] for name in names}
    table = pa.Table.from_pylist(rows, schema=pa.schema(types))
    content = io.BytesIO()
    pq.write_table(table, content)
    write_files({folder / f"part-{uuid.uuid4().hex}.parquet": content.getvalue()}, mode=mode)


def read_parts(folder: Path) -> dict[Task, list[Record]]:
    """Every stored outcome. One found in two files, after a kill during a merge, counts once."""
    while True:
        paths = list_parts(folder)
        try:
            return {task: records for path in paths for task, records in _read(path).items()}
        except InputError:
            # A run under way may have merged the files since they were listed.
            if set(paths) <= set(list_parts(folder)):
                raise


def _read(path: Path) -> dict[Task, list[Record]]:
    outcomes: dict[Task, list[Record]] = {}
    try:
        with pq.ParquetFile(path) as file:
            rows = file.read(use_threads=False).to_pylist()
        for row in rows:
            task = Task(row["condition"], row["replication"])
            outcomes.setdefault(task, []).append(_decoded(row))
    except (OSError, KeyError, pa.ArrowException) as error:
        raise InputError(
            f"Cannot read {path}: {error}. If it is damaged, delete it and run the study again "
            "to redo its replications."
        ) from error
    return outcomes


def _typed_name(name: str, value: Value) -> str:
    """A column per name and type keeps each value exact, whichever rows share its file."""
    return f"{name}:{'none' if value is None else type(value).__name__}"


def _encoded(task: Task, record: Record) -> dict[str, Any]:
    values = {_typed_name(name, value): value for name, value in (record.values or {}).items()}
    return {
        "condition": task.condition,
        "replication": task.replication,
        "analysis": record.analysis,
        "failure": record.failure,
        "traceback": record.traceback,
        "columns": None if record.values is None else list(values),
        **values,
    }


def _decoded(row: Mapping[str, Any]) -> Record:
    names = row["columns"]
    values = None if names is None else {name.rpartition(":")[0]: row[name] for name in names}
    return Record(row["analysis"], values, row["failure"], row["traceback"])

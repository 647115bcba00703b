"""The one place where files and in-memory tables become DataFrames."""

import os
import pkgutil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref._kernels.layout import Flags
from cdmref.data.file import MEGABYTE, File
from cdmref.errors import InputError
from cdmref.files import PathLike

type Table = PathLike | pd.DataFrame | ArrayLike

MAX_FILE_BYTES = 500 * MEGABYTE
MAX_COMPRESSED_BYTES = 50 * MEGABYTE


class _Format(NamedTuple):
    name: str
    reader: str  # imported only when the format is met
    most_bytes: int
    options: tuple[str, ...] = ()


_TEXT = _Format(
    "text", "text:read_text", MAX_FILE_BYTES, ("header", "skip", "encoding", "separator")
)
_FORMATS = {
    extension: kind
    for extensions, kind in {
        ".xlsx .xlsm .xlsb .xls .ods": _Format(
            "workbook", "workbooks:read_workbook", MAX_COMPRESSED_BYTES, ("table", "header", "skip")
        ),
        ".sav": _Format("SPSS", "typed_files:read_spss", MAX_FILE_BYTES, ("encoding",)),
        ".zsav": _Format("SPSS", "typed_files:read_spss", MAX_COMPRESSED_BYTES, ("encoding",)),
        ".dta": _Format("Stata", "typed_files:read_stata", MAX_FILE_BYTES, ("encoding",)),
        ".rds .rda .rdata": _Format(
            "R", "typed_files:read_r", MAX_COMPRESSED_BYTES, ("table", "encoding")
        ),
        ".parquet .pq": _Format("Parquet", "typed_files:read_parquet", MAX_COMPRESSED_BYTES),
    }.items()
    for extension in extensions.split()
}


class Cells(NamedTuple):
    """A table as it came. From text or a sheet it is all text, and ``blank`` marks empty rows."""

    table: pd.DataFrame
    blank: Flags | None = None

    def filled(self) -> pd.DataFrame:
        """The table without its blank rows."""
        if self.blank is None or not self.blank.any():
            return self.table
        table = self.table[~self.blank]
        counted = isinstance(self.table.index, pd.RangeIndex)
        return table.reset_index(drop=True) if counted else table


def read_table(source: Table, what: str) -> pd.DataFrame:
    """Give a file or an array the form of a DataFrame; ``what`` names it in messages.

    The cells of text files and sheets stay text, an empty one being ``""``.
    """
    cells = read_cells(source, what)
    return cells.table if cells.blank is None else cells.filled().astype("str")


def read_cells(source: Table, what: str) -> Cells:
    """Like ``read_table``, but blank rows are kept and text is left in compact categories."""
    if isinstance(source, pd.DataFrame):
        return Cells(source)
    if isinstance(source, str | os.PathLike):
        return _read_file(source if isinstance(source, File) else File(source), what)
    return Cells(_from_memory(source, what))


def _from_memory(source: Any, what: str) -> pd.DataFrame:
    if hasattr(source, "collect"):  # a lazy Polars frame
        source = source.collect()
    if hasattr(source, "to_pandas") and isinstance(table := source.to_pandas(), pd.DataFrame):
        return table  # from Polars, Arrow or xarray
    try:
        values = np.asanyarray(source)
    except ValueError as error:
        raise InputError(f"The rows of the {what} differ in length.") from error
    if values.ndim != (1 if values.dtype.names else 2):
        raise InputError(
            f"The {what} must be a path, a DataFrame or an array of rows and columns; "
            f"this {type(source).__name__} has {values.ndim} dimensions."
        )
    return pd.DataFrame(values, copy=isinstance(values, np.ma.MaskedArray))


def _read_file(file: File, what: str) -> Cells:
    kind = _FORMATS.get(Path(file).suffix.lower(), _TEXT)
    reader = pkgutil.resolve_name(f"cdmref.data.{kind.reader}")
    failure = f"Cannot read the {what} from {os.fspath(file)}."
    for option, default in vars(File(file.path)).items():
        if option not in kind.options and getattr(file, option) != default:
            raise InputError(f"{failure} The option {option} does not apply to {kind.name} files.")
    try:
        result = reader(file.read(kind.most_bytes), file)
    except InputError as error:
        raise InputError(f"{failure} {error}") from error
    except (ImportError, MemoryError, Warning):
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        reason = getattr(error, "strerror", None) or f"It is not a sound {kind.name} file ({error})"
        raise InputError(f"{failure} {reason}.") from error
    return Cells(result) if isinstance(result, pd.DataFrame) else Cells(*result)

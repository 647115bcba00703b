"""The one place where files and in-memory tables become DataFrames."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref.errors import InputError
from cdmref.files import PathLike

type Table = PathLike | pd.DataFrame | ArrayLike


def read_table(source: Table, what: str) -> pd.DataFrame:
    """Give a file or an array the form of a DataFrame; ``what`` names it in messages."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_csv(Path(source), what)
    try:
        values = np.asanyarray(source)
    except ValueError as error:
        raise InputError(f"The rows of the {what} differ in length.") from error
    if values.ndim != 2:
        raise InputError(
            f"The {what} must be a path, a DataFrame or an array of rows and columns; "
            f"this {type(source).__name__} has {values.ndim} dimensions."
        )
    return pd.DataFrame(values, copy=False)


def labels(index: pd.Index) -> tuple[str, ...] | None:
    """An axis's names as text, or ``None`` where it only counts positions."""
    names = index.tolist()
    return None if names == list(range(len(names))) else tuple(map(str, names))


def _read_csv(path: Path, what: str) -> pd.DataFrame:
    options: dict[str, Any] = {"header": None, "dtype": str, "keep_default_na": False}
    try:
        cells = pd.read_csv(path, encoding="utf-8-sig", **options)
    except OSError as error:
        raise InputError(f"Cannot read the {what} from {path}: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"Cannot read the {what} from {path}: {error}") from error
    return cells.iloc[1:].set_axis(cells.iloc[0].tolist(), axis="columns").reset_index(drop=True)

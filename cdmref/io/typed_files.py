"""Files whose columns have names and types: SPSS, Stata and Parquet."""

import io
import re
from typing import Any

import pandas as pd

from cdmref.io.file import FileOptions
from cdmref.io.names import as_typed

# The display formats that pad a number with zeros: N5 in SPSS, %05.0f in Stata.
_PADDED = re.compile(r"(?:N|%0)([1-9]\d*)(?:\.0[fg]?)?")


def read_spss(content: bytes, file: FileOptions) -> pd.DataFrame:
    """Stored values, not their labels. Values that the file declares missing are missing."""
    import pyreadstat

    return _padded(*pyreadstat.read_sav(io.BytesIO(content), encoding=file.encoding))


def read_stata(content: bytes, file: FileOptions) -> pd.DataFrame:
    """Stored values, not their labels. ``.`` and ``.a`` to ``.z`` are missing."""
    import pyreadstat

    return _padded(*pyreadstat.read_dta(io.BytesIO(content), encoding=file.encoding))


def read_parquet(content: bytes, file: FileOptions) -> pd.DataFrame:
    """With the index that pandas stored, if any."""
    return pd.read_parquet(io.BytesIO(content))


def _padded(table: Any, metadata: Any) -> pd.DataFrame:
    """Show IDs such as 00592 as their program does."""
    for name, display in metadata.original_variable_types.items():
        if (match := _PADDED.fullmatch(display or "")) and int(match[1]) > 1:
            table[name] = as_typed(table[name]).astype("str").str.zfill(int(match[1]))
    return table

"""Files whose columns have names and types: SPSS, Stata, R and Parquet."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cdmref.data.file import File, choose_table
from cdmref.data.names import as_typed, refuse_repeats

# The display formats that pad a number with zeros: N5 in SPSS, %05.0f in Stata.
_PADDED = re.compile(r"(?:N|%0)([1-9]\d*)(?:\.0[fg]?)?")


def read_spss(content: bytes, file: File) -> pd.DataFrame:
    """Stored values, not their labels. Values that the file declares missing are missing."""
    import pyreadstat

    return _padded(*pyreadstat.read_sav(io.BytesIO(content), encoding=file.encoding))


def read_stata(content: bytes, file: File) -> pd.DataFrame:
    """Stored values, not their labels. ``.`` and ``.a`` to ``.z`` are missing."""
    import pyreadstat

    return _padded(*pyreadstat.read_dta(io.BytesIO(content), encoding=file.encoding))


def read_parquet(content: bytes, file: File) -> pd.DataFrame:
    """With the index that pandas stored, if any."""
    return pd.read_parquet(io.BytesIO(content))


def read_r(content: bytes, file: File) -> pd.DataFrame:
    """A data frame or matrix, also from within a list. Factors give their labels; no code runs."""
    import rdata

    classes = {
        **rdata.conversion.DEFAULT_CLASS_MAP,
        "data.frame": _data_frame,
        "integer64": lambda bits, _: np.ma.masked_equal(bits.view(np.int64), -(2**63)),
    }
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of classes such as tibble, which are read as their base
        saved = rdata.conversion.convert(
            rdata.parser.parse_data(content), classes, default_encoding=file.encoding or "utf-8"
        )
    table = choose_table(dict(_tables(saved, "")), file, "object")
    if isinstance(table, np.ndarray):
        return pd.DataFrame(table)
    table = table if isinstance(table, pd.DataFrame) else table.to_pandas()
    numbered = table.index.equals(pd.RangeIndex(1, len(table) + 1))
    return table.reset_index(drop=True) if numbered else table.rename_axis(index=None)


def _padded(table: Any, metadata: Any) -> pd.DataFrame:
    """Show IDs such as 00592 as their program does."""
    for name, display in metadata.original_variable_types.items():
        if (match := _PADDED.fullmatch(display or "")) and int(match[1]) > 1:
            table[name] = as_typed(table[name]).astype("str").str.zfill(int(match[1]))
    return table


def _data_frame(columns: Any, attributes: Mapping[str, Any]) -> pd.DataFrame:
    import rdata

    # The columns arrive in a dict, which has already dropped all but one of the same name.
    refuse_repeats(list(attributes.get("names", ())), "column", "data frame")
    return rdata.conversion.dataframe_constructor(columns, attributes)


def _tables(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if getattr(value, "ndim", None) == 2:
        yield name, value
    elif isinstance(value, Mapping | list):
        members = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
        for key, member in members:
            yield from _tables(member, f"{name}${key}" if name else str(key))

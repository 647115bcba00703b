"""R's files. Only the chosen table is converted, so a workspace may hold functions and fits too."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rdata
from rdata.parser import RObjectType

from cdmref.errors import InputError
from cdmref.io.file import FileOptions, choose_table
from cdmref.io.names import refuse_repeats

type _Convert = Callable[[Any], Any]

_MATRIX_TYPES = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)


class _Constructors(dict[str, Any]):
    """For every class, so that a tibble, say, is read as its base without a warning."""

    def get(self, name: str, default: Any = None) -> Any:
        return _construct


def read_r(content: bytes, file: FileOptions) -> pd.DataFrame:
    """A data frame or matrix, also from within a list. Factors give their labels; no code runs."""
    try:
        saved = rdata.parser.parse_data(content, extension=Path(file).suffix.lower()).object
    except (NotImplementedError, ValueError) as error:
        raise InputError(
            f"It is not a sound R file, or holds an object that only R can read ({error}). Save "
            "the table by itself, with saveRDS."
        ) from error
    convert = rdata.conversion.SimpleConverter(
        _Constructors(), default_encoding=file.encoding or "utf-8"
    ).convert
    chosen = choose_table(dict(_tables(saved, "", convert)), file, "object")
    if chosen.info.type is RObjectType.VEC:
        table = convert(chosen)
        numbered = table.index.equals(pd.RangeIndex(1, len(table) + 1))
        return table.reset_index(drop=True) if numbered else table
    attributes = convert(chosen.attributes)
    cells = convert(replace(chosen, attributes=None))
    names = attributes.get("dimnames") or (None, None)
    rows, columns = names.values() if isinstance(names, Mapping) else names
    return pd.DataFrame(cells.reshape(attributes["dim"], order="F"), rows, columns)


def _tables(value: Any, name: str, convert: _Convert) -> Iterator[tuple[str, Any]]:
    kind, attributes = value.info.type, dict(_pairs(value.attributes, convert))
    members: list[tuple[Any, Any]] = []
    if kind in _MATRIX_TYPES and "dim" in attributes and len(convert(attributes["dim"])) == 2:
        yield name, value
    elif kind is RObjectType.LIST:
        members = list(_pairs(value, convert))
    elif kind is RObjectType.VEC:
        classes = convert(attributes["class"]) if "class" in attributes else ()
        if "data.frame" in classes:
            yield name, value
        else:
            labels = convert(attributes["names"]) if "names" in attributes else count(1)
            members = list(zip(labels, value.value, strict=False))
    for label, member in members:
        yield from _tables(member, f"{name}${label}" if name else str(label), convert)


def _pairs(node: Any, convert: _Convert) -> Iterator[tuple[str, Any]]:
    """The names and values in one of R's linked lists."""
    while node is not None and node.info.type is RObjectType.LIST:
        yield "" if node.tag is None else convert(node.tag), node.value[0]
        node = node.value[1]


def _construct(value: Any, attributes: Mapping[str, Any]) -> Any:
    classes = list(attributes["class"])
    if "data.frame" in classes:
        # The columns arrive in a dict, which has already dropped all but one of the same name.
        refuse_repeats(list(attributes.get("names", ())), "column", "data frame")
        return rdata.conversion.dataframe_constructor(value, attributes)
    if "factor" in classes:
        return rdata.conversion.factor_constructor(value, attributes)
    if "integer64" in classes:
        return np.ma.masked_equal(value.view(np.int64), -(2**63))
    return value

"""Turning the cells of a table into wrong, right and missing."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from cdmref._kernels.layout import MISSING, RIGHT, WRONG, Codes

UNKNOWN = 3
_WORDS = {"": MISSING, "na": MISSING, "nan": MISSING, ".": MISSING, "true": RIGHT, "false": WRONG}


def encode(table: pd.DataFrame, missing: Collection[object] = ()) -> Codes:
    """Code each cell, column by row. A value that is not understood becomes ``UNKNOWN``."""
    declared = {_meaning(code) for code in missing}
    values = table.to_numpy().T
    if values.dtype.kind in "biuf":
        codes = np.ascontiguousarray(values == 1).view(np.uint8)
        other = values != codes
        if other.any():
            rest = values[other]
            absent = np.isnan(rest)
            if declared:
                absent |= np.isin(rest, [code for code in declared if isinstance(code, float)])
            codes[other] = np.where(absent, np.uint8(MISSING), np.uint8(UNKNOWN))
        return codes
    positions, distinct = pd.factorize(values.ravel())  # an empty cell's position is -1
    meanings = [_code(_meaning(value), declared) for value in distinct]
    return np.array([*meanings, MISSING], np.uint8)[positions].reshape(values.shape)


def is_answer(value: object) -> bool:
    """Whether a value is read as wrong or right."""
    return _code(_meaning(value), ()) in (WRONG, RIGHT)


def _meaning(value: object) -> float | str:
    text = str(value).strip().casefold()
    try:
        return text if text in _WORDS else float(text)
    except ValueError:
        return text


def _code(meaning: float | str, declared: Collection[float | str]) -> int:
    if meaning in declared:
        return MISSING
    if isinstance(meaning, str):
        return _WORDS.get(meaning, UNKNOWN)
    return int(meaning) if meaning in (0, 1) else UNKNOWN

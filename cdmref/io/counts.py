"""A whole number for items or attributes, such as their highest scores or their levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cdmref.errors import InputError, listing, whole_number
from cdmref.io.names import labels, locate

type CountSource = int | Mapping[Any, int] | Sequence[int] | np.ndarray | pd.Series | None
type Counts = int | tuple[int | None, ...] | dict[str, int] | None  # for all, in order, or by name

MOST_CATEGORIES = 20
MOST_LEVELS = 10  # a profile has one digit for each attribute
_RANGES = {"max_score": (1, MOST_CATEGORIES - 1), "levels": (2, MOST_LEVELS)}


def read_counts(option: str, given: CountSource) -> Counts:
    """Check ``max_score`` or ``levels``. An empty cell declares nothing."""
    if isinstance(given, pd.Series) and labels(given.index) is None:
        given = given.tolist()
    if isinstance(given, Mapping | pd.Series):
        named = {str(name): count(option, value, repr(str(name))) for name, value in given.items()}
        return {name: value for name, value in named.items() if value is not None}
    if pd.api.types.is_list_like(given, allow_sets=False):
        values: Any = given
        return tuple(count(option, value, f"number {at}") for at, value in enumerate(values, 1))
    return count(option, given)


def count(option: str, value: Any, owner: str = "") -> int | None:
    """One of them."""
    (least, most), what = _RANGES[option], f"{option} of {owner}" if owner else option
    if value is None or (owner and pd.isna(value) is True):
        return None
    if (number := whole_number(what, value, least)) > most:
        raise InputError(f"{what} is {number}, and the limit is {most}.")
    return number


def greatest(counts: Counts, default: int) -> int:
    """The largest that was declared."""
    if isinstance(counts, dict):
        counts = tuple(counts.values())
    return max(filter(None, counts if isinstance(counts, tuple) else [counts]), default=default)


def by_name(option: str, given: Counts, names: Sequence[str], kind: str) -> tuple[int | None, ...]:
    """One for each name, or ``None`` where none was declared."""
    if isinstance(given, dict):
        found = locate(list(given), names)
        if unknown := [name for name, at in zip(given, found, strict=True) if at is None]:
            raise InputError(
                f"{option} names the {kind} {listing(unknown)}, which the Q-matrix lacks. It has "
                f"{listing(names)}."
            )
        return tuple(map(dict(zip(found, given.values(), strict=True)).get, range(len(names))))
    if isinstance(given, tuple) and len(given) != len(names):
        raise InputError(
            f"{option} has {len(given)} numbers, but the Q-matrix has {len(names)} {kind}s."
        )
    return given if isinstance(given, tuple) else (given,) * len(names)

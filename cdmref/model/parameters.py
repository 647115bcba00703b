"""One type for true values, starting values and estimates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cdmref.errors import InputError, listing
from cdmref.tables import Display, Result

# Proportions that were printed to three or four decimals do not sum to one exactly.
_ROUNDED_SUM = 0.02


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Parameters(Result):
    """Item probabilities and class proportions.

    Parameters
    ----------
    item_probabilities
        The probability of a right answer: a Series indexed by ``(item, pattern)``, or
        ``{item: {pattern: probability}}``.
    class_proportions
        A Series or mapping indexed by profile.

    With groups of people, either Series may have a leading ``group`` level.

    Examples
    --------
    >>> truth = Parameters({"x": {"0": 0.2, "1": 0.9}}, {"0": 0.4, "1": 0.6})
    >>> float(truth.item_probabilities["x", "1"])
    0.9
    """

    item_probabilities: pd.Series
    class_proportions: pd.Series

    def __init__(
        self,
        item_probabilities: pd.Series | Mapping[str, Mapping[str, float]],
        class_proportions: pd.Series | Mapping[str, float],
    ) -> None:
        items = by_item_and_pattern(item_probabilities, "item_probabilities")
        classes = _probabilities(class_proportions, "class_proportions", ["profile"], "proportion")
        grouped = isinstance(classes.index, pd.MultiIndex)
        for total in (
            classes.groupby(level="group").sum() if grouped else [classes.to_numpy().sum()]
        ):
            if abs(total - 1) > _ROUNDED_SUM:
                raise InputError(f"class_proportions sum to {total:.6g}, not to 1.")
        object.__setattr__(self, "item_probabilities", items)
        object.__setattr__(self, "class_proportions", classes)

    def to_frame(self) -> pd.DataFrame:
        """A tidy table of ``item``, ``pattern`` and ``probability``; a class has no item."""
        classes = self.class_proportions.reset_index(name="probability")
        classes = classes.rename(columns={"profile": "pattern"})
        rows = [self.item_probabilities.reset_index(), classes.assign(item="")]
        return pd.concat(rows, ignore_index=True)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Parameters)
            and self.item_probabilities.equals(other.item_probabilities)
            and self.class_proportions.equals(other.class_proportions)
        )

    def __repr__(self) -> str:
        return (
            f"<Parameters: {len(self.item_probabilities)} item probabilities, "
            f"{len(self.class_proportions)} class proportions>"
        )

    def summary(self) -> Display:
        """Both tables."""
        items = "Item probabilities", self.item_probabilities.to_frame()
        return Display.of(items, ("Class proportions", self.class_proportions.to_frame()))


def by_item_and_pattern(given: object, what: str) -> pd.Series:
    """Check item probabilities that are given as a Series or a mapping."""
    if isinstance(given, Mapping) and all(isinstance(row, Mapping) for row in given.values()):
        given = {(item, key): p for item, row in given.items() for key, p in row.items()}
    return _probabilities(given, what, ["item", "pattern"], "probability")


def _probabilities(given: object, what: str, levels: list[str], name: str) -> pd.Series:
    series = pd.Series(given) if isinstance(given, Mapping) else given
    if isinstance(series, pd.Series) and series.index.nlevels == len(levels) + 1:
        levels = ["group", *levels]
    if not isinstance(series, pd.Series) or series.index.nlevels != len(levels):
        raise InputError(f"{what} must be a Series or mapping indexed by {', '.join(levels)}.")
    index = series.index if series.index.names == levels else series.index.set_names(levels)
    if not index.is_unique:
        raise InputError(f"{what} gives {listing(index[index.duplicated()])} more than once.")
    numbers = series if series.dtype == float else pd.to_numeric(series, errors="coerce")
    values = numbers.to_numpy(float, na_value=np.nan)
    inside = (values >= 0) & (values <= 1)
    if not inside.all():
        first = int(inside.argmin())
        raise InputError(
            f"{what} holds {str(series.iloc[first])!r} at {index[first]!r}: not in [0, 1]."
        )
    return pd.Series(values, index, name=name, copy=True)

"""Another program's estimates: reading them, and the rounding and clipping that they show."""

from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

import cdmref_oracle as oracle
from cdmref import Parameters
from cdmref.errors import InputError, whole_number
from cdmref.files import PathLike
from cdmref.io.names import locate
from cdmref.io.probabilities import read_probabilities

type Reported = PathLike | pd.DataFrame | Parameters

# With one decimal, estimates cannot be told from starting values; with more than eight, rounding
# is below every limit.
_INFERRED_DECIMALS = range(2, 9)
_CUSTOMARY_CLIPS = (1e-3, 5e-4, 1e-4, 1e-5, 1e-6)
_WIDEST_CLIP = 0.05
_SAME_NUMBER = 1e-13


def read_estimates(source: Reported) -> Parameters:
    """Read a tidy table of ``item``, ``pattern`` and ``probability``. A class has no item."""
    if isinstance(source, Parameters):
        return source
    values = read_probabilities(source, "estimates")
    labels = values.index.to_frame(index=False)
    # A spreadsheet drops leading zeros. An item's pattern of ones shows the length.
    lengths = labels["pattern"].str.len().groupby(labels["item"]).transform("max")
    labels["pattern"] = [p and p.zfill(n) for p, n in zip(labels["pattern"], lengths, strict=True)]
    values, classes = (
        values.set_axis(pd.MultiIndex.from_frame(labels)),
        (labels["item"] == "").to_numpy(),
    )
    if not classes.any():
        raise InputError("The estimates hold no class proportions: rows whose item is empty.")
    return Parameters(values[~classes], values[classes].droplevel(-2))


def spelled_as(reported: Parameters, problem: oracle.Problem) -> Parameters:
    """Give the estimates the problem's labels. R writes ``Item 1`` as ``Item.1``."""
    design, items, classes = problem.design, reported.item_probabilities, reported.class_proportions
    written = items.index.unique("item").astype("str").tolist()
    found = zip(locate(problem.q.index.tolist(), written), problem.q.index, strict=True)
    items = items.rename({written[at]: item for at, item in found if at is not None}, level="item")
    groups = {str(label): label for label in design.group_labels}
    items, classes = (
        each.rename(groups, level="group") if "group" in each.index.names else each
        for each in (items, classes)
    )
    try:
        spelled = design.label(design.read_patterns(items), design.read_classes(classes))
    except ValueError as error:
        raise InputError(f"The estimates do not match the Q-matrix: {error}") from error
    return Parameters(spelled.items, spelled.classes)


@dataclass(frozen=True)
class Coarseness:
    """What a program does to its estimates before anyone sees them."""

    decimals: int | None
    clip: float

    @property
    def rounding_error(self) -> float:
        """The most by which rounding changes a number."""
        return 0.0 if self.decimals is None else 0.5 * 10.0**-self.decimals

    def applied(self, items: pd.Series, classes: pd.Series) -> tuple[pd.Series, pd.Series]:
        """Clip and round. The proportions may then miss a sum of one."""
        items = items.clip(self.clip, 1 - self.clip)
        if self.decimals is None:
            return items, classes
        return items.round(self.decimals), classes.round(self.decimals)

    def __str__(self) -> str:
        parts = [f"rounding to {self.decimals} decimals"] if self.decimals else []
        return " and ".join(parts + [f"clipping at {self.clip:g}"] * bool(self.clip)) or "nothing"


def coarseness_of(given: Parameters, decimals: int | None, clip: float | None) -> Coarseness:
    """Take what the user states, and infer the rest from the numbers."""
    items = given.item_probabilities.to_numpy()
    values = np.concatenate([items, given.class_proportions])
    if decimals is None:
        fits = (np.abs(values.round(n) - values).max() < _SAME_NUMBER for n in _INFERRED_DECIMALS)
        decimals = next((n for n, fit in zip(_INFERRED_DECIMALS, fits, strict=True) if fit), None)
    else:
        decimals = whole_number("decimals", decimals, least=1)
    if clip is None:
        nearest = np.minimum(items, 1 - items).min()
        clip = next((each for each in _CUSTOMARY_CLIPS if abs(nearest - each) < _SAME_NUMBER), 0.0)
    elif not isinstance(clip, Real) or not 0 <= float(clip) <= _WIDEST_CLIP:
        raise InputError(f"clip must be a number from 0 to {_WIDEST_CLIP}, not {clip!r}.")
    return Coarseness(decimals, float(clip))

"""P-values adjusted for the number of tests."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from cdmref.arrays import Floats
from cdmref.errors import choose


def _bonferroni(rising: Floats) -> Floats:
    return rising * len(rising)


def _holm(rising: Floats) -> Floats:
    return np.maximum.accumulate(rising * np.arange(len(rising), 0, -1))


def _benjamini_hochberg(rising: Floats) -> Floats:
    scaled = rising * len(rising) / np.arange(1, len(rising) + 1)
    return np.minimum.accumulate(scaled[::-1])[::-1]


def _benjamini_yekutieli(rising: Floats) -> Floats:
    return _benjamini_hochberg(rising) * (1 / np.arange(1, len(rising) + 1)).sum()


ADJUSTMENTS: dict[str, Callable[[Floats], Floats]] = {
    "holm": _holm,
    "bonferroni": _bonferroni,
    "BH": _benjamini_hochberg,
    "BY": _benjamini_yekutieli,
}


def adjust_p(p: ArrayLike, method: str = "holm") -> Floats:
    """Adjust one family of p-values; NaN stays NaN and does not count as a test.

    ``"holm"`` and ``"bonferroni"`` bound the chance of any false rejection. ``"BH"`` (Benjamini
    and Hochberg, 1995) and ``"BY"`` (Benjamini and Yekutieli, 2001) bound their expected share.

    Examples
    --------
    >>> adjust_p([0.01, np.nan, 0.04, 0.03]).tolist()
    [0.03, nan, 0.06, 0.06]
    """
    adjust, adjusted = choose("adjustment", method, ADJUSTMENTS), np.array(p, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.minimum(adjust(adjusted[order]), 1.0)
    return adjusted

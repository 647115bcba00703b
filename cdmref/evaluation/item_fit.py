"""Which items, and which pairs of items, the model fails to reproduce."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from cdmref._kernels.layout import Floats
from cdmref.errors import choose
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import ProfileCounts, ratio, success_probabilities
from cdmref.evaluation.pairs import Margins, margins
from cdmref.evaluation.result import Result, two_levels
from cdmref.evaluation.stretches import stretches
from cdmref.inference.adjustment import ADJUSTMENTS, adjust_p
from cdmref.inference.refitting import require_fit
from cdmref.parallel import one_blas_thread
from cdmref.progress import Progress
from cdmref.tables import Display, counted

_PAIRS_SHOWN = 10
_LEVEL = 0.05
_MEASURES = ("n", "observed", "expected", "rmsd", "discrimination", "gdi")
_TESTS = ("z", "p", "adjusted_p")
_PAIR_COLUMNS = pd.Index(
    [*_MEASURES[:3], "residual", *_TESTS, "log_odds", *(f"log_odds_{name}" for name in _TESTS)]
)


@dataclass(frozen=True, eq=False, repr=False)
class ItemFit(Result):
    """The result of :func:`cdmref.item_fit`. With groups, both tables lead with ``group``.

    Attributes
    ----------
    items
        By item: the people who answered (``n``); the ``observed`` and ``expected`` shares right;
        ``rmsd``; ``discrimination``, which is P(all attributes) - P(none); ``gdi``, the variance
        of the probability over the population; and ``misfitting_pairs``, the number of its pairs
        with an adjusted p below .05.
    pairs
        By ``(item, other)``: ``n``; the ``observed`` and ``expected`` correlations and their
        ``residual``, with ``z``, ``p`` and ``adjusted_p``; and the residual ``log_odds`` ratio,
        with ``log_odds_z``, ``log_odds_p`` and ``log_odds_adjusted_p``. A pair with an empty cell
        has only ``n`` and ``expected``.
    """

    items: pd.DataFrame
    pairs: pd.DataFrame
    adjustment: str

    def summary(self) -> Display:
        """The items, and the pairs that fit worst."""
        tested = int(self.pairs["z"].count())
        line = (
            f"{(self.pairs['adjusted_p'] < _LEVEL).sum():,} of {counted(tested, 'pair')} misfit "
            f"at the {_LEVEL:.0%} level (adjustment: {self.adjustment})."
        )
        if left_out := len(self.pairs) - tested:
            line += f" {left_out:,} more cannot be tested, for an empty cell."
        shown = worst_pairs(self, _PAIRS_SHOWN)
        return Display.of(
            ("Item fit", self.items.astype({"n": int})),
            ("Item pairs", line),
            *([("The largest residual correlations", shown)] if len(shown) else []),
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """``items`` and ``pairs``."""
        return {"items": self.items, "pairs": self.pairs}


def worst_pairs(result: ItemFit, count: int) -> pd.DataFrame:
    """The tested pairs whose correlations lie furthest from expectation, the furthest first."""
    sizes = pd.Series(np.abs(result.pairs["z"].to_numpy())).dropna()
    return result.pairs.iloc[sizes.nlargest(count).index][
        ["observed", "expected", "z", "adjusted_p"]
    ]


@one_blas_thread()
def item_fit(fit: Fit, adjustment: str = "holm", *, progress: bool | None = None) -> ItemFit:
    """Compare each item, and each pair of items, with what the fit expects.

    A pair's correlation (on Fisher's scale) and log odds ratio are tested as in Chen, de la Torre
    and Zhang (2013), among those who answered both. Expected values are exact, not simulated. The
    tests take the parameters as known, which makes them conservative.

    An item's RMSD is the root mean square, over the profiles of those who answered it, of the
    difference between its fitted probability and the posterior-weighted share right.

    Parameters
    ----------
    fit
        A fit with its responses.
    adjustment
        For the number of pairs: ``"holm"``, ``"bonferroni"``, ``"BH"`` or ``"BY"``.
    progress
        ``None`` shows progress on long work in a terminal or notebook.

    Examples
    --------
    >>> import cdmref
    >>> result = cdmref.item_fit(cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1))
    >>> result.pairs.loc[("E1", "E2"), ["observed", "expected"]].round(3).tolist()
    [0.078, 0.058]
    """
    require_fit(fit)
    choose("adjustment", adjustment, ADJUSTMENTS)
    specification, populations = fit.specification, margins(fit)
    with Progress("Comparing items and pairs", None, progress):
        found = np.concatenate([_pair_tests(own) for own in populations], axis=1)
        correlations, log_odds = found[:5], found[5:]
        p, adjusted_p = _p_values(correlations[-1], adjustment)
        columns = np.array(
            [*correlations, p, adjusted_p, *log_odds, *_p_values(log_odds[-1], adjustment)]
        )
        counts, shape = ProfileCounts(fit), populations[0].success.shape
        measures = [_item_measures(fit, counts, own) for own in stretches(*shape)]

    names, ends = pd.Index(specification.q.items, name="item"), np.array(populations[0].pairs)
    misfits = (adjusted_p < _LEVEL).reshape(len(populations), -1)
    items = dict(zip(_MEASURES, np.dstack(measures).reshape(len(_MEASURES), -1), strict=True))
    items["misfitting_pairs"] = np.concatenate(
        [np.bincount(ends[:, own].ravel(), minlength=len(names)) for own in misfits]
    )
    pair_index = two_levels(["item", "other"], [names, names], ends)
    return ItemFit(
        pd.DataFrame(items, specification.for_each_population(names)),
        pd.DataFrame(
            columns.T,
            specification.for_each_population(pair_index),
            _PAIR_COLUMNS.copy(),
            copy=False,
        ),
        adjustment,
    )


def _pair_tests(own: Margins) -> Floats:
    """n; the observed, expected and residual correlation, and z; the log odds ratio, and its z."""
    observed, expected = own.observed_correlations, own.expected_correlations
    sizes = own.effective_sizes(own.sizes, *own.pairs)
    gaps = np.arctanh(observed) - np.arctanh(np.where(own.usable, expected, np.nan))
    excess = np.where(own.usable, own.observed, np.nan) / own.expected
    log_odds = np.log(excess[0, 0] * excess[1, 1] / (excess[0, 1] * excess[1, 0]))
    z = gaps * np.sqrt(np.maximum(sizes - 3, 0))
    log_odds_z = log_odds * np.sqrt(sizes / (1 / own.expected).sum(axis=(0, 1)))
    return np.array([own.sizes, observed, expected, observed - expected, z, log_odds, log_odds_z])


def _p_values(z: Floats, adjustment: str) -> tuple[Floats, Floats]:
    p = 2 * special.ndtr(-np.abs(z))
    return p, adjust_p(p, adjustment)


def _item_measures(fit: Fit, counts: ProfileCounts, items: slice) -> Floats:
    """Measure x population x item."""
    (right, answered), success = counts.answers(items), success_probabilities(fit, items)
    shares = fit.specification.split(fit.solution.estimates)[2][:, None]
    sizes, means = answered.sum(axis=2), np.vecdot(success, shares)
    squares = ratio((right - success * answered) ** 2, answered, 0.0)
    known = np.where(sizes > 0, 1.0, np.nan)
    return np.array(
        [
            sizes.round(6),  # posteriors sum to one only up to rounding
            right.sum(axis=2) / (sizes * known),
            means * known,
            np.sqrt(squares.sum(axis=2) / (sizes * known)),
            (success[..., -1] - success[..., 0]) * known,
            np.vecdot((success - means[..., None]) ** 2, shares) * known,
        ]
    )

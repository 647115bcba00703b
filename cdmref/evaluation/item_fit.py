"""Which items, and which pairs of items, the model fails to reproduce."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from cdmref.arrays import Floats
from cdmref.errors import choose
from cdmref.estimation.listed import listed
from cdmref.estimation.result import Fit
from cdmref.evaluation.algebra import at_once
from cdmref.evaluation.by_profile import ProfileCounts, ratio, success_probabilities
from cdmref.evaluation.cuts import Cuts
from cdmref.evaluation.judging import is_cheap_to_list
from cdmref.evaluation.pairs import Margins, margins_by_group
from cdmref.evaluation.result import Evaluation, two_levels
from cdmref.evaluation.unlisted.item_fit import DrawnMargins, compare_with_draws
from cdmref.inference.adjustment import ADJUSTMENTS, adjust_p
from cdmref.inference.products import tiles
from cdmref.inference.refitting import require_fit
from cdmref.parallel import one_blas_thread
from cdmref.progress import Progress
from cdmref.tables import Display, counted

_PAIRS_SHOWN = 10
_LEVEL = 0.05
# Multiple tests reach far into the tails, where the normal curve needs this many in every cell.
_ENOUGH_IN_CELL = 50
_NOBODY = 0.5  # people, so that a log odds ratio stays finite
_MEASURES = ("n", "observed", "expected", "rmsd", "discrimination", "gdi")
_TESTS = ("z", "p", "adjusted_p")
_PAIR_COLUMNS = pd.Index(
    [*_MEASURES[:3], "residual", *_TESTS, "log_odds", *(f"log_odds_{name}" for name in _TESTS)]
)


@dataclass(frozen=True, eq=False, repr=False)
class ItemFit(Evaluation):
    """The result of :func:`cdmref.item_fit`. With groups, both tables lead with ``group``.

    Attributes
    ----------
    items
        By item: the people who answered (``n``); their ``observed`` and ``expected`` shares right;
        ``rmsd``; ``discrimination``, which is P(all attributes) - P(none); ``gdi``, the variance
        of the probability over everyone; and ``misfitting_pairs``, the number of its pairs
        with an adjusted p below .05.
    pairs
        By ``(item, other)``: ``n``; the ``observed`` and ``expected`` correlations and their
        ``residual``, with ``z``, ``p`` and ``adjusted_p``; and the residual ``log_odds`` ratio,
        with ``log_odds_z``, ``log_odds_p`` and ``log_odds_adjusted_p``. A pair that has no
        correlation, or an empty cell that is expected to be empty, has only ``n`` and ``expected``.
    note
        How the comparison was made, and which pairs it has, if profiles were not listed.
    """

    items: pd.DataFrame
    pairs: pd.DataFrame
    adjustment: str
    note: str = ""

    def summary(self) -> Display:
        """The items, and the pairs that fit worst."""
        tested = int(self.pairs["z"].count())
        line = (
            f"{(self.pairs['adjusted_p'] < _LEVEL).sum():,} of {counted(tested, 'pair')} misfit "
            f"at the {_LEVEL:.0%} level (adjustment: {self.adjustment})."
        )
        if left_out := len(self.pairs) - tested:
            line += f" {left_out:,} more have no answers to compare."
        shown = worst_pairs(self, _PAIRS_SHOWN)
        return Display.of(
            ("Item fit", self.items.astype({"n": int})),
            ("Item pairs", f"{line} {self.note}".strip()),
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
    tests take the parameters as known, which makes them conservative. With missing answers, the
    expected values allow for who answered, as under adaptive routing. Where a table is too sparse
    for those tests, both give way to its likelihood ratio.

    An item's RMSD is the root mean square, over the profiles of those who answered it, of the
    difference between its fitted probability and the posterior-weighted share right.

    Under the structure Factors with over 1,024 profiles, or on a sparse log, none is listed. A pair
    is then expected to have residuals that do not go together, given people's drawn profiles.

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
    model = fit.specification
    with Progress("Comparing items and pairs", None, progress):
        groups, measures, note = (
            _compare_by_profile(listed(fit, "item_fit"))
            if is_cheap_to_list(fit)
            else compare_with_draws(fit)
        )
        found = np.concatenate([_pair_tests(each) for each in groups], axis=1)
        correlations, log_odds = found[:5], found[5:]
        p, adjusted_p = _p_values(correlations[-1], adjustment)
        columns = np.array(
            [*correlations, p, adjusted_p, *log_odds, *_p_values(log_odds[-1], adjustment)]
        )

    names, ends = pd.Index(model.q.items, name="item"), np.array(groups[0].pairs)
    misfits = (adjusted_p < _LEVEL).reshape(len(groups), -1)
    items = dict(zip(_MEASURES, measures.reshape(len(_MEASURES), -1), strict=True))
    items["misfitting_pairs"] = np.concatenate(
        [np.bincount(ends[:, flags].ravel(), minlength=len(names)) for flags in misfits]
    )
    pair_index = two_levels(["item", "other"], [names, names], ends)
    return ItemFit(
        pd.DataFrame(items, model.labels.for_each_group(names)),
        pd.DataFrame(
            columns.T,
            model.labels.for_each_group(pair_index),
            _PAIR_COLUMNS.copy(),
            copy=False,
        ),
        adjustment,
        note,
    )


def _compare_by_profile(fit: Fit) -> tuple[list[Margins], Floats, str]:
    groups, counts = margins_by_group(fit, Cuts.of_parts(fit.specification.q)), ProfileCounts(fit)
    n_items, n_profiles = groups[0].success.shape
    measures = [_item_measures(fit, counts, tile) for tile in tiles(n_items, at_once(n_profiles))]
    return groups, np.dstack(measures), ""


def _pair_tests(margins: Margins | DrawnMargins) -> Floats:
    """n; the observed, expected and residual correlation, and z; the log odds ratio, and its z."""
    observed, expected = margins.observed_correlations, margins.expected_correlations
    tables = np.where(
        margins.testable, margins.people * ratio(margins.observed, margins.sizes), np.nan
    )
    fitted = margins.people * margins.expected
    excess = np.where(tables == 0, np.minimum(fitted, _NOBODY), tables) / fitted
    log_odds = np.log(_odds_ratios(excess))
    with np.errstate(divide="ignore", invalid="ignore"):  # in sparse tables, which are done anew
        z = (np.arctanh(observed) - np.arctanh(expected)) * np.sqrt(margins.people - 3)
        log_odds_z = log_odds / np.sqrt((1 / fitted).sum(axis=(0, 1)))
    sparse = np.minimum(tables, fitted).min(axis=(0, 1)) < _ENOUGH_IN_CELL
    z[sparse] = log_odds_z[sparse] = _signed_roots(tables[..., sparse], fitted[..., sparse])
    return np.array(
        [margins.sizes, observed, expected, observed - expected, z, log_odds, log_odds_z]
    )


def _odds_ratios(tables: Floats) -> Floats:
    return tables[0, 0] * tables[1, 1] / (tables[0, 1] * tables[1, 0])


def _signed_roots(tables: Floats, fitted: Floats) -> Floats:
    """Of each table's likelihood ratio against the one with its margins and the fitted odds."""
    rows, columns, odds = tables.sum(axis=1), tables.sum(axis=0), _odds_ratios(fitted)
    null, spread = np.empty_like(tables), rows.prod(axis=0) + columns.prod(axis=0)
    for first, second in np.ndindex(2, 2):
        # Each cell is the root of its own quadratic, as subtraction would lose a tiny one.
        factor, row, column = odds if first == second else 1 / odds, rows[first], columns[second]
        rest = rows[1 - first] - column
        middle = rest + factor * (row + column)
        root = np.sqrt(rest**2 + factor**2 * (row - column) ** 2 + 2 * factor * spread)
        null[first, second] = np.where(
            middle > 0,
            ratio(2 * factor * row * column, middle + root, 0.0),
            ratio(root - middle, 2 * (1 - factor), 0.0),
        )
    deviances = 2 * special.kl_div(tables, null).sum(axis=(0, 1))
    return np.sign(tables[1, 1] - null[1, 1]) * np.sqrt(np.maximum(deviances, 0.0))


def _p_values(z: Floats, adjustment: str) -> tuple[Floats, Floats]:
    p = 2 * special.ndtr(-np.abs(z))
    return p, adjust_p(p, adjustment)


def _item_measures(fit: Fit, counts: ProfileCounts, items: slice) -> Floats:
    """Measure x group x item."""
    (right, answered), success = counts.answers(items), success_probabilities(fit, items)
    shares = fit.params.tables.classes[:, None]
    sizes, means = answered.sum(axis=2), np.vecdot(success, shares)
    squares = ratio((right - success * answered) ** 2, answered, 0.0)
    known = np.where(sizes > 0, 1.0, np.nan)
    everyone = counts.people / counts.people.sum(axis=1, keepdims=True)
    selection = np.vecdot(success, ratio(answered, sizes[..., None], 0.0) - everyone[:, None])
    return np.array(
        [
            sizes.round(6),  # posteriors sum to one only up to rounding
            right.sum(axis=2) / (sizes * known),
            (means + selection) * known,
            np.sqrt(squares.sum(axis=2) / (sizes * known)),
            (success[..., -1] - success[..., 0]) * known,
            np.vecdot((success - means[..., None]) ** 2, shares) * known,
        ]
    )

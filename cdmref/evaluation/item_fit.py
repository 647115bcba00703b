"""Which items, and which pairs of items, the model fails to reproduce."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from cdmref._kernels.layout import Floats
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import profile_counts, ratio, success_probabilities
from cdmref.evaluation.pairs import Margins, correlations, margins
from cdmref.evaluation.result import Result
from cdmref.inference.adjustment import adjust_p
from cdmref.inference.refitting import require_fit
from cdmref.tables import Display, counted

_PAIRS_SHOWN = 10
_LEVEL = 0.05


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
        tested = self.pairs.dropna(subset="z")
        worst = tested.sort_values("z", key=np.abs, ascending=False).head(_PAIRS_SHOWN)
        line = (
            f"{(tested['adjusted_p'] < _LEVEL).sum():,} of {counted(len(tested), 'pair')} misfit "
            f"at the {_LEVEL:.0%} level (adjustment: {self.adjustment})."
        )
        if left_out := len(self.pairs) - len(tested):
            line += f" {left_out:,} more cannot be tested, for an empty cell."
        shown = worst[["observed", "expected", "z", "adjusted_p"]]
        return Display.of(
            ("Item fit", self.items.astype({"n": int})),
            ("Item pairs", line),
            *([("The largest residual correlations", shown)] if len(shown) else []),
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """``items`` and ``pairs``."""
        return {"items": self.items, "pairs": self.pairs}


def item_fit(fit: Fit, adjustment: str = "holm") -> ItemFit:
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

    Examples
    --------
    >>> import cdmref
    >>> result = cdmref.item_fit(cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1))
    >>> result.pairs.loc[("E1", "E2"), ["observed", "expected"]].round(3).tolist()
    [0.078, 0.058]
    """
    require_fit(fit)
    specification, populations = fit.specification, list(margins(fit))
    tests = [_pair_tests(own) for own in populations]
    columns = {name: np.concatenate([own[name] for own in tests]) for name in tests[0]}
    pairs = {}
    for name, values in columns.items():
        pairs[name] = values
        if name.endswith("z"):
            p = pairs[f"{name[:-1]}p"] = 2 * special.ndtr(-np.abs(values))
            pairs[f"{name[:-1]}adjusted_p"] = adjust_p(p, adjustment)

    names, (first, second) = pd.Index(specification.q.items, name="item"), populations[0].pairs
    misfits = (pairs["adjusted_p"] < _LEVEL).reshape(len(populations), -1)
    items = _item_measures(fit) | {
        "misfitting_pairs": np.array(
            [np.bincount(np.r_[first[own], second[own]], minlength=len(names)) for own in misfits]
        )
    }
    pair_index = pd.MultiIndex(
        [names.tolist()] * 2, [first.tolist(), second.tolist()], names=["item", "other"]
    )
    return ItemFit(
        pd.DataFrame(
            {name: values.ravel() for name, values in items.items()},
            specification.for_each_population(names),
        ),
        pd.DataFrame(pairs, specification.for_each_population(pair_index)),
        adjustment,
    )


def _pair_tests(own: Margins) -> dict[str, Floats]:
    tables = np.where(own.usable, own.observed, np.nan)
    observed, expected = correlations(tables), correlations(own.expected)
    sizes = own.effective_sizes
    log_odds = _log_odds_ratios(tables) - _log_odds_ratios(own.expected)
    return {
        "n": own.sizes,
        "observed": observed,
        "expected": expected,
        "residual": observed - expected,
        "z": (np.arctanh(observed) - np.arctanh(expected)) * np.sqrt(np.maximum(sizes - 3, 0)),
        "log_odds": log_odds,
        "log_odds_z": log_odds * np.sqrt(sizes / (1 / own.expected).sum(axis=(0, 1))),
    }


def _log_odds_ratios(tables: Floats) -> Floats:
    return np.log(tables[0, 0] * tables[1, 1] / (tables[0, 1] * tables[1, 0]))


def _item_measures(fit: Fit) -> dict[str, Floats]:
    """Each is population x item."""
    counts, success = profile_counts(fit), success_probabilities(fit)
    shares = fit.specification.split(fit.solution.estimates)[2][:, None]
    sizes, means = counts.answered.sum(axis=2), (success * shares).sum(axis=2)
    squares = ratio((counts.right - success * counts.answered) ** 2, counts.answered, 0.0)
    unknown = np.where(sizes > 0, 0.0, np.nan)
    return {
        "n": sizes.round(6),  # posteriors sum to one only up to rounding
        "observed": ratio(counts.right.sum(axis=2), sizes),
        "expected": means + unknown,
        "rmsd": np.sqrt(ratio(squares.sum(axis=2), sizes)),
        "discrimination": success[..., -1] - success[..., 0] + unknown,
        "gdi": ((success - means[..., None]) ** 2 * shares).sum(axis=2) + unknown,
    }

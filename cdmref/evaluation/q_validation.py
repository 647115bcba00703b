"""Whether the answers agree with each item's row of the Q-matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cdmref._kernels.layout import Floats, Integers
from cdmref.errors import InputError, choose, listing
from cdmref.estimation.result import Fit
from cdmref.evaluation import pvaf as variance
from cdmref.evaluation.by_profile import profile_counts
from cdmref.evaluation.result import Result
from cdmref.evaluation.stepwise import Step, Stepwise
from cdmref.inference.intervals import share
from cdmref.inference.refitting import require_fit
from cdmref.model.profiles import all_profiles, bit_numbers, spell
from cdmref.progress import Progress
from cdmref.tables import Block, Display, counted

_TIE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class QValidation(Result):
    """The result of :func:`cdmref.validate_q`.

    Attributes
    ----------
    pvaf
        By ``(item, q_vector)``. It is NaN for an item whose answers do not vary; such an item
        keeps its row.
    original, suggested
        The fit's Q-matrix and the suggested one.
    items
        By item: its ``original`` and ``suggested`` q-vectors, with ``original_pvaf`` and
        ``suggested_pvaf``.
    tests
        The stepwise Wald tests in the order made: whether an ``attribute`` matters in a
        ``q_vector``.
    """

    method: str
    cutoff: float
    pvaf: pd.Series
    original: pd.DataFrame
    suggested: pd.DataFrame
    items: pd.DataFrame
    tests: pd.DataFrame

    @property
    def changes(self) -> pd.DataFrame:
        """The rows of ``items`` with a new q-vector, and the attributes to ``add`` and ``drop``."""
        shifts = (self.suggested - self.original)[self.items["original"] != self.items["suggested"]]
        names = {
            verb: [", ".join(shifts.columns[row == sign]) for row in shifts.to_numpy()]
            for verb, sign in (("add", 1), ("drop", -1))
        }
        return self.items.loc[shifts.index].assign(**names)

    def summary(self) -> Display:
        """The suggested changes."""
        changes = self.changes
        line = f"Changes are suggested for {len(changes)} of {counted(len(self.items), 'item')}."
        if self.original.shape[1] == 1:
            line = "With one attribute there is no other q-vector to suggest."
        if len(flat := self.items.index[self.items["original_pvaf"].isna()]):
            line += f" Item {listing(flat)} does not vary between profiles, and is not judged."
        if len(lost := self.suggested.columns[~self.suggested.any()]):
            line += f" With all of them, no item would require {listing(lost)}."
        title = f"Q validation by {_TITLES[self.method]}, cutoff {self.cutoff:g}"
        sections: list[tuple[str, Block]] = [(title, line), ("Suggestions", changes)]
        return Display.of(*sections[: 2 if len(changes) else 1])

    def tables(self) -> dict[str, pd.DataFrame]:
        """``items``, ``suggested`` and ``pvaf``; and ``tests`` after a stepwise search."""
        tables = {"items": self.items, "suggested": self.suggested, "pvaf": self.pvaf.to_frame()}
        return tables | ({"tests": self.tests} if self.method == "wald" else {})


_TITLES = {"pvaf": "PVAF", "wald": "stepwise Wald tests"}


def validate_q(
    fit: Fit,
    method: str = "pvaf",
    *,
    cutoff: float = 0.95,
    level: float = 0.05,
    progress: bool | None = None,
) -> QValidation:
    """Suggest a q-vector for each item. Nothing is refitted, and the fit is left as it is.

    A q-vector's PVAF is the share of the variance of an item's success rate over all profiles that
    its own patterns account for (de la Torre and Chiu, 2016).

    Parameters
    ----------
    fit
        A fit with its responses, best with G-DINA items. Most of its Q-matrix must be right.
    method
        ``"pvaf"`` takes the best of the shortest q-vectors that reach ``cutoff``. ``"wald"`` adds
        attributes until then only while a Wald test at ``level`` finds that they matter. It adds
        far fewer wrongly when the sample is small or the items are weak.
    cutoff, level
        Each between 0 and 1.
    progress
        ``None`` shows progress on long work in a terminal or notebook.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1)
    >>> cdmref.validate_q(fit).changes["add"].to_dict()
    {'E9': 'morphosyntactic', 'E13': 'lexical'}
    """
    require_fit(fit)
    method = choose("method", method, {"pvaf": "pvaf", "wald": "wald", "stepwise": "wald"})
    cutoff, level = share("cutoff", cutoff), share("level", level)
    original = fit.q
    if (n_attributes := original.shape[1]) > variance.MAX_ATTRIBUTES:
        raise InputError(
            f"Q validation weighs every q-vector, so it is limited to {variance.MAX_ATTRIBUTES} "
            f"attributes; this Q-matrix has {n_attributes}."
        )
    explained = variance.explained_variance(fit.specification, profile_counts(fit))
    pvaf, given = variance.proportions_of_variance(explained), bit_numbers(original.to_numpy())
    search, chosen = Stepwise(fit, cutoff, level), given.copy()
    with Progress("Validating items", len(given), progress) as bar:
        for item in np.flatnonzero(~np.isnan(pvaf[:, -1])).tolist():
            own = pvaf[item]
            best = search.choose(item, own) if method == "wald" else _shortest(own, cutoff)
            same_length = best.bit_count() == int(given[item]).bit_count()
            if not (same_length and abs(own[best] - own[given[item]]) < _TIE):
                chosen[item] = best
            bar.advance()

    vectors = all_profiles(n_attributes)[1:]
    names, bits = spell(vectors), bit_numbers(vectors)
    name_of = np.empty(2**n_attributes, object)
    name_of[bits] = names
    rows = np.arange(len(given))
    codes: Any = np.divmod(np.arange(len(rows) * len(bits)), len(bits))
    index = pd.MultiIndex([original.index.tolist(), names], codes, names=["item", "q_vector"])
    items = {
        "original": name_of[given],
        "suggested": name_of[chosen],
        "original_pvaf": pvaf[rows, given],
        "suggested_pvaf": pvaf[rows, chosen],
    }
    return QValidation(
        method,
        cutoff,
        pd.Series(pvaf[:, bits].ravel(), index, name="pvaf"),
        original,
        pd.DataFrame(
            chosen[:, None] >> np.arange(n_attributes) & 1, original.index, original.columns
        ),
        pd.DataFrame(items, original.index),
        _tests(search.steps, original, name_of),
    )


def _shortest(pvaf: Floats, cutoff: float) -> int:
    candidates: Integers = np.flatnonzero(pvaf >= cutoff)
    lengths = np.bitwise_count(candidates)
    candidates = candidates[lengths == lengths.min()]
    return int(candidates[pvaf[candidates].argmax()])


def _tests(steps: list[Step], q: pd.DataFrame, name_of: np.ndarray) -> pd.DataFrame:
    items, attributes = q.index.tolist(), q.columns.tolist()
    rows = [
        (items[s.item], name_of[s.q_vector], attributes[s.attribute], s.statistic, s.df, s.p)
        for s in steps
    ]
    return pd.DataFrame(rows, columns=["item", "q_vector", "attribute", "statistic", "df", "p"])

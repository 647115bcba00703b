"""Whether the answers agree with each item's q-vector."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from cdmref.arrays import Floats, Integers
from cdmref.errors import InputError, choose, listing
from cdmref.estimation.cautions import warn_of
from cdmref.estimation.result import Fit
from cdmref.evaluation import pvaf as variance
from cdmref.evaluation.algebra import at_once
from cdmref.evaluation.by_profile import ProfileCounts
from cdmref.evaluation.identifiability import lost_identifiability
from cdmref.evaluation.result import Evaluation, two_levels
from cdmref.evaluation.stepwise import Step, choose_stepwise
from cdmref.inference.intervals import share
from cdmref.inference.products import tiles
from cdmref.inference.refitting import require_fit
from cdmref.model.profiles import all_profiles, bit_numbers, spell
from cdmref.parallel import one_blas_thread
from cdmref.progress import Progress
from cdmref.tables import Block, Display, counted

_TIE = 1e-9
_LEVEL = 0.05
_FEWEST_ANSWERS = 10  # expected, in a reduced pattern


@dataclass(frozen=True, eq=False, repr=False)
class QValidation(Evaluation):
    """The result of :func:`cdmref.validate_q`.

    Attributes
    ----------
    pvaf
        By ``(item, q_vector)``. It is NaN for an item whose answers do not vary; such an item
        keeps its q-vector.
    original, suggested
        The fit's Q-matrix and the suggested one.
    note
        What the suggested Q-matrix loses in identifiability, which items keep their q-vectors
        for want of answers, and which changed ones are fixed; empty if there is none of that.
    """

    method: str
    cutoff: float
    pvaf: pd.Series
    original: pd.DataFrame
    suggested: pd.DataFrame
    note: str
    _steps: tuple[Step, ...]

    @cached_property
    def items(self) -> pd.DataFrame:
        """By item, its ``original`` and ``suggested`` q-vectors, each with its ``_pvaf``."""
        names, _, place = _q_vectors(self.original.shape[1])
        pvaf = self.pvaf.to_numpy().reshape(len(self.original), -1)
        places = {
            role: place[bit_numbers(getattr(self, role).to_numpy())]
            for role in ("original", "suggested")
        }
        columns = {role: names[rows] for role, rows in places.items()}
        shares = {f"{role}_pvaf": pvaf[np.arange(len(pvaf)), rows] for role, rows in places.items()}
        return pd.DataFrame(columns | shares, self.original.index)

    @cached_property
    def tests(self) -> pd.DataFrame:
        """The stepwise Wald tests in order: whether an ``attribute`` matters in a ``q_vector``."""
        names, _, place = _q_vectors(self.original.shape[1])
        items, attributes = self.original.index.tolist(), self.original.columns.tolist()
        rows = [
            (
                items[s.item],
                names[place[s.q_vector]],
                attributes[s.attribute],
                s.statistic,
                s.df,
                s.p,
            )
            for s in self._steps
        ]
        return pd.DataFrame(rows, columns=["item", "q_vector", "attribute", "statistic", "df", "p"])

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
        line = f"{line} {self.note}".strip()
        title = f"Q validation by {_TITLES[self.method]}, cutoff {self.cutoff:g}"
        sections: list[tuple[str, Block]] = [(title, line), ("Suggestions", changes)]
        return Display.of(*sections[: 2 if len(changes) else 1])

    def tables(self) -> dict[str, pd.DataFrame]:
        """``items``, ``suggested`` and ``pvaf``; and ``tests`` after a stepwise search."""
        tables = {"items": self.items, "suggested": self.suggested, "pvaf": self.pvaf.to_frame()}
        return tables | ({"tests": self.tests} if self.method == "wald" else {})


_TITLES = {"pvaf": "PVAF", "wald": "stepwise Wald tests"}


@one_blas_thread()
def validate_q(
    fit: Fit,
    method: str = "pvaf",
    *,
    cutoff: float = 0.95,
    level: float | None = None,
    progress: bool | None = None,
) -> QValidation:
    """Suggest a q-vector for each item. Nothing is refitted, and the fit is left as it is.

    A q-vector's PVAF is the share of the variance of an item's success rate over all profiles that
    its reduced patterns account for (de la Torre and Chiu, 2016).

    Parameters
    ----------
    fit
        A fit with its responses, best with G-DINA items. Most of its Q-matrix must be right.
    method
        ``"pvaf"`` takes the best of the shortest q-vectors that reach ``cutoff``. ``"wald"`` adds
        attributes until then only while a Wald test at ``level`` finds that they matter. It adds
        far fewer wrongly when the sample is small or the items are weak.
    cutoff, level
        Each between 0 and 1. ``level`` is for ``"wald"`` only, and 0.05 by default.
    progress
        ``None`` shows progress on long work in a terminal or notebook.

    Warns
    -----
    FitWarning
        If the suggested Q-matrix loses identifiability.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1)
    >>> cdmref.validate_q(fit).changes["add"].to_dict()
    {'E9': 'morphosyntactic', 'E13': 'lexical'}
    """
    require_fit(fit)
    method = choose("method", method, {"pvaf": "pvaf", "wald": "wald", "stepwise": "wald"})
    cutoff = share("cutoff", cutoff)
    alpha = share("level", _LEVEL if level is None else level)
    if level is not None and method != "wald":
        raise InputError('level applies to method="wald" only; "pvaf" uses no test.')
    original, values = fit.q, fit.specification.q.values
    variance.check_size(fit.specification)
    with Progress("Weighing q-vectors", None, progress) as bar:
        counts = ProfileCounts(fit)
        pvaf = variance.proportions_of_variance(fit.specification, counts, bar)
        given, varying = bit_numbers(values), np.flatnonzero(~np.isnan(pvaf[:, -1]))
        best, steps = given.copy(), list[Step]()
        if method == "wald":
            best[varying], steps = choose_stepwise(fit, pvaf, varying.tolist(), cutoff, alpha, bar)
        else:
            best[varying] = _shortest(pvaf, cutoff)[varying]
    rows = np.arange(len(given))
    same_length = np.bitwise_count(best) == np.bitwise_count(given)
    chosen = np.where(same_length & (abs(pvaf[rows, best] - pvaf[rows, given]) < _TIE), given, best)
    dropping = np.flatnonzero(given & ~chosen).tolist()
    unseen = [item for item in dropping if _is_unseen(fit, counts, item)]
    chosen[unseen] = given[unseen]

    names, bits, _ = _q_vectors(values.shape[1])
    places = np.arange(len(bits), dtype=np.int32)
    codes = rows.astype(np.int32).repeat(len(bits)), np.tile(places, len(rows))
    index = two_levels(["item", "q_vector"], [original.index, names], codes)
    suggested = chosen[:, None] >> np.arange(values.shape[1]) & 1
    if note := lost_identifiability(fit, suggested.astype(bool)):
        warn_of([note])
    if unseen:
        note = (
            f"{note} Item {listing(original.index[unseen])} is not judged: too few people with "
            "some pattern of its attributes answered it to show that one can be dropped."
        ).strip()
    if fit.fixed is not None:
        changed = original.index[chosen != given]
        if len(held := changed.intersection(fit.fixed.index.unique("item"))):
            note = f"{note} A new q-vector voids what is fixed of item {listing(held)}.".strip()
    return QValidation(
        method,
        cutoff,
        pd.Series(pvaf.take(bits, axis=1).ravel(), index, name="pvaf", copy=False),
        original,
        pd.DataFrame(suggested, original.index, original.columns, copy=False),
        note,
        tuple(steps),
    )


def _is_unseen(fit: Fit, counts: ProfileCounts, item: int) -> bool:
    """Whether missing answers leave a reduced pattern too few people to show what is required.

    Under a stop rule only masters reach the last items, which then seem to need no attribute.
    """
    reduced = fit.specification.patterns.of_profile[item]
    answered, everyone = (
        np.bincount(reduced, people.sum(axis=0))
        for people in (counts.answers(slice(item, item + 1))[1][:, 0], counts.people)
    )
    # Fewer than half of its people, less one, so that an empty pattern is not put down to this.
    return bool((answered < np.minimum(everyone / 2 - 1, _FEWEST_ANSWERS)).any())


@lru_cache(maxsize=4)
def _q_vectors(n_attributes: int) -> tuple[pd.Index, Integers, Integers]:
    """Their names and bit numbers in the order of the tables, and each bit number's place."""
    vectors = all_profiles(n_attributes)[1:]
    bits, place = bit_numbers(vectors), np.zeros(2**n_attributes, np.int64)
    place[bits] = np.arange(len(bits))
    return pd.Index(spell(vectors)), bits, place


def _shortest(pvaf: Floats, cutoff: float) -> Integers:
    """For each item, the best of the shortest q-vectors that reach the cutoff."""
    lengths, chosen = np.bitwise_count(np.arange(pvaf.shape[1])), []
    for tile in tiles(len(pvaf), at_once(len(lengths))):
        least = np.where(pvaf[tile] >= cutoff, lengths, lengths[-1]).min(axis=1, keepdims=True)
        chosen.append(np.where(lengths == least, pvaf[tile], -1.0).argmax(axis=1))
    return np.concatenate(chosen)

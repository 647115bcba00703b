"""The published methods of Q validation, which weigh every q-vector: PVAF, and stepwise Wald."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from cdmref.arrays import Flags, Floats, Integers
from cdmref.estimation.listed import listed
from cdmref.estimation.result import Fit
from cdmref.evaluation import pvaf as variance
from cdmref.evaluation.algebra import at_once
from cdmref.evaluation.by_profile import ProfileCounts
from cdmref.evaluation.result import two_levels
from cdmref.evaluation.stepwise import Step, choose_stepwise
from cdmref.inference.products import tiles
from cdmref.model.profiles import all_profiles, bit_numbers, spell
from cdmref.progress import Progress

_TIE = 1e-9
_FEWEST_ANSWERS = 10  # expected, in a reduced pattern


class Choice(NamedTuple):
    """``pvaf`` is item x q-vector, by bit number. The items ``unseen`` keep their q-vectors."""

    pvaf: Floats
    suggested: Flags
    steps: tuple[Step, ...]
    unseen: list[int]


def choose_by_variance(fit: Fit, cutoff: float, level: float | None, bar: Progress) -> Choice:
    """By PVAF alone, or with Wald tests if they have a level."""
    values = fit.specification.q.values
    variance.check_size(fit.specification)
    fit = listed(fit, "PVAF", 'validate_q(fit, "posterior") lists none.')
    counts = ProfileCounts(fit)
    pvaf = variance.proportions_of_variance(fit.specification, counts, bar)
    given, varying = bit_numbers(values), np.flatnonzero(~np.isnan(pvaf[:, -1]))
    best, steps = given.copy(), list[Step]()
    if level is None:
        best[varying] = _shortest(pvaf, cutoff)[varying]
    else:
        best[varying], steps = choose_stepwise(fit, pvaf, varying.tolist(), cutoff, level, bar)
    rows = np.arange(len(given))
    same_length = np.bitwise_count(best) == np.bitwise_count(given)
    chosen = np.where(same_length & (abs(pvaf[rows, best] - pvaf[rows, given]) < _TIE), given, best)
    dropping = np.flatnonzero(given & ~chosen).tolist()
    unseen = [item for item in dropping if _is_unseen(fit, counts, item)]
    chosen[unseen] = given[unseen]
    suggested = chosen[:, None] >> np.arange(values.shape[1]) & 1
    return Choice(pvaf, suggested.astype(bool), tuple(steps), unseen)


def labelled(pvaf: Floats, q: pd.DataFrame) -> pd.Series:
    """By ``(item, q_vector)``."""
    names, bits, _ = q_vectors(q.shape[1])
    rows, places = (np.arange(size, dtype=np.int32) for size in (len(q), len(bits)))
    codes = rows.repeat(len(bits)), np.tile(places, len(rows))
    index = two_levels(["item", "q_vector"], [q.index, names], codes)
    return pd.Series(pvaf.take(bits, axis=1).ravel(), index, name="pvaf", copy=False)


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
def q_vectors(n_attributes: int) -> tuple[pd.Index, Integers, Integers]:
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

"""Tests of Markov chains' draws against Monte Carlo error. Tables are draw x quantity.

Errors come from the means of consecutive batches, but are never taken to be less than those of
independent draws. That keeps a rare event, which few batches hold, from raising a false alarm.
"""

import numpy as np
import pandas as pd
from scipy import special

from cdmref.arrays import Floats
from cdmref_validation.checks import Measurement

FALSE_ALARM = 1e-4
_BATCHES = 40
# Single-precision draws, and floors under probabilities, blur differences below this.
_RESOLUTION = 1e-6


def no_drift(before: pd.DataFrame, after: pd.DataFrame) -> Measurement:
    """The smallest p, with Bonferroni's correction, that a step left a mean or a spread alone."""
    first, second = _moments(before, after)
    changes = second.to_numpy() - first.to_numpy()
    return _least_p(pd.Series(_scores(changes), first.columns), len(changes))


def alike(ours: pd.DataFrame, theirs: pd.DataFrame, allowance: float = 0.0) -> Measurement:
    """The same, that two samples have one mean and spread but for an allowance, in their SDs."""
    first, second = _moments(ours, theirs[ours.columns])
    variance = np.vstack([first, second]).var(axis=0)
    return same_means(first, second, allowance * np.sqrt(variance), variance)


def same_means(
    ours: pd.DataFrame, theirs: pd.DataFrame, allowance: Floats | float, variance: Floats | float
) -> Measurement:
    """The same for the means alone. ``variance`` is the least that a draw is taken to have."""
    first, second = ours.to_numpy(), theirs.to_numpy()
    squared_error = sum(np.maximum(_squared_error(x), variance / len(x)) for x in (first, second))
    gaps = first.mean(axis=0) - second.mean(axis=0)
    gaps -= gaps.clip(-allowance, allowance)
    scores = pd.Series(gaps / np.sqrt(squared_error + _RESOLUTION**2), ours.columns)
    return _least_p(scores, min(len(first), len(second)))


def centred_on(draws: pd.DataFrame, exact: pd.DataFrame) -> Measurement:
    """The same, that the means are those in the one row of ``exact``."""
    gaps = draws.to_numpy() - exact.to_numpy()
    return _least_p(pd.Series(_scores(gaps), "mean of " + draws.columns), len(gaps))


def uniform(shares: pd.DataFrame) -> Measurement:
    """The same for independent ranks on (0, 1), whose normal scores should be standard normal."""
    scores, count = shares.apply(special.ndtri), len(shares)
    tails = pd.concat(
        {
            "shift": special.ndtr(scores.sum() / np.sqrt(count)),
            "spread": (scores**2).sum().map(lambda total: special.chdtr(count, total)),
        }
    )
    p = 2 * np.minimum(tails, 1 - tails)
    kind, name = tails.index[np.argmin(p)]
    return Measurement(min(np.min(p) * len(tails), 1.0), f"{kind} of {name}")


def _moments(*tables: pd.DataFrame) -> list[pd.DataFrame]:
    """Each quantity and its distance from the mean; and the mean of those distances, in SDs."""
    pooled, names = np.vstack(tables), tables[0].columns
    centre, scale = pooled.mean(axis=0), pooled.std(axis=0) + _RESOLUTION
    columns = [*("mean of " + names), *("spread of " + names), "spread of all quantities"]
    found = []
    for table in tables:
        distances = np.abs(table.to_numpy() - centre)
        values = np.column_stack([table, distances, (distances / scale).mean(axis=1)])
        found.append(pd.DataFrame(values, columns=columns))
    return found


def _scores(values: Floats) -> Floats:
    """The means, in Monte Carlo errors from zero."""
    squared_error = np.maximum(_squared_error(values), (values**2).mean(axis=0) / len(values))
    return values.mean(axis=0) / np.sqrt(squared_error + _RESOLUTION**2)


def _n_batches(n_draws: int) -> int:
    return min(_BATCHES, n_draws // 2)


def _squared_error(values: Floats) -> Floats:
    means = np.array(
        [each.mean(axis=0) for each in np.array_split(values, _n_batches(len(values)))]
    )
    return means.var(axis=0, ddof=1) / len(means)


def _least_p(scores: pd.Series, n_draws: int) -> Measurement:
    sizes = np.abs(scores.to_numpy())
    worst = int(sizes.argmax())  # a NaN wins, and makes the check inconclusive
    p = 2 * special.stdtr(_n_batches(n_draws) - 1, -sizes[worst])
    detail = f"{scores.index[worst]}, by {sizes[worst]:.1f} Monte Carlo errors"
    return Measurement(np.minimum(p * len(scores), 1.0), detail)

"""Simulated tests with dozens of attributes, none of them drawn from the structure Factors."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import cdmref
from cdmref.arrays import Flags, Floats
from cdmref.model.bayes import AVERAGED

_RATES, _SIZES = (0.1, 0.3), (0.45, 0.35, 0.2)  # guess and slip; items on 1, 2 and 3 attributes
_CUTS = -0.7, 0.7
_ATTRIBUTES_PER_STRAND, _N_TYPES = 12, 6


class Curriculum(NamedTuple):
    """Responses, Q, the true person x attribute profiles, and the options that read a log."""

    responses: pd.DataFrame
    q: pd.DataFrame
    profiles: Flags
    reading: dict[str, str]


def _strands(n: int, size: int, rng: np.random.Generator) -> Flags:
    """Normal abilities that correlate 0.7 within a strand and 0.35 between."""
    count = max(size // _ATTRIBUTES_PER_STRAND, 2)
    shared = rng.normal(size=(n, 1)) + rng.normal(size=(n, count))[:, np.arange(size) % count]
    return 0.35**0.5 * shared + 0.3**0.5 * rng.normal(size=(n, size)) > rng.uniform(*_CUTS, size)


def _sequence(n: int, size: int, rng: np.random.Generator) -> Flags:
    """Normal abilities that correlate 0.8 with their neighbours, and less with distance."""
    abilities = rng.normal(size=(size, n))
    for at in range(1, size):
        abilities[at] = 0.8 * abilities[at - 1] + 0.6 * abilities[at]
    return rng.uniform(*_CUTS, size) < abilities.T


def _types(n: int, size: int, rng: np.random.Generator) -> Flags:
    """Six types of people, each with its own chance of each attribute."""
    chances: Floats = rng.beta(0.7, 0.7, (_N_TYPES, size))
    return rng.random((n, size)) < chances[rng.integers(_N_TYPES, size=n)]


POPULATIONS: dict[str, Callable[[int, int, np.random.Generator], Flags]] = {
    "strands": _strands,
    "sequence": _sequence,
    "types": _types,
}


def curriculum(
    population: str, n: int, n_items: int, size: int, answers: int | None = None, *, seed: int
) -> Curriculum:
    """Items of all six models, two on each attribute alone. With ``answers`` it is a log.

    Examples
    --------
    >>> curriculum("strands", 50, 100, 30, 20, seed=1).responses.shape
    (1000, 3)
    """
    rng = np.random.default_rng(seed)
    q = np.tile(np.eye(size, dtype=int), (n_items // size + 1, 1))[:n_items]
    for row in q[2 * size :]:
        row[:] = rng.permutation(np.arange(size) < 1 + rng.choice(len(_SIZES), p=_SIZES))
    models = [AVERAGED[at] for at in rng.integers(len(AVERAGED), size=n_items)]
    test = cdmref.simulate(q, 1, models, _RATES, _RATES, seed=rng, progress=False)
    profiles, chances = POPULATIONS[population](n, size, rng), test.parameters.item_probabilities
    met = np.array([rng.choice(n_items, answers or 0, replace=False) for _ in range(n)])
    by_item = np.argsort(met, axis=None, kind="stable")
    logs = np.split(by_item // (answers or 1), np.bincount(met.ravel(), None, n_items).cumsum())
    columns = {}
    for (item, row), logged in zip(test.q.iterrows(), logs, strict=False):
        people, own = np.asarray(logged if answers else range(n), int), chances[str(item)]
        by_bits = np.empty(len(own))
        by_bits[[int(pattern[::-1], 2) for pattern in own.index]] = own
        bits = profiles[:, row.to_numpy() > 0][people] @ 2 ** np.arange(row.sum())
        columns[item] = pd.Series((rng.random(len(people)) < by_bits[bits]).view(np.int8), people)
    if not answers:
        return Curriculum(pd.DataFrame(columns), test.q, profiles, {})
    log = pd.concat(columns, names=["item", "id"]).reset_index(name="answer")
    reading = {"id_column": "id", "item_column": "item", "answer_column": "answer"}
    return Curriculum(
        log.sort_values("id", kind="stable", ignore_index=True), test.q, profiles, reading
    )

"""Simulated responses with known truth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref.arrays import Codes, Floats, Integers
from cdmref.data.qmatrix import QMatrix, read_q
from cdmref.errors import InputError, choose, whole_number
from cdmref.io.reading import Table
from cdmref.model.attributes import Hierarchy, read_attributes
from cdmref.model.distributions import DISTRIBUTIONS, People, draw_profiles
from cdmref.model.item_models import ModelNames, item_models
from cdmref.model.model import Model, specify
from cdmref.model.parameters import Parameters
from cdmref.model.profiles import all_profiles, bit_numbers
from cdmref.model.true_items import Rate, draw_item_probabilities
from cdmref.parallel import stop_if_cancelled
from cdmref.progress import Progress

type Seed = int | np.random.SeedSequence | np.random.Generator

_MOST_ANSWERS = 2**32
_ANSWERS_AT_ONCE = 2**14  # their random numbers and chances stay in the cache
_CORRELATIONS = 0.0, 0.8


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    """Responses (person x item), the true profiles (person x attribute) and parameters, and Q."""

    responses: pd.DataFrame
    profiles: pd.DataFrame
    parameters: Parameters
    q: pd.DataFrame

    def __repr__(self) -> str:
        (n, n_items), n_attributes = self.responses.shape, self.profiles.shape[1]
        return f"<Simulation: {n} people, {n_items} items, {n_attributes} attributes>"


@dataclass(frozen=True, eq=False)
class Drawing:
    """A simulation before it is labelled. Answers are item x person."""

    specification: Model
    right: Floats
    proportions: Callable[[], Floats]
    profiles: Codes
    answers: np.ndarray


def simulate(
    q: Table | QMatrix,
    n: int,
    model: ModelNames = "GDINA",
    guess: Rate | None = None,
    slip: Rate | None = None,
    distribution: str | None = None,
    seed: Seed = 0,
    *,
    effects: str | None = None,
    correlation: ArrayLike | None = None,
    hierarchy: Hierarchy = None,
    parameters: Parameters | None = None,
    progress: bool | None = None,
) -> Simulation:
    """Simulate responses, with the generators of Ma et al. (2016) and Zhao et al.

    Parameters
    ----------
    q, model
        As in :func:`cdmref.fit`.
    n
        The number of people.
    guess, slip
        The chance of a right answer with no required attribute, and of a wrong one with all: a
        number (0.2 by default), or a ``(low, high)`` range from which each item draws its own.
    distribution
        ``"uniform"`` (the default), ``"higher-order"`` or ``"mvnormal"``.
    seed
        A number, or a NumPy seed sequence or generator.
    effects
        ``"equal"`` (the default for additive items) or ``"random"`` and monotone (the default
        for saturated ones).
    correlation
        Of the abilities under ``"mvnormal"``: a number, a matrix, or a range for each pair to be
        drawn from, (0, 0.8) by default.
    hierarchy
        As in :func:`cdmref.fit`. The distribution is restricted to the profiles that it allows.
    parameters
        The truth itself, in place of ``guess``, ``slip``, ``distribution`` and ``effects``.
    progress
        ``None`` shows progress on long work in a terminal or notebook.

    Examples
    --------
    >>> data = simulate([[1, 0], [0, 1], [1, 1]], 500, model="DINA", guess=0.1, slip=0.2)
    >>> data.parameters.item_probabilities["I3"].round(2).to_dict()
    {'00': 0.1, '10': 0.1, '01': 0.1, '11': 0.8}
    """
    drawn = draw(
        q, n, model, guess, slip, distribution, seed, effects=effects, correlation=correlation,
        hierarchy=hierarchy, parameters=parameters, progress=progress, dtype=np.int64,
    )  # fmt: skip
    labelled_q = _labelled(drawn.specification.q).copy()
    return Simulation(
        pd.DataFrame(drawn.answers.T, columns=labelled_q.index.rename(None), copy=False),
        pd.DataFrame(drawn.profiles.astype(np.int64), columns=labelled_q.columns, copy=False),
        drawn.specification.labels.label(drawn.right, drawn.proportions()),
        labelled_q,
    )


_labelled = lru_cache(maxsize=16)(QMatrix.to_frame)


def draw(
    q: Table | QMatrix,
    n: int,
    model: ModelNames = "GDINA",
    guess: Rate | None = None,
    slip: Rate | None = None,
    distribution: str | None = None,
    seed: Seed = 0,
    *,
    effects: str | None = None,
    correlation: ArrayLike | None = None,
    hierarchy: Hierarchy = None,
    parameters: Parameters | None = None,
    progress: bool | None = False,
    dtype: type = np.uint8,
) -> Drawing:
    """What :func:`simulate` draws, as arrays. Labelling them costs more than a small fit."""
    checked_q, n = read_q(q), whole_number("n", n, least=1)
    answers = _room_for_answers(len(checked_q.items), n, dtype)
    attributes = read_attributes(checked_q.attributes, hierarchy)
    specification = specify(checked_q, item_models(model, checked_q.items), attributes)
    if not isinstance(seed, np.random.SeedSequence | np.random.Generator):
        seed = whole_number("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    if parameters is not None:
        if any(option is not None for option in (guess, slip, distribution, effects, correlation)):
            raise InputError("Give either parameters, or guess, slip, distribution and effects.")
        (right,), (shares,) = specification.labels.unlabel(parameters)
        profiles, proportions = draw_profiles(specification.profiles, shares, n, rng), shares.copy
    else:
        draw_people = choose("distribution", distribution or "uniform", DISTRIBUTIONS)
        if correlation is not None and draw_people is not DISTRIBUTIONS["mvnormal"]:
            raise InputError('correlation applies to distribution="mvnormal" only.')
        right = draw_item_probabilities(specification, guess, slip, effects, rng)
        correlation = _CORRELATIONS if correlation is None else correlation
        profiles, proportions = draw_people(n, len(checked_q.attributes), correlation, rng)
        if attributes.prerequisites:
            profiles, proportions = _among(specification.profiles, proportions(), n, rng)
    draw_answers(specification, right, profiles, rng, progress, answers)
    return Drawing(specification, right, proportions, profiles, answers)


def _room_for_answers(n_items: int, n: int, dtype: type) -> np.ndarray:
    if n * n_items > _MOST_ANSWERS:
        raise InputError(f"n={n} is too large: the limit on people x items is {_MOST_ANSWERS:,}.")
    try:
        return np.empty((n_items, n), dtype)
    except MemoryError:
        size = n * n_items * np.dtype(dtype).itemsize / 1e9
        raise InputError(
            f"n={n} is too large: the answers to {n_items:,} items take {size:.1f} GB, which is "
            "over the limit of this process's memory."
        ) from None


def _among(allowed: Codes, proportions: Floats, n: int, rng: np.random.Generator) -> People:
    """Draw people from a population that is restricted to some of the profiles."""
    every = bit_numbers(all_profiles(allowed.shape[1]))
    kept = proportions[np.isin(every, bit_numbers(allowed))]
    kept /= kept.sum()
    return draw_profiles(allowed, kept, n, rng), kept.copy


def draw_answers(
    specification: Model,
    right: Floats,
    profiles: Codes,
    rng: np.random.Generator,
    progress: bool | None = False,
    out: np.ndarray | None = None,
) -> Codes:
    """Item x person answers of people with the given profiles, drawn in that order."""
    answers = np.empty((len(specification.forms), len(profiles)), np.uint8) if out is None else out
    place_values, pattern_of_bits = _bit_tables(specification)
    distinct, people = _distinct(profiles)
    step = max(_ANSWERS_AT_ONCE // max(len(people), 1), 1)
    with Progress("Drawing answers", len(answers), progress) as bar:
        for first in range(0, len(answers), step):
            rows, weights = answers[first : first + step], place_values[first : first + step]
            chances = right[pattern_of_bits[(weights @ distinct).astype(np.intp)]]
            for start in range(0, len(people), _ANSWERS_AT_ONCE):
                stop_if_cancelled()
                some = slice(start, start + _ANSWERS_AT_ONCE)
                of_people = chances.take(people[some], axis=1)
                rows[:, some] = rng.random(of_people.shape) < of_people
            bar.advance(len(rows))
    return answers


def _distinct(profiles: Codes) -> tuple[Floats, Integers]:
    """A column for each profile that occurs, closed by a 1, and each person's column."""
    numbers, size = bit_numbers(profiles), profiles.shape[1]
    occurring = np.bincount(numbers).nonzero()[0]
    column = np.empty(2**size, np.intp)
    column[occurring] = np.arange(len(occurring))
    return ((occurring | 1 << size) >> np.arange(size + 1)[:, None] & 1) * 1.0, column[numbers]


@lru_cache(maxsize=16)
def _bit_tables(specification: Model) -> tuple[Floats, Integers]:
    """Weights that number a column of ``_distinct`` on each item, and each number's pattern."""
    q, pairs = (
        specification.q.values,
        zip(specification.patterns.lattices, specification.patterns.first, strict=False),
    )
    patterns = [lattice.pattern_of_bits + first for lattice, first in pairs]
    starts = np.cumsum([0, *map(len, patterns[:-1])])
    return np.column_stack([q * 2.0 ** q.cumsum(axis=1) / 2, starts]), np.concatenate(patterns)

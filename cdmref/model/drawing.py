"""Simulated responses with known truth."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref._kernels.layout import Codes, Floats
from cdmref.data.qmatrix import QMatrix, read_q
from cdmref.data.reading import Table
from cdmref.errors import InputError, choose, whole_number
from cdmref.model.distributions import DISTRIBUTIONS, draw_profiles
from cdmref.model.item_models import ItemForm, ModelNames, Terms, item_models
from cdmref.model.parameters import Parameters
from cdmref.model.profiles import all_profiles, bit_numbers
from cdmref.model.specification import Specification, specify
from cdmref.model.structures import Hierarchy, read_structure
from cdmref.progress import Progress

type Rate = float | tuple[float, float]
type Seed = int | np.random.SeedSequence | np.random.Generator

_MOST_ANSWERS = 2**32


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
    checked_q, n = read_q(q), whole_number("n", n, least=1)
    if n * len(checked_q.items) > _MOST_ANSWERS:
        raise InputError(f"n={n} is too large: the limit on people x items is {_MOST_ANSWERS:,}.")
    structure = read_structure("saturated", hierarchy, checked_q.attributes)
    specification = specify(checked_q, item_models(model, checked_q.items), structure)
    if not isinstance(seed, np.random.SeedSequence | np.random.Generator):
        seed = whole_number("seed", seed, least=0)
    rng = np.random.default_rng(seed)
    if parameters is not None:
        if any(option is not None for option in (guess, slip, distribution, effects, correlation)):
            raise InputError("Give either parameters, or guess, slip, distribution and effects.")
        (right,), (proportions,) = specification.unlabel(parameters)
        profiles = draw_profiles(specification.profiles, proportions, n, rng)
    else:
        draw = choose("distribution", distribution or "uniform", DISTRIBUTIONS)
        if correlation is not None and draw is not DISTRIBUTIONS["mvnormal"]:
            raise InputError('correlation applies to distribution="mvnormal" only.')
        right = _item_probabilities(specification, guess, slip, effects, rng)
        correlation = (0.0, 0.8) if correlation is None else correlation
        profiles, proportions = draw(n, len(checked_q.attributes), correlation, rng)
        if structure.prerequisites:
            every = bit_numbers(all_profiles(len(checked_q.attributes)))
            proportions = proportions[np.isin(every, bit_numbers(specification.profiles))]
            proportions = proportions / proportions.sum()
            profiles = draw_profiles(specification.profiles, proportions, n, rng)
    answers = draw_answers(specification, right, profiles, rng, progress)
    labelled_q = checked_q.to_frame()
    return Simulation(
        pd.DataFrame(answers.T.astype(np.int64), columns=list(checked_q.items), copy=False),
        pd.DataFrame(profiles.astype(np.int64), columns=labelled_q.columns, copy=False),
        specification.label(right, proportions),
        labelled_q,
    )


def draw_answers(
    specification: Specification,
    right: Floats,
    profiles: Codes,
    rng: np.random.Generator,
    progress: bool | None = False,
) -> Codes:
    """Item x person answers of people with the given profiles."""
    answers = np.empty((len(specification.forms), len(profiles)), np.uint8)
    _, members, people = np.unique(bit_numbers(profiles), return_index=True, return_inverse=True)
    distinct = profiles[members]
    with Progress("Drawing answers", len(answers), progress) as bar:
        for item, row in enumerate(answers):
            row[:] = rng.random(len(row)) < right[specification.groups_of(item, distinct)][people]
            bar.advance()
    return answers


def _item_probabilities(
    specification: Specification,
    guess: Rate | None,
    slip: Rate | None,
    effects: str | None,
    rng: np.random.Generator,
) -> Floats:
    lowest = _rates("guess", guess, len(specification.forms), rng)
    highest = 1 - _rates("slip", slip, len(specification.forms), rng)
    chosen = None if effects is None else choose("effects", effects, _EFFECTS)
    right = []
    for item, form in enumerate(specification.forms):
        default = _random_shares if form.model.terms is Terms.SATURATED else _equal_shares
        shares, link = (chosen or default)(form, rng), form.model.link
        with np.errstate(divide="ignore"):
            low, high = link.of(np.array([lowest[item], highest[item]]))
        if not np.isfinite([low, high]).all():
            raise InputError(
                f"Item {specification.q.items[item]!r} is {form.model.name}, whose link "
                "is infinite at the given guess or slip. Keep both strictly between 0 and 1."
            )
        right.append(link.inverse(low * (1 - shares) + high * shares))
    return np.concatenate(right)


def _rates(name: str, given: Rate | None, n_items: int, rng: np.random.Generator) -> Floats:
    try:
        low, high = np.broadcast_to(np.asarray(0.2 if given is None else given, float), 2)
    except (TypeError, ValueError):
        low = high = np.nan
    if not 0 <= low <= high <= 1:
        raise InputError(f"{name} must be a number or (low, high) within [0, 1], not {given!r}.")
    return rng.uniform(low, high, n_items)


def _equal_shares(form: ItemForm, _: np.random.Generator) -> Floats:
    """How far each pattern is along the way from no attribute to all, on the item's link."""
    terms = form.design[:, 1:].sum(axis=1)
    return terms / terms[-1]


def _random_shares(form: ItemForm, rng: np.random.Generator) -> Floats:
    if form.model.terms is not Terms.SATURATED:
        sums = form.design[:, 1:] @ rng.exponential(size=len(form.effects) - 1)
        return sums / sums[-1]
    # Each pattern is uniform between the best of its sub-patterns and the top.
    shares = np.zeros(len(form.patterns))
    for pattern in range(1, len(shares) - 1):
        shares[pattern] = rng.uniform((form.design[pattern] * shares).max(), 1.0)
    shares[-1] = 1.0
    return shares


_EFFECTS: dict[str, Callable[[ItemForm, np.random.Generator], Floats]] = {
    "equal": _equal_shares,
    "random": _random_shares,
}

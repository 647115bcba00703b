"""New answers from the same people's groups, booklets and weights, for a parametric bootstrap."""

import numpy as np

from cdmref._kernels.layout import MISSING
from cdmref.data.responses import Responses, from_codes
from cdmref.errors import InputError
from cdmref.estimation.problem import Start
from cdmref.model.distributions import draw_profiles
from cdmref.model.drawing import draw_answers
from cdmref.model.specification import Specification
from cdmref.parallel import stop_if_cancelled

_MOST_PEOPLE, _MOST_ANSWERS = 2**24, 2**31


def check_size(data: Responses) -> None:
    """Refuse data that are too large to draw again, person by person."""
    n = len(data.persons) if data.frequencies is None else int(data.frequencies.sum())
    if n > _MOST_PEOPLE or n * len(data.items) > _MOST_ANSWERS:
        raise InputError(
            f"A new sample would have {n:,} people on {len(data.items):,} items. The limits on "
            f"drawing one are {_MOST_PEOPLE:,} people and {_MOST_ANSWERS:,} people x items."
        )


def redraw(
    specification: Specification, truth: Start, data: Responses, rng: np.random.Generator
) -> Responses:
    """Give everyone a new profile and new answers."""
    weights = () if data.sampling_weights is None else (data.sampling_weights,)
    rows = np.lexsort((*weights, data.pattern_of_person))  # so the order given does not matter
    if data.frequencies is not None:
        rows = np.repeat(rows, data.frequencies[rows].astype(np.int64))
    patterns, parts = data.pattern_of_person[rows], []
    population = data.population_of_pattern[patterns]
    for own, size in enumerate(np.bincount(population).tolist()):
        stop_if_cancelled()
        profiles = draw_profiles(specification.profiles, truth.proportions[own], size, rng)
        parts.append(draw_answers(specification, truth.right[own], profiles, rng))
    codes = np.hstack(parts)
    stop_if_cancelled()
    for item in np.flatnonzero(data.patterns.max(axis=1) == MISSING):
        stop_if_cancelled()
        np.putmask(codes[item], data.patterns[item].take(patterns) == MISSING, MISSING)
    return from_codes(
        data.items,
        codes,
        sampling_weights=None if data.sampling_weights is None else data.sampling_weights[rows],
        group_labels=data.group_labels,
        population=population,
    )

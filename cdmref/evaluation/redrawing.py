"""New answers from the same people's groups, booklets and weights, for a parametric bootstrap."""

import numpy as np

from cdmref._kernels.layout import MISSING
from cdmref.data.responses import Responses, from_codes
from cdmref.estimation.problem import Start
from cdmref.model.distributions import draw_profiles
from cdmref.model.drawing import draw_answers
from cdmref.model.specification import Specification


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
        profiles = draw_profiles(specification.profiles, truth.proportions[own], size, rng)
        parts.append(draw_answers(specification, truth.right[own], profiles, rng))
    codes = np.hstack(parts)
    codes[data.patterns[:, patterns] == MISSING] = MISSING
    return from_codes(
        data.items,
        codes,
        sampling_weights=None if data.sampling_weights is None else data.sampling_weights[rows],
        group_labels=data.group_labels,
        population=population,
    )

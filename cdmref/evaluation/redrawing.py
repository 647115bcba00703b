"""New answers from the same groups, weights and design, for a parametric bootstrap."""

import numpy as np

from cdmref.arrays import Codes, Integers
from cdmref.data.responses import Responses, from_codes
from cdmref.data.subsets import only
from cdmref.errors import InputError
from cdmref.estimation.attributewise.people import FactorDraws
from cdmref.estimation.solution import Start
from cdmref.evaluation.unlisted.answers import Answers
from cdmref.inference.booklets import skip_like_peers
from cdmref.io.coded import Coded
from cdmref.model.distributions import draw_profiles
from cdmref.model.drawing import draw_answers
from cdmref.model.model import Model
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


def redraw(model: Model, truth: Start, data: Responses, rng: np.random.Generator) -> Responses:
    """Give everyone a new profile and new answers."""
    rows = _rows(data)
    group_of_row, parts = data.group_of_pattern[data.pattern_of_person[rows]], []
    tables = model.tables(truth.right, truth.proportions)
    positions = np.arange(len(model.profiles))
    for group, size in enumerate(np.bincount(group_of_row).tolist()):
        stop_if_cancelled()
        drawn = draw_profiles(positions, truth.proportions[group], size, rng)
        profiles = model.profiles.take(drawn, axis=0)
        parts.append(draw_answers(model, truth.right[group], profiles, rng))
        skip_like_peers(model, tables, data, group, drawn, parts[-1], rng)
    stop_if_cancelled()
    return _sample(data, rows, np.hstack(parts))


def sit_again(
    model: Model, truth: FactorDraws, data: Responses, rng: np.random.Generator
) -> Responses:
    """The same where no profiles are listed. Each keeps their items, with a profile to suit."""
    rows = _rows(data)
    answers = Answers(model, only(data, data.pattern_of_person[rows], data.weights))
    draw = next(answers.draws(truth, rng))
    return _sample(data, rows, answers.anew(answers.chances(draw.right, draw.profiles), rng).coded)


def _rows(data: Responses) -> Integers:
    """One for each person who counts, in the order of the groups."""
    weights = () if data.sampling_weights is None else (data.sampling_weights,)
    rows = np.lexsort((*weights, data.pattern_of_person))  # so the order given does not matter
    rows = rows[data.weights[data.pattern_of_person[rows]] > 0]
    if data.sampling_weights is not None:
        rows = rows[data.sampling_weights[rows] > 0]
    if data.frequencies is None:
        return rows
    return np.repeat(rows, data.frequencies[rows].astype(np.int64))


def _sample(data: Responses, rows: Integers, codes: Codes | Coded) -> Responses:
    weights = None if data.sampling_weights is None else data.sampling_weights[rows]
    groups = data.group_of_pattern[data.pattern_of_person[rows]]
    return from_codes(
        data.items, codes, None, None, weights, data.group_labels, groups, scheme=data.scheme
    )

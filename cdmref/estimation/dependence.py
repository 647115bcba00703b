"""Pairs of items whose dependence a fit has taken for an attribute.

If one item copies another, or can only be right after it, and the two share an attribute, the fit
can redefine that attribute as the pair. It then reproduces the answers, so no test of fit objects,
and seems to classify without error. This sign of it is ours: hardly anyone has the one item right
and the other wrong, where the noise of the test's typical item would put many.
"""

from itertools import product

import numpy as np

from cdmref.arrays import MISSING, RIGHT, WRONG, Floats
from cdmref.data.responses import Responses
from cdmref.model.model import Model

_CANDIDATES = 8  # the items with the least guessing, and as many with the least slipping
_FEWEST_EXPECTED = 15  # people; chance leaves so full a cell empty less than once in a million
_HARDLY_ANY = 0.02  # of those expected


def dependent_pairs(model: Model, right: Floats, data: Responses) -> list[tuple[str, str]]:
    """Pairs ``(item, other)`` on one attribute, where the item is right only if the other is.

    With a chance e of a guess or slip, about 4 e (1 - e) times as many people have one item right
    and the other wrong as would if the items were independent.
    """
    first, q = model.patterns.first, model.q
    guesses, slips = right[:, first[:-1]].mean(axis=0), 1 - right[:, first[1:] - 1].mean(axis=0)
    scored = np.arange(len(guesses)) if q.is_plain else np.flatnonzero(q.scheme.earns_a_point)
    noise = np.median((guesses + slips)[scored]) / 2
    candidates = (
        sorted(scored[errors[scored].argsort()[:_CANDIDATES]].tolist())
        for errors in (guesses, slips)
    )
    found: dict[frozenset[int], tuple[str, str]] = {}
    for item, other in product(*candidates):
        suspect = item != other and guesses[item] + slips[other] < noise / 2
        if not suspect or not (q.values[item] & q.values[other]).any():
            continue
        answers = data.coded.of_item(item), data.coded.of_item(other)
        weights = data.weights * (np.maximum(*answers) < MISSING)
        if (people := weights.sum()) < _FEWEST_EXPECTED:
            continue
        passed, failed = answers[0] == RIGHT, answers[1] == WRONG
        expected = 4 * noise * (1 - noise) * (weights @ passed) * (weights @ failed) / people
        if weights @ (passed & failed) >= _HARDLY_ANY * expected:
            continue
        if expected * people / (data.squared_weights @ (weights > 0)) >= _FEWEST_EXPECTED:
            found.setdefault(frozenset((item, other)), (q.items[item], q.items[other]))
    return list(found.values())

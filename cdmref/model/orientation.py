"""Which state of each attribute is mastery.

The likelihood cannot tell an attribute from its absence. By convention an attribute points the
right way when its mean effect, over the items that require it, is positive.
"""

import numpy as np

from cdmref.arrays import Flags, Floats, Integers
from cdmref.model.model import Model
from cdmref.model.profiles import bit_numbers

# An attribute whose mean effect is smaller than this has no direction to correct.
NO_EFFECT = 1e-9


def mean_effects(model: Model, right: Floats) -> Floats:
    """Group x attribute: the gain in the chance of a right answer, over items and patterns."""
    return right @ model.patterns.contrasts


def reversed_attributes(model: Model, right: Floats) -> Flags:
    """Group x attribute: whether to flip it. Fixed probabilities settle their own direction."""
    negative = mean_effects(model, right) < -NO_EFFECT
    if model.fixed is None:
        return negative
    return negative & ~(model.fixed.is_given @ (model.patterns.signs != 0))


def mirror(
    model: Model, right: Floats, proportions: Floats, flipped: Flags
) -> tuple[Floats, Floats]:
    """Swap the two states of one group's attributes. The result may not obey the model.

    A hierarchy has no mirror image, so there the items concerned are put in rising order. The
    distractors of a nominal item have none.
    """
    item, signs = model.patterns.item, model.patterns.signs
    if model.attributes.prerequisites:
        concerned = model.q.values[:, flipped].any(axis=1)
        concerned &= model.q.is_plain or model.q.scheme.earns_a_point
        return right[np.lexsort((right * concerned[item], item))], proportions
    items = item << signs.shape[1]
    patterns = items + bit_numbers(signs > 0), items + bit_numbers(signs * (1 - 2 * flipped) > 0)
    profiles = bit_numbers(model.profiles), bit_numbers(model.profiles ^ flipped)
    return right[_positions(*patterns)], proportions[_positions(*profiles)]


def _positions(keys: Integers, wanted: Integers) -> Integers:
    order = np.argsort(keys)
    return order[np.searchsorted(keys, wanted, sorter=order)]

"""Which state of each attribute is mastery.

The likelihood cannot tell an attribute from its absence. By convention an attribute points the
right way when its mean effect, over the items that require it, is positive.
"""

import numpy as np

from cdmref.arrays import Flags, Floats, Integers
from cdmref.model.profiles import bit_numbers
from cdmref.model.specification import Specification

# An attribute whose mean effect is smaller than this has no direction to correct.
NO_EFFECT = 1e-9


def mean_effects(specification: Specification, right: Floats) -> Floats:
    """Population x attribute: the gain in the chance of a right answer, over items and patterns."""
    return right @ specification.effect_contrasts


def mirror(
    specification: Specification, right: Floats, proportions: Floats, flipped: Flags
) -> tuple[Floats, Floats]:
    """Swap the two states of one population's attributes. The result may not obey the model.

    A hierarchy has no mirror image, so there the items concerned are put in rising order.
    """
    if specification.structure.prerequisites:
        concerned = specification.q.values[:, flipped].any(axis=1)[specification.item_of_group]
        return right[np.lexsort((right * concerned, specification.item_of_group))], proportions
    signs = specification.group_signs
    items = specification.item_of_group << signs.shape[1]
    groups = items + bit_numbers(signs > 0), items + bit_numbers(signs * (1 - 2 * flipped) > 0)
    profiles = bit_numbers(specification.profiles), bit_numbers(specification.profiles ^ flipped)
    return right[_positions(*groups)], proportions[_positions(*profiles)]


def _positions(keys: Integers, wanted: Integers) -> Integers:
    order = np.argsort(keys)
    return order[np.searchsorted(keys, wanted, sorter=order)]

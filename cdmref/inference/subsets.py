"""Parts of a data set."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cdmref.arrays import MISSING, Floats, Integers
from cdmref.data.patterns import collapse
from cdmref.data.responses import Responses

_LEAST_BOOKLET = 128  # patterns


def only(data: Responses, chosen: Integers, weights: Floats) -> Responses:
    """Some patterns, in the order of their groups, with new weights. No rows go with them."""
    groups = data.group_starts.searchsorted(chosen, "right") - 1
    return replace(
        data,
        patterns=data.patterns.take(chosen, axis=1),
        weights=weights[chosen],
        group_starts=groups.searchsorted(np.arange(len(data.group_starts))),
    )


def by_booklet(data: Responses, most: int) -> list[Integers]:
    """Cut the patterns with a weight into sets of at ``most`` so many, each of one group.

    Patterns with the same items missing go together, so that work on a set can leave those out.
    """
    booklets = data.group_of_pattern
    if data.patterns.max() == MISSING:
        booklets = collapse((data.patterns == MISSING).view(np.uint8), booklets)[1]
    order = np.flatnonzero(data.weights > 0)
    groups = order.searchsorted(data.group_starts)
    order = order[booklets[order].argsort(kind="stable")]
    sizes = np.bincount(booklets[order])
    large, ends = sizes >= _LEAST_BOOKLET, sizes.cumsum()
    cuts = np.unique(np.concatenate([groups, ends[large], (ends - sizes)[large]])).tolist()
    return [
        order[first : min(first + most, end)]
        for start, end in pairwise(cuts)
        for first in range(start, end, most)
    ]

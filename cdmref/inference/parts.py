"""Sums over pieces of the data, on all threads, whose rounding does not depend on their number."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from cdmref.arrays import Floats, Integers
from cdmref.parallel import Threads

# Each part is summed into arrays of its own, so there are few parts if those are large.
_MOST_PARTS, _ENTRIES_OF_PARTS = 8, 2**25


def sum_in_parts(
    pieces: list[Integers],
    shapes: Sequence[tuple[int, ...]],
    add: Callable[..., None],
    threads: Threads,
) -> list[Floats]:
    """Have ``add(some pieces, *sums)`` add all the pieces to arrays of these shapes."""
    room = _ENTRIES_OF_PARTS // max(sum(map(math.prod, shapes)), 1)
    count = max(min(_MOST_PARTS, room, len(pieces)), 1)

    def one_part(first: int) -> list[Floats]:
        sums = [np.zeros(shape) for shape in shapes]
        add(pieces[first::count], *sums)
        return sums

    parts = threads.map(one_part, range(count))
    totals = next(parts)
    for sums in parts:
        for total, more in zip(totals, sums, strict=True):
            total += more
    return totals

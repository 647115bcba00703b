"""Finding the distinct response patterns."""

import math

import numpy as np

from cdmref._engine.compiling import kernel
from cdmref.arrays import MISSING, Codes, Integers
from cdmref.parallel import share_rows, stop_if_cancelled

_KEYS_AT_ONCE = 2048  # they stay in the fastest cache


def collapse(codes: Codes, groups: Integers, n_categories: int = 2) -> tuple[Integers, Integers]:
    """Number the distinct columns of an item x person array, in order within each group.

    Returns a person with each pattern, and each person's pattern.
    """
    keys, holders = groups.astype(np.int64), np.empty(len(groups), np.int64)
    n_distinct, done = int(keys.max()) + 1, 0
    base, tag_bits = n_categories + int(codes.max() == MISSING), len(keys).bit_length()
    while done < len(codes) and (done == 0 or n_distinct < len(keys)):
        stop_if_cancelled()
        room = int(math.log(2 ** (62 - tag_bits) / n_distinct, base))
        _append_digits(keys, codes[done : done + room], base)
        # Sorting keys that carry their positions is several times as fast as ``argsort``.
        tagged = keys << tag_bits | np.arange(len(keys))
        tagged.sort()
        n_distinct, done = _rank(tagged, tag_bits, keys, holders), done + room
    return holders[:n_distinct], keys


def columns_of(codes: Codes, holders: Integers) -> Codes:
    """``codes[:, holders]``, on all threads."""
    patterns = np.empty((len(codes), len(holders)), np.uint8)

    def gather(items: slice) -> None:
        codes[items].take(holders, axis=1, out=patterns[items], mode="clip")  # "raise" would buffer

    share_rows(gather, *patterns.shape)
    return patterns


@kernel
def _append_digits(keys: Integers, codes: Codes, base: int) -> None:
    """Extend each person's key by one digit for each item (row) of ``codes``; missing is last."""
    for first in range(0, len(keys), _KEYS_AT_ONCE):
        some = keys[first : first + _KEYS_AT_ONCE]
        for item in range(len(codes)):
            digits = codes[item][first:]
            for person in range(len(some)):
                some[person] = base * some[person] + min(digits[person], base - 1)


@kernel
def _rank(tagged: Integers, tag_bits: int, ranks: Integers, holders: Integers) -> int:
    """From sorted keys whose lowest bits name their people: each one's rank, and its holder.

    Returns how many are distinct.
    """
    n_distinct, previous = 0, -1
    for entry in tagged:
        key, person = entry >> tag_bits, entry & (1 << tag_bits) - 1
        n_distinct += key != previous
        previous, ranks[person], holders[n_distinct - 1] = key, n_distinct - 1, person
    return n_distinct

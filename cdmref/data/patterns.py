"""Finding the distinct response patterns."""

import math

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdmref._engine.compiling import kernel
from cdmref.arrays import MISSING, Codes, Integers
from cdmref.io.coded import Coded, Dense
from cdmref.parallel import stop_if_cancelled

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


def distinct_columns(
    codes: Coded, groups: Integers, n_categories: int
) -> tuple[Integers, Integers]:
    """``collapse``, which gives the same numbers whichever way the answers are held."""
    if isinstance(codes, Dense):
        return collapse(codes.array, groups, n_categories)
    # Each person is a word with a letter for each answer. With the letters reversed and the words
    # in falling order, a missing answer comes last, also where it leaves a word shorter.
    starts, items, answers = codes.transposed
    letters = (~(items * np.uint32(n_categories) + answers)).astype(">u4")
    buffers = [None, pa.py_buffer(starts * letters.itemsize), pa.py_buffer(letters.view(np.uint8))]
    words = pa.Array.from_buffers(pa.large_binary(), len(groups), buffers)
    ranks = pc.rank(words, sort_keys="descending", tiebreaker="dense").to_numpy().astype(np.int64)
    _, holders, numbers, _ = np.unique_all(groups * (len(groups) + 1) + ranks)
    return holders, numbers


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

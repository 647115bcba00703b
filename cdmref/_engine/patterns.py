"""Preparing response patterns for the E-step."""

import numpy as np

from cdmref._engine.compiling import kernel
from cdmref._engine.lanes import LANES
from cdmref._engine.layout import FIRST_LEAF, ONES
from cdmref.arrays import MISSING, Codes, Indices, Integers

_UNMET = 1  # no row has this offset
_KEYS_AT_ONCE = 2048  # they stay in the fastest cache


@kernel
def append_digits(keys: Integers, codes: Codes, base: int) -> None:
    """Extend each person's key by one digit for each item (row) of ``codes``."""
    for first in range(0, len(keys), _KEYS_AT_ONCE):
        own = keys[first : first + _KEYS_AT_ONCE]
        for item in range(len(codes)):
            digits = codes[item][first:]
            for person in range(len(own)):
                own[person] = base * own[person] + digits[person]


@kernel
def rank(tagged: Integers, tag_bits: int, ranks: Integers, holders: Integers) -> int:
    """From sorted keys whose lowest bits name their people: each one's rank, and its holder.

    Returns how many are distinct.
    """
    n_distinct, previous = 0, -1
    for entry in tagged:
        key, person = entry >> tag_bits, entry & (1 << tag_bits) - 1
        n_distinct += key != previous
        previous, ranks[person], holders[n_distinct - 1] = key, n_distinct - 1, person
    return n_distinct


@kernel
def grow_tries(
    codes: Codes,
    items: Indices,
    limits: tuple[int, int, int],
    root: int,
    first_product: int,
    rows: Indices,
    parents: Indices,
    leaves: Indices,
    children: Indices,
) -> tuple[int, int, int]:
    """Cut a segment into blocks, and give a table row to each answer sequence met in a block.

    The first block starts at the row ``root`` and the others at the row of ones. A missing answer
    stays on its row. The ``limits`` are on a block's items, a block's rows and the segment's rows.
    Returns the numbers of items taken, of blocks and of new rows.
    """
    block_items, block_rows, segment_rows = limits
    block, n_new, block_start, rows_before = 0, 0, 0, 0
    rows[0, :] = root
    for position in range(len(items)):
        if position - block_start >= block_items or n_new - rows_before >= block_rows:
            if n_new >= segment_rows:
                return position, block + 1, n_new
            block, block_start, rows_before = block + 1, position, n_new
            rows[block, :] = ONES
        answers, own = codes[items[position]], rows[block]
        # A row's children are itself for a missing answer, and two that are made when first met.
        children[: 3 * (first_product // LANES + n_new)] = _UNMET
        for pattern in range(len(own)):
            parent, answer = own[pattern], answers[pattern]
            slot = np.uint64(parent // LANES * 3 + answer)
            if children[slot] == _UNMET:
                leaf = FIRST_LEAF + (2 * position + answer) * LANES
                if answer == MISSING or parent == ONES:
                    children[slot] = parent if answer == MISSING else leaf
                else:
                    parents[n_new], leaves[n_new] = parent, leaf
                    children[slot] = first_product + n_new * LANES
                    n_new += 1
            own[pattern] = children[slot]
    return len(items), block + 1, n_new


@kernel
def gather_rows(by_block: Indices, by_pattern: Indices) -> int:
    """Transpose, leaving out the blocks that a pattern skipped; return the most that one has.

    ``by_pattern`` comes filled with the row of ones.
    """
    most = 1
    for pattern in range(by_block.shape[1]):
        filled = 0
        for block in range(by_block.shape[0]):
            by_pattern[pattern, filled] = by_block[block, pattern]
            filled += by_block[block, pattern] != ONES
        most = max(most, filled)
    return most

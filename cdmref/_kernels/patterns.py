"""Preparing response patterns for the E-step."""

from cdmref._kernels.compiling import kernel
from cdmref._kernels.lanes import LANES
from cdmref._kernels.layout import MISSING, Codes, Indices, Integers


@kernel
def append_digits(keys: Integers, codes: Codes) -> None:
    """Extend each person's key by one base-3 digit for each item (row) of ``codes``."""
    for item in range(codes.shape[0]):
        for person in range(codes.shape[1]):
            keys[person] = 3 * keys[person] + codes[item, person]


@kernel
def grow_tries(
    codes: Codes,
    block_items: int,
    block_rows: int,
    rows: Indices,
    parents: Indices,
    leaves: Indices,
    children: Indices,
) -> tuple[int, int]:
    """Cut the items into blocks, and give a table row to each answer sequence met in a block.

    The first rows are the leaves (each item's wrong and right answer), then a row of ones, where
    every block but the first starts, and the class weights, where the first does. A missing
    answer stays on its row. A block ends at ``block_items`` items or ``block_rows`` rows.
    Rows are named by their offset in the table. Returns the numbers of blocks and of new rows.
    """
    n_items, n_patterns = codes.shape
    ones = 2 * n_items
    block, n_new, block_start, rows_before = 0, 0, 0, 0
    rows[0, :] = (ones + 1) * LANES
    for item in range(n_items):
        if item - block_start >= block_items or n_new - rows_before >= block_rows:
            block, block_start, rows_before = block + 1, item, n_new
            rows[block, :] = ones * LANES
        for pattern in range(n_patterns):
            answer = codes[item, pattern]
            if answer == MISSING:
                continue
            parent, leaf = rows[block, pattern], (2 * item + answer) * LANES
            if parent == ones * LANES:
                rows[block, pattern] = leaf
                continue
            slot = 2 * (parent // LANES) + answer
            child = children[slot]
            if child == 0 or leaves[child - 1] != leaf:
                parents[n_new], leaves[n_new] = parent, leaf
                n_new += 1
                child = children[slot] = n_new
            rows[block, pattern] = (ones + 1 + child) * LANES
    return block + 1, n_new


@kernel
def gather_rows(by_block: Indices, ones: int, by_pattern: Indices) -> int:
    """Transpose, leaving out the blocks that a pattern skipped; return the most that one has.

    ``by_pattern`` comes filled with the row of ones.
    """
    most = 0
    for pattern in range(by_block.shape[1]):
        filled = 0
        for block in range(by_block.shape[0]):
            if by_block[block, pattern] != ones:
                by_pattern[pattern, filled] = by_block[block, pattern]
                filled += 1
        most = max(most, filled)
    return most

"""Distinct response patterns, and their layout for the E-step."""

import math
from functools import lru_cache

import numpy as np

from cdmref._engine.lanes import LANES
from cdmref._engine.layout import FIRST_LEAF, ONES, WEIGHTS, Answers
from cdmref._engine.patterns import append_digits, gather_rows, grow_tries, rank
from cdmref.arrays import MISSING, Codes, Floats, Indices, Integers
from cdmref.parallel import share_rows, stop_if_cancelled

# Measured costs in one E-step, in units of looking up one table row for one pattern.
ROW_COST = 3
_MOST_ITEMS_IN_BLOCK = 8
# A segment's table and its sums then take under 500 kB, as a second-level cache holds.
_MOST_ITEMS_IN_SEGMENT, _ROWS_IN_SEGMENT = 128, 3000
_PATTERNS_SAMPLED = 256


def collapse(codes: Codes, population: Integers) -> tuple[Integers, Integers]:
    """Number the distinct columns of an item x person array, in order within each population.

    Returns a person with each pattern, and each person's pattern.
    """
    keys, holders = population.astype(np.int64), np.empty(len(population), np.int64)
    n_distinct, done = int(keys.max()) + 1, 0
    base, tag_bits = max(int(codes.max()) + 1, 2), len(keys).bit_length()
    while done < len(codes) and (done == 0 or n_distinct < len(keys)):
        stop_if_cancelled()
        room = int(math.log(2 ** (62 - tag_bits) / n_distinct, base))
        append_digits(keys, codes[done : done + room], base)
        # Sorting keys that carry their positions is several times as fast as ``argsort``.
        tagged = keys << tag_bits | np.arange(len(keys))
        tagged.sort()
        n_distinct, done = rank(tagged, tag_bits, keys, holders), done + room
    return holders[:n_distinct], keys


def columns_of(codes: Codes, holders: Integers) -> Codes:
    """``codes[:, holders]``, on all threads."""
    patterns = np.empty((len(codes), len(holders)), np.uint8)

    def gather(items: slice) -> None:
        codes[items].take(holders, axis=1, out=patterns[items], mode="clip")  # "raise" would buffer

    share_rows(gather, *patterns.shape)
    return patterns


def tabulate(patterns: Codes, weights: Floats, first_pattern: Integers) -> Answers:
    """Cut the items into blocks, so that the E-step looks up products instead of forming them."""
    n_items, n_patterns = patterns.shape
    sample = patterns[:, :: max(n_patterns // _PATTERNS_SAMPLED, 1)] == MISSING
    answered = max(1 - np.count_nonzero(sample) / sample.size, 1 / n_items)
    block_items = _block_length(n_items, int(answered * n_patterns))
    block_rows, items = 2 ** (block_items + 1), np.arange(n_items, dtype=np.uint32)
    if answered < 1:  # how fast the rows grow now depends on the design of the test
        block_items, block_rows = n_items, block_rows * 2 // 3
        items = items[np.lexsort(np.packbits(sample, axis=1).T)]  # a booklet's items together
    # A pattern that skips most items touches only a part of a table, which may then be larger.
    segment_rows = int(_ROWS_IN_SEGMENT / answered)
    most_items = min(n_items, int(_MOST_ITEMS_IN_SEGMENT / answered))
    limits = block_items, block_rows, segment_rows
    first_product = FIRST_LEAF + 2 * most_items * LANES
    by_block = np.empty((most_items, n_patterns), np.uint32)
    # An item can give two children to every row and leaf of a block just short of its limit.
    most_rows = first_product // LANES + segment_rows + 3 * block_rows + 4 * (most_items + 1)
    trie = np.empty(most_rows, np.uint32), np.empty(most_rows, np.uint32)
    children = np.empty(3 * most_rows, np.uint32)
    rows, parents, leaves, widths, firsts = [], [], [], [], [(0, 0, 0)]
    while (done := firsts[-1][0]) < n_items:
        own, root = items[done : done + most_items], ONES if done else WEIGHTS
        taken, n_blocks, n_nodes = grow_tries(
            patterns, own, limits, root, first_product, by_block, *trie, children
        )
        by_pattern = np.full((n_patterns, n_blocks), ONES, np.uint32)
        widths.append(gather_rows(by_block[:n_blocks], by_pattern))
        rows.append(by_pattern[:, : widths[-1]].ravel())
        parents.append(trie[0][:n_nodes].copy())
        leaves.append(trie[1][:n_nodes].copy())
        firsts.append((done + taken, firsts[-1][1] + len(rows[-1]), firsts[-1][2] + n_nodes))
    first_item, first_row, first_node = np.array(firsts).T.copy()
    return Answers(
        weights, first_pattern, items, _joined(rows), _joined(parents), _joined(leaves),
        first_product, np.array(widths), first_item, first_row, first_node,
    )  # fmt: skip


def _joined(parts: list[Indices]) -> Indices:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@lru_cache(maxsize=1024)
def _block_length(n_items: int, n_patterns: int) -> int:
    """Longer blocks mean fewer look-ups for each pattern, but more rows to build."""

    def cost(length: int) -> float:
        return math.ceil(n_items / length) * (n_patterns + ROW_COST * 2 ** (length + 1))

    return min(range(1, _MOST_ITEMS_IN_BLOCK + 1), key=cost)

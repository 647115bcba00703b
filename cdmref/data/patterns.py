"""Distinct response patterns, and their layout for the E-step."""

import math
from functools import lru_cache
from itertools import pairwise

import numpy as np

from cdmref._kernels.lanes import LANES
from cdmref._kernels.layout import MISSING, Answers, Codes, Floats, Integers
from cdmref._kernels.patterns import append_digits, gather_rows, grow_tries

# Measured costs in one E-step, in units of looking up one table row for one pattern.
_ROW_COST = 3.0
_MOST_ITEMS_IN_BLOCK = 8


def collapse(codes: Codes, population: Integers) -> tuple[Integers, Integers]:
    """Number the distinct columns of an item x person array, in order within each population.

    Returns a person with each pattern, and each person's pattern.
    """
    keys = population.astype(np.int64)
    n_distinct, done = int(keys.max()) + 1, 0
    while done < len(codes):
        room = int(math.log(2**62 / n_distinct, 3))
        append_digits(keys, codes[done : done + room])
        distinct, keys = np.unique(keys, return_inverse=True)
        n_distinct, done = len(distinct), done + room
    holders = np.empty(n_distinct, np.int64)
    holders[keys] = np.arange(len(keys))
    return holders, keys


def tabulate(patterns: Codes, weights: Floats, first_pattern: Integers) -> Answers:
    """Cut the items into blocks, so that the E-step looks up products instead of forming them."""
    n_items, n_patterns = patterns.shape
    block_items = _block_length(n_items, n_patterns)
    block_rows = 2 ** (block_items + 1)
    if patterns.max() == MISSING:  # how fast the rows grow now depends on the design of the test
        block_items, block_rows = n_items, block_rows * 2 // 3
    most_rows = 2 * n_items + 2 + n_items * min(n_patterns, 2 * block_rows)
    rows = np.empty((n_items, n_patterns), np.uint32)
    parents, leaves, children = (np.zeros(size * most_rows, np.uint32) for size in (1, 1, 2))
    n_blocks, n_rows = grow_tries(
        patterns, block_items, block_rows, rows, parents, leaves, children
    )
    ones = 2 * n_items * LANES
    by_pattern = np.full((n_patterns, n_blocks), ones, np.uint32)
    needed = np.ascontiguousarray(by_pattern[:, : gather_rows(rows[:n_blocks], ones, by_pattern)])
    return Answers(needed, weights, first_pattern, parents[:n_rows].copy(), leaves[:n_rows].copy())


def divide(answers: Answers, n_parts: int) -> list[Answers]:
    """Cut the patterns into stretches whose E-steps add up to the whole."""
    ends = np.linspace(0, len(answers.weights), n_parts + 1).astype(np.int64)
    return [
        answers._replace(
            rows=answers.rows[first:last],
            weights=answers.weights[first:last],
            first_pattern=np.clip(answers.first_pattern - first, 0, last - first),
        )
        for first, last in pairwise(ends)
    ]


@lru_cache(maxsize=1024)
def _block_length(n_items: int, n_patterns: int) -> int:
    """Longer blocks mean fewer look-ups for each pattern, but more rows to build."""

    def cost(length: int) -> float:
        return math.ceil(n_items / length) * (n_patterns + _ROW_COST * 2 ** (length + 1))

    return min(range(1, _MOST_ITEMS_IN_BLOCK + 1), key=cost)

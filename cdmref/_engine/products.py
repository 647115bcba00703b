"""Tables of products of answers' probabilities, for one tile of classes and one segment of items.

A pattern's likelihood is the product of one table row for each block of items. Posteriors are
added to the same rows of a table of sums, which is then folded back onto the single answers.
"""

from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.lanes import LANES, Lanes, add, load, multiply, repeat, store
from cdmref._engine.layout import FIRST_LEAF, ONES, WEIGHTS, Answers, Design
from cdmref.arrays import Floats, Indices


class Rows(NamedTuple):
    """The table rows of a stretch of patterns in one segment."""

    offsets: Indices
    width: int


@inlined
def rows_of(answers: Answers, segment: int, first_pattern: int) -> Rows:
    """The rows from one pattern on."""
    width = answers.widths[segment]
    return Rows(answers.rows[answers.first_row[segment] + first_pattern * width :], width)


@inlined
def combine(left: Lanes, right: Lanes, in_logs: bool) -> Lanes:
    """The product of two likelihoods."""
    return add(left, right) if in_logs else multiply(left, right)


@inlined
def row(rows: Rows, pattern: int, block: int) -> int:
    """The offset of a pattern's row in the table."""
    return rows.offsets[np.uint64(pattern * rows.width + block)]


@inlined
def look_up(rows: Rows, table: Floats, pattern: int, in_logs: bool) -> Lanes:
    """A pattern's likelihood on the segment's items."""
    joint = load(table, row(rows, pattern, 0))
    for block in range(1, rows.width):
        joint = combine(joint, load(table, row(rows, pattern, block)), in_logs)
    return joint


@inlined
def add_to_rows(rows: Rows, sums: Floats, pattern: int, posterior: Lanes) -> None:
    """Count a posterior towards each of its pattern's rows."""
    for block in range(rows.width):
        offset = row(rows, pattern, block)
        store(sums, offset, add(load(sums, offset), posterior))


@subroutine
def build(
    design: Design,
    answers: Answers,
    segment: int,
    classes: Indices,
    factors: Floats,
    table: Floats,
    in_logs: bool,
) -> None:
    """Fill the table for a tile's classes. Its row of class weights must be in place."""
    wrong, right = factors, factors[design.first_cell[-1] :]
    items = answers.items[answers.first_item[segment] : answers.first_item[segment + 1]]
    store(table, ONES, repeat(0.0 if in_logs else 1.0))
    for lane in range(LANES):
        cells = design.cell_of_class[classes[lane]]
        for position in range(len(items)):
            cell, leaf = cells[items[position]], FIRST_LEAF + 2 * position * LANES + lane
            table[np.uint64(leaf)], table[np.uint64(leaf + LANES)] = wrong[cell], right[cell]
    first = answers.first_node[segment]
    parents, leaves = answers.parents[first:], answers.leaves[first:]
    for node in range(answers.first_node[segment + 1] - first):
        product = combine(load(table, parents[node]), load(table, leaves[node]), in_logs)
        store(table, answers.first_product + node * LANES, product)


@inlined
def clear(answers: Answers, segment: int, sums: Floats) -> None:
    """Zero the sums that a segment uses."""
    n_nodes = answers.first_node[segment + 1] - answers.first_node[segment]
    sums[: answers.first_product + n_nodes * LANES] = 0.0


@subroutine
def fold(
    design: Design, answers: Answers, segment: int, classes: Indices, sums: Floats, counts: Floats
) -> Lanes:
    """Add the sums to the counts of wrong and right answers; return the sums by class."""
    wrong, right = counts, counts[design.first_cell[-1] :]
    items = answers.items[answers.first_item[segment] : answers.first_item[segment + 1]]
    first = answers.first_node[segment]
    parents, leaves = answers.parents[first:], answers.leaves[first:]
    n_nodes = answers.first_node[segment + 1] - first
    for back in range(n_nodes):
        node = n_nodes - 1 - back
        posterior = load(sums, answers.first_product + node * LANES)
        parent, leaf = parents[np.uint64(node)], leaves[np.uint64(node)]
        store(sums, parent, add(load(sums, parent), posterior))
        store(sums, leaf, add(load(sums, leaf), posterior))
    for lane in range(LANES):
        cells = design.cell_of_class[classes[lane]]
        for position in range(len(items)):
            cell, offset = cells[items[position]], FIRST_LEAF + 2 * position * LANES + lane
            wrong[cell] += sums[np.uint64(offset)]
            right[cell] += sums[np.uint64(offset + LANES)]
    return load(sums, WEIGHTS)

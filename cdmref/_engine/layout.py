"""The arrays and codes that kernels exchange.

A *cell* is a set of an item's patterns that share one success probability. A *class* is a set
of profiles that share a cell on every item. Probabilities, expected counts and prior counts are
all vectors of one layout: a wrong answer in each cell, a right answer in each cell, and then
each profile of each population.
"""

from typing import NamedTuple

from cdmref._engine.lanes import LANES
from cdmref.arrays import Floats, Indices, Integers

CELLWISE, IDENTITY, LOGIT, LOG = 0, 1, 2, 3
# Offsets in a table: a row of ones, the class weights, then each item's wrong and right answer.
ONES, WEIGHTS, FIRST_LEAF = 0, LANES, 2 * LANES

# Estimates stay this far from 0 and 1, so that no answer is impossible and an estimate on the
# boundary can still leave it. It costs the log-likelihood at most 1e-10 an answer.
PROBABILITY_FLOOR = 1e-10
PROPORTION_FLOOR = 1e-16
# With fewer expected people than this, the data say nothing about a cell's probability.
EMPTY_CELL = 1e-6


class Structure(NamedTuple):
    """A model of each population's class proportions; saturated if it has no terms."""

    n_populations: int
    terms: Floats  # log-linear term x profile; attribute x profile if there are nodes
    nodes: Floats  # abilities of a higher-order structure
    node_weights: Floats
    bounds: Floats  # on the size of each parameter


class Design(NamedTuple):
    """Item models, as offsets into flat arrays. Each ``first_*`` ends with the total."""

    solver: Integers  # by item: CELLWISE, or the link of an additive item
    first_cell: Integers
    first_edge: Integers
    edge_lower: Integers  # a monotone item has P(lower cell) <= P(upper cell) on each edge
    edge_upper: Integers
    first_entry: Integers  # where an additive item's tableau starts
    n_effects: Integers
    bits_of_cell: Integers  # bit k: whether the cell masters its item's attribute k
    class_of_profile: Indices
    cell_of_class: Indices  # class x item; each population has as many classes
    structure: Structure


class Answers(NamedTuple):
    """Distinct response patterns, each a product of one table row for each block of items.

    Blocks are gathered into *segments*, each with a table of its own that fits the cache. Rows
    are named by their offset in it.
    """

    weights: Floats
    first_pattern: Integers  # by population, and then the total
    items: Indices  # in the order of the segments
    rows: Indices  # for each segment, pattern x block
    parents: Indices  # each row from ``first_product`` on is a parent row times a leaf
    leaves: Indices
    first_product: int
    widths: Integers  # by segment: the most rows that a pattern has
    first_item: Integers
    first_row: Integers
    first_node: Integers


class Objective(NamedTuple):
    """What is maximised."""

    prior_counts: Floats  # added to the expected counts: shapes, less one for a mode
    has_prior: bool
    structured: bool
    monotone: bool
    variational: bool

"""The arrays and codes that kernels exchange.

A *cell* is a set of an item's patterns that share one success probability. A *class* is a set
of profiles that share a cell on every item. Probabilities, expected counts and prior counts are
all vectors of one layout: a wrong answer in each cell, a right answer in each cell, and then
each profile of each population.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]
type Indices = NDArray[np.uint32]
type Codes = NDArray[np.uint8]
type Flags = NDArray[np.bool_]

WRONG, RIGHT, MISSING = 0, 1, 2
CELLWISE, IDENTITY, LOGIT, LOG = 0, 1, 2, 3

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
    cell_of_class: Indices  # tile x item x lane; each population has as many tiles
    structure: Structure


class Answers(NamedTuple):
    """Distinct response patterns, each a product of one table row for each block of items."""

    rows: Indices  # pattern x block
    weights: Floats
    first_pattern: Integers  # by population, and then the total
    parents: Indices  # each row beyond the leaves is a parent row times a leaf
    leaves: Indices


class Objective(NamedTuple):
    """What is maximised."""

    prior_counts: Floats  # added to the expected counts: shapes, less one for a mode
    has_prior: bool
    structured: bool
    monotone: bool
    variational: bool

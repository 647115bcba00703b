"""The item parameters, as the sampler takes them.

A *candidate* is one model for a block. Its *coordinates* are the linear predictors of some latent
groups. Its *rows* are all its distinct predictors, the coordinates first. Each coordinate lies
between *bounds* that depend on earlier ones only. Rows and bounds are *sums* of *terms*.

A *shaped* candidate has the learnt prior: its first two coordinates are the item's ends, and each
further one breaks the stick between its bounds. Any other has Beta priors, as prior counts.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdmref.arrays import Floats, Indices, Integers

type Records = NDArray[np.void]
type Record = np.void

N_ENDS = 2
MOST_TIED = 32  # a saturated candidate with more coordinates needs no whitening


def _record(whole: str, real: str = "") -> np.dtype:
    fields = [(name, "u4") for name in whole.split()] + [(name, "f8") for name in real.split()]
    return np.dtype(fields, align=True)


TERM = _record("coordinate", "weight")
SUM = _record("first_term end_term", "constant")
COORDINATE = _record(
    # Its bounds among the sums; and in the lists, the rows and the coordinates that it moves.
    "first_lower first_upper end_upper first_moved first_bounded end_bounded "
    "power"  # a stick's density is (1 - share)^power
)
CANDIDATE = _record(
    "link is_shaped size first_coordinate n_rows first_row first_place first_whitening",
    "log_constant",
)
# A block has ends if any two ordered probabilities of its latent groups ``low`` and ``high`` can
# keep its shape between them.
BLOCK = _record("first_latent end_latent has_ends low high")
# The blocks that share one choice of candidate: an item's, in each group of people.
ITEM = _record("first_block end_block first_candidate n_candidates")


class Candidates(NamedTuple):
    """All forms of block in a model."""

    headers: Records
    coordinates: Records
    sums: Records
    terms: Records
    lists: Indices  # from ``first_place`` on: the row of each of a block's latent groups
    whitening: Floats  # coordinate x coordinate: makes a stick's prior about standard normal


class Items(NamedTuple):
    """The blocks of a model."""

    items: Records
    blocks: Records
    latent_groups: Indices  # block after block; a block's coordinates are kept in its places
    prior_counts: Floats  # answer x latent group
    model_shape: float  # of the Dirichlet prior on the shares of the item models


class ItemState(NamedTuple):
    """Where a chain stands."""

    coordinates: Floats
    models: Integers  # by item: which of its candidates
    population: Floats  # of the ends: see ``ends.py``

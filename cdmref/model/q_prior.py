"""The prior of a Q-matrix that is sampled with the other parameters. It is our own.

Each row differs from a *centre*, in those entries that are *free*. Its *kind* is how many of the
centre's attributes it drops and how many others it adds. The rows of a test share the probabilities
of the kinds, which are Dirichlet, and the rows of one kind are equally likely:

    p(Q) ∝ Π_kinds Γ(shape + rows of that kind) / Π_rows C(free ones, dropped) C(free zeros, added)

for any Q whose rows each have at least one attribute and at most ``most``. A row without a free
entry takes no part. So the test itself tells how often its experts err, or how many attributes its
items need. To validate a Q-matrix the centre is that matrix, and to learn one it is all zeros.
"""

from dataclasses import dataclass

import numpy as np

from cdmref.arrays import Flags, Floats
from cdmref.data.qmatrix import MAX_ATTRIBUTES_PER_ITEM

# Dropped x added. The experts are expected to be right about two rows in three, with the weight of
# sixty rows. Dropping is favoured, since the items' prior lets an attribute matter very little: the
# answers can show beyond doubt that one is needed, but hardly that it is not.
ERRORS = np.array([[40.0, 2.8, 0.12], [15.0, 1.0, 0.08], [1.2, 0.12, 0.01]])
# By the number of attributes added. Most items need one to three. With much less weight, a test
# can talk itself into giving every item all attributes, since a tiny effect costs nothing.
SIZES = np.array([[20.0, 20.0, 12.0, 5.0, 0.5, 0.05]])
_MOST_REQUIRED = 5  # unless a given row has as many


@dataclass(frozen=True, eq=False)
class QPrior:
    """``centre`` and ``free`` are item x attribute. A kind that has no shape is ruled out."""

    centre: Flags
    free: Flags
    shapes: Floats
    most: int

    @classmethod
    def around(cls, q: Flags) -> "QPrior":
        """For a Q-matrix that experts wrote."""
        return cls(q, np.ones(q.shape, bool), ERRORS, _most(q))

    @classmethod
    def sparse(cls, known: Floats) -> "QPrior":
        """For a Q-matrix of which only the entries that are not NaN are known."""
        return cls(known == 1, np.isnan(known), SIZES, _most(known == 1))


def _most(q: Flags) -> int:
    wanted = max(int(q.sum(axis=1).max()) + 1, _MOST_REQUIRED)
    return min(wanted, q.shape[1], MAX_ATTRIBUTES_PER_ITEM)

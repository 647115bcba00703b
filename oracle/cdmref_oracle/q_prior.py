"""The oracle's own statement of the prior of a Q-matrix.

It follows the formula in the docstring of cdmref's `model/q_prior.py`.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import comb, gammaln

from .arrays import Flags, Floats, Indices
from .item_models import binary_rows

# The Dirichlet shapes of the kinds of q-vector, by the attributes dropped and added.
ERRORS = np.array([[40.0, 2.8, 0.12], [15.0, 1.0, 0.08], [1.2, 0.12, 0.01]])
SIZES = np.array([[20.0, 20.0, 12.0, 5.0, 0.5, 0.05]])
_MOST = 5


@dataclass(frozen=True, eq=False)
class QPrior:
    """Q-vectors differ from the `centre` in its `free` entries. Both are item x attribute.

    Examples
    --------
    >>> [len(each) for each in QPrior.sparse([[1, np.nan], [np.nan, np.nan]]).candidates()]
    [2, 3]
    """

    centre: Flags
    free: Flags
    shapes: Floats

    @classmethod
    def around(cls, q: ArrayLike) -> Self:
        """For a Q-matrix that experts wrote."""
        return cls(np.asarray(q) == 1, np.ones(np.shape(q), bool), ERRORS)

    @classmethod
    def sparse(cls, known: ArrayLike) -> Self:
        """For one whose unknown entries are NaN."""
        entries = np.asarray(known, float)
        return cls(entries == 1, np.isnan(entries), SIZES)

    @property
    def most(self) -> int:
        """Attributes of one item."""
        return max(_MOST, int(self.centre.sum(axis=1).max()) + 1)

    def candidates(self) -> list[Flags]:
        """For each item, the q-vectors that it may have."""
        rows, found = binary_rows(self.centre.shape[1])[1:] == 1, []
        for centre, free in zip(self.centre, self.free, strict=True):
            dropped, added = _changes(centre, rows)
            has_shape = (dropped < len(self.shapes)) & (added < self.shapes.shape[1])
            keeps_the_rest = (rows == centre)[:, ~free].all(axis=1)
            found.append(rows[has_shape & keeps_the_rest & (rows.sum(axis=1) <= self.most)])
        return found

    def log_density(self, q: Flags) -> Floats:
        """Of each of some possible Q-matrices, but for a constant."""
        takes_part = self.free.any(axis=1)
        q, centre, free = q[:, takes_part], self.centre[takes_part], self.free[takes_part]
        dropped, added = _changes(centre, q)
        kinds = np.ravel_multi_index((dropped, added), self.shapes.shape)
        counts = (kinds[..., None] == np.arange(self.shapes.size)).sum(axis=1)
        ways = comb((free & centre).sum(axis=1), dropped) * comb(
            (free & ~centre).sum(axis=1), added
        )
        return gammaln(self.shapes.ravel() + counts).sum(axis=1) - np.log(ways).sum(axis=1)

    def draw(self, rng: np.random.Generator) -> Flags:
        """One Q-matrix: the kinds' shares, the kinds and the entries, until all are possible."""
        while True:
            shares, q = rng.dirichlet(self.shapes.ravel()), self.centre.copy()
            for item in np.flatnonzero(self.free.any(axis=1)):
                kind = np.unravel_index(rng.choice(len(shares), p=shares), self.shapes.shape)
                for count, places in zip(
                    kind, (self.centre[item], ~self.centre[item]), strict=True
                ):
                    q[item, rng.permutation(np.flatnonzero(places & self.free[item]))[:count]] ^= (
                        True
                    )
                if (
                    _changes(self.centre[item], q[item]) != kind
                    or not 0 < q[item].sum() <= self.most
                ):
                    break
            else:
                return q


def _changes(centre: Flags, q: Flags) -> tuple[Indices, Indices]:
    """How many attributes each q-vector drops, and how many it adds."""
    return (centre & ~q).sum(axis=-1), (q & ~centre).sum(axis=-1)

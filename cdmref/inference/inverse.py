"""Inverting an information matrix that may be singular, or even negative in some directions.

The directions in which the parameters may move are taken a tile at a time. Each tile is made
conjugate to those before it, and then split by its curvature. That costs what a Cholesky
inverse does, holds only a triangle, and lets directions be added later.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, sparse

from cdmref.arrays import Floats
from cdmref.inference.free_parameters import Units
from cdmref.inference.products import Matrix, dense, folded_product, from_blocks, product, tiles
from cdmref.parallel import Threads

# Information is scaled to a diagonal of about one. A direction with less than this is flat: a
# ridge of the likelihood shows curvature of up to this size at the default tolerance.
_FLAT = 1e-6
# Without negative information, no term between two of an inverse's directions can exceed this.
_STRONGEST_COUPLING = 2.0


@dataclass(frozen=True, eq=False)
class Curvature:
    """The information of the data and of a prior, and by parameter the size to judge it by."""

    of_data: Matrix
    of_prior: sparse.csr_array | None
    scales: Floats

    def times(self, rows: Matrix) -> Floats:
        """``rows @`` the sum."""
        result = product(rows, self.of_data)
        if self.of_prior is not None:
            result += product(rows, self.of_prior)
        return result

    def folded(self, rows: Floats) -> Floats:
        """What stands for ``times`` in quadratic forms: see ``folded_product``."""
        result = folded_product(rows, self.of_data)
        return result if self.of_prior is None else result + product(rows, self.of_prior)


@dataclass(frozen=True, eq=False)
class Inverse:
    """Directions, as the columns of panels. A panel leaves out its last rows if they are zero.

    Attributes
    ----------
    root
        The inverse is the sum of ``panel @ panel.T``.
    flat
        Where the information is singular or negative. Each has the length of a standard error at
        the limit of flatness.
    is_maximum
        Whether no direction has negative information.
    """

    root: tuple[Matrix, ...] = ()
    flat: tuple[Matrix, ...] = ()
    is_maximum: bool = True

    @property
    def n_flat(self) -> int:
        """How many directions are flat."""
        return sum(panel.shape[1] for panel in self.flat)

    def times(self, rows: Matrix) -> Floats:
        """``rows @`` the inverse."""
        result = np.zeros(rows.shape)
        for panel in self.root:
            along = _along(rows, panel)
            if sparse.issparse(along) or dense(along).any():
                result[:, : panel.shape[0]] += product(along, panel.T)
        return result

    def extended(self, curvature: Curvature, directions: sparse.csr_array) -> "Inverse":
        """The inverse over these directions too, which are the rows."""
        inverse, cuts = self, tiles(directions.shape[0])
        with Threads() as threads:
            for own in cuts:
                tile = directions if len(cuts) == 1 else directions[own]
                height = directions.shape[1] if own == cuts[-1] else int(tile.indices.max()) + 1
                inverse = inverse._with_tile(curvature, tile, height, threads)
        return inverse

    def _with_tile(
        self, curvature: Curvature, tile: sparse.csr_array, height: int, threads: Threads
    ) -> "Inverse":
        height = max([height, *(panel.shape[0] for panel in self.root + self.flat)])
        rows, axes = curvature.times(tile), np.zeros((height, tile.shape[0]))
        axes[tile.indices, np.arange(tile.shape[0]).repeat(np.diff(tile.indptr))] = tile.data
        block = tile @ rows.T
        # On a long test, most items tell nothing of each other.
        coupled = [panel for panel in self.root if rows[:, : panel.shape[0]].any()]
        shares = list(threads.map(partial(_along, rows), coupled))

        def conjugate(own: slice) -> None:
            for panel, share in zip(coupled, shares, strict=True):
                part = dense(panel[own])
                axes[own][: len(part)] -= part @ share.T

        list(threads.map(conjugate, tiles(height) if coupled else []))
        for share in shares:
            block -= share @ share.T
        top = 0 if coupled else int(tile.indices.min())
        mixing, n_flat, is_maximum = _split(block, axes[top:], curvature.scales[top:height])
        for coupling in threads.map(partial(_along, rows), self.flat):
            is_maximum &= bool(abs(coupling.T @ mixing).max() < _STRONGEST_COUPLING)
        flat, root = (
            (np.ascontiguousarray(own),) if own.size else () for own in np.hsplit(axes, [n_flat])
        )
        return Inverse(self.root + root, self.flat + flat, self.is_maximum and is_maximum)


def _split(block: Floats, axes: Floats, scales: Floats) -> tuple[Floats, int, bool]:
    """Replace the axes by conjugate combinations of them, the flat ones first.

    Returns the combinations, how many are flat, and whether none is negative.
    """
    factor, failure = linalg.lapack.dpotrf(block)
    if not failure:
        mixing = linalg.lapack.dtrtri(factor)[0]
        root = linalg.blas.dtrmm(1.0, mixing, axes.T, trans_a=1).T
        # The trace of the scaled inverse bounds its largest eigenvalue.
        if scales @ np.vecdot(root, root) < 1 / _FLAT:
            axes[:] = root
            return mixing, 0, True
    scaled = axes * np.sqrt(scales)[:, None]
    curvatures, mixing = linalg.eigh(block, scaled.T @ scaled, check_finite=False)
    mixing /= np.sqrt(np.maximum(curvatures, _FLAT))
    for own in tiles(len(axes)):
        axes[own] = axes[own] @ mixing
    return mixing, int((curvatures <= _FLAT).sum()), bool(curvatures[0] > -_FLAT)


def itemwise_inverse(curvature: Curvature, kinds: list[Units], directions: list[Floats]) -> Inverse:
    """Of an outer product without terms between units. ``directions`` has a stack by form."""
    matrix, roots, flats = curvature.of_data, [], []
    matrix = matrix if curvature.of_prior is None else matrix + curvature.of_prior
    for units, rows in zip(kinds, directions, strict=True):
        own = units.parameters
        left, right = np.broadcast_arrays(own[:, :, None], own[:, None])
        blocks = np.asarray(matrix[left.ravel(), right.ravel()]).reshape(rows.shape)
        sizes = np.matvec(rows**2, curvature.scales[own])
        rows = rows / np.sqrt(np.where(sizes > 0, sizes, 1.0))[..., None]
        curvatures, mixing = np.linalg.eigh(rows @ blocks @ rows.mT)
        axes = rows.mT @ mixing / np.sqrt(np.maximum(curvatures, _FLAT))[:, None]
        curved = (curvatures > _FLAT)[:, None]
        roots.append((own, own, axes * curved))
        flats.append((own, own, axes * ~curved))
    root, flat = (from_blocks(stacks, matrix.shape) for stacks in (roots, flats))
    return Inverse((root,), (flat,) * (flat.nnz > 0))


def loadings(rows: sparse.csr_array, panels: tuple[Matrix, ...]) -> Floats:
    """``rows @`` the panels side by side, less some columns of zeros."""
    parts = [np.empty((rows.shape[0], 0))]
    for panel in panels:
        part = _along(rows, panel)
        if isinstance(part, sparse.csr_array) and part.shape[1] > 4 * part.shape[0]:
            part = part[:, np.unique(part.indices)]
        parts.append(dense(part))
    return np.hstack(parts)


def _along(rows: Matrix, panel: Matrix) -> Matrix:
    return (rows if rows.shape[1] == panel.shape[0] else rows[:, : panel.shape[0]]) @ panel

"""Inverting an information matrix that may be singular, or even negative in some directions.

With the matrix scaled to a diagonal of about one, eigenvectors below ``FLAT`` are flat, and the
inverse is taken over the others. ``spectral_inverse`` is that definition as it stands.
``Inverse.of`` gives the same from a factorisation, at about the cost of a Cholesky inverse.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse

from cdmref.arrays import Floats
from cdmref.inference.factorisation import FLAT, Curvature, Factorisation
from cdmref.inference.products import Matrix, dense, from_blocks, panel_product, product
from cdmref.inference.spectrum import Spectrum, across, combined, weak_spectrum
from cdmref.model.blocks import Batch


@dataclass(frozen=True, eq=False)
class Inverse:
    """Directions, as the columns of panels. A panel leaves out its last rows if they are zero.

    Attributes
    ----------
    root
        The inverse is the sum of ``panel @ panel.T``, after the correction.
    flat
        Where the information is singular or negative. Each has the length of a standard error at
        the limit of flatness.
    is_maximum
        Whether no direction has negative information.
    correction
        ``(left, right)``: each panel of the root lacks ``left @ right.T @ panel``, which takes the
        flat directions out of it. Adding that would fill the panels' triangle.
    factorisation
        From which ``extended`` goes on.
    """

    root: tuple[Matrix, ...] = ()
    flat: tuple[Matrix, ...] = ()
    is_maximum: bool = True
    correction: tuple[Floats, Floats] | None = None
    factorisation: Factorisation | None = None

    @classmethod
    def of(cls, factorisation: Factorisation) -> "Inverse":
        """If some information is negative, the result says so and holds no directions."""
        if not (factorisation.weak.size or factorisation.null.size):
            return cls(factorisation.firm, factorisation=factorisation)
        if factorisation.is_plainly_negative:
            return cls(is_maximum=False)
        factorisation = factorisation.with_null_apart()
        if (spectrum := weak_spectrum(factorisation)) is None:
            return cls(is_maximum=False)
        root = factorisation.firm + (spectrum.curved,) * (spectrum.curved.size > 0)
        flat = np.hstack([factorisation.null, spectrum.flat])
        if not flat.size:
            return cls(root, factorisation=factorisation)
        curvature, left = factorisation.curvature, -flat
        if spectrum.flat.size:
            lengthening = _lengthening(root, spectrum, curvature.scales)
            left[:, -spectrum.flat.shape[1] :] += curvature.without(flat, lengthening)
        correction = left, flat * curvature.scales[:, None]
        flat /= np.sqrt(FLAT)
        return cls(root, (flat,), True, correction, factorisation)

    @property
    def n_flat(self) -> int:
        """How many directions are flat."""
        return sum(panel.shape[1] for panel in self.flat)

    def extended(self, directions: sparse.csr_array) -> "Inverse":
        """The inverse over these directions too, which are the rows. A saddle stays one."""
        if not self.is_maximum:
            return self
        assert self.factorisation is not None
        return Inverse.of(self.factorisation.extended(directions))

    def times(self, rows: Matrix) -> Floats:
        """``rows @`` the inverse."""
        result = np.zeros(rows.shape)
        for panel, along in zip(self.root, self._along_root(rows), strict=True):
            if sparse.issparse(along) or dense(along).any():
                result[:, : panel.shape[0]] += product(along, panel.T)
        if self.correction:
            left, right = self.correction
            result += product(product(result, right), left.T)
        return result

    def loadings(self, rows: sparse.csr_array) -> Floats:
        """A factor of ``rows @`` the inverse ``@ rows.T``."""
        return _side_by_side(rows.shape[0], self._along_root(rows))

    def flat_loadings(self, rows: sparse.csr_array) -> Floats:
        """``rows @`` the flat directions, less some columns of zeros."""
        return _side_by_side(rows.shape[0], (panel_product(rows, panel) for panel in self.flat))

    def _along_root(self, rows: Matrix) -> Iterator[Matrix]:
        if not self.correction:
            return (panel_product(rows, panel) for panel in self.root)
        left, right = self.correction
        weights = product(rows, left)
        rank = sum(panel.shape[1] for panel in self.root)
        if 4 * len(weights) < min(self.n_flat, rank):  # then it costs less to correct the rows
            corrected = dense(rows) + product(weights, right.T)
            return (panel_product(corrected, panel) for panel in self.root)
        pairs = zip(self.root, self._overlaps, strict=True)
        return (panel_product(rows, panel) + weights @ overlap for panel, overlap in pairs)

    @cached_property
    def _overlaps(self) -> list[Matrix]:
        assert self.correction is not None
        return [panel_product(self.correction[1].T, panel) for panel in self.root]


def _lengthening(root: tuple[Floats, ...], spectrum: Spectrum, scales: Floats) -> Floats:
    """V B T, which makes up for the information that the root V loses with the flat directions X.

    With B = V'SX and eigenvalues L, the information in V - X B' is I - B L B'. Its inverse square
    root is I + B T B', where T = (W + W W)^-1 L and W = (I - L B'B)^(1/2).
    """
    overlaps = across(root, spectrum.flat * scales[:, None])
    eigenvalues = np.diag(spectrum.eigenvalues)
    square = np.eye(len(eigenvalues)) - eigenvalues @ overlaps.T @ overlaps
    middle = np.linalg.solve(linalg.sqrtm(square).real + square, eigenvalues)
    return combined(root, overlaps @ middle, len(scales))


def spectral_inverse(curvature: Curvature, directions: sparse.csr_array) -> Inverse:
    """From all eigenvectors. That takes ten times as long, but serves for negative information."""
    products = dense(directions * curvature.scales @ directions.T)
    eigenvalues, mixing = linalg.eigh(directions @ curvature.times(directions).T, products)
    axes = directions.T @ (mixing / np.sqrt(np.maximum(eigenvalues, FLAT)))
    flat, root = np.hsplit(axes, [int((eigenvalues <= FLAT).sum())])
    return Inverse((root.copy(),), (flat.copy(),), bool(eigenvalues[0] > -FLAT))


def itemwise_inverse(
    curvature: Curvature, batches: list[Batch], directions: list[Floats]
) -> Inverse:
    """Of an outer product without terms between blocks. ``directions`` has a stack by form."""
    matrix, roots, flats = curvature.of_data, [], []
    matrix = matrix if curvature.of_prior is None else matrix + curvature.of_prior
    for batch, rows in zip(batches, directions, strict=True):
        parameters = batch.effects
        left, right = np.broadcast_arrays(parameters[:, :, None], parameters[:, None])
        blocks = np.asarray(matrix[left.ravel(), right.ravel()]).reshape(rows.shape)
        sizes = np.matvec(rows**2, curvature.scales[parameters])
        rows = rows / np.sqrt(np.where(sizes > 0, sizes, 1.0))[..., None]
        curvatures, mixing = np.linalg.eigh(rows @ blocks @ rows.mT)
        axes = rows.mT @ mixing / np.sqrt(np.maximum(curvatures, FLAT))[:, None]
        curved = (curvatures > FLAT)[:, None]
        roots.append((parameters, parameters, axes * curved))
        flats.append((parameters, parameters, axes * ~curved))
    root, flat = (from_blocks(stacks, matrix.shape) for stacks in (roots, flats))
    return Inverse((root,), (flat,) * (flat.nnz > 0))


def _side_by_side(n_rows: int, parts: Iterable[Matrix]) -> Floats:
    """Less some columns of zeros."""
    columns = [np.empty((n_rows, 0))]
    for part in parts:
        if isinstance(part, sparse.csr_array) and part.shape[1] > 4 * part.shape[0]:
            part = part[:, np.unique(part.indices)]
        columns.append(dense(part))
    return np.hstack(columns)

"""The eigenvectors of a factorised information matrix whose eigenvalues are below ``FLAT``.

With information A and scales S, they solve A x = lambda S x. Write x = F c + R z for the weak
directions F and the firm ones R. As R'AR = I and R'AF = 0, the firm part is z = lambda R'S x.
Iterating that, with a Rayleigh-Ritz step for c and lambda, is inverse subspace iteration. Each
step multiplies the error by at most lambda x trace(R'SR), which the factorisation keeps below one.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from cdmref.arrays import Floats
from cdmref.inference.factorisation import FLAT, Factorisation, whitened
from cdmref.inference.products import panel_product

# The first estimates of the eigenvalues are too high, but by less than a factor of two.
_PERHAPS_FLAT = 2 * FLAT
_TOLERANCE = 1e-7 * FLAT**0.5  # of z, which is below the root of its eigenvalue
_MOST_STEPS = 100  # each leaves at most 0.7 of the error, and usually a thousandth


@dataclass(frozen=True, eq=False)
class Spectrum:
    """What a factorisation's weak directions turn out to be.

    Attributes
    ----------
    eigenvalues, flat
        The eigenpairs below ``FLAT``, without the null ones. The vectors are orthonormal when
        scaled.
    curved
        The remaining directions, as one more firm panel.
    """

    eigenvalues: Floats
    flat: Floats
    curved: Floats


def weak_spectrum(factorisation: Factorisation) -> Spectrum | None:
    """Split the weak directions; ``None`` if an eigenvalue is below ``-FLAT``."""
    curvature, among_weak = factorisation.curvature, factorisation.among_weak
    weak = curvature.without(factorisation.null, factorisation.weak)
    vectors, information, mixing = weak, among_weak, np.eye(len(among_weak))
    firm_parts = np.zeros((sum(panel.shape[1] for panel in factorisation.firm), len(mixing)))
    for _ in range(_MOST_STEPS):
        scaled = vectors * np.sqrt(curvature.scales)[:, None]
        eigenvalues, turn = linalg.eigh(information, scaled.T @ scaled, check_finite=False)
        if (eigenvalues <= -FLAT).any():
            return None
        vectors, mixing, firm_parts = vectors @ turn, mixing @ turn, firm_parts @ turn
        count = int((eigenvalues < _PERHAPS_FLAT).sum())
        wanted = eigenvalues[:count] * across(
            factorisation.firm, vectors[:, :count] * curvature.scales[:, None]
        )
        change = wanted - firm_parts[:, :count]
        if abs(change).max(initial=0.0) < _TOLERANCE:
            break
        firm_parts[:, :count] = wanted
        shift = combined(factorisation.firm, change, len(weak))
        vectors[:, :count] += curvature.without(factorisation.null, shift)
        information = mixing.T @ among_weak @ mixing + firm_parts.T @ firm_parts
    is_flat = eigenvalues <= FLAT
    rest = mixing[:, ~is_flat]
    curved = whitened(weak @ rest, rest.T @ among_weak @ rest)
    return Spectrum(eigenvalues[is_flat], vectors[:, is_flat], curved)


def across(panels: tuple[Floats, ...], columns: Floats) -> Floats:
    """The panels side by side, transposed, ``@ columns``."""
    parts = (panel_product(columns.T, panel).T for panel in panels)
    return np.vstack([np.empty((0, columns.shape[1])), *parts])


def combined(panels: tuple[Floats, ...], coefficients: Floats, height: int) -> Floats:
    """The panels side by side ``@ coefficients``."""
    result, first = np.zeros((height, coefficients.shape[1])), 0
    for panel in panels:
        result[: len(panel)] += panel @ coefficients[first : first + panel.shape[1]]
        first += panel.shape[1]
    return result

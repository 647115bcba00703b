"""Long sums, taken a stretch at a time: memory stays small, and Ctrl-C is heard in between."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas

from cdmref._kernels.layout import Floats
from cdmref.inference.products import tiles

_CELLS_AT_ONCE = 2**17  # a few such arrays fit in the cache
_FEWEST_TERMS = 256  # with fewer, a large product waits on memory


def stretches(length: int, width: int, least: int = 1) -> list[slice]:
    """Cut ``length`` things of ``width`` cells each into stretches of ``least`` things or more."""
    return tiles(length, max(_CELLS_AT_ONCE // max(width, 1), least))


def inner_products(n_rows: int, length: int, rows: Callable[[slice], Floats]) -> Floats:
    """Row x row, for rows that are made a stretch of their ``length`` at a time."""
    total = np.zeros((n_rows, n_rows), order="F")
    for stretch in stretches(length, n_rows, _FEWEST_TERMS):
        total = blas.dsyrk(1.0, rows(stretch).T, beta=1.0, c=total, trans=1, overwrite_c=1)
    for band in stretches(n_rows, n_rows, _FEWEST_TERMS):  # only the upper triangle is filled
        total[band.stop :, band] = total[band, band.stop :].T
        total[band, band] += np.triu(total[band, band], 1).T
    return total.T

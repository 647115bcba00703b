"""Long sums, taken a part at a time: memory stays small, and Ctrl-C is heard in between."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from cdmref.arrays import Floats, Integers
from cdmref.inference.products import tiles

_ENTRIES_AT_ONCE = 2**17  # a few such arrays fit in the cache
_FEWEST_TERMS = 256  # with fewer, a large product waits on memory
# A vector counts towards the rank if this share of its squared length is new.
_NEW_DIRECTION = 1e-12
_PIVOTS_AT_ONCE = 768
_WEAKEST_PIVOT = 0.01  # relative to the best that waits for a later turn


def at_once(width: int, least: int = 1) -> int:
    """How many things of ``width`` entries each fit in the cache; ``least`` at any rate."""
    return max(_ENTRIES_AT_ONCE // max(width, 1), least)


def inner_products(n_rows: int, length: int, rows: Callable[[slice], Floats]) -> Floats:
    """Row x row, for rows that are made a part of their ``length`` at a time."""
    total = np.zeros((n_rows, n_rows), order="F")
    for tile in tiles(length, at_once(n_rows, _FEWEST_TERMS)):
        total = blas.dsyrk(1.0, rows(tile).T, beta=1.0, c=total, trans=1, overwrite_c=1)
    return symmetric(total)


def symmetric(upper: Floats) -> Floats:
    """Fill in, in place, the triangle that ``dsyrk`` leaves at zero."""
    for band in tiles(len(upper), at_once(len(upper), _FEWEST_TERMS)):
        upper[band.stop :, band] = upper[band, band.stop :].T
        upper[band, band] += np.triu(upper[band, band], 1).T
    return upper.T


def pivoted_root(products: Floats) -> tuple[Floats, Integers]:
    """The Cholesky factor of the inner products of a basis among some vectors, and that basis.

    LAPACK takes the strongest few hundred at a time, as all at once could take it many seconds.
    """
    size, left, basis, rows = len(products), np.arange(len(products)), [], []
    while True:
        order = np.argsort(-products.diagonal(), kind="stable")
        chosen, waiting = order[:_PIVOTS_AT_ONCE], order[_PIVOTS_AT_ONCE:]
        weakest = _WEAKEST_PIVOT * products.diagonal()[waiting].max(initial=0.0)
        factor, pivots, rank, _ = lapack.dpstrf(
            products[chosen][:, chosen], tol=max(weakest, _NEW_DIRECTION)
        )
        chosen, rest = np.split(chosen[pivots - 1], [rank])
        row = np.zeros((rank, size))
        row[:, left[chosen]] = factor = np.triu(factor[:rank, :rank])
        basis.append(left[chosen])
        rows.append(row)
        if not len(waiting):
            break
        rest = np.concatenate([rest, waiting])
        ahead = blas.dtrsm(1.0, factor, products[chosen][:, rest], trans_a=1)
        row[:, left[rest]] = ahead
        alive = products.diagonal()[rest] - (ahead**2).sum(axis=0) > _NEW_DIRECTION
        if not alive.any():
            break
        rest, ahead = rest[alive], ahead[:, alive]
        remaining = np.empty((len(rest), len(rest)))
        for tile in tiles(len(rest), _PIVOTS_AT_ONCE):
            remaining[tile] = products[rest[tile]].take(rest, axis=1) - ahead[:, tile].T @ ahead
        products, left = remaining, left[rest]
    whole = np.concatenate(basis)
    root, done = np.empty((len(whole), len(whole)), order="F"), 0
    for row in rows:
        root[done : done + len(row)] = row.take(whole, axis=1)
        done += len(row)
    return root, whole

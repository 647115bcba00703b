"""Weighted isotonic regression on a partial order.

Under order constraints, the binomial likelihood is maximised by the weighted least-squares
isotonic regression of the observed rates, with a *node* for each latent group. That problem's dual
is a non-negative least-squares problem in one multiplier for each edge, solved here by the
active-set method. The edges with a positive multiplier always form a forest whose trees are the
pooled nodes, so each subproblem is one pass over the nodes, and the last M-step's forest is nearly
always right for the next.
"""

from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.layout import Orders
from cdmref.arrays import Floats, Integers

_ROUNDING = 1e-15


class IsotonicSpace(NamedTuple):
    """Scratch arrays of one thread. ``multipliers`` carries over from one call to the next."""

    multipliers: Floats  # by edge; positive on the forest
    proposals: Floats
    forest: Integers
    roots: Integers  # by node
    degrees: Integers
    links: Integers
    masses: Floats
    excesses: Floats


def isotonic_space(orders: Orders, n_latent: int) -> IsotonicSpace:
    """Allocate what the regression needs."""
    multipliers, proposals = np.zeros((2, orders.first_edge[-1]))
    forest, roots, degrees, links = np.empty((4, n_latent), np.int64)
    masses, excesses = np.empty((2, n_latent))
    return IsotonicSpace(multipliers, proposals, forest, roots, degrees, links, masses, excesses)


@inlined
def is_violated(orders: Orders, block: int, rates: Floats) -> bool:
    """Whether the rates fall on any edge of a block."""
    found = False
    for edge in range(orders.first_edge[block], orders.first_edge[block + 1]):
        found |= rates[orders.lower[edge]] > rates[orders.upper[edge]]
    return found


@subroutine
def regress(
    orders: Orders, block: int, space: IsotonicSpace, rates: Floats, weights: Floats, fitted: Floats
) -> None:
    """Fill the block's nodes of ``fitted`` with the monotone values nearest to ``rates``."""
    first, last = orders.first_edge[block], orders.first_edge[block + 1]
    multipliers, forest = space.multipliers, space.forest
    size = 0
    for edge in range(first, last):
        if multipliers[edge] > 0.0:
            forest[size] = edge
            size += 1
    # The method is finite; the cap only stops rounding from trading one edge for another.
    for _ in range(20 * (last - first)):
        _pool(orders, block, space, size, rates, weights, fitted)
        kept = _move_multipliers(space, size)
        if kept < size:
            size = kept
            continue
        worst, worst_gap = -1, _ROUNDING
        for edge in range(first, last):
            gap = fitted[orders.lower[edge]] - fitted[orders.upper[edge]]
            if gap > worst_gap:
                worst, worst_gap = edge, gap
        if worst < 0:
            break
        forest[size] = worst
        size += 1
    for edge in range(first, last):  # edges are sorted by their lower node
        upper = orders.upper[edge]
        fitted[upper] = max(fitted[upper], fitted[orders.lower[edge]])


@inlined
def _root(roots: Integers, node: int) -> int:
    while roots[node] != node:
        roots[node] = roots[roots[node]]
        node = roots[node]
    return node


@inlined
def _pool(
    orders: Orders,
    block: int,
    space: IsotonicSpace,
    size: int,
    rates: Floats,
    weights: Floats,
    fitted: Floats,
) -> None:
    """Give each tree its weighted mean, and propose the multipliers that hold it together."""
    first, last = orders.first_latent[block], orders.end_latent[block]
    if size == 0:
        for node in range(first, last):
            fitted[node] = rates[node]
        return
    roots, degrees, links = space.roots, space.degrees, space.links
    masses, excesses = space.masses, space.excesses
    for node in range(first, last):
        roots[node], degrees[node], links[node] = node, 0, 0
        masses[node], excesses[node] = weights[node], weights[node] * rates[node]
    for position in range(size):
        edge = space.forest[position]
        lower, upper = orders.lower[edge], orders.upper[edge]
        for end in (lower, upper):
            degrees[end] += 1
            links[end] ^= edge  # the one edge left, once the node is a leaf
        # Rooting a tree at its heaviest node keeps a near-empty node's multiplier exact.
        heavy, light = _root(roots, lower), _root(roots, upper)
        if weights[heavy] < weights[light]:
            heavy, light = light, heavy
        roots[light] = heavy
        masses[heavy] += masses[light]
        excesses[heavy] += excesses[light]
    for node in range(first, last):
        root = _root(roots, node)
        fitted[node] = excesses[root] / masses[root]
    for node in range(first, last):
        excesses[node] = weights[node] * (rates[node] - fitted[node])
    for node in range(first, last):
        leaf = node
        while degrees[leaf] == 1 and roots[leaf] != leaf:
            edge = links[leaf]
            lower, upper = orders.lower[edge], orders.upper[edge]
            space.proposals[edge] = excesses[leaf] if leaf == lower else -excesses[leaf]
            inner = lower + upper - leaf
            excesses[inner] += excesses[leaf]
            degrees[leaf] = 0
            degrees[inner] -= 1
            links[inner] ^= edge
            leaf = inner


@inlined
def _move_multipliers(space: IsotonicSpace, size: int) -> int:
    """Go towards the proposals until a multiplier reaches zero; return the edges that remain."""
    multipliers, proposals, forest = space.multipliers, space.proposals, space.forest
    step, blocking = 1.0, -1
    for position in range(size):
        edge = forest[position]
        if proposals[edge] <= 0.0:
            held = multipliers[edge]
            reach = held / (held - proposals[edge]) if held > 0.0 else 0.0
            if reach <= step:
                step, blocking = reach, position
    for position in range(size):
        edge = forest[position]
        multipliers[edge] = (1.0 - step) * multipliers[edge] + step * proposals[edge]
    if blocking < 0:
        return size
    multipliers[forest[blocking]] = 0.0
    forest[blocking] = forest[size - 1]
    return size - 1

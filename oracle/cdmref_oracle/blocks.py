"""Blocks: latent groups whose probabilities depend on one vector of effects."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .arrays import Flags, Floats, Indices
from .least_squares import independent_columns, orthonormalise
from .links import IDENTITY, Link

# How near to 0 and 1 a held probability may come.
FLOOR = 1e-10
_ZERO = 1e-10


@dataclass(frozen=True, eq=False)
class Block:
    """link(probabilities) = matrix @ effects + offset, for latent groups that are not held.

    Attributes
    ----------
    latent_groups
        Their places in the whole test.
    terms, is_intercept
        For each effect: its (item, term), and whether it is the same for all of an item's patterns.
    held
        The probabilities of the same items' other latent groups.
    edges
        Pairs (lower, higher) that monotonicity orders. The held ones are numbered after the free.
    """

    name: Hashable
    link: Link
    latent_groups: Indices
    matrix: Floats
    offset: Floats
    terms: list[tuple[Hashable, str]]
    is_intercept: Flags
    held: Floats
    edges: Indices

    @property
    def saturated(self) -> bool:
        """Whether every latent group's probability is free."""
        return self.matrix.shape[0] == self.matrix.shape[1]

    @cached_property
    def simplest(self) -> "Block":
        """The same probabilities. If they are all free, they are their own effects."""
        if not self.saturated:
            return self
        size = len(self.matrix)
        return replace(self, link=IDENTITY, matrix=np.eye(size), offset=np.zeros(size))

    def probabilities(self, effects: Floats) -> Floats:
        return self.link.probabilities(self.matrix @ effects + self.offset)

    def effect_weights(self, probabilities: Floats) -> Floats:
        """W with effects = W @ (link(p) - offset), by least squares on the probability scale."""
        slope = self.link.slope(probabilities)
        basis, transform = orthonormalise(slope[:, None] * self.matrix)
        return transform @ (basis.T * slope)

    def effects(self, probabilities: Floats) -> Floats:
        return self.effect_weights(probabilities) @ (self.link.forward(probabilities) - self.offset)

    @cached_property
    def basis(self) -> Indices:
        """The first latent groups whose probabilities determine all the others."""
        return np.flatnonzero(independent_columns(self.matrix.T))

    def gains(self, probabilities: Floats) -> Floats:
        """What each edge adds to the probability. Any further axes follow the latent groups'."""
        held = np.broadcast_to(self.held, (*probabilities.shape[1:], len(self.held))).T
        lower, higher = np.concatenate([probabilities, held])[self.edges.T]
        return higher - lower

    @cached_property
    def _edge_constraints(self) -> tuple[Floats, Indices]:
        """Each distinct row with its limit beside it, and which of them each edge gives."""
        table = np.zeros((len(self.matrix) + len(self.held), self.matrix.shape[1] + 1))
        table[: len(self.matrix), :-1] = self.matrix
        table[:, -1] = -np.append(self.offset, self.link.forward(self.held))
        rows = table[self.edges[:, 1]] - table[self.edges[:, 0]]
        if self.saturated:
            return rows, np.arange(len(rows))
        _, firsts, numbers = np.unique(rows.round(12), True, True, axis=0)
        return rows[firsts], numbers

    @property
    def order(self) -> tuple[Floats, Floats]:
        """The block is monotone when rows @ effects >= limits."""
        rows = self._edge_constraints[0]
        return rows[:, :-1], rows[:, -1]

    def active_rows(self, probabilities: Floats, within: float) -> Floats:
        """The rows of `order` none of whose edges adds more than `within` to a probability."""
        rows, row_of_edge = self._edge_constraints
        largest = np.zeros(len(rows))
        np.maximum.at(largest, row_of_edge, self.gains(probabilities))
        return rows[largest <= within, :-1]

    def constraints(
        self, monotone: bool, lowest: Floats | float, highest: Floats | float
    ) -> tuple[Floats, Floats]:
        """State bounds on the predictor, and monotonicity, as rows @ effects >= limits."""
        parts = [(self.matrix, lowest - self.offset), (-self.matrix, self.offset - highest)]
        rows, limits = map(
            np.concatenate, zip(*parts, *[self.order] if monotone else [], strict=True)
        )
        binding = np.isfinite(limits)
        return rows[binding], limits[binding]

    def holding(self, given: Floats) -> tuple["Block", Floats]:
        """Hold the latent groups that are `given` a probability, and drop redundant effects.

        Each held probability in turn removes the last effect that it still involves. Also gives
        the probability of every latent group that is then determined, and NaN for the others.
        """
        kept = independent_columns(self.matrix)
        matrix, offset = self.matrix * kept, self.offset.copy()
        for row in np.flatnonzero(~np.isnan(given)):
            if len(involved := np.flatnonzero(np.abs(matrix[row]) > _ZERO)):
                multiples = matrix[:, involved[-1]] / matrix[row, involved[-1]]
                offset += multiples * (self.link.forward(given[row]) - offset[row])
                matrix = matrix - np.outer(multiples, matrix[row])
                kept[involved[-1]] = False
        matrix = matrix[:, kept]
        free = (np.abs(matrix) > _ZERO).any(axis=1)
        implied = np.clip(self.link.probabilities(offset), FLOOR, 1 - FLOOR)
        held = np.where(free, np.nan, np.where(np.isnan(given), implied, given))
        edges = self.edges[free[self.edges].any(axis=1)]
        if free.sum() > kept.sum():  # else no two rows are equal
            edges = edges[(np.abs(np.diff(matrix[edges], axis=1)) > _ZERO).any(axis=(1, 2))]
        remaining = replace(
            self,
            latent_groups=self.latent_groups[free],
            matrix=matrix[free],
            offset=offset[free],
            terms=[term for term, stays in zip(self.terms, kept, strict=True) if stays],
            is_intercept=self.is_intercept[kept],
            held=held[~free],
            edges=np.argsort(np.argsort(~free, kind="stable"))[edges],
        )
        return remaining, held

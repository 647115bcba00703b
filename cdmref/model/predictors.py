"""The form of a block: link(probabilities) = design @ effects + offset, and its order."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from cdmref.arrays import Flags, Floats, Integers, read_only
from cdmref.model.links import Link

ZERO = 1e-9  # relative to a design's entries

_MARGIN = 1e-6  # of a start from a probability of 0 or 1; a linear programme errs by less


class Rows(NamedTuple):
    """Every latent group's predictor, every effect, and the other differences that are ordered."""

    entries: Floats
    constants: Floats
    is_ordered: Flags


@dataclass(frozen=True, eq=False)
class Predictor:
    """What the blocks of one form have in common. The design has independent columns.

    Attributes
    ----------
    design, offset
        By latent group.
    order
        A monotone block keeps ``order @ [effects, 1]`` from being negative.
    edges
        The same as pairs of latent groups, but for those in which a held one takes part.
    """

    link: Link
    design: Floats
    offset: Floats
    order: Floats
    edges: Integers

    @classmethod
    def ordered(cls, link: Link, design: Floats, offset: Floats, edges: Integers) -> Self:
        """From pairs of rows, the first not above the second. Rows of zeros are left out."""
        affine, moves = np.column_stack([design, offset]), design.any(axis=1)
        order = affine[edges[:, 1]] - affine[edges[:, 0]]
        among_moving = (moves.cumsum() - 1)[edges[moves[edges].all(axis=1)]]
        return cls(link, read_only(design[moves]), read_only(offset[moves]), order, among_moving)

    @cached_property
    def is_free(self) -> bool:
        """Whether each latent group has a probability of its own."""
        return self.design.shape[0] == self.design.shape[1]

    @cached_property
    def basis(self) -> Integers:
        """The first latent groups whose probabilities determine the effects."""
        return independent_columns(self.design.T)

    @cached_property
    def inverse(self) -> Floats:
        """Effect x latent group of the basis."""
        inverse = np.linalg.inv(self.design[self.basis])
        return np.where(abs(inverse) > ZERO**2, inverse, 0.0)

    def probabilities(self, effects: Floats) -> Floats:
        """By latent group. Several blocks may stand on leading axes."""
        return self.link.inverse(effects @ self.design.T + self.offset)

    @cached_property
    def rows(self) -> Rows:
        """As the block solver takes them."""
        n_latent, n_effects = self.design.shape
        order = self.order[self.order[:, :-1].any(axis=1)]
        order = np.unique(order / abs(order[:, :-1]).max(axis=1, keepdims=True), axis=0)
        on_one_effect = (np.count_nonzero(order, axis=1) == 1) & (order.sum(axis=1) == 1)
        others = order[~on_one_effect]
        is_ordered = np.zeros(n_latent, bool), order[on_one_effect, :-1].any(axis=0)
        return Rows(
            np.vstack([self.design, np.eye(n_effects), others[:, :-1]]).ravel(),
            np.concatenate([self.offset, np.zeros(n_effects), others[:, -1]]),
            np.concatenate([*is_ordered, np.ones(len(others), bool)]),
        )

    @cached_property
    def monotone_start(self) -> Floats | None:
        """Effects that give monotone probabilities near one half, if there are any."""
        return self._feasible(self.order)

    @cached_property
    def start(self) -> Floats | None:
        """Those, or else any that give probabilities."""
        return (
            self._feasible(self.order[:0]) if self.monotone_start is None else self.monotone_start
        )

    def _feasible(self, order: Floats) -> Floats | None:
        target = self.link.of(np.array(0.5)) - self.offset
        low, high = self.link.reach[0] + _MARGIN, self.link.reach[1] - _MARGIN
        effects = np.linalg.lstsq(self.design, target)[0].round(14)  # flat, if that is possible
        predictors = self.design @ effects + self.offset
        is_monotone = (order @ np.append(effects, 1.0) >= -(ZERO**1.5)).all()
        if is_monotone and low < predictors.min() and predictors.max() < high:
            return effects
        from scipy import optimize  # slow to load, and seldom needed

        # Minimise the largest distance from one half, which is the last variable.
        design, ones = self.design, np.ones((len(target), 1))
        limits = [
            optimize.LinearConstraint(np.hstack([design, ones]), lb=target),
            optimize.LinearConstraint(np.hstack([design, -ones]), ub=target),
            optimize.LinearConstraint(
                np.hstack([design, 0 * ones]), low - self.offset, high - self.offset
            ),
            optimize.LinearConstraint(
                order * (np.arange(order.shape[1]) < len(effects)), -order[:, -1]
            ),
        ]
        cost = np.append(np.zeros(len(effects)), 1.0)
        found = optimize.milp(cost, constraints=limits, bounds=optimize.Bounds())
        return found.x[:-1] if found.success else None


def independent_columns(matrix: Floats) -> Integers:
    """The columns that the earlier ones do not span."""
    size = matrix.shape[1]
    is_square = len(matrix) == size > 0 and matrix.diagonal().all()
    if is_square and not (np.triu(matrix, 1).any() and np.tril(matrix, -1).any()):
        return np.arange(size)  # triangular, as a saturated design is
    kept: list[int] = []
    basis = np.empty((min(matrix.shape), len(matrix)))
    for position, column in enumerate(matrix.T):
        rest, found = column, basis[: len(kept)]
        for _ in range(2):  # Gram-Schmidt; the second pass removes the rounding of the first
            rest = rest - found @ rest @ found
        if (length := np.linalg.norm(rest)) > ZERO * np.linalg.norm(column):
            basis[len(kept)] = rest / length
            kept.append(position)
            if len(kept) == len(basis):
                break
    return np.array(kept, np.int64)

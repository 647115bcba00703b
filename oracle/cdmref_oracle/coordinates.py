"""A bijection between unconstrained numbers and the item probabilities that a model allows.

The prior is a density over *free* probabilities: one per group, or, for an additive item, those
of no attribute and of each single attribute. They are placed in turn, each at
lower + (upper - lower) sigmoid(z), with bounds that depend only on earlier ones. The Jacobian is
therefore triangular: the product of the widths and the sigmoids' slopes.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.special import expit, logit

from .design import Design, Item
from .item_models import IDENTITY, LOG, LOGIT, Floats, Indices, Link

Tensor = Any
Place = Callable[[Indices, Tensor, Tensor], Tensor]
# A start on a bound would be infinitely far out.
_START_MARGIN = 0.02


def _link(link: Link, p: Tensor, xp: Any) -> Tensor:
    if link is IDENTITY:
        return p
    return xp.log(p) if link is LOG else xp.log(p) - xp.log1p(-p)


def _unlink(link: Link, predictor: Tensor, xp: Any) -> Tensor:
    if link is IDENTITY:
        return predictor
    return xp.exp(predictor) if link is LOG else 1 / (1 + xp.exp(-predictor))


class _Walk:
    """The probabilities placed so far, in NumPy or in PyTensor (`xp`)."""

    def __init__(self, design: Design, place: Place, xp: Any) -> None:
        self.place, self.xp = place, xp
        self.position = np.full(len(design.representatives), -1)
        self.values: Tensor = None

    def __getitem__(self, groups: Any) -> Tensor:
        return self.values[self.position[groups]]

    def record(self, groups: Indices, values: Tensor) -> None:
        self.position[groups] = self.position.max() + 1 + np.arange(len(groups))
        self.values = values if self.values is None else self.xp.concatenate([self.values, values])

    def free(self, groups: Any, lower: Tensor, upper: Tensor) -> None:
        groups = np.asarray(groups)
        self.record(groups, self.place(groups, lower, upper))


def _walk_lattices(walk: _Walk, items: list[Item]) -> None:
    """Monotone items: the top group, then level by level above the largest parent."""
    tops = [item.groups.stop - 1 for item in items]
    walk.free(tops, walk[[item.groups.start for item in items]], 1.0)
    saturated = [item for item in items if not item.model.merged]
    for level in range(1, max((item.model.n_attributes for item in saturated), default=0)):
        rows = []
        for item in saturated:
            for group, mastered in enumerate(item.model.patterns[:-1], item.groups.start):
                if mastered.sum() == level:
                    below = group - item.model.singles[mastered == 1]
                    rows.append([group, item.groups.stop - 1, *below])
        groups, top, *parents = np.array(rows).T
        lower = walk[parents[0]]
        for parent in parents[1:]:
            lower = walk.xp.maximum(lower, walk[parent])
        walk.free(groups, lower, walk[top])


def _walk_additive(walk: _Walk, items: list[Item], link: Link, monotone: bool) -> None:
    """Each single attribute in the room that the earlier effects leave; then the other groups."""
    xp = walk.xp
    for step in range(max(item.model.n_attributes for item in items)):
        wide = [item for item in items if item.model.n_attributes > step]
        base = walk[[item.groups.start for item in wide]]
        singles = np.array([item.groups.start + item.model.singles[: step + 1] for item in wide])
        lower, upper = 0.0, 1.0
        if link is not LOGIT and step:
            effects = [_link(link, walk[s], xp) - _link(link, base, xp) for s in singles.T[:-1]]
            upper = _unlink(link, link.highest - sum(xp.maximum(e, 0) for e in effects), xp)
            if link is IDENTITY:
                lower = -sum(xp.minimum(e, 0) for e in effects)
        walk.free(singles[:, -1], base if monotone else lower, upper)

    free = [item.groups.start + np.append(0, item.model.singles) for item in items]
    starts = np.cumsum([0, *map(len, free)])
    groups, rows = [], []
    for item, start in zip(items, starts[:-1], strict=True):
        for pattern, mastered in enumerate(item.model.patterns):
            if mastered.sum() > 1:
                row = np.zeros(starts[-1])
                row[start : start + len(mastered) + 1] = [1 - mastered.sum(), *mastered]
                groups.append(item.groups.start + pattern)
                rows.append(row)
    predictor = xp.dot(np.array(rows), _link(link, walk[np.concatenate(free)], xp))
    walk.record(np.array(groups), _unlink(link, predictor, xp))


def _walk(design: Design, monotone: bool, place: Place, xp: Any) -> Tensor:
    design.require_all_profiles()
    walk = _Walk(design, place, xp)
    unbounded = [
        np.arange(i.groups.start, i.groups.stop)[: 1 if monotone or i.model.additive else None]
        for i in design.items
    ]
    walk.free(np.concatenate(unbounded), 0.0, 1.0)
    if monotone and (items := [item for item in design.items if not item.model.additive]):
        _walk_lattices(walk, items)
    for link in (IDENTITY, LOGIT, LOG):
        if items := [i for i in design.items if i.model.additive and i.model.link is link]:
            _walk_additive(walk, items, link, monotone)
    return walk[np.arange(len(walk.position))]


def constrain(
    design: Design, monotone: bool, coordinates: Tensor, xp: Any = pt
) -> tuple[Tensor, Tensor]:
    """Give the probability of each group, and the log Jacobian.

    With NumPy as `xp`, the coordinates may have a column for each of several points.
    """
    shares: Tensor = expit(coordinates) if xp is np else pt.sigmoid(coordinates)
    terms, used = [(xp.log(shares) + xp.log1p(-shares)).sum(axis=0)], 0

    def place(groups: Indices, lower: Tensor, upper: Tensor) -> Tensor:
        nonlocal used
        used += len(groups)
        if not isinstance(width := upper - lower, float):
            terms.append(xp.log(width).sum(axis=0))
        return lower + width * shares[used - len(groups) : used]

    probabilities = _walk(design, monotone, place, xp)
    return probabilities, sum(terms)


def unconstrain(design: Design, monotone: bool, by_group: Floats) -> Floats:
    """Give the coordinates of an interior point near the given group probabilities."""
    coordinates = []

    def place(groups: Indices, lower: Tensor, upper: Tensor) -> Floats:
        shares = (by_group[groups] - lower) / (upper - lower)
        shares = np.clip(shares, _START_MARGIN, 1 - _START_MARGIN)
        coordinates.append(logit(shares))
        return lower + (upper - lower) * shares

    _walk(design, monotone, place, np)
    return np.concatenate(coordinates)

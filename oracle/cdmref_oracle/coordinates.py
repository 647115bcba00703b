"""A bijection between unconstrained numbers and the item probabilities that a model allows.

The prior is a density over *free* probabilities: those of each block's `basis`. They are placed in
turn, each at lower + (upper - lower) sigmoid(z), with bounds that depend only on earlier ones. The
Jacobian is therefore triangular: the product of the widths and the sigmoids' slopes.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pytensor.tensor as pt
from scipy.special import expit, logit

from .arrays import Floats, Indices, Tensor
from .blocks import Block
from .design import Design
from .elimination import successive_bounds
from .links import Link

Place = Callable[[Indices, Tensor, Tensor], Tensor]
# Rows (a, c) of a . y + c, and the latent groups whose predictors are y.
Sums = tuple[Floats, Indices]
# A start on a bound would be infinitely far out.
_START_MARGIN = 0.02
# A predictor this large stands for no bound.
_FAR = 60.0
_NO_ROOM = 1e-13
_ZERO = 1e-9


@dataclass(frozen=True)
class _Bounds:
    """For some latent groups, sums of earlier predictors: latent group x sum x term."""

    sources: Indices
    weights: Floats
    constants: Floats

    @classmethod
    def of(cls, listed: list[Sums], position: Indices, filler: float) -> Self:
        n_sums = max(1, *(len(rows) for rows, _ in listed))
        width = max(np.count_nonzero(rows[:, :-1], axis=1).max(initial=0) for rows, _ in listed)
        sources = np.zeros((len(listed), n_sums, width), np.intp)
        weights, constants = np.zeros(sources.shape), np.full(sources.shape[:2], filler)
        for place, (rows, latent_groups) in enumerate(listed):
            constants[place, : len(rows)] = rows[:, -1]
            for number, row in enumerate(rows[:, :-1]):
                terms = np.flatnonzero(row)
                sources[place, number, : len(terms)] = position[latent_groups[terms]]
                weights[place, number, : len(terms)] = row[terms]
        return cls(sources, weights, constants)

    def extreme(self, predictors: Tensor, which: str) -> Tensor:
        """The "max" or "min" of each latent group's sums."""
        sums: Tensor = self.constants
        if self.sources.size:
            terms = predictors[..., self.sources.ravel()] * self.weights.ravel()
            terms = terms.reshape((-1, *self.sources.shape)[2 - predictors.ndim :])
            sums = terms.sum(axis=-1) + sums
        return sums[..., 0] if self.constants.shape[1] == 1 else getattr(sums, which)(axis=-1)


@dataclass(frozen=True)
class _Step:
    """Latent groups that are placed at once. Without an `upper` bound they equal the `lower`."""

    link: Link
    latent_groups: Indices
    lower: _Bounds
    upper: _Bounds | None


@lru_cache(maxsize=64)
def _eliminated(inequalities: bytes, width: int) -> list[tuple[Floats, Floats]]:
    return successive_bounds(np.frombuffer(inequalities).reshape(-1, width))


def _block_bounds(block: Block, monotone: bool) -> list[tuple[int, Floats, Floats | None]]:
    """Each latent group in the order of placing, with its bounds in the predictors of all."""
    size, basis = len(block.matrix), block.basis
    if block.saturated and not monotone:
        return [(place, np.zeros((1, size + 1)), np.eye(1, size + 1, size)) for place in basis]
    if block.saturated:  # the two ends first, which the data pin down best
        basis = np.concatenate([basis[:1], basis[1:][-1:], basis[1:-1]])
    inverse = np.linalg.inv(block.matrix[basis])
    effects = np.column_stack([inverse, -inverse @ block.offset[basis]])
    rows, limits = block.constraints(monotone, block.link.lowest, block.link.highest)
    inequalities = rows @ effects
    inequalities[:, -1] -= limits
    try:
        bounds = _eliminated(inequalities.tobytes(), len(basis) + 1)
    except ValueError as error:
        raise ValueError(f"{block.name!r} is too large to sample: {error}.") from None
    spread = np.eye(size + 1)[np.append(basis, size)]
    implied = block.matrix @ effects @ spread + np.outer(block.offset, spread[-1])
    implied[:, :-1] *= np.abs(implied[:, :-1]) > _ZERO
    return [
        *((at, low @ spread, high @ spread) for at, (low, high) in zip(basis, bounds, strict=True)),
        *((at, implied[at : at + 1], None) for at in range(size) if at not in basis),
    ]


@lru_cache(maxsize=16)
def _steps(design: Design, monotone: bool) -> list[_Step]:
    """Place together all latent groups of a link that wait for equally many earlier steps."""
    waiting = defaultdict(list)
    for block in (block.simplest for block in design.blocks):
        depths = np.zeros(len(block.matrix))
        for place, lower, upper in _block_bounds(block, monotone):
            depths[place] = np.inf
            if upper is not None:
                depths[place] = 1 + depths[np.vstack([lower, upper])[:, :-1].any(axis=0)].max(
                    initial=0
                )
            waiting[depths[place], block.link].append((block.latent_groups, place, lower, upper))
    steps, position = [], np.full(len(design.held), -1)
    for (depth, link), entries in sorted(waiting.items(), key=lambda pair: pair[0][0]):
        placed = np.array([members[place] for members, place, _, _ in entries])
        lowest = _Bounds.of([(lower, members) for members, _, lower, _ in entries], position, -_FAR)
        uppers: list[Any] = [(upper, members) for members, _, _, upper in entries]
        highest = _Bounds.of(uppers, position, _FAR) if depth < np.inf else None
        steps.append(_Step(link, placed, lowest, highest))
        position[placed] = position.max() + 1 + np.arange(len(placed))
    return steps


def _walk(design: Design, monotone: bool, place: Place, empty: Tensor, xp: Any) -> Tensor:
    """Give every latent group's probability. `empty` has the leading axes and no columns."""
    steps, held = _steps(design, monotone), np.flatnonzero(~np.isnan(design.held))
    probabilities, predictors = [], empty
    for step in steps:
        values = step.link.inverse(step.lower.extreme(predictors, "max"))
        if step.upper is not None:
            upper = step.link.inverse(step.upper.extreme(predictors, "min"))
            values = place(step.latent_groups, values, upper)
            placed = step.link.forward(values)
            predictors = placed if predictors is empty else xp.concatenate([predictors, placed], -1)
        probabilities.append(values)
    if len(held):
        probabilities.append(design.held[held] + empty.sum(axis=-1, keepdims=True))
    order = np.argsort(np.concatenate([*(step.latent_groups for step in steps), held]))
    return xp.concatenate(probabilities, -1)[..., order]


def constrain(
    design: Design, monotone: bool, coordinates: Tensor, xp: Any = pt
) -> tuple[Tensor, Tensor]:
    """Give the probability of each latent group, and the log Jacobian.

    With NumPy as `xp`, the coordinates may have a row for each of several points.
    """
    shares: Tensor = expit(coordinates) if xp is np else pt.sigmoid(coordinates)
    terms, used = [(xp.log(shares) + xp.log1p(-shares)).sum(axis=-1)], 0

    def place(latent_groups: Indices, lower: Tensor, upper: Tensor) -> Tensor:
        nonlocal used
        used += len(latent_groups)
        terms.append(xp.log(upper - lower).sum(axis=-1))
        return lower + (upper - lower) * shares[..., used - len(latent_groups) : used]

    probabilities = _walk(design, monotone, place, coordinates[..., :0], xp)
    return probabilities, sum(terms)


def unconstrain(design: Design, monotone: bool, by_latent_group: Floats) -> Floats:
    """Give the coordinates of an interior point near the given probabilities."""
    coordinates = [np.empty(0)]

    def place(latent_groups: Indices, lower: Floats, upper: Floats) -> Floats:
        if (pinned := upper - lower <= _NO_ROOM * upper).any():
            label = design.patterns[design.representatives[latent_groups[pinned][0]]]
            raise ValueError(
                f"The constraints leave the probability of {label} a single value, so it has no "
                "posterior density. Fix it at that value."
            )
        shares = (by_latent_group[latent_groups] - lower) / (upper - lower)
        shares = np.clip(shares, _START_MARGIN, 1 - _START_MARGIN)
        coordinates.append(logit(shares))
        return lower + (upper - lower) * shares

    _walk(design, monotone, place, np.empty(0), np)
    return np.concatenate(coordinates)

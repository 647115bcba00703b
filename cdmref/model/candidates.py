"""A block's models, in the coordinates in which the sampler moves them.

A coordinate is the linear predictor of one latent group. Each constraint becomes a bound on the
last coordinate that it involves. Under the learnt prior (``bayes.py``) the ends come first, and
each further coordinate breaks the stick between its bounds.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from cdmref._engine.sampler.layout import MOST_TIED, N_ENDS
from cdmref.arrays import Floats, Integers
from cdmref.model.forms import ItemForm
from cdmref.model.links import Link
from cdmref.model.predictors import ZERO, Predictor, independent_columns
from cdmref.model.tables import PROBABILITY_FLOOR

_LEAST_ROOM, _NUDGE = 1e-7, 0.02
_PRIOR_DRAWS = 4096
_LEAST_MASS = 0.05  # of sticks that leave room for the later ones; with less it is measured poorly
_ENDS = np.array([PROBABILITY_FLOOR, 1 - PROBABILITY_FLOOR])


@dataclass(frozen=True, eq=False)
class Sticks:
    """The prior of a shape, whose ends are 0 and 1.

    Attributes
    ----------
    shapes
        By coordinate: its place between its bounds is Beta(1, this).
    whitening
        Coordinate x coordinate, lower triangular: makes the sticks about standard normal.
    log_constant
        Normalises their density.
    """

    shapes: Integers
    whitening: Floats
    log_constant: float


@dataclass(frozen=True, eq=False)
class Candidate:
    """``rows`` and ``bounds`` multiply the coordinates, followed by a 1.

    Attributes
    ----------
    rows, row_of_latent
        The distinct predictors, the coordinates first; and which one each latent group has.
    bounds
        For each coordinate, its lower and its upper bounds.
    even, sticks
        Under the learnt prior: the shape that is nearest to equal steps, and the prior of shapes.
    """

    link: Link
    rows: Floats
    row_of_latent: Integers
    bounds: list[tuple[Floats, Floats]]
    even: Floats | None = None
    sticks: Sticks | None = None

    @property
    def size(self) -> int:
        """The number of coordinates."""
        return len(self.bounds)

    def coordinates(self, right: Floats) -> Floats | None:
        """A point on no bound, near a block's probabilities; ``None`` if the bounds leave no room.

        Under the learnt prior only the ends are kept.
        """
        first = np.unique(self.row_of_latent, return_index=True)[1]
        point = self.link.of(right[first[: self.size]])
        if self.even is not None:
            return point[0] + (point[1] - point[0]) * self.even
        if (self._constraints @ np.append(point, 1.0)).min() > _LEAST_ROOM:
            return point
        return None if self._inner is None else point + _NUDGE * (self._inner - point)

    @cached_property
    def _constraints(self) -> Floats:
        """The bounds, as rows whose products with a point inside them are positive."""
        pairs = zip(np.eye(self.size, self.size + 1), self.bounds, strict=True)
        return np.vstack(
            [side for at, (lower, upper) in pairs for side in (at - lower, upper - at)]
        )

    @cached_property
    def _inner(self) -> Floats | None:
        """The point that is furthest from the nearest bound."""
        from scipy import optimize, sparse  # slow to load, and seldom needed

        rows, room = self._constraints, np.eye(1, self.size + 1, self.size)[0]
        less_room = sparse.csr_array(np.where(room, -1.0, rows))
        limits = optimize.LinearConstraint(less_room, -rows[:, -1])
        bounds = optimize.Bounds(ub=np.where(room, 1.0, np.inf))
        found = optimize.milp(-room, constraints=limits, bounds=bounds)
        return found.x[:-1] if found.success and found.x[-1] > _LEAST_ROOM else None


@lru_cache(maxsize=256)
def plain(predictor: Predictor) -> Candidate:
    """A monotone block whose prior is given as counts."""
    size, basis = len(predictor.basis), predictor.basis
    effects = np.column_stack([predictor.inverse, -predictor.inverse @ predictor.offset[basis]])
    order = np.append(basis, np.setdiff1d(np.arange(len(predictor.design)), basis))
    affine = np.vstack([effects, np.eye(1, size + 1, size)])
    rows = np.column_stack([predictor.design, predictor.offset])[order] @ affine
    lowest, highest = predictor.link.of(_ENDS)[:, None] * affine[-1]
    constraints = np.vstack([predictor.order @ affine, rows - lowest, highest - rows])
    return Candidate(predictor.link, _cleaned(rows), order.argsort(), _bounds(constraints))


@lru_cache(maxsize=256)
def shaped(form: ItemForm, within: ItemForm) -> Candidate | None:
    """An item model under the learnt prior, for the latent groups of ``within``; or ``None``.

    It must move its ends freely, give a constant item, and have room around equal steps.
    """
    design, top = form.design[form.representatives], form.latent_of_pattern[-1]
    if form.model.shared or top == 0 or form.lattice.roles.is_nominal:
        return None
    order = np.array([0, top, *(each for each in range(1, len(design)) if each != top)])
    basis = independent_columns(design[order].T)
    order = np.append(order[basis], np.delete(order, basis))
    rows = _cleaned(design[order] @ np.linalg.inv(design[order[: len(basis)]]))
    if len(basis) < N_ENDS or order[1] != top or abs(rows.sum(axis=1) - 1).max() > ZERO:
        return None
    row_of_latent, link = order.argsort(), form.model.link
    steps = form.patterns.mean(axis=1)[form.representatives[order]]
    even = np.append([0, 1], np.linalg.lstsq(rows[:, N_ENDS:], steps - rows[:, 1])[0])
    rows = np.pad(rows, ((0, 0), (0, 1)))
    (lower, upper), ends = rows[row_of_latent[form.edges.T]], rows[:N_ENDS]
    lowest, highest = link.of(_ENDS)[:, None] * np.eye(1, len(basis) + 1, len(basis))
    # A constraint on the ends alone says no more than that they are in order, or else that the
    # design cannot be monotone.
    rises = _cleaned(upper - lower)
    if (rises[:, :-1] @ even < ZERO).any():
        return None
    first = [ends[0] - lowest, highest - ends[0], ends[1] - ends[0], highest - ends[1]]
    bounds = _bounds(np.vstack([first, rises[rises[:, N_ENDS:].any(axis=1)]]))
    # The tightest of the bounds that follow from the ends keeps room for the later coordinates.
    implied, point = _bounds(np.vstack([rows - ends[0], ends[1] - rows])), np.append(even, 1)
    for index in range(N_ENDS, len(basis)):
        bounds[index] = (
            _with_tightest(bounds[index][0], implied[index][0], point),
            _with_tightest(bounds[index][1], implied[index][1], -point),
        )
    places = row_of_latent[form.latent_of_pattern[within.representatives]]
    sticks = _sticks(bounds, point, len(rows) > len(basis) or len(basis) <= MOST_TIED)
    return None if sticks is None else Candidate(link, rows, places, bounds, even, sticks)


def _cleaned(matrix: Floats) -> Floats:
    whole = matrix.round()
    return np.where(abs(matrix - whole) < 1e-13, whole, matrix) + 0.0


def _bounds(constraints: Floats) -> list[tuple[Floats, Floats]]:
    """Solve each ``constraint @ [coordinates, 1] > 0`` for the last coordinate in it."""
    size, constraints = constraints.shape[1] - 1, _cleaned(constraints)
    constraints[:, :-1] *= abs(constraints[:, :-1]) > ZERO
    constraints = constraints[constraints[:, :-1].any(axis=1)]
    last = size - 1 - (constraints[:, size - 1 :: -1] != 0).argmax(axis=1)
    weights = constraints[np.arange(len(last)), last]
    solved = -constraints / weights[:, None] + 0.0
    solved[np.arange(len(last)), last] = 0.0

    def distinct(rows: Floats) -> Floats:
        return rows[list({row.tobytes(): place for place, row in enumerate(rows)}.values())]

    return [
        (
            distinct(solved[(last == index) & (weights > 0)]),
            distinct(solved[(last == index) & (weights < 0)]),
        )
        for index in range(size)
    ]


def _with_tightest(bounds: Floats, implied: Floats, point: Floats) -> Floats:
    tightest = implied[(implied @ point).argmax()]
    is_needed = tightest @ point > (bounds @ point).max(initial=-np.inf) + ZERO
    return np.vstack([bounds, tightest]) if is_needed else bounds


def _sticks(bounds: list[tuple[Floats, Floats]], even: Floats, is_tied: bool) -> Sticks | None:
    """Whole Beta shapes that centre each stick on the even shape.

    Under a built-in model every stick leaves room for the later ones. Under another design some may
    not, and the share that does is measured on a fixed sample of them.
    """
    size, rng = len(bounds), np.random.default_rng(0)
    shapes, log_constant = np.ones(size, np.int64), 0.0
    draws, has_room = np.tile(even[:, None], _PRIOR_DRAWS), np.ones(_PRIOR_DRAWS, bool)
    for index in range(N_ENDS, size):
        used = np.vstack(bounds[index]).any(axis=0)
        below, above = (side[:, used] for side in bounds[index])
        rise, rest = (
            even[index] - (below @ even[used]).max(),
            (above @ even[used]).min() - even[index],
        )
        shapes[index] = max(round(rest / rise), 1)
        log_constant += math.log(shapes[index])
        lower, upper = (below @ draws[used]).max(axis=0), (above @ draws[used]).min(axis=0)
        draws[index] = lower + (upper - lower) * rng.beta(1, shapes[index], _PRIOR_DRAWS)
        has_room &= lower <= upper
    if has_room.mean() < _LEAST_MASS:
        return None
    whitening = np.zeros((size, size))
    if is_tied and len(draws := draws[N_ENDS:size, has_room]):
        covariance = np.atleast_2d(np.cov(draws)) + ZERO * np.eye(len(draws))
        inner = np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))
        means = draws.mean(axis=1)
        whitening[N_ENDS:] = np.column_stack([inner @ (means - 1), inner @ -means, inner])
    return Sticks(shapes, whitening, log_constant - math.log(has_room.mean()))

"""Q-matrices from which chains start."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from cdmref.arrays import Flags, Floats
from cdmref.evaluation.learning.correlations import Correlations
from cdmref.model.q_prior import QPrior

_JITTER, _SHARES = 0.5, (0.3, 0.5)  # of an item's largest loading, from which another counts
_MOST_AT_START = 3
_ROTATIONS, _PROMAX_POWER = 40, 3


def from_factors(
    correlations: Correlations, count: int, rng: np.random.Generator, number: int
) -> Floats:
    """Item x attribute: at least 1 where the entry should be 1.

    Starts take turns between two rotations, and all but the first two jitter the correlations.
    """
    source = correlations if number < 2 else correlations.jittered(rng, _JITTER)
    pattern = (_promax, _anchored)[number % 2](source.loadings(count, rng))
    return pattern / (rng.uniform(*_SHARES) * pattern.max(axis=1, keepdims=True).clip(1e-6))


def allowed(scores: Floats, prior: QPrior) -> Flags:
    """The Q-matrix that scores suggest, with its columns turned to agree with what is known."""
    signs = np.where(prior.free, 0.0, np.where(prior.centre, 1.0, -1.0))
    scores = scores[:, linear_sum_assignment(signs.T @ (scores.clip(0, 2) - 1), maximize=True)[1]]
    scores = np.where(prior.free, scores, -np.inf)
    ranks, n_known = (-scores).argsort(axis=1).argsort(axis=1), prior.centre.sum(axis=1)[:, None]
    has_room = ranks + n_known < min(_MOST_AT_START, prior.most)
    return prior.centre | (scores >= 1) & has_room | (ranks + n_known == 0)


def _promax(loadings: Floats) -> Floats:
    """Varimax, and then the oblique axes nearest to its powers (Hendrickson and White, 1964)."""
    turn = np.eye(loadings.shape[1])
    for _ in range(_ROTATIONS):
        turned = loadings @ turn
        left, _, right = np.linalg.svd(loadings.T @ (turned**3 - turned * (turned**2).mean(axis=0)))
        turn = left @ right
    turned = loadings @ turn
    turned *= np.copysign(1, (turned**3).sum(axis=0))
    return _on_axes(turned, np.linalg.pinv(np.linalg.lstsq(turned, turned**_PROMAX_POWER)[0]))


def _anchored(loadings: Floats) -> Floats:
    """Axes through the items at the edges of the cone that all items fill.

    Those are the single-attribute items. Each is the farthest from the span of those before it.
    """
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    rest, anchors = loadings / np.maximum(lengths, np.median(lengths)).clip(1e-9), []
    rest[:, 0] *= 0.3
    for _ in range(loadings.shape[1]):
        anchors.append(int((rest**2).sum(axis=1).argmax()))
        axis = rest[anchors[-1]] / max(np.linalg.norm(rest[anchors[-1]]), 1e-9)
        rest = rest - np.outer(rest @ axis, axis)
    return _on_axes(loadings, loadings[anchors])


def _on_axes(loadings: Floats, axes: Floats) -> Floats:
    return loadings @ np.linalg.pinv(axes / np.linalg.norm(axes, axis=1, keepdims=True).clip(1e-9))

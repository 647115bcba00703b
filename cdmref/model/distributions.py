"""Populations of attribute profiles, as the two source papers simulate them."""

from collections.abc import Callable
from functools import cache, partial
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cdmref.arrays import Codes, Floats
from cdmref.model.correlations import correlation_factor
from cdmref.model.profiles import all_profiles, bit_numbers

# People's profiles, and a function that gives the proportions of the population that they came
# from. Integrating those can cost more than all the drawing, and a study does without them.
type People = tuple[Codes, Callable[[], Floats]]
type Distribution = Callable[[int, int, ArrayLike, np.random.Generator], People]

_DISCRIMINATION = 1.7
_QUADRATURE_POINTS = 101
_MOST_POINTS, _MOST_NUMBERS = 1024, 2**24
_NUMBERS_AT_ONCE = 2**15  # points x profiles


def draw_profiles[T: np.generic](
    profiles: NDArray[T], proportions: Floats, n: int, rng: np.random.Generator
) -> NDArray[T]:
    """Draw people from a population, by inverting its distribution function."""
    below = (proportions / proportions.sum()).cumsum()
    below /= below[-1]
    # Searching is slow, and needless in a cell of this grid that lies within one profile.
    cells = 1 << int(n).bit_length() // 2 + 2
    at_edges, uniform = below.searchsorted(np.arange(cells + 1) / cells, "right"), rng.random(n)
    chosen = np.where(at_edges[:-1] == at_edges[1:], at_edges[1:], -1)[
        (uniform * cells).astype(int)
    ]
    unsure = (chosen < 0).nonzero()[0]
    chosen[unsure] = below.searchsorted(uniform[unsure], "right")
    return profiles.take(chosen, axis=0)


def _uniform(n: int, n_attributes: int, _: ArrayLike, rng: np.random.Generator) -> People:
    proportions = np.full(2**n_attributes, 0.5**n_attributes)
    return draw_profiles(all_profiles(n_attributes), proportions, n, rng), proportions.copy


def _higher_order(n: int, n_attributes: int, _: ArrayLike, rng: np.random.Generator) -> People:
    """P(mastery) = logistic(1.7 (ability - difficulty)), difficulties spread over [-1, 1]."""
    proportions = _higher_order_proportions(n_attributes)
    return draw_profiles(all_profiles(n_attributes), proportions, n, rng), proportions.copy


@cache
def _higher_order_proportions(n_attributes: int) -> Floats:
    difficulties = np.linspace(-1, 1, n_attributes) if n_attributes > 1 else np.zeros(1)
    profiles, proportions = all_profiles(n_attributes).astype(float), np.zeros(2**n_attributes)
    abilities, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
    for ability, weight in zip(abilities, weights, strict=True):
        logits = _DISCRIMINATION * (ability - difficulties)
        proportions += weight * np.exp(profiles @ logits - np.logaddexp(0, logits).sum())
    return proportions / proportions.sum()


def _thresholded_normal(
    n: int, n_attributes: int, correlation: ArrayLike, rng: np.random.Generator
) -> People:
    """Attribute k of K is mastered where a normal ability exceeds its k / (K + 1) quantile."""
    factor = correlation_factor(n_attributes, correlation, rng)
    quantile = NormalDist().inv_cdf
    cuts = np.array([quantile(rank / (n_attributes + 1)) for rank in range(1, n_attributes + 1)])
    abilities = rng.standard_normal((n, n_attributes)) @ factor.T
    return (abilities >= cuts).view(np.uint8), partial(_orthant_probabilities, factor, cuts)


def _orthant_probabilities(factor: Floats, cuts: Floats) -> Floats:
    """Integrate by conditioning on one attribute after another, over quasi-random points.

    Following both states of each attribute gives every profile from the same points, so the
    proportions sum to one.
    """
    points, step = _sobol_points(len(cuts)), max(_NUMBERS_AT_ONCE >> len(cuts), 1)
    totals = np.zeros(2 ** len(cuts))
    for first in range(0, len(points), step):
        totals += _orthant_weights(factor, cuts, points[first : first + step]).sum(axis=1)
    return totals[bit_numbers(all_profiles(len(cuts)))] / len(points)


def _orthant_weights(factor: Floats, cuts: Floats, points: Floats) -> Floats:
    """Profile, by bit number, x point."""
    from scipy import special

    count = len(points)
    weights, means = np.ones((1, count)), np.zeros((len(cuts), 1, count))
    for attribute, cut in enumerate(cuts):
        threshold = (cut - means[0]) / factor[attribute, attribute]
        lesser = special.ndtr(-abs(threshold))
        both = np.array([lesser, 1 - lesser])
        shares = np.where(threshold < 0, both, both[::-1])
        weights = (weights * shares).reshape(-1, count)
        if attribute + 1 < len(cuts):
            tails = special.ndtri(np.maximum(shares * points[:, attribute], np.finfo(float).tiny))
            tails[1] *= -1
            loadings = factor[attribute + 1 :, attribute, None, None, None]
            means = (means[1:, None] + loadings * tails).reshape(len(loadings), -1, count)
    return weights


@cache
def _sobol_points(n_attributes: int) -> Floats:
    from scipy.stats import qmc

    count = min(_MOST_POINTS, _MOST_NUMBERS >> n_attributes)
    return qmc.Sobol(n_attributes, scramble=False).random(count) + 0.5 / count


DISTRIBUTIONS: dict[str, Distribution] = {
    "uniform": _uniform,
    "higher-order": _higher_order,
    "mvnormal": _thresholded_normal,
}

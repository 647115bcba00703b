"""Populations of attribute profiles, as the two source papers simulate them."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from cdmref._kernels.layout import Codes, Floats
from cdmref.errors import InputError
from cdmref.model.profiles import all_profiles, bit_numbers

# Draws n people's profiles, and gives the proportions of the population that they came from.
type Distribution = Callable[[int, int, ArrayLike, np.random.Generator], tuple[Codes, Floats]]

_DISCRIMINATION = 1.7
_QUADRATURE_POINTS = 101
_MOST_REDRAWS = 20_000
_MOST_POINTS, _MOST_NUMBERS = 1024, 2**24


def draw_profiles(profiles: Codes, proportions: Floats, n: int, rng: np.random.Generator) -> Codes:
    """Draw people from a population."""
    return profiles[rng.choice(len(profiles), n, p=proportions / proportions.sum())]


def _uniform(
    n: int, n_attributes: int, _: ArrayLike, rng: np.random.Generator
) -> tuple[Codes, Floats]:
    proportions = np.full(2**n_attributes, 0.5**n_attributes)
    return draw_profiles(all_profiles(n_attributes), proportions, n, rng), proportions


def _higher_order(
    n: int, n_attributes: int, _: ArrayLike, rng: np.random.Generator
) -> tuple[Codes, Floats]:
    """P(mastery) = logistic(1.7 (ability - difficulty)), difficulties spread over [-1, 1]."""
    proportions = _higher_order_proportions(n_attributes)
    return draw_profiles(all_profiles(n_attributes), proportions, n, rng), proportions


@cache
def _higher_order_proportions(n_attributes: int) -> Floats:
    difficulties = np.linspace(-1, 1, n_attributes) if n_attributes > 1 else np.zeros(1)
    profiles, proportions = all_profiles(n_attributes), np.zeros(2**n_attributes)
    for ability, weight in zip(*special.roots_hermitenorm(_QUADRATURE_POINTS), strict=True):
        logits = _DISCRIMINATION * (ability - difficulties)
        proportions += weight * np.exp(profiles @ logits - np.logaddexp(0, logits).sum())
    return proportions / proportions.sum()


def _thresholded_normal(
    n: int, n_attributes: int, correlation: ArrayLike, rng: np.random.Generator
) -> tuple[Codes, Floats]:
    """Attribute k of K is mastered where a normal ability exceeds its k / (K + 1) quantile."""
    factor = correlation_factor(n_attributes, np.asarray(correlation, float), rng)
    cuts = special.ndtri(np.arange(1, n_attributes + 1) / (n_attributes + 1))
    abilities = rng.standard_normal((n, n_attributes)) @ factor.T
    return (abilities >= cuts).view(np.uint8), _orthant_probabilities(factor, cuts)


def correlation_factor(size: int, given: Floats, rng: np.random.Generator) -> Floats:
    """The Cholesky factor; a random matrix that is not positive definite is drawn again."""
    is_matrix = given.shape == (size, size) and np.allclose(given, given.T)
    is_range = given.shape == (2,) and given[0] <= given[1]
    if not (is_matrix or is_range or given.ndim == 0) or not (abs(given) <= 1).all():
        raise InputError(
            f"correlation must be a number, a (low, high) range or a symmetric {size} x {size} "
            "matrix, within [-1, 1]."
        )
    for _ in range(_MOST_REDRAWS if is_range else 1):
        entries = rng.uniform(given[0], given[1], (size, size)) if is_range else given
        lower = np.tril(np.broadcast_to(entries, (size, size)), -1) + np.eye(size)
        try:
            return np.linalg.cholesky(lower)
        except np.linalg.LinAlgError:
            continue
    raise InputError(
        f"correlation={given.tolist()} gives no positive definite matrix for {size} attributes. "
        "Give a narrower range, one number or a matrix."
    )


def _orthant_probabilities(factor: Floats, cuts: Floats) -> Floats:
    """Integrate by conditioning on one attribute after another, over quasi-random points.

    Following both states of each attribute gives every profile from the same points, so the
    proportions sum to one.
    """
    points = _sobol_points(len(cuts))
    weights, means = np.ones((1, len(points))), np.zeros((len(cuts), 1, len(points)))
    for attribute, cut in enumerate(cuts):
        threshold = (cut - means[0]) / factor[attribute, attribute]
        shares = special.ndtr(np.concatenate([threshold, -threshold]))
        weights = np.tile(weights, (2, 1)) * shares
        if attribute + 1 < len(cuts):
            tails = special.ndtri(np.maximum(shares * points[:, attribute], np.finfo(float).tiny))
            tails[len(threshold) :] *= -1
            loadings = factor[attribute + 1 :, attribute, None, None]
            means = np.tile(means[1:], (1, 2, 1)) + loadings * tails
    return weights.mean(axis=1)[bit_numbers(all_profiles(len(cuts)))]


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

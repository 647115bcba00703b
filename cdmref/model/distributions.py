"""Populations of attribute profiles, as the two source papers simulate them."""

from collections.abc import Callable
from functools import cache, partial
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cdmref.arrays import Codes, Floats
from cdmref.errors import InputError
from cdmref.model.attributes import Attributes
from cdmref.model.correlations import correlation_factor
from cdmref.model.profiles import MOST_LISTED_ATTRIBUTES, all_profiles, bit_numbers
from cdmref.model.structures import Factors


class People(NamedTuple):
    """People's profiles, and the population that they came from, if it can be stated.

    ``proportions`` is a function, since integrating them can cost more than all the drawing, and a
    study does without them. ``factors`` stand in their place where profiles are not listed.
    """

    profiles: Codes
    proportions: Callable[[], Floats] | None = None
    factors: tuple[Factors, Floats] | None = None


type Distribution = Callable[[int, Attributes, ArrayLike, np.random.Generator], People]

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


def from_proportions(
    n: int, profiles: Codes, proportions: Floats, rng: np.random.Generator
) -> People:
    """People from listed profiles."""
    return People(draw_profiles(profiles, proportions, n, rng), proportions.copy)


def from_factors(
    n: int, attributes: Attributes, structure: Factors, values: Floats, rng: np.random.Generator
) -> People:
    """People from a factor structure."""
    return People(structure.draw(attributes, values, n, rng), factors=(structure, values))


def _are_many(attributes: Attributes) -> bool:
    return len(attributes) > MOST_LISTED_ATTRIBUTES


def _restricted(people: People, attributes: Attributes, rng: np.random.Generator) -> People:
    """Under a hierarchy, as many people again from the profiles that it allows."""
    if not attributes.prerequisites:
        return people
    assert people.proportions is not None
    every = bit_numbers(all_profiles(len(attributes)))
    kept = people.proportions()[np.isin(every, bit_numbers(attributes.profiles))]
    return from_proportions(len(people.profiles), attributes.profiles, kept / kept.sum(), rng)


def _uniform(n: int, attributes: Attributes, _: ArrayLike, rng: np.random.Generator) -> People:
    if _are_many(attributes):
        return from_factors(n, attributes, Factors(0), _uniform_log_odds(attributes), rng)
    proportions = np.full(2 ** len(attributes), 0.5 ** len(attributes))
    people = from_proportions(n, all_profiles(len(attributes)), proportions, rng)
    return _restricted(people, attributes, rng)


def _uniform_log_odds(attributes: Attributes) -> Floats:
    """Of each attribute given its prerequisite, such that all allowed profiles are equally likely.

    Without the attribute, those that build on it can be mastered in one way. So its odds are the
    number of ways with it: the product, over those that directly need it, of one plus their odds.
    """
    needs, log_odds = attributes.needs, np.zeros(len(attributes))
    depths = needs.sum(axis=1)
    direct = np.where(needs, depths, -1).argmax(axis=1)
    later = np.argsort(depths)[len(depths) - np.count_nonzero(depths) :]
    for attribute in later:
        if depths[direct[attribute]] != depths[attribute] - 1:
            raise InputError(
                f"With over {MOST_LISTED_ATTRIBUTES} attributes, the uniform distribution needs a "
                "hierarchy in which none has two direct prerequisites, as "
                f"{attributes.names[attribute]!r} has. Use the distribution higher-order or "
                "mvnormal."
            )
    for attribute in later[::-1]:
        log_odds[direct[attribute]] += np.logaddexp(0, log_odds[attribute])
    return log_odds


def _higher_order(n: int, attributes: Attributes, _: ArrayLike, rng: np.random.Generator) -> People:
    """P(mastery) = logistic(1.7 (ability - difficulty)), difficulties spread over [-1, 1]."""
    size = len(attributes)
    if _are_many(attributes):
        values = _DISCRIMINATION * np.append(-_difficulties(size), np.ones(size))
        return from_factors(n, attributes, Factors(1), values, rng)
    people = from_proportions(n, all_profiles(size), _higher_order_proportions(size), rng)
    return _restricted(people, attributes, rng)


def _difficulties(n_attributes: int) -> Floats:
    return np.linspace(-1, 1, n_attributes) if n_attributes > 1 else np.zeros(1)


@cache
def _higher_order_proportions(n_attributes: int) -> Floats:
    difficulties = _difficulties(n_attributes)
    profiles, proportions = all_profiles(n_attributes).astype(float), np.zeros(2**n_attributes)
    abilities, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_POINTS)
    for ability, weight in zip(abilities, weights, strict=True):
        logits = _DISCRIMINATION * (ability - difficulties)
        proportions += weight * np.exp(profiles @ logits - np.logaddexp(0, logits).sum())
    return proportions / proportions.sum()


def _thresholded_normal(
    n: int, attributes: Attributes, correlation: ArrayLike, rng: np.random.Generator
) -> People:
    """Attribute k of K is mastered where a normal ability exceeds its k / (K + 1) quantile."""
    n_attributes = len(attributes)
    factor = correlation_factor(n_attributes, correlation, rng)
    quantile = NormalDist().inv_cdf
    cuts = np.array([quantile(rank / (n_attributes + 1)) for rank in range(1, n_attributes + 1)])
    abilities = rng.standard_normal((n, n_attributes)) @ factor.T
    mastered = abilities >= cuts
    if not _are_many(attributes):
        people = People(mastered.view(np.uint8), partial(_orthant_probabilities, factor, cuts))
        return _restricted(people, attributes, rng)
    if attributes.prerequisites:
        mastered &= (~mastered).astype(np.float32) @ attributes.needs.T == 0
    return People(mastered.view(np.uint8))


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

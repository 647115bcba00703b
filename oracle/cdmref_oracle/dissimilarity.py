"""The dissimilarity index by cvxpy where it is convex, and by plain search where it is not."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from math import comb

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy.optimize import minimize

from .arrays import Floats
from .design import Design, design_of
from .links import IDENTITY

# A probability of 0 or 1 has no finite predictor, so the search aims this close to it.
_EDGE = 1e-12
_MOST_SUBSETS = 20_000


@dataclass(frozen=True)
class Approximation:
    """Probabilities that a model allows, by pattern, and their distance from the given ones."""

    value: float
    probabilities: Mapping[str, float]


def linear_dissimilarity(
    probabilities: Mapping[str, float], model: str, monotone: bool = False
) -> Approximation:
    """Minimise the sum of absolute differences for an identity-link model.

    Clarabel, an interior-point solver, shares nothing with a simplex method.

    Examples
    --------
    >>> item = {"00": 0.25, "10": 0.25, "01": 0.25, "11": 0.81}
    >>> round(linear_dissimilarity(item, "ACDM").value, 6)
    0.56
    """
    design, target = _read(probabilities, model)
    item = design.blocks[0].simplest
    if item.link is not IDENTITY:
        raise ValueError(f"The index is not convex for {model}: use searched_dissimilarity.")
    effects = cp.Variable(item.matrix.shape[1])
    fitted = item.matrix[design.latent_group_of_pattern] @ effects
    rows, limits = item.constraints(monotone, 0.0, 1.0)
    problem = cp.Problem(cp.Minimize(cp.norm1(fitted - target)), [rows @ effects >= limits])
    problem.solve(solver=cp.CLARABEL)
    if problem.status != cp.OPTIMAL:
        raise RuntimeError(f"Clarabel ended with status {problem.status}.")
    return _approximation(design, target, fitted.value)


def searched_dissimilarity(
    probabilities: Mapping[str, float],
    model: str,
    monotone: bool = False,
    *,
    starts: int = 4,
    seed: int = 0,
) -> Approximation:
    """An upper bound on the index of an additive model, which no valid lower bound exceeds.

    Try each item that meets as many of the probabilities and constraints exactly as it has
    effects (a random sample of them if there are many). Then run Nelder-Mead from the best
    ``starts`` of those and from as many random points.

    Examples
    --------
    >>> item = {"00": 0.2, "10": 0.2, "01": 0.2, "11": 0.8}
    >>> round(searched_dissimilarity(item, "RRUM").value, 6)
    0.15
    """
    design, target = _read(probabilities, model)
    item = design.blocks[0].simplest
    if item.saturated or len(item.terms) != len(design.attribute_names) + 1:
        raise ValueError(f"{model} is not additive on this item: use linear_dissimilarity.")
    if item.link is IDENTITY:
        raise ValueError(f"The index is convex for {model}: use linear_dissimilarity.")
    random = np.random.default_rng(seed)

    def fitted(effects: Floats) -> Floats:
        mains = np.maximum(effects[..., 1:], 0) if monotone else effects[..., 1:]
        predictors = effects[..., :1] + mains @ design.mastery.T
        excess = np.maximum(predictors.max(axis=-1, keepdims=True) - item.link.highest, 0)
        return item.link.probabilities(predictors - excess)

    def distance(effects: Floats) -> Floats:
        return np.abs(fitted(effects) - target).sum(axis=-1)

    corners = _corners(design, target, monotone, random)
    best = corners[np.argsort(distance(corners))[:starts]]
    origins = np.vstack([best, random.normal(0, 2, best.shape)])
    ends = [minimize(distance, origin, method="Nelder-Mead").x for origin in origins]
    return _approximation(design, target, fitted(min(ends, key=lambda end: float(distance(end)))))


def _corners(design: Design, target: Floats, monotone: bool, random: np.random.Generator) -> Floats:
    [item] = design.blocks
    rows, limits = item.constraints(monotone, item.link.lowest, item.link.highest)
    rows = np.vstack([item.matrix[design.latent_group_of_pattern], rows])
    limits = np.concatenate([item.link.forward(np.clip(target, _EDGE, 1 - _EDGE)), limits])
    size = rows.shape[1]
    if comb(len(rows), size) <= _MOST_SUBSETS:
        subsets = np.array(list(combinations(range(len(rows)), size)))
    else:
        subsets = random.random((_MOST_SUBSETS, len(rows))).argsort(axis=1)[:, :size]
    subsets = subsets[np.linalg.det(rows[subsets]).round() != 0]
    return np.linalg.solve(rows[subsets], limits[subsets][..., None])[..., 0]


def _read(probabilities: Mapping[str, float], model: str) -> tuple[Design, Floats]:
    """A test of that one item, whose profiles are its reduced patterns."""
    given = dict(probabilities)
    design = design_of(pd.DataFrame([[1] * max(len(given).bit_length() - 1, 1)]), model)
    patterns = list(design.profiles)
    if set(given) != set(patterns):
        raise ValueError("Give one probability for each pattern, such as '00', '10', '01', '11'.")
    target = np.array([given[pattern] for pattern in patterns], float)
    if not ((target >= 0) & (target <= 1)).all():
        raise ValueError("Probabilities must lie in [0, 1].")
    return design, target


def _approximation(design: Design, target: Floats, fitted: Floats) -> Approximation:
    by_pattern = dict(zip(design.profiles, fitted.tolist(), strict=True))
    return Approximation(float(np.abs(fitted - target).sum()), by_pattern)

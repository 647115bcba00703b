"""`Factors` in NumPy: its proportions and prevalences by quadrature, and draws from its prior.

A row of parameters holds the attributes' intercepts, and then their slopes on each ability.
"""

from functools import cache, lru_cache
from itertools import compress, product

import numpy as np
import pandas as pd
from scipy.special import chdtri, expit, ndtr, ndtri

from .arrays import Flags, Floats, Indices, Tensor
from .design import Design
from .learnt_prior import LearntPrior
from .priors import PRIOR_SD
from .problem import Factors

# By the number of abilities: the step of an even grid, and the radius of the ball that it fills.
# The error for slopes of length a is about exp(-2π² / (a x step)).
_GRIDS = ((1.0, 0.0), (0.15, 6.1), (0.35, 5.3), (0.5, 5.1))
MOST_ON_A_GRID = len(_GRIDS) - 1
_SCATTERED = 2**13
_ENTRIES_AT_ONCE = 2**16


def labels(design: Design, structure: Factors) -> pd.Index:
    names = [f"{name} {role}" for role in structure.roles for name in design.attribute_names]
    for at, before in enumerate(design.precedes.T):
        direct = before & ~design.precedes[:, before].any(axis=1)
        if given := sorted(map(str, compress(design.attribute_names, direct))):
            names[at] += f" given {' and '.join(given)}"
    return pd.Index(names, name="term")


@cache
def quadrature(count: int) -> tuple[Floats, Floats]:
    """Node x (1, abilities), and the nodes' weights. Beyond a grid they are Halton's points."""
    if count > MOST_ON_A_GRID:
        from scipy.stats import qmc  # slow to load

        points = ndtri(qmc.Halton(count, rng=0).random(_SCATTERED // 2))
        points, weights = np.vstack([points, -points]), np.ones(_SCATTERED)
    else:
        step, radius = _GRIDS[count]
        line = step * np.arange(-(radius // step), radius // step + 1)
        points = np.array(list(product(line, repeat=count)))
        points = points[(points**2).sum(axis=1) <= radius**2]
        weights = np.exp(-(points**2).sum(axis=1) / 2)
    return np.column_stack([np.ones(len(points)), points]), weights / weights.sum()


def is_able(design: Design, mastery: Indices | Flags) -> Flags:
    """Whether the prerequisites are mastered. The last axis is the attribute."""
    able = np.ones(mastery.shape, bool)
    for first, then in design.prerequisites:
        able[..., then] &= mastery[..., first] == 1
    return able


@lru_cache(maxsize=8)
def _halves(design: Design) -> list[tuple[Indices, Floats, Indices]]:
    """Given the abilities, a profile's chance is a product over its two halves.

    For each: its attributes; its distinct states x (a, b) x attribute, where a + b P(mastery) is
    the chance of that attribute's state; and each profile's place among those states.
    """
    mastery = design.mastery
    both = np.stack([1.0 - mastery, is_able(design, mastery) * (2.0 * mastery - 1)], axis=1)
    halves = np.array_split(np.arange(mastery.shape[1]), 2)
    return [(some, *np.unique(both[..., some], axis=0, return_inverse=True)) for some in halves]


def integrated(design: Design, chances: Tensor, weights: Floats) -> Tensor:
    """By profile, from attribute x node of P(mastery), in NumPy or in PyTensor."""
    (*_, of_first), (*_, of_second) = halves = _halves(design)
    tables = [weights[None], np.ones_like(weights)[None]]
    for half, (some, states, _) in enumerate(halves):
        for attribute, (a, b) in zip(some, states.T[..., None], strict=True):
            tables[half] = tables[half] * (a + b * chances[..., attribute, None, :])
    return (tables[0] @ tables[1].mT)[..., of_first, of_second]


def proportions(design: Design, parameters: Floats) -> Floats:
    """Row x profile."""
    rows = parameters.reshape(len(parameters), -1, len(design.attribute_names))
    nodes, weights = quadrature(rows.shape[1] - 1)
    step = max(_ENTRIES_AT_ONCE // (len(nodes) * len(_halves(design)[0][1])), 1)
    parts = np.split(rows, range(step, len(rows), step))
    return np.vstack([integrated(design, expit(part.mT @ nodes.T), weights) for part in parts])


def prevalence(design: Design, parameters: Floats) -> Floats:
    """Row x attribute, without a list of the profiles."""
    rows = parameters.reshape(len(parameters), -1, len(design.attribute_names))
    # One attribute's logit is normal, however many abilities there are.
    lengths, (line, weights) = np.sqrt((rows[:, 1:] ** 2).sum(axis=1)), quadrature(1)
    found = np.zeros(lengths.shape)
    for ability, weight in zip(line[:, 1], weights, strict=True):
        found += weight * expit(rows[:, 0] + ability * lengths)
    nodes, weights = quadrature(rows.shape[1] - 1)
    for attribute in np.flatnonzero(design.precedes.any(axis=0)):
        path = rows[..., [attribute, *np.flatnonzero(design.precedes[:, attribute])]].mT
        found[:, attribute] = [expit(each @ nodes.T).prod(axis=0) @ weights for each in path]
    return found


def n_normals(n_attributes: int, n_abilities: int) -> int:
    """How many `from_normals` takes for a row."""
    return (1 + n_abilities) * (2 + n_attributes)


def from_normals(normals: Floats, n_abilities: int, learnt: LearntPrior | None) -> Floats:
    """Turn rows of standard normal variables into rows of parameters that follow the prior."""
    normals = normals.reshape(len(normals), 1 + n_abilities, -1)
    priors = None if learnt is None else learnt.of_roles(n_abilities)[..., None]
    mean, sd = (0.0, PRIOR_SD) if priors is None else population(normals[..., :2], priors)
    return (mean + sd * normals[..., 2:]).reshape(len(normals), -1)


def population(normals: Floats, prior: Floats) -> tuple[Floats, Floats]:
    """A mean and an SD that follow a `Hyperprior`, from the two normals on the last axis."""
    mean, sd, typical_sd, degrees = prior
    squares = chdtri(degrees, ndtr(normals[..., 1:].clip(-8, 8)))
    return mean + sd * normals[..., :1], typical_sd * np.sqrt(degrees / squares)

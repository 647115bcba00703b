"""`Factors` in NumPy: its proportions and prevalences by quadrature, and draws from its prior.

A row of parameters holds the attributes' intercepts, and then their slopes on each ability.
"""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import chdtri, expit, ndtr, ndtri

from .arrays import Flags, Floats, Indices
from .design import Design
from .learnt_prior import LearntPrior
from .priors import PRIOR_SD
from .problem import Factors

# By the number of abilities: the step of an even grid, and the radius of the ball that it fills.
# The error for slopes of length a is about exp(-2π² / (a x step)).
_GRIDS = ((1.0, 0.0), (0.15, 6.1), (0.35, 5.3), (0.5, 5.1))
MOST_ON_A_GRID = len(_GRIDS) - 1
_SCATTERED = 2**13
_ENTRIES_AT_ONCE = 2**18


def labels(design: Design, structure: Factors) -> pd.Index:
    names = [f"{name} {role}" for role in structure.roles for name in design.attribute_names]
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


def outcomes(design: Design, mastery: Indices) -> tuple[Floats, Floats]:
    """Profile x attribute of a and b, such that a + b P(mastery) is the chance of its state."""
    return 1.0 - mastery, is_able(design, mastery) * (2.0 * mastery - 1)


def proportions(design: Design, parameters: Floats) -> Floats:
    """Row x profile."""
    size = len(design.attribute_names)
    rows = parameters.reshape(len(parameters), -1, size)
    nodes, weights = quadrature(rows.shape[1] - 1)
    # A profile's chance is a product over its two halves, each of which has few distinct states.
    both, halves, found = np.stack(outcomes(design, design.mastery), axis=1), [], []
    for some in np.array_split(np.arange(size), 2):
        halves.append((some, *np.unique(both[..., some], axis=0, return_inverse=True)))
    step = max(_ENTRIES_AT_ONCE // (len(nodes) * max(len(halves[0][1]), size)), 1)
    for part in np.split(rows, range(step, len(rows), step)):
        chances, tables = expit(part.mT @ nodes.T), []
        for some, states, _ in halves:
            tables.append(table := np.ones((len(part), len(states), len(nodes))))
            for attribute, (failed, change) in zip(some, states.T, strict=True):
                table *= failed[:, None] + change[:, None] * chances[:, attribute, None]
        found.append(((tables[0] * weights) @ tables[1].mT)[:, halves[0][2], halves[1][2]])
    return np.vstack(found)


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

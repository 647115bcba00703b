"""Exact draws from the prior, and responses from them, for simulation-based calibration."""

import numpy as np
import pandas as pd
from scipy.special import xlog1py, xlogy

from .arrays import Floats
from .blocks import Block
from .labels import ParameterValues
from .problem import Problem
from .structures import PRIOR_SD, structure_of

Seed = int | np.random.Generator
_BATCH = 2_000
_MAX_BATCHES_WITHOUT_SUCCESS = 2_000


def _propose(block: Block, shapes: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Draw the free probabilities; keep a draw with the other latent groups' relative density."""
    free, link = block.basis, block.link
    drawn = rng.beta(shapes[0, free], shapes[1, free], size=(size, len(free)))
    if block.saturated:
        return drawn
    a, b = np.delete(shapes, free, axis=1)
    if (a < 1).any() or (b < 1).any():
        raise ValueError(f"Prior draws of {block.name!r} need shapes of at least 1.")
    effects = np.linalg.solve(block.matrix[free], (link.forward(drawn) - block.offset[free]).T)
    predictor = effects.T @ block.matrix.T + block.offset
    values = link.inverse(
        predictor[((predictor > link.lowest) & (predictor < link.highest)).all(axis=1)]
    )
    implied = np.delete(values, free, axis=1)
    mode = np.divide(a - 1, a + b - 2, out=np.full_like(a, 0.5), where=a + b > 2)
    density, peak = (xlogy(a - 1, p) + xlog1py(b - 1, -p) for p in (implied, mode))
    return values[rng.random(len(values)) < np.exp((density - peak).sum(axis=1))]


def _draw_block(
    block: Block, shapes: Floats, monotone: bool, size: int, rng: np.random.Generator
) -> Floats:
    kept, n_kept, failures = [], 0, 0
    while n_kept < size:
        values = _propose(block, shapes, size if block.saturated and not monotone else _BATCH, rng)
        if monotone:
            values = values[(block.gains(values.T) >= 0).all(axis=0)]
        kept.append(values)
        n_kept += len(values)
        failures = 0 if len(values) else failures + 1
        if failures == _MAX_BATCHES_WITHOUT_SUCCESS:
            raise ValueError(f"{block.name!r} has too many attributes for rejection sampling.")
    return np.vstack(kept)[:size]


def draw_prior(problem: Problem, size: int = 1, seed: Seed = 0) -> list[ParameterValues]:
    """Draw item probabilities and class proportions from the prior, exactly, by rejection.

    The responses are ignored. Monotone saturated items are practical up to three attributes.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]), monotone=True)
    >>> all(draw.items.is_monotonic_increasing for draw in draw_prior(problem, 5))
    True
    """
    rng, design = np.random.default_rng(seed), problem.design
    structure = structure_of(problem)
    if problem.log_prior is not None or (structure and problem.dirichlet is not None):
        raise ValueError(
            "A user's log-prior, or a Dirichlet prior on a structure, has no exact draws."
        )
    values = np.tile(design.held, (size, 1))
    for block in design.blocks:
        shapes = problem.group_shapes[:, block.latent_groups]
        values[:, block.latent_groups] = _draw_block(block, shapes, problem.monotone, size, rng)
    by_group = [
        structure.implied(rng.normal(0, PRIOR_SD, (size, len(structure.labels))))
        if structure
        else rng.dirichlet(concentrations, size)
        for concentrations in problem.concentrations.reshape(design.n_groups, -1)
    ]
    return list(map(design.label, values[:, design.latent_group_of_pattern], np.hstack(by_group)))


def simulate_responses(
    problem: Problem,
    item_probabilities: pd.Series,
    class_proportions: pd.Series,
    n: int,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Draw the responses of `n` new people. `dataclasses.replace` puts them into a problem.

    With groups there are `n` of each, and the index has a leading level `group`.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> [truth] = draw_prior(problem)
    >>> simulate_responses(problem, truth.items, truth.classes, 20, seed=1).shape
    (20, 1)
    """
    design, rng, answers = problem.design, np.random.default_rng(seed), []
    tables = design.read_patterns(item_probabilities)[design.pattern_of]
    for table, proportions in zip(tables, design.read_classes(class_proportions), strict=True):
        chances = table.T[rng.choice(len(proportions), size=n, p=proportions)]
        answers.append((rng.random(chances.shape) < chances).astype(np.intp))
    return pd.DataFrame(np.vstack(answers), design.in_each_group(pd.RangeIndex(n)), problem.q.index)

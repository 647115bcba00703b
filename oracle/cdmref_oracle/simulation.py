"""Exact draws from the prior, and responses from them, for simulation-based calibration."""

import numpy as np
import pandas as pd
from scipy.special import xlog1py, xlogy

from .design import Design, Item, ParameterValues
from .item_models import Floats, Indices, ItemModel
from .problem import Problem

Seed = int | np.random.Generator
_BATCH = 2_000
_MAX_BATCHES_WITHOUT_SUCCESS = 2_000


def _propose_additive(model: ItemModel, shapes: Floats, rng: np.random.Generator) -> Floats:
    """Draw the free probabilities; keep a draw with the other groups' relative density."""
    free = np.append(0, model.singles)
    a, b = np.delete(shapes, free, axis=1)
    if (a < 1).any() or (b < 1).any():
        raise ValueError("Prior draws of an additive item need shapes of at least 1.")
    linked = model.link.forward(
        rng.beta(shapes[0, free], shapes[1, free], size=(_BATCH, len(free)))
    )
    predictor = linked[:, :1] + (linked[:, 1:] - linked[:, :1]) @ model.patterns.T
    valid = ((predictor > model.link.lowest) & (predictor < model.link.highest)).all(axis=1)
    values = model.link.inverse(predictor[valid])
    implied = np.delete(values, free, axis=1)
    mode = np.divide(a - 1, a + b - 2, out=np.full_like(a, 0.5), where=a + b > 2)
    density, peak = (xlogy(a - 1, p) + xlog1py(b - 1, -p) for p in (implied, mode))
    return values[rng.random(len(values)) < np.exp((density - peak).sum(axis=1))]


def _draw_item(
    item: Item, shapes: Floats, monotone: bool, size: int, rng: np.random.Generator
) -> Floats:
    model, kept, n_kept, failures = item.model, [], 0, 0
    lower, higher = model.group_of_pattern[model.edges[:, :2].T]
    while n_kept < size:
        if model.additive:
            values = _propose_additive(model, shapes, rng)
        else:
            values = rng.beta(shapes[0], shapes[1], (_BATCH if monotone else size, len(shapes.T)))
        if monotone:
            values = values[(values[:, higher] >= values[:, lower]).all(axis=1)]
        kept.append(values)
        n_kept += len(values)
        failures = 0 if len(values) else failures + 1
        if failures == _MAX_BATCHES_WITHOUT_SUCCESS:
            raise ValueError(f"Item {item.name!r} has too many attributes for rejection sampling.")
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
    design.require_all_profiles()
    by_group = np.hstack(
        [
            _draw_item(item, problem.group_shapes[:, item.groups], problem.monotone, size, rng)
            for item in design.items
        ]
    )
    classes = rng.dirichlet(problem.concentrations, size)
    return list(map(design.label, by_group[:, design.group_of_cell], classes))


def draw_answers(
    design: Design, probabilities: Floats, proportions: Floats, n: int, rng: np.random.Generator
) -> Indices:
    """Person x item, from arrays in the design's order."""
    profiles = rng.choice(len(proportions), size=n, p=proportions)
    chances = probabilities[design.cell_of].T[profiles]
    return (rng.random(chances.shape) < chances).astype(np.intp)


def simulate_responses(
    problem: Problem,
    item_probabilities: pd.Series,
    class_proportions: pd.Series,
    n: int,
    seed: Seed = 0,
) -> pd.DataFrame:
    """Draw the responses of `n` new people. `dataclasses.replace` puts them into a problem.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> [truth] = draw_prior(problem)
    >>> simulate_responses(problem, truth.items, truth.classes, 20, seed=1).shape
    (20, 1)
    """
    design = problem.design
    point = design.read_cells(item_probabilities), design.read_classes(class_proportions)
    answers = draw_answers(design, *point, n, np.random.default_rng(seed))
    return pd.DataFrame(answers, columns=problem.q.index)

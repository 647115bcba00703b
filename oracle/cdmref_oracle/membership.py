"""How far given estimates lie from the parameter space."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .item_models import Floats, ItemModel
from .least_squares import orthonormalise, shortest_solution
from .problem import Problem

RESOLUTION = 1e-13
_BISECTIONS = 16
_BAND_SLACK = 1.001


@dataclass(frozen=True)
class Feasibility:
    """Distances on the probability scale, each zero for a valid estimate.

    Attributes
    ----------
    model : Series
        By (item, pattern): the probability less that of the nearest member of the item's model,
        nearest in the largest absolute difference. Values outside [0, 1] show here.
    monotone : Series
        By (item, pattern): how far it falls below a pattern with one attribute fewer. All zero
        unless the problem is monotone.
    simplex : float
        The larger of |sum - 1| and the most negative class proportion.
    """

    model: pd.Series
    monotone: pd.Series
    simplex: float

    @property
    def largest(self) -> float:
        return float(np.max([self.model.abs().max(), self.monotone.max(), self.simplex]))


def nearest_effects(model: ItemModel, probabilities: Floats, monotone: bool) -> Floats:
    """Find the effects of an additive item that come nearest to the given probabilities.

    Bisects on the half-width e of link(p - e) <= matrix @ effects <= link(p + e). Judging on the
    probability scale lets a probability that was floored after the link stand for any lower one.
    """
    link, matrix = model.link, model.matrix
    inside = np.clip(probabilities, RESOLUTION, 1 - RESOLUTION)
    slope = link.slope(inside)
    basis, transform = orthonormalise(slope[:, None] * matrix)
    centre = transform @ (basis.T @ (slope * link.forward(inside)))

    def within(width: float) -> Floats | None:
        with np.errstate(divide="ignore"):
            lowest, highest = link.forward(np.clip([inside - width, inside + width], 0, 1))
        rows, limits = model.constraints(monotone, lowest, highest)
        shift = shortest_solution(rows, limits - rows @ centre)
        if shift is None:
            return None
        distance = np.abs(link.probabilities(matrix @ (centre + shift)) - inside).max()
        return centre + shift if distance <= _BAND_SLACK * width + RESOLUTION else None

    if (exact := within(RESOLUTION)) is not None:
        return exact
    best = np.append(link.forward(0.5), np.zeros(model.n_attributes))
    too_narrow, wide_enough = RESOLUTION, 0.5
    for _ in range(_BISECTIONS):
        width = np.sqrt(too_narrow * wide_enough)
        if (found := within(width)) is None:
            too_narrow = width
        else:
            best, wide_enough = found, width
    return best


def _nearest_member(model: ItemModel, probabilities: Floats) -> Floats:
    if model.additive:
        effects = nearest_effects(model, probabilities, monotone=False)
        return model.link.probabilities(model.matrix @ effects)
    lowest, highest = np.full(len(model.matrix), np.inf), np.full(len(model.matrix), -np.inf)
    np.minimum.at(lowest, model.group_of_pattern, probabilities)
    np.maximum.at(highest, model.group_of_pattern, probabilities)
    return model.link.probabilities((lowest + highest) / 2)[model.group_of_pattern]


def feasibility(
    problem: Problem, item_probabilities: pd.Series, class_proportions: pd.Series
) -> Feasibility:
    """Measure the distance from the item models, from monotonicity and from the simplex.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1, 1]]), "ACDM")
    >>> items = pd.Series([0.2, 0.2, 0.2, 0.6], problem.cells)
    >>> round(feasibility(problem, items, pd.Series(0.25, problem.profiles)).largest, 3)
    0.1
    """
    design = problem.design
    probabilities = design.read_cells(item_probabilities)
    proportions = design.read_classes(class_proportions)
    off_model, shortfall = np.zeros((2, len(probabilities)))
    for item in design.items:
        own = probabilities[item.cells]
        off_model[item.cells] = own - _nearest_member(item.model, own)
        if problem.monotone:
            lower, higher, _ = item.model.edges.T
            np.maximum.at(shortfall, item.cells.start + higher, own[lower] - own[higher])
    return Feasibility(
        pd.Series(off_model, design.cells),
        pd.Series(shortfall, design.cells),
        float(max(abs(proportions.sum() - 1), -proportions.min())),
    )

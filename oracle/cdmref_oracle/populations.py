"""Several groups of people, each with its own class proportions, who share some of the items."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from .autodiff import elbo, gradient, item_prior, objective
from .design import ParameterValues
from .enumeration import dirichlet_divergence
from .expectation import ExpectedCounts
from .item_models import Floats, Indices
from .problem import Problem

Point = tuple[pd.Series, pd.Series]


@dataclass(frozen=True, eq=False)
class Populations:
    """A problem whose rows fall into groups. Estimates are given as mappings by group.

    Parameters
    ----------
    problem : Problem
        Everyone's responses. Its Dirichlet prior holds in each group. Its Beta priors count once
        for a shared item, and once in each group for a free one.
    groups : Series
        A label for each row, by position.
    free_items : collection
        The items that have their own probabilities in each group.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame({"x": [1, 0]}), pd.DataFrame([[1]], ["x"]))
    >>> both = Populations(problem, pd.Series(["a", "b"]), ["x"])
    >>> both.pooled.q.index.tolist()
    ['x in a', 'x in b']
    """

    problem: Problem
    groups: pd.Series
    free_items: Collection[Hashable] = ()

    @cached_property
    def parts(self) -> dict[Hashable, Problem]:
        """Each group's own problem, without the Beta priors."""
        whole, labels = self.problem, self.groups.to_numpy()
        return {
            label: replace(
                whole,
                responses=whole.responses[labels == label],
                weights=whole.row_weights[labels == label],
                shapes=None,
            )
            for label in pd.unique(labels)
        }

    @cached_property
    def pooled(self) -> Problem:
        """The items as they are estimated, with their priors: a free one once for each group.

        Its one row of responses is a placeholder that carries the total weight.
        """
        whole = self.problem
        source = {
            self._name(item, label): position
            for position, item in enumerate(whole.q.index)
            for label in self.parts
        }
        items = [whole.design.items[position] for position in source.values()]
        q = whole.q.iloc[list(source.values())].set_axis(list(source))
        models = [whole.design.model_names[position] for position in source.values()]
        blank = pd.DataFrame(1, [0], q.index)
        pooled = replace(whole, responses=blank, q=q, models=models, weights=[whole.n], shapes=None)
        if whole.shapes is None:
            return pooled
        by_cell = whole.group_shapes.T[whole.design.group_of_cell]
        shapes = np.concatenate([by_cell[item.cells] for item in items])
        return replace(pooled, shapes=pd.DataFrame(shapes, pooled.cells, ["a", "b"]))

    def _name(self, item: Hashable, label: Hashable) -> Hashable:
        return f"{item} in {label}" if item in self.free_items else item

    @cached_property
    def _places(self) -> dict[Hashable, Indices]:
        """Where each group's cells lie among the pooled ones."""
        place = {cell: position for position, cell in enumerate(self.pooled.cells)}
        return {
            label: np.array([place[self._name(i, label), text] for i, text in self.problem.cells])
            for label in self.parts
        }

    def total(self, values: Mapping[Hashable, pd.Series]) -> pd.Series:
        """Add the groups' values by (item, pattern) onto the pooled cells."""
        sums: Floats = np.zeros(len(self.pooled.cells))
        for label, places in self._places.items():
            sums[places] += self.problem.design.read_cells(values[label])
        return pd.Series(sums, self.pooled.cells)

    def pool(self, values: Mapping[Hashable, pd.Series]) -> pd.Series:
        """Give each pooled cell the value of the last group that has it."""
        pooled: Floats = np.zeros(len(self.pooled.cells))
        for label, places in self._places.items():
            pooled[places] = self.problem.design.read_cells(values[label])
        return pd.Series(pooled, self.pooled.cells)

    def disagreement(self, values: Mapping[Hashable, pd.Series]) -> pd.Series:
        """Give, by pooled cell, how far the groups' values lie from the pooled one in all."""
        pooled, read = self.pool(values).to_numpy(), self.problem.design.read_cells
        gaps = {
            label: pd.Series(np.abs(read(values[label]) - pooled[places]), self.problem.cells)
            for label, places in self._places.items()
        }
        return self.total(gaps)

    def pool_counts(self, counts: Mapping[Hashable, ExpectedCounts]) -> ExpectedCounts:
        """Add up the groups' expected counts."""
        return ExpectedCounts(
            self.total({label: own.successes for label, own in counts.items()}),
            self.total({label: own.failures for label, own in counts.items()}),
            pd.DataFrame([own.classes for own in counts.values()]).sum(),
        )

    def _item_prior(self, points: Mapping[Hashable, Point]) -> tuple[float, Floats]:
        items = self.pool({label: point[0] for label, point in points.items()})
        return item_prior(self.pooled, items.to_numpy())

    def objective(self, points: Mapping[Hashable, Point]) -> float:
        """Give the log-likelihood plus the normalised log densities of the priors."""
        parts = sum(objective(part, *points[label]) for label, part in self.parts.items())
        return parts + self._item_prior(points)[0]

    def gradients(self, points: Mapping[Hashable, Point]) -> dict[Hashable, ParameterValues]:
        """Differentiate the objective by the pooled items, and by each group's proportions."""
        own = {label: gradient(part, *points[label]) for label, part in self.parts.items()}
        items = self.total({label: each.items for label, each in own.items()})
        items += self._item_prior(points)[1]
        return {label: ParameterValues(items, each.classes) for label, each in own.items()}

    def elbo(self, shapes: Mapping[Hashable, tuple[pd.DataFrame, pd.Series]]) -> float:
        """Give the full ELBO, from each group's Beta and Dirichlet shapes.

        The groups' own ELBOs each subtract the divergence of all their items from the prior. It
        is put back, and then subtracted once for each pooled item.
        """
        total = 0.0
        for label, part in self.parts.items():
            with_prior = replace(part, shapes=self.problem.shapes)
            total += elbo(with_prior, *shapes[label]) + _divergence(with_prior, shapes[label][0])
        sides = {s: self.pool({label: own[0][s] for label, own in shapes.items()}) for s in "ab"}
        return total - _divergence(self.pooled, pd.DataFrame(sides))


def _divergence(problem: Problem, shapes: pd.DataFrame) -> float:
    """KL(Beta(shapes) || prior), summed over the items."""
    own, prior = problem.design.read_shapes(shapes), problem.group_shapes
    return float(dirichlet_divergence(own.T, prior.T).sum())

"""A problem with groups of people, seen one group at a time."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

from .autodiff import elbo, gradient, objective
from .expectation import ExpectedCounts
from .labels import ParameterValues
from .problem import Problem

Point = tuple[pd.Series, pd.Series]


@dataclass(frozen=True, eq=False)
class Populations:
    """`Problem(..., groups=groups, free_items=free_items)`, for estimates in mappings by group.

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
    def _whole(self) -> Problem:
        return replace(self.problem, groups=self.groups, free_items=self.free_items)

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
        models = [item.form.model for item in items]
        blank = pd.DataFrame(1, [0], q.index)
        pooled = replace(whole, responses=blank, q=q, models=models, weights=[whole.n], shapes=None)
        if whole.shapes is None:
            return pooled
        by_pattern = whole.design.label_shapes(whole.group_shapes)
        shapes = pd.concat([by_pattern.iloc[item.patterns] for item in items])
        return replace(pooled, shapes=shapes.set_axis(pooled.cells))

    def _name(self, item: Hashable, label: Hashable) -> Hashable:
        return f"{item} in {label}" if item in self.free_items else item

    def _table(self, values: Mapping[Hashable, pd.Series]) -> pd.DataFrame:
        """Pooled reduced pattern x group; NaN where the pattern is another group's."""
        columns = {}
        for label in self.parts:
            labels = [(self._name(item, label), pattern) for item, pattern in self.problem.cells]
            given = self.problem.design.read_patterns(values[label])
            columns[label] = pd.Series(given, pd.MultiIndex.from_tuples(labels))
        return pd.DataFrame(columns).reindex(self.pooled.cells)

    def total(self, values: Mapping[Hashable, pd.Series]) -> pd.Series:
        """Add the groups' values by (item, pattern) onto the pooled items."""
        return self._table(values).sum(axis="columns")

    def pool(self, values: Mapping[Hashable, pd.Series]) -> pd.Series:
        """Give each pooled pattern the value of the last group that has it."""
        return self._table(values).ffill(axis="columns").iloc[:, -1].rename(None)

    def disagreement(self, values: Mapping[Hashable, pd.Series]) -> pd.Series:
        """Give, by pooled pattern, how far the groups' values lie from the pooled one in all."""
        return self._table(values).sub(self.pool(values), axis="index").abs().sum(axis="columns")

    def pool_counts(self, counts: Mapping[Hashable, ExpectedCounts]) -> ExpectedCounts:
        """Add up the groups' expected counts."""
        return ExpectedCounts(
            self.total({label: each.successes for label, each in counts.items()}),
            self.total({label: each.failures for label, each in counts.items()}),
            pd.DataFrame([each.classes for each in counts.values()]).sum(),
        )

    def objective(self, points: Mapping[Hashable, Point]) -> float:
        """Give the log-likelihood plus the normalised log densities of the priors."""
        return objective(self._whole, *_stacked(points))

    def gradients(self, points: Mapping[Hashable, Point]) -> dict[Hashable, ParameterValues]:
        """Differentiate the objective by the pooled items, and by each group's proportions."""
        found = gradient(self._whole, *_stacked(points))
        items = self.total({label: found.items.xs(label) for label in self.parts})
        return {label: ParameterValues(items, found.classes.xs(label)) for label in self.parts}

    def elbo(self, shapes: Mapping[Hashable, tuple[pd.DataFrame, pd.Series]]) -> float:
        """Give the full ELBO, from each group's Beta and Dirichlet shapes."""
        return elbo(self._whole, *_stacked(shapes))


def _stacked(pairs: Mapping[Hashable, tuple[Any, Any]]) -> list[Any]:
    return [pd.concat({label: pair[side] for label, pair in pairs.items()}) for side in (0, 1)]

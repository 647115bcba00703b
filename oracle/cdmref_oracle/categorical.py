"""The likelihood of scores and options as they were given, over the profiles as they are written.

Nothing here is recoded. A *table* is group x category x profile, with the categories of one item
after those of another.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.gradient import disconnected_grad

from . import convex
from .arrays import Floats, Indices, Tensor
from .item_models import spell
from .labels import aligned
from .links import LINKS
from .problem import read_groups
from .tracing import numpy_function
from .written import Nominal, OptionPrior, Ordered, Step, WrittenTest

_ENTRIES_AT_ONCE = 2**20
_LEAST = 1e-300  # in the place of a probability of 0, whose logarithm would spoil the sums
_TOLERANCES = {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}
_TIE = 1e-7


def _log_likelihood(table: Tensor, proportions: Tensor, given: Tensor, weights: Tensor) -> Tensor:
    """Of one group. `given` is row x category: 1 for an answer, and all 0 for a missing item."""
    conditional = pt.dot(given, pt.log(table))
    shift = disconnected_grad(conditional.max(axis=1))
    return pt.dot(
        weights, shift + pt.log(pt.dot(pt.exp(conditional - shift[:, None]), proportions))
    )


@cache
def _with_gradient() -> Callable[..., Any]:
    inputs = [
        pt.dmatrix("table"),
        pt.dvector("classes"),
        pt.dmatrix("given"),
        pt.dvector("weights"),
    ]
    total = _log_likelihood(*inputs)
    return numpy_function(inputs, [total, *pt.grad(total, inputs[:2])])


@dataclass(frozen=True, eq=False)
class CategoricalProblem:
    """Answers to a `WrittenTest`, with the priors and constraints of its items.

    Parameters
    ----------
    test, responses
        Person x item: scores, or the options' labels. NaN is missing.
    weights, groups, monotone
        As in `Problem`.
    shapes : DataFrame, optional
        The Beta priors of binary items and steps, by (step, pattern).
    options : OptionPrior, optional
        The Dirichlet priors of nominal items.

    Examples
    --------
    >>> options = pd.MultiIndex.from_product([["x"], [*"ABC"]], names=["item", "option"])
    >>> test = WrittenTest.read(pd.DataFrame({"add": [1, 0, 0]}, options), keys={"x": "A"})
    >>> problem = CategoricalProblem(test, pd.DataFrame({"x": ["A", "C", None]}))
    >>> table = np.array([[[0.2, 0.8], [0.4, 0.1], [0.4, 0.1]]])
    >>> round(float(np.exp(problem.evaluate(table, np.full((1, 2), 0.5))[0])), 4)  # 0.5 x 0.25
    0.125
    """

    test: WrittenTest
    responses: pd.DataFrame = field(repr=False)
    weights: ArrayLike | None = field(default=None, repr=False)
    groups: ArrayLike | None = field(default=None, repr=False)
    monotone: bool = False
    shapes: pd.DataFrame | None = field(default=None, repr=False)
    options: OptionPrior | None = None

    @cached_property
    def rows(self) -> dict[str, slice]:
        """By item: its categories in a table."""
        first = 0
        found = {}
        for item in self.test.items:
            found[item.name] = slice(first, first := first + len(item.categories))
        return found

    def read_table(self, category_probabilities: pd.Series) -> Floats:
        """From probabilities by (item, category, pattern), under any leading group."""
        test, labels, places = self.test, list[tuple[str, str, str]](), []
        for item in test.items:
            patterns = test.patterns(test.profiles, test.cuts(item))
            distinct, of_profile = np.unique(patterns, return_inverse=True)
            for category in item.categories:
                places.append(len(labels) + of_profile)
                labels += [(item.name, category, pattern) for pattern in distinct.tolist()]
        return self._by_group(category_probabilities, labels, "category probabilities")[:, places]

    def read_classes(self, class_proportions: pd.Series) -> Floats:
        """Group x profile."""
        return self._by_group(class_proportions, spell(self.test.profiles), "class proportions")

    def table_of(self, parts: pd.Series | pd.DataFrame) -> Floats:
        """From probabilities by (part, pattern). With a column for each draw, the mean table."""
        tables, draws = [], parts.to_numpy().reshape(len(parts), -1)
        place = {label: at for at, label in enumerate(parts.index)}
        prefixes: list[tuple[Hashable, ...]] = [(label,) for label in self._groups[1]]
        for group in prefixes or [()]:

            def part_at(part: str, pattern: str, group: tuple[Hashable, ...] = group) -> Floats:
                return np.asarray(draws[place[*group, part, pattern]])

            means = [self.test.chances(item, part_at).mean(axis=2) for item in self.test.items]
            tables.append(np.concatenate(means))
        return np.array(tables)

    def evaluate(self, table: Floats, proportions: Floats) -> tuple[float, Floats, Floats]:
        """The log-likelihood, and its gradients in the table and in group x profile.

        A probability times its gradient is its expected count.
        """
        total, by_table, by_class = 0.0, np.zeros_like(table), np.zeros_like(proportions)
        for group, *data in self._batches():
            found = _with_gradient()(np.maximum(table[group], _LEAST), proportions[group], *data)
            total += float(found[0])
            by_table[group] += found[1]
            by_class[group] += found[2]
        return total, by_table, by_class

    def m_step(
        self, item: Ordered | Nominal, counts: Floats, chances: Floats
    ) -> tuple[Floats, float] | None:
        """Maximise an item's multinomial log-likelihood and log-prior with cvxpy.

        `counts` and `chances` are category x profile. Gives the best chances, and by how much their
        objective exceeds that of the given ones; NaN if the solver fails. The order of a nominal
        item is not convex in these terms, so there is no answer where it binds.
        """
        scale = max(counts.sum(), 1.0)
        if isinstance(item, Nominal):
            return self._of_options(item, counts, chances, scale)
        logs, constraints, prior, prior_here = [], [], 0.0, 0.0
        reaching = chances[::-1].cumsum(axis=0)[::-1]
        for place, step in enumerate(item.steps):
            design, firsts, groups = self.latent_groups(step)
            predictor = design @ cp.Variable(design.shape[1])
            passing, failing = convex.LOG_PROBABILITIES[LINKS[step.link]](predictor)
            logs.append((passing[groups], failing[groups]))
            if self.monotone and len(pairs := self._ordered(step, groups)):
                constraints.append(predictor[pairs[:, 0]] <= predictor[pairs[:, 1]])
            a, b = self.step_shapes(step, firsts) - 1
            here = np.log([reaching[place + 1], chances[place]] / reaching[place])[:, firsts]
            prior, prior_here = (
                prior + a @ passing + b @ failing,
                prior_here + (here * [a, b]).sum(),
            )
        # log P(h) = log S(1) + ... + log S(h) + log(1 - S(h + 1))
        scores: list[Tensor] = [
            sum(passing for passing, _ in logs[:score]) + sum(f for _, f in logs[score : score + 1])
            for score in range(len(logs) + 1)
        ]
        gain = prior + sum(row @ each for row, each in zip(counts, scores, strict=True))
        best = _maximum(gain / scale, constraints) * scale
        if np.isnan(best):
            return chances * np.nan, best
        with np.errstate(divide="ignore", invalid="ignore"):
            found = np.exp([each.value for each in scores])
        return found, best - prior_here - float((counts * np.log(chances)).sum())

    def latent_groups(self, step: Step) -> tuple[Floats, Indices, Indices]:
        """Latent group x effect, a profile of each latent group, and each profile's."""
        design = self.test.design(self.test.profiles, step)
        return np.unique(design, return_index=True, return_inverse=True, axis=0)

    def step_shapes(self, step: Step, profiles: Indices) -> Floats:
        """The rows a and b of its Beta priors at some profiles."""
        if self.shapes is None:
            return np.ones((2, len(profiles)))
        patterns = self.test.patterns(self.test.profiles[profiles], self.test.cuts(step))
        return self.shapes.xs(step.name).reindex(patterns)[["a", "b"]].to_numpy().T

    def option_shapes(self, item: Nominal, groups: Indices) -> Floats:
        """Option x group, of its Dirichlet priors."""
        return (self.options or OptionPrior(1, 0, 1, 1)).shapes(item.own_groups, groups)

    def build_model(self) -> Any:
        """The posterior as a `pm.Model`, with a Beta for each step and a Dirichlet for each item.

        It covers one group of people, without order constraints, and steps whose latent groups
        have free probabilities. The class proportions are Dirichlet(1).
        """
        if self.groups is not None or self.monotone:
            raise ValueError("The categorical model has neither groups nor order constraints.")
        test, table = self.test, []
        with pm.Model(coords={"profile": spell(test.profiles)}) as model:
            for item in test.items:
                if isinstance(item, Nominal):
                    distinct, groups = np.unique(test.groups(test.profiles, item), False, True)
                    table.append(
                        pm.Dirichlet(item.name, self.option_shapes(item, distinct).T)[groups].T
                    )
                    continue
                reaching = pt.ones(len(test.profiles))
                for step in item.steps:
                    design, firsts, groups = self.latent_groups(step)
                    if np.linalg.matrix_rank(design) < len(design):
                        raise ValueError(f"{step.name!r} has fewer effects than latent groups.")
                    passing = pm.Beta(step.name, *self.step_shapes(step, firsts))[groups]
                    table.append((reaching * (1 - passing))[None])
                    reaching = reaching * passing
                table.append(reaching[None])
            chances = pm.Deterministic("table", pt.concatenate(table))
            classes = pm.Dirichlet("class_proportions", np.ones(len(test.profiles)), dims="profile")
            terms = (_log_likelihood(chances, classes, *data) for _, *data in self._batches())
            pm.Potential("responses", pt.add(0.0, *terms))
        return model

    def _of_options(
        self, item: Nominal, counts: Floats, chances: Floats, scale: float
    ) -> tuple[Floats, float] | None:
        distinct, firsts, groups = np.unique(self.test.groups(self.test.profiles, item), True, True)
        exponents, own = self.option_shapes(item, distinct) - 1, np.array(item.own_groups)
        totals = exponents + counts @ (groups[:, None] == np.arange(len(distinct)))
        free = cp.Variable(totals.shape)
        gain = cp.sum(cp.multiply(totals / scale, cp.log(free)))
        best = _maximum(gain, [cp.sum(free, axis=0) == 1]) * scale
        if free.value is None:
            return chances * np.nan, np.nan
        ranked = free.value[item.order].clip(_LEAST)
        parts = (ranked / ranked[::-1].cumsum(axis=0)[::-1])[:-1]
        is_own = (own[item.order[:-1], None] == distinct) & (distinct >= 0)
        if self.monotone and (parts.max(axis=1, keepdims=True) > parts + _TIE)[is_own].any():
            return None
        here = (counts * np.log(chances)).sum() + (exponents * np.log(chances[:, firsts])).sum()
        return free.value[:, groups], best - float(here)

    def _ordered(self, step: Step, groups: Indices) -> Indices:
        """Pairs of latent groups, the second with one level more or one misconception fewer."""
        helped = self.test.helped(self.test.profiles, self.test.cuts(step))
        rows, firsts = np.unique(helped.astype(int), return_index=True, axis=0)
        shared, sizes = rows @ rows.T, rows.sum(axis=1)
        pairs = np.argwhere((shared == sizes[:, None]) & (sizes == sizes[:, None] + 1))
        pairs = np.unique(groups[firsts[pairs]], axis=0)
        return pairs[pairs[:, 0] != pairs[:, 1]]

    @cached_property
    def _groups(self) -> tuple[Indices, list[Hashable]]:
        return read_groups(self.groups, len(self.responses))

    @cached_property
    def _answers(self) -> Indices:
        return self.test.answers(self.responses)

    def _by_group(self, values: pd.Series, labels: list[Any], what: str) -> Floats:
        groups, wanted = self._groups[1], pd.Index(labels)
        by_group = [values.xs(group) for group in groups] or [values]
        return np.array([aligned(each, wanted, what) for each in by_group])

    def _batches(self) -> Iterator[tuple[int, Floats, Floats]]:
        sizes = [len(item.categories) for item in self.test.items]
        items, categories = np.repeat(range(len(sizes)), sizes), np.hstack([*map(np.arange, sizes)])
        weights = np.ones(len(self.responses)) if self.weights is None else np.asarray(self.weights)
        step = max(_ENTRIES_AT_ONCE // max(len(items), len(self.test.profiles)), 1)
        for group in range(len(self._groups[1]) or 1):
            members = np.flatnonzero(self._groups[0] == group)
            for rows in np.split(members, range(step, len(members), step)):
                given = self._answers[rows][:, items] == categories
                yield group, given.astype(float), weights[rows].astype(float)


def _maximum(gain: Tensor, constraints: list[Any]) -> float:
    """The solver's own value, since a logarithm at its answer may fall just outside its domain."""
    program = cp.Problem(cp.Maximize(gain), constraints)
    is_solved = convex.has_solution(program, **_TOLERANCES) or convex.has_solution(program)
    return float(program.solution.opt_val) if is_solved else np.nan

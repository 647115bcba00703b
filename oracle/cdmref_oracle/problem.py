"""What is to be estimated: data, item models, priors and constraints."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .design import Design, Hierarchy, ModelNames, aligned, design_of, positions
from .item_models import Floats, Indices

MISSING = -1
_ENTRIES_AT_ONCE = 2**20  # rows x profiles, or rows x items
# Fewer rows would not repay laying out an item x profile table for them.
_LEAST_ROWS_AT_ONCE = 128
_ITEMS_PER_KEY = 20


@dataclass(frozen=True, eq=False)
class Problem:
    """An estimation problem, from which the oracle builds its own designs and constraints.

    Parameters
    ----------
    responses : DataFrame
        Person x item: 0, 1 or NaN. Columns are matched to the rows of `q` by name.
    q : DataFrame
        Item x attribute.
    models : str, sequence or Series
        GDINA, LCDM, DINA, DINO, ACDM, LLM or RRUM: one for all items, or one for each.
    weights : Series or array, optional
        Frequencies or rescaled sampling weights. A row with no answers counts for nothing.
    shapes : DataFrame, optional
        Beta priors: columns `a` and `b` by (item, pattern). DINA and DINO use the all-zero
        pattern's row for the lower group and the all-one row for the upper, once each.
    dirichlet : Series, optional
        The prior on the class proportions, by profile.
    monotone : bool
        Whether mastering an attribute may never lower a probability.
    hierarchy : sequence of pairs
        (prerequisite, attribute). Only the profiles and patterns that obey them exist.

    Notes
    -----
    An absent prior adds nothing to the objective. Where a prior is needed (the ELBO,
    enumeration, sampling), an absent one is flat: Beta(1, 1) or Dirichlet(1).

    Examples
    --------
    >>> q = pd.DataFrame({"add": [1, 1], "carry": [0, 1]}, index=["easy", "hard"])
    >>> problem = Problem(pd.DataFrame({"easy": [1, 0, None], "hard": [1, None, None]}), q)
    >>> problem.n, list(problem.profiles)
    (2.0, ['00', '01', '10', '11'])
    """

    responses: pd.DataFrame = field(repr=False)
    q: pd.DataFrame = field(repr=False)
    models: ModelNames = "GDINA"
    weights: pd.Series | ArrayLike | None = field(default=None, repr=False)
    shapes: pd.DataFrame | None = field(default=None, repr=False)
    dirichlet: pd.Series | None = field(default=None, repr=False)
    monotone: bool = False
    hierarchy: Hierarchy = ()

    design: Design = field(init=False, repr=False)
    answers: NDArray[np.int8] = field(init=False, repr=False)
    row_weights: Floats = field(init=False, repr=False)
    group_shapes: Floats = field(init=False, repr=False)
    concentrations: Floats = field(init=False, repr=False)

    def __post_init__(self) -> None:
        design = design_of(self.q, self.models, self.hierarchy)
        answers = _read_answers(self.responses, self.q.index)
        group_shapes = np.ones((2, len(design.representatives)))
        if self.shapes is not None:
            group_shapes = design.read_shapes(self.shapes)
        concentrations = np.ones(len(design.profiles))
        if self.dirichlet is not None:
            concentrations = design.read_concentrations(self.dirichlet)
        derived = {
            "design": design,
            "answers": answers,
            "row_weights": _read_weights(self.responses, self.weights),
            "group_shapes": group_shapes,
            "concentrations": concentrations,
        }
        for name, value in derived.items():
            object.__setattr__(self, name, value)

    @property
    def n(self) -> float:
        """The total weight of the people who answered something."""
        return float(self.row_weights.sum())

    @property
    def cells(self) -> pd.MultiIndex:
        """Every (item, pattern)."""
        return self.design.cells

    @property
    def profiles(self) -> pd.Index:
        """Every profile."""
        return self.design.profiles

    @cached_property
    def right(self) -> Floats:
        """Row x item: 1 for a right answer. It is for small problems; see `stretches`."""
        return (self.answers == 1).astype(float)

    @cached_property
    def wrong(self) -> Floats:
        """Row x item: 1 for a wrong answer."""
        return (self.answers == 0).astype(float)

    def stretches(self) -> Iterator[tuple[Floats, Floats, Floats]]:
        """`right`, `wrong` and the weights of some rows at a time, so that tables stay small."""
        widest = max(self.design.cell_of.shape)
        step = max(_ENTRIES_AT_ONCE // widest, _LEAST_ROWS_AT_ONCE)
        for first in range(0, len(self.answers), step):
            own, weights = (
                self.answers[first : first + step],
                self.row_weights[first : first + step],
            )
            yield (own == 1).astype(float), (own == 0).astype(float), weights

    def distinct(self) -> tuple[Indices, Indices]:
        """One row for each distinct set of answers, and each row's place among those."""
        return distinct_rows(block_keys(self.answers, _ITEMS_PER_KEY))

    def collapsed(self) -> Self:
        """The same problem with one row for each distinct set of answers."""
        holders, ranks = self.distinct()
        weights = np.bincount(ranks, self.row_weights)
        return replace(self, responses=self.responses.iloc[holders], weights=weights)

    def require_conjugate(self) -> None:
        """Refuse a problem whose complete-data posterior is not Beta and Dirichlet."""
        if self.monotone:
            raise ValueError("Monotone constraints make the Beta priors non-conjugate.")
        self.design.require_conjugate()


def block_keys(answers: NDArray[np.int8], size: int) -> Indices:
    """Row x block of `size` items: its answers as a number in base 3, from missing to right."""
    keys = np.zeros((-(-answers.shape[1] // size), len(answers)), np.intp)
    for item, column in enumerate(answers.T):
        keys[item // size] += 3 ** (size - 1 - item % size) * (column.astype(np.intp) - MISSING)
    return keys.T


def distinct_rows(keys: Indices) -> tuple[Indices, Indices]:
    """One row of each kind, in lexical order, and each row's place among those."""
    ranks = np.zeros(len(keys), np.intp)
    for column in keys.T:
        _, ranks = np.unique(ranks * (column.max() + 1) + column, return_inverse=True)
    holders = np.empty(ranks.max() + 1, np.intp)
    holders[ranks] = np.arange(len(ranks))
    return holders, ranks


def rescale_sampling_weights(responses: pd.DataFrame, weights: pd.Series | ArrayLike) -> pd.Series:
    """Scale weights to sum to the number of people who answered; the others get zero.

    Examples
    --------
    >>> rescale_sampling_weights(pd.DataFrame({"x": [1, 0, None]}), [10, 30, 60]).tolist()
    [0.5, 1.5, 0.0]
    """
    counted = _read_weights(responses, weights)
    n_answered = responses.notna().any(axis=1).sum()
    return pd.Series(counted * n_answered / counted.sum(), responses.index)


def _read_answers(responses: pd.DataFrame, items: pd.Index) -> NDArray[np.int8]:
    order = positions(responses.columns, items, "responses' columns")
    answers, step = np.empty(responses.shape, np.int8), max(_ENTRIES_AT_ONCE // len(items), 1)
    for first in range(0, len(answers), step):
        own = responses.iloc[first : first + step]
        given = own.to_numpy(dtype=float, na_value=np.nan)[:, order]
        absent = np.isnan(given)
        if len(invalid := np.argwhere((given != 0) & (given != 1) & ~absent)):
            row, column = invalid[0]
            raise ValueError(
                f"Row {own.index[row]} has {given[row, column]:g} for item "
                f"{items[column]!r}; answers must be 0, 1 or NaN."
            )
        answers[first : first + step] = np.where(absent, MISSING, given)
    return answers


def _read_weights(responses: pd.DataFrame, weights: pd.Series | ArrayLike | None) -> Floats:
    if isinstance(weights, pd.Series):
        weights = aligned(weights, responses.index, "weights")
    values = np.ones(len(responses)) if weights is None else np.asarray(weights, dtype=float)
    if values.shape != (len(responses),):
        raise ValueError(f"There are {values.size} weights for {len(responses)} rows.")
    if not np.isfinite(values).all() or (values < 0).any():
        raise ValueError("Weights must be finite and not negative.")
    counted = values * responses.notna().to_numpy().any(axis=1)
    if not counted.any():
        raise ValueError("No row has both an answer and a positive weight.")
    return counted

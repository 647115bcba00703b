"""What is to be estimated: data, item models, priors and constraints."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .design import Design, Hierarchy, ModelNames, aligned, design_of, positions
from .item_models import Floats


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
    right: Floats = field(init=False, repr=False)
    wrong: Floats = field(init=False, repr=False)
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
            "right": (answers == 1).astype(float),
            "wrong": (answers == 0).astype(float),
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

    def require_conjugate(self) -> None:
        """Refuse a problem whose complete-data posterior is not Beta and Dirichlet."""
        if self.monotone:
            raise ValueError("Monotone constraints make the Beta priors non-conjugate.")
        self.design.require_conjugate()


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


def _read_answers(responses: pd.DataFrame, items: pd.Index) -> Floats:
    order = positions(responses.columns, items, "responses' columns")
    answers = responses.to_numpy(dtype=float, na_value=np.nan)[:, order]
    invalid = np.argwhere((answers != 0) & (answers != 1) & ~np.isnan(answers))
    if len(invalid):
        row, column = invalid[0]
        raise ValueError(
            f"Row {responses.index[row]} has {answers[row, column]:g} for item "
            f"{items[column]!r}; answers must be 0, 1 or NaN."
        )
    return np.ascontiguousarray(answers)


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

"""Stating a fit's problem to the oracle.

Only what the user gave crosses over. The meaning of each method, the default priors and the
rescaling of weights are stated afresh, so that a mistake in cdmref's own cannot hide.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

import cdmref_oracle as oracle
from cdmref import Fit, InputError, Prior
from cdmref_oracle.design import design_of

METHODS = ("EM", "EMM", "BM", "BMM", "VB")
MONOTONE = ("EMM", "BMM")
_MODAL = ("BM", "BMM")
# The oracle passes over rows x profiles in batches. It holds the responses, and several tables
# of items x profiles, at 8 bytes an entry.
_MOST_ROWS_TIMES_PROFILES = 10**8
_MOST_ROWS_TIMES_ITEMS = 2**28
_MOST_ITEMS_TIMES_PROFILES = 2**24


@contextmanager
def refusals_explained() -> Iterator[None]:
    """Pass on what the oracle refuses as a fault in the input."""
    try:
        yield
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The oracle cannot take this problem. {error}") from error


def state_problem(
    responses: pd.DataFrame,
    q: pd.DataFrame,
    models: str | pd.Series,
    method: str,
    prior: Prior | None = None,
    frequencies: ArrayLike | None = None,
    sampling_weights: ArrayLike | None = None,
    hierarchy: Sequence[tuple[str, str]] = (),
    groups: ArrayLike | None = None,
    free_items: Sequence[str] = (),
    structure: str = "saturated",
) -> oracle.Problem:
    """Give the problem that ``method`` is meant to solve.

    Examples
    --------
    >>> problem = state_problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]]), "GDINA", "BMM")
    >>> problem.monotone, problem.shapes["a"].tolist()
    (True, [1.5, 2.5])
    """
    weights = _weights(responses, frequencies, sampling_weights, groups)
    with refusals_explained():
        shapes, dirichlet = _priors(q, models, method, prior or Prior(), hierarchy)
        return oracle.Problem(
            responses,
            q,
            models,
            weights,
            shapes,
            dirichlet,
            method in MONOTONE,
            hierarchy,
            groups,
            free_items,
            structure,
        )


def problem_of(fit: Fit) -> oracle.Problem:
    """Give the problem that a fit claims to have solved."""
    if not isinstance(fit, Fit):
        raise InputError(f"Expected the result of cdmref.fit, not a {type(fit).__name__}.")
    data = fit.require_data()
    _refuse_too_large(
        len(data.persons), len(data.items), len(fit.class_proportions), len(fit.groups or [0])
    )
    weights = data.frequencies, data.given_weights
    return state_problem(
        data.to_frame(),
        fit.q,
        fit.models,
        fit.method,
        fit.prior,
        *weights,
        fit.hierarchy,
        data.groups,
        fit.free_items,
        fit.structure,
    )


def _refuse_too_large(rows: int, items: int, classes: int, groups: int) -> None:
    profiles = classes // groups
    for what, size, most in (
        ("rows x profiles", rows * profiles, _MOST_ROWS_TIMES_PROFILES),
        ("rows x items", rows * items, _MOST_ROWS_TIMES_ITEMS),
        ("items x profiles", items * classes, _MOST_ITEMS_TIMES_PROFILES),
    ):
        if size > most:
            hint = " Give repeated rows as frequencies." * what.startswith("rows")
            raise InputError(
                f"{rows:,} rows, {items:,} items and {profiles:,} profiles are too many for the "
                f"oracle: its limit on {what} is {most:,}.{hint}"
            )


def _weights(
    responses: pd.DataFrame,
    frequencies: ArrayLike | None,
    sampling_weights: ArrayLike | None,
    groups: ArrayLike | None,
) -> np.ndarray:
    people = responses.notna().any(axis="columns").to_numpy(float)
    if frequencies is not None:
        people = people * np.asarray(frequencies, float)
    if sampling_weights is None:
        return people
    weights = people * np.asarray(sampling_weights, float)
    rows = pd.DataFrame({"weight": weights, "people": np.where(weights > 0, people, 0.0)})
    labels = np.zeros(len(rows)) if groups is None else np.asarray(groups)
    totals = rows.groupby(labels).transform("sum")
    return weights * (totals["people"] / totals["weight"]).to_numpy()


def _priors(
    q: pd.DataFrame,
    models: str | pd.Series,
    method: str,
    prior: Prior,
    hierarchy: Sequence[tuple[str, str]],
) -> tuple[pd.DataFrame | None, pd.Series | None]:
    if method == "VB":
        shapes, dirichlet = oracle.variational_prior(q, models, hierarchy)
    elif method in _MODAL:
        shapes, dirichlet = oracle.modal_prior(q, models, hierarchy), None
    else:
        return None, None
    design, table = design_of(q, models, hierarchy), shapes.to_numpy(copy=True)
    for item in design.items:
        rows, latent_groups = table[item.patterns], item.form.latent_group_of_pattern
        for mastery, given in enumerate((prior.none, prior.some, prior.all)):
            if given := prior.items.get(str(item.name), given):
                rows[item.form.mastery_of_pattern == mastery] = given
        for label, latent_group in zip(shapes.index[item.patterns], latent_groups, strict=True):
            if label in prior.items:
                rows[latent_groups == latent_group] = prior.items[label]
    if isinstance(prior.classes, Mapping | pd.Series):
        dirichlet = pd.Series(dict(prior.classes))
    elif prior.classes is not None:
        dirichlet = pd.Series(prior.classes, design.profiles)
    return pd.DataFrame(table, shapes.index, shapes.columns), dirichlet

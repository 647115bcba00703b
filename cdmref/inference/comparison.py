"""Comparing whole models of the same responses."""

import numpy as np
import pandas as pd
from scipy import special

from cdmref.data.patterns import collapse
from cdmref.data.responses import Responses
from cdmref.errors import InputError
from cdmref.estimation.fitting import estimate
from cdmref.estimation.result import Fit
from cdmref.inference.refitting import maximum_likelihood
from cdmref.model.model import Model
from cdmref.model.structures import SATURATED

_HIGHER = 1e-4  # of the log-likelihood


def compare(*fits: Fit, progress: bool | None = None, **named: Fit) -> pd.DataFrame:
    """Compare fits of the same responses by AIC, BIC and, where nested, the likelihood ratio.

    A fit that used a prior is refitted by maximum likelihood, monotone if it was monotone. Each
    model is tested against the largest other one that contains it.

    Parameters
    ----------
    *fits, **named
        The fits, with their data. Those given by keyword are labelled with it.
    progress
        ``None`` shows progress on long work in a terminal or notebook.

    Returns
    -------
    DataFrame
        A row for each fit: the ``method`` behind its ``loglik``, ``n_parameters``, ``aic`` and
        ``bic``; the model that it is tested ``against``, ``lr``, ``df`` and ``p``; and a ``note``.

    Examples
    --------
    >>> import cdmref
    >>> responses, q = cdmref.example("ecpe")
    >>> table = compare(cdmref.fit(responses, q), cdmref.fit(responses, q, model="DINA"))
    >>> table[["method", "against", "df"]].to_dict("index")["DINA"]
    {'method': 'EMM', 'against': 'GDINA', 'df': 18.0}
    """
    given = [*fits, *named.values()]
    if not given or not all(isinstance(fit, Fit) for fit in given):
        raise InputError("compare takes one or more fits, each as an argument of its own.")
    labels = _distinct([*map(_describe, fits), *named])
    for label, fit in zip(labels, given, strict=True):
        if not _same_answers(fit.require_data(), given[0].require_data()):
            raise InputError(
                f"{label} and {labels[0]} were not fitted to the same responses, items, weights "
                "and groups, so their likelihoods cannot be compared."
            )
    refits = [
        maximum_likelihood(fit, monotone=fit.estimator.method.monotone, progress=progress)
        for fit in given
    ]
    by_size = sorted(range(len(refits)), key=lambda position: -refits[position].n_parameters)
    larger = [next((big for big in by_size if _contains(refits[big], fit)), None) for fit in refits]
    for small, big in enumerate(larger):
        if big is not None:
            refits[big] = _at_least(refits[big], refits[small])
    rows = [
        {
            "method": fit.method,
            **{name: getattr(fit, name) for name in ("loglik", "n_parameters", "aic", "bic")},
            "against": None if big is None else labels[big],
            **_test(fit, None if big is None else refits[big]),
        }
        for fit, big in zip(refits, larger, strict=True)
    ]
    return pd.DataFrame(rows, pd.Index(labels, name="model"))


def _same_answers(first: Responses, second: Responses) -> bool:
    """Whatever the order of the people and the items."""
    if first is second or sorted(first.items) != sorted(second.items):
        return first is second
    parts = []
    for data in (first, second):
        counted, populations = np.flatnonzero(data.weights > 0), data.group_of_pattern
        patterns = data.patterns.take(counted, axis=1)
        if first.items != second.items:
            patterns = patterns[np.argsort(data.items)]
            order = collapse(patterns, populations[counted])[0]
            patterns, counted = patterns.take(order, axis=1), counted[order]
        weights = data.weights[counted].astype(np.float32)  # forgives rounding
        parts.append((patterns, populations[counted], weights))
    return all(map(np.array_equal, *parts))


def _describe(fit: Fit) -> str:
    models = {form.model.name for form in fit.specification.forms if form.patterns.shape[1] > 1}
    parts = ["mixed" if len(models) > 1 else (models or set(fit.models[:1])).pop()]
    parts += [fit.structure] * (fit.specification.structure != SATURATED)
    return ", ".join(
        parts + ["hierarchy"] * bool(fit.hierarchy) + ["free items"] * bool(fit.free_items)
    )


def _distinct(labels: list[str]) -> list[str]:
    return [
        f"{label} ({labels[:position].count(label) + 1})" if labels.count(label) > 1 else label
        for position, label in enumerate(labels)
    ]


def _contains(big: Fit, small: Fit) -> bool:
    """Whether the small model is the big one with restrictions."""
    outer, inner = big.specification, small.specification
    if (
        big.n_parameters <= small.n_parameters
        or (outer.q.items, outer.q.attributes) != (inner.q.items, inner.q.attributes)
        or big.estimator.method.monotone > small.estimator.method.monotone
        or not set(inner.groups.free_items) <= set(outer.groups.free_items)
        or (inner.q.values > outer.q.values).any()
    ):
        return False
    return _structure_contains(outer, inner) and all(
        _item_contains(outer, inner, item) for item in range(len(outer.forms))
    )


def _structure_contains(outer: Model, inner: Model) -> bool:
    big, small = outer.attributes.prerequisites, inner.attributes.prerequisites
    if outer.structure == SATURATED:
        return set(big) <= set(small)
    return big == small and outer.structure.contains(inner.structure)


def _item_contains(outer: Model, inner: Model, item: int) -> bool:
    big, small = outer.forms[item], inner.forms[item]
    if big.model.is_saturated:
        return True
    # Over the small model's profiles: on the same link its design must lie in the big one's span,
    # and on another link its cells must.
    columns = []
    for specification, form in ((outer, big), (inner, small)):
        patterns = (
            specification.patterns.of(item, inner.profiles) - specification.patterns.first[item]
        )
        cells = np.eye(form.n_latent)[form.latent_of_pattern]
        own = form.design if form is big or big.model.link is small.model.link else cells
        columns.append(own[np.asarray(patterns)])
    return bool(np.linalg.matrix_rank(np.hstack(columns)) == np.linalg.matrix_rank(columns[0]))


def _at_least(big: Fit, small: Fit) -> Fit:
    """A model that a restriction of it beats is at a local optimum; start it from there."""
    if (
        small.loglik < big.loglik + _HIGHER
        or not big.specification.labels.pattern_index.equals(
            small.specification.labels.pattern_index
        )
        or big.hierarchy != small.hierarchy
    ):
        return big
    return estimate(big.estimator, big.require_data(), small.parameters, big.seed, False)


def _test(small: Fit, big: Fit | None) -> dict[str, float | str]:
    untested = {"lr": np.nan, "df": np.nan, "p": np.nan}
    if small.require_data().sampling_weights is not None:
        return {**untested, "note": "sampling weights: a pseudo-likelihood, so no test"}
    if big is None:
        return {**untested, "note": ""}
    if small.loglik > big.loglik + _HIGHER:
        return {**untested, "note": "the larger model is at a local optimum"}
    ratio, df = 2 * max(big.loglik - small.loglik, 0.0), big.n_parameters - small.n_parameters
    kinds = [fit.structure for fit in (small, big)]
    on_edge = (
        small.estimator.method.monotone
        or small.hierarchy != big.hierarchy
        or kinds == ["independent", "higher-order"]
    )
    note = "p is approximate: the restriction can lie on a boundary" if on_edge else ""
    return {"lr": ratio, "df": df, "p": float(special.chdtrc(df, ratio)), "note": note}

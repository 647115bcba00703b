"""A fit at a glance."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cdmref._kernels.layout import MISSING
from cdmref.errors import listing
from cdmref.model.structures import Structure
from cdmref.tables import Display, counted

if TYPE_CHECKING:
    from cdmref.estimation.result import Fit

_PROFILES_SHOWN = 16


def summarise(fit: "Fit") -> Display:
    """What was fitted, what to watch for, and the main estimates."""
    models = fit.models.value_counts(sort=False)
    mixture = ", ".join(f"{count} {name}" for name, count in models.items())
    title = f"{models.index[0] if len(models) == 1 else mixture} by {fit.method}"
    proportions = _side_by_side(fit, fit.class_proportions)
    largest = proportions[
        proportions.sum(axis=1).rank(method="first", ascending=False) <= _PROFILES_SHOWN
    ]
    shown = "" if len(largest) == len(proportions) else f", the {len(largest)} largest"
    return Display.of(
        (f"{title} ({fit.estimator.method.description})", facts(fit)),
        ("Diagnostics", fit.diagnostics.findings()),
        ("Attributes", _side_by_side(fit, fit.prevalence)),
        (f"Profiles{shown}", largest),
        ("Items: probability of a right answer with none and all of the attributes", _items(fit)),
    )


def _side_by_side(fit: "Fit", values: pd.Series) -> pd.DataFrame:
    if fit.groups is None:
        return values.to_frame()
    return pd.DataFrame({label: values.xs(label) for label in fit.groups})


def people_table(fit: "Fit", rule: str = "EAP") -> pd.DataFrame:
    """Each person's profile, probabilities of mastery and tie, as the commands write them."""
    parts = fit.classify(rule=rule), fit.mastery().add_suffix(" probability")
    table = pd.concat([*parts, fit.ties(rule=rule).astype(int)], axis="columns")
    if table.index.name is None and isinstance(table.index, pd.RangeIndex):
        return table.set_axis(table.index + 1).rename_axis("row")
    return table


def facts(fit: "Fit") -> dict[str, str]:
    """What was fitted to what, and how well."""
    q = fit.specification.q
    parts = [
        counted(fit.n, "person", "people"),
        counted(len(q.items), "item"),
        counted(len(q.attributes), "attribute"),
    ]
    if (data := fit.data) is not None:
        if share := (data.patterns == MISSING).mean(axis=0) @ data.weights / fit.n:
            parts.append(f"{share:.1%} of answers missing")
        if data.sampling_weights is not None:
            parts.append("sampling weights")
    facts = {"Data": ", ".join(parts)}
    if fit.groups is not None:
        facts["Groups"] = f"{listing(fit.groups)}; {counted(len(fit.free_items), 'free item')}"
    if fit.specification.structure != Structure():
        pairs = (f"{prerequisite} -> {attribute}" for prerequisite, attribute in fit.hierarchy)
        facts["Structure"] = ", ".join([fit.structure, *pairs])
    facts["Log-likelihood"] = f"{fit.loglik:.2f}"
    if fit.estimator.method.has_prior:
        name = fit.estimator.method.objective
        facts[name[0].upper() + name[1:]] = f"{fit.objective:.2f}"
    facts["Parameters"] = f"{fit.n_parameters:,}; AIC {fit.aic:.2f}, BIC {fit.bic:.2f}"
    return facts


def _items(fit: "Fit") -> pd.DataFrame:
    specification, first = fit.specification, fit.specification.first_group
    names = np.array(specification.q.attributes, object)
    table = fit.models.to_frame()
    table["attributes"] = [", ".join(names[required]) for required in specification.required]
    prefixes = [f"{label} " for label in fit.groups or ()] if fit.free_items else [""]
    for prefix, right in zip(
        prefixes, specification.split(fit.solution.estimates)[1], strict=False
    ):
        none, full = right[first[:-1]], right[first[1:] - 1]
        table[[f"{prefix}none", f"{prefix}all", f"{prefix}gain"]] = np.c_[none, full, full - none]
    return table

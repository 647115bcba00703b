"""A fit at a glance."""

import numpy as np
import pandas as pd

from cdmref.errors import listing
from cdmref.estimation.classification import EVEN_ODDS
from cdmref.estimation.estimates import Estimates
from cdmref.estimation.gibbs import Gibbs
from cdmref.estimation.sampling import why_not_sample
from cdmref.estimation.scoring import Scoring
from cdmref.model.bayes import STRUCTURE_SD
from cdmref.model.priors import describe_prior
from cdmref.model.sampled import SampledModel
from cdmref.model.structures import SATURATED, Factors
from cdmref.tables import Block, Display, counted

_PROFILES_SHOWN, _PAIRS_SHOWN = 16, 20
_MOST_ATTRIBUTES, _MOST_ITEMS, _SHOWN = 40, 200, 10  # of more, only the extremes are shown
_QUANTILES = {
    "lowest": 0,
    "10th percentile": 0.1,
    "median": 0.5,
    "90th percentile": 0.9,
    "highest": 1,
}
_WHY_THE_MODE = {
    "people": "people are so many that sampling would add nothing, so the default is the mode",
    "size": "the model is too large, so the default is the mode, which is too sure of each person",
}


def summarise(fit: Estimates) -> Display:
    """What was fitted, what to watch for, and the main estimates."""
    models = fit.models.value_counts(sort=False)
    mixture = ", ".join(f"{count} {name}" for name, count in models.items())
    title = f"{models.index[0] if len(models) == 1 else mixture} by {fit.method}"
    given = ", at given values" * fit.is_given
    return Display.of(
        (f"{title} ({fit.estimator.method.description}){given}", facts(fit)),
        ("Diagnostics", fit.diagnostics.findings()),
        _attributes(fit),
        *([_profiles(fit)] if fit.specification.lists_profiles else []),
        *_item_sections(fit),
    )


def _attributes(fit: Estimates) -> tuple[str, Block]:
    shares, title = side_by_side(fit, fit.prevalence), "Attributes"
    if len(shares) > _MOST_ATTRIBUTES:
        order = shares.mean(axis=1).dropna().sort_values(kind="stable").index
        title += (
            f": the {_SHOWN} least and most often mastered of {len(shares):,}; prevalence has all"
        )
        shares = shares.loc[order[:_SHOWN].append(order[-_SHOWN:]).unique()]
    return title, _or_not_estimable(shares)


def _profiles(fit: Estimates) -> tuple[str, Block]:
    proportions = side_by_side(fit, fit.class_proportions)
    largest = proportions[
        proportions.sum(axis=1).rank(method="first", ascending=False) <= _PROFILES_SHOWN
    ]
    shown = "" if len(largest) == len(proportions) else f", the {len(largest)} largest"
    return f"Profiles{shown}", _or_not_estimable(largest)


def _item_sections(fit: Estimates) -> list[tuple[str, Block]]:
    """A bank is shown by its spread, and by the items that most need a look."""
    table = _items(fit)
    title = "Items: probability of a right answer with none and all of the attributes"
    if len(table) <= _MOST_ITEMS:
        return [(title, table)]
    numbers = table.select_dtypes(float)
    spread = numbers.quantile(list(_QUANTILES.values())).set_axis(list(_QUANTILES))
    weakest = numbers.iloc[:, 2::3].min(axis=1).nsmallest(_SHOWN).index
    return [
        (title, spread),
        (
            f"The {_SHOWN} items of {len(table):,} with the least gain; item_probabilities has all",
            table.loc[weakest],
        ),
    ]


def side_by_side(fit: Estimates, values: pd.Series) -> pd.DataFrame:
    """A column for each group of people."""
    if fit.groups is None:
        return values.to_frame()
    return pd.DataFrame({group_title(fit, label): values.xs(label) for label in fit.groups})


def group_title(fit: Estimates | None, label: object) -> str:
    """A group's name in a report. A bare number would not say what it counts."""
    name = (fit and fit.specification.groups.name) or "group"
    return label if isinstance(label, str) else f"{name} {label}"


def estimable_structure(fit: Estimates) -> pd.DataFrame:
    """The structure's parameters, in the groups whose class proportions are estimable."""
    estimable, table = fit.coverage.has_proportions, fit.structure_parameters.to_frame()
    return table[estimable.repeat(len(table) // len(estimable))]


def people_table(fit: Estimates, rule: str = "EAP", threshold: float = EVEN_ODDS) -> pd.DataFrame:
    """Each person's profile, probabilities, tie and items answered, as the commands write them."""
    return Scoring.of(fit.coverage, fit.solution.beliefs, fit.require_data()).table(rule, threshold)


def facts(fit: Estimates) -> dict[str, str]:
    """What was fitted to what, and how well."""
    q = fit.specification.q
    parts = [
        counted(fit.n, "person", "people"),
        counted(len(q.items), "item"),
        counted(len(q.attributes), "attribute"),
    ]
    if (data := fit.data) is not None:
        if share := data.share_missing:
            parts.append(f"{share:.1%} of answers missing")
        if data.sampling_weights is not None:
            parts.append(f"sampling weights (design effect {fit.design_effect:.2f})")
    if q.key is not None:
        parts.append("scored with an answer key")
    facts = {"Data": ", ".join(parts)}
    if fit.groups is not None:
        name = fit.specification.groups.name
        labels = f"by {name}: " * (name is not None) + listing(fit.groups)
        facts["Groups"] = f"{labels}; {counted(len(fit.free_items), 'free item')}"
    if fit.specification.structure != SATURATED or fit.hierarchy:
        facts["Structure"] = _structure(fit)
    facts |= _priors(fit)
    if isinstance(goals := fit.estimator.method, Gibbs) and not _has_usual_goals(goals):
        facts["Goals"] = (
            f"R-hat {goals.r_hat:g} and effective size {goals.effective_size:,}, in place of the "
            f"usual {Gibbs.r_hat:g} and {Gibbs.effective_size}"
        )
    if (probabilities := fit.model_probabilities) is not None:
        shares = probabilities.mean().sort_values(ascending=False, kind="stable")
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        facts["Item models"] = f"averaged over for {counted(len(probabilities), 'item')}: {listed}"
    is_mode = fit.method == "BMM" and not fit.is_given
    if is_mode and data is not None and (reason := why_not_sample(fit.specification, data)):
        facts["Not sampled"] = _WHY_THE_MODE[reason]
    at_means = " at the posterior means" * (fit.posterior is not None)
    facts["Log-likelihood"] = f"{fit.loglik:.2f}{at_means}"
    if fit.loglik_error:
        facts["Log-likelihood"] += f", with a Monte Carlo error of {fit.loglik_error:.2f}"
    if settings := fit.estimator.method.settings():
        facts["Settings"] = ", ".join(f"{name} {value:g}" for name, value in settings.items())
        facts["Settings"] += f", the best by BIC of {len(fit.path_rows)}" * bool(fit.path_rows)
    if n_held := int(np.count_nonzero(~fit.specification.measurement.is_estimated)):
        facts["Fixed"] = counted(n_held, "item probability", "item probabilities")
    # Given the drawn profiles, it could be compared with no other fit's.
    if fit.objective != fit.loglik and fit.specification.lists_profiles:
        name = fit.estimator.method.objective
        facts[name[0].upper() + name[1:]] = f"{fit.objective:.2f}"
    facts["Parameters"] = f"{fit.n_parameters:,}; AIC {fit.aic:.2f}, BIC {fit.bic:.2f}{at_means}"
    return facts


def _has_usual_goals(method: Gibbs) -> bool:
    return (method.r_hat, method.effective_size) == (Gibbs.r_hat, Gibbs.effective_size)


def _structure(fit: Estimates) -> str:
    name, structure = fit.structure, fit.specification.structure
    if isinstance(structure, Factors):
        abilities = f" with {structure.count} abilities" * (structure.n_abilities > 1)
        name += f"{abilities} (profiles are not listed)"
    pairs = [f"{prerequisite} -> {attribute}" for prerequisite, attribute in fit.hierarchy]
    if (hidden := len(pairs) - _PAIRS_SHOWN) > 0:
        pairs[_PAIRS_SHOWN:] = [f"and {hidden:,} more in hierarchy"]
    return ", ".join([name, *pairs])


def _priors(fit: Estimates) -> dict[str, str]:
    model, method = fit.specification, fit.estimator.method
    if fit.prior is None:
        return _learnt_priors(fit.require_draws()[1]) if method.samples else {}
    described = describe_prior(fit.prior, model, method.variational)
    if method.samples and model.structure != SATURATED:
        described["Class prior"] = _structure_prior(described["Class prior"])
    elif method.samples and described["Class prior"] == "none":
        described["Class prior"] = "Dirichlet(1)"
    return described


def _learnt_priors(sampled: SampledModel) -> dict[str, str]:
    is_learnt = [bool(choice.candidates[0].sticks) for choice in sampled.choices]
    if not is_learnt:
        items = "none, as all are fixed"
    elif not any(is_learnt):
        items = "the Beta priors of BMM"
    else:
        others = ", but the Beta priors of BMM for some items" * (not all(is_learnt))
        items = f"learnt from the test{others}"
    classes = "learnt from the test"
    if sampled.model.lists_profiles and not sampled.learns_centre:
        classes = _structure_prior(f"Dirichlet({sampled.class_arrays[0].shapes[0]:.4g})")
    return {"Item prior": items, "Class prior": classes}


def _structure_prior(on_proportions: str) -> str:
    normal = f"Normal(0, SD {STRUCTURE_SD:g}) on the structure's parameters"
    return normal if on_proportions == "none" else f"{normal}, times {on_proportions}"


def _items(fit: Estimates) -> pd.DataFrame:
    model, first = fit.specification, fit.specification.patterns.first
    names = np.array(model.q.attributes, object)
    table = fit.models.to_frame()
    table["attributes"] = [", ".join(names[required]) for required in model.patterns.required]
    prefixes = (
        [f"{group_title(fit, name)} " for name in fit.groups or ()] if fit.free_items else [""]
    )
    rights = model.by_pattern(fit.params.tables.right)
    for prefix, right, calibrated in zip(prefixes, rights, fit.coverage.calibrated, strict=False):
        none, full = np.where(calibrated, [right[first[:-1]], right[first[1:] - 1]], np.nan)
        table[[f"{prefix}none", f"{prefix}all", f"{prefix}gain"]] = np.c_[none, full, full - none]
    if (probabilities := fit.model_probabilities) is not None:
        best = probabilities.idxmax(axis=1) + probabilities.max(axis=1).map(" {:.2f}".format)
        table["most probable"] = best.reindex(table.index, fill_value="")
    return table


def _or_not_estimable(shares: pd.DataFrame) -> pd.DataFrame | str:
    if shares.isna().all(axis=None):
        return "Not estimable; see the diagnostics."
    return shares.map(share_text)


def share_text(share: float) -> str:
    """A share as reports show it."""
    return "not estimable" if np.isnan(share) else f"{share:.3f}"

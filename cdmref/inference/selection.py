"""Choosing a model for each item."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref.errors import InputError, choose, whole_number
from cdmref.estimation.estimator import MOST_UPDATES, TOLERANCE, Algorithm, Estimator
from cdmref.estimation.result import Fit
from cdmref.inference.calibrated import calibrated_tests
from cdmref.inference.intervals import share
from cdmref.inference.item_tests import item_tests, tabulate_outcomes
from cdmref.inference.pooling import anchoring_models, modal_method, pool
from cdmref.inference.refitting import (
    maximum_likelihood,
    refit,
    require_fit,
    restated,
    same_space,
    saturated_model,
)
from cdmref.inference.restrictions import REDUCED_MODELS, Candidates, item_sets, reduced_models
from cdmref.model.item_models import GDINA, ItemModel, item_model
from cdmref.model.model import Model
from cdmref.model.priors import Prior
from cdmref.parallel import one_blas_thread
from cdmref.tables import Display, Result

_RULES = {name: name for name in ("pooled", "wald-simplest")}


@dataclass(frozen=True, eq=False, repr=False)
class Selection(Result):
    """The result of :func:`cdmref.select_models`.

    Attributes
    ----------
    rule
        The rule that chose.
    tests
        As from :func:`cdmref.item_tests`: the calibrated tests, or the paper's Wald tests.
    probabilities
        Item x model posterior probabilities; ``None`` under the paper's rule. An item that nobody
        answered has none, and stays saturated. A wholly fixed item has no row.
    fit
        The fit with the chosen models.
    """

    rule: str
    tests: pd.DataFrame
    probabilities: pd.DataFrame | None
    fit: Fit

    @property
    def models(self) -> pd.Series:
        """Each item's model. All models coincide on one attribute, where it is ``"GDINA"``."""
        return self.fit.models

    def summary(self) -> Display:
        """The choices beside the p-values, as text that a notebook shows as a table."""
        title = f"Item models by the {self.rule} rule"
        if self.tests.empty:
            return Display.of((title, "Every item requires one attribute, so all models coincide."))
        table = self.tests["p"].unstack().rename_axis(columns=None).add_prefix("p ")
        table.insert(0, "model", self.models)
        if self.probabilities is not None:
            table.insert(1, "probability", self.probabilities.max(axis=1))
        return Display.of((title, table))


@one_blas_thread()
def select_models(
    fit: Fit,
    rule: str = "pooled",
    *,
    models: Candidates = REDUCED_MODELS,
    level: float | None = None,
    prior: Prior | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Selection:
    """Choose a model for each item, and refit.

    Parameters
    ----------
    fit
        Any fit with its data. Its structure, hierarchy, groups, weights and fixed probabilities
        carry over; its prior or penalty does not. A wholly fixed item keeps its model.
    rule
        ``"pooled"`` takes each item's most probable model, with prior odds learnt from the other
        items. It refits by BM, or by BMM if the fit was monotone, under priors learnt from the
        test. ``"wald-simplest"`` is the procedure of Ma et al. (2016), which refits by EM: see
        :func:`simplest_retained`.
    models
        The reduced models to choose among, beside the saturated one; as in
        :func:`cdmref.item_tests`.
    level
        Of the Wald tests of ``"wald-simplest"``; 0.05 by default.
    prior
        For the refit of ``"pooled"``, in place of the learnt one.
    seed, progress
        As in :func:`cdmref.item_tests`.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"))
    >>> chosen = select_models(fit)
    >>> chosen.fit.bic < fit.bic, chosen.fit.classify().shape
    (True, (2922, 3))
    """
    require_fit(fit)
    rule, reduced = choose("rule", rule, _RULES), reduced_models(models)
    seed, saturated = whole_number("seed", seed, least=0), saturated_model(fit)
    if rule == "wald-simplest":
        if prior is not None:
            raise InputError('rule="wald-simplest" refits by maximum likelihood, without a prior.')
        level = share("level", 0.05 if level is None else level)
        fit = maximum_likelihood(fit, saturated, progress=progress)
        tests = item_tests(fit, "wald", "itemwise", models=reduced)
        model = _with_chosen(saturated, _by_wald(saturated, reduced, tests, level), reduced)
        return Selection(rule, tests, None, maximum_likelihood(fit, model, progress=progress))
    if level is not None:
        raise InputError('level applies to rule="wald-simplest" only; "pooled" uses no test.')
    if not item_sets(saturated):
        tests = tabulate_outcomes(fit, reduced, [])
        if fit.estimator.method.is_built_in and same_space(fit.specification, saturated):
            return Selection(rule, tests, None, restated(fit, saturated))
        return Selection(
            rule, tests, None, refit(fit, _modal(fit, saturated, prior), None, progress)
        )

    pooled, anchoring = pool(fit, reduced, progress), anchoring_models(reduced)
    anchor = pooled.anchor if reduced == anchoring else pool(fit, anchoring, progress).anchor
    outcomes = calibrated_tests(anchor, fit.require_data(), reduced, seed, progress)
    order = np.argsort(pooled.items)
    probabilities = pd.DataFrame(
        pooled.probabilities[order],
        pd.Index([saturated.q.items[pooled.items[place]] for place in order], name="item"),
        pd.Index([candidate.name for candidate in pooled.candidates], name="model"),
    )
    # The other items' odds are no evidence on an item that nobody answered.
    probabilities[probabilities.index.isin(fit.diagnostics.unanswered_items)] = np.nan
    model = _with_chosen(saturated, probabilities.dropna().idxmax(axis="columns"), reduced)
    estimator = _modal(fit, model, pooled.estimator.prior if prior is None else prior)
    start = saturated.label(pooled.anchor.tables)
    tests = tabulate_outcomes(fit, reduced, outcomes)
    return Selection(rule, tests, probabilities, refit(fit, estimator, start, progress))


def _modal(fit: Fit, model: Model, prior: Prior | None) -> Estimator:
    method = modal_method(model, fit.estimator.method.monotone)
    return Estimator(model, method, prior, Algorithm(), TOLERANCE, MOST_UPDATES)


def _with_chosen(saturated: Model, names: pd.Series, reduced: list[ItemModel]) -> Model:
    """An item for which no reduced model is named stays as it is."""
    by_name, chosen = {each.name: each for each in reduced}, names.to_dict()
    pairs = zip(saturated.q.items, saturated.item_models, strict=True)
    return saturated.with_models(
        tuple(by_name.get(chosen.get(item, ""), kept) for item, kept in pairs)
    )


def _by_wald(
    saturated: Model, reduced: list[ItemModel], tests: pd.DataFrame, level: float
) -> pd.Series:
    if tests.empty:
        return pd.Series(dtype=str)
    p = tests["p"].unstack()
    saved = {
        saturated.q.items[item]: list(map(members.degrees_of_freedom, reduced))
        for members in item_sets(saturated)
        for item in members.items
    }
    return simplest_retained(p, level, [saved.get(item, [0] * len(reduced)) for item in p.index])


def simplest_retained(
    p: pd.DataFrame, level: float = 0.05, saved: ArrayLike | None = None
) -> pd.Series:
    """The rule of Ma et al. (2016), for an item x model table of p-values.

    Of the models that are not rejected, DINA or DINO comes before an additive one, and then the
    largest p-value wins. With none left the item stays saturated. For other models than those,
    ``saved`` gives the parameters that each saves, by item and model, and the most come first.

    Examples
    --------
    >>> p = pd.DataFrame({"DINA": [0.09, 0.01, 0.0], "LLM": [0.73, 0.46, 0.04]})
    >>> simplest_retained(p).tolist()
    ['DINA', 'LLM', 'GDINA']
    """
    if saved is None:
        saved = [item_model(name).is_gate for name in p.columns]
    merit = (p + np.asarray(saved)).where(p >= level, -1.0).assign(**{GDINA.name: 0.0})
    return merit.idxmax(axis="columns").rename("model")

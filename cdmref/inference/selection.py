"""Choosing a model for each item."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from cdmref.errors import InputError, choose, whole_number
from cdmref.estimation.estimator import MOST_UPDATES, TOLERANCE, Algorithm, Estimator
from cdmref.estimation.methods import METHODS
from cdmref.estimation.result import Fit
from cdmref.inference.calibrated import calibrated_tests
from cdmref.inference.intervals import share
from cdmref.inference.item_tests import item_tests, tabulate_outcomes
from cdmref.inference.pooling import pool
from cdmref.inference.refitting import (
    maximum_likelihood,
    refit,
    require_fit,
    restated,
)
from cdmref.inference.restrictions import REDUCED_MODELS, item_sets, reduced_models
from cdmref.model.item_models import item_model, item_models
from cdmref.model.priors import Prior
from cdmref.parallel import one_blas_thread
from cdmref.tables import Display, Result

_RULES = {name: name for name in ("pooled", "wald-simplest")}
_SATURATED = "GDINA"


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
        answered has none, and stays saturated.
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
    models: str | Sequence[str] = REDUCED_MODELS,
    level: float | None = None,
    prior: Prior | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Selection:
    """Choose a model for each item, and refit.

    Parameters
    ----------
    fit
        Any fit with its data. Its structure, hierarchy, groups and weights carry over; its prior
        does not.
    rule
        ``"pooled"`` takes each item's most probable model, with prior odds learnt from the other
        items. It refits by BM, or by BMM if the fit was monotone, under priors learnt from the
        test. ``"wald-simplest"`` is the procedure of Ma et al. (2016), which refits by EM: see
        :func:`simplest_retained`.
    models
        The reduced models to choose among, beside the saturated one.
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
    seed, saturated = whole_number("seed", seed, least=0), fit.specification.saturated()
    if rule == "wald-simplest":
        if prior is not None:
            raise InputError('rule="wald-simplest" refits by maximum likelihood, without a prior.')
        level = share("level", 0.05 if level is None else level)
        fit = maximum_likelihood(fit, saturated, progress=progress)
        tests = item_tests(fit, "wald", "itemwise", models=models)
        retained = simplest_retained(tests["p"].unstack(), level).to_dict() if len(tests) else {}
        chosen = [retained.get(item, _SATURATED) for item in saturated.q.items]
        specification = saturated.with_models(item_models(chosen, saturated.q.items))
        return Selection(
            rule, tests, None, maximum_likelihood(fit, specification, progress=progress)
        )
    if level is not None:
        raise InputError('level applies to rule="wald-simplest" only; "pooled" uses no test.')
    if not item_sets(saturated):
        unchanged = restated(fit, saturated)
        return Selection(rule, item_tests(fit, models=models), None, unchanged)

    pooled, everything = pool(fit, reduced, progress), reduced_models(REDUCED_MODELS)
    # A test must not lean on a fit from which the true model was barred.
    anchor = pooled.anchor if reduced == everything else pool(fit, everything, progress).anchor
    outcomes = calibrated_tests(anchor, fit.require_data(), reduced, seed, progress)
    probabilities = pd.DataFrame(
        pooled.probabilities,
        pooled.items,
        pd.Index([own.name for own in pooled.candidates], name="model"),
    ).sort_index()
    probabilities.index = pd.Index(
        [saturated.q.items[item] for item in probabilities.index], name="item"
    )
    # The other items' odds are no evidence on an item that nobody answered.
    unanswered = fit.diagnostics.unanswered_items
    probabilities[probabilities.index.isin(unanswered)] = np.nan
    chosen_models = zip(saturated.q.items, pooled.estimator.specification.item_models, strict=True)
    kept = [_SATURATED if item in unanswered else own.name for item, own in chosen_models]
    estimator = Estimator(
        saturated.with_models(item_models(kept, saturated.q.items)),
        METHODS["BMM" if fit.estimator.method.monotone else "BM"],
        pooled.estimator.prior if prior is None else prior,
        Algorithm(),
        TOLERANCE,
        MOST_UPDATES,
    )
    start = saturated.label(pooled.anchor.tables)
    tests = tabulate_outcomes(fit, reduced, outcomes)
    return Selection(rule, tests, probabilities, refit(fit, estimator, start, progress))


def simplest_retained(p: pd.DataFrame, level: float = 0.05) -> pd.Series:
    """The rule of Ma et al. (2016), for an item x model table of p-values.

    Of the models that are not rejected, DINA or DINO comes before an additive one, and then the
    largest p-value wins. With none left the item stays saturated.

    Examples
    --------
    >>> p = pd.DataFrame({"DINA": [0.09, 0.01, 0.0], "LLM": [0.73, 0.46, 0.04]})
    >>> simplest_retained(p).tolist()
    ['DINA', 'LLM', 'GDINA']
    """
    is_gate = [item_model(name).is_gate for name in p.columns]
    merit = (p + is_gate).where(p >= level, -1.0).assign(**{_SATURATED: 0.0})
    return merit.idxmax(axis="columns").rename("model")

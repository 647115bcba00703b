"""Type I error and power of the Wald test: the study, and rejection rates from its p values."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from cdmref.arrays import Floats
from cdmref.estimation.result import Fit
from cdmref.model.forms import item_form
from cdmref.model.item_models import item_model
from cdmref.simulation import Condition, Study, StudyResult
from cdmref.simulation.samples import Sample
from cdmref.simulation.study import Row
from cdmref_validation.studies.selection.design import FACTORS, LEVEL, REDUCED_MODELS, Q, generate
from cdmref_validation.studies.selection.procedure import (
    fit_as_published,
    fit_from_conjunctive_start,
    wald_p,
)

SETTING = ["n", "distribution", "quality"]
# The paper tests every model on these; the other data only give their own model's critical value.
STUDIED_MODELS = ("LLM", "RRUM")

_ITEMS_BY_SIZE = {
    size: np.compress(Q.values.sum(axis=1) == size, Q.items).tolist() for size in (2, 3)
}
_MODELS = ["generating_model", "tested_model"]
_RESAMPLES = 200


def _p_values(
    fit: Callable[..., Fit], sample: Sample, condition: Condition, seed: int
) -> Iterator[Row]:
    truth = condition["generating_model"]
    rows: dict[str, dict[str, float]] = {
        model: {} for model in (REDUCED_MODELS if truth in STUDIED_MODELS else [truth])
    }
    p = wald_p(fit(sample.responses, sample.q), list(rows))
    for (item, model), value in zip(p.index.tolist(), p.tolist(), strict=True):
        rows[model][item] = value
    return ({"tested_model": model, **by_item} for model, by_item in rows.items())


STUDY = Study(
    "wald",
    generate=generate,
    analyses={"wald": partial(_p_values, fit_as_published)},
    factors=FACTORS,
    replications=lambda condition: 500 if condition["generating_model"] in STUDIED_MODELS else 250,
)


OTHER_START_STUDY = Study(
    "wald, other start",
    generate=generate,
    analyses={"wald": partial(_p_values, fit_from_conjunctive_start)},
    # The conditions in which some cell missed under both readings of the critical values.
    conditions=[
        dict(zip(FACTORS, (*setting, "RRUM"), strict=True))
        for setting in (
            (500, "higher-order", "low"),
            (500, "uniform", "low"),
            (1000, "higher-order", "low"),
            (1000, "higher-order", "medium"),
            (1000, "uniform", "low"),
            (2000, "uniform", "low"),
        )
    ],
    replications=500,
)


def rejection_rates(result: StudyResult) -> pd.DataFrame:
    """The share of items rejected, by condition, tested model, item size and reference.

    The reference gives the critical value. ``theoretical`` is chi-squared. ``empirical`` is the
    tested model's statistic on data that follow it, so that the test has a level of 0.05.
    ``generating`` is the generating model's own statistic, whichever model is tested.

    Standard errors take in the error of the critical value, by resampling replications. An item
    without a p value is not rejected, and is counted as ``untested``.
    """
    rng, table = np.random.default_rng(result.design.seed), []
    for (setting, rows), size in product(result.rows.groupby(SETTING, sort=False), _ITEMS_BY_SIZE):
        statistics = {
            (truth, tested): _statistics(of_pair, str(tested), size)
            for (truth, tested), of_pair in rows.groupby(_MODELS, sort=False)
        }
        for (truth, tested), values in statistics.items():
            critical = special.chdtri(_degrees_of_freedom(str(tested), size), LEVEL)
            shares = (values > critical).mean(axis=1)
            error = float(shares.std(ddof=1) / np.sqrt(len(shares)))
            rates = {"theoretical": (float(shares.mean()), error)}
            if truth != tested and (tested, tested) in statistics:
                rates["empirical"] = _against(values, statistics[tested, tested], rng, paired=False)
            if truth != tested:
                rates["generating"] = _against(values, statistics[truth, truth], rng, paired=True)
            table += [
                (*setting, truth, tested, size, name, *rate, np.isnan(values).mean())
                for name, rate in rates.items()
            ]
    labels = [*SETTING, *_MODELS, "required_attributes", "reference"]
    return pd.DataFrame(table, columns=[*labels, "mean", "mcse", "untested"])


def _degrees_of_freedom(model: str, size: int) -> int:
    form = item_form(item_model(model), size)
    return len(form.patterns) - len(form.terms)


def _statistics(rows: pd.DataFrame, model: str, size: int) -> Floats:
    """Replication x item: the chi-squared values that have these p values."""
    p = rows[_ITEMS_BY_SIZE[size]].to_numpy(float)
    return special.chdtri(_degrees_of_freedom(model, size), p)


def _against(
    tested: Floats, null: Floats, rng: np.random.Generator, paired: bool
) -> tuple[float, float]:
    """The share of statistics above the null ones' critical value, and its standard error."""

    def shares(tested: Floats, null: Floats) -> Floats:
        critical = np.quantile(null, 1 - LEVEL, (-2, -1), keepdims=True, method="inverted_cdf")
        return (tested > critical).mean(axis=(-2, -1))

    null = np.where(np.isnan(null), 0.0, null)
    first, second = (rng.choice(len(each), (_RESAMPLES, len(each))) for each in (tested, null))
    resampled = shares(tested[first], null[first if paired else second])
    return float(shares(tested, null)), float(resampled.std(ddof=1))

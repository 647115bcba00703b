"""Type I error and power of the Wald test: the study, and rejection rates from its p values."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cdmref._kernels.layout import Floats
from cdmref.simulation import Condition, Study, StudyResult
from cdmref.simulation.samples import Sample
from cdmref.simulation.study import Row
from cdmref_validation.studies.selection.design import FACTORS, LEVEL, REDUCED_MODELS, Q, generate
from cdmref_validation.studies.selection.procedure import fit_as_published, wald_p

SETTING = ["n", "distribution", "quality"]
# The paper tests every model on these; the other data only give their own model's critical value.
STUDIED_MODELS = ("LLM", "RRUM")

_ITEMS_BY_SIZE = {
    size: np.compress(Q.values.sum(axis=1) == size, Q.items).tolist() for size in (2, 3)
}
_RESAMPLES = 200


def _p_values(sample: Sample, condition: Condition, seed: int) -> Iterator[Row]:
    truth = condition["generating_model"]
    rows: dict[str, dict[str, float]] = {
        model: {} for model in (REDUCED_MODELS if truth in STUDIED_MODELS else [truth])
    }
    p = wald_p(fit_as_published(sample.responses, sample.q), list(rows))
    for (item, model), value in zip(p.index.tolist(), p.tolist(), strict=True):
        rows[model][item] = value
    return ({"tested_model": model, **by_item} for model, by_item in rows.items())


STUDY = Study(
    "wald", generate=generate, analyses={"wald": _p_values}, factors=FACTORS, replications=500
)


def rejection_rates(result: StudyResult) -> pd.DataFrame:
    """The share of items rejected, by condition, tested model, item size and reference.

    The ``theoretical`` reference is chi-squared. The ``empirical`` one rejects the same share,
    0.05, of the items that follow the tested model. Standard errors come from resampling
    replications, so they take in the error of that critical value too. An item whose test has no
    p value is not rejected, and is counted as ``untested``.
    """
    rng, table = np.random.default_rng(result.design.seed), []
    for setting, rows in result.rows.groupby(SETTING, sort=False):
        tests = dict(iter(rows.groupby(["generating_model", "tested_model"], sort=False)))
        for (truth, tested), own in tests.items():
            for size, items in _ITEMS_BY_SIZE.items():
                p = own[items].to_numpy(float)
                nulls = {"theoretical": None}
                if truth != tested:
                    nulls["empirical"] = tests[tested, tested][items].to_numpy(float)
                table += [
                    (*setting, truth, tested, size, name, *_rate(p, null, rng), np.isnan(p).mean())
                    for name, null in nulls.items()
                ]
    labels = [*SETTING, "generating_model", "tested_model", "required_attributes", "reference"]
    return pd.DataFrame(table, columns=[*labels, "mean", "mcse", "untested"])


def _rate(p: Floats, null: Floats | None, rng: np.random.Generator) -> tuple[float, float]:
    """``p`` and ``null`` are replication x item."""
    if null is None:
        shares = (p < LEVEL).mean(axis=1)
        return shares.mean(), shares.std(ddof=1) / np.sqrt(len(shares))
    null = np.nan_to_num(null, nan=1.0)

    def rates(tested: Floats, reference: Floats) -> Floats:
        critical = np.quantile(reference, LEVEL, axis=(-2, -1), keepdims=True)
        return (tested <= critical).mean(axis=(-2, -1))

    resampled = rates(*(rng.choice(each, (_RESAMPLES, len(each))) for each in (p, null)))
    return float(rates(p, null)), float(resampled.std(ddof=1))

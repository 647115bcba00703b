"""Type I error and power of the calibrated test, beside the paper's Tables 2 and 3."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import cdmref
from cdmref.simulation import Condition, Study
from cdmref.simulation.pieces import Generated
from cdmref.simulation.study import Row
from cdmref_validation.studies.claims import Claim, Topic, claim_table
from cdmref_validation.studies.defaults.design import (
    MIXED,
    ONE_START,
    START_TOLERANCE,
    generate,
    saturated_fit,
)
from cdmref_validation.studies.display import grid, panels, select
from cdmref_validation.studies.published import published
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.design import FACTORS, LEVEL, REDUCED_MODELS, SOURCE, Q
from cdmref_validation.studies.selection.rates import SETTING, STUDIED_MODELS

_MOST_ERROR, _MOST_MEAN_ERROR, _LEAST_POWER = 0.075, 0.055, 0.65
_REQUIRED = Q.values.sum(axis=1)
_TESTED = np.flatnonzero(_REQUIRED > 1)


def _rejections(drawn: Generated, condition: Condition, seed: int) -> Iterator[Row]:
    truth = condition["generating_model"]
    models = REDUCED_MODELS if truth in (*STUDIED_MODELS, MIXED) else (truth,)
    fit = saturated_fit(drawn.sample, tol=START_TOLERANCE)
    tests = cdmref.item_tests(fit, models=models, seed=seed)
    by_model = tests["p"].to_numpy().reshape(len(_TESTED), -1).T
    for model, p in zip(models, by_model, strict=True):
        counted = np.array(drawn.model)[_TESTED] == (model if truth == MIXED else truth)
        for size in (2, 3):
            if len(p_values := p[counted & (_REQUIRED[_TESTED] == size)]):
                rejected, untested = (p_values < LEVEL).mean(), np.isnan(p_values).mean()
                labels = {"tested_model": model, "required_attributes": size}
                yield {**labels, "rejected": rejected, "untested": untested}


def _replications(condition: Condition) -> int:
    """Most where the Wald test fails. Each data set takes a run of the sampler."""
    if condition["generating_model"] not in STUDIED_MODELS:
        return 6
    return 60 if condition["quality"] == "low" else 20


STUDY = Study(
    "calibrated",
    generate=generate,
    analyses={"calibrated": _rejections},
    factors={**FACTORS, "generating_model": (*REDUCED_MODELS, MIXED)},
    replications=_replications,
    seed=20163,
)


def _summarise(results: Results) -> Tables:
    labels = [*SETTING, "generating_model", "tested_model", "required_attributes"]
    grouped = results["calibrated"].rows.groupby(labels, sort=False)
    rates = grouped["rejected"].agg(mean="mean", mcse="sem")
    rates = rates.assign(untested=grouped["untested"].mean()).reset_index()
    truth = rates["generating_model"]
    holds = (truth == rates["tested_model"]) | (truth == MIXED)
    printed = published("selection_type_one_error").rename(columns={"rate": "published"})
    printed = printed.assign(generating_model=printed["model"], tested_model=printed.pop("model"))
    errors = rates[holds].merge(printed, how="left")
    errors["within"] = ~(errors["mean"] > _MOST_ERROR + 2 * errors["mcse"])
    printed = select(published("selection_power"), reference="empirical").drop(columns="reference")
    printed = printed.rename(columns={"power": "published"})
    power = rates[~holds].merge(
        printed.assign(generating_model="RRUM", required_attributes=2), how="left"
    )
    return {"claims": claim_table(_claims(errors, power)), "type_one_error": errors, "power": power}


def _claims(errors: pd.DataFrame, power: pd.DataFrame) -> Iterator[Claim]:
    topic, truth = Topic("The calibrated test"), errors["generating_model"]
    for name, cells in (
        ("LLM and R-RUM items (Table 2)", errors[truth.isin(STUDIED_MODELS)]),
        ("DINA, DINO and A-CDM items", errors[~truth.isin([*STUDIED_MODELS, MIXED])]),
    ):
        yield topic.holds(
            f"It holds its level for {name}.",
            f"No cell is 2 MCSE above {_MOST_ERROR}; the mean is at most {_MOST_MEAN_ERROR}.",
            f"{(~cells['within']).sum()} of {len(cells)} are; mean {cells['mean'].mean():.4f}, "
            f"from {cells['mean'].min():.3f} to {cells['mean'].max():.3f}.",
            cells["within"].all() and cells["mean"].mean() <= _MOST_MEAN_ERROR,
        )
    mixed = errors[truth == MIXED].groupby(["tested_model", "quality"])["mean"].mean()
    yield topic.holds(
        "It holds its level in tests that mix all six models with unequal effects.",
        f"The mean of each model at each quality is at most {_MOST_ERROR}.",
        f"From {mixed.min():.3f} to {mixed.max():.3f}; mean {mixed.mean():.4f}.",
        mixed.max() <= _MOST_ERROR,
    )
    cells = power.dropna(subset="published")
    yield topic.holds(
        "Its power is near the size-adjusted power of the Wald test (Table 3).",
        f"The mean is at least {_LEAST_POWER}.",
        f"{cells['mean'].mean():.3f}, against {cells['published'].mean():.3f} in the paper.",
        cells["mean"].mean() >= _LEAST_POWER,
    )


def _sections(tables: Tables) -> Iterator[Section]:
    errors, power = tables["type_one_error"], tables["power"].dropna(subset="published")
    rows = ["required_attributes", "distribution", "quality"]
    printed = errors.dropna(subset="published").sort_values(rows[0], kind="stable")
    yield Section(
        "Type I error at 0.05, for LLM and R-RUM items",
        "Hollow markers and brackets are the paper's figures for the Wald test. K* is the number "
        "of attributes that an item requires.",
        panels(
            printed,
            "Type I error",
            "quality",
            rows[:1],
            ["distribution", "tested_model"],
            line=LEVEL,
        ),
        grid(printed, rows, ["tested_model", "n"]).sort_index(axis="columns"),
    )
    yield Section(
        "Power on two-attribute R-RUM items",
        "Hollow markers and brackets are the paper's figures with empirical critical values.",
        panels(power, "Power, by tested model", "tested_model", ["distribution"], ["quality"]),
        grid(power, SETTING, ["tested_model"]),
    )
    others = errors[errors["published"].isna()]
    is_mixed = others["generating_model"] == MIXED
    for title, rates in (
        ("DINA, DINO and A-CDM items", others[~is_mixed]),
        ("mixed tests", others[is_mixed]),
    ):
        table = grid(rates, ["required_attributes", *SETTING], ["tested_model"])
        yield Section(f"Type I error for {title}", "", table=table.sort_index(), folded=True)


CALIBRATED = Reproduction(
    "calibrated",
    "Type I error and power of cdmref's calibrated item test",
    (f"The default of item_tests, on the design of {SOURCE} {ONE_START}",),
    {"calibrated": STUDY},
    _summarise,
    _sections,
)

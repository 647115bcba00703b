"""Classification after the default selection rule, beside the paper's rule on the same data."""

from collections.abc import Iterator

import pandas as pd

import cdmref
from cdmref.simulation import Condition, Study
from cdmref.simulation.pieces import Generated
from cdmref.simulation.study import Row
from cdmref_validation.studies.claims import Claim, Topic, by_condition, claim_table, pooled
from cdmref_validation.studies.defaults.design import (
    MIXED,
    ONE_START,
    START_TOLERANCE,
    generate,
    saturated_fit,
)
from cdmref_validation.studies.display import grid, panels, select
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.design import FACTORS, REDUCED_MODELS
from cdmref_validation.studies.selection.procedure import fit_as_published, select_as_published

_LEAST_WITH_POOR_ITEMS, _GOAL_WITH_POOR_ITEMS = 40.2, 44.0
_DEFAULT, _PAPERS = "pooled", "wald-simplest"


def _both_rules(drawn: Generated, condition: Condition, seed: int) -> Iterator[Row]:
    sample = drawn.sample
    fits = {
        _DEFAULT: cdmref.select_models(saturated_fit(sample, tol=START_TOLERANCE), seed=seed).fit,
        _PAPERS: select_as_published(fit_as_published(sample.responses, sample.q)),
    }
    for rule, fit in fits.items():
        yield {"rule": rule, "profiles": 100 * sample.agreement(fit)[0]}


STUDY = Study(
    "pooled",
    generate=generate,
    analyses={"rules": _both_rules},
    factors={
        **FACTORS,
        "distribution": ["higher-order"],
        "generating_model": (*REDUCED_MODELS, MIXED),
    },
    replications=lambda condition: 20 if condition["quality"] == "low" else 10,
    seed=20161,
)


def _summarise(results: Results) -> Tables:
    index = [*FACTORS, "replication"]
    percent = results["pooled"].rows.pivot(index=index, columns="rule", values="profiles")
    percent["gain"] = percent[_DEFAULT] - percent[_PAPERS]
    cells = {name: by_condition(percent[name]) for name in (_DEFAULT, _PAPERS, "gain")}
    table = pd.concat(cells, names=["rule"]).reset_index()
    return {"claims": claim_table(_claims(table)), "classification": table}


def _claims(table: pd.DataFrame) -> Iterator[Claim]:
    topic, is_mixed = Topic("Whole profiles (PCV)"), table["generating_model"] == MIXED
    found = pooled(select(table[~is_mixed], quality="low", rule=_DEFAULT))
    yield topic.holds(
        "With poor items it makes up over half of what the paper's rule (38.0%) loses against "
        "the true model (42.3%).",
        f"The mean over Table 4's low-quality cells is at least {_LEAST_WITH_POOR_ITEMS}%.",
        f"{found.mean:.2f} ± {found.mcse:.2f}.",
        found.mean >= _LEAST_WITH_POOR_ITEMS,
    )
    yield topic.holds(
        f"With poor items it classifies {_GOAL_WITH_POOR_ITEMS:g}% of profiles rightly.",
        "The mean over the same cells is not 2 MCSE below that.",
        f"{found.mean:.2f} ± {found.mcse:.2f}.",
        found.mean + 2 * found.mcse >= _GOAL_WITH_POOR_ITEMS,
    )
    for tests, cells in ("one-model", table[~is_mixed]), ("mixed", table[is_mixed]):
        for quality in FACTORS["quality"]:
            of_quality = select(cells, quality=quality)
            ours, theirs, gain = (
                pooled(select(of_quality, rule=name)) for name in (_DEFAULT, _PAPERS, "gain")
            )
            yield topic.holds(
                f"It is no worse than the paper's rule on {tests} tests of {quality} quality.",
                "The mean paired difference is not negative.",
                f"{ours.mean:.2f} against {theirs.mean:.2f}: {gain}.",
                gain.mean >= 0,
            )


def _sections(tables: Tables) -> Iterator[Section]:
    table = pd.concat(
        [select(tables["classification"], quality=each) for each in FACTORS["quality"]]
    )
    gains = select(table, rule="gain")
    yield Section(
        "Percent of profiles classified rightly",
        "The gain is the default rule's figure less that of the paper's rule, on the same data.",
        panels(
            gains, "Gain, in points", "generating_model", ["distribution"], ["quality"], line=0.0
        ),
        grid(table, ["quality", "n", "generating_model"], ["rule"], digits=2),
    )


POOLED = Reproduction(
    "pooled",
    "Classification after cdmref's default selection of item models",
    (
        "The default of select_models, on the conditions of Table 4 of Ma, Iaconangelo and de la "
        f"Torre (2016), and on tests that mix six item models with unequal effects. {ONE_START}",
    ),
    {"pooled": STUDY},
    _summarise,
    _sections,
)

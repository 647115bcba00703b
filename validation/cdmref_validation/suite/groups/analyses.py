"""Whether the evaluations of a fit mean what they say, in data with known truth."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd

from cdmref_validation.checks import Check, Measurement
from cdmref_validation.studies.selection.design import LEVEL
from cdmref_validation.suite.experiments import EXPERIMENTS
from cdmref_validation.suite.group import Captioned, Cases, Exhibit, Group, Trial, by_level

_ENOUGH_TESTS = 900  # the rejection rate then has a standard error of 0.007

# Experiment, design, and replications at the quick and the full level.
_PLAN = (
    ("M2", "complete", 0, 1000),
    ("M2", "booklets", 0, 1000),
    ("M2", "short", 100, 0),
    ("M2", "short booklets", 100, 0),
    ("M2", "short weighted booklets", 0, 1000),
    ("M2", "short hierarchy groups", 0, 1000),
    ("DIF", "wald", 4, 100),
    ("DIF", "lr", 4, 60),
    ("DIF", "wald higher-order", 0, 100),
    ("DIF", "lr higher-order", 0, 40),
    ("DIF", "wald anchors RRUM", 0, 100),
    ("DIF", "wald weighted", 0, 240),
    ("hierarchy", "short", 0, 900),
    ("accuracy", "uniform Gibbs", 20, 100),
    ("accuracy", "uniform BMM", 0, 100),
    ("accuracy", "uniform BMM corrected", 20, 100),
    ("accuracy", "higher-order Gibbs", 0, 100),
    ("accuracy", "higher-order BMM corrected", 0, 100),
    ("Q", "pvaf", 10, 100),
    ("Q", "wald", 10, 100),
)


def _cases(trial: Trial) -> Cases[pd.DataFrame]:
    condition = trial.condition
    experiment = partial(EXPERIMENTS[condition["analysis"]], condition["design"].split())

    def run() -> pd.DataFrame:
        seeds = np.random.SeedSequence(trial.seed).spawn(condition["replications"])
        rows = [row for seed in seeds for row in experiment(np.random.default_rng(seed))]
        return pd.DataFrame(rows, columns=["measure", "value"])

    return {"cdmref": run}


def _on(
    measure: str, summarise: Callable[[np.ndarray], Measurement | None]
) -> Callable[[pd.DataFrame], Measurement | None]:
    def find(rows: pd.DataFrame) -> Measurement | None:
        values = rows.loc[rows["measure"] == measure, "value"].to_numpy()
        return summarise(values) if len(values) else None

    return find


def _rejected(p: np.ndarray) -> float:
    return float(np.where(np.isnan(p), np.nan, p <= LEVEL).mean())


def _level(p: np.ndarray) -> Measurement | None:
    rate = _rejected(p)
    found = Measurement(abs(rate - LEVEL), f"{rate:.3f} of {len(p):,} tests")
    return found if len(p) >= _ENOUGH_TESTS else None


def _centre(p: np.ndarray) -> Measurement:
    return Measurement(abs(p.mean() - 0.5), f"mean {p.mean():.3f} of {len(p):,} tests")


def _mean(values: np.ndarray) -> Measurement:
    return Measurement(values.mean(), f"of {len(values):,}")


def _bias(estimate: str) -> Callable[[pd.DataFrame], Measurement | None]:
    def find(rows: pd.DataFrame) -> Measurement | None:
        means = rows[rows["measure"].str.startswith(estimate)].groupby("measure")["value"].mean()
        if means.empty:
            return None
        worst = str(means.abs().idxmax())
        return Measurement(means.abs().max(), f"{worst}: {means[worst]:+.4f}")

    return find


_CHECKS: tuple[Check[pd.DataFrame], ...] = (
    Check(
        "test level",
        "M2, the DIF tests and the hierarchy test reject a true hypothesis at their level: the "
        "distance of the rejection rate from .05, over 900 tests or more.",
        0.025,
        "Bradley's liberal criterion, .025 to .075. It is 3.4 standard errors or more.",
        _on("p", _level),
        false_alarm=1e-3,
    ),
    Check(
        "mean p-value",
        "Under a true hypothesis the p-values are centred: the distance of their mean from 0.5.",
        0.12,
        "Four standard errors for 100 tests. A wrong covariance or df moves it much further.",
        _on("p", _centre),
        false_alarm=1e-4,
    ),
    Check(
        "DIF power",
        "An item that is easier by 0.15 in one group is found: the rejection rate at .05.",
        0.7,
        "The difference is about seven standard errors of a share, so power is near one.",
        _on("planted p", lambda p: Measurement(_rejected(p), f"of {len(p)}")),
        at_least=True,
        false_alarm=1e-3,
    ),
    Check(
        "estimated accuracy",
        "Estimated accuracy, by the posterior or corrected for optimism, is the true rate of right "
        "classifications: the largest mean difference, over the whole profile and each attribute.",
        0.02,
        "Accuracy is reported to two decimals, and read to about this.",
        _bias("accuracy"),
        false_alarm=1e-3,
    ),
    Check(
        "estimated consistency",
        "Estimated consistency is the agreement with a second sitting of the test: the largest "
        "mean difference.",
        0.03,
        "Consistency is roughly accuracy squared, which makes an error half as large again.",
        _bias("consistency"),
        false_alarm=1e-3,
    ),
    Check(
        "Q errors recovered",
        "Q validation restores the entries that were made wrong, one in each of six items: the "
        "share restored.",
        0.75,
        "An attribute with a small random effect is rightly below the cutoff, so some are missed.",
        _on("restored", _mean),
        at_least=True,
        false_alarm=1e-3,
    ),
    Check(
        "Q entries kept",
        "Q validation leaves the right entries alone: the share kept.",
        0.9,
        "The cutoff of 0.95 drops attributes with small effects by design.",
        _on("kept", _mean),
        at_least=True,
        false_alarm=1e-6,
    ),
)


def _record(rows: pd.DataFrame) -> dict[str, float]:
    by_measure = {str(name): part.to_numpy() for name, part in rows.groupby("measure")["value"]}
    return {
        f"{name} <= .05" if name.split()[-1] == "p" else name: (
            _rejected(values) if name.split()[-1] == "p" else float(values.mean())
        )
        for name, values in by_measure.items()
    }


def _show(records: pd.DataFrame) -> Iterator[Captioned]:
    rows = [
        (condition, measure, f"{value:.3f}")
        for condition, record in zip(records["condition"], records["record"], strict=True)
        for measure, value in record.items()
    ]
    table = pd.DataFrame(rows, columns=["condition", "measure", "mean"])
    caption = "Rejection rates, errors of estimated accuracy and consistency, and Q validation."
    yield caption, table.set_index(["condition", "measure"])


GROUP = Group(
    "analyses",
    "Fit tests, DIF, accuracy and Q validation",
    "Groups of 1,000 people answer 30 items of medium quality on five attributes, or in short "
    "designs 10 items on three. In booklets a third of the answers are missing by design.",
    _CHECKS,
    by_level(("analysis", "design"), _PLAN),
    _cases,
    exhibit=Exhibit(_record, _show),
)

"""Workloads that evaluate a G-DINA fit by EM. Only DIF includes its fitting."""

from collections.abc import Callable, Iterator

import numpy as np

import cdmref
from cdmref_validation.benchmarks.cases import Case
from cdmref_validation.benchmarks.workload import Workload, of_the_fit

_CHANGES = 'sum(as.matrix(GDINA::extract(GDINA::Qval(fit$GDINA, method = "{}"), "sug.Q")) != Q)'
_DIF = 'sum(GDINA::dif(X, Q, rep_len(1:2, nrow(X)), method = "{}")$test[, "df"])'


def _changes(fit: cdmref.Fit, method: str) -> float:
    result = cdmref.validate_q(fit, method, progress=False)
    return float((result.suggested != result.original).to_numpy().sum())


# The kind of work, the call that it names, that call, and R's.
_ANALYSES: tuple[tuple[str, str, Callable[[cdmref.Fit], float], str], ...] = (
    (
        "Model fit",
        "model_fit",
        lambda fit: cdmref.model_fit(fit).m2,
        "GDINA::modelfit(fit$GDINA)$M2",
    ),
    (
        "Item fit",
        "item_fit",
        lambda fit: cdmref.item_fit(fit).pairs["observed"].max(),
        "max(GDINA::itemfit(fit$GDINA)$r$observed.r)",
    ),
    (
        "Accuracy",
        "classification_accuracy",
        lambda fit: cdmref.classification_accuracy(fit, "MAP").profile,
        "GDINA::CA(fit$GDINA)$tau",
    ),
    (
        "Q validation, PVAF",
        "validate_q by PVAF",
        lambda fit: _changes(fit, "pvaf"),
        _CHANGES.format("PVAF"),
    ),
    (
        "Q validation, Wald",
        "validate_q by Wald",
        lambda fit: _changes(fit, "wald"),
        _CHANGES.format("wald"),
    ),
)


def workloads(cases: list[Case]) -> Iterator[Workload]:
    """Each evaluation on each data set."""
    for case in cases:
        for kind, name, analyse, in_r in _ANALYSES:
            yield of_the_fit(kind, name, case, analyse, GDINA=in_r)
        yield from (_dif(case, test) for test in ("wald", "LR"))


def _dif(case: Case, test: str) -> Workload:
    """Each side has its defaults, which for cdmref are many starts and a far finer tolerance."""
    halves = np.arange(len(case.responses)) % 2

    def call() -> float:
        return float(
            cdmref.dif(case.responses, case.q, halves, test=test, progress=False)["df"].sum()
        )

    return Workload(f"DIF, {test}", f"dif by {test}", case, call, {"GDINA": _DIF.format(test)})

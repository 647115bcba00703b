"""Workloads on what a fit gives: classifications, its summary, and its stored form."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import cdmref
from cdmref_validation.benchmarks.cases import Case
from cdmref_validation.benchmarks.workload import Workload, of_the_fit

_MASTERED = 'mean(data.matrix(GDINA::personparm(fit$GDINA, "{}"))[, seq_len(ncol(Q))] + 0)'
_SUMMARY = "length(capture.output(print(fit$GDINA), summary(fit$GDINA), coef(fit$GDINA)))"
_STORED = 'path <- tempfile(); saveRDS(fit$GDINA, path); GDINA::extract(readRDS(path), "logLik")'


def workloads(cases: list[Case]) -> Iterator[Workload]:
    """GDINA keeps every person's posterior from its fit, which cdmref computes again."""
    for case in cases:
        for rule in ("EAP", "MAP", "MLE"):

            def mastered(fit: cdmref.Fit, rule: str = rule) -> float:
                return float(fit.classify(rule=rule).to_numpy().mean())

            peer = _MASTERED.format(rule)
            yield of_the_fit("Classification", f"classify by {rule}", case, mastered, GDINA=peer)
        yield of_the_fit("Classification", "mastery", case, _mastery, GDINA=_MASTERED.format("mp"))
        yield of_the_fit("Summary", "summary", case, _summary, GDINA=_SUMMARY)
        yield of_the_fit("Save and load", "save and load", case, _stored, GDINA=_STORED)
    example = Case("ecpe", cdmref.example)
    yield Workload("Example data", "example", example, lambda: float(len(cdmref.example()[0])))


def _mastery(fit: cdmref.Fit) -> float:
    return float(fit.mastery().to_numpy().mean())


def _summary(fit: cdmref.Fit) -> float:
    """Of a copy, as a fit keeps its diagnostics."""
    return float(len(replace(fit).summary().splitlines()))


def _stored(fit: cdmref.Fit) -> float:
    with tempfile.TemporaryDirectory() as folder:
        fit.save(path := Path(folder, "fit.json"))
        return cdmref.load(path).loglik

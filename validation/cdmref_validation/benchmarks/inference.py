"""Workloads that test every reduced model on a G-DINA fit by EM, which is not timed."""

from collections.abc import Iterator
from functools import partial

import cdmref
from cdmref_validation.benchmarks.cases import Case
from cdmref_validation.benchmarks.workload import Workload, of_the_fit

_REJECTED = 'sum(GDINA::modelcomp(fit$GDINA, method = "{}")$pvalues < 0.05, na.rm = TRUE)'
# The kind of work, the test, its information, and R's method. GDINA's Wald test uses "incomplete".
_TESTS = (
    ("Wald table", "wald", "incomplete", "Wald"),
    ("LR table", "lr", "auto", "LR"),
    ("Calibrated table", "calibrated", "auto", None),
)


def workloads(cases: list[Case]) -> Iterator[Workload]:
    """Each table on each data set. Both sides end with the number of models rejected."""
    for case in cases:
        for kind, test, information, method in _TESTS:
            peers = {"GDINA": _REJECTED.format(method)} if method else {}
            rejected = partial(_rejected, test=test, information=information)
            yield of_the_fit(kind, f"item_tests by {test}", case, rejected, **peers)


def _rejected(fit: cdmref.Fit, test: str, information: str) -> float:
    return float((cdmref.item_tests(fit, test, information, progress=False)["p"] < 0.05).sum())

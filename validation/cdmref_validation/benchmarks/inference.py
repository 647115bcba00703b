"""Workloads that test every reduced model on a G-DINA fit by EM, which is not timed."""

from collections.abc import Iterator
from functools import cache

import cdmref
from cdmref_validation.benchmarks.cases import Case
from cdmref_validation.benchmarks.evaluation import R_FIT
from cdmref_validation.benchmarks.workload import Workload

_REJECTED = 'sum(GDINA::modelcomp(fit, method = "{}")$pvalues < 0.05, na.rm = TRUE)'
# The kind of work, the test, its information, and R's method. GDINA's Wald test uses "incomplete".
_TESTS = (
    ("Wald table", "wald", "incomplete", "Wald"),
    ("LR table", "lr", "auto", "LR"),
    ("Calibrated table", "calibrated", "auto", None),
)


def workloads(cases: list[Case]) -> Iterator[Workload]:
    """Each table on each data set. Both sides end with the number of models rejected."""
    for case in cases:
        yield from _of_one_fit(case)


def _of_one_fit(case: Case) -> Iterator[Workload]:
    @cache
    def fit() -> cdmref.Fit:
        return cdmref.fit(case.responses, case.q, method="EM", starts=1, progress=False)

    for kind, test, information, method in _TESTS:

        def call(test: str = test, information: str = information) -> float:
            table = cdmref.item_tests(fit(), test, information, progress=False)
            return float((table["p"] < 0.05).sum())

        peers = {"GDINA": _REJECTED.format(method)} if method else {}
        yield Workload(kind, f"item_tests by {test}", case, call, peers, R_FIT)

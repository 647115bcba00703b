"""Workloads that set cdmref beside itself: on one thread, on ten times the data, at the limit."""

import math
import os
import subprocess
import sys
from collections.abc import Iterator
from functools import cache, partial
from typing import Any
from unittest import mock

import numpy as np

import cdmref
from cdmref._engine.compiling import inlined, kernel
from cdmref._engine.lanes import LANES, Lanes, add, load, multiply, repeat, store, total
from cdmref.arrays import Floats
from cdmref.estimation.e_step import Enumerate, answers_of
from cdmref_validation.benchmarks.cases import Case, simulated
from cdmref_validation.benchmarks.workload import Workload

# Rows that fit the first-level cache, and about as many as an E-step's table has.
_ROWS_STREAMED = {"rows in the fastest cache": 128, "rows in a table's size": 2048}
_A_MILLION = """import cdmref
from cdmref_validation.benchmarks.cases import simulated
case = simulated(1_000_000)
fit = cdmref.fit(case.responses, case.q)
fit.classify(), cdmref.standard_errors(fit)
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])"""


def workloads(_: list[Case]) -> Iterator[Workload]:
    """A ratio is the baseline's time over the workload's, as for a peer."""
    people, million = simulated(100_000), simulated(1_000_000)
    attributes, long = simulated(5000, 60, 10), simulated(2000, 2000)
    for case in (
        people,
        million,
        attributes,
        simulated(700, 25, 15, "DINA"),
        simulated(20_000, 500),
    ):
        yield _on_all_threads("Threads, one start", "EM", case, method="EM", starts=1)
    for case in (simulated(5000), people, Case("fraction", partial(cdmref.example, "fraction"))):
        yield _on_all_threads(
            "Threads, a batch", "BMM from 16 starts", case, method="BMM", starts=16
        )
    pairs = {
        "people": [(simulated(10_000), people), (people, million)],
        "items": [
            (simulated(10_000), simulated(10_000, 300)),
            (simulated(5000, 70), simulated(5000, 700)),
            (simulated(3000, 100), simulated(3000, 1000)),
            (simulated(2000, 200), long),
        ],
    }
    for what, case_pairs in pairs.items():
        for small, large in case_pairs:
            baselines = {f"ten times the {what}": partial(_update, large)}
            yield Workload(
                "One update", "one update", small, partial(_update, small), baselines=baselines
            )
    for case in (people, attributes, long):
        baselines = {name: partial(_limit, case, rows) for name, rows in _ROWS_STREAMED.items()}
        yield Workload("E-step", "one E-step", case, partial(_estep, case), baselines=baselines)
    if sys.platform == "linux":
        yield Workload("Memory", "fit, classify and SEs; peak MB", million, _peak_megabytes)


def _on_all_threads(kind: str, name: str, case: Case, **options: Any) -> Workload:
    def call() -> float:
        return cdmref.fit(
            case.responses, case.q, model=case.model, progress=False, **options
        ).loglik

    one_thread = mock.patch.dict(os.environ, CDMREF_THREADS="1")(call)
    return Workload(kind, name, case, call, baselines={"one thread": one_thread})


@cache
def _prepared(case: Case) -> Enumerate:
    return Enumerate(case.fit.specification, case.fit.require_data())


def _estep(case: Case) -> float:
    """On one thread and as within a run, which finds out only once whether it needs logarithms."""
    return _prepared(case)(case.fit.params.tables)[1]


def _update(case: Case) -> float:
    fit = case.fit
    counts, _ = _prepared(case)(fit.params.tables)
    return float(fit.estimator.method.update(fit.specification, counts, fit.params).tables.wrong[0])


def _limit(case: Case, n_rows: int) -> float:
    """Only the arithmetic of an E-step's look-ups, on consecutive rows: the least it could cost."""
    memory = np.ones((2 * n_rows + 1) * LANES)
    aligned = memory[-memory.ctypes.data // 8 % LANES :][: 2 * n_rows * LANES]
    n_tiles = -(-len(case.fit.specification.classes.latent_groups) // LANES)
    table, sums = aligned.reshape(2, -1)
    _stream(table, sums, n_tiles * len(answers_of(case.fit.require_data()).rows) // n_rows)
    return math.nan


@kernel
def _stream(table: Floats, sums: Floats, repeats: int) -> float:
    """A look-up multiplies by a row in each of two passes, and adds to a row of the sums."""
    whole = repeat(0.0)
    for _ in range(repeats):
        for row in range(0, len(table), 4 * LANES):
            whole = add(whole, _product(table, row))
        for row in range(0, len(table), 4 * LANES):
            product = _product(table, row)
            for offset in (row, row + LANES, row + 2 * LANES, row + 3 * LANES):
                store(sums, offset, add(load(sums, offset), product))
    return total(whole)


@inlined
def _product(table: Floats, row: int) -> Lanes:
    first = multiply(load(table, row), load(table, row + LANES))
    return multiply(first, multiply(load(table, row + 2 * LANES), load(table, row + 3 * LANES)))


def _peak_megabytes() -> float:
    return int(subprocess.check_output([sys.executable, "-c", _A_MILLION])) * 1024 / 1e6

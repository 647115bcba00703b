"""Timing workloads, and summing up the ratios."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from cdmref.progress import Progress
from cdmref_validation.benchmarks import evaluation, fitting, inference, replications
from cdmref_validation.benchmarks.cases import Case
from cdmref_validation.benchmarks.rsession import RError, RSession
from cdmref_validation.benchmarks.workload import Workload

SUITES: dict[str, Callable[[list[Case]], Iterable[Workload]]] = {
    "fitting": fitting.workloads,
    "large": fitting.large_workloads,
    "inference": inference.workloads,
    "evaluation": evaluation.workloads,
    "replications": replications.workloads,
}

_MOST_REPEATS = 9
_SECONDS_TO_REPEAT = 0.5


@dataclass(frozen=True)
class Timing:
    """One workload beside one peer. A peer that was ``stopped`` needs at least its seconds."""

    kind: str
    workload: str
    data: str
    seconds: float
    value: float
    peer: str = ""
    peer_seconds: float = math.nan
    peer_value: float = math.nan
    stopped: bool = False
    note: str = ""


def measure(
    workloads: list[Workload], session: RSession | None, limit: float, progress: bool | None = None
) -> pd.DataFrame:
    """Time each workload in cdmref and then in each installed peer: a row for each pair."""
    rows: list[Timing] = []
    with Progress("Timing", len(workloads), progress) as bar:
        for workload in workloads:
            bar.advance(0, f"{workload.name} on {workload.case.name}")
            rows += _timings(workload, session, limit)
            bar.advance()
    table = pd.DataFrame(rows)
    return table.assign(ratio=table["peer_seconds"] / table["seconds"])


def summarise(timings: pd.DataFrame) -> pd.DataFrame:
    """Each kind of work against each peer: the geometric mean and the least of the ratios.

    Where a peer was stopped they are lower bounds.
    """
    compared = timings.dropna(subset="ratio").groupby(["kind", "peer"], sort=False)
    return compared.agg(
        runs=("ratio", "size"),
        stopped=("stopped", "sum"),
        mean_ratio=("ratio", lambda ratios: np.exp(np.log(ratios).mean())),
        least_ratio=("ratio", "min"),
    )


def _timings(workload: Workload, session: RSession | None, limit: float) -> Iterator[Timing]:
    def call() -> tuple[float, float]:
        began = time.perf_counter()
        value = workload.call()
        return time.perf_counter() - began, value

    call()  # may compile
    ours = workload.kind, workload.name, workload.case.name, *_median(call)
    peers = [package for package in workload.peers if session and session.has(package)]
    if session is None or not peers:
        yield Timing(*ours)
        return
    for package in peers:
        try:
            session.has(package)  # the session may be a new one
            session.load(workload.case, workload.r_setup())
            theirs = _median(partial(session.run, workload.peers[package], limit))
            yield Timing(*ours, package, *theirs)
        except TimeoutError:
            yield Timing(*ours, package, limit, stopped=True)
        except RError as error:
            yield Timing(*ours, package, note=f"failed: {error}")


def _median(run: Callable[[], tuple[float, float]]) -> tuple[float, float]:
    """The first run only warms up, unless it is so long that warming up cannot matter."""
    seconds, value = run()
    times = [seconds] if seconds > 6 * _SECONDS_TO_REPEAT else []
    while sum(times) < _SECONDS_TO_REPEAT and len(times) < _MOST_REPEATS:
        times.append(run()[0])
    return statistics.median(times), value

"""``cdmref benchmark``."""

import math
import platform
import shutil
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from cdmref.errors import InputError, choose
from cdmref.files import check_outputs, write_text
from cdmref.parallel import thread_count

if TYPE_CHECKING:
    import pandas as pd


def benchmark(
    suite: Annotated[
        list[str] | None,
        Option(help="The workloads to time; repeatable, or all. By default, fitting."),
    ] = None,
    size: Annotated[str, Option(help="The built-in data sets: small or large.")] = "small",
    only: Annotated[str, Option(help="Keep workloads whose kind or data hold this text.")] = "",
    data: Annotated[
        Path | None, Option(help="A folder of folders with responses.csv and q.csv.")
    ] = None,
    rscript: Annotated[str | None, Option(help="R's Rscript, if it is not on the PATH.")] = None,
    limit: Annotated[float, Option(min=0.1, help="Stop a peer after this many seconds.")] = 10.0,
    enough: Annotated[
        float, Option(min=1, help="Or once it has taken this many times as long.")
    ] = math.inf,
    draws: Annotated[
        int | None, Option(min=10, help="Of each peer in the sampler suite, after its warm-up.")
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the times as CSV.")] = None,
) -> None:
    """Time the same work in cdmref and in R's GDINA, CDM, variationalDCM and dina, or PyMC."""
    from cdmref.tables import Display, spreadsheet_text
    from cdmref_validation.benchmarks import cases, timing
    from cdmref_validation.benchmarks.rsession import RSession

    check_outputs([output], data.glob("**/*.csv") if data else ())
    names = timing.SUITES if suite == ["all"] else suite or ["fitting"]
    suites = [choose("suite", name, timing.SUITES) for name in names]
    found = shutil.which(rscript or "Rscript")
    if rscript and not found:
        raise InputError(f"--rscript {rscript} is not a program.")
    inputs = (
        cases.from_folder(data)
        if data
        else choose("size", size, {"small": cases.small, "large": cases.large})()
    )
    workloads = [
        workload
        for make in suites
        for workload in make(inputs)
        if only.casefold() in f"{workload.kind} {workload.case.name}".casefold()
    ]
    if not workloads:
        raise InputError(f"No workload's kind or data hold {only!r}.")
    with RSession(found) if found else nullcontext() as session:
        timings = timing.measure(workloads, session, limit, enough, draws=draws)
    if output is not None:
        write_text(output, spreadsheet_text(timings, index=False))
    ratios = timing.summarise(timings).round(1).astype(str)
    machine = f"{platform.machine()}, {thread_count()} threads, Python {platform.python_version()}"
    alone = "No R peer was found, so only cdmref was timed. See --rscript."
    typer.echo(
        Display.of(
            (f"Median times in ms ({machine})", _readable(timings)),
            ("How many times as fast cdmref is (geometric mean)", ratios if len(ratios) else alone),
        )
    )


def _readable(timings: "pd.DataFrame") -> "pd.DataFrame":
    def shown(values: "pd.Series", form: str) -> "pd.Series":
        return values.map(form.format).where(values.notna(), "")

    bound = timings["stopped"].map({True: ">", False: ""})
    table = timings[["data", "workload"]].assign(
        cdmref=shown(1000 * timings["seconds"], "{:,.1f}"),
        peer=timings["peer"],
        time=bound + shown(1000 * timings["peer_seconds"], "{:,.0f}"),
        ratio=bound + shown(timings["ratio"], "{:,.1f}"),
        ours_less_theirs=shown(timings["value"] - timings["peer_value"], "{:+.3f}"),
        value=shown(timings["value"].where(timings["peer"] == ""), "{:,.1f}"),
        note=timings["note"].str[:60],
    )
    table = table.loc[:, (table != "").any()].rename(columns={"ours_less_theirs": "value - peer's"})
    return table.set_index(["data", "workload"])

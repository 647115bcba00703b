"""``cdmref stress``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cdmref.cli.options import Seed
from cdmref.errors import InputError


def stress(
    problems: Annotated[int, Option(min=1, help="How many problems to draw.")] = 100,
    seed: Seed = 0,
    folder: Annotated[Path | None, Option(help="Keeps finished problems, to resume from.")] = None,
    workers: Annotated[int | None, Option(help="Processes. By default, one per core.")] = None,
    limit: Annotated[
        float, Option(min=0.01, help="Seconds of CPU time after which a step counts as a hang.")
    ] = 60.0,
    replay: Annotated[
        int | None, Option(min=0, metavar="NUMBER", help="Run this problem alone, with details.")
    ] = None,
) -> None:
    """Take random small problems through every analysis. Exits with 1 on a crash, hang or NaN."""
    from cdmref.simulation import WorkerError, run_replication, run_study
    from cdmref_validation.stress import running

    study = running.stress_study(problems, seed, limit)
    again = f"cdmref stress --seed {seed} --limit {limit:g} --replay"
    if replay is not None:
        if not (folder is workers is None):
            raise InputError(
                "--replay runs one problem here, so it takes no --folder or --workers."
            )
        table = running.outcomes(run_replication(study, {}, replay))
        typer.echo(f"{running.describe(table)}\n")
    else:
        try:
            table = running.outcomes(run_study(study, folder, workers))
        except WorkerError as error:
            typer.echo(f"Failed: {error}\nReplay a replication with: {again} NUMBER")
            raise typer.Exit(1) from error
    typer.echo(running.summarise(table, again))
    raise typer.Exit(1 if len(running.failures(table)) else 0)

"""``cdmref study``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cdmref.errors import InputError


def study(
    name: Annotated[
        str | None, Argument(metavar="[NAME|FILE]", help="Leave it out to list the names.")
    ] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", help="The folder of results; by default studies/NAME."),
    ] = None,
    replications: Annotated[
        int | None, Option(min=2, help="For each condition, in place of the study's own number.")
    ] = None,
    workers: Annotated[int | None, Option(help="Processes; by default one per core.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(help="For prediction: a further folder with responses.csv and q.csv; repeatable."),
    ] = None,
    stored: Annotated[
        bool,
        Option("--stored", help="Run nothing: report the full-size results that cdmref holds."),
    ] = False,
) -> None:
    """Run or resume a simulation study, built in or from a TOML file, and write its report."""
    from cdmref.tables import Display
    from cdmref_validation.studies import catalogue, folder
    from cdmref_validation.studies.reproduction import stored_tables

    if name is None:
        titles = {each.name: each.title for each in catalogue.REPRODUCTIONS}
        typer.echo(Display.of(("Studies", titles)))
        return
    if stored and not (replications is workers is scheduler is data is None):
        raise InputError("--stored runs nothing, so it takes no option but --output.")
    chosen = catalogue.built_in(name) if stored else catalogue.find(name).with_data(data or [])
    output = output or Path("studies", chosen.name)
    if stored:
        tables = stored_tables(chosen.name)
        report = folder.write_stored(output, chosen, tables)
    else:
        folder.check(output, chosen)
        tables = chosen.run(output, replications, workers, scheduler)
        report = folder.write(output, chosen, tables)
    blocks = [(chosen.title, tables["runs"].set_index("part"))]
    if "claims" in tables:
        blocks.append(("Claims", tables["claims"]["verdict"].value_counts().to_frame()))
    typer.echo(Display.of(*blocks, ("Report", str(report))))

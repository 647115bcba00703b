"""``cdmref study``."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cdmref.errors import InputError
from cdmref.files import write_text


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
    stored: Annotated[
        bool,
        Option("--stored", help="Run nothing: report the full-size results that cdmref holds."),
    ] = False,
) -> None:
    """Run or resume a simulation study, built in or from a TOML file, and write its report."""
    from cdmref.tables import Display, spreadsheet_text
    from cdmref_validation.studies import catalogue
    from cdmref_validation.studies.reproduction import stored_tables

    if name is None:
        titles = {each.name: each.title for each in catalogue.REPRODUCTIONS}
        typer.echo(Display.of(("Studies", titles)))
        return
    if stored and not (replications is workers is scheduler is None):
        raise InputError("--stored runs nothing, so it takes no option but --output.")
    chosen = catalogue.built_in(name) if stored else catalogue.find(name)
    folder = output or Path("studies", chosen.name)
    if stored:
        tables = stored_tables(chosen.name)
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot use {folder} as a folder: {error.strerror}.") from error
    else:
        tables = chosen.run(folder, replications, workers, scheduler)
        if name.casefold().endswith(".toml"):
            _spare_inputs(folder, tables)
        for table_name, table in tables.items():
            text = spreadsheet_text(table.map(_six_digits), index=False)
            write_text(folder / f"{table_name}.csv", text)
    report = folder / ("stored_report.html" if stored else "report.html")
    write_text(report, chosen.report(tables))
    blocks = [(chosen.title, tables["runs"].set_index("part"))]
    if "claims" in tables:
        blocks.append(("Claims", tables["claims"]["verdict"].value_counts().to_frame()))
    typer.echo(Display.of(*blocks, ("Report", str(report))))


def _spare_inputs(folder: Path, table_names: Iterable[str]) -> None:
    """A table with no report beside it is the user's, and may be the study's own Q-matrix."""
    for path in (folder / f"{name}.csv" for name in table_names):
        if path.exists() and not (folder / "report.html").exists():
            raise InputError(f"{path} is not from a study. Move it, and repeat the command.")


def _six_digits(cell: object) -> object:
    return float(f"{cell:.6g}") if isinstance(cell, float) else cell

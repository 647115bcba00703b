"""``cdmref analyze``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cdmref.cli.options import FitOptions, with_fit_options


@with_fit_options
def analyze(
    options: FitOptions,
    output: Annotated[
        Path, Option("--output", "-o", help="The folder for report.html and the CSV tables.")
    ] = Path("analysis"),
    people: Annotated[
        bool, Option("--people", help="Also write each person's classification.")
    ] = False,
) -> None:
    """Check Q, fit, and assess the fit, in one report. Exits with 1 if the fit did not converge."""
    from cdmref.report.analysis import folder, steps

    folder.check(output, options.inputs)
    analysis = steps.analyze(*options.sources, **options.keywords())
    report = analysis.save(output, people)
    typer.echo(f"{analysis.summary()}\n\nThe report is {report}.")
    raise typer.Exit(0 if analysis.fit.converged else 1)

"""``cdmref fit``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cdmref.cli.options import FitOptions, with_fit_options
from cdmref.errors import choose
from cdmref.files import check_outputs, write_files


@with_fit_options
def fit(
    options: FitOptions,
    as_json: Annotated[bool, Option("--json", help="Print the fit as JSON.")] = False,
    save: Annotated[Path | None, Option(help="Save the fit as JSON, for cdmref.load.")] = None,
    classify: Annotated[
        Path | None, Option(help="Write each person's profile and mastery probabilities as CSV.")
    ] = None,
    rule: Annotated[str, Option(help="The rule of --classify: EAP, MAP or MLE.")] = "EAP",
) -> None:
    """Fit a model and print its summary. Exits with 1 if the fit did not converge."""
    from cdmref.estimation.classification import RULES
    from cdmref.estimation.summary import people_table
    from cdmref.tables import spreadsheet_text

    check_outputs([save, classify], options.inputs)
    choose("rule", rule, RULES)
    result = options.fit()
    texts = {}
    if save is not None:
        texts[save] = result.to_json()
    if classify is not None:
        texts[classify] = spreadsheet_text(people_table(result, rule))
    write_files(texts)
    typer.echo(result.to_json().rstrip() if as_json else result.summary())
    raise typer.Exit(0 if result.converged else 1)

"""The commands that need the oracle. They import it only when they run."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from cdmref.cli.options import FitOptions, Seed, with_fit_options

_STEM = "cdmref-validation"


@with_fit_options
def certify(options: FitOptions) -> None:
    """Fit a model and check it with independent oracles. Exits with 1 unless every check passes."""
    from cdmref_validation import certificate

    result = certificate.certify(options.fit(), seed=options.seed)
    typer.echo(result.summary())
    raise typer.Exit(0 if result.passed else 1)


@with_fit_options
def audit(
    options: FitOptions,
    estimates: Annotated[Path, Argument(help="A CSV of item, pattern and probability.")],
    decimals: Annotated[
        int | None, Option(help="The estimates' decimals. By default, inferred.")
    ] = None,
    clip: Annotated[
        float | None, Option(help="The program's least probability. By default, inferred.")
    ] = None,
) -> None:
    """Judge another program's estimates. Exits with 1 unless they are correct."""
    from cdmref_validation import auditing

    result = auditing.audit(
        *options.sources, estimates, decimals=decimals, clip=clip, **options.keywords()
    )
    typer.echo(result.summary())
    raise typer.Exit(0 if result.passed else 1)


def _part(text: str, metavar: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Run a part")


def validate(
    level: Annotated[str, Option(help="quick or full.")] = "quick",
    estimator: Annotated[
        str | None, Option(metavar="MODULE:NAME", help="Test your own function or cdmref.Method.")
    ] = None,
    seed: Seed = 0,
    output: Annotated[
        Path | None,
        Option(help=f"The report, with JSON beside it. By default {_STEM}[-part].html."),
    ] = None,
    folder: Annotated[
        Path | None, Option(help=f"Keeps finished work, to resume from. For full: {_STEM}.")
    ] = None,
    workers: Annotated[int | None, Option(help="Processes. By default, one per core.")] = None,
    only: Annotated[list[str] | None, _part("A group of checks; repeatable.", "GROUP")] = None,
    condition: Annotated[str | None, _part("As the report writes it.", "TEXT")] = None,
    case: Annotated[str | None, _part("One case, such as a method.", "NAME")] = None,
    check: Annotated[str | None, _part("One check.", "NAME")] = None,
) -> None:
    """Run the validation suite and write its report. Exits with 1 unless every check passes."""
    from cdmref.report.page import check_page
    from cdmref_validation.suite import running, validation

    partial = only or condition or case or check
    if output is None:
        output = Path(f"{_STEM}{'-part' if partial else ''}.html")
        check_page(output, "Validation of")
    twin = validation.checked_twin(output)
    resumable = level.casefold() == "full" and not (condition or case or check)
    result = running.validate(
        level,
        only=only or (),
        condition=condition,
        case=case,
        check=check,
        estimator=estimator,
        seed=seed,
        folder=folder or (Path(_STEM) if resumable else None),
        workers=workers,
        progress=True,
    )
    result.save(output)
    typer.echo(f"{result.summary()}\n\nReport: {output} and {twin}")
    raise typer.Exit(0 if result.passed else 1)

"""The commands that need the oracle. They import it only when they run."""

import typer

from cdmref.cli.options import FitOptions, with_fit_options


@with_fit_options
def certify(options: FitOptions) -> None:
    """Fit a model and check it with independent oracles. Exits with 1 unless every check passes."""
    from cdmref_validation import certificate

    result = certificate.certify(options.fit(), seed=options.seed)
    typer.echo(result.summary())
    raise typer.Exit(0 if result.passed else 1)

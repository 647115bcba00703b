"""The ``cdmref`` command. Exit status 0 is success, 1 a failed check, 2 bad input."""

import atexit
import gc
import sys
import warnings
from importlib.metadata import distribution
from typing import Annotated

import typer

from cdmref.errors import InputError

_OBJECTS_BETWEEN_COLLECTIONS = 500_000


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cdmref {distribution('cdmref').version}")
        raise typer.Exit


def _cdmref(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fit cognitive diagnosis models, and certify the estimates."""


def build_app() -> typer.Typer:
    """Gather the commands. Entry points let in those that live above this package."""
    app = typer.Typer(
        callback=_cdmref, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    for entry in distribution("cdmref").entry_points.select(group="cdmref.commands"):
        app.command(entry.name)(entry.load())
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn bad input into a message."""
    # In a process of its own, searching the libraries for cycles would take a tenth of the time.
    if arguments is None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            build_app()(arguments, prog_name="cdmref")
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            sys.exit(2)

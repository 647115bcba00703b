"""The ``cdmref`` command, and the meaning of its exit status."""

import atexit
import gc
import os
import sys
import traceback
import warnings
from importlib.metadata import distribution
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from cdmref.cli.streams import forgiving_streams
from cdmref.errors import InputError

_OBJECTS_BETWEEN_COLLECTIONS = 500_000
# 0 is success, and 1 only ever a failed check or a fit that did not converge.
_REFUSED, _CRASHED, _PIPE_CLOSED = 2, 3, 141


class _Commands(TyperGroup):
    def invoke(self, context: Any) -> Any:
        try:
            return super().invoke(context)
        except (EOFError, BrokenPipeError) as error:  # Typer would exit with 1
            raise RuntimeError(repr(error)) from error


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
        cls=_Commands,
        callback=_cdmref,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for entry in distribution("cdmref").entry_points.select(group="cdmref.commands"):
        app.command(entry.name)(entry.load())
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run a command, and turn whatever goes wrong into a message."""
    # In a process of its own, searching the libraries for cycles would take a tenth of the time.
    if arguments is None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    with forgiving_streams(sys.stdout, sys.stderr) as failures:
        status = _run(arguments)
        if failures and isinstance(failures[0], BrokenPipeError):
            status = _PIPE_CLOSED
        elif failures:
            typer.echo(f"Error: Cannot write the output: {failures[0].strerror}.", err=True)
            status = _REFUSED
    sys.exit(status)


def _run(arguments: list[str] | None) -> str | int | None:
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: typer.echo(f"Warning: {message}", err=True)
        try:
            return build_app()(arguments, prog_name="cdmref")
        except SystemExit as ending:
            return ending.code
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            return _REFUSED
        except Exception as error:
            if os.environ.get("CDMREF_TRACEBACK"):
                traceback.print_exc()
            typer.echo(
                f"Error: cdmref stopped unexpectedly. {type(error).__name__}: {error}\n"
                "To see where, set CDMREF_TRACEBACK=1 and repeat the command.",
                err=True,
            )
            return _CRASHED

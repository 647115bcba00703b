"""``cdmref simulate``."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cdmref.cli.options import Model, QFile, ReadQ, Seed, model_names, with_reading
from cdmref.errors import InputError
from cdmref.files import check_outputs, write_files

_Rate = Annotated[str, Option(metavar="P|LOW,HIGH", help="A number, or a range for each item.")]


def simulate(
    q: QFile,
    n: Annotated[int, Option("--n", "-n", help="The number of people.")] = 1000,
    model: Model = "GDINA",
    guess: _Rate = "0.2",
    slip: _Rate = "0.2",
    distribution: Annotated[str, Option(help="uniform, higher-order or mvnormal.")] = "uniform",
    effects: Annotated[str | None, Option(help="equal or random.")] = None,
    seed: Seed = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the responses here, not to the screen.")
    ] = None,
    profiles: Annotated[Path | None, Option(help="Write the true profiles as CSV.")] = None,
    parameters: Annotated[Path | None, Option(help="Write the true parameters as CSV.")] = None,
    read_q: ReadQ = None,
) -> None:
    """Simulate responses to a Q-matrix, as CSV."""
    from cdmref.model.drawing import simulate as draw
    from cdmref.tables import spreadsheet_text

    check_outputs([output, profiles, parameters], [q])
    rates = _rate("--guess", guess), _rate("--slip", slip)
    data = draw(
        with_reading(q, read_q), n, model_names(model), *rates, distribution, seed, effects=effects
    )
    tables = (
        (profiles, data.profiles),
        (parameters, data.parameters.to_frame()),
        (output, data.responses),
    )
    write_files({path: spreadsheet_text(table, index=False) for path, table in tables if path})
    if output is None:  # as bytes, since data are UTF-8 whatever the terminal's encoding
        typer.echo(spreadsheet_text(data.responses, index=False).encode(), nl=False)


def _rate(option: str, text: str) -> tuple[float, float]:
    low, _, high = text.partition(",")
    try:
        return float(low), float(high or low)
    except ValueError as error:
        raise InputError(f"{option} takes a number or LOW,HIGH, not {text!r}.") from error

"""``cdmref simulate``."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from cdmref.cli.options import (
    Levels,
    MaxScore,
    Misconceptions,
    Model,
    QFile,
    ReadQ,
    Seed,
    declarations,
    model_names,
    with_reading,
)
from cdmref.errors import InputError
from cdmref.files import check_outputs, write_files

_Rate = Annotated[
    str | None,
    Option(metavar="P|LOW,HIGH", help="A number (by default 0.2), or a range for each item."),
]


def simulate(
    q: QFile,
    n: Annotated[int, Option("--n", "-n", help="The number of people.")] = 1000,
    model: Model = None,
    guess: _Rate = None,
    slip: _Rate = None,
    distribution: Annotated[
        str | None, Option(help="uniform (the default), higher-order or mvnormal.")
    ] = None,
    effects: Annotated[str | None, Option(help="equal or random.")] = None,
    truth: Annotated[
        Path | None,
        Option(
            help="In place of those four, a table as --parameters writes it, or a saved fit. If it "
            "holds only items, give --distribution too."
        ),
    ] = None,
    seed: Seed = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write the responses here, not to the screen.")
    ] = None,
    profiles: Annotated[Path | None, Option(help="Write the true profiles as CSV.")] = None,
    parameters: Annotated[Path | None, Option(help="Write the true parameters as CSV.")] = None,
    max_score: MaxScore = None,
    levels: Levels = None,
    misconceptions: Misconceptions = None,
    key: Annotated[
        str | None,
        Option(
            metavar="ANSWERS|FILE|COLUMN",
            help="The right options of nominal items, where Q does not tell them.",
            rich_help_panel="Data",
        ),
    ] = None,
    read_q: ReadQ = None,
) -> None:
    """Simulate responses to a Q-matrix, as CSV."""
    from cdmref.data import qmatrix
    from cdmref.estimation.given import parameters_for
    from cdmref.estimation.written import OptionReader
    from cdmref.model.assigning import assign_models
    from cdmref.model.drawing import simulate as draw
    from cdmref.tables import spreadsheet_text

    reader = OptionReader()
    models = reader.read({"model": model_names(model)})["model"]
    given = None if truth is None else reader.probabilities(truth, "true values")
    key_file = [Path(key)] if key and os.path.isfile(key) else []  # noqa: PTH113
    check_outputs([output, profiles, parameters], [q, *key_file, *reader.files])
    rates = _rate("--guess", guess), _rate("--slip", slip)
    declared = declarations(max_score, levels, misconceptions)
    source = qmatrix.QMatrix(with_reading(q, read_q), key=key, **declared)
    checked_q, _ = assign_models(models, qmatrix.read_q(source))
    true = None if given is None else parameters_for(checked_q, given)
    data = draw(checked_q, n, models, *rates, distribution, seed, effects=effects, parameters=true)
    tables = (
        (profiles, data.profiles),
        (parameters, data.parameters.to_frame()),
        (output, data.responses),
    )
    write_files({path: spreadsheet_text(table, index=False) for path, table in tables if path})
    if output is None:  # as bytes, since data are UTF-8 whatever the terminal's encoding
        typer.echo(spreadsheet_text(data.responses, index=False).encode(), nl=False)


def _rate(option: str, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    low, _, high = text.partition(",")
    try:
        return float(low), float(high or low)
    except ValueError as error:
        raise InputError(f"{option} takes a number or LOW,HIGH, not {text!r}.") from error

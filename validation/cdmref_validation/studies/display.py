"""Summary tables as the reports show them. They come flat, with ``mean`` and ``mcse`` columns."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cdmref.report.plots.style import MUTED, legend_below, look, new_figure, side_by_side, styled

_BAR = 2  # standard errors on either side
_PANEL_WIDTH, _PANEL_HEIGHT = 2.3, 1.9
_PREFIXES = {"n": "N = ", "items": "J = ", "required_attributes": "K* = "}
_SUFFIXES = {"quality": " quality"}


def grid(
    table: pd.DataFrame, rows: Sequence[str], columns: Sequence[str], digits: int = 3
) -> pd.DataFrame:
    """Lay cells out as "mean ± mcse (published)", with a star on any that is not ``within``."""

    def cell(row: pd.Series) -> str:
        text = f"{row['mean']:.{digits}f}"
        if pd.notna(row.get("mcse")):
            text += f" ± {row['mcse']:.{digits}f}"
        if pd.notna(row.get("published")):
            text += f" ({row['published']:.{digits}f})" + ("" if row.get("within", True) else " *")
        return text

    cells = pd.Series(
        table.apply(cell, axis="columns").to_numpy(), _labels(table, [*rows, *columns])
    )
    order = _labels(table, rows).unique()
    wide = cells.unstack(list(range(len(rows), cells.index.nlevels)))
    return wide.reindex(index=order, columns=_labels(table, columns).unique())


def _labels(table: pd.DataFrame, names: Sequence[str]) -> pd.Index:
    labels = table.set_index(list(names)).index
    return labels.set_names([name.replace("_", " ") for name in names])


@styled
def panels(
    table: pd.DataFrame,
    title: str,
    series: str,
    rows: Sequence[str],
    columns: Sequence[str],
    across: str = "n",
    line: float | None = None,
) -> Figure:
    """Small multiples with a line for each ``series``. Published values are hollow markers."""
    row_levels, column_levels = (
        list(dict.fromkeys(map(tuple, table[list(names)].to_numpy(object))))
        for names in (rows, columns)
    )
    names, ticks = table[series].unique().tolist(), table[across].unique().tolist()
    size = 0.9 + _PANEL_HEIGHT * len(row_levels), max(0.5 + _PANEL_WIDTH * len(column_levels), 6.5)
    figure = new_figure(title, *size)
    every = figure.subplots(
        len(row_levels), len(column_levels), sharex=True, sharey="row", squeeze=False
    )
    handles = {}
    for (row, column), axes in np.ndenumerate(every):
        levels = dict(zip([*rows, *columns], row_levels[row] + column_levels[column], strict=True))
        for number, (name, shift) in enumerate(
            zip(names, side_by_side(len(names), 0.3), strict=True)
        ):
            points, style = select(table, **levels, **{series: name}), look(number)
            places = points[across].map(ticks.index).to_numpy(float) + shift
            handles[name] = axes.errorbar(
                places, points["mean"], _BAR * points["mcse"],
                color=style.colour, marker=style.marker,
                linestyle=style.dash, markersize=3.5, linewidth=1,
            )  # fmt: skip
            if "published" in points and points["published"].notna().any():
                hollow = {"markerfacecolor": "none", "markersize": 7, "linestyle": "none"}
                axes.plot(
                    places, points["published"], color=style.colour, marker=style.marker, **hollow
                )
        if line is not None:
            axes.axhline(line, color=MUTED, linewidth=0.6)
        axes.set_title(", ".join(_named(*each) for each in levels.items()), fontsize=8)
        axes.set_xticks(range(len(ticks)), map(str, ticks))
        axes.grid(axis="y")
    for axes in every[-1]:
        axes.set_xlabel("N" if across == "n" else across.replace("_", " "))
    legend_below(figure, list(handles.values()), names)
    return figure


def select(table: pd.DataFrame, **levels: object) -> pd.DataFrame:
    """The rows whose columns have these values."""
    return table[table[list(levels)].eq(pd.Series(levels, dtype=object)).all(axis="columns")]


def _named(factor: str, level: object) -> str:
    return f"{_PREFIXES.get(factor, '')}{level}{_SUFFIXES.get(factor, '')}"

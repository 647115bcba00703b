"""Estimates over a posterior, and a check's values against its limit."""

import math
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from cdmref.report.plots.style import (
    INK,
    MUTED,
    label_rows,
    legend_below,
    look,
    new_figure,
    short,
    side_by_side,
    styled,
)
from cdmref_validation.checks import FAIL, INCONCLUSIVE, PASS, number

_WIDE = 10.5
_PER_PANEL = 42
_BANDS = (("lower", "upper", "#d9dee3"), ("lower_quartile", "upper_quartile", "#aab4be"))
_MARKS = {PASS: ("#005a8d", "o"), FAIL: ("#c1121f", "X"), INCONCLUSIVE: ("#b77900", "s")}
_MOST_ROWS = 8
# Limits below this are judged by order of magnitude, and drawn so.
_SMALL_LIMIT = 0.005
_SMALLEST_SHOWN = 1e-17


@styled
def estimates_over_posterior(table: pd.DataFrame, title: str) -> Figure:
    """Draw a ``Comparison.table``."""
    labels = table.droplevel("fit").index.unique()  # a hierarchy leaves some out of its fit
    fits = {
        name: rows.droplevel("fit").reindex(labels)
        for name, rows in table.groupby(level="fit", sort=False)
    }
    count = len(labels)
    parts = np.array_split(np.arange(count), math.ceil(count / _PER_PANEL))
    heights = [2.5] * len(parts) + [0.3 + 0.22 * len(fits)]
    figure = new_figure(title, sum(heights) + 0.55 * len(heights) + 0.6, _WIDE)
    *panels, below = figure.subplots(len(heights), height_ratios=heights)
    for axes, part in zip(panels, parts, strict=True):
        _draw_panel(axes, [rows.iloc[part] for rows in fits.values()])
    markers = []
    for series, rows in enumerate(fits.values()):
        style: dict[str, Any] = {
            "color": look(series).colour,
            "marker": look(series).marker,
            "linestyle": "",
        }
        below.plot(rows["gap"], series + _jitter(count), markersize=3, alpha=0.6, **style)
        markers.append(Line2D([], [], markersize=5, **style))
    label_rows(below, list(fits))
    below.axvline(0, color=MUTED, linewidth=0.8)
    below.set_xlabel("(estimate - posterior mean) / posterior SD, for every parameter")
    bands = [Patch(color=colour) for *_, colour in _BANDS]
    legend_below(figure, [*markers, *bands], [*fits, "posterior 95%", "posterior 50%"])
    return figure


def _draw_panel(axes: Axes, fits: list[pd.DataFrame]) -> None:
    places = np.arange(len(fits[0]))
    offsets = side_by_side(len(fits))
    for series, rows in enumerate(fits):
        across = places + offsets[series]
        # Steps with gaps between them: one artist for a whole row of boxes.
        edges = np.column_stack([across, across, across]) + np.array([-0.4, 0.4, 0.4]) / len(fits)
        inside = np.tile([True, True, False], len(places))
        for lower, upper, colour in _BANDS:
            low, high = (np.repeat(rows[end].to_numpy(), 3) for end in (lower, upper))
            axes.fill_between(edges.ravel(), low, high, where=inside, color=colour, linewidth=0.3)
        style = look(series)
        axes.plot(
            across, rows["estimate"], style.marker, color=style.colour, markersize=3, clip_on=False
        )
    items = fits[0].index.get_level_values("item")
    for place in np.flatnonzero(items[1:] != items[:-1]):
        axes.axvline(place + 0.5, color=MUTED, linewidth=0.3)
    names = [
        " ".join([*(short(label, 8) for label in group), short(item, 14) or "class", pattern])
        for *group, item, pattern in fits[0].index
    ]
    axes.set_xticks(places, names, rotation=90, fontsize=7)
    axes.set(xlim=(-0.5, len(places) - 0.5), ylim=(0, 1), ylabel="probability")
    axes.tick_params(axis="x", length=0)


@styled
def values_against_limit(results: pd.DataFrame) -> Figure:
    """Draw one check's results: a row for each ``case``, or one for all if there are many."""
    many = results["case"].nunique() > _MOST_ROWS
    rows, names = pd.factorize(pd.Series("all cases", results.index) if many else results["case"])
    logarithmic = 0 < results["limit"].max() < _SMALL_LIMIT
    values, limits = results["value"].to_numpy(), results["limit"].to_numpy()
    if logarithmic:
        values, limits = np.log10(np.maximum(values, _SMALLEST_SHOWN)), np.log10(limits)
    height = 0.5 + 0.17 * max(len(names), 2)
    figure = new_figure("", height, 5.2)
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.17, 0.42 / height, 0.79, 1 - 0.48 / height))
    for verdict, (colour, marker) in _MARKS.items():
        marked = (results["verdict"] == verdict).to_numpy()
        heights = (rows + _jitter(len(rows)))[marked]
        size, alpha = (3, 0.5) if verdict == PASS else (6, 1.0)
        axes.plot(values[marked], heights, marker, color=colour, markersize=size, alpha=alpha)
    marks = pd.DataFrame({"limit": limits, "row": rows}).drop_duplicates()
    axes.vlines(marks["limit"], marks["row"] - 0.5, marks["row"] + 0.5, color=INK, linewidth=1.5)
    label_rows(axes, [short(name, 12) for name in names])
    if logarithmic:
        axes.locator_params(axis="x", integer=True, nbins=7)
        axes.xaxis.set_major_formatter(lambda power, _: number(10.0**power))
    note = f"; zero is drawn at {_SMALLEST_SHOWN:g}" if logarithmic else ""
    axes.set_xlabel(f"the bar is the limit{note}", color=MUTED, fontsize=8)
    return figure


def _jitter(count: int) -> np.ndarray:
    """Offsets that spread evenly over a row, by the golden ratio."""
    return 0.5 * ((0.5 + np.arange(count) * (math.sqrt(5) - 1) / 2) % 1 - 0.5)

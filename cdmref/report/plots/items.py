"""Item probabilities with their intervals."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cdmref.errors import InputError, listing
from cdmref.estimation.result import Fit
from cdmref.estimation.summary import group_title
from cdmref.inference.intervals import standard_errors
from cdmref.report.plots import chains, style

_ROWS_IN_COLUMN = 28  # a further column starts beyond this, while there is room for one
_MOST_COLUMNS = 4
_MOST_ROWS = 1200
_COLUMN_WIDTH, _ROW_HEIGHT = 2.6, 0.145
_HEADING_ROWS = 1.3
_HEADING_LETTERS = 36


@style.styled
def item_probabilities(
    fit: Fit, items: Sequence[str] | None = None, intervals: bool | pd.DataFrame = True
) -> Figure:
    """Plot each item's probability of a right answer for every pattern of its attributes.

    Parameters
    ----------
    fit
        The fitted model. Items that differ between groups get a marker for each.
    items
        The items to show; by default all.
    intervals
        ``True`` for the 95% intervals of :func:`cdmref.standard_errors`, ``False`` for none, or a
        table like its result, with ``lower`` and ``upper``. A point fit that was loaded without
        its responses has none. An estimate without one has a hollow marker, and an item that
        nobody answered has no marker. A fixed probability is a bar.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"))
    >>> len(item_probabilities(fit).axes)
    4
    """
    q = fit.specification.q.to_frame().loc[choose_items(fit.specification.q.items, items)]
    n_patterns = pd.Series(np.diff(fit.specification.patterns.first), fit.specification.q.items)
    heights = n_patterns[q.index].to_numpy() + _HEADING_ROWS
    if heights.sum() > _MOST_ROWS:
        raise InputError(
            f"These items need {heights.sum():,.0f} rows, and the limit for one figure is "
            f"{_MOST_ROWS:,}. Choose some by items=."
        )
    table = _estimates(fit, intervals)
    table = table[table["item"].isin(q.index)]
    by_item = dict(list(table.groupby("item", sort=False)))
    n_columns = min(math.ceil(heights.sum() / _ROWS_IN_COLUMN), _MOST_COLUMNS)
    middles = (heights.cumsum() - heights / 2) / heights.sum()
    columns = np.unique((middles * n_columns).astype(int), return_inverse=True)[1]
    n_columns, n_rows = int(columns.max()) + 1, np.bincount(columns, heights).max()
    groups = [group_title(fit, label) for label in fit.groups or () if fit.free_items]
    figure = style.new_figure(
        "Probability of a right answer, by mastery of the item's attributes",
        1.3 + n_rows * _ROW_HEIGHT * max(1, 0.8 * len(groups)),
        max(style.WIDTH, n_columns * _COLUMN_WIDTH),
    )
    for column, axes in enumerate(figure.subplots(1, n_columns, squeeze=False)[0]):
        rows = _lay_out(axes, q[columns == column], by_item, n_rows)
        _draw(axes, rows, len(groups))
    _explain(figure, table, groups)
    return figure


def choose_items(known: Sequence[str], items: Sequence[str] | None) -> list[str]:
    """Check a plot's ``items`` option; ``None`` stands for all."""
    names = known if items is None else [items] if isinstance(items, str) else map(str, items)
    chosen = list(dict.fromkeys(names))
    if unknown := [name for name in chosen if name not in known]:
        raise InputError(f"The fit has no item {listing(unknown)}. It has {listing(known)}.")
    if not chosen:
        raise InputError("items is empty; name at least one item.")
    return chosen


def _estimates(fit: Fit, intervals: bool | pd.DataFrame) -> pd.DataFrame:
    """A row for each marker. ``series`` is 0 for a shared item, and else its group from 1."""
    calibrated = fit.coverage.calibrated[:, fit.specification.patterns.item].ravel()
    table = fit.item_probabilities.where(calibrated).to_frame("estimate")
    model = fit.specification
    table["fixed"] = ~model.by_pattern(model.measurement.is_estimated).ravel()
    if intervals is True and fit.data is not None:
        intervals = standard_errors(fit)
    elif intervals is True and fit.posterior is not None:
        limits = chains.central(fit.posterior.right)[:, model.latent_of_pattern.ravel()]
        table["lower"], table["upper"] = np.where(calibrated, limits, np.nan)
    if isinstance(intervals, pd.DataFrame):
        if not {"lower", "upper"} <= set(intervals) or intervals.index.names != table.index.names:
            raise InputError("intervals needs lower and upper, indexed like item_probabilities.")
        table[["lower", "upper"]] = intervals[["lower", "upper"]].reindex(table.index)
    table = table.reset_index().assign(series=0)
    if fit.groups is None:
        return table
    free = table["item"].isin(fit.free_items)
    group = pd.Index(fit.groups).get_indexer(pd.Index(table["group"]))
    return table.assign(series=(group + 1) * free)[free | (group == 0)]


def _lay_out(
    axes: Axes, q: pd.DataFrame, by_item: dict[Any, pd.DataFrame], n_rows: float
) -> pd.DataFrame:
    """Write a column's headings and patterns, and give each estimate its row."""
    ticks: dict[float, str] = {}
    placed, top = [], 0.0
    for item, required in q.iterrows():
        rows, patterns = pd.factorize(by_item[item]["pattern"])
        placed.append(by_item[item].assign(row=top + _HEADING_ROWS + rows))
        ticks |= {top + _HEADING_ROWS + row: pattern for row, pattern in enumerate(patterns)}
        axes.axhspan(top - 0.35, top + 0.7, color="#ededed", linewidth=0, zorder=2)
        heading = _heading(str(item), q.columns[required.to_numpy(bool)].tolist())
        axes.text(-0.03, top + 0.22, heading, va="center", fontsize=7.5, in_layout=False)
        top += _HEADING_ROWS + len(patterns)
    axes.set_yticks(list(ticks), list(ticks.values()), fontsize=7)
    axes.set_xticks([0, 0.25, 0.5, 0.75, 1], ["0", ".25", ".5", ".75", "1"])
    axes.set(xlim=(-0.05, 1.05), ylim=(n_rows - 0.3, -0.35))
    axes.tick_params(length=0, labeltop=n_rows > _ROWS_IN_COLUMN)
    axes.spines[["left", "bottom"]].set_visible(False)
    axes.grid(axis="x")
    return pd.concat(placed)


def _heading(item: str, attributes: list[str]) -> str:
    """The item, and its attributes in the order of the pattern's digits."""
    name = style.short(item, _HEADING_LETTERS // 2)
    room = _HEADING_LETTERS - len(name) - 2 * len(attributes)
    longest = max(map(len, attributes))
    while longest > 4 and sum(min(len(each), longest) for each in attributes) > room:
        longest -= 1
    return f"{name}: {', '.join(style.short(each, longest) for each in attributes)}"


def _draw(axes: Axes, table: pd.DataFrame, n_groups: int) -> None:
    offsets = [0, *style.side_by_side(max(n_groups, 1), room=0.65)]
    for series in table["series"].unique():
        shown, look = table[table["series"] == series], style.look(series)
        if shown["fixed"].any():
            fixed, shown = shown[shown["fixed"]], shown[~shown["fixed"]]
            rows = fixed["row"] + offsets[series]
            axes.scatter(
                fixed["estimate"], rows, 36, look.colour, marker="|", linewidths=2, zorder=3
            )
        if shown.empty:
            continue
        rows = shown["row"] + offsets[series]
        if "lower" in shown:
            axes.hlines(rows, shown["lower"], shown["upper"], color=look.colour, linewidth=1.2)
        fills = np.where(_lacks_interval(shown), "#ffffff", look.colour)
        axes.scatter(
            shown["estimate"], rows, 13, fills, marker=look.marker, edgecolors=look.colour, zorder=3
        )


def _lacks_interval(table: pd.DataFrame) -> np.ndarray:
    return table.filter(["lower", "upper"]).isna().to_numpy(bool).any(axis=1)


def _explain(figure: Figure, table: pd.DataFrame, groups: Sequence[str]) -> None:
    def key(series: int, line: bool, fill: str | None = None) -> Line2D:
        look, dash = style.look(series), "-" if line else ""
        return Line2D([], [], c=look.colour, marker=look.marker, ms=4, mfc=fill, ls=dash, lw=1.2)

    has_intervals = "lower" in table
    names = ["All groups" if groups else "Estimate and interval", *groups]
    estimated = table[~table["fixed"]]
    shown = (
        sorted((table if groups else estimated)["series"].unique())
        if groups or has_intervals
        else []
    )
    entries = [(key(series, has_intervals), names[series]) for series in shown]
    if _lacks_interval(estimated).any():
        entries.append((key(0, False, "white"), "No valid interval"))
    if len(estimated) < len(table):
        bar = Line2D([], [], c=style.look(0).colour, marker="|", mew=2, ls="")
        entries.append((bar, "Fixed"))
    if entries:
        style.legend_below(figure, *zip(*entries, strict=True))

"""Mesa plots: how much of an item's variance each q-vector accounts for."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cdmref.errors import InputError
from cdmref.estimation.result import Fit
from cdmref.evaluation.q_validation import QValidation, validate_q
from cdmref.report.plots import style
from cdmref.report.plots.item_rows import choose_items

_COLUMNS, _MOST_ITEMS = 4, 120
_PANEL_WIDTH, _PANEL_HEIGHT, _DIGIT = 2.1, 1.55, 0.07
_CROWDED = 12  # q-vectors in a panel
_MARKS = {"original": ("s", 1, "In the Q-matrix"), "suggested": ("D", 2, "Suggested")}


@style.styled
def mesa(fit: Fit | QValidation, items: Sequence[str] | None = None) -> Figure:
    """Plot, for each item, the PVAF of its best q-vector of each length.

    The right q-vector lies where the climb ends and the plateau begins (de la Torre and Ma, 2016).

    Parameters
    ----------
    fit
        A fit, which is validated by PVAF, or any result of :func:`cdmref.validate_q`.
    items
        The items to show; by default those with a suggested change, or all if there is none.

    Examples
    --------
    >>> import cdmref
    >>> len(mesa(cdmref.fit(*cdmref.example("ecpe")), ["E9", "E13"]).axes)
    2
    """
    result = fit if isinstance(fit, QValidation) else validate_q(fit, "pvaf")
    if items is None:
        items = result.changes.index.tolist() or None
    names = choose_items(result.items.index.tolist(), items)
    if len(names) > _MOST_ITEMS:
        raise InputError(f"One figure shows 1 to {_MOST_ITEMS} items; choose some by items=.")
    n_columns = min(len(names), _COLUMNS)
    n_rows, attributes = math.ceil(len(names) / n_columns), result.original.columns
    figure = style.new_figure(
        "Variance accounted for, by q-vector",
        1.0 + n_rows * (_PANEL_HEIGHT + _DIGIT * len(attributes)),
        max(style.WIDTH, n_columns * _PANEL_WIDTH),
    )
    for place, name in enumerate(names):
        axes = figure.add_subplot(n_rows, n_columns, place + 1)
        _draw(axes, result, name)
        axes.set_ylabel("" if place % n_columns else "PVAF")
    first = style.look(0)
    keys = [Line2D([], [], c=first.colour, marker="o", ms=3), Line2D([], [], c=style.MUTED, ls=":")]
    keys += [Line2D([], [], ls="", **_mark(role)) for role in _MARKS]
    labels = ["Best of each length", f"Cutoff {result.cutoff:g}", *(m[2] for m in _MARKS.values())]
    style.legend_below(figure, keys, labels)
    return figure


def _mark(role: str) -> dict:
    marker, series, _ = _MARKS[role]
    colour = style.look(series).colour
    return {"marker": marker, "ms": 8, "mfc": "none", "mec": colour, "mew": 1.5}


def _draw(axes: Axes, result: QValidation, item: str) -> None:
    size, place = len(result.pvaf) // len(result.items), result.items.index.tolist().index(item)
    pvaf = result.pvaf.iloc[place * size :][:size].droplevel("item").dropna()
    row = result.items.loc[item]
    axes.set_title(style.short(item, 22))
    axes.set_ylim(-0.04, 1.08)
    if pvaf.empty:
        reason = "not judged" if result.note else "does not vary"
        axes.text(0.5, 0.5, reason, ha="center", color=style.MUTED)
        axes.set_xticks([])
        return
    pvaf = pd.concat([pd.Series({"0" * len(row["original"]): 0.0}), pvaf])  # the foot of the mesa
    best = pvaf.groupby(pvaf.index.str.count("[1-9]")).idxmax().tolist()
    shown = pvaf[pvaf.index.isin([*best, row["original"], row["suggested"]])]
    shown = shown.sort_values(kind="stable")
    places = pd.Series(np.arange(len(shown)), shown.index)
    axes.axhline(result.cutoff, color=style.MUTED, linestyle=":", linewidth=1)
    axes.plot(places[best], shown[best], color=style.look(0).colour, marker="o", markersize=3)
    for role in _MARKS if row["original"] != row["suggested"] else ["original"]:
        axes.plot(places[row[role]], shown[row[role]], **_mark(role))
    axes.set_xticks(places, shown.index, rotation=90 * (len(shown) * len(best) > 25))
    if len(shown) > _CROWDED:
        axes.tick_params(axis="x", labelsize=6)
    axes.set_xlim(-0.5, len(shown) - 0.5)
    axes.grid(axis="y")

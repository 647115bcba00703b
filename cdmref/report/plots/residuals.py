"""Which pairs of items go together more, or less, than the model expects."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D

from cdmref.errors import InputError, choose
from cdmref.estimation.result import Fit
from cdmref.evaluation.item_fit import ItemFit, item_fit
from cdmref.report.plots import style

# Each statistic's prefix among the columns of ItemFit.pairs, and its description.
_STATISTICS = {"correlation": ("", "correlations"), "log-odds": ("log_odds_", "log odds ratios")}
_LEVEL = 0.05
_DARKEST = 5.0  # one scale for every fit, so that pictures can be compared
_CELL, _LARGEST_SIDE = 0.17, 9.5
_POINTS_PER_INCH = 72
_MOST_LABELS = 120
_MARKS = {
    "+": f"Above expectation, adjusted p < {_LEVEL}",
    "_": f"Below expectation, adjusted p < {_LEVEL}",
    ".": "Cannot be tested",
}


@style.styled
def residuals(fit: Fit | ItemFit, statistic: str = "correlation") -> Figure:
    """Plot a heat map of the standardised residuals of all pairs of items.

    Darker is larger. A pair that misfits after adjustment carries its residual's sign.

    Parameters
    ----------
    fit
        A fit, or the result of :func:`cdmref.item_fit`. Each group of people gets a panel.
    statistic
        ``"correlation"`` or ``"log-odds"``.

    Examples
    --------
    >>> import cdmref
    >>> residuals(cdmref.fit(*cdmref.example("ecpe"))).get_suptitle()
    'Residual correlations between items'
    """
    prefix, description = choose("statistic", statistic, _STATISTICS)
    result = fit if isinstance(fit, ItemFit) else item_fit(fit)
    items = result.items.index.unique("item")
    if len(items) < 2:
        raise InputError("A test of one item has no pairs of items to plot.")
    pairs = result.pairs.reset_index()
    pairs = pairs.assign(
        row=items.get_indexer(pd.Index(pairs["other"])) - 1,
        column=items.get_indexer(pd.Index(pairs["item"])),
        z=pairs[f"{prefix}z"],
        misfits=pairs[f"{prefix}adjusted_p"] < _LEVEL,
    )
    panels = list(pairs.groupby("group", sort=False)) if "group" in pairs else [(None, pairs)]
    side = float(np.clip(_CELL * len(items), style.WIDTH / 2, _LARGEST_SIDE))
    margin = 0.4 + 0.06 * max(len(style.short(name)) for name in items)
    figure = style.new_figure(
        f"Residual {description} between items",
        0.6 + (side + margin) * len(panels),
        max(style.WIDTH, side + margin + 0.6),
    )
    cell_points = _POINTS_PER_INCH * side / len(items)
    all_axes = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, (group, own) in zip(all_axes, panels, strict=True):
        image = _triangle(axes, own, items, cell_points)
        axes.set_title("" if group is None else style.short(group))
    figure.colorbar(
        image,
        ax=all_axes,
        label="Size of z",
        extend="max",
        shrink=0.5 / len(panels),
        aspect=30,
        pad=0.01,
    )
    if marks := [mark for mark, chosen in _marked(pairs).items() if chosen.any()]:
        keys = [Line2D([], [], color=style.INK, marker=mark, linestyle="") for mark in marks]
        style.legend_below(figure, keys, [_MARKS[mark] for mark in marks])
    return figure


def _marked(pairs: pd.DataFrame) -> dict[str, pd.Series]:
    misfits, z = pairs["misfits"], pairs["z"]
    return {"+": misfits & (z > 0), "_": misfits & (z < 0), ".": z.isna()}


def _triangle(axes: Axes, pairs: pd.DataFrame, items: pd.Index, cell_points: float) -> AxesImage:
    sizes = np.full((len(items) - 1, len(items) - 1), np.nan)
    sizes[pairs["row"], pairs["column"]] = pairs["z"].abs()
    image = axes.imshow(
        sizes, "Blues", vmin=0, vmax=_DARKEST, aspect="auto", interpolation="nearest"
    )
    for mark, chosen in _marked(pairs).items():
        own = pairs[chosen]
        inks = np.where(own["z"].abs() > _DARKEST / 2, "#ffffff", style.INK)
        area = (cell_points * (0.2 if mark == "." else 0.6)) ** 2
        axes.scatter(own["column"], own["row"], area, inks, marker=mark, linewidths=0.9)
    shown = np.arange(0, len(sizes), 1 + len(sizes) // _MOST_LABELS)
    names = np.array([style.short(name) for name in items])
    size = float(np.clip(0.85 * cell_points, 5, 8))
    axes.set_xticks(shown, names[shown], rotation=90, fontsize=size)
    axes.set_yticks(shown, names[shown + 1], fontsize=size)
    axes.tick_params(length=0)
    return image

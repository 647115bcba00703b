"""How closely each reduced model can imitate the others."""

import pandas as pd
from matplotlib.figure import Figure

from cdmref.errors import InputError
from cdmref.report.plots import style

_PANEL_WIDTH = 1.7


@style.styled
def dissimilarity(grid: pd.DataFrame) -> Figure:
    """Draw box plots of the dissimilarity index, with a panel for each generating model.

    Parameters
    ----------
    grid
        The result of :func:`cdmref.dissimilarity_grid`, or any table with ``generating``,
        ``approximating`` and ``value``.

    Examples
    --------
    >>> import cdmref
    >>> len(dissimilarity(cdmref.dissimilarity_grid(step=0.25)).axes)
    5
    """
    needed = {"generating", "approximating", "value"}
    if not isinstance(grid, pd.DataFrame) or grid.empty or not needed <= set(grid.columns):
        raise InputError(
            "Give a table with generating, approximating and value, as dissimilarity_grid makes."
        )
    panels = list(grid.groupby("generating", sort=False, observed=True))
    models = grid["approximating"].unique().tolist()
    width = max(style.WIDTH, 0.6 + _PANEL_WIDTH * len(panels))
    figure = style.new_figure("Dissimilarity between models", 1.6 + 0.3 * len(models), width)
    all_axes = figure.subplots(1, len(panels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (generating, rows) in zip(all_axes, panels, strict=True):
        parts = axes.boxplot(
            [rows.loc[rows["approximating"] == model, "value"].dropna() for model in models],
            positions=range(len(models)),
            orientation="horizontal",
            whis=(0, 100),
            widths=0.6,
            manage_ticks=False,
            showmeans=True,
            patch_artist=True,
            boxprops={"facecolor": "#cfe3f0", "edgecolor": style.look(0).colour},
            medianprops={"color": style.INK, "linewidth": 1.4},
            meanprops={"marker": "D", "ms": 3.5, "mfc": "white", "mec": style.INK},
        )
        axes.set_title(f"True model: {style.short(generating, 14)}", fontsize=9)
        style.label_rows(axes, models)
    all_axes[0].locator_params(axis="x", nbins=5)
    all_axes[0].set_ylabel("Approximating model")
    all_axes[len(panels) // 2].set_xlabel("Dissimilarity")
    keys = [parts[name][0] for name in ("whiskers", "boxes", "means")]
    style.legend_below(figure, keys, ["Range", "Quartiles and median", "Mean"])
    return figure

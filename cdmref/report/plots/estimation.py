"""How the estimates were reached."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from cdmref.errors import InputError, whole_number
from cdmref.estimation.result import Fit
from cdmref.report.plots import style
from cdmref.tables import counted

_OBJECTIVE_ROUNDING = 1e-14  # relative; smaller differences between objectives are noise
_LONG_RUN = 300  # updates; beyond this they are counted on a logarithmic axis


@style.styled
def convergence(fits: Fit | Sequence[Fit], labels: Sequence[str] | None = None) -> Figure:
    """Plot how far the objective was below its final value after each update.

    Parameters
    ----------
    fits
        One fit or several. Each is drawn against its own final value, so that methods with
        different objectives can share the axes.
    labels
        A name for each fit; by default its models and method.

    Examples
    --------
    >>> import cdmref
    >>> responses, q = cdmref.example("ecpe")
    >>> figure = convergence([cdmref.fit(responses, q, method=name) for name in ("EM", "VB")])
    >>> len(figure.axes[0].lines)
    2
    """
    fits = [fits] if isinstance(fits, Fit) else list(fits)
    if labels is None:
        labels = [f"{'/'.join(fit.models.unique())} by {fit.method}" for fit in fits]
    if not fits or len(labels) != len(fits):
        raise InputError("Give at least one fit and, with labels, one label for each fit.")
    figure = style.new_figure("Convergence", 3.8)
    axes, names = figure.subplots(), []
    for series, (fit, label) in enumerate(zip(fits, labels, strict=True)):
        trace, look = fit.trace, style.look(series)
        gaps = trace.max() - trace
        gaps = gaps[gaps > _OBJECTIVE_ROUNDING * abs(fit.objective)]
        axes.plot(
            gaps.index,
            gaps.to_numpy(),
            color=look.colour,
            linestyle=look.dash,
            marker=look.marker,
            markevery=[len(gaps) - 1] if len(gaps) else None,
            markersize=5,
        )
        state = "" if fit.converged else ", not converged"
        names.append(f"{label}: {counted(fit.n_iter, 'update')}{state}")
    if np.isfinite(axes.dataLim.y1):
        axes.set_yscale("log")
    if max(fit.n_iter for fit in fits) > _LONG_RUN:
        axes.set_xscale("log")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    axes.set(xlabel="Update", ylabel="Objective below its final value")
    axes.grid()
    style.legend_below(figure, list(axes.lines), names)
    return figure


@style.styled
def optima(fit: Fit, most: int = 20) -> Figure:
    """Plot the distinct optima that the starts reached, best first, and how often.

    Parameters
    ----------
    fit
        A fit from several starts.
    most
        Optima beyond this number share one bar.

    Examples
    --------
    >>> import cdmref
    >>> optima(cdmref.fit(*cdmref.example("ecpe"), starts=5)).get_suptitle()
    'Optima from 5 starts'
    """
    found, most = fit.diagnostics, whole_number("most", most, least=1)
    table = found.optima
    shown, rest = table[:most], table[most:]
    names = [
        f"{value:.2f} ({table['objective'][0] - value:.3g} lower)"
        if rank
        else f"{value:.2f} (best)"
        for rank, value in enumerate(shown["objective"])
    ]
    others = {
        counted(len(rest), "lower optimum", "lower optima"): rest["count"].sum(),
        "dropped as hopeless": found.n_dropped_starts,
        "did not converge": found.n_unconverged_starts,
    }
    others = {name: count for name, count in others.items() if count}
    counts = [*shown["count"], *others.values()]
    title = f"Optima from {counted(found.n_starts, 'start')}"
    figure = style.new_figure(title, 1.3 + 1.2 * style.ROW_HEIGHT * len(counts))
    axes = figure.subplots()
    bars = axes.barh(range(len(counts)), counts, 0.7, color=style.look(0).colour)
    for bar in bars[len(shown) :]:
        bar.set(facecolor="white", edgecolor=style.MUTED, hatch=style.look(1).hatch)
    axes.bar_label(bars, padding=3, fontsize=8)
    style.label_rows(axes, [*names, *others])
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    objective = fit.estimator.method.objective
    axes.set_title(f"By {objective}", fontsize=8, color=style.MUTED)
    axes.set(xlabel="Starts", xlim=(0, 1.08 * max(counts)))
    return figure

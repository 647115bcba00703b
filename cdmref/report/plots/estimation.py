"""How the estimates were reached."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from cdmref.errors import InputError, whole_number
from cdmref.estimation.result import Fit
from cdmref.report.plots import chains, style
from cdmref.tables import counted

_OBJECTIVE_ROUNDING = 1e-14  # relative; smaller differences between objectives are noise
_LONG_RUN = 300  # updates; beyond this they are counted on a logarithmic axis
_NEAR_THE_BEST = 10  # in an information criterion; the axis is logarithmic beyond
_MOST_TICKS = 8
_CLIMBS_HEIGHT, _TRACE_HEIGHT = 3.0, 1.75


@style.styled
def convergence(fits: Fit | Sequence[Fit], labels: Sequence[str] | None = None) -> Figure:
    """Plot a sampler's chains, or how far an objective was below its final value after each update.

    A Gibbs fit shows the log-likelihood, and the prevalence on which its chains differ most.
    Chains that have converged overlap, and do not drift.

    Parameters
    ----------
    fits
        One fit or several. Point fits share the axes, each drawn against its own final value.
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
    for fit in fits:
        _require_estimated(fit)
    labelled = list(zip(fits, labels, strict=True))
    points = [(fit, label) for fit, label in labelled if fit.posterior is None]
    sampled = [(fit, label) for fit, label in labelled if fit.posterior is not None]
    heights = [_CLIMBS_HEIGHT] * bool(points) + [_TRACE_HEIGHT] * 2 * len(sampled)
    figure = style.new_figure("Convergence", 0.8 + sum(heights))
    panels = list(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    keys = _draw_climbs(panels.pop(0), points) if points else []
    of_chains = [
        chains.draw_traces(panels[2 * place : 2 * place + 2], *each)
        for place, each in enumerate(sampled)
    ]
    handles, names = zip(*keys, *max(of_chains, key=len, default=[]), strict=True)
    style.legend_below(figure, handles, names)
    return figure


def _draw_climbs(axes: Axes, labelled: list[tuple[Fit, str]]) -> list[tuple[Line2D, str]]:
    names = []
    for series, (fit, label) in enumerate(labelled):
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
    if max(fit.n_iter for fit, _ in labelled) > _LONG_RUN:
        axes.set_xscale("log")
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
    axes.set(xlabel="Update", ylabel="Objective below its final value")
    axes.grid()
    return list(zip(axes.lines, names, strict=True))


@style.styled
def optima(fit: Fit, most: int = 20) -> Figure:
    """Plot the distinct optima that the starts reached, best first, and how often.

    A Gibbs fit has no optima. It shows each chain's log-likelihoods instead, in which a chain that
    is caught in another mode stands apart.

    Parameters
    ----------
    fit
        A fit from several starts.
    most
        Optima beyond this number share one bar.

    Examples
    --------
    >>> import cdmref
    >>> optima(cdmref.fit(*cdmref.example("ecpe"), method="BMM", starts=5)).get_suptitle()
    'Optima from 5 starts'
    """
    _require_estimated(fit)
    found, most = fit.diagnostics, whole_number("most", most, least=1)
    if fit.posterior is not None:
        return chains.chain_levels(fit)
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
        "abandoned, far below the best": found.n_dropped_starts,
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


@style.styled
def path(fit: Fit) -> Figure:
    """Plot BIC, AIC and the number of parameters along a path, such as a lasso's strengths.

    Parameters
    ----------
    fit
        A fit with a ``path``. A variant that did not converge has a hollow marker.

    Examples
    --------
    >>> import cdmref
    >>> lasso = cdmref.Lasso([0.0005, 0.002, 0.008])
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), model="LCDM", method=lasso, starts=1)
    >>> path(fit).get_suptitle()
    'The path of Lasso'
    """
    if (table := fit.path) is None:
        raise InputError(
            "This fit has no path. One comes from a method with several variants, such as "
            "cdmref.Lasso()."
        )
    settings = list(fit.estimator.method.settings())
    name = settings[0] if len(settings) == 1 else "variant"
    places = table[name].to_numpy() if len(settings) == 1 else np.arange(1, len(table) + 1)
    figure = style.new_figure(f"The path of {fit.method}", 4.8)
    above, below = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    criteria = table[["bic", "aic"]] - table[["bic", "aic"]].min()
    curves = (above, criteria["bic"]), (above, criteria["aic"]), (below, table["n_parameters"])
    for series, (axes, values) in enumerate(curves):
        look = style.look(series)
        axes.plot(places, values, color=look.colour, linestyle=look.dash)
        fills = np.where(table["converged"], look.colour, "#ffffff")
        axes.scatter(
            places, values, 14, fills, marker=look.marker, edgecolors=look.colour, zorder=3
        )
    (chosen,) = places[table["chosen"]]
    for axes in above, below:
        axes.axvline(chosen, color=style.MUTED, linewidth=0.8)
        axes.grid(axis="y")
    # A strong penalty costs thousands, which would flatten the differences near the best.
    above.set_yscale("symlog", linthresh=_NEAR_THE_BEST)
    above.yaxis.set_major_formatter("{x:,g}")
    above.set(ylabel="Above its least value", ylim=(-1, None))
    below.set(xlabel=name.capitalize(), ylabel="Parameters")
    below.yaxis.set_major_locator(MaxNLocator(4, integer=True))
    if len(settings) == 1 and places.min() >= 0 and places.max() > 0:
        least = places[places > 0].min()
        below.set_xscale("symlog", linthresh=least, linscale=0.3)
        below.set_xticks(np.unique(places)[:: -(-len(places) // _MOST_TICKS)])
        below.xaxis.set_minor_locator(NullLocator())
        below.xaxis.set_major_formatter("{x:g}")
        below.autoscale_view()
    names = ["BIC", "AIC", f"Chosen by BIC: {name} {chosen:g}"]
    style.legend_below(figure, list(above.lines), names)
    return figure


def _require_estimated(fit: Fit) -> None:
    if fit.is_given:
        raise InputError("This fit is at given values, so it has no updates or starts to show.")

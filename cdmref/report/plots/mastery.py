"""Who has mastered what: the population, and one person."""

import textwrap
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cdmref.data.scales import Scales
from cdmref.data.subsets import only
from cdmref.errors import InputError, listing, whole_number
from cdmref.estimation.affording import has_few_profiles
from cdmref.estimation.attributewise.people import FactorDraws
from cdmref.estimation.classification import EVEN_ODDS
from cdmref.estimation.proportions import over_profiles
from cdmref.estimation.result import Fit
from cdmref.estimation.summary import share_text, side_by_side
from cdmref.io.reading import Table
from cdmref.report.plots import chains, digits, style
from cdmref.tables import counted

_NOTE_LETTERS = 80
_ROWS_IN_COLUMN, _MOST_COLUMNS, _COLUMN_WIDTH = 40, 3, 3.5
_BACKING = {"facecolor": "white", "linewidth": 0, "pad": 0.5}  # keeps lines out of the numbers


@style.styled
def class_proportions(fit: Fit, most: int = 32) -> Figure:
    """Plot the share of the population with each profile, and a Gibbs fit's 95% intervals.

    Parameters
    ----------
    fit
        With groups of people, each gets its own bars.
    most
        With more profiles than this, the largest are shown and the title gives their share.

    Examples
    --------
    >>> import cdmref
    >>> figure = class_proportions(cdmref.fit(*cdmref.example("ecpe")))
    >>> figure.axes[0].get_yticklabels()[-1].get_text()
    '111'
    """
    estimates = fit.class_proportions
    shares, title = side_by_side(fit, estimates), "Profile proportions"
    if shares.isna().all(axis=None):
        raise InputError("The class proportions are not estimable; see fit.diagnostics.")
    if len(shares) > whole_number("most", most, least=1):
        largest = shares.mean(axis="columns").nlargest(most)
        title += f": the {most} largest of {len(shares):,}, together {largest.sum():.0%}"
        shares = shares.loc[largest.index]
    limits = [] if (draws := _proportion_draws(fit)) is None else _limits(fit, estimates, draws)
    limits = [each.loc[shares.index] for each in limits]
    figure, (axes,) = _bars(title, shares, "Share of the population", fit, limits, most_columns=1)
    axes.set_xlim(0, 1.12 * np.nanmax([shares, *limits]))
    scales = fit.specification.attributes.written
    names = digits.digit_names(scales, range(len(scales.owner)))
    notes = f"Digits: {', '.join(map(style.short, names))}", *digits.footnotes(scales, names)
    text = "\n".join(textwrap.fill(note, _NOTE_LETTERS) for note in notes)
    axes.set_title(text, fontsize=8, color=style.MUTED)
    figure.set_figheight(figure.get_figheight() + style.ROW_HEIGHT * (len(notes) - 1))
    return figure


@style.styled
def prevalence(fit: Fit) -> Figure:
    """Plot the share of the population that has mastered each attribute.

    An attribute with levels has the share at or above each, and a misconception the share who hold
    it. A Gibbs fit has 95% intervals too.

    Examples
    --------
    >>> import cdmref
    >>> prevalence(cdmref.fit(*cdmref.example("ecpe"))).get_suptitle()
    'Attribute prevalence'
    """
    estimates, scales, limits = fit.prevalence, fit.specification.attributes.written, []
    if (posterior := fit.posterior) is not None:
        draws = fit.specification.prevalence(posterior.proportions, posterior.structure)
        limits = _limits(fit, estimates, scales.shares(draws))
    shares = side_by_side(fit, estimates).set_axis(_row_names(scales))
    meaning = "Share with mastery" if scales.is_plain else "Share of the population"
    return _bars("Attribute prevalence", shares, meaning, fit, limits)[0]


@style.styled
def mastery(fit: Fit, person: Hashable, responses: Table | None = None, **reading: Any) -> Figure:
    """Plot one person's probabilities of mastery, of reaching each level, or of a misconception.

    Parameters
    ----------
    fit
        The fitted model.
    person
        A label in the index of ``fit.mastery()``: an ID, or without IDs the row, counted from 0.
    responses, **reading
        New people's responses, as for :meth:`Fit.mastery`.

    Examples
    --------
    >>> import cdmref
    >>> mastery(cdmref.fit(*cdmref.example("ecpe")), 7).get_suptitle()
    'Mastery of person 7'
    """
    scoring = fit.scoring(responses, **reading)
    data = scoring.data
    rows = np.flatnonzero(data.persons.isin([person]))
    if len(rows) == 0:
        rows = np.flatnonzero(data.persons.astype(str) == str(person))
    if len(rows) == 0:
        raise InputError(f"Nobody is called {person!r}. The people are {listing(data.persons)}.")
    if len(rows) > 1:
        raise InputError(f"{len(rows)} people are called {person!r}.")
    scales = fit.specification.attributes.written
    subject = "Attributes" if any(scales.is_misconception) else "Mastery"
    title = f"{subject} of person {style.short(person)}"
    alone = only(data, data.pattern_of_person[rows], data.weights)
    alone = replace(alone, persons=data.persons[rows], pattern_of_person=np.zeros(1, np.int64))
    scoring = replace(scoring, data=alone)
    if not (counts := scoring.items_by_attribute[0]).any():
        raise InputError(f"Person {person!r} answered no item, so there is no mastery to show.")
    meaning = "Probability of mastery" if scales.is_plain else "Probability"
    figure, panels = _bars(title, scoring.mastery().T, meaning)
    named = zip(_row_names(scales), counts[scales.owner].tolist(), strict=True)
    names = (f"{style.short(name)} ({counted(n, 'item')})" for name, n in named)
    for axes in panels:
        axes.set_yticklabels(list(islice(names, len(axes.get_yticks()))))
        threshold = axes.axvline(
            EVEN_ODDS, color=style.INK, linestyle="--", linewidth=0.8, zorder=2
        )
    verdict = "as mastery" if scales.is_plain else "as having it"
    style.legend_below(figure, [threshold], [f"Above one half, EAP classifies {verdict}"])
    return figure


def _row_names(scales: Scales) -> list[str]:
    return [digits.share_name(scales, threshold) for threshold in range(len(scales.owner))]


def _proportion_draws(fit: Fit) -> np.ndarray | None:
    """Chain x draw x group x profile, unless there are no draws or the profiles are too many."""
    model, beliefs = fit.specification, fit.solution.beliefs
    if isinstance(beliefs, FactorDraws):
        return over_profiles(model, beliefs).classes[None] if has_few_profiles(model) else None
    return None if fit.posterior is None else fit.posterior.proportions


def _limits(fit: Fit, estimates: pd.Series, draws: np.ndarray) -> list[pd.DataFrame]:
    """The lower and the upper ones, laid out like the bars."""
    return [side_by_side(fit, estimates * 0 + each) for each in chains.central(draws)]


def _bars(
    title: str,
    table: pd.DataFrame,
    meaning: str,
    fit: Fit | None = None,
    limits: Sequence[pd.DataFrame] = (),
    most_columns: int = _MOST_COLUMNS,
) -> tuple[Figure, list[Axes]]:
    """A row of bars for each row of the table, with their values, and a legend of any groups."""
    n_rows = -(-len(table) // min(-(-len(table) // _ROWS_IN_COLUMN), most_columns))
    columns = [slice(first, first + n_rows) for first in range(0, len(table), n_rows)]
    height = 1.35 + style.ROW_HEIGHT * n_rows * (0.3 + 0.9 * table.shape[1])
    figure = style.new_figure(title, height, max(style.WIDTH, _COLUMN_WIDTH * len(columns)))
    panels = list(figure.subplots(1, len(columns), squeeze=False)[0])
    for axes, rows in zip(panels, columns, strict=True):
        handles = _draw(axes, table.iloc[rows], [each.iloc[rows] for each in limits])
        axes.set(xlim=(0, 1), ylim=(n_rows - 0.5, -0.5))
    meaning += f", with its {chains.INTERVAL}" * bool(limits)
    panels[(len(panels) - 1) // 2].set_xlabel(meaning)
    if fit is not None and fit.groups is not None:
        name = fit.specification.groups.name if isinstance(fit.groups[0], str) else None
        style.legend_below(figure, handles, table.columns.tolist(), name)
    return figure, panels


def _draw(axes: Axes, table: pd.DataFrame, limits: Sequence[pd.DataFrame]) -> list[Artist]:
    """Gives a bar of each series."""
    (n_rows, n_series), handles = table.shape, list[Artist]()
    for series, offset in enumerate(style.side_by_side(n_series)):
        look, values = style.look(series), table.iloc[:, series]
        bars = axes.barh(
            np.arange(n_rows) + offset,
            values.fillna(0),
            0.75 / n_series,
            color=look.colour,
            hatch=look.hatch,
            edgecolor="white",
            linewidth=0,
        )
        labels = axes.bar_label(
            bars, list(map(share_text, values)), padding=3, fontsize=8, bbox=_BACKING
        )
        if limits:
            lower, upper = (each.iloc[:, series] for each in limits)
            rows = np.arange(n_rows) + offset
            axes.hlines(rows, lower, upper, color=style.INK, linewidth=1, path_effects=style.HALO)
            ends = np.fmax(upper.to_numpy(), values.fillna(0).to_numpy())
            for label, end, row in zip(labels, ends, rows, strict=True):
                label.xy = end, row
        handles.append(bars[0])
    style.label_rows(axes, table.index.tolist())
    return handles

"""The model-selection paper's grid of dissimilarities between item models."""

from collections.abc import Iterator

import pandas as pd
from matplotlib.figure import Figure

import cdmref
from cdmref.report.plots.style import INK, legend_below, look, new_figure, styled
from cdmref.simulation import Study
from cdmref_validation.studies.claims import Claim, Topic, claim_table
from cdmref_validation.studies.display import grid, select
from cdmref_validation.studies.published import published
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.design import ADDITIVE_MODELS, REDUCED_MODELS, SOURCE

_PAIR = ["generating_model", "approximating_model"]
_BOX = {"min": "whislo", "25%": "q1", "50%": "med", "75%": "q3", "max": "whishi"}
_PRINTED = 0.01  # the paper gives two decimals
_ZERO = 1e-6


def describe_grid(step: float) -> pd.DataFrame:
    """The spread of the dissimilarity for each pair of models, and how exactly it is known."""
    table = cdmref.dissimilarity_grid(step, progress=False)
    table["gap"] = table["value"] - table["lower_bound"]
    pairs = table.groupby(["generating", "approximating"], observed=True)
    spread = pairs["value"].describe()[["count", "mean", *_BOX]]
    return spread.assign(gap=pairs["gap"].max()).rename_axis(_PAIR)


def _claims(table: pd.DataFrame) -> Iterator[Claim]:
    topic, pairs = Topic("Dissimilarity"), table.set_index(_PAIR)
    largest = max(pairs["max"][model, model] for model in REDUCED_MODELS)
    yield topic.holds(
        "A model approximates its own items exactly.",
        f"No value exceeds {_ZERO:g}.", f"At most {largest:.1g}.", largest <= _ZERO,
    )  # fmt: skip
    sizes = pairs["count"].groupby(_PAIR[0]).first()
    yield topic.holds(
        "The grid has 625 items for DINA and DINO, and over 16,000 for each additive model.",
        "The counts agree, with P(10) running from P(00) to P(11).",
        ", ".join(f"{model} {sizes[model]:,.0f}" for model in REDUCED_MODELS) + ".",
        sizes[["DINA", "DINO"]].eq(625).all() and sizes[list(ADDITIVE_MODELS)].gt(16_000).all(),
    )
    quoted = table.dropna(subset="published")
    yield topic.holds(
        f"The {len(quoted)} means that the paper quotes.",
        f"Each is within {_PRINTED}.",
        f"The largest difference is {(quoted['mean'] - quoted['published']).abs().max():.4f}.",
        quoted["within"].all(),
    )
    additive = pairs["mean"].unstack().loc[list(ADDITIVE_MODELS)]
    among, gates = (
        additive[list(ADDITIVE_MODELS)].max().max(),
        additive[["DINA", "DINO"]].min().min(),
    )
    yield topic.holds(
        "Additive models approximate each other, with means of 0.15 at most.",
        "No mean exceeds that.", f"At most {among:.3f}.", among <= 0.15,
    )  # fmt: skip
    yield topic.holds(
        "DINA and DINO approximate additive items poorly.",
        "Every such mean is over twice the largest among additive models.",
        f"At least {gates:.3f}.",
        gates > 2 * among,
    )
    examples = {
        "A-CDM is 0.56 from the DINA item with P = 0.25 and 0.81.": (
            "ACDM",
            0.25,
            0.25,
            0.81,
            0.56,
        ),
        "LLM matches an A-CDM item with equal effects and guess = slip.": ("LLM", 0.2, 0.5, 0.8, 0),
    }
    for claim, (model, none, one, both, expected) in examples.items():
        value = cdmref.dissimilarity({"00": none, "10": one, "01": one, "11": both}, model).value
        yield Topic("Worked examples").holds(
            claim, f"Within {_ZERO:g}.", f"{value:.6f}.", abs(value - expected) <= _ZERO
        )


def _summarise(results: Results) -> Tables:
    ours = results["grid"].rows[[*_PAIR, "count", "mean", *_BOX, "gap"]].drop_duplicates(_PAIR)
    quoted = published("selection_dissimilarity").rename(columns={"mean": "published"})
    table = ours.merge(quoted, how="left")
    table["within"] = ~((table["mean"] - table["published"]).abs() > _PRINTED)
    return {"claims": claim_table(_claims(table)), "dissimilarity": table}


@styled
def _boxes(table: pd.DataFrame) -> Figure:
    figure = new_figure(
        "Dissimilarity by generating model (panels) and approximating model", 3.4, 10
    )
    for model, axes in zip(REDUCED_MODELS, figure.subplots(1, 5, sharey=True), strict=True):
        of_model = select(table, generating_model=model)
        boxes = of_model.rename(columns=_BOX | {"approximating_model": "label"}).to_dict("records")
        axes.bxp(boxes, showfliers=False, medianprops={"color": INK})
        places = range(1, len(of_model) + 1)
        handles = [
            *axes.plot(places, of_model["mean"], "o", color=look(0).colour, markersize=3.5),
            *axes.plot(places, of_model["published"], "o", color=look(5).colour, mfc="none", ms=8),
        ]
        axes.set_title(model)
        axes.grid(axis="y")
    legend_below(figure, handles, ["mean", "published mean"])
    return figure


def _sections(tables: Tables) -> Iterator[Section]:
    table = tables["dissimilarity"]
    yield Section(
        "Figure 1. Dissimilarity",
        "Boxes span the quartiles and whiskers the whole range. The table has the means, with the "
        "published ones in brackets. Every value is within "
        f"{table['gap'].max():.1g} of a proven lower bound.",
        _boxes(table),
        grid(table, _PAIR[:1], _PAIR[1:]),
    )


SIMILARITY = Reproduction(
    "dissimilarity",
    "How closely one item model can imitate another",
    (
        f"The dissimilarity study of {SOURCE}",
        "The dissimilarity of a model from a two-attribute item is the least sum of absolute "
        "differences between their four probabilities. Nothing is random here, so there is no "
        "Monte Carlo error. The paper's text lets P(10) run up to P(11) - P(00), but its counts "
        "and means are those of P(10) running up to P(11), which is used here.",
    ),
    {
        "grid": Study(
            "dissimilarity",
            generate=lambda condition, seed: condition["step"],
            analyses={"grid": lambda step, condition, seed: describe_grid(step)},
            factors={"step": [0.02]},
        )
    },
    _summarise,
    _sections,
    is_random=False,
)

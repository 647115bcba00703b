"""The estimator paper's study of starting values: its claims, tables and report."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from cdmref.simulation import StudyResult
from cdmref_validation.studies.claims import (
    STANDARD_ERRORS,
    Claim,
    Topic,
    by_replication,
    claim_table,
)
from cdmref_validation.studies.display import grid, panels, select
from cdmref_validation.studies.estimators.design import ASSUMPTIONS, EXAMPLE, FACTORS, SOURCE
from cdmref_validation.studies.estimators.orderings import LIKELIHOOD, MODAL, all_but
from cdmref_validation.studies.estimators.runs import PLAIN_STARTS, STARTS, sensitivity_study
from cdmref_validation.studies.published import published
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables

_KINDS = {"unstable_items": "item probabilities", "unstable_classes": "class proportions"}
_FIGURES = {
    "unstable_items": "Figure 5. Unstable item probabilities",
    "unstable_classes": "Figure 6. Unstable class proportions, of 32",
    "unstable_nonzero_classes": "Unstable class proportions that are not always below 1e-5",
    "at_best": "Share of the starts that reach the best optimum found",
}


def _claims(result: StudyResult, starts: int) -> Iterator[Claim]:
    rows = select(result.rows, starts=starts)
    for measure, kind in _KINDS.items():
        topic, counts = Topic(f"Unstable {kind}"), by_replication(result, measure, "method", rows)
        yield topic.above("EM has the most.", counts, ["EM"], all_but("EM"))
        yield topic.above("EM and EMM have more than BM and BMM.", counts, LIKELIHOOD, MODAL)
        yield topic.above("VB has the fewest.", counts, all_but("VB"), ["VB"])
        overall = counts.mean(axis="columns")
        yield topic.rises("There are fewer at N = 1000 than at 50.", overall, "n", (1000, 50))
        yield topic.rises("There are fewer with better items.", overall, "quality", ("high", "low"))
        quoted = published("estimators_instability").set_index("method")[measure]
        for method, count in quoted.items():
            ours = select(rows, **EXAMPLE, method=method)[measure].astype(float)
            spread = ours.std() * np.sqrt(1 + 1 / len(ours))
            yield topic.holds(
                f"With 50 people, 15 good items and correlated attributes, {method} has {count}.",
                f"That is within {STANDARD_ERRORS} standard deviations of one more data set.",
                f"Mean {ours.mean():.1f}, from {ours.min():.0f} to {ours.max():.0f}.",
                abs(count - ours.mean()) <= STANDARD_ERRORS * spread,
            )
    several = by_replication(result, "at_best", "method", rows).lt(1).mean()
    broken = len(result.failures) + rows["finite"].eq(False).sum()
    yield Topic("Local optima").holds(
        "Another start can reach a better optimum.",
        "For every method, the starts disagree on some data set; no fit fails or gives NaN.",
        "Share of data sets: "
        + ", ".join(f"{name} {share:.2f}" for name, share in several.items())
        + f". Failed or not finite: {broken}.",
        several.gt(0).all() and broken == 0,
    )


def _summarise(results: Results) -> Tables:
    accelerated, plain = results["accelerated"], results["plain"]
    many, few = (int(each.rows["starts"].max()) for each in (accelerated, plain))
    cells = accelerated.summary(list(_FIGURES), [*FACTORS, "method", "starts"]).reset_index()
    quoted = published("estimators_instability").melt(
        [*FACTORS, "method"], var_name="measure", value_name="published"
    )
    overall = {
        name: result.summary([*_FIGURES, "unconverged"], ["starts", "method"])
        for name, result in results.items()
    }
    return {
        "claims": claim_table(
            _claims(accelerated, many),
            **{
                f"accelerated_{few}_starts": _claims(accelerated, few),
                f"plain_{few}_starts": _claims(plain, few),
            },
        ),
        "instability": select(cells, starts=many)[
            [*FACTORS, "method", "measure", "mean", "mcse"]
        ].merge(quoted, how="left"),
        "acceleration": pd.concat(overall, names=["iteration"])[["mean", "mcse"]].reset_index(),
    }


def _sections(tables: Tables) -> Iterator[Section]:
    for measure, title in _FIGURES.items():
        of_measure = select(tables["instability"], measure=measure)
        quoted = " Hollow markers and brackets are published counts." * (measure in _KINDS)
        yield Section(
            title,
            f"Means over data sets, from {STARTS} starts with acceleration.{quoted}",
            panels(
                of_measure, title.split(". ")[-1], "method", ["distribution"], ["items", "quality"]
            ),
            grid(of_measure, list(FACTORS), ["method"], digits=2),
            folded=True,
        )
    comparison = tables["acceleration"].sort_values(["measure", "starts"], kind="stable")
    yield Section(
        "What acceleration changes",
        "Means over all conditions. Both kinds of iteration ran from the same first "
        f"{PLAIN_STARTS} starts.",
        table=grid(comparison, ["measure", "starts", "iteration"], ["method"], digits=2),
    )


SENSITIVITY = Reproduction(
    "sensitivity",
    "How much five estimators depend on their start",
    (
        f"The sensitivity study of {SOURCE}",
        f"Each method is fitted from the same {STARTS} random starts. A parameter is unstable when "
        "its coefficient of variation over them exceeds 0.3. These fits use cdmref's acceleration "
        "and stopping rule. The paper's plain iteration and rule are run on the first "
        f"{PLAIN_STARTS} starts, and the last two columns of the claims compare the two there.",
        ASSUMPTIONS,
    ),
    {
        "accelerated": sensitivity_study(accelerate=True, starts=STARTS),
        "plain": sensitivity_study(accelerate=False, starts=PLAIN_STARTS),
    },
    _summarise,
    _sections,
)

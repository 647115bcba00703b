"""What the estimator paper's main study claims, each with its test."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from cdmref.estimation.methods import METHODS
from cdmref_validation.studies.claims import Claim, Estimate, Topic, by_condition
from cdmref_validation.studies.estimators.design import EXAMPLE, FACTORS

type Measures = Mapping[str, pd.DataFrame]

LIKELIHOOD, MODAL = ["EM", "EMM"], ["BM", "BMM"]
_WITH_PRIOR = [*MODAL, "VB"]

# For each factor: its levels in the order in which a measure is said to rise, and that in words.
_SMALL_SAMPLES = "n", (1000, 200, 50), "smaller samples"
_LARGE_SAMPLES = "n", (50, 200, 1000), "larger samples"
_SHORT_TESTS = "items", (30, 15), "shorter tests"
_LONG_TESTS = "items", (15, 30), "longer tests"
_POOR_ITEMS = "quality", ("high", "low"), "poorer items"
_GOOD_ITEMS = "quality", ("low", "high"), "better items"
_CORRELATED = "distribution", ("uniform", "mvnormal"), "correlated attributes"


def all_but(*methods: str) -> list[str]:
    """The other methods."""
    return [name for name in METHODS if name not in methods]


def orderings(measures: Measures, finite: pd.Series) -> Iterator[Claim]:
    """Test every claim. ``finite`` says of each fit whether it gave numbers throughout."""
    yield from _convergence(measures, finite)
    yield from _boundary(measures["boundary_items"], measures["boundary_classes"])
    yield from _extreme(measures["extreme"])
    yield from _classification(measures["profile_accuracy"])
    yield from _bias(measures["bias"])
    violating = measures["violations"].gt(0).mean()
    yield Topic("Monotonicity").holds(
        "EM, BM and VB can give a lower probability to more attributes; EMM and BMM cannot.",
        "Some fits of the first three do, and none of the last two.",
        "Share of fits: "
        + ", ".join(f"{name} {each:.2f}" for name, each in violating.items())
        + ".",
        all((violating[name] == 0) == method.monotone for name, method in METHODS.items()),
    )
    yield Topic("Other").not_checkable(
        "The values in Figures 1 to 4, and the running times of the appendix.",
        "Only the paper's text and its Tables 1 to 3 were available.",
    )


def _trends(
    topic: Topic, subject: str, values: pd.Series, *trends: tuple[str, tuple[object, ...], str]
) -> Iterator[Claim]:
    for factor, levels, words in trends:
        yield topic.rises(f"{subject} with {words}.", values, factor, levels)


def _convergence(measures: Measures, finite: pd.Series) -> Iterator[Claim]:
    topic, stopped = Topic("Convergence"), measures["stopped"]
    at_limit = measures["limit"].sum()
    yield topic.holds(
        "BM, BMM and VB always converge.",
        "None of their fits reaches the iteration limit, and no fit fails or gives NaN.",
        "At the limit: "
        + ", ".join(f"{name} {count:.0f}" for name, count in at_limit.items())
        + f". Failed or not finite: {(~finite).sum()} of {len(finite):,} fits.",
        at_limit[_WITH_PRIOR].sum() == 0 and finite.all(),
    )
    yield topic.holds(
        "EM and EMM sometimes reach the iteration limit.",
        "Some fit of each does.",
        f"{at_limit[LIKELIHOOD].sum():.0f} fits do; the longest took "
        f"{measures['updates'][LIKELIHOOD].max().max():,.0f} updates.",
        at_limit[LIKELIHOOD].all(),
    )
    yield topic.above(
        "EM fails more often than EMM, where failing is the limit or an empty group.",
        stopped, ["EM"], ["EMM"],
    )  # fmt: skip
    yield from _trends(
        topic, "EM and EMM fail more often", stopped[LIKELIHOOD].mean(axis="columns"),
        _SMALL_SAMPLES, _GOOD_ITEMS, _LONG_TESTS, _CORRELATED,
    )  # fmt: skip
    yield topic.not_checkable(
        "The counts of Table 1.",
        "They depend on when a group's size underflows to zero in the paper's code.",
    )


def _boundary(items: pd.DataFrame, classes: pd.DataFrame) -> Iterator[Claim]:
    topic, modes = Topic("Boundary estimates"), all_but("VB")
    yield topic.above(
        "EM and EMM put more item probabilities on the boundary than the other methods.",
        items, LIKELIHOOD, _WITH_PRIOR,
    )  # fmt: skip
    yield from _trends(
        topic, "EM and EMM put more there", items[LIKELIHOOD].mean(axis="columns"),
        _SMALL_SAMPLES, _SHORT_TESTS, _CORRELATED,
    )  # fmt: skip
    kinds = pd.DataFrame(
        {"classes": classes[modes].mean(axis=1), "items": items[modes].mean(axis=1)}
    )
    yield topic.above(
        "Class proportions are on the boundary more often than item probabilities.",
        kinds, ["classes"], ["items"],
    )  # fmt: skip
    yield topic.above("Every method but VB has boundary class proportions.", classes, modes, ["VB"])
    found = int(classes["VB"].gt(0).sum())
    yield topic.holds(
        "VB has no boundary class proportion.",
        "No fit has one.",
        f"{found} fits have one.",
        found == 0,
    )
    yield from _trends(
        topic,
        "There are more boundary class proportions",
        kinds["classes"],
        _SMALL_SAMPLES,
        _SHORT_TESTS,
    )


def _extreme(extreme: pd.DataFrame) -> Iterator[Claim]:
    topic = Topic("Extreme estimates")
    yield topic.above("EM gives the most extreme effects.", extreme, ["EM"], all_but("EM"))
    yield from _trends(
        topic,
        "EM gives more extreme effects",
        extreme["EM"],
        _SMALL_SAMPLES,
        _SHORT_TESTS,
        _POOR_ITEMS,
        _CORRELATED,
    )
    yield topic.above("BM and VB give fewer than EM.", extreme, ["EM"], ["BM", "VB"])
    yield topic.above("VB gives the fewest extreme effects.", extreme, all_but("VB"), ["VB"])


def _classification(accuracy: pd.DataFrame) -> Iterator[Claim]:
    topic = Topic("Classification (PCCR)")
    yield from _trends(
        topic, "Accuracy rises", accuracy.mean(axis="columns"),
        _LARGE_SAMPLES, _LONG_TESTS, _GOOD_ITEMS,
    )  # fmt: skip
    yield topic.above(
        "EM is the least accurate throughout.", accuracy, all_but("EM"), ["EM"], everywhere=True
    )
    yield topic.above("EMM is more accurate than EM.", accuracy, ["EMM"], ["EM"])
    yield topic.above("BM and BMM are more accurate than EM and EMM.", accuracy, MODAL, LIKELIHOOD)
    yield topic.above("BM and BMM are more accurate than VB.", accuracy, MODAL, ["VB"])
    winners = accuracy.groupby(list(FACTORS)).mean().idxmax(axis="columns").value_counts()
    yield topic.holds(
        "BMM is the most accurate in most conditions.",
        "It has the highest mean in over half of them.",
        "Highest: " + ", ".join(f"{name} in {count}" for name, count in winners.items()) + ".",
        2 * winners.get("BMM", 0) > winners.sum(),
    )
    in_example = accuracy.xs(tuple(EXAMPLE[name] for name in FACTORS))
    example, closest = in_example.mean(), in_example["BM"] - in_example["VB"]
    yield topic.holds(
        "With 50 people, 15 good items and correlated attributes, only BM and BMM beat VB.",
        "The means are in that order.",
        ", ".join(f"{name} {each:.3f}" for name, each in example.items())
        + f". BM - VB = {Estimate(closest.mean(), float(closest.std() / np.sqrt(len(closest))))}.",
        set(example.index[example > example["VB"]]) == set(MODAL),
    )


def _bias(bias: pd.DataFrame) -> Iterator[Claim]:
    topic = Topic("Bias")
    # Signed so that each condition's mean is the size of that method's bias there.
    size = bias * np.sign(bias.groupby(list(FACTORS)).transform("mean"))
    yield topic.above("EM and EMM are more biased than BM and BMM.", size, LIKELIHOOD, MODAL)
    yield topic.above(
        "VB is the most biased throughout.", size, ["VB"], all_but("VB"), everywhere=True
    )
    largest = max(by_condition(size[name])["mean"].max() for name in MODAL)
    yield topic.holds(
        "BM and BMM have next to no bias.",
        "It is below 0.01 in every condition.",
        f"At most {largest:.3f}.",
        largest < 0.01,
    )

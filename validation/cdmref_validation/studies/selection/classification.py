"""The model-selection paper's Table 4: does selecting item models improve classification?"""

from collections.abc import Iterator

import pandas as pd

from cdmref.simulation import Condition, Study, StudyResult
from cdmref.simulation.samples import Sample
from cdmref.simulation.study import Row
from cdmref_validation.studies.claims import Claim, Topic, by_condition, by_replication, claim_table
from cdmref_validation.studies.display import grid, panels, select
from cdmref_validation.studies.published import published
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.beside_defaults import pooled_rule
from cdmref_validation.studies.selection.design import FACTORS, SOURCE, generate
from cdmref_validation.studies.selection.procedure import (
    DESCRIPTION,
    OTHER_START,
    fit_as_published,
    fit_from_conjunctive_start,
    select_as_published,
)

_MARGIN = 1.5  # percentage points
_FITS = ["true", "selected", "saturated"]


def _three_fits(sample: Sample, condition: Condition, seed: int) -> Iterator[Row]:
    saturated = fit_as_published(sample.responses, sample.q)
    true = fit_as_published(sample.responses, sample.q, condition["generating_model"])
    for name, fit in zip(_FITS, (true, select_as_published(saturated), saturated), strict=True):
        profiles, attributes = sample.agreement(fit)
        yield {"fit": name, "profiles": 100 * profiles, "attributes": 100 * attributes}


STUDY = Study(
    "classification",
    generate=generate,
    analyses={"fits": _three_fits},
    factors=FACTORS,
    replications=100,
)


def _from_other_start(sample: Sample, _: Condition, seed: int) -> Row:
    fit = fit_from_conjunctive_start(sample.responses, sample.q)
    return {"fit": "saturated", "profiles": 100 * sample.agreement(fit)[0]}


_OTHER_START = Study(
    "classification, other start",
    generate=generate,
    analyses={"fit": _from_other_start},
    factors=FACTORS
    | {"n": (500,), "distribution": ("higher-order",), "quality": ("low", "medium")},
    replications=100,
)


def _beside_published(result: StudyResult) -> pd.DataFrame:
    profiles = by_replication(result, "profiles", "fit")
    cells = pd.concat({str(name): by_condition(profiles[name]) for name in profiles}, names=["fit"])
    printed = published("selection_classification").melt(
        ["n", "generating_model", "quality"], var_name="fit", value_name="published"
    )
    table = cells.reset_index().merge(printed.assign(distribution="higher-order"), how="left")
    return table.assign(within=~((table["mean"] - table["published"]).abs() > _MARGIN))


def _summarise(results: Results) -> Tables:
    profiles, attributes = (
        by_replication(results["classification"], name, "fit")
        for name in ("profiles", "attributes")
    )
    table = _beside_published(results["classification"])
    return {
        "claims": claim_table(_claims(table, profiles, attributes)),
        "classification": table,
        "other_start": _beside_published(results["other_start"]),
    }


def _claims(
    table: pd.DataFrame, profiles: pd.DataFrame, attributes: pd.DataFrame
) -> Iterator[Claim]:
    topic, printed = Topic("Table 4"), table.dropna(subset="published")
    is_low = printed["quality"] == "low"
    for name, cells in ("medium and high", printed[~is_low]), ("low", printed[is_low]):
        yield topic.holds(
            f"The cells of {name} quality.",
            f"All are within {_MARGIN} points.",
            f"{cells['within'].sum()} of {len(cells)}; the largest difference is "
            f"{(cells['mean'] - cells['published']).abs().max():.2f}.",
            cells["within"].all(),
        )
    topic = Topic("Whole profiles (PCV)")
    yield topic.above(
        "The true model always classifies best.", profiles, _FITS[:1], _FITS[1:], everywhere=True
    )
    yield topic.above(
        "The selected models always classify better than G-DINA.",
        profiles, ["selected"], ["saturated"], everywhere=True,
    )  # fmt: skip
    gain = profiles["selected"] - profiles["saturated"]
    yield topic.rises(
        "They gain more with poorer items.", gain, "quality", ("high", "medium", "low")
    )
    yield topic.rises("They gain more in smaller samples.", gain, "n", (2000, 1000, 500))
    yield topic.rises(
        "They gain more with higher-order attributes.",
        gain,
        "distribution",
        ("uniform", "higher-order"),
    )
    easiest = select(printed, n=2000, quality="high").groupby("generating_model")["mean"]
    spread = (easiest.max() - easiest.min()).max()
    yield topic.holds(
        "With good items and N = 2000 the three differ by 0.14 points at most.",
        "By less than twice that, since the published figure is itself one simulation's maximum.",
        f"At most {spread:.2f}.",
        spread < 2 * 0.14,
    )
    topic = Topic("Single attributes (PCA)")
    yield topic.above(
        "The selected models beat G-DINA here too.", attributes, ["selected"], ["saturated"]
    )
    gains = pd.DataFrame({"PCV": gain, "PCA": attributes["selected"] - attributes["saturated"]})
    yield topic.above("The gain is smaller than for whole profiles.", gains, ["PCV"], ["PCA"])


def _sections(tables: Tables) -> Iterator[Section]:
    for distribution, title, text in (
        (
            "higher-order",
            "Table 4. Percent of profiles classified rightly, higher-order attributes",
            "Hollow markers and brackets are the published values. A star marks a cell that is "
            f"over {_MARGIN} points from it.",
        ),
        ("uniform", "The same with uniform attributes", "The paper does not print these."),
    ):
        accuracy = select(tables["classification"], distribution=distribution)
        accuracy = pd.concat([select(accuracy, quality=each) for each in FACTORS["quality"]])
        yield Section(
            title,
            text,
            panels(
                accuracy, "Percent classified rightly", "fit", ["quality"], ["generating_model"]
            ),
            grid(accuracy, ["quality", "n", "generating_model"], ["fit"], digits=2),
            folded=distribution == "uniform",
        )
    yield Section(
        "How much the start matters",
        OTHER_START,
        table=grid(tables["other_start"], ["n", "generating_model"], ["quality"], digits=2),
    )
    yield pooled_rule(tables["classification"])


CLASSIFICATION = Reproduction(
    "classification",
    "Classification by the item models that the Wald test selects",
    (
        f"The classification study of {SOURCE}",
        f"{DESCRIPTION} Each item gets the simplest model that is not rejected at 0.05, and among "
        "equally simple ones that with the largest p value. People are classified by EAP.",
    ),
    {"classification": STUDY, "other_start": _OTHER_START},
    _summarise,
    _sections,
)

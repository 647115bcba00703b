"""The model-selection paper's Tables 2 and 3: claims and report."""

from collections.abc import Iterator

import pandas as pd

from cdmref_validation.studies.claims import STANDARD_ERRORS, Claim, Topic, claim_table
from cdmref_validation.studies.display import grid, panels, select
from cdmref_validation.studies.published import published
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.design import ADDITIVE_MODELS, LEVEL, SOURCE
from cdmref_validation.studies.selection.procedure import DESCRIPTION
from cdmref_validation.studies.selection.rates import SETTING, STUDY, rejection_rates

_MARGIN, _LEAST_SHARE = 0.03, 0.9
_NEAR_LEVEL, _ADEQUATE = 0.025, 0.8  # the paper's own standards
_LEGEND = (
    "Hollow markers and brackets are the published values. A star marks a cell that is further "
    f"from it than {_MARGIN} plus {STANDARD_ERRORS} MCSE."
)


def _summarise(results: Results) -> Tables:
    rates = rejection_rates(results["wald"])
    is_true = rates["generating_model"] == rates["tested_model"]
    printed_errors = published("selection_type_one_error").rename(
        columns={"model": "tested_model", "rate": "published"}
    )
    printed_power = published("selection_power").rename(columns={"power": "published"})
    errors = _beside(rates[is_true].drop(columns=["generating_model", "reference"]), printed_errors)
    power = _beside(
        rates[~is_true], printed_power.assign(generating_model="RRUM", required_attributes=2)
    )
    claims = [*_error_claims(errors), *_power_claims(power)]
    return {"claims": claim_table(claims), "type_one_error": errors, "power": power}


def _beside(ours: pd.DataFrame, printed: pd.DataFrame) -> pd.DataFrame:
    table = ours.merge(printed, how="left")
    distance = (table["mean"] - table["published"]).abs()
    return table.assign(within=~(distance > _MARGIN + STANDARD_ERRORS * table["mcse"]))


def _agreement(topic: Topic, name: str, cells: pd.DataFrame) -> Claim:
    return topic.holds(
        f"The cells of {name}.",
        f"At least {_LEAST_SHARE:.0%} are within {_MARGIN} plus {STANDARD_ERRORS} MCSE.",
        f"{cells['within'].sum()} of {len(cells)} ({cells['within'].mean():.1%}).",
        cells["within"].mean() >= _LEAST_SHARE,
    )


def _between(
    topic: Topic, claim: str, cells: pd.DataFrame, low: float, high: float, exceptions: int = 0
) -> Claim:
    """The cells lie in a range, or outside it by no more than chance."""
    slack = STANDARD_ERRORS * cells["mcse"]
    outside = int((~cells["mean"].between(low - slack, high + slack)).sum())
    return topic.holds(
        claim,
        f"{f'At most {exceptions}' if exceptions else 'No'} cell{'s' * (exceptions > 1)} "
        f"outside [{low:g}, {high:g}] by over {STANDARD_ERRORS} MCSE.",
        f"{outside} of {len(cells)} outside; from {cells['mean'].min():.3f} to "
        f"{cells['mean'].max():.3f}.",
        outside <= exceptions,
    )


def _error_claims(errors: pd.DataFrame) -> Iterator[Claim]:
    topic, cells = Topic("Type I error of LLM and R-RUM"), errors.dropna(subset="published")
    near = LEVEL - _NEAR_LEVEL, LEVEL + _NEAR_LEVEL
    yield _agreement(topic, "Table 2", cells)
    yield _between(topic, "With good items it is near 0.05.", select(cells, quality="high"), *near)
    yield _between(
        topic, "With poor items it is inflated.", select(cells, quality="low"), near[1], 1
    )
    yield _between(
        topic,
        "With medium items, uniform attributes and N of 1000 or more it is near 0.05, but once.",
        select(cells, quality="medium", distribution="uniform").query("n >= 1000"),
        *near,
        exceptions=1,
    )


def _power_claims(power: pd.DataFrame) -> Iterator[Claim]:
    topic, cells = Topic("Power"), power.dropna(subset="published")
    yield _agreement(topic, "Table 3", cells)
    medium, gates = select(cells, quality="medium"), ["DINA", "DINO"]
    yield _between(
        topic, "With good items it is 0.8 or more, but twice.",
        select(cells, quality="high"), _ADEQUATE, 1, exceptions=2,
    )  # fmt: skip
    yield _between(
        topic, "With medium items it is 0.8 or more against DINA and DINO, but once.",
        medium[medium["tested_model"].isin(gates)], _ADEQUATE, 1, exceptions=1,
    )  # fmt: skip
    yield _between(
        topic, "On three-attribute items it is 0.8 or more with good items and N = 2000.",
        select(power, required_attributes=3, quality="high", n=2000), _ADEQUATE, 1,
    )  # fmt: skip
    empirical = select(power, reference="empirical")
    additive = empirical[empirical["tested_model"].isin(ADDITIVE_MODELS)]
    yield _between(
        topic, "With poor items the additive models cannot be told apart.",
        select(additive, quality="low"), 0, _ADEQUATE,
    )  # fmt: skip
    cases = [*SETTING, "generating_model", "required_attributes", "reference"]
    means, errors = (
        power.pivot(index=cases, columns="tested_model", values=each) for each in ("mean", "mcse")
    )
    for model, others, share, claim in (
        ("DINO", ["DINA", *ADDITIVE_MODELS], 1.0, "It is highest against DINO."),
        (
            "DINA",
            list(ADDITIVE_MODELS),
            0.5,
            "It is usually higher against DINA than an additive model.",
        ),
    ):
        chance = (
            STANDARD_ERRORS * errors[others].pow(2).add(errors[model] ** 2, axis="index") ** 0.5
        )
        beaten = (means[others].sub(means[model], axis="index") > chance).any(axis="columns")
        yield topic.holds(
            claim,
            f"No other is higher by {STANDARD_ERRORS} MCSE, in "
            f"{'any case' if share == 1 else 'over half the cases'}, for LLM and R-RUM data.",
            f"Another is higher in {beaten.sum()} of {len(beaten)} cases.",
            not beaten.any() if share == 1 else beaten.mean() < share,
        )
    by_quality = empirical.groupby("quality")["mean"].mean()[["low", "medium", "high"]]
    by_size = empirical.groupby("n")["mean"].mean()
    yield topic.holds(
        "It rises with item quality, and less so with sample size.",
        "Mean empirical power rises with both, over a wider range with quality.",
        "; ".join(
            ", ".join(f"{k}: {v:.2f}" for k, v in each.items()) for each in (by_quality, by_size)
        )
        + ".",
        by_quality.is_monotonic_increasing
        and by_size.is_monotonic_increasing
        and by_quality.diff().sum() > by_size.diff().sum(),
    )


def _sections(tables: Tables) -> Iterator[Section]:
    errors, power = tables["type_one_error"], tables["power"]
    printed = errors.dropna(subset="published").sort_values("required_attributes", kind="stable")
    rows = ["required_attributes", "distribution", "quality"]
    yield Section(
        "Table 2. Type I error at 0.05",
        f"K* is the number of attributes that an item requires. {_LEGEND}",
        panels(
            printed,
            "Type I error",
            "quality",
            ["required_attributes"],
            ["distribution", "tested_model"],
            line=LEVEL,
        ),
        grid(printed, rows, ["tested_model", "n"]).sort_index(axis="columns"),
    )
    for reference in ("theoretical", "empirical"):
        own = select(power.dropna(subset="published"), reference=reference)
        yield Section(
            f"Table 3. Power on two-attribute R-RUM items, {reference} critical values",
            "Empirical critical values come from data that follow the tested model. "
            * (reference == "empirical")
            + _LEGEND,
            panels(own, "Power, by tested model", "tested_model", ["distribution"], ["quality"]),
            grid(own, SETTING, ["tested_model"]),
        )
    yield Section(
        "What the paper leaves out: Type I error of DINA, DINO and A-CDM",
        "These data also give the empirical critical values.",
        table=grid(
            errors[errors["published"].isna()], ["required_attributes", *SETTING], ["tested_model"]
        ),
        folded=True,
    )
    yield Section(
        "What the paper leaves out: power on LLM and three-attribute items",
        "With empirical critical values.",
        table=grid(
            select(power[power["published"].isna()], reference="empirical"),
            ["generating_model", "required_attributes", *SETTING],
            ["tested_model"],
        ).sort_index(),
        folded=True,
    )


WALD = Reproduction(
    "wald",
    "Type I error and power of the item-level Wald test",
    (f"The study of Type I error and power in {SOURCE}", DESCRIPTION),
    {"wald": STUDY},
    _summarise,
    _sections,
)

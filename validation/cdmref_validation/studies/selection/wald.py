"""The model-selection paper's Tables 2 and 3: claims and report."""

from collections.abc import Iterator

import pandas as pd

from cdmref.simulation import StudyResult
from cdmref_validation.studies.claims import STANDARD_ERRORS, Claim, Topic, claim_table
from cdmref_validation.studies.display import grid, panels, select
from cdmref_validation.studies.published import published
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.beside_defaults import calibrated_test
from cdmref_validation.studies.selection.design import ADDITIVE_MODELS, LEVEL, SOURCE
from cdmref_validation.studies.selection.procedure import DESCRIPTION, OTHER_START
from cdmref_validation.studies.selection.rates import (
    OTHER_START_STUDY,
    SETTING,
    STUDY,
    rejection_rates,
)

_MARGIN, _LEAST_SHARE = 0.03, 0.9
_NEAR_LEVEL, _ADEQUATE = 0.025, 0.8  # the paper's own standards
_READINGS = {
    "empirical": "data that follow the tested model (first reading)",
    "generating": "the generating model's own statistic (second reading)",
}
_AMBIGUITY = (
    "The paper does not say where its empirical critical values come from. The first reading, "
    "fixed before the run, takes each tested model's from data that follow that model, which gives "
    "every test a level of 0.05. The second was found by examining the cells that missed: it "
    "takes the 95th percentile of the generating model's statistic and applies it to every tested "
    "model, whatever its degrees of freedom."
)
_LEGEND = (
    "Hollow markers and brackets are the published values. A star marks a cell that is further "
    f"from it than {_MARGIN} plus {STANDARD_ERRORS} MCSE."
)


def _summarise(results: Results) -> Tables:
    errors, power = _errors_and_power(results["wald"])
    first, second = ([*_error_claims(errors), *_power_claims(power, each)] for each in _READINGS)
    other_errors, other_power = _errors_and_power(results["other_start"])
    other = pd.concat(
        [other_power, other_errors.assign(reference="theoretical", generating_model="RRUM")]
    )
    return {
        "claims": claim_table(first, second_reading=second),
        "type_one_error": errors,
        "power": power,
        "other_start": other.dropna(subset="published").sort_values(
            [*SETTING, "required_attributes", "reference"]
        ),
    }


def _errors_and_power(result: StudyResult) -> tuple[pd.DataFrame, pd.DataFrame]:
    rates = rejection_rates(result)
    is_true = rates["generating_model"] == rates["tested_model"]
    printed_errors = published("selection_type_one_error").rename(
        columns={"model": "tested_model", "rate": "published"}
    )
    printed_power = published("selection_power").rename(columns={"power": "published"})
    again = select(printed_power, reference="empirical").assign(reference="generating")
    printed_power = pd.concat([printed_power, again])
    errors = _beside(rates[is_true].drop(columns=["generating_model", "reference"]), printed_errors)
    power = _beside(
        rates[~is_true], printed_power.assign(generating_model="RRUM", required_attributes=2)
    )
    return errors, power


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


def _by_case(power: pd.DataFrame, column: str) -> pd.DataFrame:
    cases = [*SETTING, "generating_model", "required_attributes", "reference"]
    return power.pivot(index=cases, columns="tested_model", values=column)


def _beaten(power: pd.DataFrame, model: str, others: list[str]) -> pd.Series:
    means, variances = _by_case(power, "mean"), _by_case(power, "mcse") ** 2
    chance = STANDARD_ERRORS * variances[others].add(variances[model], axis="index") ** 0.5
    return (means[others].sub(means[model], axis="index") > chance).any(axis="columns")


def _power_claims(power: pd.DataFrame, reading: str) -> Iterator[Claim]:
    """``reading`` is the reference that stands for the paper's empirical critical values."""
    topic, printed = Topic("Power"), power.dropna(subset="published")
    for reference, words in _READINGS.items():
        whole = printed[printed["reference"].isin(["theoretical", reference])]
        yield _agreement(topic, f"Table 3, with empirical critical values from {words}", whole)
    power = power[power["reference"].isin(["theoretical", reading])]
    cells = power.dropna(subset="published")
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
    empirical = select(power, reference=reading)
    additive = empirical[empirical["tested_model"].isin(ADDITIVE_MODELS)]
    yield _between(
        topic, "With poor items the additive models cannot be told apart.",
        select(additive, quality="low"), 0, _ADEQUATE,
    )  # fmt: skip
    beaten = _beaten(power, "DINO", ["DINA", *ADDITIVE_MODELS])
    yield topic.holds(
        "It is highest against DINO.",
        f"In no case, for LLM or R-RUM data, is another higher by {STANDARD_ERRORS} MCSE.",
        f"Another is higher in {beaten.sum()} of {len(beaten)} cases.",
        not beaten.any(),
    )
    means = _by_case(power, "mean")
    ahead = means["DINA"] >= means[list(ADDITIVE_MODELS)].max(axis="columns")
    yield topic.holds(
        "It is usually higher against DINA than against an additive model.",
        "It is at least as high in over half the cases.",
        f"In {ahead.sum()} of {len(ahead)}.",
        ahead.mean() > 0.5,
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
        grid(printed, ["tested_model", *rows], ["n"]).sort_index(),
    )
    for reference, words in {"theoretical": "chi-squared", **_READINGS}.items():
        rates = select(power.dropna(subset="published"), reference=reference)
        yield Section(
            f"Table 3. Power, with critical values from {words}",
            f"The items follow R-RUM and require two attributes. {_LEGEND}",
            panels(rates, "Power, by tested model", "tested_model", ["distribution"], ["quality"]),
            grid(rates, SETTING, ["tested_model"]),
        )
    yield from calibrated_test(errors, power)
    yield Section(
        "How much the start matters",
        f"Rejection rates for R-RUM items, in the conditions where cells missed. {OTHER_START}",
        table=grid(
            tables["other_start"], [*SETTING, "required_attributes", "reference"], ["tested_model"]
        ),
    )
    yield Section(
        "What the paper leaves out: Type I error of DINA, DINO and A-CDM",
        "These conditions are not in the paper. Their replications, half as many, give the "
        "critical values of the first reading.",
        table=grid(
            errors[errors["published"].isna()], ["required_attributes", *SETTING], ["tested_model"]
        ),
        folded=True,
    )
    yield Section(
        "What the paper leaves out: power on LLM and three-attribute items",
        "With critical values from data that follow the tested model.",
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
    (f"The study of Type I error and power in {SOURCE}", DESCRIPTION, _AMBIGUITY),
    {"wald": STUDY, "other_start": OTHER_START_STUDY},
    _summarise,
    _sections,
)

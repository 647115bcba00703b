"""The model-selection paper's empirical procedure, on the ECPE grammar test.

Its own data are not public. As there, two short tests share a Q-matrix and differ in the G-DINA
discrimination index (GDI; de la Torre and Chiu, 2016), and are judged by how well they agree with
the classification from the whole test.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd

import cdmref
from cdmref.arrays import Codes
from cdmref.data.loading import read_data
from cdmref.data.qmatrix import QMatrix
from cdmref.data.responses import Responses
from cdmref.inference.selection import simplest_retained
from cdmref.model.profiles import spell
from cdmref.simulation import Condition, Study
from cdmref.simulation.samples import agreement
from cdmref.simulation.study import Row
from cdmref_validation.studies.claims import Claim, Topic, by_replication, claim_table
from cdmref_validation.studies.display import grid, panels
from cdmref_validation.studies.published import published
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables
from cdmref_validation.studies.selection.design import REDUCED_MODELS, SOURCE
from cdmref_validation.studies.selection.procedure import (
    DESCRIPTION,
    fit_as_published,
    select_as_published,
    wald_p,
)

# Five items on one attribute and five on two. ECPE has one item each on 110 and 011, which both
# tests therefore share, and none on all three.
_BLUEPRINT = {"100": 2, "010": 2, "001": 1, "101": 3, "110": 1, "011": 1}
_TESTS = {"A": False, "B": True}  # whether the lowest indices come first
_MEASURES = ["profiles", "attributes"]


@dataclass(frozen=True, eq=False)
class _WholeTest:
    responses: pd.DataFrame
    q: pd.DataFrame
    profiles: Codes
    items: pd.DataFrame  # each one's q-vector and GDI

    def short_test(self, test: str) -> list[str]:
        ranked = self.items.sort_values("gdi", ascending=_TESTS[test]).groupby("q_vector")
        return [
            item for q_vector, count in _BLUEPRINT.items()
            for item in ranked.get_group(q_vector).index[:count]
        ]  # fmt: skip


@cache
def _whole_test() -> _WholeTest:
    responses, q = cdmref.example("ecpe")
    fit = fit_as_published(*read_data(responses, q))
    items = cdmref.item_fit(fit).items[["gdi"]].assign(q_vector=spell(q.to_numpy()))
    return _WholeTest(responses, q, fit.classify().to_numpy(), items)


def _draw_people(condition: Condition, seed: int) -> np.ndarray:
    everyone = len(_whole_test().responses)
    return np.random.default_rng(seed).choice(everyone, int(condition["n"]), replace=False)


def _short_data(test: str, people: np.ndarray) -> tuple[Responses, QMatrix]:
    whole = _whole_test()
    items = whole.short_test(test)
    return read_data(whole.responses.iloc[people][items], whole.q.loc[items])


def _agreement(test: str, people: np.ndarray, fits: Mapping[str, cdmref.Fit]) -> Iterator[Row]:
    for name, fit in fits.items():
        shares = agreement(fit.classify().to_numpy(), _whole_test().profiles[people])
        percent = {each: 100 * share for each, share in zip(_MEASURES, shares, strict=True)}
        yield {"test": test, "fit": name, "label": f"{test} {name}", **percent}


def _as_published(test: str, people: np.ndarray, _: Condition, seed: int) -> Iterator[Row]:
    fit = fit_as_published(*_short_data(test, people))
    return _agreement(test, people, {"saturated": fit, "selected": select_as_published(fit)})


def _by_bmm(test: str, people: np.ndarray, _: Condition, seed: int) -> Iterator[Row]:
    fit = cdmref.fit(*_short_data(test, people), method="BMM", seed=seed, progress=False)
    chosen = cdmref.select_models(fit, "pooled", seed=seed, progress=False).fit
    return _agreement(test, people, {"BMM": fit, "pooled selection": chosen})


def _study(name: str, analyse: Callable[..., Iterator[Row]], replications: int) -> Study:
    analyses = {test: partial(analyse, test) for test in _TESTS}
    factors = {"n": [300]}
    return Study(
        name, generate=_draw_people, analyses=analyses, factors=factors, replications=replications
    )


def _summarise(results: Results) -> Tables:
    result, whole = results["ecpe"], _whole_test()
    summaries = [each.summary(_MEASURES, ["test", "fit"]) for each in results.values()]
    cells = pd.concat(summaries)[["mean", "mcse"]].reset_index()
    printed = published("selection_empirical").melt(
        ["test", "measure"], var_name="fit", value_name="published"
    )
    people = _draw_people(result.design.conditions[0], int(result.rows["seed"].iloc[0]))
    items = []
    for test in _TESTS:
        fit = fit_as_published(*_short_data(test, people))
        tests = wald_p(fit).unstack()[list(REDUCED_MODELS)]
        of_test = whole.items.loc[whole.short_test(test)].join(tests)
        items.append(of_test.assign(selected=select_as_published(fit).models, test=test))
    wide = {name: by_replication(result, name, "label") for name in _MEASURES}
    return {
        "claims": claim_table(_claims(wide)),
        "agreement": cells.merge(printed, how="left"),
        "items": pd.concat(items).rename_axis("item").reset_index(),
    }


def _claims(wide: dict[str, pd.DataFrame]) -> Iterator[Claim]:
    for measure, values in wide.items():
        topic = Topic(f"Agreement on {measure}, in ECPE")
        yield topic.above(
            "The more discriminating test, A, agrees better.",
            values, ["A saturated", "A selected"], ["B saturated", "B selected"],
        )  # fmt: skip
        yield topic.above("Selection helps test B.", values, ["B selected"], ["B saturated"])
        gains = {test: values[f"{test} selected"] - values[f"{test} saturated"] for test in _TESTS}
        yield topic.above("It helps B more than A.", pd.DataFrame(gains), ["B"], ["A"])
    topic, printed = Topic("The paper's own data"), published("selection_wald_p")
    same = simplest_retained(printed[list(REDUCED_MODELS)]) == printed["selected"]
    yield topic.holds(
        "Its rule selects the models of Table 6.",
        "Our rule gives the same models from its p values.",
        f"{same.sum()} of {len(same)} items.",
        same.all(),
    )
    yield topic.not_checkable(
        "The p values of Table 6 and the rates of Table 7.",
        "The MCMI-III responses are not public.",
    )


def _sections(tables: Tables) -> Iterator[Section]:
    cells = tables["agreement"]
    yield Section(
        "Table 7. Percent agreement with the whole test",
        "Means over the samples. The published values, in brackets and as hollow markers, are for "
        "one sample of other data, so only their pattern can be compared. The last two rows are "
        'cdmref.fit(method="BMM"), and cdmref.select_models of that fit.',
        panels(cells, "Percent agreement", "fit", [], ["measure"], across="test"),
        grid(cells, ["fit"], ["test", "measure"], digits=1),
    )
    items = tables["items"].astype({"q_vector": str}).set_index(["test", "item"])
    yield Section(
        "Tables 5 and 6. The two tests, and their Wald tests in the first sample",
        "The index is from the whole test. Items on one attribute need no test.",
        table=items.assign(q_vector=items["q_vector"].str.zfill(3)),
    )


EMPIRICAL = Reproduction(
    "ecpe",
    "Item model selection on two short forms of ECPE",
    (
        f"The empirical procedure of {SOURCE} Its data are not public, so the ECPE grammar test "
        "(2,922 people, 28 items, 3 attributes) takes their place.",
        "Two tests of ten items have the same Q-matrix: A takes the items with the highest G-DINA "
        "discrimination index for each q-vector, and B those with the lowest. Each is fitted to "
        "300 people, and their classification is compared with that from G-DINA on all items and "
        "people. The paper draws one sample; here each replication draws another.",
        DESCRIPTION,
    ),
    {
        "ecpe": _study("ecpe", _as_published, 200),
        "BMM": _study("ecpe, BMM", _by_bmm, 50),
    },
    _summarise,
    _sections,
)

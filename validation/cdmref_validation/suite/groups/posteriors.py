"""Agreement with the posterior on simulated data, for every item model."""

from collections.abc import Iterator
from functools import cache, partial

import pandas as pd

from cdmref import Method
from cdmref_validation.agreement import POSTERIOR_CHECKS, Agreement
from cdmref_validation.draws import Draws, sample
from cdmref_validation.statement import MONOTONE
from cdmref_validation.suite.group import Captioned, Cases, Exhibit, Group, Trial
from cdmref_validation.suite.protocol import answer
from cdmref_validation.suite.scenarios import by_method, methods_for, scenario, simulated

POSTERIORS = ("plain", "monotone")


def agreements(trial: Trial) -> Cases[Agreement]:
    """Hold the plain or the monotone methods against one posterior: BM's, or a user's own."""
    request = scenario(trial.condition, trial.seed)
    monotone = trial.condition["posterior"] == "monotone"

    @cache
    def draws() -> Draws:
        method = trial.objective or ("BMM" if monotone else "BM")
        return sample(by_method(request, method).problem(), trial.seed)

    def compare(method: str | Method) -> Agreement:
        return Agreement(answer(trial.estimator, by_method(request, method)), draws())

    return {
        name: partial(compare, method)
        for name, method in trial.methods(methods_for(trial.condition["model"])).items()
        if (name in MONOTONE if isinstance(method, str) else bool(method.monotone)) == monotone
    }


def _show(records: pd.DataFrame) -> Iterator[Captioned]:
    from cdmref_validation.plots import estimates_over_posterior

    for condition, rows in records.groupby("condition", sort=False):
        tables = {
            case: pd.DataFrame(record).set_index(["item", "pattern"])
            for case, record in zip(rows["case"], rows["record"], strict=True)
        }
        title = f"{', '.join(tables)} over the posterior"
        yield str(condition), estimates_over_posterior(pd.concat(tables, names=["fit"]), title)


OVER_POSTERIOR = Exhibit[Agreement](lambda each: each.table.reset_index().to_dict("list"), _show)

_FULL = [
    {**condition, "posterior": posterior}
    for condition in (
        simulated(1000, 30, "medium", "uniform", "GDINA"),
        simulated(2000, 10, "high", "uniform", "GDINA", "missing+weights"),
        *(
            simulated(1000, 10, "high", "uniform", model)
            for model in ("LCDM", "DINA", "DINO", "ACDM", "LLM", "RRUM")
        ),
    )
    for posterior in POSTERIORS
]

GROUP = Group(
    "posteriors",
    "Agreement with the posterior",
    "Each item model's estimates against PyMC's posterior under BM's priors, plain for EM, BM and "
    "VB and monotone for EMM and BMM. Draws that do not qualify make a check inconclusive.",
    POSTERIOR_CHECKS,
    {"quick": [], "full": _FULL},
    agreements,
    takes_estimator=True,
    takes_objective=True,
    samples=True,
)

"""The checks are checked: they must fail every planted bug, and pass the code without it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

import cdmref
from cdmref_validation.checks import FAIL, PASS, Check, Measurement, Result, run_checks
from cdmref_validation.exact import EXACT_CHECKS
from cdmref_validation.statement import METHODS
from cdmref_validation.suite.group import LEVELS, Captioned, Cases, Exhibit, Group, Trial
from cdmref_validation.suite.groups.trajectories import TRAJECTORY_CHECKS, follow
from cdmref_validation.suite.planted import BUGS, Textbook
from cdmref_validation.suite.protocol import Request, answer
from cdmref_validation.suite.scenarios import Q_MATRICES, by_method

_Q = Q_MATRICES[10]
_PEOPLE, _UPDATES = 400, 2
CONTROL = "no bug"
# What the settings that are not plain methods change in the request.
_CHANGES: dict[str, dict[str, Any]] = {
    "NIDO": {"model": "NIDO", "method": "EM"},
    "fixed": {"method": "BMM", "fixed": pd.Series({("I1", "0"): 0.1, ("I1", "1"): 0.9})},
    "lasso": {"model": "LCDM", "method": cdmref.Lasso(0.004)},
}
SETTINGS = (*METHODS, *_CHANGES)


@dataclass(frozen=True)
class Detection:
    """What the checks made of one estimator. ``bug`` is ``None`` for the right one."""

    bug: str | None
    results: list[Result]

    @property
    def failed(self) -> list[str]:
        """The checks that failed. An inconclusive one has caught nothing."""
        return [result.check for result in self.results if result.verdict == FAIL]


@cache
def _request(setting: str) -> Request:
    """One fixed data set that gives every bug something to act on.

    A bug in the constraints is harmless unless they bind, so the last item is far from monotone.
    One in the bounds needs an estimate at 0, so only masters get the ninth item right.
    """
    rng = np.random.default_rng(0)
    models = pd.Series([*["GDINA"] * 6, "DINA", "DINO", "GDINA", "GDINA"], _Q.index)
    truth = cdmref.simulate(_Q, 1, models, 0.08, 0.08, seed=rng).parameters
    items = truth.item_probabilities.copy()
    items.loc["I9"] = [0.0, 0.0, 0.0, 0.9]
    items.loc["I10"] = [0.1, 0.7, 0.6, 0.2, 0.3, 0.4, 0.8, 0.9]
    shares = np.linspace(1, 3, len(truth.class_proportions))
    classes = pd.Series(shares / shares.sum(), truth.class_proportions.index)
    drawn = cdmref.simulate(_Q, _PEOPLE, seed=rng, parameters=cdmref.Parameters(items, classes))
    responses = drawn.responses.mask(rng.random(drawn.responses.shape) < 0.05)
    weights = pd.Series(rng.uniform(10, 30, _PEOPLE))
    if setting == "BM":
        models["I8"] = "LLM"
    request = Request(responses, _Q, models, setting, cdmref.Prior(classes=2), None, weights)
    request = replace(request, **_CHANGES.get(setting, {}))
    return by_method(request, request.method)


def detect(estimator: type[Textbook], setting: str) -> list[Result]:
    """Run the exact checks on a finished fit, and the trajectory's on its first updates."""
    request = _request(setting)
    finished = run_checks(EXACT_CHECKS, answer(estimator.estimate, request))
    return finished + run_checks(TRAJECTORY_CHECKS, follow(estimator.estimate, request, _UPDATES))


def _detection(bug: str | None, estimator: type[Textbook], setting: str) -> Detection:
    return Detection(bug, detect(estimator, setting))


def _cases(trial: Trial) -> Cases[Detection]:
    if (area := trial.condition["area"]) == CONTROL:
        return {name: partial(_detection, None, Textbook, name) for name in SETTINGS}
    bugs = (bug for bug in BUGS.values() if bug.area == area)
    return {bug.name: partial(_detection, bug.name, bug.estimator, bug.setting) for bug in bugs}


def _caught(detection: Detection) -> Measurement | None:
    failed = detection.failed
    return None if detection.bug is None else Measurement(len(failed), ", ".join(failed))


def _unmet(detection: Detection) -> Measurement | None:
    unmet = [result.check for result in detection.results if result.verdict != PASS]
    return Measurement(len(unmet), ", ".join(unmet)) if detection.bug is None else None


def catches(register: Mapping[str, Any], checks: Sequence[Check[Any]]) -> Exhibit[Detection]:
    """The table of which check catches which of some bugs."""
    return Exhibit(lambda detection: detection.failed, partial(_show, register, checks))


def _show(
    register: Mapping[str, Any], order: Sequence[Check[Any]], records: pd.DataFrame
) -> Iterator[Captioned]:
    found = dict(zip(records["case"], records["record"], strict=True))
    if bugs := [register[name] for name in found if name in register]:
        catching = {name for bug in bugs for name in found[bug.name]}
        checks = [each.name for each in order if each.name in catching]
        marks = [["●" if name in found[bug.name] else "" for name in checks] for bug in bugs]
        labels = [(bug.area, f"{bug.description} ({bug.setting})") for bug in bugs]
        caught = sum(bool(found[bug.name]) for bug in bugs)
        table = pd.DataFrame(marks, pd.MultiIndex.from_tuples(labels), checks)
        yield f"{caught} of {len(bugs)} bugs are caught. A dot marks a check that fails.", table


DETECTION_CHECKS = (
    Check(
        "bug caught",
        "A planted bug is caught: the number of checks that it fails.",
        1,
        "One failed check denies a certificate.",
        _caught,
        at_least=True,
    ),
    Check(
        "control passes",
        "Without a bug the same estimator passes: the number of checks that it does not.",
        0,
        "Otherwise a failure would say nothing about the bug.",
        _unmet,
    ),
)
_AREAS = (CONTROL, *dict.fromkeys(bug.area for bug in BUGS.values()))

GROUP = Group(
    "bugs",
    "Planted bugs",
    "A plain NumPy estimator is given one realistic mistake at a time, and judged by the same "
    "checks and limits as above, on one fixed data set with weights, missing answers and "
    "mixed items.",
    DETECTION_CHECKS,
    {level: [{"area": area} for area in _AREAS] for level in LEVELS},
    _cases,
    exhibit=catches(BUGS, [*EXACT_CHECKS, *TRAJECTORY_CHECKS]),
)

"""One task of the suite, as a worker runs it: a condition of a group, turned into rows."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from cdmref import Method
from cdmref.simulation import Condition
from cdmref_validation.checks import FAIL, Result
from cdmref_validation.refitting import without_fit_warnings
from cdmref_validation.suite.group import Group, Trial
from cdmref_validation.suite.groups import all_groups
from cdmref_validation.suite.protocol import Estimator, cdmref_estimator, read_estimator

# Stands in the column of checks for a case that raised an error, and as the verdict of one that
# the estimator declined.
RUNS, DECLINED = "runs", "declined"


@dataclass(frozen=True)
class Worker:
    """The runner's analysis. Its conditions are ``group`` and, as JSON, the group's ``setting``."""

    estimator: Estimator | Method | str | None
    case: str | None
    check: str | None

    def __call__(self, seed: int, task: Condition, _: int) -> Iterator[dict[str, Any]]:
        group = all_groups()[task["group"]]
        trial = Trial(
            json.loads(task["setting"]), seed, *read_estimator(self.estimator or cdmref_estimator)
        )
        for case, build in group.cases(trial).items():
            if self.case not in (None, case):
                continue
            try:
                # The checks judge our own fits, but a user's estimator may have something to say.
                with nullcontext() if group.takes_estimator else without_fit_warnings():
                    rows = list(self._rows(group, build()))
                yield from ({"case": case} | row for row in rows)
            except NotImplementedError as error:
                # Only a user's estimator may decline: from cdmref this would be a fault.
                verdict = FAIL if self.estimator is None else DECLINED
                yield {"case": case} | _incident(verdict, error)
            except Exception as error:  # One broken case must not hide the others.
                yield {"case": case} | _incident(FAIL, error)

    def _rows(self, group: Group[Any], subject: object) -> Iterator[dict[str, Any]]:
        for check in group.checks:
            if self.check in (None, check.name) and (result := check.run(subject)):
                yield asdict(result)
        if group.exhibit is not None:
            yield {"record": json.dumps(group.exhibit.record(subject))}


def _incident(verdict: str, error: Exception) -> dict[str, Any]:
    nothing = float("nan")
    return asdict(Result(RUNS, nothing, nothing, verdict, f"{type(error).__name__}: {error}"))

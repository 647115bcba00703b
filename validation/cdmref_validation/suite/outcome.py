"""What a run of the suite found."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cdmref.tables import counted
from cdmref_validation.checks import FAIL, INCONCLUSIVE, PASS, Check, overall
from cdmref_validation.suite.groups import all_groups
from cdmref_validation.suite.tasks import RUNS

PLACE = ["group", "condition", "seed", "case"]
RESULT = ["check", "value", "limit", "verdict", "detail"]

_HEADLINES = {PASS: "Passed", FAIL: "Failed", INCONCLUSIVE: "Inconclusive"}


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """The results of a run, and what follows from them.

    Attributes
    ----------
    results
        A row per check of a case: ``group``, ``condition``, its ``seed``, ``case``, ``check``,
        ``value``, ``limit``, ``verdict`` and ``detail``. A case that raised an error fails "runs".
    declined
        The cases for which a user's estimator raised ``NotImplementedError``.
    records
        What the groups' own figures and tables are made from.
    whole
        Whether the level was run without any restriction.
    """

    results: pd.DataFrame
    declined: pd.DataFrame
    records: pd.DataFrame
    level: str
    seed: int
    estimator: str | None
    whole: bool
    versions: Mapping[str, str]
    seconds: float

    @property
    def verdict(self) -> str:
        """``"pass"``, ``"fail"`` or ``"inconclusive"``."""
        return overall(self.results["verdict"])

    @property
    def passed(self) -> bool:
        """Whether something was checked, and every check passed."""
        return self.verdict == PASS

    @property
    def unmet(self) -> pd.DataFrame:
        """The results that did not pass, each with the command to ``rerun`` it."""
        rows = self.results[self.results["verdict"] != PASS]
        return rows.assign(rerun=[self.rerun_command(row) for _, row in rows.iterrows()])

    @property
    def checks(self) -> dict[str, Check[Any]]:
        """The checks that were run, by name."""
        run = set(self.results["check"])
        listed = (check for group in all_groups().values() for check in group.checks)
        return {check.name: check for check in listed if check.name in run}

    @property
    def false_alarm(self) -> float:
        """The sum of the Monte Carlo checks' false-alarm rates, which bounds that of the run."""
        rates = {name: check.false_alarm for name, check in self.checks.items()}
        return float(sum(rates.get(name, 0.0) for name in self.results["check"]))

    @property
    def headline(self) -> str:
        """The verdict and the count behind it."""
        tally = self.results["verdict"].value_counts()
        others = "".join(
            f", {tally[verdict]:,} {word}"
            for verdict, word in ((FAIL, "failed"), (INCONCLUSIVE, "inconclusive"))
            if verdict in tally
        )
        declined = f" The estimator declined {counted(len(self.declined), 'case')}."
        return (
            f"{_HEADLINES[self.verdict]}: {tally.get(PASS, 0):,} of "
            f"{counted(len(self.results), 'check')} passed{others}."
            f"{declined if len(self.declined) else ''}"
        )

    def rerun_command(self, row: pd.Series) -> str:
        """The command that repeats one row of ``results``."""
        options = {
            "level": self.level,
            "seed": self.seed,
            "estimator": self.estimator,
            "only": row["group"],
            "condition": row["condition"],
            "case": row["case"] or None,
            "check": None if row["check"] == RUNS else row["check"],
        }
        given = (f"--{name} {shlex.quote(str(v))}" for name, v in options.items() if v is not None)
        return f"cdmref validate {' '.join(given)}"

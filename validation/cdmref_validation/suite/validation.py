"""What a run of the suite found."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cdmref.errors import InputError
from cdmref.files import PathLike, check_outputs, write_files
from cdmref.tables import Display, counted
from cdmref_validation.checks import FAIL, INCONCLUSIVE, PASS, Check, number, overall
from cdmref_validation.suite.groups import all_groups
from cdmref_validation.suite.tasks import RUNS

PLACE = ["group", "condition", "seed", "case"]
RESULT = ["check", "value", "limit", "verdict", "detail"]

_FORMAT, _FORMAT_VERSION = "cdmref-validation", 1
_HEADLINES = {PASS: "Passed", FAIL: "Failed", INCONCLUSIVE: "Inconclusive"}
_MOST_LISTED = 10


@dataclass(frozen=True, eq=False, repr=False)
class Validation:
    """The result of :func:`validate`.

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

    def by_group(self) -> pd.DataFrame:
        """How many checks of each group passed, failed and were inconclusive."""
        table = pd.crosstab(self.results["group"], self.results["verdict"])
        order = {"index": self.results["group"].unique(), "columns": [PASS, FAIL, INCONCLUSIVE]}
        return table.reindex(**order, fill_value=0).rename_axis(index=None, columns=None)

    def summary(self) -> Display:
        """The verdict, the tally by group, and the first checks that did not pass."""
        shown = self.results if len(self.results) <= _MOST_LISTED else self.unmet[:_MOST_LISTED]
        rows = [
            (
                f"{row['verdict']}: {row['check']}, {row['case']} in {row['condition']}",
                f"{number(row['value'])} against the limit {number(row['limit'])}. {row['detail']}",
            )
            for _, row in shown.iterrows()
        ]
        tally = self.by_group() if len(self.results) else "Nothing was checked."
        return Display.of((self.headline, tally), *rows)

    def to_json(self) -> str:
        """Everything that the report says, for programs. A value that is not finite is null."""
        fields = ("claim", "reason", "at_least", "false_alarm")
        content = {
            "format": _FORMAT,
            "format_version": _FORMAT_VERSION,
            "verdict": self.verdict,
            "passed": self.passed,
            "level": self.level,
            "whole": self.whole,
            "seed": self.seed,
            "estimator": self.estimator or "cdmref",
            "false_alarm": self.false_alarm,
            "seconds": round(self.seconds, 1),
            "versions": dict(self.versions),
            "checks": {
                name: {field: getattr(check, field) for field in fields}
                for name, check in self.checks.items()
            },
            **{
                name: getattr(self, name).to_dict("records")
                for name in ("unmet", "results", "declined", "records")
            },
        }
        finite = json.loads(json.dumps(content), parse_constant=lambda _: None)
        return json.dumps(finite, indent=1) + "\n"

    def to_html(self) -> str:
        """The report, as one self-contained page."""
        from cdmref_validation.suite.report import report

        return report(self)

    def save(self, path: PathLike) -> None:
        """Write the report to ``path``, and its JSON twin beside it, both or neither.

        A file with the twin's name is replaced only if it is an earlier twin.
        """
        write_files({checked_twin(Path(path)): self.to_json(), Path(path): self.to_html()})

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary().html


def checked_twin(report: Path) -> Path:
    """Where a report's JSON goes, unless writing the two would fail or lose a file."""
    if report.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report's name must end in .html, which {report} does not.")
    twin = report.with_suffix(".json")
    check_outputs([report, twin])
    if (twin.exists() or twin.is_symlink()) and not _is_twin(twin):
        raise InputError(f"{twin} is not from a validation. Move it, or choose another output.")
    return twin


def _is_twin(path: Path) -> bool:
    try:
        return json.loads(path.read_bytes())["format"] == _FORMAT
    except (OSError, ValueError, LookupError, TypeError):
        return False

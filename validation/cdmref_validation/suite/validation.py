"""The result of the suite: as a summary, as JSON and as a page."""

import json
from pathlib import Path

import pandas as pd

from cdmref.errors import InputError
from cdmref.files import PathLike, check_outputs, write_files
from cdmref.tables import Display, Result
from cdmref_validation.checks import FAIL, INCONCLUSIVE, PASS, number
from cdmref_validation.suite.outcome import Outcome

_FORMAT, _FORMAT_VERSION = "cdmref-validation", 1
_MOST_LISTED = 10


class Validation(Outcome, Result):
    """The result of :func:`validate`. ``results`` has a row for each check of each case."""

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
        from cdmref_validation.suite.report import report  # loads Matplotlib

        return report(self)

    def save(self, path: PathLike) -> None:
        """Write the report to ``path``, and its JSON twin beside it, both or neither.

        A file with the twin's name is replaced only if it is an earlier twin.
        """
        write_files({checked_twin(Path(path)): self.to_json(), Path(path): self.to_html()})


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

"""The suite's HTML report: the verdict, a grid for each group, then each check."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cdmref.report.page import render
from cdmref_validation.checks import FAIL, INCONCLUSIVE, PASS, Check, number, overall
from cdmref_validation.plots import values_against_limit
from cdmref_validation.suite.group import Group
from cdmref_validation.suite.groups import all_groups
from cdmref_validation.suite.outcome import Outcome

_STYLES = {PASS: "good", FAIL: "bad", INCONCLUSIVE: "unsure"}
_SIGNS = {PASS: "", FAIL: "✗ ", INCONCLUSIVE: "? "}
# A group with more cases than this gets a row for each condition, and its cases are pooled.
_MOST_CASE_ROWS = 12
_MOST_OPEN_ROWS = 32
_MOST_UNMET_SHOWN = 50


@dataclass(frozen=True)
class Cell:
    """The worst result of one check in one row of a grid."""

    text: str
    style: str
    hint: str
    concern: float


@dataclass(frozen=True)
class Grid:
    """One group's part of the report. Its cells are by band, row and check."""

    group: Group[Any]
    verdict: str
    checks: list[str]
    bands: dict[str, dict[str, dict[str, Cell]]]
    pooled: bool
    figures: list[tuple[str, Figure]]
    tables: list[tuple[str, pd.DataFrame]]

    @property
    def n_rows(self) -> int:
        """The rows of all bands."""
        return sum(map(len, self.bands.values()))

    @property
    def folded(self) -> bool:
        """Whether the grid is long and holds no news."""
        return self.n_rows > _MOST_OPEN_ROWS and self.verdict == PASS


@dataclass(frozen=True)
class Entry:
    """One check's part of the report."""

    check: Check[Any]
    verdict: str
    passed: int
    count: int
    limits: str
    worst: pd.Series
    rerun: str
    figure: Figure


def report(validation: Outcome) -> str:
    """Render the page."""
    results, checks, groups = validation.results, validation.checks, all_groups()
    results = results.assign(concern=_concern(results, checks))
    return render(
        "cdmref_validation",
        "validation.html",
        validation=validation,
        unmet=[row for _, row in validation.unmet.head(_MOST_UNMET_SHOWN).iterrows()],
        declined=validation.declined.value_counts(["group", "case"], sort=False).rename("cases"),
        grids=[
            _grid(groups[str(name)], rows, validation.records)
            for name, rows in results.groupby("group", sort=False)
        ],
        entries=[
            _entry(check, results[results["check"] == name], validation)
            for name, check in checks.items()
        ],
        anchors={name: f"check-{place}" for place, name in enumerate(checks)},
        styles=_STYLES,
        number=number,
    )


def _concern(results: pd.DataFrame, checks: dict[str, Check[Any]]) -> pd.Series:
    """Ranks the rows: failures, then doubts, then passes by their nearness to the limit."""
    floors = results["check"].isin([name for name, check in checks.items() if check.at_least])
    share = results["value"] / results["limit"].where(results["limit"] > 0, 1.0)
    order = share.where(~floors, -share).rank(pct=True).fillna(1.0)
    return order + results["verdict"].map({PASS: 0, INCONCLUSIVE: 2, FAIL: 4}).astype(float)


def _grid(group: Group[Any], results: pd.DataFrame, records: pd.DataFrame) -> Grid:
    pooled = len(results.drop_duplicates(["condition", "case"])) > _MOST_CASE_ROWS
    bands: dict[str, dict[str, dict[str, Cell]]] = {}
    for row in results.to_dict("records"):
        band, label = _band_and_label(row["condition"], "" if pooled else row["case"])
        cells = bands.setdefault(band, {}).setdefault(label, {})
        if row["check"] not in cells or cells[row["check"]].concern < row["concern"]:
            text = _SIGNS[row["verdict"]] + number(row["value"])
            hint = f"{row['case']}: {row['detail']}".rstrip(": ")
            cells[row["check"]] = Cell(text, _STYLES[row["verdict"]], hint, row["concern"])
    recorded = records[records["group"] == group.name]
    shown = list(group.exhibit.show(recorded)) if group.exhibit and len(recorded) else []
    run = results["check"].unique().tolist()
    return Grid(
        group,
        overall(results["verdict"]),
        list(dict.fromkeys([*(check.name for check in group.checks if check.name in run), *run])),
        bands,
        pooled,
        [(caption, each) for caption, each in shown if isinstance(each, Figure)],
        [(caption, each) for caption, each in shown if isinstance(each, pd.DataFrame)],
    )


def _band_and_label(condition: str, case: str) -> tuple[str, str]:
    """Conditions that differ only in their last factor share a band, which keeps rows short."""
    band, _, last = condition.rpartition("=")
    band, _, factor = band.rpartition(" ")
    label = f"{factor}={last}" if factor else last
    return band, f"{label}, {case}" if case and case != last else label


def _entry(check: Check[Any], results: pd.DataFrame, validation: Outcome) -> Entry:
    worst = results.iloc[int(results["concern"].argmax())]
    cases = results.groupby("limit")["case"].unique()
    limits = [
        number(limit) + (f" ({', '.join(names)})" if len(cases) > 1 else "")
        for limit, names in zip(cases.index, cases, strict=True)
    ]
    return Entry(
        check,
        overall(results["verdict"]),
        int((results["verdict"] == PASS).sum()),
        len(results),
        f"{'at least' if check.at_least else 'at most'} {', '.join(limits)}",
        worst,
        validation.rerun_command(worst),
        values_against_limit(results),
    )

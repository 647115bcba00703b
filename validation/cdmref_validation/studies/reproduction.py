"""A named study: what is run, how it is summed up, and how that is shown."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from cdmref.errors import InputError
from cdmref.report.page import render
from cdmref.simulation import Study, StudyResult, run_study
from cdmref_validation.studies.claims import NOT_CHECKABLE, NOT_REPRODUCED, REPRODUCED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

type Results = Mapping[str, StudyResult]
type Tables = Mapping[str, pd.DataFrame]

_SUMMARIES = Path(__file__).parent / "summaries"
_STYLES = {REPRODUCED: "good", NOT_REPRODUCED: "bad", NOT_CHECKABLE: "unsure"}


@dataclass(frozen=True, eq=False)
class Section:
    """A part of a report. A ``folded`` table is shown on a click."""

    title: str
    text: str
    figure: "Figure | None" = None
    table: pd.DataFrame | None = None
    folded: bool = False


@dataclass(frozen=True, eq=False)
class Reproduction:
    """Studies that belong together, and their report.

    Attributes
    ----------
    parts
        The studies, by the name of the folder that each one fills.
    summarise
        Turns their results into small flat tables, among which ``claims`` if there are any.
    sections
        Draws the report from those tables alone.
    endings
        The last columns of each table, for a study that has no stored results to show them.
    part_on
        For a study of real data: the part that runs on a folder's responses.csv and q.csv.
    """

    name: str
    title: str
    introduction: tuple[str, ...]
    parts: Mapping[str, Study]
    summarise: Callable[[Results], Tables]
    sections: Callable[[Tables], Iterable[Section]]
    is_random: bool = True
    endings: Mapping[str, Sequence[str]] | None = None
    part_on: Callable[[Path], Study] | None = None

    def with_data(self, folders: Sequence[Path]) -> "Reproduction":
        """The same study with a further part for each folder, which is named after it."""
        parts = dict(self.parts)
        for folder in folders:
            if self.part_on is None:
                raise InputError(f"The study {self.name!r} takes no further data.")
            if (name := folder.resolve().name) in parts:
                raise InputError(f"The study already has data named {name!r}; rename {folder}.")
            parts[name] = self.part_on(folder)
        return replace(self, parts=parts)

    def last_columns(self) -> Mapping[str, Sequence[str]]:
        """The tables that a run gives, and the columns in which each ends."""
        stored = _read_stored(self.name).items() if self.endings is None else ()
        return self.endings or {name: list(table.columns[-2:]) for name, table in stored}

    def run(
        self,
        folder: Path | None = None,
        replications: int | None = None,
        workers: int | None = None,
        scheduler: str | None = None,
        progress: bool | None = None,
    ) -> Tables:
        """Run or resume every part, and return the summary tables, with ``runs`` for their size."""
        if replications is not None and not self.is_random:
            raise InputError(f"Nothing in {self.name!r} is random, so it has no replications.")
        results = {}
        for name, study in self.parts.items():
            sized = study if replications is None else study.with_replications(replications)
            results[name] = run_study(sized, folder and folder / name, workers, progress, scheduler)
            _refuse_total_failure(results[name])
        runs = pd.DataFrame([{"part": name, **_size(each)} for name, each in results.items()])
        return {"runs": runs, **self.summarise(results)}

    def report(self, tables: Tables) -> str:
        """The report as a self-contained HTML page."""
        return render(
            "cdmref_validation.studies",
            "study.html",
            study=self,
            runs=tables["runs"].set_index("part").rename_axis(None),
            claims=tables["claims"].to_dict("records") if "claims" in tables else [],
            sections=list(self.sections(tables)),
            styles=_STYLES,
        )


def stored_tables(name: str) -> Tables:
    """The summary tables of a study's full-size run, as they come with cdmref."""
    if not (tables := _read_stored(name)):
        raise InputError(f"cdmref comes with no results of {name!r}; run the study instead.")
    return tables


def _read_stored(name: str) -> Tables:
    paths = sorted((_SUMMARIES / name).glob("*.csv"))
    return {path.stem: pd.read_csv(path, keep_default_na=False, na_values="") for path in paths}


def _size(result: StudyResult) -> dict[str, int]:
    return {
        "conditions": len(result.design.conditions),
        "replications": max(result.design.replications),
        "rows": len(result.rows),
        "failures": len(result.failures),
    }


def _refuse_total_failure(result: StudyResult) -> None:
    if len(result.failures) == len(result.rows) > 0:
        raise InputError(
            f"Every replication of {result.design.name!r} failed, the first with "
            f"{result.failures['failure'].iloc[0]}"
        )

"""A study's rows, and their means with Monte Carlo standard errors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import numpy as np
import pandas as pd

from cdmref.errors import InputError, listing
from cdmref.simulation.replication import Record
from cdmref.simulation.study import RESERVED_COLUMNS, Design, Task, Value

_STATISTICS = ["mean", "mcse", "replications", "failures"]


@dataclass(frozen=True, eq=False)
class StudyResult:
    """What a study has produced.

    Attributes
    ----------
    design
        The study's name, seed, conditions and replications.
    rows
        Columns ``condition``, the factors, ``replication``, ``seed``, ``analysis``, ``failure``
        and the analyses' own, in order of condition, replication and analysis.
    failures
        The rows that record a failure, each with its ``traceback``.
    remaining
        How many of the design's replications are not in ``rows``.
    """

    design: Design = field(repr=False)
    rows: pd.DataFrame = field(repr=False)
    failures: pd.DataFrame = field(repr=False)
    remaining: int

    def __repr__(self) -> str:
        return (
            f"<StudyResult {self.design.name!r}: {len(self.rows)} rows, "
            f"{len(self.failures)} failures, {self.remaining} replications remaining>"
        )

    def summary(
        self, values: str | Sequence[str] | None = None, by: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Means over rows, with Monte Carlo standard errors clustered by replication.

        Parameters
        ----------
        values
            Columns to average; by default all the analyses' numeric and boolean ones.
        by
            Columns to group by; by default the factors and ``analysis``.

        Returns
        -------
        DataFrame
            Indexed by ``by`` and ``measure``: ``mean``, ``mcse``, the number of ``replications``
            that gave a value, and the ``failures`` of the group's conditions and analyses.

        Examples
        --------
        >>> from cdmref.simulation import Study, run_study
        >>> analyses = {"echo": lambda data, condition, seed: {"value": data}}
        >>> study = Study("ones", generate=lambda *_: 1.0, analyses=analyses, replications=3)
        >>> run_study(study, workers=1).summary().loc["echo", "value"].to_dict()
        {'mean': 1.0, 'mcse': 0.0, 'replications': 3.0, 'failures': 0.0}
        """
        design_columns = [*self.design.factors, *RESERVED_COLUMNS]
        groups = [*self.design.factors, "analysis"] if by is None else self._columns(by)
        numeric = [name for name in self.rows if pd.api.types.is_numeric_dtype(self.rows[name])]
        if values is None:
            measures = [str(name) for name in numeric if name not in design_columns + groups]
        else:
            measures = self._columns(values)
        if text := [name for name in measures if name not in numeric]:
            raise InputError(f"Cannot average {listing(text)}: not every value is a number.")

        known_on_failure = [name for name in groups if name in design_columns]
        run = self.rows.groupby("condition")["replication"].nunique()
        grouped = (
            self.rows.groupby(groups, sort=False, dropna=False) if groups else [((), self.rows)]
        )
        table = []
        for labels, rows in grouped:
            failures = _count_alike(self.failures[known_on_failure], rows)
            table += [(*labels, name, *_mean(rows, name, run), failures) for name in measures]
        levels = [*groups, "measure"]
        frame = pd.DataFrame(table, columns=range(len(levels) + len(_STATISTICS)))
        frame = frame.set_index(list(range(len(levels)))).rename_axis(levels)
        return frame.set_axis(_STATISTICS, axis="columns")

    def _columns(self, given: str | Sequence[str]) -> list[str]:
        names = [given] if isinstance(given, str) else list(given)
        if unknown := [name for name in names if name not in self.rows]:
            raise InputError(f"The results have no column {listing(unknown)}.")
        return names


def collect(
    design: Design, tasks: Sequence[Task], outcomes: Mapping[Task, list[Record]]
) -> StudyResult:
    """Tabulate the finished ones of ``tasks``, in an order that depends on the design alone."""
    conditions = design.by_key()
    position = {key: index for index, key in enumerate(conditions)}
    finished = [task for task in tasks if task in outcomes]
    rows: list[dict[str, Value]] = []
    tracebacks = []
    for task in sorted(finished, key=lambda task: (position[task.condition], task.replication)):
        labels = {
            "condition": task.condition,
            **conditions[task.condition],
            "replication": task.replication,
            "seed": design.data_seed(task),
        }
        for record in sorted(outcomes[task], key=lambda each: design.analyses.index(each.analysis)):
            if record.failure is not None:
                tracebacks.append(record.traceback)
            elif record.values is None:
                continue
            outcome_labels = {"analysis": record.analysis, "failure": record.failure}
            rows.append({**(record.values or {}), **labels, **outcome_labels})
    leading = ["condition", *design.factors, "replication", "seed", "analysis", "failure"]
    names = dict.fromkeys(leading) | dict.fromkeys(name for row in rows for name in row)
    columns = {name: _column([row.get(name) for row in rows]) for name in names}
    reasons: list[Any] = [row["failure"] for row in rows]
    columns["failure"] = pd.array(reasons, dtype="str")
    failed = np.flatnonzero(pd.notna(columns["failure"]))
    failures = {name: columns[name].take(failed) for name in leading}
    failures["traceback"] = pd.array(tracebacks, dtype="str")
    return StudyResult(
        design,
        pd.DataFrame(columns),
        pd.DataFrame(failures, failed, copy=False),
        remaining=len(tasks) - len(finished),
    )


def _column(values: list[Any]) -> Any:
    """An array of the narrowest type for the values; gaps do not turn integers into floats."""
    kinds = set(map(type, values))
    gaps, kinds = NoneType in kinds, kinds - {NoneType}
    if kinds == {bool}:
        return pd.array(values, dtype="boolean") if gaps else np.array(values, bool)
    if kinds == {int}:
        return pd.array(values, dtype="Int64") if gaps else np.array(values, np.int64)
    if kinds <= {int, float}:
        return np.array(values, float)
    return pd.array(values, dtype="str") if kinds == {str} else np.array(values, object)


def _count_alike(failures: pd.DataFrame, group: pd.DataFrame) -> int:
    """How many failures agree with a group's labels on the columns that they have."""
    alike = np.ones(len(failures), dtype=bool)
    for name in failures:
        label = group[name].iloc[0]
        same = failures[name].isna() if pd.isna(label) else failures[name].isin([label])
        alike &= same.to_numpy(dtype=bool)
    return int(alike.sum())


def _mean(rows: pd.DataFrame, measure: str, run: pd.Series) -> tuple[float, float, int]:
    """A mean over n rows, its standard error, and the number of replications behind it.

    This is the linearised variance of a ratio under stratified cluster sampling, conditions being
    strata and replications clusters: ``sum_c g_c / (g_c - 1) sum_r (u_cr - mean_r u_cr)^2 / n^2``.
    ``u_cr`` totals a replication's deviations from the mean, r covers all ``run`` replications of
    condition c, and ``g_c`` of them gave a value. For one condition and one row per replication
    it is ``s^2 / n``. It is undefined if some ``g_c`` is 1.
    """
    given = rows[rows[measure].notna()]
    values = given[measure].astype(float)
    mean = float(values.mean())
    totals = (values - mean).groupby([given["condition"], given["replication"]]).sum()
    if totals.empty or not np.isfinite(mean):
        return mean, np.nan, len(totals)
    variance = 0.0
    for condition, stratum in totals.groupby(level=0):
        if len(stratum) == 1:
            return mean, np.nan, len(totals)
        padded = np.pad(stratum.to_numpy(), (0, run[condition] - len(stratum)))
        variance += len(stratum) / (len(stratum) - 1) * len(padded) * float(padded.var())
    return mean, float(np.sqrt(variance)) / len(values), len(totals)

"""Running one replication, wherever that happens."""

import copy
import traceback
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cloudpickle
import pandas as pd

from cdmref.errors import InputError
from cdmref.estimation.watching import noting_the_sampler
from cdmref.simulation.study import RESERVED_COLUMNS, Condition, Study, Task, Value, plain_value


@dataclass(frozen=True)
class Record:
    """A row from an analysis, its failure, or (with neither) the fact that it gave no rows."""

    analysis: str
    values: Mapping[str, Value] | None = None
    failure: str | None = None
    traceback: str | None = None


type Outcome = tuple[Task, list[Record]]


class NewDefaultError(InputError):
    """A replication used the sampler, which the results that it was to join cannot have used."""


class Replicator:
    """Turn a study's tasks into outcomes. Executors differ only in where they call this."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._conditions = study.design.by_key()

    def __call__(self, task: Task) -> Outcome:
        with noting_the_sampler() as sampled:
            records = self._records(task)
        if sampled() and not self._study.may_sample:
            raise NewDefaultError(
                f"The stored results of {self._study.design.name!r} are from a cdmref whose "
                f"default fit was BMM, but replication {task.replication} of {task.condition} now "
                'runs the Gibbs sampler, so it was not added. To go on, name method="BMM" in each '
                'fit, and method="plug-in" in classification_accuracy. For the new default fit, or '
                "the default rule of select_models, which samples too, use another folder."
            )
        return task, records

    def _records(self, task: Task) -> list[Record]:
        names = self._study.design.analyses
        try:
            data = self._generate(task)
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # sys.exit and Rust panics are not Exceptions.
            return [_failed(name, error, "The generator failed: ") for name in names]
        return [record for name in names for record in self._analyse(task, name, data)]

    def _generate(self, task: Task) -> Any:
        condition = dict(self._conditions[task.condition])
        return self._study.generate(condition, self._study.design.data_seed(task))

    def _analyse(self, task: Task, name: str, data: Any) -> list[Record]:
        design, condition = self._study.design, self._conditions[task.condition]
        try:
            for_analysis = data if name == design.analyses[-1] else self._copy(task, data)
            returned = self._study.analyses[name](
                for_analysis, dict(condition), design.analysis_seed(task)
            )
            records = [Record(name, _checked(row, condition)) for row in _rows(returned)]
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return [_failed(name, error)]
        return records or [Record(name)]

    def _copy(self, task: Task, data: Any) -> Any:
        """Data that an analysis may change without the next one seeing it."""
        try:
            return copy.deepcopy(data)
        except Exception:
            # Objects refuse copying in many ways; the seed gives the same data again.
            return self._generate(task)


def pack(study: Study) -> bytes:
    """A study as it is sent to workers."""
    try:
        return cloudpickle.dumps(study)
    except Exception as error:
        raise InputError(
            f"The study cannot be sent to worker processes ({error}). Create that object inside "
            "the function that uses it, or run with workers=1."
        ) from error


@lru_cache(maxsize=4)
def unpack(pickled_study: bytes) -> Replicator:
    """Load a study once per worker, so that whatever its functions cache stays cached."""
    try:
        return Replicator(cloudpickle.loads(pickled_study))
    except Exception as error:
        raise InputError(
            f"Worker processes cannot load the study ({error}). Make its functions importable, "
            "or run with workers=1."
        ) from error


def _failed(analysis: str, error: BaseException, prefix: str = "") -> Record:
    reason = f"{prefix}{type(error).__name__}: {error}"
    details = "".join(traceback.format_exception(error))
    return Record(
        analysis,
        failure=str(plain_value("The reason", reason)),
        traceback=str(plain_value("The traceback", details)),
    )


def _rows(returned: object) -> Iterable[object]:
    if isinstance(returned, pd.DataFrame):
        named = [level for level in returned.index.names if level is not None]
        return (returned.reset_index(named) if named else returned).to_dict("records")
    if isinstance(returned, Iterable) and not isinstance(returned, Mapping | pd.Series):
        return returned
    return [returned]


def _checked(row: object, condition: Condition) -> dict[str, Value]:
    if not isinstance(row, Mapping | pd.Series):
        raise InputError(
            "An analysis returns a mapping, an iterable of mappings or a DataFrame; "
            f"this one gave a {type(row).__name__} for a row."
        )
    values = {}
    for name, given in row.items():
        if not isinstance(name, str) or name in RESERVED_COLUMNS:
            raise InputError(f"A row cannot have a column named {name!r}.")
        values[name] = None if given is pd.NA else plain_value(f"Column {name!r}", given)
        if name in condition and values[name] != condition[name]:
            raise InputError(f"Column {name!r} contradicts the factor of that name.")
    return values

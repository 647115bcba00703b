"""Running a study, resuming it and reading it back."""

import copy
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from cdmref.errors import InputError, whole_number
from cdmref.files import PathLike
from cdmref.progress import Progress
from cdmref.simulation.cluster import checked_address, on_cluster
from cdmref.simulation.executors import in_processes, in_this_process
from cdmref.simulation.manifest import predates_sampler, read_manifest
from cdmref.simulation.parts import read_parts
from cdmref.simulation.replication import Outcome, Record
from cdmref.simulation.results import StudyResult, collect
from cdmref.simulation.store import open_store
from cdmref.simulation.study import Condition, Study, Task, condition_key

type _Executor = Callable[[Study, Sequence[Task]], Generator[Outcome]]


def run_study(
    study: Study,
    folder: PathLike | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    scheduler: str | None = None,
) -> StudyResult:
    """Run the replications of a study that its folder does not yet hold.

    Parameters
    ----------
    study
        What to run.
    folder
        Where results are saved as they finish. ``None`` keeps them in memory only.
    workers
        How many processes to use; by default one per available core. 1 runs in this process.
    progress
        ``None`` shows progress on long work in a terminal or notebook.
    scheduler
        In place of ``workers``, the address of a running Dask scheduler. Its workers need the same
        cdmref, but not the folder.

    Raises
    ------
    InputError
        If the folder is in use, or holds another design, a newer format or other files;
        or if its results are from before the Gibbs sampler, and the study now runs that.
    WorkerError
        If a worker process dies, or the scheduler is lost. The folder keeps what had finished.

    Examples
    --------
    >>> study = Study(
    ...     "squares",
    ...     generate=lambda condition, seed: condition["side"],
    ...     analyses={"square": lambda side, condition, seed: {"area": side**2}},
    ...     factors={"side": [2, 3]},
    ...     replications=2,
    ... )
    >>> run_study(study, workers=1).rows["area"].tolist()
    [4, 4, 9, 9]
    """
    executor = _executor(workers, scheduler)
    tasks = study.design.tasks()
    if folder is None:
        outcomes: dict[Task, list[Record]] = {}
        _execute(study, tasks, outcomes.__setitem__, executor, progress)
        return collect(study.design, tasks, outcomes)
    with open_store(Path(folder), study.design) as store:
        study = copy.copy(study)
        study.may_sample = not predates_sampler(Path(folder))
        pending = [task for task in tasks if task not in store.outcomes]
        _execute(study, pending, store.add, executor, progress)
    return collect(study.design, tasks, store.outcomes)


def run_replication(study: Study, condition: Condition, replication: int = 0) -> StudyResult:
    """Run one replication alone, in this process, with the seeds that it has in the whole study.

    Examples
    --------
    >>> analyses = {"echo": lambda data, condition, seed: {"value": data}}
    >>> study = Study("seeds", generate=lambda _, seed: seed, analyses=analyses, replications=3)
    >>> alone = run_replication(study, {}, 2).rows["value"].item()
    >>> alone == run_study(study, workers=1).rows["value"].tolist()[2]
    True
    """
    task = Task(condition_key(condition), whole_number("replication", replication, least=0))
    if task.condition not in study.design.by_key():
        raise InputError(f"{task.condition} is not a condition of {study.design.name!r}.")
    return collect(study.design, [task], dict(in_this_process(study, [task])))


def load_study(folder: PathLike) -> StudyResult:
    """Read the results in a folder, whether its run is finished, stopped or under way.

    Examples
    --------
    >>> import tempfile
    >>> study = Study("one", generate=lambda *_: None, analyses={"a": lambda *_: {"value": 1}})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = run_study(study, folder, workers=1)
    ...     load_study(folder)
    <StudyResult 'one': 1 rows, 0 failures, 0 replications remaining>
    """
    design = read_manifest(Path(folder))
    return collect(design, design.tasks(), read_parts(Path(folder)))


def _executor(workers: int | None, scheduler: str | None) -> _Executor:
    if scheduler is not None:
        if workers is not None:
            raise InputError(
                "Give workers or scheduler, not both: a scheduler has its own workers."
            )
        return partial(on_cluster, address=checked_address(scheduler))
    if workers is not None:
        workers = whole_number("workers", workers, least=1)
    return in_this_process if workers == 1 else partial(in_processes, workers=workers)


def _execute(
    study: Study,
    tasks: Sequence[Task],
    keep: Callable[[Task, list[Record]], None],
    executor: _Executor,
    progress: bool | None,
) -> None:
    outcomes = executor(study, tasks)
    with Progress(study.design.name, len(tasks), progress) as bar, closing(outcomes):
        for task, records in outcomes:
            keep(task, records)
            bar.advance()

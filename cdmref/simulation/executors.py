"""Where replications run. An executor yields each task's outcome once, in any order."""

import ctypes
import functools
import itertools
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import cloudpickle
from joblib.externals import loky
from threadpoolctl import threadpool_limits

from cdmref.errors import InputError
from cdmref.simulation.replication import Outcome, Replicator
from cdmref.simulation.study import Study, Task

THREADS_VARIABLE = "CDMREF_THREADS"
_ONE_THREAD = dict.fromkeys(
    [
        THREADS_VARIABLE,
        "BLIS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "NUMBA_NUM_THREADS",
        "NUMEXPR_NUM_THREADS",
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "RAYON_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
    ],
    "1",
)
# One running and one waiting, so that no worker idles while its result travels.
_TASKS_PER_WORKER = 2
_PR_SET_PDEATHSIG = 1

_pickled_study = b""


class WorkerError(RuntimeError):
    """A worker process died, as by a crash in compiled code or a lack of memory."""


def in_this_process(study: Study, tasks: Sequence[Task]) -> Generator[Outcome]:
    """Run the tasks one by one, on one thread as a worker would."""
    replicate = Replicator(study)
    with _one_thread(), _noting_interrupts() as interrupted:
        for task in tasks:
            outcome = replicate(task)
            # Samplers catch Ctrl-C and return what they have, which must not be stored.
            if interrupted():
                raise KeyboardInterrupt
            yield outcome


def in_processes(study: Study, tasks: Sequence[Task], workers: int | None) -> Generator[Outcome]:
    """Run the tasks in worker processes that last for the whole run, one per core by default."""
    if not tasks:
        return
    count = min(workers or loky.cpu_count(), len(tasks))
    pickled = pack(study)
    lifeline, held_end = Pipe(duplex=False)
    pool = loky.ProcessPoolExecutor(
        count, initializer=_start_worker, initargs=(pickled, lifeline), env=_ONE_THREAD
    )
    waiting = iter(tasks)
    running: dict[Future[Outcome], Task] = {}
    try:
        while True:
            for task in itertools.islice(waiting, count * _TASKS_PER_WORKER - len(running)):
                running[pool.submit(_replicate, task)] = task
            if not running:
                return
            finished = wait(running, return_when=FIRST_COMPLETED).done
            for future in finished:
                if future.exception() is None:
                    del running[future]
                    yield future.result()
            for future in finished & running.keys():
                future.result()
    except BrokenExecutor as error:
        for future in [each for each in running if each.done() and each.exception() is None]:
            del running[future]
            yield future.result()
        suspects = "; ".join(
            f"replication {task.replication} of {task.condition}"
            for task in itertools.islice(running.values(), count)
        )
        raise WorkerError(
            "A worker process died, perhaps by a crash in compiled code or a lack of memory. "
            f"Under way: {suspects or 'nothing'}. If the run has a folder, finished "
            "replications are kept there and running it again resumes."
        ) from error
    finally:
        pool.shutdown(kill_workers=bool(running))
        lifeline.close()
        held_end.close()


def pack(study: Study) -> bytes:
    """A study as it is sent to workers."""
    try:
        return cloudpickle.dumps(study)
    except Exception as error:
        raise InputError(
            f"The study cannot be sent to worker processes ({error}). Create that object inside "
            "the function that uses it, or run with workers=1."
        ) from error


def _start_worker(pickled_study: bytes, lifeline: Connection) -> None:
    global _pickled_study
    _pickled_study = pickled_study
    # Ctrl-C reaches the whole process group; the parent alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Given psutil, loky replaces a worker that grows by 300 MB, and its compiled models with it.
    loky.process_executor._USE_PSUTIL = False
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    if sys.platform == "linux":
        # Unlike the thread, this acts even while compiled code holds the interpreter lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def _exit_with_parent(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(1)


@functools.lru_cache(maxsize=4)
def unpack(pickled_study: bytes) -> Replicator:
    """Load a study once per worker, so that whatever its functions cache stays cached."""
    try:
        return Replicator(cloudpickle.loads(pickled_study))
    except Exception as error:
        raise InputError(
            f"Worker processes cannot load the study ({error}). Make its functions importable, "
            "or run with workers=1."
        ) from error


def _replicate(task: Task) -> Outcome:
    return unpack(_pickled_study)(task)


@contextmanager
def _one_thread() -> Iterator[None]:
    before = os.environ.get(THREADS_VARIABLE)
    os.environ[THREADS_VARIABLE] = "1"
    try:
        with threadpool_limits(1):
            yield
    finally:
        if before is None:
            del os.environ[THREADS_VARIABLE]
        else:
            os.environ[THREADS_VARIABLE] = before


@contextmanager
def _noting_interrupts() -> Iterator[Callable[[], bool]]:
    noted = threading.Event()

    def interrupt(*_: object) -> None:
        noted.set()
        raise KeyboardInterrupt

    watch = (
        threading.current_thread() is threading.main_thread()
        and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    )
    if watch:
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield noted.is_set
    finally:
        if watch:
            signal.signal(signal.SIGINT, signal.default_int_handler)

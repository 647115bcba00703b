"""Running compiled work on several threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from cdmref.errors import InputError


def thread_count() -> int:
    """``CDMREF_THREADS`` if it is set, or else the cores that this process may use."""
    if given := os.environ.get("CDMREF_THREADS"):
        if not given.isdecimal() or int(given) < 1:
            raise InputError(f"CDMREF_THREADS must be a whole number, 1 or more, not {given!r}.")
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    """A pool for one ``with`` block. Long tasks should watch ``cancel``, set when it is left."""

    def __init__(self) -> None:
        self.cancel = threading.Event()
        self._count = thread_count()
        self._owner = threading.current_thread()
        self._pool: ThreadPoolExecutor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancel.set()
        if self._pool is not None:
            self._pool.shutdown(cancel_futures=True)

    def map[T, R](self, function: Callable[[T], R], tasks: Sequence[T]) -> Iterator[R]:
        """Results in the order of the tasks. A task that maps in turn stays on its own thread."""
        if self._count == 1 or len(tasks) == 1 or threading.current_thread() is not self._owner:
            return map(function, tasks)
        self._pool = self._pool or ThreadPoolExecutor(self._count)
        return self._pool.map(function, tasks)

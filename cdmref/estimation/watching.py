"""Noticing that the sampler is used. It imports nothing heavy, as every worker loads it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_watchers: set[threading.Event] = set()


@contextmanager
def noting_the_sampler() -> Iterator[Callable[[], bool]]:
    """Tell whether the sampler was set up meanwhile, on any thread of this process."""
    _watchers.add(noted := threading.Event())
    try:
        yield noted.is_set
    finally:
        _watchers.remove(noted)


def note_the_sampler() -> None:
    """Every estimator that samples calls this."""
    for watcher in _watchers.copy():
        watcher.set()

"""A results folder while a run owns it."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import reduce
from itertools import islice
from operator import and_
from pathlib import Path

import filelock

from cdmref.errors import InputError, listing
from cdmref.files import is_scratch, refuse_read_only, write_files
from cdmref.simulation.manifest import MANIFEST, read_manifest, update_manifest
from cdmref.simulation.parts import list_parts, read_parts, write_part
from cdmref.simulation.replication import NewDefaultError, Record
from cdmref.simulation.study import Design, Task

_LOCK = ".lock"
_SAVE_SECONDS = 2.0
_MOST_PARTS = 200


class Store:
    """Outcomes that a thread saves every few seconds, so none waits behind a slow replication."""

    def __init__(self, folder: Path) -> None:
        self.outcomes = read_parts(folder)
        self._folder = folder
        self._mode = _strictest_mode([folder / MANIFEST, *list_parts(folder)])
        self._saved = len(self.outcomes)
        self._stop = threading.Event()
        self._thread = ThreadPoolExecutor(1)
        self._saving = self._thread.submit(self._keep_saving)

    def add(self, task: Task, records: list[Record]) -> None:
        """Take a new outcome, or raise the error that has stopped the saving."""
        self.outcomes[task] = records
        if self._saving.done():
            self._saving.result()

    def close(self) -> None:
        """Save what is left."""
        self._stop.set()
        self._thread.shutdown()
        self._save()

    def merge(self) -> None:
        """Replace the files by one."""
        parts = list_parts(self._folder)
        if len(parts) > 1:
            write_part(
                self._folder, dict(islice(self.outcomes.copy().items(), self._saved)), self._mode
            )
            for part in parts:
                part.unlink()

    def _keep_saving(self) -> None:
        while not self._stop.wait(_SAVE_SECONDS):
            self._save()
            if len(list_parts(self._folder)) > _MOST_PARTS:
                self.merge()

    def _save(self) -> None:
        if new := dict(islice(self.outcomes.copy().items(), self._saved, None)):
            write_part(self._folder, new, self._mode)
            self._saved += len(new)


@contextmanager
def open_store(folder: Path, design: Design) -> Iterator[Store]:
    """Take a folder for one run, creating it if need be."""
    lock = _acquire(folder)
    try:
        for part in list_parts(folder):
            refuse_read_only(part)
        manifest = folder / MANIFEST
        before = {manifest: manifest.read_bytes()} if manifest.exists() else {}
        update_manifest(folder, design)
        for scratch in filter(is_scratch, folder.iterdir()):
            scratch.unlink()
        try:
            with closing(Store(folder)) as store:
                yield store
        except NewDefaultError:
            write_files(before)  # or the folder would lack the replications that were refused
            raise
        store.merge()
    finally:
        lock.release()


def _strictest_mode(paths: list[Path]) -> int:
    """New files, which take over the results of old ones, are as private as any of those."""
    return reduce(and_, (path.stat().st_mode for path in paths), 0o666)


def _acquire(folder: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder / _LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        refuse_read_only(folder)
        _refuse_foreign(folder)
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"Another run is using {folder}. Wait for it, or stop it.") from None
    except OSError as error:
        raise InputError(f"Cannot use {folder} as a folder: {error.strerror or error}.") from error
    return lock


def _refuse_foreign(folder: Path) -> None:
    """Leave no trace, not even a lock file, among someone else's files."""
    names = sorted(
        path.name for path in folder.iterdir() if path.name != _LOCK and not is_scratch(path)
    )
    if MANIFEST in names:
        read_manifest(folder)
    elif names:
        raise InputError(
            f"{folder} is not a study's folder and is not empty: it holds {listing(names)}. "
            "Use a new or empty folder."
        )

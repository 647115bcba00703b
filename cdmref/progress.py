"""A progress bar on standard error, for work that turns out to be long."""

import sys
import threading
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

_PATIENCE_SECONDS = 1.0
_SECONDS_BETWEEN_LINES = 10.0


class Progress:
    """Count steps of work inside a ``with`` block.

    ``show=None`` draws the bar once the work has lasted a second, and only in a terminal or a
    notebook; ``at_once`` is for work whose first step is already long. ``False`` never draws it.
    ``True`` always shows progress, in a pipe or a file as a plain line every few seconds.
    """

    def __init__(
        self, description: str, total: int | None, show: bool | None, at_once: bool = False
    ) -> None:
        self._description = description
        self._total = total
        self._done = 0
        self._bar: rich.progress.Progress | None = None
        watched = (show or show is None) and _someone_is_watching()
        patience = 0 if show or at_once else _PATIENCE_SECONDS
        self._due = time.monotonic() + patience if watched else None
        self._transient = not show
        self._ended = threading.Event()
        self._printer = (
            threading.Thread(target=self._print_lines, daemon=True)
            if show and not watched
            else None
        )

    def __enter__(self) -> Self:
        if self._printer is not None:
            self._printer.start()
        self.advance(0)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()
        if self._printer is not None:
            self._ended.set()
            self._printer.join()

    def advance(self, steps: int = 1, description: str | None = None) -> None:
        """Record finished steps, and optionally say what is under way now."""
        self._done += steps
        self._description = description or self._description
        if self._due is None or time.monotonic() < self._due:
            return
        if self._bar is None:
            self._bar = self._start()
        self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._description)

    def _print_lines(self) -> None:
        began, total = time.monotonic(), "" if self._total is None else f"/{self._total}"

        def print_line() -> None:
            line = f"{self._description}: {self._done}{total}, {time.monotonic() - began:.0f} s"
            print(line, file=sys.stderr, flush=True)

        print_line()
        while not self._ended.wait(_SECONDS_BETWEEN_LINES):
            print_line()
        print_line()

    def _start(self) -> "rich.progress.Progress":
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=self._transient,
            redirect_stdout=False,
        )
        bar.add_task(self._description, total=self._total)
        bar.start()
        return bar


def _someone_is_watching() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())

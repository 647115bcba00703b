"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import rich.progress

_PATIENCE_SECONDS = 1.0


class Progress:
    """Count steps of work inside a ``with`` block.

    ``show=None`` draws the bar once the work has lasted a second, and only in a terminal or a
    notebook. ``True`` always draws it and ``False`` never does.
    """

    def __init__(self, description: str, total: int | None, show: bool | None) -> None:
        self._description = description
        self._total = total
        self._done = 0
        self._bar: rich.progress.Progress | None = None
        watched = show or (show is None and _someone_is_watching())
        self._due = time.monotonic() + (0 if show else _PATIENCE_SECONDS) if watched else None
        self._transient = not show

    def __enter__(self) -> Self:
        self.advance(0)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def advance(self, steps: int = 1, description: str | None = None) -> None:
        """Record finished steps, and optionally say what is under way now."""
        self._done += steps
        self._description = description or self._description
        if self._due is None or time.monotonic() < self._due:
            return
        if self._bar is None:
            self._bar = self._start()
        self._bar.update(self._bar.task_ids[0], completed=self._done, description=self._description)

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

"""Progress of work that turns out to be long, in a terminal, a notebook or a log."""

import html
import multiprocessing
import sys
import threading
import time
from collections.abc import Iterator
from functools import cache
from typing import Self

_PATIENCE_SECONDS = 1.0
_SECONDS_BETWEEN_FRAMES = 0.25
_SECONDS_BETWEEN_LINES = 10.0

# Held by the outermost work that shows progress, so that bars never overlap.
_SCREEN = threading.Lock()


class Progress:
    """Count steps of work inside a ``with`` block.

    ``show=None`` draws the bar once the work has lasted a second, and only in a terminal or a
    notebook; ``at_once`` is for work that is always long. ``False`` never draws it. ``True``
    always shows progress, in a pipe or a file as a plain line every few seconds. A thread does
    the drawing, so one long step, such as compiling, is shown too.
    """

    def __init__(
        self, description: str, total: int | None, show: bool | None, at_once: bool = False
    ) -> None:
        self._description = description
        self._total = total
        self._done = 0
        self._show = show
        self._patience = 0 if show or at_once else _PATIENCE_SECONDS
        self._drawer: threading.Thread | None = None

    def __enter__(self) -> Self:
        wanted = _someone_is_watching() if self._show is None else self._show
        if wanted and _SCREEN.acquire(blocking=False):
            self._began, self._ended = time.monotonic(), threading.Event()
            self._drawer = threading.Thread(target=self._draw, daemon=True)
            self._drawer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._drawer is not None:
            self._ended.set()
            _SCREEN.release()
            self._drawer.join()

    def advance(self, steps: int = 1, description: str | None = None) -> None:
        """Record finished steps, and optionally say what is under way now."""
        self._done += steps
        self._description = description or self._description

    def _draw(self) -> None:
        if self._patience and self._ended.wait(self._patience):
            return
        if _in_notebook():
            self._draw_in_notebook()
        elif _in_terminal():
            self._draw_in_terminal()
        else:
            for _ in self._frames(_SECONDS_BETWEEN_LINES):
                print(self._line(), file=sys.stderr, flush=True)

    def _frames(self, seconds: float) -> Iterator[None]:
        """Yield now, at every interval, and once more when the work ends."""
        yield
        while not self._ended.wait(seconds):
            yield
        yield

    def _line(self) -> str:
        total = "" if self._total is None else f"/{self._total}"
        return f"{self._description}: {self._done}{total}, {time.monotonic() - self._began:.0f} s"

    def _draw_in_notebook(self) -> None:
        # Rich's bar would need ipywidgets here.
        from IPython.display import display

        handle = display({"text/plain": ""}, raw=True, display_id=True)
        for _ in self._frames(_SECONDS_BETWEEN_FRAMES):
            line, filled = self._line(), ""
            if self._total and self._done:
                left = (time.monotonic() - self._began) * (self._total / self._done - 1)
                line += f", about {left:.0f} s left"
                filled = f' value="{self._done}" max="{self._total}"'
            bar = f"<progress{filled}></progress> {html.escape(line)}"
            handle.update({"text/html": bar}, raw=True)
        if not self._show:
            handle.update({"text/plain": ""}, raw=True)

    def _draw_in_terminal(self) -> None:
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            *([] if self._total is None else [progress.MofNCompleteColumn()]),
            progress.TimeElapsedColumn(),
            *([] if self._total is None else [progress.TimeRemainingColumn()]),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=not self._show,
            redirect_stdout=False,
        )
        task = bar.add_task(self._description, total=self._total)
        with bar:
            for _ in self._frames(_SECONDS_BETWEEN_FRAMES):
                bar.update(task, completed=self._done, description=self._description, refresh=True)


@cache
def announce(message: str) -> None:
    """Explain a wait, once in a process, on standard error. Workers leave that to their parent."""
    if sys.stderr is not None and multiprocessing.parent_process() is None:
        print(message, file=sys.stderr, flush=True)


def _someone_is_watching() -> bool:
    # Worker processes share their parent's terminal, and would draw over its bar.
    return (_in_notebook() or _in_terminal()) and multiprocessing.parent_process() is None


def _in_notebook() -> bool:
    if "ipykernel" not in sys.modules:
        return False
    from IPython import get_ipython

    return hasattr(get_ipython(), "kernel")


def _in_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()

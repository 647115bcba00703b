"""How one step ended."""

import _thread
import faulthandler
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from numba.core.compiler_lock import global_compiler_lock

from cdmref.errors import FitWarning, InputError, InputWarning
from cdmref_validation.stress.inspection import NAN_IN_TEXT

FINE, REFUSED, CRASH, HANG, NAN = "fine", "refused", "crash", "hang", "unexplained NaN"
FAILURES = CRASH, HANG, NAN

_TICKS = 20  # looks at the clock within the limit
_IDLE_FACTOR = 10  # a step that waits uses no CPU, so this many limits of wall time end it too
_STUCK_SECONDS = 300
_STDERR = 2


@dataclass(frozen=True)
class Outcome:
    """``cause`` is the same for all failures of one kind; ``seconds`` are of CPU time."""

    outcome: str
    cause: str
    details: str
    seconds: float


class _Overdue(BaseException):
    """Not an ``Exception``, lest the code under test catch it."""


def attempt(work: Callable[[], Iterable[str]], limit: float, may_refuse: bool = True) -> Outcome:
    """Run some work that names its unexplained NaNs. Any warning but cdmref's own is a crash."""
    began = time.process_time()
    try:
        with warnings.catch_warnings(action="error"), _limited(limit):
            warnings.simplefilter("ignore", FitWarning)
            warnings.simplefilter("ignore", InputWarning)
            places = list(work())
        ending = (NAN, places[0], ", ".join(places)) if places else (FINE, "", "")
    except _Overdue:
        ending = HANG, f"over {limit:g} s", traceback.format_exc()
    except Exception as error:
        # A refusal that speaks of a NaN is about one that cdmref made itself.
        if may_refuse and isinstance(error, InputError) and not NAN_IN_TEXT.search(str(error)):
            ending = REFUSED, _origin(error), str(error)
        else:
            ending = CRASH, _origin(error), traceback.format_exc()
    return Outcome(*ending, time.process_time() - began)


def _origin(error: Exception) -> str:
    frames = traceback.walk_tb(error.__traceback__)
    ours = [frame for frame, _ in frames if frame.f_globals["__name__"].startswith("cdmref")]
    code = ours[-1].f_code
    return f"{type(error).__name__} in {Path(code.co_filename).name}, {code.co_qualname}"


@contextmanager
def _limited(limit: float) -> Iterator[None]:
    """Stop work that passes the limit, not counting what Numba spends on compiling.

    Python hears no signal inside a compiled call, so one that never returns ends the process.
    """
    last, spent = (time.process_time(), time.monotonic()), [0.0, 0.0]

    def look(*_: object) -> None:
        nonlocal last
        faulthandler.dump_traceback_later(_STUCK_SECONDS, exit=True, file=_STDERR)
        before, last = last, (time.process_time(), time.monotonic())
        if not global_compiler_lock.is_locked():
            spent[0] += last[0] - before[0]
            spent[1] += last[1] - before[1]
        if spent[0] > limit or spent[1] > _IDLE_FACTOR * limit:
            raise _Overdue

    try:
        look()
        with (_alarms if hasattr(signal, "setitimer") else _interruptions)(look, limit / _TICKS):
            yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextmanager
def _alarms(handle: Callable[..., None], seconds: float) -> Iterator[None]:
    before = signal.signal(signal.SIGALRM, handle)
    try:
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


@contextmanager
def _interruptions(handle: Callable[..., None], seconds: float) -> Iterator[None]:
    """For Windows, which has no alarms. Unlike those, these do not end a call that waits."""
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(seconds):
            _thread.interrupt_main(signal.SIGTERM)

    before, ticker = signal.signal(signal.SIGTERM, handle), threading.Thread(target=tick)
    try:
        ticker.start()
        yield
    finally:
        ended.set()
        ticker.join()
        signal.signal(signal.SIGTERM, before)

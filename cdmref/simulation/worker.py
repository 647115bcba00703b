"""The life of a worker process. It loads no library until it can be stopped with its parent."""

import ctypes
import gc
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection

_PR_SET_PDEATHSIG = 1

_connections: list[Connection] = []  # every worker's, until this one knows its number


def prepare(connections: Sequence[Connection], lifeline: Connection) -> None:
    """Tie this process's life to its parent's, and keep the connections that it inherited."""
    _connections.extend(connections)
    # Ctrl-C reaches the whole process group; the parent alone answers it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, args=(lifeline,), daemon=True).start()
    if sys.platform == "linux":
        # Unlike the thread, this acts even while compiled code holds the interpreter lock.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def serve(number: int, pickled_study: bytes) -> None:
    """Answer each task with its outcome, or with what stopped it, until the parent hangs up."""
    parent = _connections.pop(number)
    for other in _connections:
        other.close()  # or the parent would not hear of its worker's death
    # Imports make no garbage worth the search, which would slow both the start and the end.
    gc.disable()
    from cdmref.simulation.replication import unpack

    try:
        replicate = unpack(pickled_study)
        gc.freeze()
        gc.enable()
        with suppress(EOFError, ConnectionError):
            while True:
                parent.send(replicate(parent.recv()))
    except (Exception, KeyboardInterrupt) as error:
        parent.send(error)
        # Until the parent ends it: a free worker would take the call meant for another.
        threading.Event().wait()
    gc.freeze()


def _exit_with_parent(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(1)

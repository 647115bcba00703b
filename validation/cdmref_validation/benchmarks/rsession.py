"""A warm R process that times code on request."""

import json
import os
import signal
import subprocess
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow.csv

from cdmref_validation.benchmarks.cases import Case

_SERVER = Path(__file__).with_name("session.R")
_WORTH_KEEPING = 1.0  # seconds


class RError(Exception):
    """The R code failed."""


def _kill(process: subprocess.Popen[str]) -> None:
    """End R, and any script that it is waiting for."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()


class RSession:
    """Runs R code inside a ``with`` block, starting R again after a time limit has ended it."""

    def __init__(self, rscript: str) -> None:
        self._rscript = rscript
        self._folder = tempfile.TemporaryDirectory()
        self._process: subprocess.Popen[str] | None = None
        self._loaded: Case | None = None
        self._too_slow: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stop()
        self._folder.cleanup()

    def run(self, code: str, limit: float | None = None) -> tuple[float, float]:
        """The seconds that the code took by R's own clock, and the number that it ended with."""
        script = Path(self._folder.name, "request.R")
        script.write_text(code, encoding="utf-8")
        if self._process is None:
            self._process = subprocess.Popen(
                [self._rscript, str(_SERVER)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                start_new_session=True,
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        # R's own time limit is an error like any other, and the packages' optimisers catch it.
        alarm = threading.Timer(limit or threading.TIMEOUT_MAX, _kill, [process])
        began = time.monotonic()
        alarm.start()
        try:
            print(script, file=process.stdin, flush=True)
            answer = next((line for line in process.stdout if line.startswith("answer ")), None)
        finally:
            alarm.cancel()
        if answer is None:
            self._stop()
            late = limit is not None and time.monotonic() - began >= limit
            raise TimeoutError if late else RError("R ended unexpectedly")
        _, seconds, value = answer.strip().split(" ", 2)
        if seconds == "error":
            raise RError(value)
        return float(seconds), float(value.replace("NA", "nan"))

    def has(self, package: str) -> bool:
        """Load a package, if it is installed."""
        return bool(self.run(f"requireNamespace({json.dumps(package)}, quietly = TRUE)")[1])

    def load(self, case: Case, setup: str, limit: float) -> None:
        """Put a data set into ``X``, ``Q`` and ``W``, and run a workload's setup.

        What took long to set up is kept on disk, for the R that follows a stopped one.
        """
        image = json.dumps(str(Path(self._folder.name, "image.RData")))
        keep = f"save.image({image}, compress = FALSE); 0"
        if case is not self._loaded:
            self.run("rm(list = ls()); 0")
            weights = case.sampling_weights if case.weighted else np.ones(len(case.responses))
            for name, table in (("X", case.responses), ("Q", case.q), ("W", pd.DataFrame(weights))):
                path = Path(self._folder.name, f"{name}.csv")
                pyarrow.csv.write_csv(pyarrow.table(table.reset_index(drop=True)), path)
                self.run(f"{name} <- as.matrix(read.csv({json.dumps(str(path))})); 0")
            self.run(f"W <- c(W); {keep}")
            self._loaded, self._too_slow = case, set()
        self.run(f'if (!exists("X")) load({image}, globalenv()); 0')
        try:
            if setup in self._too_slow:
                raise TimeoutError
            if self.run(f"{setup}\n0", limit)[0] > _WORTH_KEEPING:
                self.run(keep)
        except TimeoutError:
            self._too_slow.add(setup)
            raise RError(f"its untimed fit took over {limit:.0f} s") from None

    def _stop(self) -> None:
        if self._process is not None:
            _kill(self._process)
            self._process.communicate()
            self._process = None

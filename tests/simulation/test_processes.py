"""Real worker processes, and real signals."""

import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from cdmref.errors import InputError
from cdmref.simulation import Study, WorkerError, load_study, run_study

# Its functions live in __main__. While "hold" exists, the last two conditions stall:
# on Linux inside C code that keeps the interpreter lock.
SCRIPT = """
import ctypes, os, pathlib, signal, sys, time
import numpy as np
from cdmref.simulation import Study, run_study

def generate(condition, seed):
    if condition["n"] > 10 and os.path.exists("hold"):
        pathlib.Path(f"{os.getpid()}.pid").touch()
        (ctypes.PyDLL(None).sleep if sys.platform == "linux" else time.sleep)(60)
    return np.random.default_rng(seed).normal(size=condition["n"])

analyses = {"mean": lambda data, condition, seed: {"mean": data.mean()}}
study = Study(
    "toy", generate=generate, analyses=analyses, factors={"n": range(1, 13)}, replications=3
)
if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    run_study(study, "out", workers=2)
"""


def wait_until(happened, seconds=30):
    deadline = time.monotonic() + seconds
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def alive(pid):
    if sys.platform == "linux":
        with suppress(FileNotFoundError, ProcessLookupError):
            return "zombie" not in Path(f"/proc/{pid}/status").read_text()
        return False
    return subprocess.run(["ps", "-p", pid], capture_output=True).returncode == 0


@pytest.fixture
def stalled(tmp_path):
    """A run in another process that has finished ten replications, and that run's study."""
    if sys.platform == "win32":
        pytest.skip("needs POSIX signals")
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "hold").touch()
    process = subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, process_group=0)
    try:
        names = {"__name__": "script"}
        exec(SCRIPT, names)
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
        yield process, names["study"]
    finally:
        process.kill()
        process.wait()


def assert_workers_end(folder):
    wait_until(lambda: not any(alive(path.stem) for path in folder.glob("*.pid")), seconds=3)


def test_a_killed_run_resumes_to_equal_a_serial_run(stalled, tmp_path):
    process, study = stalled
    folder = tmp_path / "out"
    with pytest.raises(InputError, match="Another run"):
        run_study(study, folder)
    wait_until(lambda: load_study(folder).remaining == 26)
    process.kill()
    process.wait()
    assert_workers_end(tmp_path)
    resumed = run_study(study, folder, workers=2)
    serial = run_study(study, workers=1)
    pd.testing.assert_frame_equal(resumed.rows, serial.rows, check_exact=True)
    assert [len(pd.read_parquet(part)) for part in folder.glob("*.parquet")] == [36]


def test_ctrl_c_stops_at_once_and_saves_finished_work(stalled, tmp_path):
    process, _ = stalled
    time.sleep(0.2)  # The last result may still be on its way to the parent.
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(timeout=5) == -signal.SIGINT
    assert_workers_end(tmp_path)
    assert load_study(tmp_path / "out").remaining == 26


def test_a_dead_worker_is_an_error_and_finished_work_is_kept(tmp_path):
    def generate(condition, seed):
        if condition["n"] == 20:
            os._exit(1)
        return np.random.default_rng(seed).random()

    analyses = {"a": lambda data, *_: {"x": data}}
    study = Study("toy", generate=generate, analyses=analyses, factors={"n": range(21)})
    with pytest.raises(WorkerError, match=r'replication 0 of \{"n": 20\}'):
        run_study(study, tmp_path, workers=2)
    assert load_study(tmp_path).remaining in (1, 2)


def test_workers_use_one_thread_and_keep_their_caches(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    cache = []

    def report(*_):
        from threadpoolctl import threadpool_info

        cache.append(None)
        return {
            "pid": os.getpid(),
            "calls": len(cache),
            "blas": max((pool["num_threads"] for pool in threadpool_info()), default=1),
            "threads": os.environ["CDMREF_THREADS"],
        }

    study = Study("toy", generate=lambda *_: None, analyses={"a": report}, replications=12)
    rows = run_study(study).rows
    assert os.getpid() not in set(rows["pid"])
    assert (set(rows["blas"]), set(rows["threads"])) == ({1}, {"1"})
    assert rows.groupby("pid")["calls"].max().sum() == 12


def test_a_study_that_cannot_reach_workers_is_refused():
    lock = threading.Lock()
    study = Study("toy", generate=lambda *_: lock, analyses={"a": print})
    with pytest.raises(InputError, match="workers=1"):
        run_study(study, workers=2)
    with pytest.raises(InputError, match="workers must be"):
        run_study(study, workers=0)


def test_a_study_that_workers_cannot_load_is_refused():
    class Unloadable:
        def __reduce__(self):
            return int, ("no number",)

    lost = Unloadable()
    study = Study("toy", generate=lambda *_: lost, analyses={"a": print}, replications=6)
    with pytest.raises(InputError, match=r"cannot load the study.*no number"):
        run_study(study, workers=3)
    assert not multiprocessing.active_children()


def test_a_worker_whose_cache_grows_large_is_not_replaced():
    cache = []

    def report(data, condition, seed):
        if len(cache) == 1:  # loky replaces a worker that grows by 300 MB between two calls
            cache.append(np.ones(40_000_000))
            time.sleep(1.1)
        else:
            cache.append(None)
        return {"pid": os.getpid()}

    study = Study("toy", generate=lambda *_: None, analyses={"a": report}, replications=12)
    assert run_study(study, workers=2).rows["pid"].nunique() <= 2

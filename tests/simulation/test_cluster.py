"""A real Dask scheduler and two workers, each a process of its own, on loopback only."""

import os
import socket
import subprocess
import sys
import threading
import time

import dask

# Its defaults must load before a test sets an option: leaving `dask.config.set` would drop them.
import distributed  # noqa: F401
import numpy as np
import pandas as pd
import pytest

from cdmref.errors import InputError
from cdmref.simulation import Study, WorkerError, load_study, run_study

# With no argument a scheduler, or else a worker of the one at that address. It prints its own.
NODE = """
import asyncio, sys

def loopback_only(event, arguments):
    if event in ("socket.bind", "socket.connect") and arguments[1][0] != "127.0.0.1":
        raise RuntimeError(f"{event} to {arguments[1]}")

sys.addaudithook(loopback_only)
import distributed

async def main():
    local = {"host": "127.0.0.1", "port": 0, "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    if sys.argv[1:]:
        node = distributed.Worker(sys.argv[1], nthreads=1, local_directory=".", **local)
    else:
        node = distributed.Scheduler(allowed_failures=1, **local)
    async with node:
        print(node.address, flush=True)
        await node.finished()

asyncio.run(main())
"""


@pytest.fixture
def cluster(tmp_path):
    """The scheduler's address, and the processes: the scheduler first."""
    processes = []

    def start(*arguments):
        command = [sys.executable, "-c", NODE, *arguments]
        processes.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True))

    try:
        start()
        address = processes[0].stdout.readline().strip()
        assert address.startswith("tcp://127.0.0.1:")
        start(address)
        start(address)
        assert all(worker.stdout.readline() for worker in processes[1:])
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def stalling_study(marks):
    """The first process to reach condition 30 leaves its number in ``marks``, and hangs."""

    def generate(condition, seed):
        if condition["n"] == 30 and not any(marks.glob("*.pid")):
            (marks / f"{os.getpid()}.pid").touch()
            time.sleep(60)
        return np.random.default_rng(seed).normal(size=condition["n"])

    def mean(data, condition, seed):
        if condition["n"] == 7:
            raise ValueError("seven")
        return {"mean": data.mean(), "threads": os.environ["CDMREF_THREADS"]}

    factors = {"n": range(1, 41)}
    return Study("toy", generate=generate, analyses={"mean": mean}, factors=factors, replications=5)


def kill_when_stalled(marks, choose):
    def watch():
        deadline = time.monotonic() + 50
        while not any(marks.glob("*.pid")) and time.monotonic() < deadline:
            time.sleep(0.02)
        choose(int(next(marks.glob("*.pid")).stem)).kill()

    thread = threading.Thread(target=watch)
    thread.start()
    return thread


def test_a_run_that_loses_a_worker_equals_a_serial_run(cluster, tmp_path):
    address, (_, *workers) = cluster
    study = stalling_study(tmp_path)
    killer = kill_when_stalled(tmp_path, {worker.pid: worker for worker in workers}.get)
    result = run_study(study, tmp_path / "out", scheduler=address)
    killer.join()
    assert sum(worker.poll() is None for worker in workers) == 1
    serial = run_study(study, workers=1)
    assert (len(serial.rows), len(serial.failures)) == (200, 5)
    pd.testing.assert_frame_equal(result.rows, serial.rows, check_exact=True)
    assert [len(pd.read_parquet(part)) for part in (tmp_path / "out").glob("*.parquet")] == [200]


def test_a_lost_scheduler_is_an_error_and_the_run_resumes_without_it(cluster, tmp_path):
    address, (scheduler, *_) = cluster
    study, folder = stalling_study(tmp_path), tmp_path / "out"
    killer = kill_when_stalled(tmp_path, lambda _: scheduler)
    patience = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
    with patience, pytest.raises(WorkerError, match="running it again resumes"):
        run_study(study, folder, scheduler=address)
    killer.join()
    assert 0 < load_study(folder).remaining < 200
    resumed, serial = run_study(study, folder, workers=1), run_study(study, workers=1)
    pd.testing.assert_frame_equal(resumed.rows, serial.rows, check_exact=True)


def test_a_scheduler_that_cannot_be_used_is_refused(tmp_path):
    study = stalling_study(tmp_path)
    with socket.socket() as silent, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            run_study(study, scheduler=address)
        with pytest.raises(InputError, match="not both"):
            run_study(study, workers=2, scheduler=address)
    with pytest.raises(InputError, match="must be an address"):
        run_study(study, tmp_path / "out", scheduler="")
    assert not (tmp_path / "out").exists()

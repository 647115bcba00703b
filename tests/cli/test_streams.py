"""Exit status 1 means a failed check, whatever else goes wrong."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import cdmref
from cdmref.cli.main import main
from cdmref.cli.options import FitOptions

Q = pd.DataFrame([[1, 0], [0, 1]] * 3, [f"题{n}" for n in range(6)], ["加法", "减法"])


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cdmref.simulate(Q, 300, guess=0.1, slip=0.1).responses.to_csv("responses.csv", index=False)
    Q.to_csv("q.csv")


def run(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **variables):
    command = [sys.executable, "-m", "cdmref", *line.split()]
    return subprocess.run(command, stdout=stdout, stderr=stderr, env=os.environ | variables)


def test_names_that_the_output_cannot_encode_are_escaped_and_data_are_not():
    fitted = run("fit responses.csv q.csv", PYTHONIOENCODING="cp1252")
    assert fitted.returncode == 0
    assert "加法".encode("unicode_escape") in fitted.stdout
    simulated = run("simulate q.csv", PYTHONIOENCODING="cp1252")
    assert simulated.stdout.decode().splitlines()[0] == ",".join(Q.index)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
@pytest.mark.parametrize("line", ["--help", "fit responses.csv q.csv", "simulate q.csv"])
def test_a_full_disk_is_a_message(line):
    with Path("/dev/full").open("wb") as full:
        ended = run(line, stdout=full)
    assert ended.returncode == 2
    assert ended.stderr == b"Error: Cannot write the output: No space left on device.\n"


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
def test_a_message_that_cannot_be_shown_leaves_the_status_as_it_is():
    with Path("/dev/full").open("wb") as full:
        assert run("simulate absent.csv", stderr=full).returncode == 2


@pytest.mark.skipif(os.name != "posix", reason="Windows reports a closed pipe otherwise")
@pytest.mark.parametrize("line", ["--help", "simulate q.csv"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_quietly(line, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    ended = run(line, stdout=writing, PYTHONUNBUFFERED=unbuffered)
    os.close(writing)
    assert (ended.returncode, ended.stderr) == (141, b"")


@pytest.mark.parametrize("kind", [ZeroDivisionError, MemoryError, EOFError, BrokenPipeError])
@pytest.mark.parametrize("wanted", ["", "1"])
def test_a_crash_has_its_own_status_and_a_traceback_on_request(kind, wanted, monkeypatch, capsys):
    def crash(*_):
        raise kind(32, "the cause")

    monkeypatch.setattr(FitOptions, "fit", crash)
    monkeypatch.setenv("CDMREF_TRACEBACK", wanted)
    with pytest.raises(SystemExit) as ended:
        main(["fit", "responses.csv", "q.csv"])
    errors = capsys.readouterr().err
    assert ended.value.code == 3
    assert "the cause" in errors
    assert ("Traceback" in errors) == bool(wanted)

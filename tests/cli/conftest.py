import pytest

from cdmref.cli.main import main


@pytest.fixture
def command(capsys):
    """Run a command line; give its exit status, output and errors."""

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(line.split())
        return stopped.value.code, *capsys.readouterr()

    return run

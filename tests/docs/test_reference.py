"""docs/reference.md lists all that is public, and nothing else."""

import dataclasses
import inspect
import re
from pathlib import Path

import pytest
import typer

import cdmref
import cdmref_oracle
import cdmref_validation
from cdmref.cli.main import build_app

TEXT = (Path(__file__).parents[2] / "docs/reference.md").read_text(encoding="utf-8")
PACKAGES = [cdmref, cdmref.plots, cdmref_validation, cdmref_oracle]


def rows(heading):
    """The code spans in the first cell of each row under a heading, and those in the others."""
    section = TEXT.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = re.findall(r"^\| (`.*?) \|(.*)$", section, re.MULTILINE)
    return [[re.findall(r"`([^`]+)`", cell) for cell in row] for row in found]


def signature(function):
    bare = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(bare)).replace("'", '"')


def members(kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return {name for name in [*dir(kind), *(each.name for each in fields)] if name[0] != "_"}


def classes():
    """Our classes that are public, or that a public function returns."""
    public = [getattr(package, name) for package in PACKAGES for name in package.__all__]
    returned = [each.__annotations__.get("return") for each in public if inspect.isfunction(each)]
    return {
        "oracle." * kind.__module__.startswith("cdmref_oracle") + kind.__name__: kind
        for kind in public + returned
        if inspect.isclass(kind) and kind.__module__.startswith("cdmref")
        if not issubclass(kind, Exception)
    }


@pytest.mark.parametrize("package", PACKAGES, ids=lambda package: package.__name__)
def test_names_and_signatures(package):
    listed = [span for first, _ in rows(f"`{package.__name__}`") for span in first]
    assert {span.split("(")[0] for span in listed} == set(package.__all__)
    for span in listed:
        name, bracket, _ = span.partition("(")
        if bracket:
            assert span == name + signature(getattr(package, name))


def test_members():
    listed = {}
    for (name,), spans in rows("Members"):
        listed.setdefault(name, set()).update(span.split("(")[0] for span in spans)
    for name in "Lasso", "Gibbs":
        listed[name] |= listed["Method"]
    listed["Factors"] |= listed["Structure"]
    assert listed == {name: members(kind) for name, kind in classes().items()}


def test_commands_and_their_options():
    listed = {first[0].split()[1]: set(rest) for first, rest in rows("Commands")}
    shared = set(
        re.findall(r"`(--[\w-]+)`", TEXT.split("The fitting options are")[1].split(".")[0])
    )
    commands = typer.main.get_command(build_app()).commands
    assert set(listed) == set(commands)
    for name, command in commands.items():
        options = {option for each in command.params for option in each.opts if option[:2] == "--"}
        assert listed[name] == (options - shared if shared <= options else options), name

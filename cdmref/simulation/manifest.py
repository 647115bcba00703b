"""The file that says which study a folder holds."""

import dataclasses
import json
from pathlib import Path

from cdmref.errors import InputError, listing
from cdmref.files import write_text
from cdmref.simulation.parts import list_parts
from cdmref.simulation.study import Design

MANIFEST = "manifest.json"
_FORMAT = "cdmref-study"
_FORMAT_VERSION = 2
_BEFORE_THE_SAMPLER = 1  # its fields are the same, but its default fit was BMM


def read_manifest(folder: Path) -> Design:
    """The design stored in a folder."""
    return _read(folder)[0]


def predates_sampler(folder: Path) -> bool:
    """Whether a folder holds results from before the sampler became the default."""
    return (
        bool(list_parts(folder))
        and (folder / MANIFEST).exists()
        and _read(folder)[1] == _BEFORE_THE_SAMPLER
    )


def _read(folder: Path) -> tuple[Design, int]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(f"{folder} holds no study: it has no {MANIFEST}.")
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format"] != _FORMAT:
            raise ValueError(f"its format is {stored['format']!r}")
        if stored["format_version"] <= _FORMAT_VERSION:
            sequences = ("analyses", "conditions", "replications")
            fields = stored["design"] | {name: tuple(stored["design"][name]) for name in sequences}
            return Design(**fields), stored["format_version"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not a study's manifest: {error!r}.") from error
    raise InputError(
        f"{folder} has the newer format version {stored['format_version']}; this cdmref reads "
        f"up to version {_FORMAT_VERSION}. Upgrade cdmref."
    )


def update_manifest(folder: Path, design: Design) -> None:
    """Record a design, which may differ from a stored one only in order and replications."""
    if (folder / MANIFEST).exists():
        stored = read_manifest(folder)
        if changes := _changes(stored, design):
            raise InputError(
                f"{folder} holds results of a different design: {'; '.join(changes)}. "
                "Use another folder."
            )
        before = dict(zip(stored.by_key(), stored.replications, strict=True))
        asked = zip(design.by_key(), design.replications, strict=True)
        most = tuple(max(count, before[key]) for key, count in asked)
        design = dataclasses.replace(design, replications=most)
    content = {
        "format": _FORMAT,
        "format_version": _BEFORE_THE_SAMPLER if predates_sampler(folder) else _FORMAT_VERSION,
        "design": dataclasses.asdict(design),
    }
    write_text(folder / MANIFEST, json.dumps(content, indent=1) + "\n")


def _changes(stored: Design, given: Design) -> list[str]:
    changes = [
        f"the {field} was {getattr(stored, field)!r} and is now {getattr(given, field)!r}"
        for field in ("name", "version", "seed")
        if getattr(stored, field) != getattr(given, field)
    ]
    for what, before, now in [
        ("analyses", set(stored.analyses), set(given.analyses)),
        ("conditions", set(stored.by_key()), set(given.by_key())),
    ]:
        for how, names in [("added", now - before), ("removed", before - now)]:
            if names:
                changes.append(f"{what} {how}: {listing(sorted(names))}")
    return changes

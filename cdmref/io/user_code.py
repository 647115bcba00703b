"""A user's own code, named in text as ``module:name`` or ``file.py:name``."""

import importlib
import runpy
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cdmref.errors import InputError


def load_object(reference: str, folder: Path = Path()) -> tuple[Any, Path | None]:
    """The object, and the file that was named. Modules are looked for in ``folder`` too."""
    place, _, name = reference.rpartition(":")
    if not place or not name:
        raise InputError(f"Name your own code as module:name or file.py:name, not {reference!r}.")
    file = (folder / place).resolve() if place.endswith(".py") else None
    if (beside := str(file.parent if file else folder.resolve())) not in sys.path:
        sys.path.append(beside)
    try:
        module = _run(file, file.read_bytes()) if file else importlib.import_module(place)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise InputError(f"Cannot load {reference!r}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise InputError(f"Cannot load {reference!r}: {place} defines no {name!r}.")
    source = getattr(module, "__file__", None)
    return getattr(module, name), Path(source) if source else None


@cache
def _run(file: Path, content: bytes) -> SimpleNamespace:
    """Once for each content. As no module remains, its objects reach workers with their code."""
    return SimpleNamespace(**runpy.run_path(str(file), run_name=f"<{file.name}>"))

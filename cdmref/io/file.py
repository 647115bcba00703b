"""A file, with whatever must be said about how to read it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from cdmref.errors import InputError, listing, whole_number
from cdmref.files import PathLike


@dataclass(frozen=True)
class FileOptions:
    """The fields of :class:`cdmref.File`, which is built on the readers that take these."""

    path: PathLike
    table: str | None = field(default=None, kw_only=True)
    header: bool | None = field(default=None, kw_only=True)
    skip: int = field(default=0, kw_only=True)
    encoding: str | None = field(default=None, kw_only=True)
    separator: str | None = field(default=None, kw_only=True)
    columns: str | Sequence[str] | None = field(default=None, kw_only=True)
    drop: str | Sequence[str] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for option in ("columns", "drop"):
            if (given := getattr(self, option)) is not None:
                is_many = isinstance(given, Iterable) and not isinstance(given, str)
                object.__setattr__(self, option, tuple(map(str, given if is_many else [given])))
        object.__setattr__(self, "skip", whole_number("skip", self.skip, least=0))
        if not isinstance(self.header, bool | None):
            raise InputError(f"header must be True or False, not {self.header!r}.")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"separator must be one character, such as ';', not {mark!r}.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def advice(option: str, value: object) -> str:
    """How to give a reading option, for a message."""
    typed = ",".join(value) if isinstance(value, list) else value
    return (
        f"cdmref.File(path, {option}={value!r}) (on the command line, --read {option}={typed} for "
        "the responses, --read-q for Q)"
    )


def leaving_out(column: object) -> str:
    """How to leave a column out, for a message."""
    return f"drop it from the DataFrame, or use {advice('drop', str(column))}"


def choose_table[T](tables: Mapping[str, T], file: FileOptions, kind: str) -> T:
    """The sheet or object that was asked for, or else the only one."""
    if not tables:
        raise InputError(f"It has no {kind} that holds a table.")
    if file.table is None and len(tables) == 1:
        return next(iter(tables.values()))
    if file.table is not None and file.table in tables:
        return tables[file.table]
    problem = f"several {kind}s" if file.table is None else f"no {kind} {file.table!r}, only"
    raise InputError(
        f"It has {problem}: {listing(tables)}. Choose one, as in "
        f"{advice('table', next(iter(tables)))}."
    )

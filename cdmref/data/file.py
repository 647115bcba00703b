"""A file, with whatever must be said about how to read it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from cdmref.errors import InputError, listing, whole_number
from cdmref.files import PathLike

MEGABYTE = 1_000_000


@dataclass(frozen=True)
class File:
    """A path with reading options. It serves wherever responses or a Q-matrix are taken.

    A plain path is enough unless an error or a warning asks for one of these.

    Parameters
    ----------
    path
        The file. Its extension gives the format; an unknown one means text.
    table
        The sheet of a workbook, or the object in an R file (``"ecpe$data"`` within a list).
    header
        Whether the first row holds names. By default it is judged from the cells.
    skip
        How many lines of text, or rows of a sheet, to pass over first.
    encoding, separator
        Of a text file; by default they are detected. ``" "`` stands for any run of blanks.

    Examples
    --------
    >>> import cdmref
    >>> path = getfixture("tmp_path") / "q.txt"
    >>> _ = path.write_bytes("item:ułamki\\nx:1\\ny:1\\n".encode("cp1250"))
    >>> list(cdmref.simulate(File(path, encoding="cp1250", separator=":"), 5).profiles)
    ['ułamki']
    """

    path: PathLike
    table: str | None = field(default=None, kw_only=True)
    header: bool | None = field(default=None, kw_only=True)
    skip: int = field(default=0, kw_only=True)
    encoding: str | None = field(default=None, kw_only=True)
    separator: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "skip", whole_number("skip", self.skip, least=0))
        if not isinstance(self.header, bool | None):
            raise InputError(f"header must be True or False, not {self.header!r}.")
        mark = self.separator
        if mark is not None and (len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'):
            raise InputError(f"separator must be one character, such as ';', not {mark!r}.")

    def __fspath__(self) -> str:
        return os.fspath(self.path)

    def read(self, most_bytes: int) -> bytes:
        """The file's content, unless there is too much of it."""
        path = Path(self.path).expanduser()
        # A pipe has no size, so the limit is applied to what is read as well.
        if path.stat().st_size <= most_bytes:
            with path.open("rb") as stream:
                content = stream.read(-1 if path.is_file() else most_bytes + 1)
            if len(content) <= most_bytes:
                return content
        raise InputError(
            f"It is larger than {most_bytes // MEGABYTE} MB, the limit for this format. Save only "
            "the columns that are needed, or distinct rows with a column of frequencies."
        )


def advice(option: str, value: object) -> str:
    """How to give a reading option, for a message."""
    return (
        f"cdmref.File(path, {option}={value!r}) (on the command line, --read {option}={value} for "
        "the responses, --read-q for Q)"
    )


def choose_table[T](tables: Mapping[str, T], file: File, kind: str) -> T:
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

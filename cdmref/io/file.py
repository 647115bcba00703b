"""A file, with whatever must be said about how to read it."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cdmref.errors import InputError, listing, whole_number
from cdmref.files import PathLike

if TYPE_CHECKING:
    import pandas as pd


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
    columns, drop
        The columns to read, or those to leave out: names, or ranges such as ``"E1:E28"``. Without
        a header they are called ``V1``, ``V2`` and so on. A column that ``id_column`` or a like
        option names is read in any case.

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

    def read(self) -> "pd.DataFrame":
        """The table, without its titles and blank rows. Labels such as ``00592`` stay text."""
        from cdmref.io.reading import read_table, with_numbers

        return with_numbers(read_table(self, "table"))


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

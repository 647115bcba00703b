"""What was declared about a Q-matrix, carried in the ``attrs`` of its DataFrame."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from cdmref.errors import InputError, listing

_NAME = "cdmref"


class Declarations(NamedTuple):
    """The levels of every attribute, the misconceptions, and by nominal item its right option."""

    levels: dict[str, int]
    misconceptions: list[str]
    right_options: dict[str, str]

    def attached_to(self, table: pd.DataFrame) -> pd.DataFrame:
        """The same table. Its ``attrs`` stay plain data, which Parquet files can hold."""
        table.attrs[_NAME] = self._asdict()
        return table

    def levels_of(self, attributes: Sequence[str]) -> dict[str, int] | None:
        """Those above two, for a table that may have been edited since."""
        graded = [name for name, count in self.levels.items() if count > 2]
        return {
            name: self.levels[name] for name in self._kept(graded, attributes, "levels")
        } or None

    def misconceptions_of(self, attributes: Sequence[str]) -> tuple[str, ...]:
        """Likewise."""
        return self._kept(self.misconceptions, attributes, "misconceptions")

    def _kept(self, names: list[str], attributes: Sequence[str], option: str) -> tuple[str, ...]:
        """An attribute may be dropped, but renaming it must not quietly undo its declaration."""
        if (lost := set(names) - set(attributes)) and (new := set(attributes) - set(self.levels)):
            raise InputError(
                f"This Q-matrix was declared with {option} for {listing(sorted(lost))}, and now "
                f"has {listing(sorted(new))} instead. Declare them again, with cdmref.QMatrix(q, "
                f"{option}=...), or clear the table's attrs."
            )
        return tuple(name for name in names if name not in lost)


def declarations_of(table: pd.DataFrame) -> Declarations | None:
    """Those of a table that cdmref made."""
    found = table.attrs.get(_NAME)
    is_ours = isinstance(found, dict) and set(found) == set(Declarations._fields)
    return Declarations(**found) if is_ours and found else None

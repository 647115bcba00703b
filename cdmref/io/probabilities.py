"""Reading a tidy table of ``item``, ``pattern``, ``probability`` and perhaps ``group``."""

import pandas as pd

from cdmref.errors import InputError, listing
from cdmref.io.coding import is_absent
from cdmref.io.names import headings, locate, texts
from cdmref.io.reading import Table, read_table

_COLUMNS = ["item", "pattern", "probability"]


def read_probabilities(source: Table, what: str) -> pd.Series:
    """The probabilities as written, by ``(item, pattern)`` or ``(group, item, pattern)``.

    The item of a class proportion is empty. A pattern may have lost its leading zeros.
    """
    table = read_table(source, what)
    if table.empty:
        raise InputError(f"The {what} are empty. They need a row for each probability.")
    *found, group = locate([*_COLUMNS, "group"], headings(table))
    if lacking := [name for name, at in zip(_COLUMNS, found, strict=True) if at is None]:
        raise InputError(
            f"The {what} need one column each named {listing(_COLUMNS)}; check {listing(lacking)}."
        )
    names, patterns, values = (table.iloc[:, at] for at in found if at is not None)
    levels = {} if group is None else {"group": list(texts(table.iloc[:, group]))}
    levels["item"] = ["" if is_absent(name) else name for name in texts(names)]
    levels["pattern"] = [pattern.removesuffix(".0") for pattern in texts(patterns)]
    if values.dtype.kind == "O":  # in a probability, a comma can only mark decimals
        values = values.astype("str").str.replace(",", ".")
    return values.set_axis(pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels)))

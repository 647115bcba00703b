"""Responses with a row for each answer."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdmref.arrays import Integers
from cdmref.errors import InputError
from cdmref.io.names import as_typed
from cdmref.io.people import first_rows
from cdmref.io.sittings import refuse_several_sittings

_MOST_CELLS = 500_000_000
MOST_ITEMS = 20_000


def widen_responses(
    persons: pd.Series,
    items: pd.Series,
    answers: pd.Series,
    carried: Sequence[pd.Series],
    others: Sequence[pd.Series],
) -> pd.DataFrame:
    """A row for each person, in order of appearance.

    The columns are the ID, those ``carried`` (which must not vary within a person), and the items.
    The ``others`` are only searched for signs of several sittings.
    """
    (person, ids), (item, names) = number_labels(persons), number_labels(items)
    if len(names) > MOST_ITEMS or len(ids) * len(names) > _MOST_CELLS:
        raise InputError(
            f"{len(ids):,} people by {len(names):,} items are too many. Check id_column and "
            "item_column."
        )
    refuse_several_sittings(person, item, persons, items, [*carried, *others])
    codes, distinct = pd.factorize(answers)
    dtype = pd.CategoricalDtype(pd.Index(distinct.tolist(), dtype=object))
    cells = np.full((len(names), len(ids)), -1, np.min_scalar_type(-len(distinct) - 1))
    cells[item, person] = codes
    first = first_rows(person, persons, *carried)
    by_person = [column.array.take(first) for column in (persons, *carried)]
    by_item = [pd.Categorical.from_codes(row, dtype=dtype) for row in cells]
    table = pd.DataFrame(dict(enumerate([*by_person, *by_item])), copy=False)
    headings = [column.name for column in (persons, *carried)]
    return table.set_axis([*headings, *map(str, names)], axis="columns")


def number_labels(column: pd.Series) -> tuple[Integers, pd.Index]:
    """Each row's position among the distinct labels, and those labels."""
    codes, distinct = pd.factorize(column)
    names = pd.Index(as_typed(pd.Series(distinct)))
    if (blank := np.append(names == "", True)[codes]).any():
        raise InputError(f"The column {column.name!r} is empty in row {blank.argmax() + 1}.")
    return codes, names

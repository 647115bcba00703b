"""Responses with a row for each answer, and Q-matrices with a row for each requirement."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cdmref._kernels.layout import Integers
from cdmref.data.coding import is_understood, meaning
from cdmref.data.file import advice
from cdmref.data.names import as_typed
from cdmref.errors import InputError

_MOST_CELLS = 500_000_000
_MOST_ITEMS = 20_000
_MOST_ATTRIBUTE_NAMES = 100  # spares memory; the true limit is checked on the wide table


def widen_responses(
    persons: pd.Series, items: pd.Series, answers: pd.Series, carried: Sequence[pd.Series]
) -> pd.DataFrame:
    """A row for each person, in order of appearance.

    The columns are the ID, those ``carried`` (which must not vary within a person), and the items.
    """
    (person, ids), (item, names) = _number(persons), _number(items)
    if len(names) > _MOST_ITEMS or len(ids) * len(names) > _MOST_CELLS:
        raise InputError(
            f"{len(ids):,} people by {len(names):,} items are too many. Check id_column and "
            "item_column."
        )
    repeated = pd.Index(person * len(names) + item).duplicated()
    if repeated.any():
        row = int(repeated.argmax())
        raise InputError(
            f"Person {str(ids[person[row]])!r} has a second answer to item "
            f"{str(names[item[row]])!r} in row {row + 1}. Keep one row for each person and item."
        )
    codes, distinct = pd.factorize(answers)
    dtype = pd.CategoricalDtype(pd.Index(distinct.tolist(), dtype=object))
    cells = np.full((len(names), len(ids)), -1, np.min_scalar_type(-len(distinct) - 1))
    cells[item, person] = codes
    first_rows = np.unique(person, return_index=True)[1]
    for column in carried:
        values = pd.factorize(column)[0]
        if (differs := values != values[first_rows][person]).any():
            raise InputError(
                f"Person {str(ids[person[differs.argmax()]])!r} has more than one value of "
                f"{column.name!r}. It must be the same in all of a person's rows."
            )
    own = [column.array.take(first_rows) for column in (persons, *carried)]
    by_item = [pd.Categorical.from_codes(row, dtype=dtype) for row in cells]
    table = pd.DataFrame(dict(enumerate([*own, *by_item])), copy=False)
    headings = [column.name for column in (persons, *carried)]
    return table.set_axis([*headings, *map(str, names)], axis="columns")


def is_long_q(table: pd.DataFrame) -> bool:
    """Whether the columns are item, attribute and perhaps entry: the second holds only names."""
    if table.shape[1] not in (2, 3):
        return False
    names = table.iloc[:, 1].tolist()
    if any(is_understood(name) or not isinstance(meaning(name), str) for name in names):
        return False
    # With three columns and no item repeated, the second could be a description or row names.
    return table.shape[1] == 2 or not table.iloc[:, 0].is_unique


def widen_q(table: pd.DataFrame) -> pd.DataFrame:
    """Item by attribute, in order of appearance. A pair that is not listed is 0."""
    (item, items), (attribute, attributes) = _number(table.iloc[:, 0]), _number(table.iloc[:, 1])
    if table.columns[0] in items.tolist() or table.columns[1] in attributes.tolist():
        raise InputError(
            "The first row of the Q-matrix looks like a pair of item and attribute. Add a header, "
            f"or use {advice('header', False)}."
        )
    if (repeated := pd.Index(item * len(attributes) + attribute).duplicated()).any():
        pair = table.iloc[int(repeated.argmax()), :2].tolist()
        raise InputError(f"The Q-matrix lists item {pair[0]!r} with attribute {pair[1]!r} twice.")
    if len(items) > _MOST_ITEMS or len(attributes) > _MOST_ATTRIBUTE_NAMES:
        raise InputError(
            f"Read as pairs of item and attribute, the Q-matrix has {len(items):,} items and "
            f"{len(attributes):,} attributes, which is too many. Is it the right table?"
        )
    entries = np.zeros((len(items), len(attributes)), object)
    entries[item, attribute] = 1 if table.shape[1] == 2 else table.iloc[:, 2].to_numpy(object)
    return pd.DataFrame(entries, items.astype(str), attributes.astype(str))


def _number(column: pd.Series) -> tuple[Integers, pd.Index]:
    """Each row's position among the distinct labels, and those labels."""
    codes, distinct = pd.factorize(column)
    names = pd.Index(as_typed(pd.Series(distinct)))
    if (blank := np.append(names == "", True)[codes]).any():
        raise InputError(f"The column {column.name!r} is empty in row {blank.argmax() + 1}.")
    return codes, names

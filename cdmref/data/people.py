"""What is known of each person besides the answers: an ID, a group and weights."""

from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref._kernels.layout import Floats, Integers
from cdmref.data.coding import is_absent
from cdmref.data.names import as_typed, fold, labels, locate
from cdmref.errors import InputError, listing, warn_of_input

type PerPerson = str | ArrayLike | None

_THOUSANDS = r"[1-9]\d{0,2},\d{3}"


def find_column(table: pd.DataFrame, name: object, option: str) -> int:
    """The position of the column that an option names. Without a header they are V1, V2, ..."""
    columns = labels(table.columns)
    if columns is None:
        columns = tuple(f"V{number + 1}" for number in range(table.shape[1]))
        name = f"V{name + 1}" if isinstance(name, int) else name  # a DataFrame's own label
    (position,) = locate([str(name)], columns)
    if position is None:
        raise InputError(
            f"{option} names the column {name!r}, but the responses have only {listing(columns)}."
        )
    return position


def identify(column: pd.Series) -> pd.Index:
    """People's IDs, as typed."""
    ids = pd.Index(as_typed(column), name=column.name if isinstance(column.name, str) else "id")
    if len(ids.unique()) < len(ids):
        repeated = listing(ids[ids.duplicated()].unique())
        warn_of_input(f"The ID {repeated} is repeated. Each row is taken for another person.")
    return ids


def populations(
    persons: pd.Index, given: ArrayLike | None, known: tuple[str, ...] | None, typed_in: bool
) -> tuple[tuple[str, ...] | None, Integers | None]:
    """The groups' labels, and each person's position among them.

    Labels that were ``typed_in`` a text file or a sheet are checked for slips.
    """
    if given is None:
        if known is not None:
            raise InputError(f"The fit has groups ({listing(known)}), so give groups here too.")
        return None, None
    codes, distinct = pd.factorize(as_typed(_per_person(persons, given, "groups")))
    names = [str(label).strip() for label in distinct]
    absent = [is_absent(name) if typed_in else not name for name in names]
    if (blank := np.array([*absent, True])[codes]).any():
        raise InputError(
            f"groups has no label in row {blank.argmax() + 1}. Give that person a group, or leave "
            "the row out."
        )
    if typed_in:
        _refuse_respellings(names)
    found = known or tuple(sorted(set(names)))
    position = {name: number for number, name in enumerate(found)}
    if strangers := [name for name in names if name not in position]:
        raise InputError(
            f"groups holds {listing(strangers)}, but the fit has only {listing(found)}."
        )
    return found, np.array([position[name] for name in names], np.int64)[codes]


def weights(persons: pd.Index, given: ArrayLike | None, option: str) -> Floats | None:
    """Frequencies or sampling weights."""
    if given is None:
        return None
    cells = _per_person(persons, given, option)
    numbers = cells if cells.dtype.kind in "biuf" else _numbers(cells.astype("str"), option)
    values = numbers.to_numpy(float, copy=True, na_value=np.nan)
    usable = np.isfinite(values) & (values >= 0)
    if not usable.all():
        row = int(usable.argmin())
        raise InputError(
            f"{option} holds {str(cells.iloc[row])!r} in row {row + 1}; "
            "each must be a finite number, zero or more."
        )
    if option == "frequencies" and (values != values.round()).any():
        raise InputError(
            "frequencies must be whole numbers; give survey weights as sampling_weights."
        )
    return values


def _per_person(persons: pd.Index, given: ArrayLike, option: str) -> pd.Series:
    if isinstance(given, pd.Series) and not given.index.equals(persons):
        if given.index.is_unique and persons.isin(given.index).all():
            given = given.reindex(persons)
        elif labels(given.index) and labels(persons):
            raise InputError(f"The index of {option} does not match the rows of the responses.")
    if np.shape(given) != (len(persons),):
        raise InputError(
            f"{option} needs one value for each of the {len(persons)} rows of the responses, "
            f"not shape {np.shape(given)}."
        )
    return given if isinstance(given, pd.Series) else pd.Series(np.asanyarray(given))


def _numbers(texts: pd.Series, option: str) -> pd.Series:
    """Numbers with a decimal point, or throughout with a decimal comma."""
    with_comma = texts[texts.str.contains(",", regex=False)]
    if len(with_comma):
        if with_comma.str.fullmatch(_THOUSANDS).all() or texts.str.contains(".", regex=False).any():
            raise InputError(
                f"{option} holds {with_comma.iloc[0]!r}, whose comma could mark decimals or "
                "thousands. Write the numbers with a decimal point and no other mark."
            )
        texts = texts.str.replace(",", ".")
    return pd.to_numeric(texts, errors="coerce")


def _refuse_respellings(names: list[str]) -> None:
    spellings = defaultdict(list)
    for name in names:
        spellings[fold(name)].append(name)
    for alike in spellings.values():
        if len(alike) > 1:
            raise InputError(
                f"groups holds {listing(alike)}, which differ only by letter case or spacing. "
                "Spell one group one way, and different groups differently."
            )

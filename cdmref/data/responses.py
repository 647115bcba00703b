"""People's answers, with their weights, matched to the items of a Q-matrix."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cdmref._kernels.layout import MISSING, Answers, Codes, Floats, Integers
from cdmref.data.coding import UNKNOWN, encode, is_answer
from cdmref.data.patterns import collapse, tabulate
from cdmref.data.qmatrix import QMatrix, read_q, refuse_repeats
from cdmref.data.reading import Table, labels, read_table
from cdmref.errors import InputError, listing

type PerPerson = str | ArrayLike | None
type MissingCodes = float | str | Collection[float | str]


@dataclass(frozen=True, eq=False)
class Responses:
    """Answers, collapsed to their distinct patterns.

    Attributes
    ----------
    items, persons
        Names, in the Q-matrix's order and the table's order.
    patterns
        Item x pattern: 0 wrong, 1 right, 2 missing.
    pattern_of_person
        Each row's column in ``patterns``.
    frequencies, sampling_weights
        By row, or ``None``. Sampling weights are rescaled to sum to ``n``.
    weights
        Each pattern's weight in the likelihood.
    group_labels, first_pattern
        The groups of people (``None`` without any), and where each one's patterns start.
    n
        The number of people with at least one answer.
    """

    items: tuple[str, ...]
    persons: pd.Index
    patterns: Codes
    pattern_of_person: Integers
    frequencies: Floats | None
    sampling_weights: Floats | None
    weights: Floats
    group_labels: tuple[str, ...] | None
    first_pattern: Integers
    n: int

    def to_frame(self) -> pd.DataFrame:
        """The answers as given: person x item, with NaN for missing."""
        values = np.array([0.0, 1.0, np.nan])[self.patterns.T[self.pattern_of_person]]
        return pd.DataFrame(values, index=self.persons, columns=list(self.items))

    @property
    def population_of_pattern(self) -> Integers:
        """Each pattern's position among ``group_labels``."""
        return np.repeat(np.arange(len(self.first_pattern) - 1), np.diff(self.first_pattern))

    @property
    def groups(self) -> pd.Series | None:
        """Each row's group."""
        if self.group_labels is None:
            return None
        positions = self.population_of_pattern[self.pattern_of_person]
        return pd.Series(np.array(self.group_labels, object)[positions], self.persons, name="group")

    @property
    def squared_weights(self) -> Floats:
        """Each pattern's sum of squared sampling weights, for the sandwich estimator."""
        if self.sampling_weights is None:
            return self.weights
        squares = self.sampling_weights**2 * (1 if self.frequencies is None else self.frequencies)
        return np.bincount(self.pattern_of_person, squares) * (self.weights > 0)

    @cached_property
    def answers(self) -> Answers:
        """The patterns as the E-step takes them."""
        return tabulate(self.patterns, self.weights.copy(), self.first_pattern)

    @cached_property
    def digest(self) -> str:
        """A fingerprint of the weighted patterns, whatever the order of the rows."""
        counted = self.weights > 0
        # Single precision forgives the rounding of sums taken in another order.
        weights = self.weights[counted].astype("<f4")
        parts = (
            self.patterns[:, counted],
            weights,
            self.population_of_pattern[counted].astype("<i8"),
        )
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def __repr__(self) -> str:
        return f"<Responses: {self.n} people, {len(self.items)} items>"


def read_data(
    source: Table | Responses,
    q: Table | QMatrix,
    *,
    frequencies: PerPerson = None,
    sampling_weights: PerPerson = None,
    groups: PerPerson = None,
    missing: MissingCodes = (),
    id_column: str | None = None,
    known_groups: tuple[str, ...] | None = None,
) -> tuple[Responses, QMatrix]:
    """Read responses and a Q-matrix, and match them to each other.

    The options are those of :func:`cdmref.fit`; ``known_groups`` are the labels of an earlier fit.
    """
    if isinstance(source, Responses):
        q = read_q(q, source.items)
        unchanged = frequencies is None and sampling_weights is None and groups is None
        if unchanged and q.items == source.items:
            return source, q
        frequencies = source.frequencies if frequencies is None else frequencies
        sampling_weights = source.sampling_weights if sampling_weights is None else sampling_weights
        groups = source.groups if groups is None else groups
        source = source.to_frame()
    table = read_table(source, "responses")
    if table.empty:
        raise InputError("The responses are empty. They need one row per person, below a header.")
    if id_column is not None:
        table = table.set_index(_column(table, id_column, "id_column").name)
    repeats = _weights(table, frequencies, "frequencies")
    survey = _weights(table, sampling_weights, "sampling_weights")
    group_labels, population = _populations(table, groups, known_groups)
    if taken := [name for name in (frequencies, sampling_weights, groups) if isinstance(name, str)]:
        table = table.drop(columns=taken)
    if repeats is not None and (repeats != repeats.round()).any():
        raise InputError(
            "frequencies must be whole numbers; give survey weights as sampling_weights."
        )
    columns = labels(table.columns)
    q = read_q(q, columns)
    table = _in_order_of(q, table, columns)
    codes = _answer_codes(table, q.items, missing)
    return from_codes(q.items, codes, table.index, repeats, survey, group_labels, population), q


def _column(table: pd.DataFrame, name: str, option: str) -> pd.Series:
    if table.columns.tolist().count(name) != 1:
        raise InputError(
            f"{option} names the column {name!r}, but the responses do not have exactly one such "
            f"column. They have {listing(table.columns)}."
        )
    return table[name]


def _per_person(table: pd.DataFrame, given: str | ArrayLike, option: str) -> pd.Series:
    if isinstance(given, str):
        given = _column(table, given, option)
    if isinstance(given, pd.Series) and not given.index.equals(table.index):
        if given.index.is_unique and table.index.isin(given.index).all():
            given = given.reindex(table.index)
        elif labels(given.index) and labels(table.index):
            raise InputError(f"The index of {option} does not match the rows of the responses.")
    if np.shape(given) != (len(table),):
        raise InputError(
            f"{option} needs one value for each of the {len(table)} rows of the responses, "
            f"not shape {np.shape(given)}."
        )
    return pd.Series(np.asarray(given))


def _populations(
    table: pd.DataFrame, given: PerPerson, known: tuple[str, ...] | None
) -> tuple[tuple[str, ...] | None, Integers | None]:
    if given is None:
        if known is not None:
            raise InputError(f"The fit has groups ({listing(known)}), so give groups here too.")
        return None, None
    cells = _per_person(table, given, "groups")
    names = cells.astype(str).str.strip()
    if (blank := cells.isna() | (names == "")).any():
        raise InputError(f"groups has no label in row {blank.argmax() + 1}.")
    found = known or tuple(sorted(names.unique()))
    population = pd.Index(found).get_indexer(pd.Index(names))
    if population.min() < 0:
        strangers = listing(names[population < 0].unique())
        raise InputError(f"groups holds {strangers}, but the fit has only {listing(found)}.")
    return found, population


def _weights(table: pd.DataFrame, given: PerPerson, option: str) -> Floats | None:
    if given is None:
        return None
    cells = _per_person(table, given, option)
    values = pd.to_numeric(cells, errors="coerce").to_numpy(float, copy=True, na_value=np.nan)
    usable = np.isfinite(values) & (values >= 0)
    if not usable.all():
        row = int(usable.argmin())
        raise InputError(
            f"{option} holds {str(cells[row])!r} in row {row + 1}; "
            "each must be a finite number, zero or more."
        )
    return values


def _in_order_of(q: QMatrix, table: pd.DataFrame, columns: Sequence[str] | None) -> pd.DataFrame:
    if columns is None:
        if table.shape[1] != len(q.items):
            transposed = table.shape[1] == len(q.attributes) or len(table) == len(q.items)
            raise InputError(
                f"The responses have {table.shape[1]} columns but the Q-matrix has "
                f"{len(q.items)} items (rows)." + " Is one of them transposed?" * transposed
            )
        return table
    if columns == q.items:
        return table
    refuse_repeats(columns, "column", "responses")
    position = {name: index for index, name in enumerate(columns)}
    absent = [item for item in q.items if item not in position]
    unnamed = [name for name in columns if name not in set(q.items)]
    if absent:
        others = f" Columns that Q does not name: {listing(unnamed)}." if unnamed else ""
        raise InputError(
            f"The responses have no column for item {listing(absent)} of the Q-matrix.{others} "
            "Items are matched by name, so check the spelling and the header."
        )
    if unnamed:
        raise InputError(
            f"The Q-matrix does not name column {listing(unnamed)} of the responses. Add it to Q, "
            "leave it out, or declare it as id_column, groups, frequencies or sampling_weights."
        )
    return table.iloc[:, [position[item] for item in q.items]]


def _answer_codes(table: pd.DataFrame, items: Sequence[str], missing: MissingCodes) -> Codes:
    declared = [missing] if isinstance(missing, str) or not np.iterable(missing) else list(missing)
    if any(map(is_answer, declared)):
        raise InputError("0 and 1 are answers; they cannot be declared missing.")
    codes = encode(table, declared)
    if codes.max() < UNKNOWN:
        return codes
    row, item = np.argwhere(codes.T == UNKNOWN)[0]
    value = str(table.iat[row, item]).removesuffix(".0")
    from_one = value == "2" and bool(codes.min() > 0)
    raise InputError(
        f"The responses hold {value!r} in row {row + 1}, item {items[item]!r}; answers must be 0 "
        f"or 1.{' They look coded 1/2: subtract 1 from each.' * from_one} If {value!r} means no "
        f"answer, declare it with missing=[{value!r}] (--missing on the command line)."
    )


def from_codes(
    items: tuple[str, ...],
    codes: Codes,
    persons: pd.Index | None = None,
    frequencies: Floats | None = None,
    sampling_weights: Floats | None = None,
    group_labels: tuple[str, ...] | None = None,
    population: Integers | None = None,
) -> Responses:
    """Collapse item x person codes that are already checked."""
    persons = pd.RangeIndex(codes.shape[1]) if persons is None else persons
    population = np.zeros(len(persons), np.int64) if population is None else population
    n_populations = len(group_labels) if group_labels else 1
    holders, pattern_of_person = collapse(codes, population)
    patterns = codes.take(holders, axis=1)
    first_pattern = population[holders].searchsorted(np.arange(n_populations + 1))
    counts = (patterns.min(axis=0) < MISSING)[pattern_of_person].astype(float)
    counts *= 1 if frequencies is None else frequencies
    n = int(counts.sum())
    if sampling_weights is not None and n > 0:
        if counts @ sampling_weights == 0:
            raise InputError("sampling_weights are zero for everyone who answered.")
        sampling_weights = sampling_weights * (n / (counts @ sampling_weights))
        counts = counts * sampling_weights
    weights = np.bincount(pattern_of_person, counts)
    for array in (pattern_of_person, frequencies, sampling_weights, weights):
        if array is not None:
            array.flags.writeable = False
    return Responses(
        items, persons, patterns, pattern_of_person, frequencies, sampling_weights, weights,
        group_labels, first_pattern, n,
    )  # fmt: skip

"""Profiles, cells and groups of a whole test, and the labels that go with them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from .item_models import (
    MODELS,
    Floats,
    Indices,
    ItemModel,
    Prerequisites,
    binary_rows,
    item_model,
    obeying,
    spell,
)

MAX_ATTRIBUTES = 16
ModelNames = str | Sequence[str] | pd.Series
Hierarchy = Sequence[tuple[Hashable, Hashable]]


@dataclass(frozen=True)
class ParameterValues:
    """A number for each item probability, by (item, pattern), and each class, by profile."""

    items: pd.Series
    classes: pd.Series

    @property
    def largest(self) -> float:
        """The largest absolute value; NaN if any value is NaN."""
        return float(np.abs(np.concatenate([self.items, self.classes])).max())

    def worst(self, count: int = 5) -> pd.Series:
        """The largest values in size, by (item, pattern). Classes have the item ""."""
        index = joint_index(self.items.index, self.classes.index)
        values = pd.Series(np.concatenate([self.items, self.classes]), index=index)
        return values.sort_values(key=np.abs, ascending=False, na_position="first").head(count)


@dataclass(frozen=True)
class Item:
    """An item, with its place among the test's cells and groups."""

    name: Hashable
    model: ItemModel
    attributes: Indices
    cells: slice
    groups: slice


@dataclass(frozen=True)
class Design:
    """A Q-matrix and item models. A *cell* is one pattern of one item."""

    item_names: tuple[Hashable, ...]
    q_rows: tuple[tuple[int, ...], ...]
    model_names: tuple[str, ...]
    prerequisites: Prerequisites = ()

    @cached_property
    def items(self) -> tuple[Item, ...]:
        items, cell, group = [], 0, 0
        for name, row, model_name in zip(
            self.item_names, self.q_rows, self.model_names, strict=True
        ):
            model = item_model(model_name, sum(row), self._implied_within(row))
            cells = slice(cell, cell + len(model.patterns))
            groups = slice(group, group + len(model.representatives))
            items.append(Item(name, model, np.flatnonzero(row), cells, groups))
            cell, group = cells.stop, groups.stop
        return tuple(items)

    def _implied_within(self, row: tuple[int, ...]) -> Prerequisites:
        """Read off the profiles which of an item's attributes never come without which."""
        if not self.prerequisites:
            return ()
        own = self.mastery[:, np.flatnonzero(row)]
        pairs = np.argwhere((1 - own).T @ own == 0).tolist()
        return tuple((first, second) for first, second in pairs if first != second)

    @cached_property
    def mastery(self) -> Indices:
        """Profile x attribute."""
        return obeying(binary_rows(len(self.q_rows[0])), self.prerequisites)

    @cached_property
    def profiles(self) -> pd.Index:
        return pd.Index(spell(self.mastery), name="profile")

    @cached_property
    def cells(self) -> pd.MultiIndex:
        labels = [(item.name, text) for item in self.items for text in spell(item.model.patterns)]
        return pd.MultiIndex.from_tuples(labels, names=["item", "pattern"])

    @cached_property
    def cell_of(self) -> Indices:
        """Item x profile: the cell in which that profile answers that item."""
        return np.array(
            [
                item.cells.start + item.model.pattern_of(self.mastery[:, item.attributes])
                for item in self.items
            ]
        )

    @cached_property
    def group_of_cell(self) -> Indices:
        return np.concatenate([i.groups.start + i.model.group_of_pattern for i in self.items])

    @cached_property
    def representatives(self) -> Indices:
        """The cell that stands for each group."""
        return np.concatenate([i.cells.start + i.model.representatives for i in self.items])

    def sum_by_group(self, by_cell: Floats) -> Floats:
        return np.bincount(self.group_of_cell, by_cell).astype(float)

    def read_cells(self, values: pd.Series, what: str = "item probabilities") -> Floats:
        return aligned(values, self.cells, what)

    def read_classes(self, values: pd.Series, what: str = "class proportions") -> Floats:
        return aligned(values, self.profiles, what)

    def read_shapes(self, shapes: pd.DataFrame, what: str = "Beta shapes") -> Floats:
        """Give the rows a and b, with a column for each group."""
        if not {"a", "b"} <= set(shapes.columns):
            raise ValueError(f"The {what} need the columns 'a' and 'b'.")
        by_cell = np.array([self.read_cells(shapes[side], what) for side in "ab"])
        return positive(by_cell, what)[:, self.representatives]

    def read_concentrations(self, values: pd.Series, what: str = "Dirichlet shapes") -> Floats:
        return positive(self.read_classes(values, what), what)

    def read_estimates(self, items: pd.Series, classes: pd.Series) -> tuple[Floats, Floats]:
        """Align estimates at which the log-likelihood and its gradient are finite."""
        probabilities, proportions = self.read_cells(items), self.read_classes(classes)
        outside = (probabilities <= 0) | (probabilities >= 1)
        if outside.any():
            raise ValueError(
                f"The probability of {self.cells[outside][0]} is {probabilities[outside][0]}; "
                "it must lie strictly between 0 and 1."
            )
        if (proportions < 0).any() or not proportions.any():
            raise ValueError("Class proportions must not be negative, nor all zero.")
        return probabilities, proportions

    def label(self, by_cell: Floats, by_class: Floats) -> ParameterValues:
        return ParameterValues(pd.Series(by_cell, self.cells), pd.Series(by_class, self.profiles))

    def require_all_profiles(self) -> None:
        if self.prerequisites:
            raise ValueError("The oracle's prior and posterior draws do not cover hierarchies.")

    def require_conjugate(self) -> None:
        for item in self.items:
            if item.model.additive:
                raise ValueError(f"Item {item.name!r} is additive, so no Beta prior is conjugate.")


def joint_index(cells: pd.Index, profiles: pd.Index) -> pd.MultiIndex:
    """Label cells and then classes by (item, pattern); classes have the item ""."""
    labels = [*cells, *(("", profile) for profile in profiles)]
    return pd.MultiIndex.from_tuples(labels, names=["item", "pattern"])


def positive(values: Floats, what: str) -> Floats:
    if (values <= 0).any():
        raise ValueError(f"The {what} must be positive.")
    return values


def positions(given: pd.Index, wanted: pd.Index, what: str) -> Indices:
    """Find each wanted label among the given ones, which must be the same set."""
    if given.equals(wanted):
        return np.arange(len(wanted))
    place = {label: position for position, label in enumerate(given)}
    if len(place) < len(given):
        raise ValueError(f"The {what} repeat the label {given[given.duplicated()][0]!r}.")
    try:
        found = np.array([place.pop(label) for label in wanted])
    except KeyError as missing:
        raise ValueError(f"The {what} lack the label {missing}.") from None
    if place:
        raise ValueError(f"The {what} have the unknown label {next(iter(place))!r}.")
    return found


def aligned(values: pd.Series, wanted: pd.Index, what: str) -> Floats:
    """Put labelled finite numbers in the order of `wanted`."""
    ordered = values.to_numpy(dtype=float)[positions(values.index, wanted, what)]
    if not np.isfinite(ordered).all():
        raise ValueError(f"The {what} are not finite at {wanted[~np.isfinite(ordered)][0]!r}.")
    return ordered


_shared_design = lru_cache(maxsize=64)(Design)


def design_of(q: pd.DataFrame, models: ModelNames = "GDINA", hierarchy: Hierarchy = ()) -> Design:
    """Check a Q-matrix and its models. Equal designs share their cached tables."""
    entries = q.to_numpy()
    if q.empty or not np.isin(entries, (0, 1)).all():
        raise ValueError("The Q-matrix must hold only 0 and 1, with a row for each item.")
    if q.shape[1] > MAX_ATTRIBUTES:
        raise ValueError(f"{q.shape[1]} attributes are too many; the limit is {MAX_ATTRIBUTES}.")
    if q.index.has_duplicates:
        raise ValueError(f"The Q-matrix repeats the item {q.index[q.index.duplicated()][0]!r}.")
    if not entries.any(axis=1).all():
        raise ValueError(f"Item {q.index[~entries.any(axis=1)][0]!r} requires no attribute.")
    if isinstance(models, pd.Series):
        models = models.iloc[positions(models.index, q.index, "models")].tolist()
    given = [models] * len(q) if isinstance(models, str) else list(models)
    if len(given) != len(q):
        raise ValueError(f"There are {len(given)} models for {len(q)} items.")
    names = tuple(name.upper().replace("-", "") for name in given)
    if unknown := sorted(set(names) - set(MODELS)):
        raise ValueError(f"Unknown item model {unknown[0]!r}; choose from {', '.join(MODELS)}.")
    attributes: list[Hashable] = list(q.columns)
    if strangers := [name for pair in hierarchy for name in pair if name not in attributes]:
        raise ValueError(f"The hierarchy names the unknown attribute {strangers[0]!r}.")
    pairs = tuple((attributes.index(first), attributes.index(then)) for first, then in hierarchy)
    rows = tuple(map(tuple, entries.astype(int).tolist()))
    return _shared_design(tuple(q.index), rows, names, pairs)

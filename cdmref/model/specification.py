"""A Q-matrix with a model for each item, and the order of its parameters.

This is the only place that knows where a labelled parameter sits in the kernels' vectors.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
import pandas as pd

from cdmref._kernels.lanes import LANES
from cdmref._kernels.layout import CELLWISE, Codes, Design, Flags, Floats, Integers
from cdmref.data.qmatrix import QMatrix
from cdmref.errors import InputError, listing
from cdmref.model.item_models import ItemForm, ItemModel, item_form
from cdmref.model.parameters import Parameters
from cdmref.model.profiles import all_profiles, bit_numbers, spell


@dataclass(frozen=True, eq=False)
class Specification:
    """What is to be estimated. A *group* is one pattern of one item."""

    q: QMatrix
    models: tuple[ItemModel, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return specify, (self.q, self.models)

    @cached_property
    def profiles(self) -> Codes:
        """Profile x attribute."""
        return all_profiles(len(self.q.attributes))

    @cached_property
    def required(self) -> list[Integers]:
        """The attributes that each item requires."""
        return [row.nonzero()[0] for row in self.q.values]

    @cached_property
    def forms(self) -> list[ItemForm]:
        """Each item's patterns, design matrix and cells."""
        return list(map(item_form, self.models, map(len, self.required)))

    @cached_property
    def first_group(self) -> Integers:
        """Where each item's groups start, and then their total."""
        return _offsets([len(form.patterns) for form in self.forms])

    @cached_property
    def first_cell(self) -> Integers:
        """Where each item's cells start, and then their total."""
        return _offsets([form.n_cells for form in self.forms])

    @cached_property
    def n_cells(self) -> int:
        """The number of distinct item probabilities."""
        return int(self.first_cell[-1])

    @cached_property
    def n_parameters(self) -> int:
        """Item effects and free class proportions."""
        return sum(len(form.effects) for form in self.forms) + len(self.profiles) - 1

    @cached_property
    def item_of_group(self) -> Integers:
        """Each group's item."""
        return np.repeat(np.arange(len(self.forms)), np.diff(self.first_group))

    @cached_property
    def group_signs(self) -> Floats:
        """Group x attribute: 1 mastered, -1 not mastered, 0 not required."""
        signs = np.zeros((self.first_group[-1], len(self.q.attributes)))
        for groups, required, form in zip(self.item_slices, self.required, self.forms, strict=True):
            signs[groups, required] = 2.0 * form.patterns - 1.0
        return signs

    @cached_property
    def n_mastered(self) -> Integers:
        """How many of its item's attributes each group has mastered."""
        return (self.group_signs > 0).sum(axis=1)

    @cached_property
    def n_required(self) -> Integers:
        """How many attributes each group's item requires."""
        return (self.group_signs != 0).sum(axis=1)

    @cached_property
    def effect_contrasts(self) -> Floats:
        """Group x attribute: weights that average an attribute's effect over its items."""
        return self.group_signs / 2.0 ** (self.n_required[:, None] - 1) / self.q.values.sum(axis=0)

    @cached_property
    def item_slices(self) -> list[slice]:
        """Each item's stretch of a vector over groups."""
        return [slice(*ends) for ends in pairwise(self.first_group.tolist())]

    @cached_property
    def cell_of_group(self) -> Integers:
        """The cell that holds each group's probability."""
        local = [form.cell_of_bits[bit_numbers(form.patterns)] for form in self.forms]
        return np.concatenate(local) + self.first_cell[self.item_of_group]

    @cached_property
    def is_merged(self) -> Flags:
        """Whether each group's item pools its patterns into fewer cells."""
        return (np.diff(self.first_cell) < np.diff(self.first_group))[self.item_of_group]

    @cached_property
    def edges(self) -> Integers:
        """Pairs of cells, the first of which a monotone fit keeps below the second."""
        pairs = zip(self.forms, self.first_cell, strict=False)
        return np.concatenate([form.edges + first for form, first in pairs])

    def groups_of(self, item: int, profiles: Codes) -> Integers:
        """The group into which each profile falls on an item."""
        group_of_bits = np.argsort(bit_numbers(self.forms[item].patterns)) + self.first_group[item]
        return group_of_bits[bit_numbers(profiles[:, self.required[item]])]

    @cached_property
    def design(self) -> Design:
        """The same, as the kernels take it."""
        forms, first_cell = self.forms, self.first_cell
        cells = np.empty((len(forms), len(self.profiles)), np.uint32)
        for item, (form, required) in enumerate(zip(forms, self.required, strict=True)):
            local = form.cell_of_bits[bit_numbers(self.profiles[:, required])]
            cells[item] = local + first_cell[item]
        class_of_profile, members = _distinct_columns(cells)
        padded = np.resize(members, len(members) + -len(members) % LANES)
        solver = np.array([form.solver for form in forms])
        n_effects = np.array([len(form.effects) for form in forms]) * (solver != CELLWISE)
        return Design(
            solver=solver,
            first_cell=first_cell,
            first_edge=_offsets([len(form.edges) for form in forms]),
            edge_lower=self.edges[:, 0].astype(np.uint32),
            edge_upper=self.edges[:, 1].astype(np.uint32),
            first_entry=_offsets(n_effects * (np.diff(first_cell) + n_effects - 1)),
            n_effects=n_effects,
            class_of_profile=class_of_profile.astype(np.uint32),
            cell_of_class=cells[:, padded].reshape(len(forms), -1, LANES).swapaxes(0, 1).copy(),
        )

    @cached_property
    def group_index(self) -> pd.MultiIndex:
        """Labels ``(item, pattern)``."""
        return self._by_item([spell(form.patterns) for form in self.forms], "pattern")

    @cached_property
    def effect_index(self) -> pd.MultiIndex:
        """Labels ``(item, term)``."""
        names = np.array(self.q.attributes, object)
        pairs = zip(self.forms, self.required, strict=True)
        return self._by_item([form.term_names(names[own].tolist()) for form, own in pairs], "term")

    @cached_property
    def profile_index(self) -> pd.Index:
        """Labels of the profiles."""
        return pd.Index(spell(self.profiles), name="profile")

    def _by_item(self, names: list[list[str]], level: str) -> pd.MultiIndex:
        """Levels keep the order of the Q-matrix, so that ``unstack`` does not sort the items."""
        codes, distinct = pd.factorize(np.array([name for own in names for name in own], object))
        items = np.repeat(np.arange(len(names)), list(map(len, names)))
        return pd.MultiIndex(
            [list(self.q.items), distinct.tolist()], [items, codes], names=["item", level]
        )

    def split(self, vector: Floats) -> tuple[Floats, Floats, Floats]:
        """A kernel vector's wrong answers by group, right answers by group, and profiles."""
        cells, n_cells = self.cell_of_group, self.n_cells
        return vector[..., cells], vector[..., n_cells + cells], vector[..., 2 * n_cells :]

    def join(self, wrong: Floats, right: Floats, profiles: Floats) -> Floats:
        """The inverse of ``split``; groups that share a cell are averaged."""
        return np.concatenate([self._cell_means(wrong), self._cell_means(right), profiles])

    def _cell_means(self, by_group: Floats) -> Floats:
        cells, means = self.cell_of_group, np.empty(self.n_cells)
        means[cells] = by_group
        if len(cells) > len(means):  # as deviations, so that equal values come back unrounded
            means += np.bincount(cells, by_group - means[cells]) / np.bincount(cells)
        return means

    def label(self, right: Floats, proportions: Floats) -> Parameters:
        """Name probabilities by group and proportions by profile."""
        return Parameters(
            pd.Series(right, self.group_index.copy()),
            pd.Series(proportions, self.profile_index.copy()),
        )

    def unlabel(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """The inverse of ``label``, for values in any order."""
        if not isinstance(parameters, Parameters):
            raise InputError(f"Expected cdmref.Parameters, not {type(parameters).__name__}.")
        right = in_order(parameters.item_probabilities, self.group_index, "item_probabilities")
        shares = in_order(parameters.class_proportions, self.profile_index, "class_proportions")
        return right, shares


@lru_cache(maxsize=16)
def specify(q: QMatrix, models: tuple[ItemModel, ...]) -> Specification:
    """The specification, shared between the fits of a study or a bootstrap."""
    return Specification(q, models)


def in_order(values: pd.Series, index: pd.Index, what: str) -> Floats:
    """Arrange labelled values as ``index``, refusing any that are lacking or left over."""
    if not values.index.equals(index):
        if len(lacking := index.difference(values.index, sort=False)):
            raise InputError(
                f"{what} lacks {listing(lacking)}. Labels are text, such as {index[-1]!r}."
            )
        if len(extra := values.index.difference(index, sort=False)):
            raise InputError(f"{what} holds {listing(extra)}, which the Q-matrix does not have.")
        values = values.reindex(index)
    return values.to_numpy(float)


def _offsets(sizes: list[int] | Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(sizes)])


def _distinct_columns(cells: np.ndarray) -> tuple[Integers, Integers]:
    """Number equal columns alike, and name one column of each number."""
    whole_columns = np.ascontiguousarray(cells.T).view(f"V{cells.itemsize * len(cells)}").ravel()
    _, members, numbers = np.unique(whole_columns, return_index=True, return_inverse=True)
    return numbers, members

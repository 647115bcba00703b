"""What is to be estimated, and the order of its parameters.

This is the only place that knows where a labelled parameter sits in the kernels' vectors. A
*group* is one pattern of one item. A *population* is one of the user's groups of people; without
them there is one. Probabilities are arrays of population x group, and proportions of population
x profile. A *unit* is an item as the M-step sees it: once if shared, else once per population.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, wraps
from itertools import pairwise

import numpy as np
import pandas as pd

from cdmref._engine import layout
from cdmref._engine.layout import CELLWISE, Design
from cdmref.arrays import Codes, Flags, Floats, Indices, Integers
from cdmref.data.qmatrix import MAX_ITEMS_TIMES_PROFILES, QMatrix
from cdmref.errors import InputError, listing
from cdmref.model.item_models import ITEM_MODELS, ItemForm, ItemModel, item_form
from cdmref.model.parameters import Parameters
from cdmref.model.populations import Populations
from cdmref.model.profiles import bit_numbers, spell
from cdmref.model.structures import Structure


def _for_any_models[T](compute: Callable[["Specification"], T]) -> cached_property[T]:
    """A property that is the saturated specification's, and so computed once for many refits."""

    @wraps(compute)
    def shared(self: "Specification") -> T:
        return compute(self) if self._base is None else getattr(self._base, compute.__name__)

    return cached_property(shared)


@dataclass(frozen=True, eq=False)
class Specification:
    """A Q-matrix, a model for each item, an attribute structure and the populations."""

    q: QMatrix
    models: tuple[ItemModel, ...]
    structure: Structure
    populations: Populations

    def __post_init__(self) -> None:
        if len(self.populations) * len(self.models) * len(self.profiles) > MAX_ITEMS_TIMES_PROFILES:
            raise InputError(
                f"{len(self.populations)} groups are too many: the limit on groups x items x "
                f"profiles is {MAX_ITEMS_TIMES_PROFILES:,}."
            )

    def __reduce__(self) -> tuple[object, ...]:
        return specify, (self.q, self.models, self.structure, self.populations)

    def with_models(self, models: tuple[ItemModel, ...]) -> "Specification":
        """The same with other item models. Its groups are the same, in the same order."""
        return specify(self.q, models, self.structure, self.populations)

    def saturated(self) -> "Specification":
        """The same with G-DINA items."""
        return self.with_models((ITEM_MODELS["GDINA"],) * len(self.models))

    @cached_property
    def _base(self) -> "Specification | None":
        saturated = ITEM_MODELS["GDINA"]
        return None if all(model is saturated for model in self.models) else self.saturated()

    @_for_any_models
    def profiles(self) -> Codes:
        """Profile x attribute."""
        return self.structure.profiles(len(self.q.attributes))

    @_for_any_models
    def required(self) -> list[Integers]:
        """The attributes that each item requires."""
        return [row.nonzero()[0] for row in self.q.values]

    @cached_property
    def forms(self) -> list[ItemForm]:
        """Each item's patterns, design matrix and cells."""
        return [
            item_form(model, *own) for model, own in zip(self.models, self._lattices, strict=True)
        ]

    @_for_any_models
    def _lattices(self) -> list[tuple[int, tuple[tuple[int, int], ...]]]:
        return [(len(own), self.structure.among(own.tolist())) for own in self.required]

    @cached_property
    def n_parameters(self) -> int:
        """Item effects and free parameters of the class proportions."""
        free = set(self.populations.free_items)
        shared = sum(len(form.effects) for item, form in enumerate(self.forms) if item not in free)
        return shared + len(self.populations) * self.n_parameters_of_population

    @cached_property
    def n_parameters_of_population(self) -> int:
        """Those that each population has for itself."""
        structural = (
            len(self.structure.parameter_names(self.q.attributes)) or len(self.profiles) - 1
        )
        return structural + sum(len(self.forms[i].effects) for i in self.populations.free_items)

    @_for_any_models
    def first_group(self) -> Integers:
        """Where each item's groups start, and then their total."""
        return _offsets([len(form.patterns) for form in self.forms])

    @_for_any_models
    def item_slices(self) -> list[slice]:
        """Each item's stretch of the groups."""
        return [slice(*ends) for ends in pairwise(self.first_group.tolist())]

    @_for_any_models
    def item_of_group(self) -> Integers:
        """Each group's item."""
        return np.repeat(np.arange(len(self.forms)), np.diff(self.first_group))

    @_for_any_models
    def group_signs(self) -> Floats:
        """Group x attribute: 1 mastered, -1 not mastered, 0 not required."""
        signs = np.zeros((self.first_group[-1], len(self.q.attributes)))
        for groups, required, form in zip(self.item_slices, self.required, self.forms, strict=True):
            signs[groups, required] = 2.0 * form.patterns - 1.0
        return signs

    @_for_any_models
    def effect_contrasts(self) -> Floats:
        """Group x attribute: weights that average an attribute's effect over its items."""
        contrasts = np.zeros_like(self.group_signs)
        for groups, required, form in zip(self.item_slices, self.required, self.forms, strict=True):
            contrasts[groups, required] = form.contrasts
        return contrasts / self.q.values.sum(axis=0)

    @_for_any_models
    def n_mastered(self) -> Integers:
        """How many of its item's attributes each group has mastered."""
        return (self.group_signs > 0).sum(axis=1)

    @_for_any_models
    def n_required(self) -> Integers:
        """How many attributes each group's item requires."""
        return (self.group_signs != 0).sum(axis=1)

    @cached_property
    def is_merged(self) -> Flags:
        """Whether each group's item is a DINA or DINO item, with a lower and an upper cell."""
        return np.array([form.model.is_gate for form in self.forms])[self.item_of_group]

    def groups_of(self, item: int, profiles: Codes) -> Integers:
        """The group into which each profile falls on an item."""
        patterns = self.forms[item].pattern_of_bits[bit_numbers(profiles[:, self.required[item]])]
        return patterns + self.first_group[item]

    @cached_property
    def item_of_unit(self) -> list[int]:
        """Every item, and then the free ones again for each further population."""
        further = list(self.populations.free_items) * (len(self.populations) - 1)
        return list(range(len(self.forms))) + further

    @cached_property
    def units(self) -> Integers:
        """Population x item: the unit."""
        n_items, free = len(self.forms), list(self.populations.free_items)
        units = np.tile(np.arange(n_items), (len(self.populations), 1))
        units[1:, free] = np.arange(n_items, len(self.item_of_unit)).reshape(units[1:, free].shape)
        return units

    @cached_property
    def first_cell(self) -> Integers:
        """Where each unit's cells start, and then their total."""
        return _offsets([self.forms[item].n_cells for item in self.item_of_unit])

    @cached_property
    def n_cells(self) -> int:
        """The number of distinct item probabilities."""
        return int(self.first_cell[-1])

    @cached_property
    def cell_of_group(self) -> Integers:
        """Population x group: the cell that holds the probability."""
        local = np.concatenate([form.cell_of_pattern for form in self.forms])
        return local + self.first_cell[self.units[:, self.item_of_group]]

    @cached_property
    def _classes(self) -> tuple[Integers, Indices]:
        """Each profile's class, and class x item: the group of one of its profiles."""
        if self._base is None:
            classes = np.arange(len(self.profiles))
            groups = np.empty((len(self.profiles), len(self.forms)), np.uint32)
            for item in range(len(self.forms)):
                groups[:, item] = self.groups_of(item, self.profiles)
        else:
            classes, groups = self._base._classes
            if not self.is_merged.any():
                return classes, groups
        cells = self.cell_of_group[0].astype(np.uint32)[groups]
        whole_rows = cells.view(f"V{cells[0].nbytes}").ravel()
        _, members, merged = np.unique(whole_rows, return_index=True, return_inverse=True)
        return merged[classes], groups[members]

    @property
    def class_of_profile(self) -> Integers:
        """Profiles share a class when they share a cell on every item."""
        return self._classes[0]

    @cached_property
    def design(self) -> Design:
        """All of this as the kernels take it."""
        structure = self._kernel_structure  # first, as it may refuse before memory is taken
        forms = [self.forms[item] for item in self.item_of_unit]
        classes, groups = self._classes
        first_class = len(groups) * np.arange(len(self.populations))[:, None]
        n_edges = [len(form.edges) for form in forms]
        edges = (
            np.concatenate([form.edges for form in forms])
            + self.first_cell[:-1].repeat(n_edges)[:, None]
        )
        solver = np.array([form.solver for form in forms])
        n_effects = np.array([len(form.effects) for form in forms]) * (solver != CELLWISE)
        cells = self.cell_of_group.astype(np.uint32)[:, groups].reshape(-1, groups.shape[1])
        return Design(
            solver=solver,
            first_cell=self.first_cell,
            first_edge=_offsets(n_edges),
            edge_lower=edges[:, 0].copy(),
            edge_upper=edges[:, 1].copy(),
            first_entry=_offsets(n_effects * (np.diff(self.first_cell) + n_effects - 1)),
            n_effects=n_effects,
            bits_of_cell=np.concatenate([form.bits_of_cell for form in forms]),
            class_of_profile=(classes + first_class).astype(np.uint32).ravel(),
            cell_of_class=np.ascontiguousarray(cells),
            structure=structure,
        )

    @_for_any_models
    def _kernel_structure(self) -> layout.Structure:
        return self.structure.for_kernels(self.profiles, len(self.populations))

    @_for_any_models
    def pattern_index(self) -> pd.MultiIndex:
        """Labels ``(item, pattern)`` of one population's groups."""
        return self._by_item([spell(form.patterns) for form in self.forms], "pattern")

    @_for_any_models
    def group_index(self) -> pd.Index:
        """Labels of the flattened probabilities."""
        return self.for_each_population(self.pattern_index)

    @cached_property
    def effect_index(self) -> pd.Index:
        """Labels ``(item, term)`` of the flattened effects."""
        names = np.array(self.q.attributes, object)
        pairs = zip(self.forms, self.required, strict=True)
        terms = [form.term_names(names[own].tolist()) for form, own in pairs]
        return self.for_each_population(self._by_item(terms, "term"))

    @_for_any_models
    def profile_names(self) -> pd.Index:
        """Labels of one population's profiles."""
        return pd.Index(spell(self.profiles), name="profile")

    @_for_any_models
    def profile_index(self) -> pd.Index:
        """Labels of the flattened proportions."""
        return self.for_each_population(self.profile_names)

    def for_each_population(self, index: pd.Index) -> pd.Index:
        """Repeat labels under a leading ``group`` level, if there are groups of people."""
        if self.populations.labels is None:
            return index
        repeats = dict.fromkeys(self.populations.labels, pd.Series(0, index))
        return pd.concat(repeats, names=["group"]).index

    def _by_item(self, names: list[list[str]], level: str) -> pd.MultiIndex:
        """Levels keep the order of the Q-matrix, so that ``unstack`` does not sort the items."""
        codes, distinct = pd.factorize(np.array([name for own in names for name in own], object))
        items = np.repeat(np.arange(len(names)), list(map(len, names)))
        return pd.MultiIndex(
            [list(self.q.items), distinct.tolist()],
            [items.tolist(), codes.tolist()],
            names=["item", level],
        )

    def split(self, vector: Floats) -> tuple[Floats, Floats, Floats]:
        """A kernel vector's wrong answers, right answers and profiles, each by population."""
        cells, n_cells = self.cell_of_group, self.n_cells
        return vector[cells], vector[n_cells + cells], vector[2 * n_cells :].reshape(len(cells), -1)

    def join(self, wrong: Floats, right: Floats, profiles: Floats) -> Floats:
        """The inverse of ``split``; groups that share a cell are averaged."""
        return np.concatenate([self._cell_means(wrong), self._cell_means(right), profiles.ravel()])

    def _cell_means(self, by_group: Floats) -> Floats:
        cells, means = self.cell_of_group.ravel(), np.empty(self.n_cells)
        means[cells] = by_group.ravel()
        if len(cells) > len(means):  # as deviations, so that equal values come back unrounded
            means += np.bincount(cells, by_group.ravel() - means[cells]) / np.bincount(cells)
        return means

    def by_group(self, values: np.ndarray, name: str) -> pd.Series:
        """Label an array of population x group."""
        return pd.Series(values.ravel(), self.group_index.copy(), name=name, copy=True)

    def by_profile(self, values: np.ndarray, name: str) -> pd.Series:
        """Label an array of population x profile."""
        return pd.Series(values.ravel(), self.profile_index.copy(), name=name, copy=True)

    def by_attribute(self, values: np.ndarray, name: str) -> pd.Series:
        """Label an array of population x attribute."""
        index = self.for_each_population(self.q.to_frame().columns)
        return pd.Series(values.ravel(), index, name=name, copy=True)

    def label(self, right: Floats, proportions: Floats) -> Parameters:
        """Name probabilities and proportions."""
        return Parameters(self.by_group(right, ""), self.by_profile(proportions, ""))

    def unlabel(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """The inverse of ``label``, for values in any order. One population's serve for all."""
        if not isinstance(parameters, Parameters):
            raise InputError(f"Expected cdmref.Parameters, not {type(parameters).__name__}.")
        items, classes = parameters.item_probabilities, parameters.class_proportions
        if numbered := {str(own): own for own in self.populations.labels or () if own != str(own)}:
            items, classes = (
                own.rename(numbered, level="group") if "group" in own.index.names else own
                for own in (items, classes)
            )
        groups = self.pattern_index if items.index.nlevels == 2 else self.group_index
        profiles = self.profile_names if classes.index.nlevels == 1 else self.profile_index
        right = in_order(items, groups, "item_probabilities")
        shares = in_order(classes, profiles, "class_proportions")
        shape = len(self.populations), len(self.profiles)
        return np.resize(right, self.cell_of_group.shape), np.resize(shares, shape)


@lru_cache(maxsize=16)
def specify(
    q: QMatrix,
    models: tuple[ItemModel, ...],
    structure: Structure | None = None,
    populations: Populations | None = None,
) -> Specification:
    """The specification, shared between the fits of a study or a bootstrap."""
    return Specification(q, models, structure or Structure(), populations or Populations())


def in_order(values: pd.Series, index: pd.Index, what: str) -> Floats:
    """Arrange labelled values as ``index``, refusing any that are lacking or left over."""
    if not values.index.equals(index):
        if values.index.nlevels != index.nlevels:
            raise InputError(f"{what} must be indexed by {', '.join(map(str, index.names))}.")
        if len(lacking := index.difference(values.index, sort=False)):
            raise InputError(
                f"{what} lacks {listing(lacking)}. Labels are text, such as {index[-1]!r}."
            )
        if len(extra := values.index.difference(index, sort=False)):
            raise InputError(f"{what} holds {listing(extra)}, which this model does not have.")
        values = values.reindex(index)
    return values.to_numpy(float)


def _offsets(sizes: list[int] | Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(sizes)])

"""Which items and attributes each group of people met, and so what a fit can know."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from cdmref.arrays import MISSING, Flags, Floats, Integers
from cdmref.data.responses import Responses
from cdmref.model.blocks import Block
from cdmref.model.model import Model
from cdmref.model.predictors import independent_columns
from cdmref.model.tables import NOBODY, Counts


class Answered(NamedTuple):
    """What the people who count in a fit answered.

    ``items`` is population x item. ``attribute_pairs`` is population x attribute x attribute:
    whether one person answered items on both.
    """

    items: Flags
    attribute_pairs: Flags

    @classmethod
    def by(cls, data: Responses, specification: Model) -> Self:
        """Look through some responses."""
        if data.patterns.max() < MISSING:
            return cls.together(data.answered_items, specification)
        met = (items_by_attribute(specification, data) > 0) & (data.weights > 0)[:, None]
        groups = (met[first:end].astype(np.float32) for first, end in pairwise(data.group_starts))
        return cls(data.answered_items, np.array([own.T @ own > 0 for own in groups]))

    @classmethod
    def together(cls, items: Flags, specification: Model) -> Self:
        """For people who each answered all of their population's items."""
        met = items @ specification.q.values.astype(bool)
        return cls(items, met[:, :, None] & met[:, None])


@dataclass(frozen=True, eq=False)
class Coverage:
    """The parts of a model on which its data bear."""

    specification: Model
    answered: Answered

    @property
    def measured(self) -> Flags:
        """Population x attribute: whether an answered item requires it.

        If none does, the likelihood is the same whatever share of the population has mastered it.
        """
        return self.answered.attribute_pairs.diagonal(axis1=1, axis2=2)

    @cached_property
    def linked(self) -> Flags:
        """Population x attribute x attribute: whether the fit knows how the two go together."""
        both = self._both_measured
        if not self.specification.structure.has_pair_parameters:
            return both
        linked = self.answered.attribute_pairs.copy()
        for first, second in self.specification.attributes.prerequisites:
            linked[:, first, second] = linked[:, second, first] = both[:, first, second]
        return linked

    @property
    def unlinked(self) -> Flags:
        """The pairs of measured attributes that are not ``linked``, each once."""
        return np.triu(self._both_measured & ~self.linked)

    @property
    def has_proportions(self) -> Flags:
        """By population: whether its class proportions are estimable, as far as pairs tell."""
        return self.linked.all(axis=(1, 2))

    @cached_property
    def calibrated(self) -> Flags:
        """Population x item: whether its probabilities are known, from answers or by being held."""
        model = self.specification
        by_pattern = model.by_pattern(self._is_known)
        return np.logical_and.reduceat(by_pattern, model.patterns.first[:-1], axis=1)

    @cached_property
    def _is_answered(self) -> Flags:
        """By latent group: whether anyone who shares it answered its item."""
        model, answered = self.specification, np.zeros(self.specification.n_latent, bool)
        answered[model.latent_of_pattern[self.answered.items[:, model.patterns.item]]] = True
        return answered

    @cached_property
    def _is_known(self) -> Flags:
        """The same, or held, or determined by the effects that answered items share with it."""
        known = self._is_answered | ~self.specification.measurement.is_estimated
        for block in () if known.all() else self.specification.blocks:
            if self._n_informed(block) == block.design.shape[1]:
                known[block.latent_groups] = True
        return known

    @cached_property
    def informed(self) -> Flags:
        """By effect: whether any answer bears on it."""
        informed = np.ones(self.specification.measurement.n_effects, bool)
        for block in () if self._is_answered.all() else self.specification.blocks:
            informed[block.effects] = block.design[self._is_answered[block.latent_groups]].any(
                axis=0
            )
        return informed

    def is_determined(self, counts: Counts) -> Flags:
        """By latent group: whether its probability is held, or follows from anyone's answers."""
        determined = (counts.total >= NOBODY) | ~self.specification.measurement.is_estimated
        for block in self.specification.blocks:
            rows = block.design[determined[block.latent_groups]]
            if len(rows) < len(block.design) and len(independent_columns(rows.T)) == rows.shape[1]:
                determined[block.latent_groups] = True
        return determined

    def _n_informed(self, block: Block) -> int:
        """How many of a block's effects its answers determine."""
        rows = self._is_answered[block.latent_groups]
        return (
            block.design.shape[1] if rows.all() else len(independent_columns(block.design[rows].T))
        )

    @cached_property
    def usable_items(self) -> Flags:
        """Population x item: whether the fit can interpret a new answer."""
        return self.calibrated & ~(~self.measured @ self.specification.q.values.T.astype(bool))

    @cached_property
    def n_parameters(self) -> int:
        """Those of the answered items, and of each group's proportions of the attributes it met."""
        model = self.specification
        of_items = (
            model.measurement.n_effects
            if self._is_answered.all()
            else sum(map(self._n_informed, model.blocks))
        )
        return of_items + sum(
            model.structure.n_parameters(model.attributes, met) for met in self.measured
        )

    @property
    def _both_measured(self) -> Flags:
        return self.measured[:, :, None] & self.measured[:, None]


def effective_sizes(data: Responses) -> Floats:
    """By population, as many unweighted people as would be as precise: (Σ w)² / Σ w²."""
    sums, squares = np.add.reduceat([data.weights, data.squared_weights], data.group_starts[:-1], 1)
    return sums**2 / squares


def items_by_attribute(specification: Model, data: Responses) -> Integers:
    """Pattern x attribute: how many items that require it were answered."""
    required = specification.q.values.T.astype(bool)
    return np.array([(data.patterns[items] < MISSING).sum(axis=0) for items in required]).T

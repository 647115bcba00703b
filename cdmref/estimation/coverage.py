"""Which items and attributes each group of people met, and so what a fit can know."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from cdmref.arrays import MISSING, Flags, Floats, Integers
from cdmref.data.responses import Responses
from cdmref.model.specification import Specification
from cdmref.model.structures import Kind


class Answered(NamedTuple):
    """What the people who count in a fit answered.

    ``items`` is population x item. ``attribute_pairs`` is population x attribute x attribute:
    whether one person answered items on both.
    """

    items: Flags
    attribute_pairs: Flags

    @classmethod
    def by(cls, data: Responses, specification: Specification) -> Self:
        """Look through some responses."""
        if data.patterns.max() < MISSING:
            return cls.together(data.answered_items, specification)
        met = (items_by_attribute(specification, data) > 0) & (data.weights > 0)[:, None]
        groups = (met[first:end].astype(np.float32) for first, end in pairwise(data.first_pattern))
        return cls(data.answered_items, np.array([own.T @ own > 0 for own in groups]))

    @classmethod
    def together(cls, items: Flags, specification: Specification) -> Self:
        """For people who each answered all of their population's items."""
        met = items @ specification.q.values.astype(bool)
        return cls(items, met[:, :, None] & met[:, None])


@dataclass(frozen=True, eq=False)
class Coverage:
    """The parts of a model on which its data bear."""

    specification: Specification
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
        structure, both = self.specification.structure, self._both_measured
        if structure.kind in (Kind.INDEPENDENT, Kind.HIGHER_ORDER):  # a pair has no parameter
            return both
        linked = self.answered.attribute_pairs.copy()
        for first, second in structure.prerequisites:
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
        """Population x item: whether anyone who shares its probabilities answered it."""
        units = self.specification.units
        return np.bincount(units.ravel(), self.answered.items.ravel())[units] > 0

    @cached_property
    def usable_items(self) -> Flags:
        """Population x item: whether the fit can interpret a new answer."""
        return self.calibrated & ~(~self.measured @ self.specification.q.values.T.astype(bool))

    @cached_property
    def n_parameters(self) -> int:
        """Those of the answered items, and of each group's proportions of the attributes it met."""
        specification, structure = self.specification, self.specification.structure
        items = np.take(specification.item_of_unit, np.unique(specification.units[self.calibrated]))
        count = sum(len(specification.forms[item].effects) for item in items.tolist())
        for met in self.measured:
            if structure.kind is Kind.SATURATED:
                profiles = specification.profiles
                count += len(profiles if met.all() else np.unique(profiles[:, met], axis=0)) - 1
            else:
                n_terms = sum(met[list(term)].all() for term in structure.terms(len(met)))
                count += int(n_terms) * (2 if structure.kind is Kind.HIGHER_ORDER else 1)
        return count

    @property
    def _both_measured(self) -> Flags:
        return self.measured[:, :, None] & self.measured[:, None]


def effective_sizes(data: Responses) -> Floats:
    """By population, as many unweighted people as would be as precise: (Σ w)² / Σ w²."""
    sums, squares = np.add.reduceat(
        [data.weights, data.squared_weights], data.first_pattern[:-1], 1
    )
    return sums**2 / squares


def items_by_attribute(specification: Specification, data: Responses) -> Integers:
    """Pattern x attribute: how many items that require it were answered."""
    required = specification.q.values.T.astype(bool)
    return np.array([(data.patterns[items] < MISSING).sum(axis=0) for items in required]).T

"""The reduced patterns of the items, which are the same under any item models."""

from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from cdmref.arrays import Codes, Floats, Indices, Integers
from cdmref.data.qmatrix import QMatrix
from cdmref.model.attributes import Attributes
from cdmref.model.profiles import Prerequisites, bit_numbers, listed, spell
from cdmref.model.roles import NO_GROUP, Roles, roles_of


@dataclass(frozen=True, eq=False)
class Lattice:
    """The reduced patterns of one item, and their order.

    Attributes
    ----------
    patterns
        Pattern x required attribute; only those that a hierarchy allows.
    steps
        Pairs of patterns, the second with one attribute more, and that attribute. For the choice of
        an option they are a pattern of each other group, one of the option's own, and -1.
    """

    prerequisites: Prerequisites
    patterns: Codes
    steps: Integers
    pattern_of_bits: Integers
    roles: Roles

    @cached_property
    def names(self) -> list[str]:
        """A digit for each attribute: its level, or 1 for a misconception that is held."""
        return spell(self.roles.written(self.patterns))

    @cached_property
    def shares(self) -> Floats:
        """By pattern, from 0 to 1: how far its attributes favour a right answer."""
        if self.roles.is_nominal:
            is_own = self.roles.groups(self.patterns) == self.roles.own
            return is_own * 1.0 if self.roles.own != NO_GROUP else np.full(len(is_own), 0.5)
        return self.patterns.mean(axis=1)

    @cached_property
    def contrasts(self) -> Floats:
        """Pattern x required attribute: weights that average the steps of each attribute."""
        lower, upper, attribute = self.steps.T
        contrasts = np.zeros(self.patterns.shape)
        if (own := self.roles.own) is not None:
            if len(upper):  # an option's own group against those in none, whose pattern is first
                contrasts[np.ix_([0, upper[0]], self.roles.alternatives[own])] = [[-1], [1]]
            return contrasts
        contrasts[lower, attribute], contrasts[upper, attribute] = -1, 1
        return contrasts / np.bincount(attribute)


def lattice(n_required: int, prerequisites: Prerequisites, roles: Roles | None = None) -> Lattice:
    """That of an item on so many binary attributes."""
    return _lattice(prerequisites, roles or _plain_roles(n_required))


_plain_roles = cache(Roles.plain)


@cache
def _lattice(prerequisites: Prerequisites, roles: Roles) -> Lattice:
    n_required = len(roles.owners)
    patterns = listed((2,) * n_required, prerequisites)
    bits, pattern_of_bits = bit_numbers(patterns), np.full(2**n_required, -1)
    pattern_of_bits[bits] = np.arange(len(patterns))
    lower, attribute = np.nonzero(patterns == 0)
    upper = pattern_of_bits[bits[lower] | 1 << attribute]
    steps = np.column_stack([lower, upper, attribute])[upper >= 0]
    if roles.is_nominal:
        groups, firsts = np.unique(roles.groups(patterns), return_index=True)
        is_own = (groups == roles.own) & (groups != NO_GROUP)
        pairs = [(other, own, -1) for own in firsts[is_own] for other in firsts[~is_own]]
        steps = np.array(pairs, np.int64).reshape(-1, 3)
    return Lattice(prerequisites, patterns, steps, pattern_of_bits, roles)


@dataclass(frozen=True, eq=False)
class Patterns:
    """All items' reduced patterns, numbered item after item."""

    q: QMatrix
    attributes: Attributes

    def __len__(self) -> int:
        return int(self.first[-1])

    @cached_property
    def required(self) -> list[list[int]]:
        """The attributes that each item requires."""
        return [row.nonzero()[0].tolist() for row in self.q.values]

    @cached_property
    def lattices(self) -> list[Lattice]:
        """By item."""
        among, is_ordered = self.attributes.among, bool(self.attributes.prerequisites)
        roles = [None] * len(self.required) if self.q.is_plain else roles_of(self.q.scheme)
        return [
            lattice(len(required), among(required).prerequisites if is_ordered else (), own)
            for required, own in zip(self.required, roles, strict=True)
        ]

    @cached_property
    def first(self) -> Integers:
        """Where each item's patterns start, and then their total."""
        return offsets([len(each.patterns) for each in self.lattices])

    @cached_property
    def slices(self) -> list[slice]:
        """Each item's patterns."""
        return [slice(*ends) for ends in pairwise(self.first.tolist())]

    @cached_property
    def item(self) -> Integers:
        """Each pattern's item."""
        return np.repeat(np.arange(len(self.lattices)), np.diff(self.first))

    @cached_property
    def signs(self) -> Floats:
        """Pattern x attribute: 1 mastered, -1 not mastered, 0 not required."""
        return self._by_attribute([2.0 * each.patterns - 1.0 for each in self.lattices])

    @cached_property
    def contrasts(self) -> Floats:
        """Pattern x attribute: weights that average an attribute's effect over its items."""
        contrasts = self._by_attribute([each.contrasts for each in self.lattices])
        return contrasts / self.q.values.sum(axis=0)

    @cached_property
    def n_mastered(self) -> Integers:
        """How many of its item's attributes each pattern has mastered."""
        return (self.signs > 0).sum(axis=1)

    @cached_property
    def n_required(self) -> Integers:
        """How many attributes each pattern's item requires."""
        return (self.signs != 0).sum(axis=1)

    @cached_property
    def share_mastered(self) -> Floats:
        """The one over the other; for the choice of an option, whether it is the group's own."""
        return np.concatenate([each.shares for each in self.lattices])

    @cached_property
    def steps(self) -> Integers:
        """Pairs of an item's patterns, the second with one attribute more."""
        pairs = zip(self.lattices, self.first, strict=False)
        return np.concatenate([each.steps[:, :2] + first for each, first in pairs])

    def of(self, item: int, profiles: Codes) -> Integers:
        """The pattern that each profile has on an item."""
        bits = bit_numbers(profiles[:, self.required[item]])
        return self.lattices[item].pattern_of_bits[bits] + self.first[item]

    @cached_property
    def of_profile(self) -> Indices:
        """Item x profile: the pattern."""
        profiles = self.attributes.profiles
        table = np.empty((len(self.lattices), len(profiles)), np.uint32)
        for item, row in enumerate(table):
            row[:] = self.of(item, profiles)
        return table

    @cached_property
    def index(self) -> pd.MultiIndex:
        """Labels ``(item, pattern)``."""
        return self.by_item([each.names for each in self.lattices], "pattern")

    def by_item(self, names: list[list[str]], level: str) -> pd.MultiIndex:
        """Labels under each item. Its level keeps Q's order, so that ``unstack`` does too."""
        codes, distinct = pd.factorize(np.array([name for row in names for name in row], object))
        items = np.repeat(np.arange(len(names)), list(map(len, names)))
        return pd.MultiIndex(
            [list(self.q.items), distinct.tolist()],
            [items.tolist(), codes.tolist()],
            names=["item", level],
        )

    def _by_attribute(self, by_item: list[Floats]) -> Floats:
        table = np.zeros((len(self), len(self.attributes)))
        for patterns, required, values in zip(self.slices, self.required, by_item, strict=True):
            table[patterns, required] = values
        return table


@lru_cache(maxsize=4)
def reduced_patterns(q: QMatrix, attributes: Attributes) -> Patterns:
    """The patterns, shared by all models of one test."""
    return Patterns(q, attributes)


def offsets(sizes: list[int]) -> Integers:
    """Where each of several runs starts, and then their total length."""
    return np.array([0, *accumulate(sizes)], np.int64)

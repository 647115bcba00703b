"""Responses and q-vectors, laid out for the attribute-wise sampler."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdmref._engine.sampler.attributewise import cells, layout
from cdmref.arrays import Codes, Floats, Integers
from cdmref.data.responses import Responses
from cdmref.errors import InputError
from cdmref.model.attributes import Attributes
from cdmref.model.groups import Groups
from cdmref.model.model import Model
from cdmref.model.patterns import offsets

_MOST_ENTRIES = 2**29  # answers, and people x attributes; a chain takes a few bytes for each


@dataclass(frozen=True, eq=False)
class Columns:
    """An item is one column, or one for each group of people if it is free."""

    n_items: int
    attributes: Attributes
    groups: Groups

    @classmethod
    def of(cls, model: Model) -> "Columns":
        """Those of a model."""
        return cls(len(model.q.items), model.attributes, model.groups)

    @cached_property
    def first(self) -> Integers:
        """Each item's first column, and then their total."""
        is_free = np.isin(np.arange(self.n_items), self.groups.free_items)
        return offsets(np.where(is_free, len(self.groups), 1).tolist())

    @cached_property
    def item(self) -> Integers:
        """By column."""
        return np.arange(self.n_items).repeat(np.diff(self.first))

    def answers(
        self, data: Responses, copies: Integers, weights: Floats, q: Codes | None
    ) -> layout.Answers:
        """With so many people for each response pattern, each of that weight.

        Without a ``q``, any attribute may come to bear on any answer.
        """
        given, n = data.given, int(copies.sum())
        repeats = copies[given.patterns]
        if max(int(repeats.sum()), n * len(self.attributes)) > _MOST_ENTRIES:
            raise InputError(
                f"{n:,} people with {repeats.sum():,} answers on {len(self.attributes)} attributes "
                f"are too many to sample: the limit is {_MOST_ENTRIES:,} answers, and as many "
                "people x attributes. Fit a random part of them, and score the rest with that fit."
            )
        before = np.append(0, copies.cumsum())
        people, codes, starts = before[given.patterns], given.codes, given.starts
        if (copies != 1).any():
            places = np.append(0, repeats.cumsum())
            people = (people - places[:-1]).repeat(repeats) + np.arange(places[-1])
            codes, starts = codes.repeat(repeats), places[starts]
        group_starts = before[data.group_starts]
        return layout.Answers(
            self._starts(starts, people, group_starts),
            people.astype(np.uint32),
            codes.copy(),
            weights.repeat(copies).astype(np.float32),
            np.random.SFC64(0).random_raw(n),
            group_starts,
            self._met(starts, people, n, q),
            self._direct_prerequisites,
            *self._descendants,
        )

    def _starts(self, of_items: Integers, people: Integers, group_starts: Integers) -> Integers:
        starts = np.append(of_items[self.item], of_items[-1])
        for item in self.groups.free_items:
            own = people[of_items[item] : of_items[item + 1]]
            starts[self.first[item] : self.first[item + 1]] += own.searchsorted(group_starts[:-1])
        return starts

    def _met(self, starts: Integers, people: Integers, n: int, q: Codes | None) -> Codes:
        met = np.full((len(self.attributes), n), q is None, np.uint8)
        met[self._direct_prerequisites.ravel()] = 1
        for item, attribute in [] if q is None else np.argwhere(q).tolist():
            met[attribute][people[starts[item] : starts[item + 1]]] = 1
        return met

    @cached_property
    def _direct_prerequisites(self) -> Integers:
        return np.ascontiguousarray(np.argwhere(self.attributes.directly_needs)[:, ::-1])

    @cached_property
    def _descendants(self) -> tuple[Integers, Integers]:
        needs = self.attributes.needs
        order = needs.sum(axis=1).argsort(kind="stable")
        return offsets(needs.sum(axis=0).tolist()), order[needs[order].T.nonzero()[1]]

    def rows(self, required: list[list[int]], most: int, latent: list[Integers]) -> layout.Rows:
        """From each item's attributes, and each column's latent groups by their bits."""
        padded = np.array([row + [-1] * (most - len(row)) for row in required])[self.item]
        rows = layout.Rows(
            (padded >= 0).sum(axis=1),
            padded,
            offsets(list(map(len, latent))),
            np.concatenate(latent).astype(np.uint32),
            np.empty(len(self.attributes) + 1, np.int64),
            np.empty((padded.size, 2), np.int64),
        )
        cells.list_uses(rows)
        return rows


def rows_of(model: Model) -> layout.Rows:
    """A model's q-vectors. Bits that a hierarchy rules out are never looked up."""
    columns, patterns = Columns.of(model), model.patterns
    groups = np.arange(len(columns.item)) - columns.first[columns.item]
    latent = [
        model.latent_of_pattern[group, patterns.slices[item]][
            patterns.lattices[item].pattern_of_bits
        ]
        for item, group in zip(columns.item.tolist(), groups.tolist(), strict=True)
    ]
    return columns.rows(patterns.required, max(map(len, patterns.required)), latent)


def by_attribute(structure: np.ndarray, n_attributes: int) -> Floats:
    """Group x attribute x role, from group x parameter of a factor structure."""
    return np.ascontiguousarray(structure.reshape(len(structure), -1, n_attributes).mT, float)

"""A test as it is written: scores, options, strategies, levels and misconceptions.

Every model is stated on the profiles themselves, whose entries are levels, or 1 for a misconception
that is held.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .arrays import Flags, Floats, Indices
from .design import Hierarchy
from .item_models import ItemModel, item_form, named_model, spell

type Rows = tuple[tuple[int, ...], ...]
type Cut = tuple[int, int]  # an attribute, and a level of it

WRITTEN_MODELS = ("GDM", "MCDINA", "MSDINA", "BUGDINO", "SISM")
NO_GROUP = -1


@dataclass(frozen=True)
class Step:
    """A binary item, or one step of an ordered one. It has a q-vector for each strategy."""

    name: str
    model: str | ItemModel
    rows: Rows

    @property
    def item_model(self) -> ItemModel | None:
        """Its model, if that is one for binary skills."""
        if self.model in WRITTEN_MODELS:
            return None
        return named_model(self.model) if isinstance(self.model, str) else self.model

    @property
    def link(self) -> str:
        if model := self.item_model:
            return model.link
        return "logit" if self.model == "GDM" else "identity"


@dataclass(frozen=True)
class Ordered:
    """An item whose score is the number of steps passed before the first failure."""

    name: str
    steps: tuple[Step, ...]

    @property
    def categories(self) -> list[str]:
        return [str(score) for score in range(len(self.steps) + 1)]

    @property
    def parts(self) -> list[str]:
        return [step.name for step in self.steps]


@dataclass(frozen=True)
class Nominal:
    """An item with a q-vector for each option. `key` is the place of the right one."""

    name: str
    categories: tuple[str, ...]
    rows: Rows
    key: int

    @property
    def order(self) -> list[int]:
        """The key, and then the options that need more attributes first."""
        return sorted(range(len(self.rows)), key=lambda at: (at != self.key, -sum(self.rows[at])))

    @property
    def parts(self) -> list[str]:
        """A part is choosing one option, among those who chose none before it in `order`."""
        labels = [self.categories[at] for at in self.order]
        before = [
            "",
            *(f" (not {' or '.join(sorted(labels[:at]))})" for at in range(1, len(labels))),
        ]
        return [
            f"{self.name} option {label}{given}"
            for label, given in zip(labels[:-1], before, strict=False)
        ]

    @property
    def own_groups(self) -> list[int]:
        """By option. A group has the number of the first option with its q-vector."""
        return [self.rows.index(row) if any(row) else NO_GROUP for row in self.rows]


@dataclass(frozen=True)
class OptionPrior:
    """In each group a Dirichlet over C options, with `own + per_rival` (C - 1) on its own.

    Examples
    --------
    >>> OptionPrior.of("BM").shapes([0, -1, 2], np.array([-1, 0])).T.tolist()
    [[1.5, 1.5, 1.5], [3.5, 1.5, 1.5]]
    """

    own: float
    per_rival: float
    other: float
    no_group: float

    @classmethod
    def of(cls, method: str) -> Self:
        """That of VB, of Gibbs beside a learnt prior, or of any other method with a prior."""
        known = {"VB": (1.0, 1.0, 1.0, 1.0), "Gibbs": (1.0, 0.75, 1.0, 1.5)}
        return cls(*known.get(method, (1.5, 1.0, 1.5, 1.5)))

    def shapes(self, own_groups: Sequence[int], groups: Indices) -> Floats:
        """Option x each of the `groups`."""
        own = self.own + self.per_rival * (len(own_groups) - 1)
        in_a_group = np.where(np.equal.outer(own_groups, groups), own, self.other)
        return np.where(groups == NO_GROUP, self.no_group, in_a_group)


@dataclass(frozen=True)
class WrittenTest:
    """Items and attributes of any kind. Make one with `read`.

    Methods that take `profiles` take any rows of levels, with 1 for a misconception that is held.

    Examples
    --------
    >>> steps = pd.MultiIndex.from_product([["x"], ["1", "2"]], names=["item", "step"])
    >>> test = WrittenTest.read(pd.DataFrame({"A": [1, 2]}, steps), levels={"A": 3})
    >>> passing = {"x step 1": {"0": 0.2, "1": 0.8}, "x step 2": {"0": 0.1, "1": 0.5}}
    >>> test.chances(test.items[0], lambda part, at: passing[part][at]).round(2).tolist()
    [[0.8, 0.2, 0.2], [0.18, 0.72, 0.4], [0.02, 0.08, 0.4]]
    """

    items: tuple[Ordered | Nominal, ...]
    attributes: tuple[str, ...]
    levels: tuple[int, ...]
    is_misconception: tuple[bool, ...]
    hierarchy: tuple[tuple[Cut, Cut], ...] = ()

    @classmethod
    def read(
        cls,
        q: pd.DataFrame,
        models: str | ItemModel | Mapping[str, str | ItemModel] = "GDINA",
        levels: Mapping[str, int] | None = None,
        misconceptions: Sequence[str] = (),
        keys: Mapping[str, str] | None = None,
        hierarchy: Hierarchy = (),
    ) -> Self:
        """From a Q-matrix by `item`, and by any of `step`, `option` and `strategy`.

        A label that does not apply is empty. `models` are by binary item and step, as in
        "I6 step 2", and `keys` by nominal item. A hierarchy names a higher level as "A1>=2".
        """
        labels, names = q.index.to_frame(index=False).astype(str), tuple(map(str, q.columns))
        items: list[Ordered | Nominal] = []

        def step(name: str, rows: Rows) -> Step:
            return Step(name, models if isinstance(models, str | ItemModel) else models[name], rows)

        def cut(name: Hashable) -> Cut:
            attribute, _, level = (name, "", 1) if name in names else str(name).rpartition(">=")
            return names.index(attribute), int(level)

        for label, own in labels.groupby(labels.iloc[:, 0].to_numpy(), sort=False):
            name = str(label)
            rows = tuple(map(tuple, q.iloc[own.index].astype(int).values.tolist()))
            kinds = {kind: tuple(own[kind]) for kind in own.columns[1:] if own[kind].iloc[0]}
            if options := kinds.get("option"):
                if name not in (keys := keys or {}):
                    raise ValueError(f"The nominal item {name!r} needs a key.")
                items.append(Nominal(name, options, rows, options.index(keys[name])))
            elif len(kinds.get("step", ())) > 1:
                pairs = zip(kinds["step"], rows, strict=True)
                steps = (step(f"{name} step {place}", (row,)) for place, row in pairs)
                items.append(Ordered(name, tuple(steps)))
            else:
                items.append(Ordered(name, (step(name, rows),)))
        return cls(
            tuple(items),
            names,
            tuple((levels or {}).get(name, 2) for name in names),
            tuple(name in misconceptions for name in names),
            tuple((cut(first), cut(then)) for first, then in hierarchy),
        )

    @cached_property
    def profiles(self) -> Indices:
        """Profile x attribute."""
        rows = np.array(list(product(*map(range, self.levels))))
        for pair in self.hierarchy:
            first, then = self.reached(rows, pair).T
            rows = rows[first | ~then]
        return rows

    @cached_property
    def all_cuts(self) -> list[Cut]:
        """Every level above 0 of every attribute."""
        return [(at, level) for at, count in enumerate(self.levels) for level in range(1, count)]

    @cached_property
    def columns(self) -> list[str]:
        """The names of `all_cuts`, under which prevalence and mastery are reported."""
        return [
            self.attributes[at] + f">={level}" * (self.levels[at] > 2)
            for at, level in self.all_cuts
        ]

    def cuts(self, of: Step | Ordered | Nominal) -> list[Cut]:
        """The levels on which it depends. GDM looks at every level of its attributes."""
        if isinstance(of, Ordered):
            return sorted({cut for step in of.steps for cut in self.cuts(step)})
        named = {(at, level) for row in of.rows for at, level in enumerate(row) if level}
        if isinstance(of, Step) and of.model == "GDM":
            return [cut for cut in self.all_cuts if cut[0] in dict(named)]
        return sorted(named)

    def reached(self, profiles: Indices, cuts: Sequence[Cut]) -> Flags:
        """Profile x cut: whether the level is reached, or the misconception held."""
        attributes, levels = np.transpose(cuts)
        return profiles[:, attributes] >= levels

    def helped(self, profiles: Indices, cuts: Sequence[Cut]) -> Flags:
        """Profile x cut: whether the level is reached, or the misconception is absent."""
        return self.reached(profiles, cuts) ^ [self.is_misconception[at] for at, _ in cuts]

    def patterns(self, profiles: Indices, cuts: Sequence[Cut]) -> list[str]:
        """By profile: a digit for each attribute, which counts how many of its cuts are reached."""
        owners = np.array([at for at, _ in cuts])
        return spell(
            self.reached(profiles, cuts) @ (owners[:, None] == np.unique(owners)).astype(int)
        )

    def meets(self, profiles: Indices, row: Sequence[int]) -> Flags:
        """By profile: whether it has all that a q-vector asks for."""
        cuts = [(at, level) for at, level in enumerate(row) if level]
        return np.all(self.helped(profiles, cuts), axis=1)

    def solves(self, profiles: Indices, step: Step) -> Flags:
        """By profile: whether it has all of any one strategy."""
        return np.any([self.meets(profiles, row) for row in step.rows], axis=0)

    def claims(self, item: Nominal) -> list[int]:
        """The coded options: those that need most first, then the key, then as in Q."""
        coded = [at for at, row in enumerate(item.rows) if any(row)]
        return sorted(coded, key=lambda at: (-sum(item.rows[at]), at != item.key, at))

    def groups(self, profiles: Indices, item: Nominal) -> Indices:
        """By profile: the group of the first of the `claims` that it meets."""
        claims = self.claims(item)
        met = [self.meets(profiles, item.rows[at]) for at in claims]
        return np.select(met, [item.own_groups[at] for at in claims], NO_GROUP)

    def design(self, profiles: Indices, step: Step) -> Floats:
        """Profile x effect, of the step's link. Profiles with equal rows are a latent group."""
        cuts, ones = self.cuts(step), np.ones(len(profiles))
        helped, owners = self.helped(profiles, cuts), np.array([at for at, _ in cuts])
        if model := step.item_model:
            form = item_form(model, len(cuts))
            return form.matrix[form.latent_group_of_pattern[form.pattern_of(helped.astype(int))]]
        columns: list[Any]
        if step.model == "GDM":
            columns = [helped[:, owners == at].sum(axis=1) for at in np.unique(owners)]
        elif step.model == "SISM":
            harms = np.array(self.is_misconception)[owners]
            columns = [helped[:, kind].all(axis=1) for kind in (~harms, harms) if kind.any()]
            columns += [helped.all(axis=1)] * (len(columns) - 1)
        elif step.model == "BUGDINO":
            columns = [helped.all(axis=1)]
        else:
            columns = [self.solves(profiles, step)]
        return np.column_stack([ones, *columns])

    def chances(self, item: Ordered | Nominal, part_at: Callable[[str, str], ArrayLike]) -> Floats:
        """Category x profile, from the probability of each (part, pattern) or from draws of it."""

        def of_part(name: str, cuts: list[Cut]) -> Floats:
            distinct, places = np.unique(self.patterns(self.profiles, cuts), return_inverse=True)
            return np.array([part_at(name, pattern) for pattern in distinct.tolist()])[places]

        found, remaining = [], np.ones(())
        if isinstance(item, Ordered):
            for passing in (of_part(step.name, self.cuts(step)) for step in item.steps):
                found.append(remaining * (1 - passing))
                remaining = remaining * passing
            return np.array([*found, remaining])
        for choosing in (of_part(name, self.cuts(item)) for name in item.parts):
            found.append(remaining * choosing)
            remaining = remaining * (1 - choosing)
        return np.array([*found, remaining])[np.argsort(item.order)]

    def answers(self, responses: pd.DataFrame) -> Indices:
        """Row x item: the place of the answer among the item's categories, or -1."""
        found = np.empty((len(responses), len(self.items)), np.intp)
        for column, item in zip(found.T, self.items, strict=True):
            codes, given = pd.factorize(responses[item.name])
            labels = [each if isinstance(each, str) else f"{each:.15g}" for each in given]
            if strangers := set(labels) - set(item.categories):
                raise ValueError(f"Item {item.name!r} has no category {min(strangers)!r}.")
            column[:] = np.array([*map(item.categories.index, labels), -1])[codes]
        return found

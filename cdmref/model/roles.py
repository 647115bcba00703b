"""What an item's thresholds are to it, and the item models that ask."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cdmref.arrays import Codes, Flags, Integers
from cdmref.data.scheme import Scheme
from cdmref.io.q_rows import OPTION, STRATEGY

NO_GROUP = -1


class Roles(NamedTuple):
    """By the positions of the thresholds that a part requires.

    Attributes
    ----------
    owners
        Each one's attribute, numbered within the part.
    is_flipped
        Whether each is the absence of a misconception.
    alternatives
        The positions that each strategy needs, or each coded option. Options are in the order in
        which they claim a person: those that need more first, then the key, then as in Q.
    own
        Of a part of a nominal item: the place of its option among those, or ``NO_GROUP``.
    """

    owners: tuple[int, ...]
    is_flipped: tuple[bool, ...]
    alternatives: tuple[tuple[int, ...], ...] = ()
    own: int | None = None

    @classmethod
    def plain(cls, size: int) -> "Roles":
        """For so many binary attributes that help."""
        return cls(tuple(range(size)), (False,) * size)

    @property
    def is_nominal(self) -> bool:
        """Whether the part is the choice of an option."""
        return self.own is not None

    def written(self, patterns: Codes) -> Codes:
        """Pattern x attribute: how many of its thresholds are passed, or if it is held."""
        firsts = np.searchsorted(self.owners, np.unique(self.owners))
        return np.add.reduceat(patterns ^ np.array(self.is_flipped), firsts, 1, dtype=np.uint8)

    def groups(self, patterns: np.ndarray) -> Integers:
        """By pattern: the first alternative that it has all of, or ``NO_GROUP``."""
        every = self.alternatives or (tuple(range(patterns.shape[1])),)
        has = np.array([patterns[:, list(needed)].all(axis=1) for needed in every])
        return np.where(has.any(axis=0), has.argmax(axis=0), NO_GROUP)


def roles_of(scheme: Scheme) -> list[Roles]:
    """By part."""
    found, scales = [], scheme.scales
    for part, required in enumerate(scheme.values.astype(bool)):
        item = scheme.items[scheme.item[part]]
        owners = np.unique(scales.owner[required], return_inverse=True)[1]
        roles = Roles(tuple(owners.tolist()), tuple(scales.is_flipped[required].tolist()))
        needs = [_positions(row[required]) for row in scheme.needs(item)]
        if item.kind == STRATEGY and len(needs) > 1:
            roles = roles._replace(alternatives=tuple(needs))
        elif item.kind == OPTION:
            claims = sorted(item.order, key=lambda option: -sum(item.entries[option]))
            coded = tuple(dict.fromkeys(needs[option] for option in claims if needs[option]))
            own = needs[item.order[scheme.place[part]]]
            roles = roles._replace(alternatives=coded, own=coded.index(own) if own else NO_GROUP)
        found.append(roles)
    return found


def _positions(flags: Flags) -> tuple[int, ...]:
    return tuple(flags.nonzero()[0].tolist())


def _all_of(positions: tuple[int, ...] | list[int]) -> str:
    return ":".join(f"{{{position}}}" for position in positions)


def by_strategy(patterns: Integers, roles: Roles) -> pd.DataFrame:
    """An intercept, and an effect of mastering all that any one strategy needs."""
    name = "|".join(map(_all_of, roles.alternatives or (tuple(range(patterns.shape[1])),)))
    return pd.DataFrame({"intercept": 1, name: roles.groups(patterns) != NO_GROUP})


def by_option(patterns: Integers, roles: Roles) -> pd.DataFrame:
    """A probability for each coded option's group, and one for everyone else."""
    if not roles.is_nominal:
        return by_strategy(patterns, roles)
    names = {NO_GROUP: "no group"} | dict(enumerate(map(_all_of, roles.alternatives)))
    groups = roles.groups(patterns)
    return pd.DataFrame({name: groups == group for group, name in names.items()})


def by_level(patterns: Integers, roles: Roles) -> pd.DataFrame:
    """An intercept, and for each attribute a slope on its level."""
    columns: dict[str, object] = {"intercept": 1}
    for owner in dict.fromkeys(roles.owners):
        own = np.equal(roles.owners, owner)
        columns[_all_of([int(own.argmax())])] = patterns[:, own].sum(axis=1)
    return pd.DataFrame(columns)


def skills_and_misconceptions(patterns: Integers, roles: Roles) -> pd.DataFrame:
    """Effects of having all the skills, of holding none of the misconceptions, and of both."""
    harmful = np.array(roles.is_flipped)
    sets = filter(None, map(_positions, (~harmful, harmful, harmful | True)))
    columns = {_all_of(each): patterns[:, list(each)].all(axis=1) for each in sets}
    return pd.DataFrame({"intercept": 1, **columns})

"""The attributes, their levels and their hierarchy. Profiles are listed only when asked for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import permutations

import numpy as np

from cdmref.arrays import Codes, Flags
from cdmref.errors import InputError, listing
from cdmref.model.profiles import Prerequisites, listed, n_listed

type Hierarchy = Iterable[tuple[str, str]] | None


@dataclass(frozen=True)
class Attributes:
    """Names, numbers of levels, and every pair (prerequisite, attribute) as positions among them.

    Examples
    --------
    >>> attributes = Attributes(("add", "carry", "spell"), (2, 2, 3), ((0, 1),))
    >>> len(attributes.profiles), attributes.among([0, 1]).profiles.tolist()
    (9, [[0, 0], [1, 0], [1, 1]])
    """

    names: tuple[str, ...]
    levels: tuple[int, ...]
    prerequisites: Prerequisites = ()

    def __len__(self) -> int:
        return len(self.names)

    @property
    def profiles(self) -> Codes:
        """Profile x attribute: the profiles that occur."""
        return listed(self.levels, self.prerequisites)

    @property
    def n_profiles(self) -> float:
        """How many there are, or infinity if a hierarchy leaves too many to count."""
        return n_listed(self.levels, self.prerequisites)

    @property
    def needs(self) -> Flags:
        """Attribute x attribute: whether the second is a prerequisite of the first."""
        needs = np.zeros((len(self), len(self)), bool)
        for prerequisite, attribute in self.prerequisites:
            needs[attribute, prerequisite] = True
        return needs

    @cached_property
    def _pairs(self) -> frozenset[tuple[int, int]]:
        return frozenset(self.prerequisites)

    def among(self, positions: Sequence[int]) -> "Attributes":
        """Some of the attributes. Their profiles are the reduced patterns of an item on them."""
        place = {attribute: index for index, attribute in enumerate(positions)}
        pairs = sorted(self._pairs.intersection(permutations(positions, 2)))
        return Attributes(
            tuple(self.names[attribute] for attribute in positions),
            tuple(self.levels[attribute] for attribute in positions),
            tuple((place[first], place[second]) for first, second in pairs),
        )


def read_attributes(names: Sequence[str], hierarchy: Hierarchy = None) -> Attributes:
    """Binary attributes, under the ``hierarchy`` option of a fit."""
    prerequisites = () if hierarchy is None else _implied(hierarchy, names)
    return Attributes(tuple(names), (2,) * len(names), prerequisites)


def _implied(hierarchy: Iterable[tuple[str, str]], attributes: Sequence[str]) -> Prerequisites:
    before: dict[str, set[str]] = {attribute: set() for attribute in attributes}
    for pair in hierarchy if isinstance(hierarchy, Iterable) else [hierarchy]:
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"hierarchy needs pairs (prerequisite, attribute), not {pair!r}.")
        if unknown := [name for name in pair if str(name) not in before]:
            raise InputError(
                f"hierarchy names {listing(unknown)}, but the attributes are {listing(attributes)}."
            )
        before[str(pair[1])].add(str(pair[0]))
    try:
        order = list(TopologicalSorter(before).static_order())
    except CycleError as error:
        raise InputError(f"hierarchy goes in a circle: {' -> '.join(error.args[1])}.") from error
    for attribute in order:
        before[attribute].update(*[before[direct] for direct in before[attribute]])
    index = attributes.index
    return tuple(sorted((index(each), index(name)) for name in before for each in before[name]))

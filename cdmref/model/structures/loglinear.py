"""Log proportions that are sums of main effects and interactions."""

from dataclasses import dataclass
from itertools import combinations

from cdmref.arrays import Flags, Floats
from cdmref.model.attributes import Attributes
from cdmref.model.structures.base import Structure
from cdmref.model.structures.compiled import Compiled


@dataclass(frozen=True)
class LogLinear(Compiled):
    """Of order 1 the attributes are independent; order 2 adds an interaction for each pair."""

    order: int
    name: str = "loglinear"
    is_built_in = True

    @property
    def has_pair_parameters(self) -> bool:  # type: ignore[override]
        return self.order > 1

    def columns(self, attributes: Attributes) -> list[tuple[int, ...]]:
        """The interaction of an attribute with its prerequisite would repeat a main effect."""
        linked, each = (
            {tuple(sorted(pair)) for pair in attributes.prerequisites},
            range(len(attributes)),
        )
        terms = (term for size in range(self.order) for term in combinations(each, size + 1))
        return [term for term in terms if term not in linked]

    def terms(self, attributes: Attributes) -> list[str]:
        names = attributes.names
        return [":".join(names[each] for each in column) for column in self.columns(attributes)]

    def n_parameters(self, attributes: Attributes, measured: Flags | None = None) -> int:
        columns = self.columns(attributes)
        return sum(measured is None or bool(measured[list(each)].all()) for each in columns)

    def contains(self, other: Structure) -> bool:
        return isinstance(other, LogLinear) and other.order <= self.order

    def curvature(self, attributes: Attributes, parameters: Floats, counts: Floats) -> Floats:
        scores, proportions = self._evaluated(attributes, parameters)
        return scores.T @ (scores * (counts - counts.sum() * proportions)[:, None])

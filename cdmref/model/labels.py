"""Names for a model's arrays: by reduced pattern, profile and attribute, in each group."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from cdmref.arrays import Floats
from cdmref.errors import InputError, listing
from cdmref.model.groups import Groups
from cdmref.model.parameters import Parameters
from cdmref.model.patterns import Patterns
from cdmref.model.profiles import spell


@dataclass(frozen=True, eq=False)
class Labels:
    """Arrays have the group first, even if there is only one."""

    patterns: Patterns
    groups: Groups

    @cached_property
    def pattern_index(self) -> pd.Index:
        """Of the flattened item probabilities."""
        return self.for_each_group(self.patterns.index)

    @cached_property
    def profile_names(self) -> pd.Index:
        """Of one group's profiles."""
        return pd.Index(spell(self.patterns.attributes.profiles), name="profile")

    @cached_property
    def profile_index(self) -> pd.Index:
        """Of the flattened class proportions."""
        return self.for_each_group(self.profile_names)

    def for_each_group(self, index: pd.Index) -> pd.Index:
        """Repeat labels under a leading ``group`` level, if there are groups."""
        if self.groups.labels is None:
            return index
        repeats = dict.fromkeys(self.groups.labels, pd.Series(0, index))
        return pd.concat(repeats, names=["group"]).index

    def by_pattern(self, values: np.ndarray, name: str) -> pd.Series:
        """Label an array of group x reduced pattern."""
        return pd.Series(values.ravel(), self.pattern_index.copy(), name=name, copy=True)

    def by_profile(self, values: np.ndarray, name: str) -> pd.Series:
        """Label an array of group x profile."""
        return pd.Series(values.ravel(), self.profile_index.copy(), name=name, copy=True)

    def by_attribute(self, values: np.ndarray, name: str) -> pd.Series:
        """Label an array of group x attribute."""
        index = self.for_each_group(self.patterns.q.to_frame().columns)
        return pd.Series(values.ravel(), index, name=name, copy=True)

    def label(self, right: Floats, proportions: Floats) -> Parameters:
        """Name the probabilities of the reduced patterns, and the proportions."""
        return Parameters(self.by_pattern(right, ""), self.by_profile(proportions, ""))

    def unlabel(self, parameters: Parameters) -> tuple[Floats, Floats]:
        """The inverse of ``label``, for values in any order. One group's serve for all."""
        if not isinstance(parameters, Parameters):
            raise InputError(f"Expected cdmref.Parameters, not {type(parameters).__name__}.")
        items, classes = parameters.item_probabilities, parameters.class_proportions
        if numbered := {str(name): name for name in self.groups.labels or () if name != str(name)}:
            items, classes = (
                part.rename(numbered, level="group") if "group" in part.index.names else part
                for part in (items, classes)
            )
        patterns = self.patterns.index if items.index.nlevels == 2 else self.pattern_index
        profiles = self.profile_names if classes.index.nlevels == 1 else self.profile_index
        right = in_order(items, patterns, "item_probabilities")
        shares = in_order(classes, profiles, "class_proportions")
        return (
            np.resize(right, (len(self.groups), len(self.patterns))),
            np.resize(shares, (len(self.groups), len(self.profile_names))),
        )


labels_of = lru_cache(maxsize=4)(Labels)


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

"""How good a classification is, before the rates are labelled and pooled."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cdmref.arrays import Codes, Flags, Floats, Integers
from cdmref.data.scales import Scales


@dataclass(frozen=True, eq=False)
class Rates:
    """By group and one of the ``Verdicts``, or group and profile; the last axis is the measure."""

    attributes: Floats  # accuracy, consistency, sensitivity, specificity
    profiles: Floats  # accuracy, consistency; there are none if they are too many to list
    whole: Floats  # the same over all profiles, by group
    prevalence: Floats
    shares: Floats  # of the profiles
    classified: Floats  # group x attribute, and last the whole profile: the people in a rate


@dataclass(frozen=True, eq=False)
class Verdicts:
    """What a classification says of a person, each of which can be right or wrong.

    There is one for each threshold: that it is passed, or for a misconception that it is held. Then
    come the levels of the attributes that have more than two.
    """

    scales: Scales

    @cached_property
    def graded(self) -> Integers:
        """The attributes with more than two levels."""
        return np.flatnonzero(np.greater(self.scales.levels, 2))

    @cached_property
    def owner(self) -> Integers:
        """By verdict: its attribute."""
        return np.append(self.scales.owner, self.graded)

    @property
    def is_binary(self) -> Flags:
        """By verdict."""
        return np.arange(len(self.owner)) < len(self.scales.owner)

    @property
    def order(self) -> Integers:
        """The verdicts as they are shown: an attribute's level, and then its thresholds."""
        return np.lexsort((self.is_binary, self.owner))

    @property
    def names(self) -> pd.Index:
        """By verdict."""
        levels = [self.scales.names[at] for at in self.graded]
        return pd.Index([*self.scales.columns, *levels], name="attribute")

    @property
    def of_attributes(self) -> Integers:
        """By attribute as written: the verdict that ``classify`` reports."""
        return self.order[self.owner[self.order].searchsorted(np.arange(len(self.scales.names)))]

    def of(self, passed: Codes) -> Codes:
        """Row x verdict, from row x threshold."""
        if self.scales.is_plain:
            return passed
        levels = self.scales.written(passed)[:, self.graded]
        return np.hstack([passed ^ self.scales.is_flipped, levels])

    def where_any(self, flags: Flags) -> Flags:
        """Row x verdict, from row x threshold: whether any of its attribute's is flagged."""
        if not len(self.graded):
            return flags
        return np.logical_or.reduceat(flags, self.scales.first, axis=1)[:, self.owner]

    def chances(self, passing: Floats, passed: Codes) -> Floats:
        """Row x verdict: that it is right, from each threshold's chance of being passed."""
        found = [np.where(passed, passing, 1 - passing)]
        for attribute in self.graded.tolist():
            own = self.scales.owner == attribute
            at_least = np.pad(passing[:, own], ((0, 0), (1, 1)), constant_values=(1, 0))
            level = passed[:, own].sum(axis=1, keepdims=True, dtype=np.int64)
            found.append(np.take_along_axis(-np.diff(at_least), level, axis=1))
        return np.hstack(found)

    def padded(self, by_threshold: Floats) -> Floats:
        """Row x verdict, with NaN for the levels."""
        return np.pad(by_threshold, ((0, 0), (0, len(self.graded))), constant_values=np.nan)

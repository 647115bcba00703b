"""How good a classification is, before the rates are labelled and pooled."""

from dataclasses import dataclass

from cdmref.arrays import Floats


@dataclass(frozen=True, eq=False)
class Rates:
    """By group and attribute, or group and profile; the last axis is the measure."""

    attributes: Floats  # accuracy, consistency, sensitivity, specificity
    profiles: Floats  # accuracy, consistency; there are none if they are too many to list
    whole: Floats  # the same over all profiles, by group
    prevalence: Floats
    shares: Floats  # of the profiles
    classified: Floats  # group x attribute, and last the whole profile: the people in a rate

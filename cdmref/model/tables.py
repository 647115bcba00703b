"""The state of an estimator: parameters, the probabilities that they give, and expected counts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cdmref._engine.layout import NOBODY as NOBODY
from cdmref._engine.layout import PROBABILITY_FLOOR as PROBABILITY_FLOOR
from cdmref._engine.layout import PROPORTION_FLOOR as PROPORTION_FLOOR
from cdmref.arrays import RIGHT, WRONG, Floats


@dataclass(frozen=True, eq=False, slots=True)
class Tables:
    """A number for each answer in each latent group, and for each profile in each group of people.

    They are probabilities, expected counts or a prior's shapes.

    Attributes
    ----------
    items
        Answer category x latent group.
    classes
        Group x profile.
    """

    items: Floats
    classes: Floats

    @classmethod
    def binary(cls, right: Floats, proportions: Floats) -> Self:
        """From the probability of a right answer in each latent group."""
        return cls(np.array([1 - right, right]), proportions)

    @property
    def right(self) -> Floats:
        """By latent group, the number for a right answer."""
        return self.items[RIGHT]

    @property
    def wrong(self) -> Floats:
        """The same for a wrong answer."""
        return self.items[WRONG]

    @property
    def total(self) -> Floats:
        """By latent group, the sum over the answers."""
        return self.items.sum(axis=0)

    def __add__(self, other: "Tables") -> "Tables":
        return Tables(self.items + other.items, self.classes + other.classes)


type Counts = Tables


@dataclass(frozen=True, eq=False)
class Params:
    """A point of a model.

    Attributes
    ----------
    effects
        The free effects of all blocks; a block's are ``effects[block.effects]``.
    structure
        Group x parameter of the structure. The saturated structure has none but its proportions.
    tables
        The answer probabilities and class proportions that these give.
    """

    effects: Floats
    structure: Floats
    tables: Tables

    @property
    def factors(self) -> Tables:
        """What the E-step multiplies."""
        return self.tables

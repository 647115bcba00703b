"""Which items and attributes each group of people met, and so what a fit can know."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdmref._kernels.layout import Flags
from cdmref.model.specification import Specification


@dataclass(frozen=True, eq=False)
class Coverage:
    """``answered`` is population x item: whether anyone who counts in the fit answered it."""

    specification: Specification
    answered: Flags

    @cached_property
    def measured(self) -> Flags:
        """Population x attribute: whether an answered item requires it.

        If none does, the likelihood is the same whatever share of the population has mastered it.
        """
        return self.answered @ self.specification.q.values.astype(bool)

    @cached_property
    def calibrated(self) -> Flags:
        """Population x item: whether anyone who shares its probabilities answered it."""
        units = self.specification.units
        return np.bincount(units.ravel(), self.answered.ravel())[units] > 0

    @cached_property
    def usable_items(self) -> Flags:
        """Population x item: whether the fit can interpret a new answer."""
        return self.calibrated & ~(~self.measured @ self.specification.q.values.T.astype(bool))

"""An item model and a structure, written as a user would write them."""

from typing import Any

import numpy as np

import cdmref
from cdmref_oracle.arrays import Floats, Indices


def _by_count(patterns: Indices) -> Floats:
    return np.column_stack([np.ones(len(patterns)), patterns.sum(axis=1)])


class Exchangeable(cdmref.Structure):
    """Profiles with equally many attributes are equally common."""

    name = "exchangeable"

    def terms(self, attributes: Any) -> list[str]:
        return ["count", "square"]

    def log_weights(self, parameters: Floats, profiles: Floats) -> Floats:
        count = profiles.sum(axis=1)
        return parameters[0] * count + parameters[1] * count**2


COUNTING = cdmref.ItemModel("counting", _by_count, "logit")

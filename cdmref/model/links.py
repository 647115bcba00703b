"""The scales on which an item's effects add up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cdmref._engine import layout
from cdmref.arrays import Floats


@dataclass(frozen=True)
class Link:
    """A link function, its inverse, and the inverse's two derivatives at a given probability."""

    name: str
    code: int
    of: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    bend: Callable[[Floats], Floats]


def _logit(probabilities: Floats) -> Floats:
    return np.log(probabilities) - np.log1p(-probabilities)


def _logistic(predictors: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -predictors))


IDENTITY = Link("identity", layout.IDENTITY, np.positive, np.positive, np.ones_like, np.zeros_like)
LOGIT = Link(
    "logit",
    layout.LOGIT,
    _logit,
    _logistic,
    lambda p: p * (1 - p),
    lambda p: p * (1 - p) * (1 - 2 * p),
)
LOG = Link("log", layout.LOG, np.log, np.exp, np.positive, np.positive)
LINKS = {link.name: link for link in (IDENTITY, LOGIT, LOG)}

"""The scales on which an item's effects add up."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cdmref._engine import layout
from cdmref.arrays import Floats
from cdmref.errors import choose


@dataclass(frozen=True, eq=False, repr=False)
class Link:
    """A link function, its inverse, and the inverse's two derivatives at a given probability."""

    name: str
    code: int
    reach: tuple[float, float]  # the predictors that give a probability
    of: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]
    slope: Callable[[Floats], Floats]
    bend: Callable[[Floats], Floats]

    def __reduce__(self) -> tuple[object, ...]:
        return read_link, (self.name,)

    def __repr__(self) -> str:
        return f"<Link: {self.name}>"


def _logit(probabilities: Floats) -> Floats:
    return np.log(probabilities) - np.log1p(-probabilities)


def _logistic(predictors: Floats) -> Floats:
    return np.exp(-np.logaddexp(0.0, -predictors))


IDENTITY = Link(
    "identity", layout.IDENTITY, (0, 1), np.positive, np.positive, np.ones_like, np.zeros_like
)
LOGIT = Link(
    "logit",
    layout.LOGIT,
    (-np.inf, np.inf),
    _logit,
    _logistic,
    lambda p: p * (1 - p),
    lambda p: p * (1 - p) * (1 - 2 * p),
)
LOG = Link("log", layout.LOG, (-np.inf, 0), np.log, np.exp, np.positive, np.positive)
LINKS = {link.name: link for link in (IDENTITY, LOGIT, LOG)}
LOGIT_CODE = LOGIT.code  # for compiled code


def read_link(name: str | Link) -> Link:
    """Look a link up by name."""
    return name if isinstance(name, Link) else choose("link", name, LINKS)

"""The links between a probability and a linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit

from .arrays import Floats, Tensor


@dataclass(frozen=True)
class Link:
    """A map from probability to predictor. `slope` and `bend` are p's derivatives in it, at p."""

    name: str
    forward: Callable[[Tensor], Tensor]
    inverse: Callable[[Tensor], Tensor]
    slope: Callable[[Floats], Floats]
    bend: Callable[[Floats], Floats]
    lowest: float
    highest: float

    def probabilities(self, predictor: Floats) -> Floats:
        """Invert the link, holding the predictor to the range in which that is a probability."""
        return self.inverse(np.clip(predictor, self.lowest, self.highest))


def _same(values: Tensor) -> Tensor:
    return values


def _logit(p: Tensor) -> Tensor:
    return logit(p) if isinstance(p, np.ndarray | float) else np.log(p) - np.log1p(-p)


def _expit(x: Tensor) -> Tensor:
    return expit(x) if isinstance(x, np.ndarray | float) else 1 / (1 + np.exp(-x))


IDENTITY = Link("identity", _same, _same, np.ones_like, np.zeros_like, 0.0, 1.0)
LOGIT = Link(
    "logit",
    _logit,
    _expit,
    lambda p: p * (1 - p),
    lambda p: p * (1 - p) * (1 - 2 * p),
    -np.inf,
    np.inf,
)
LOG = Link("log", np.log, np.exp, _same, _same, -np.inf, 0.0)
LINKS = {link.name: link for link in (IDENTITY, LOGIT, LOG)}

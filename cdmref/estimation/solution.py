"""Where a run starts, where it stands, and where it ended."""

from dataclasses import dataclass
from typing import NamedTuple

from cdmref.arrays import Floats
from cdmref.estimation.classification import Beliefs
from cdmref.estimation.posterior import Posterior
from cdmref.model.model import Model
from cdmref.model.tables import Counts, Params, Tables


@dataclass(frozen=True, eq=False)
class Start:
    """Probabilities by group and reduced pattern, and proportions. They need not obey the model.

    ``structure`` is where the structure's first M-step starts, if not as usual.
    """

    right: Floats
    proportions: Floats
    structure: Floats | None = None

    @classmethod
    def at(cls, model: Model, params: Params) -> "Start":
        """A point of a model, from which that model or another of the same test may start."""
        return cls(model.by_pattern(params.tables.right), params.tables.classes, params.structure)

    @classmethod
    def given(cls, model: Model, right: Floats, proportions: Floats) -> "Start":
        """Probabilities that may obey the model, and must then be kept."""
        return cls(right, proportions, model.structure.start_for(model.attributes, proportions))


class State(NamedTuple):
    """Estimates, the counts expected under them, and the two terms of their objective."""

    params: Params
    counts: Counts
    loglik: float
    log_prior: float


@dataclass(frozen=True, eq=False)
class Solution:
    """Where a run ended.

    Attributes
    ----------
    params
        Modes, or posterior means for VB and Gibbs.
    source, counts
        The counts that gave the estimates, and those expected under them.
    trace
        The objective after each update since the last flip of an attribute.
    oriented
        Whether no attribute's mean effect is negative.
    abandoned
        Whether the run was given up, far below the best objective.
    posterior
        The sampler's draws.
    """

    params: Params
    source: Counts
    counts: Counts
    objective: float
    loglik: float
    n_iter: int
    converged: bool
    oriented: bool
    abandoned: bool
    trace: Floats
    posterior: Posterior | None = None

    @property
    def is_given(self) -> bool:
        """Whether the values were given, so that there was no run."""
        return self.n_iter == 0

    @property
    def tables(self) -> Tables:
        """The estimated probabilities and proportions."""
        return self.params.tables

    @property
    def beliefs(self) -> Beliefs:
        """What people are scored by: the estimates, or the draws."""
        return self.tables if self.posterior is None else self.posterior.mixture

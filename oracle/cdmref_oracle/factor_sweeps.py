"""The textbook sampler under `Factors`, which never lists the profiles."""

from dataclasses import replace

import numpy as np

from .arrays import Floats, Reals
from .factors import is_able
from .people import People, regress
from .priors import PRIOR_SD
from .states import States
from .sweeps import Sweep

_POPULATION_SWEEPS, _STEPS = 30, 3


class FactorSweep(Sweep):
    """Call `settle` on `States`, and then call it on those, and on each result in turn.

    Draws hold nobody's attributes, and these cannot be drawn exactly. So `settle` runs the people's
    chains under each draw until they have forgotten their start, and the sweeps carry them on.

    Examples
    --------
    >>> import pandas as pd
    >>> from cdmref_oracle import Factors, Problem, draw_states
    >>> q = pd.DataFrame([[1, 1]])
    >>> problem = Problem(pd.DataFrame([[1], [0]]), q, monotone=True, structure=Factors(1))
    >>> sweep, states = FactorSweep(problem), draw_states(problem, 5)
    >>> sweep.settle(states), len(sweep(states))
    (True, 5)
    """

    kind_of_chains = People
    chains: People

    def settle(self, states: States) -> bool:
        """Whether the people's chains came to rest."""
        rows = np.repeat(np.arange(len(self.people)), self.people)
        self.chains = self.kind_of_chains(self.problem, rows, states, self.rng)
        return self.chains.settle()

    def __call__(self, states: States) -> States:
        return replace(super().__call__(states), proportions=states.proportions[..., :0])

    def counts(self, states: States) -> tuple[Floats, Floats]:
        self.chains.adopt(states)
        self.chains.sweep()
        return self.chains.counts(), states.proportions

    def move_classes(self, states: States, group: int, people: Floats) -> None:
        """Given the abilities, each attribute has a logistic regression."""
        members = self.chains.members[group]
        mastery, abilities = self.chains.mastery[:, members], self.chains.abilities[:, members]
        values: Reals = states.structure[:, group].reshape(len(states), -1, mastery.shape[2]).mT
        data = mastery.mT, self.at_risk(mastery).mT, np.insert(abilities, 0, 1, axis=2).mT, 0.0
        mean, sd = self.populations(values)
        for _ in range(_STEPS):
            values = regress(values, *data, mean, sd, self.rng)
        states.structure[:, group] = values.mT.reshape(len(states), -1)

    def at_risk(self, mastery: np.ndarray) -> np.ndarray:
        """Whose mastery of an attribute tells of its parameters."""
        return is_able(self.design, mastery)

    def populations(self, values: Reals) -> tuple[Reals, Reals]:
        """Draw their means and SDs, given draw x attribute x role. Gibbs steps mix fast there."""
        if self.learnt is None:
            return np.zeros(1), np.full(1, PRIOR_SD)
        count, shape = values.shape[1], values[:, :1].shape
        centre, scale, typical_sd, degrees = self.learnt.of_roles(values.shape[2] - 1)
        mean = average = values.mean(axis=1, keepdims=True)
        for _ in range(_POPULATION_SWEEPS):
            squares = ((values - mean) ** 2).sum(axis=1, keepdims=True) + degrees * typical_sd**2
            variance = squares / self.rng.chisquare(degrees + count, shape)
            trust = scale**2 / (scale**2 + variance / count)
            mean = self.rng.normal(
                centre + trust * (average - centre), np.sqrt(trust * variance / count)
            )
        return mean, np.sqrt(variance)

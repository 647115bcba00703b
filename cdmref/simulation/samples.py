"""Simulated data in the form that the estimators take, and how well a fit recovers their truth."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from cdmref.arrays import Codes, Floats
from cdmref.data.qmatrix import QMatrix, read_q
from cdmref.data.responses import Responses, from_codes
from cdmref.errors import choose
from cdmref.estimation.classification import RULES, Beliefs
from cdmref.estimation.result import Fit
from cdmref.model.drawing import Simulation, draw
from cdmref.model.model import Model


@dataclass(frozen=True, eq=False)
class Sample:
    """One data set, read once for all its analyses: ``cdmref.fit(sample.responses, sample.q)``.

    Attributes
    ----------
    profiles
        The true profiles, person x attribute.
    probabilities
        The true item probabilities, in the order of a fit's.

    Examples
    --------
    >>> import cdmref
    >>> sample = Sample.of(cdmref.simulate([[1], [1], [1]], 50, guess=0.0, slip=0.0))
    >>> sample.agreement(cdmref.fit(sample.responses, sample.q))
    (1.0, 1.0)
    """

    responses: Responses
    q: QMatrix
    profiles: Codes
    probabilities: Floats

    @classmethod
    def of(cls, simulation: Simulation) -> Self:
        """Take what :func:`cdmref.simulate` returned."""
        q = read_q(simulation.q)
        codes = np.ascontiguousarray(simulation.responses.to_numpy().T, np.uint8)
        truth = simulation.parameters.item_probabilities.to_numpy()
        return cls(from_codes(q.items, codes), q, simulation.profiles.to_numpy(np.uint8), truth)

    @classmethod
    def drawn(cls, *arguments: Any, **options: Any) -> Self:
        """The same as ``Sample.of(cdmref.simulate(...))``, without the cost of its tables."""
        data = draw(*arguments, **options)
        q = data.specification.q
        return cls(from_codes(q.items, data.answers), q, data.profiles, data.right)

    def agreement(self, fit: Fit, rule: str = "EAP") -> tuple[float, float]:
        """The shares of whole profiles, and of single attributes, that a fit classifies rightly."""
        return self.agreement_at(fit.specification, fit.solution.beliefs, rule)

    def agreement_at(self, model: Model, tables: Beliefs, rule: str = "EAP") -> tuple[float, float]:
        """The same for estimates, or draws, in the kernels' layout."""
        by_pattern, _ = choose("rule", rule, RULES)(model, tables, self.responses)
        return agreement(by_pattern[self.responses.pattern_of_person], self.profiles)


def agreement(profiles: np.ndarray, others: np.ndarray) -> tuple[float, float]:
    """The shares of rows, and of entries, on which two person x attribute arrays agree."""
    same = profiles == others
    return float(same.all(axis=1).mean()), float(same.mean())

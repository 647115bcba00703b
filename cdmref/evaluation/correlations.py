"""How the attributes go together."""

import numpy as np
import pandas as pd

from cdmref.arrays import Floats
from cdmref.estimation.attributewise.people import FactorDraws
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import ratio

_PEOPLE = 40_000  # which leaves a correlation with a standard error of .005 at most


def attribute_correlations(fit: Fit) -> pd.DataFrame:
    """Attribute x attribute, under any groups: the correlation of mastery in the population.

    It is NaN where the fit does not know it.
    """
    found = []
    for group, linked in enumerate(fit.coverage.linked):
        profiles, shares = _population(fit, group)
        centred = profiles - shares @ profiles
        covariances = (centred.T * shares) @ centred
        spreads = np.sqrt(covariances.diagonal())
        found.append(ratio(covariances, np.outer(spreads, spreads) * linked))
    names = fit.specification.q.to_frame().columns
    index = fit.specification.labels.for_each_group(names)
    return pd.DataFrame(np.vstack(found), index, names.rename(None))


def _population(fit: Fit, group: int) -> tuple[np.ndarray, Floats]:
    """Profiles and their shares: all of them, or those of simulated people."""
    model, beliefs = fit.specification, fit.solution.beliefs
    if not isinstance(beliefs, FactorDraws):
        return model.profiles, fit.params.tables.classes[group]
    rng, draws = np.random.default_rng([fit.seed, group]), beliefs.structure[:, group]
    count, draw = -(-_PEOPLE // len(draws)), model.factors.draw
    profiles = np.vstack([draw(model.attributes, each, count, rng) for each in draws])
    return profiles, np.full(len(profiles), 1 / len(profiles))

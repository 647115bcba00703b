"""Which items simulated people get to see."""

import numpy as np

from cdmref.arrays import MISSING, Codes, Integers
from cdmref.data.responses import Responses
from cdmref.data.subsets import only
from cdmref.estimation.classification import posteriors
from cdmref.model.model import Model
from cdmref.model.tables import Tables
from cdmref.parallel import stop_if_cancelled

_LEAST_POSTERIOR = 1e-200  # so that a profile that nobody can have gets anyone's items


def skip_like_peers(
    model: Model,
    tables: Tables,
    data: Responses,
    group: int,
    profiles: Integers,
    codes: Codes,
    rng: np.random.Generator,
) -> None:
    """Blank in item x person ``codes`` what a real person with the same profile did not answer.

    Under routing or a stop rule, the items that people see depend on their profiles. So each
    simulated person copies a real one, drawn by the posterior probability of their profile, whose
    position is in ``profiles``. An item of several parts is skipped whole, or not at all.
    """
    first, end = data.group_starts[group : group + 2]
    peers = only(data, first + np.flatnonzero(data.weights[first:end]), data.weights)
    answers = peers.first_parts.array
    incomplete = np.flatnonzero(answers.max(axis=1) == MISSING)
    if not len(incomplete):
        return
    chosen, totals = np.zeros(len(profiles), np.int64), np.zeros(len(model.profiles))
    done = 0
    for posterior in posteriors(model, tables, peers):
        count, n_profiles = posterior.shape
        below = ((posterior.T + _LEAST_POSTERIOR) * peers.weights[done : done + count]).cumsum(1)
        totals += below[:, -1]
        # A stretch takes over its share of the choices so far. One search serves all profiles.
        anew = np.flatnonzero(rng.random(len(profiles)) < (below[:, -1] / totals)[profiles])
        ladder = (below / below[:, -1:] + np.arange(n_profiles)[:, None]).ravel()
        places = ladder.searchsorted(profiles[anew] + rng.random(len(anew)), "right")
        chosen[anew] = done + np.minimum(places - profiles[anew] * count, count - 1)
        done += count
    first_part = np.arange(len(codes) + 1) if data.scheme is None else data.scheme.first
    for item in incomplete:
        stop_if_cancelled()
        skipped = answers[item].take(chosen) == MISSING
        for part in codes[first_part[item] : first_part[item + 1]]:
            np.putmask(part, skipped, MISSING)

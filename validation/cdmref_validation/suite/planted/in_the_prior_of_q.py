"""Samplers of Q with one mistake each, as the log odds that it adds to each Q-matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import comb

from cdmref.arrays import Flags, Floats, Integers
from cdmref_oracle import QPrior


@dataclass(frozen=True)
class QBug:
    """``tilt`` takes matrix x item x attribute. ``setting`` is the design that it shows in."""

    name: str
    setting: str
    description: str
    tilt: Callable[[QPrior, Flags], Floats]
    area: str = "Q-matrix"


def _changes(prior: QPrior, q: Flags) -> tuple[Integers, Integers]:
    return (prior.centre & ~q).sum(axis=2), (q & ~prior.centre).sum(axis=2)


def _log_ways(prior: QPrior, q: Flags) -> Floats:
    ones, zeros = ((prior.free & each).sum(axis=1) for each in (prior.centre, ~prior.centre))
    dropped, added = _changes(prior, q)
    return np.log(comb(ones, dropped) * comb(zeros, added)).sum(axis=1)


def _shares_held(prior: QPrior, q: Flags) -> Floats:
    held = np.log(prior.shapes[_changes(prior, q)]).sum(axis=1) - _log_ways(prior, q)
    return held - prior.log_density(q)


Q_BUGS = {
    bug.name: bug
    for bug in (
        QBug(
            "no_binomial",
            "experts",
            "A kind's probability goes to each of its q-vectors, and is not shared among them",
            _log_ways,
        ),
        QBug("shares_held", "unknown", "The kinds' probabilities are not learnt", _shares_held),
        QBug(
            "no_hastings",
            "experts",
            "An attribute is added with twice the odds, as if a proposal's ratio were left out",
            lambda _, q: np.log(2) * q.sum(axis=(1, 2)),
        ),
    )
}

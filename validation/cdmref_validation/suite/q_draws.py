"""Draws of the Q-matrix from cdmref's sampler, which has no public name, as they come."""

from typing import Any

import numpy as np
import pandas as pd

import cdmref
from cdmref.arrays import Flags
from cdmref.estimation.q_sampling import QSampler
from cdmref.model.q_prior import QPrior
from cdmref_oracle import QPrior as RestatedPrior
from cdmref_validation.refitting import without_fit_warnings

_WARM_UP = 500


def read_prior(kind: str, rows: str) -> tuple[QPrior, RestatedPrior]:
    """cdmref's and the oracle's, from ``"around"`` or ``"sparse"`` and rows like ``"10 1? ??"``."""
    given = np.array([[np.nan if bit == "?" else int(bit) for bit in row] for row in rows.split()])
    if kind == "around":
        return QPrior.around(given == 1), RestatedPrior.around(given)
    return QPrior.sparse(given), RestatedPrior.sparse(given)


def draws_of_q(
    responses: pd.DataFrame,
    prior: QPrior,
    starts: list[Flags],
    n_draws: int,
    thinning: int,
    **options: Any,
) -> Flags:
    """Draw x item x attribute, one chain after another. ``options`` are those of ``cdmref.fit``."""
    names = [f"A{place + 1}" for place in range(prior.centre.shape[1])]
    structure, any_q = options.pop("structure"), pd.DataFrame(1, responses.columns, names)
    with without_fit_warnings():  # it only reads the data and the options
        read = cdmref.fit(responses, any_q, method="EM", starts=1, max_iter=1, **options)
    model, found = read.specification, []
    sampler = QSampler(read.require_data(), prior, model.attributes, model.groups, structure)
    for chain in sampler.chains(starts, read.seed):
        chain.warm_up(_WARM_UP)
        required = chain.sample(n_draws, thinning).required
        found.append((required[..., None] == np.arange(len(names))).any(axis=2))
    return np.concatenate(found)

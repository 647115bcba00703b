"""Estimates from resampled people."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from cdmref.data.responses import scaled_within
from cdmref.data.subsets import kinds_of_people, only
from cdmref.errors import whole_number
from cdmref.estimation.estimator import MOST_UPDATES, Algorithm
from cdmref.estimation.fitter import Fitter, each_run
from cdmref.estimation.result import Fit
from cdmref.estimation.solution import Start
from cdmref.inference.refitting import posterior_mode
from cdmref.model.tables import Params
from cdmref.parallel import Threads
from cdmref.progress import Progress

_TOLERANCE = 1e-6  # far below any standard error


def bootstrap_estimates(
    fit: Fit, replications: int, seed: int, progress: bool | None
) -> list[Params]:
    """The estimates of each replication (Efron, 1979).

    People are drawn with replacement within their groups, and keep their sampling weights. Each
    sample is fitted by the fit's own method, from its estimates. A Gibbs fit stands for its mode.
    """
    fit = posterior_mode(fit)
    data, replications = fit.require_data(), whole_number("replications", replications, least=2)
    algorithm = Algorithm(orient=fit.solution.oriented)  # reversed attributes keep their meaning
    estimator = replace(fit.estimator, algorithm=algorithm, tol=_TOLERANCE, max_iter=MOST_UPDATES)
    start = Start.at(fit.specification, fit.params)
    seeds = np.random.SeedSequence(whole_number("seed", seed, least=0)).spawn(replications)
    patterns, weights, counts, _ = kinds_of_people(data)
    spans = [slice(*ends) for ends in pairwise(patterns.searchsorted(data.group_starts))]
    groups = data.group_of_pattern[patterns]

    def replicate(seed_of_sample: np.random.SeedSequence) -> Params:
        rng = np.random.default_rng(seed_of_sample)
        drawn = np.concatenate(
            [
                rng.multinomial(int(counts[span].sum()), counts[span] / counts[span].sum())
                for span in spans
            ]
        )
        scaled = scaled_within(groups, weights, drawn.astype(float))
        sums = np.bincount(patterns, drawn * scaled, len(data.weights))
        sample = only(data, np.flatnonzero(sums), sums)
        return Fitter(estimator, sample).solve(start, threads=threads).params

    estimates = []
    with Threads() as threads, Progress("Bootstrap", replications, progress) as bar:
        # A user's method or structure need not be safe in threads.
        for found in each_run(estimator, data, threads, replicate, seeds):
            estimates.append(found)
            bar.advance()
    return estimates

"""The oracle's sampler, timed beside a straightforward PyMC model."""

import time
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pymc as pm
from arviz_stats.base import array_stats

import cdmref_oracle as oracle
from cdmref import Fit
from cdmref.errors import InputError, whole_number
from cdmref.parallel import thread_count
from cdmref.progress import Progress
from cdmref_oracle.sampling import DRAWS_ONLY
from cdmref_validation.draws import Draws, problem_to_sample

if TYPE_CHECKING:
    from xarray import DataTree

_MOST_ENTRIES = 10**7  # it holds several tables of this size


def compare_samplers(
    fit: Fit, *, chains: int = 4, draws: int = 1000, seed: int = 0, progress: bool | None = None
) -> pd.DataFrame:
    """Sample one posterior both ways, on the same cores, and give effective draws per second.

    The baseline is :func:`cdmref_oracle.straightforward_model` under ``pm.sample``'s defaults. Its
    chains may settle on different labellings of the attributes. So as not to count that against it,
    effective sizes are taken chain by chain and added up.

    Parameters
    ----------
    fit
        Of G-DINA, DINA or DINO items, by a method that is not monotone.
    chains, draws, seed, progress
        For both samplers.

    Returns
    -------
    DataFrame
        By sampler: seconds of ``compiling`` and of ``sampling`` (tuning included), the bulk ``ess``
        of the worst parameter, and ``ess_per_second`` of sampling.

    Examples
    --------
    >>> import cdmref
    >>> data = cdmref.simulate([[1]] * 5, 300)
    >>> fit = cdmref.fit(data.responses, data.q, method="BM")
    >>> compare_samplers(fit, chains=1, draws=100).index.tolist()
    ['oracle', 'straightforward']
    """
    problem = problem_to_sample(fit)
    if problem.answers.size * len(problem.profiles) > _MOST_ENTRIES:
        raise InputError(
            f"The straightforward model's limit on rows x items x profiles is {_MOST_ENTRIES:,}."
        )
    settings: dict[str, Any] = {
        "chains": whole_number("chains", chains, least=1),
        "draws": whole_number("draws", draws, least=10),
        "cores": thread_count(),
    }
    try:
        baseline = oracle.straightforward_model(problem)
    except ValueError as error:
        raise InputError(f"The straightforward model does not cover this fit. {error}") from error
    with Progress("Sampling both ways", 2, progress, at_once=True) as bar:
        began = time.perf_counter()
        oracle.sample_posterior(problem, chains=1, draws=2, tune=2, **DRAWS_ONLY)  # to compile
        compiled = time.perf_counter()
        trace = oracle.sample_posterior(problem, seed=seed, **settings, **DRAWS_ONLY)
        sampled = time.perf_counter()
        bar.advance()
        plain = pm.sample(
            model=baseline,
            random_seed=seed,
            quiet=True,
            progressbar=False,
            compute_convergence_checks=False,
            **settings,
        )
        seconds = plain["posterior"].attrs["sampling_time"]
        other = time.perf_counter() - sampled - seconds
        bar.advance()
    rows = {
        "oracle": (compiled - began, sampled - compiled, _least_ess(problem, trace, chains)),
        "straightforward": (other, seconds, _least_ess(problem, plain, chains)),
    }
    table = pd.DataFrame(rows, ["compiling", "sampling", "ess"]).T
    return table.assign(ess_per_second=table["ess"] / table["sampling"])


def _least_ess(problem: oracle.Problem, trace: "DataTree", chains: int) -> float:
    by_chain = np.split(Draws(problem, trace).values, chains)
    sizes = [array_stats.ess(chain[None], chain_axis=0, draw_axis=1) for chain in by_chain]
    return float(np.sum(sizes, axis=0).min())

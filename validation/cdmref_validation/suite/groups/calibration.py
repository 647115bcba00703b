"""Simulation-based calibration of the oracle's sampler.

If the truth is drawn from the prior and the data from the truth, then the truth's rank among
posterior draws is uniform, for any function of parameters and data. The log-likelihood is one
such function, and the one that shows a sampler which ignores the data.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

import cdmref_oracle as oracle
from cdmref import Prior
from cdmref_oracle.sampling import DRAWS_ONLY
from cdmref_validation.candidate import parameter_name
from cdmref_validation.checks import Check
from cdmref_validation.draws import Draws
from cdmref_validation.monte_carlo import FALSE_ALARM, uniform
from cdmref_validation.statement import state_problem
from cdmref_validation.suite.group import Cases, Group, Trial

_MODELS = pd.Series(["GDINA", "GDINA", "GDINA", "DINA", "DINO", "ACDM", "LLM", "RRUM"]).rename(
    lambda place: f"I{place + 1}"
)
_Q = pd.DataFrame([[1, 0], [0, 1], *[[1, 1]] * 6], _MODELS.index)
_PEOPLE, _MISSING_SHARE = 40, 0.1
_TUNE, _DRAWS, _THINNING = 200, 250, 5
# Without constraints, only a firm prior keeps the posterior to one labelling of the attributes.
_PRIORS = {"monotone": ("BMM", Prior()), "plain": ("BM", Prior(none=(3, 12), all=(12, 3)))}


@dataclass(frozen=True)
class Ranks:
    """Replication x quantity: the truth's rank, spread uniformly within its step, on (0, 1)."""

    shares: pd.DataFrame


def _quantities(problem: oracle.Problem, points: np.ndarray) -> np.ndarray:
    """Each distinct parameter and the log-likelihood, for rows of item and class values."""
    design = problem.design
    items, classes = np.split(points, [len(design.patterns)], axis=1)
    table = items[:, design.pattern_of[0]]
    conditional = problem.right @ np.log(table) + problem.wrong @ np.log1p(-table)
    loglik = special.logsumexp(conditional, b=classes[:, None], axis=2).sum(axis=1)
    return np.column_stack([items[:, design.representatives], classes, loglik])


def _rank(
    problem: oracle.Problem, truth: oracle.ParameterValues, rng: np.random.Generator
) -> np.ndarray:
    answers = oracle.simulate_responses(problem, truth.items, truth.classes, _PEOPLE, rng)
    answers = answers.mask(rng.random(answers.shape) < _MISSING_SHARE)
    sample = replace(problem, responses=answers, weights=None)
    seed = int(rng.integers(2**32))
    trace = oracle.sample_posterior(
        sample, chains=1, cores=1, tune=_TUNE, draws=_DRAWS, seed=seed, **DRAWS_ONLY
    )
    draws = _quantities(sample, Draws(sample, trace).values[::_THINNING])
    true = _quantities(sample, np.concatenate([truth.items, truth.classes])[None])
    return ((draws < true).sum(axis=0) + rng.random(draws.shape[1])) / (len(draws) + 1)


def _calibrate(trial: Trial) -> Ranks:
    rng = np.random.default_rng(trial.seed)
    method, prior = _PRIORS[trial.condition["posterior"]]
    problem = state_problem(pd.DataFrame(1, [0], _Q.index), _Q, _MODELS, method, prior)
    truths = oracle.draw_prior(problem, trial.condition["replications"], rng)
    names = [parameter_name(*label) for label in problem.cells[problem.design.representatives]]
    names += [*(parameter_name("", profile) for profile in problem.profiles), "log-likelihood"]
    return Ranks(pd.DataFrame([_rank(problem, truth, rng) for truth in truths], columns=names))


def _cases(trial: Trial) -> Cases[Ranks]:
    return {trial.condition["posterior"]: lambda: _calibrate(trial)}


UNIFORM_RANKS = Check[Ranks](
    "uniform ranks",
    "The sampler draws from the posterior: the ranks of the true parameters and log-likelihood "
    "among its draws are neither shifted nor too narrow or wide. The value is the smallest p, with "
    "Bonferroni's correction.",
    FALSE_ALARM,
    "The limit is the false-alarm rate itself, for thinned draws that are as good as independent.",
    lambda ranks: uniform(ranks.shares),
    at_least=True,
    false_alarm=FALSE_ALARM,
)

GROUP = Group(
    "calibration",
    "Calibration of the oracle's sampler",
    "The oracle is checked in turn. A truth is drawn from the prior, 40 people answer eight items "
    "that cover every item model, and the truth is ranked among the posterior draws.",
    (UNIFORM_RANKS,),
    {
        "quick": [{"posterior": "monotone", "replications": 40}],
        "full": [{"posterior": kind, "replications": 300} for kind in _PRIORS],
    },
    _cases,
    samples=True,
)

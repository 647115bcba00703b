"""Posterior draws by nutpie, as a labelled DataTree."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import xarray as xr
from scipy.special import softmax

from . import predictive
from .coordinates import constrain, unconstrain
from .design import Design
from .item_models import Floats
from .models import build_model, model_coords, model_data
from .problem import Problem

# The options of a caller that needs the parameters alone.
DRAWS_ONLY: dict[str, Any] = {"log_likelihood": False, "posterior_predictive": False}
_START_JITTER = 0.3
_SMALLEST_START_PROPORTION = 1e-3


@lru_cache(maxsize=16)
def _compiled(design: Design, monotone: bool) -> Any:
    design.require_all_profiles()
    q = pd.DataFrame(design.q_rows, list(design.item_names))
    placeholder = Problem(pd.DataFrame(1, [0], q.index), q, design.model_names, monotone=monotone)
    # NumPy turns coordinates into probabilities afterwards, which halves what must be compiled.
    return nutpie.compile_pymc_model(build_model(placeholder), var_names=[])


def _end_draws(compiled: Any) -> None:
    """Make the draws under way diverge: cancelling waits for them, which can take many seconds.

    They read the compiled model's own copy of the weights, and raising those lowers the density.
    """
    for variable, key in compiled.shared_var_keys.items():
        if variable.name == "pattern_weights":
            weights = compiled.shared_data[key]
            weights.flags.writeable = True
            weights *= 2


def _starting_point(problem: Problem, start: tuple[pd.Series, pd.Series] | None) -> Floats:
    design = problem.design
    if start is None:
        shares = np.concatenate([item.model.patterns.mean(axis=1) for item in design.items])
        probabilities, proportions = 0.2 + 0.6 * shares, np.ones(len(design.profiles))
    else:
        probabilities, proportions = design.read_cells(start[0]), design.read_classes(start[1])
    items = unconstrain(design, problem.monotone, probabilities[design.representatives])
    gammas = np.maximum(proportions / proportions.sum(), _SMALLEST_START_PROPORTION)
    return np.concatenate([items, np.log(gammas * problem.concentrations.sum())])


def _labelled(problem: Problem, raw: xr.Dataset) -> xr.Dataset:
    coordinates = raw["item_coordinates"].values
    columns = coordinates.reshape(-1, coordinates.shape[-1]).T
    by_group, _ = constrain(problem.design, problem.monotone, columns, np)
    items = by_group[problem.design.group_of_cell].T.reshape(*coordinates.shape[:2], -1)
    classes = softmax(raw["class_coordinates"].values, axis=-1)
    variables = {
        "item_probabilities": (("chain", "draw", "cell"), items),
        "class_proportions": (("chain", "draw", "profile"), classes),
    }
    coords = {"chain": raw["chain"], "draw": raw["draw"], **model_coords(problem)}
    return xr.Dataset(variables, coords, raw.attrs)


def sample_posterior(
    problem: Problem,
    *,
    chains: int = 4,
    draws: int = 1000,
    tune: int = 500,
    cores: int | None = None,
    seed: int = 0,
    progress: bool = False,
    start: tuple[pd.Series, pd.Series] | None = None,
    target_accept: float = 0.8,
    log_likelihood: bool | None = None,
    posterior_predictive: bool | None = None,
    predictive_draws: int = 50,
) -> xr.DataTree:
    """Sample the posterior with NUTS and a low-rank mass matrix. Judge the draws with `qualify`.

    Problems with the same Q-matrix, item models and `monotone` share one compiled model.

    Parameters
    ----------
    problem : Problem
    chains, draws, tune, cores, seed, progress, target_accept
        The sampler's settings; `draws` and `tune` are per chain.
    start : (item probabilities, class proportions), optional
        Chains start jittered around it. The default is monotone, which keeps labels in place.
    log_likelihood : bool, optional
        Add each person's log-likelihood, for LOO. Whole weights count people; with other weights
        it is undefined and left out. By default it is added, with fewer draws if the people are
        many. `True` asks for every draw.
    posterior_predictive : bool, optional
        Add every answer drawn again, given the person's answers to earlier items, for
        `predictive_draws` evenly spaced draws of each chain. By default it is added, for a random
        part of the people if they are many. `True` asks for all.

    Returns
    -------
    DataTree
        Its posterior holds `item_probabilities` over `cell` and `class_proportions` over
        `profile`. Its `constant_data` give each cell's `item` and `pattern`.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]]))
    >>> sample_posterior(problem, chains=1, draws=50).posterior["item_probabilities"].shape
    (1, 50, 2)
    """
    centre = _starting_point(problem, start)

    def jittered(chain_seed: int) -> Floats:
        return centre + _START_JITTER * np.random.default_rng(chain_seed).uniform(
            -1, 1, len(centre)
        )

    compiled = _compiled(problem.design, problem.monotone).with_data(**model_data(problem))
    sampler = nutpie.sample(
        replace(compiled, initial_point_func=jittered),
        chains=chains,
        draws=draws,
        tune=tune,
        cores=cores,
        seed=seed,
        progress_bar=progress,
        target_accept=target_accept,
        adaptation="low_rank",
        save_warmup=False,
        blocking=False,  # when it blocks, it takes Ctrl-C as a wish for the draws so far
    )
    try:
        trace = sampler.wait()
    except KeyboardInterrupt:
        _end_draws(compiled)
        sampler.cancel()
        raise
    posterior = _labelled(problem, trace["posterior"].to_dataset())
    rng = np.random.default_rng(seed)
    rows = predictive.comparable_rows(problem, bool(posterior_predictive), rng)
    levels = problem.cells.to_frame(index=False)
    groups = {
        "posterior": posterior.assign_attrs(seed=seed),
        "sample_stats": trace["sample_stats"].to_dataset(),
        # As coordinates of the posterior, these would stop `az.summary`.
        "constant_data": xr.Dataset(
            {name: ("cell", level.tolist()) for name, level in levels.items()},
            {"cell": posterior["cell"]},
        ),
        "observed_data": predictive.observed_answers(problem, rows),
    }
    if log_likelihood in (None, True) and (
        by_person := predictive.log_likelihoods(problem, posterior, bool(log_likelihood))
    ):
        groups["log_likelihood"] = by_person
    if posterior_predictive in (None, True):
        groups["posterior_predictive"] = predictive.replicated_answers(
            problem, rows, posterior, predictive_draws, rng
        )
    return xr.DataTree.from_dict(groups)

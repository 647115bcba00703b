"""Posterior draws by nutpie, as a labelled DataTree."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import xarray as xr
from scipy.special import logsumexp, softmax

from .coordinates import constrain, unconstrain
from .design import Design
from .expectation import log_joints, log_tables
from .item_models import Floats
from .models import build_model, model_coords, model_data
from .problem import MISSING, Problem
from .simulation import draw_answers

_LEVELS = ("item", "pattern")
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
    labels = {n: ("cell", np.array(problem.cells.get_level_values(n).tolist())) for n in _LEVELS}
    variables = {
        "item_probabilities": (("chain", "draw", "cell"), items),
        "class_proportions": (("chain", "draw", "profile"), classes),
    }
    coords = {"chain": raw["chain"], "draw": raw["draw"], **model_coords(problem), **labels}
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
    log_likelihood: bool = False,
    posterior_predictive: bool = False,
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
    log_likelihood : bool
        Add each row's unweighted log-likelihood, as LOO needs it.
    posterior_predictive : bool
        Add responses of new people, for `predictive_draws` evenly spaced draws of each chain,
        missing where the data are.

    Returns
    -------
    DataTree
        Its posterior holds `item_probabilities` over `cell` (with coordinates `item` and
        `pattern`) and `class_proportions` over `profile`.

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
    groups = {
        "posterior": posterior.assign_attrs(seed=seed),
        "sample_stats": trace["sample_stats"].to_dataset(),
        "observed_data": _responses(problem, _masked(problem, problem.answers), {}),
    }
    if log_likelihood:
        groups["log_likelihood"] = _log_likelihood(problem, posterior)
    if posterior_predictive:
        kept = np.linspace(0, draws - 1, min(predictive_draws, draws)).astype(int)
        groups["posterior_predictive"] = _predictive(problem, posterior.isel(draw=kept), seed)
    return xr.DataTree.from_dict(groups)


def _masked(problem: Problem, answers: Any) -> Any:
    return np.where(problem.answers != MISSING, answers.astype(np.float32), np.nan)


def _responses(problem: Problem, values: Any, leading: dict[str, Any]) -> xr.Dataset:
    labels = {"person": problem.responses.index.to_numpy(), "item": problem.q.index.to_numpy()}
    coords = dict(list({**leading, **labels}.items())[: values.ndim])
    return xr.Dataset({"responses": (list(coords), values)}, coords)


def _for_each_draw(problem: Problem, posterior: xr.Dataset, compute: Any) -> xr.Dataset:
    items, classes = (posterior[name].values for name in posterior.data_vars)
    values = np.array([list(map(compute, *chain)) for chain in zip(items, classes, strict=True)])
    return _responses(problem, values, {name: posterior[name].values for name in ("chain", "draw")})


def _log_likelihood(problem: Problem, posterior: xr.Dataset) -> xr.Dataset:
    def by_person(items: Floats, classes: Floats) -> Any:
        joints = log_joints(problem, log_tables(items, classes))
        return np.concatenate([logsumexp(joint, axis=1) for joint in joints])

    return _for_each_draw(problem, posterior, by_person)


def _predictive(problem: Problem, posterior: xr.Dataset, seed: int) -> xr.Dataset:
    rng = np.random.default_rng(seed)

    def replicate(items: Floats, classes: Floats) -> Any:
        answers = draw_answers(problem.design, items, classes, len(problem.answers), rng)
        return _masked(problem, answers)

    return _for_each_draw(problem, posterior, replicate)

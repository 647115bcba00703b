"""Each person's log-likelihood under each draw, with the profiles summed out."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from cdmref._engine import tiles
from cdmref._engine.answers import tabulate
from cdmref._engine.lanes import LANES
from cdmref.arrays import MISSING, Floats, Integers
from cdmref.data.responses import Responses, people_in_rows
from cdmref.estimation.kernels.likelihoods import fill_log_likelihoods
from cdmref.estimation.posterior import Posterior
from cdmref.model.model import Model
from cdmref.parallel import stop_if_cancelled

if TYPE_CHECKING:
    from xarray import Dataset

_CELLS_AT_ONCE = 2**21
# What is given to ArviZ unasked: 134 MB, of which its functions hold several copies.
_MOST_CELLS, _FEWEST_DRAWS = 2**24, 400


def log_likelihoods(
    model: Model, posterior: Posterior, data: Responses, patterns: Integers, step: int = 1
) -> Iterator[Floats]:
    """Pattern x draw, for one stretch of the sorted ``patterns`` after another.

    The draws are every ``step``-th of one chain after another.
    """
    arrays = model.classes
    right, proportions = posterior.right[:, ::step], posterior.proportions[:, ::step]
    n_draws = right.shape[0] * right.shape[1]
    right, proportions = right.reshape(n_draws, -1), proportions.reshape(n_draws, -1)
    n_lanes = -(-len(arrays.latent_groups) // arrays.n_groups // LANES) * LANES
    at_once = max(_CELLS_AT_ONCE // max(n_draws, n_lanes), 1)
    buffer = np.empty(2 * right.shape[1] + proportions.shape[1])
    for first in range(0, len(patterns), at_once):
        stop_if_cancelled()
        chosen = patterns[first : first + at_once]
        size, starts = len(chosen), chosen.searchsorted(data.group_starts)
        answers = tabulate(data.patterns.take(chosen, 1), data.n_categories, np.ones(size), starts)
        scratch = tiles.new_tables(answers, 1)[0], tiles.new_carried(answers, 1)[0]
        tiled, joint = tiles.new_tiles(arrays, answers), np.empty((size, n_lanes))
        result = np.empty((size, n_draws))
        while not fill_log_likelihoods(
            arrays, answers, tiled, right, proportions, buffer, *scratch, joint, result
        ):
            pass
        yield result


def groups_for_arviz(model: Model, posterior: Posterior, data: Responses) -> dict[str, "Dataset"]:
    """``log_likelihood`` by person and ``observed_data`` by answer, laid out as the oracle's.

    A row is repeated for each of its people. A large table has fewer draws. There are no groups if
    it would have too few, nor under sampling weights, which ArviZ cannot take.
    """
    import xarray as xr

    (n_chains, n_draws), affordable = posterior.loglik.shape, _MOST_CELLS // data.n
    if data.sampling_weights is not None or affordable < max(_FEWEST_DRAWS, len(data.items)):
        return {}
    step = -(-n_draws // (affordable // n_chains))
    rows = np.repeat(np.arange(len(data.persons)), people_in_rows(data).astype(np.int64))
    patterns, places = np.unique(data.pattern_of_person[rows], return_inverse=True)
    table = np.concatenate(list(log_likelihoods(model, posterior, data, patterns, step)))
    by_person = table[places].reshape(len(rows), n_chains, -1).transpose(1, 2, 0)
    labels = data.persons[rows]
    axes = {
        "chain": range(n_chains),
        "draw": range(0, n_draws, step),
        "person": labels.to_numpy() if labels.is_unique else np.arange(len(rows)),
    }
    answers = data.patterns[:, patterns[places]]
    items, people = np.nonzero(answers != MISSING)
    of_answers = {
        "answer": np.arange(len(items)),
        "person": ("answer", labels.to_numpy()[people]),
        "item": ("answer", np.array(data.items, object)[items]),
    }
    return {
        "log_likelihood": xr.Dataset({"responses": (tuple(axes), by_person)}, axes),
        "observed_data": xr.Dataset({"responses": ("answer", answers[items, people])}, of_answers),
    }

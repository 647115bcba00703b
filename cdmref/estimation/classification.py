"""What the answers say about each person's profile."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from cdmref._engine import layout, tiles
from cdmref._engine.answers import tabulate
from cdmref._engine.lanes import LANES
from cdmref._engine.posterior import fill_posteriors, find_modes
from cdmref.arrays import Codes, Flags, Floats, Integers
from cdmref.data.responses import Responses
from cdmref.model.model import Model
from cdmref.model.tables import Tables
from cdmref.parallel import Threads, stop_if_cancelled

type Rule = Callable[[Model, Tables, Responses], tuple[Codes, Flags]]

# Patterns x profiles at once: few enough for the cache, or else enough patterns to repay a table.
_FEWEST_CELLS, _MOST_CELLS, _ENOUGH_PATTERNS = 2**18, 2**21, 512
_TIE = 1e-9  # relative

EVEN_ODDS = 0.5


def posteriors(model: Model, tables: Tables, data: Responses) -> Iterator[Floats]:
    """Pattern x profile posterior probabilities, for one stretch of the patterns after another."""
    return (work() for work in _stretches(model, tables, data))


def over_posteriors[R](
    function: Callable[[Floats], R],
    model: Model,
    tables: Tables,
    data: Responses,
) -> list[R]:
    """What a function makes of each stretch of ``posteriors``, on all threads."""
    with Threads() as threads:
        return list(threads.map(lambda work: function(work()), _stretches(model, tables, data)))


def _stretches(model: Model, tables: Tables, data: Responses) -> list[Callable[[], Floats]]:
    arrays, classes = model.classes, model.class_of_profile
    shares = np.array([row / np.bincount(classes, row)[classes] for row in tables.classes])
    n_lanes = -(-len(arrays.latent_groups) // len(shares) // LANES) * LANES
    factors = layout.pack(tables.items, tables.classes)
    cells = min(max(_ENOUGH_PATTERNS * len(classes), _FEWEST_CELLS), _MOST_CELLS)
    step = max(cells // max(len(classes), LANES), 1)

    def posterior(first: int) -> Floats:
        stop_if_cancelled()
        stretch = np.ascontiguousarray(data.patterns[:, first : first + step])
        size = stretch.shape[1]
        group_starts = np.clip(data.group_starts - first, 0, size)
        answers = tabulate(stretch, data.n_categories, np.ones(size), group_starts)
        tiled, table = tiles.new_tiles(arrays, answers), tiles.new_tables(answers, 1)[0]
        scratch = table, tiles.new_carried(answers, 1)[0], np.empty((size, n_lanes))
        result = np.empty((size, len(classes)))
        while not fill_posteriors(arrays, answers, tiled, factors, shares, *scratch, result):
            pass
        return result

    return [partial(posterior, first) for first in range(0, len(data.weights), step)]


def mastery(model: Model, tables: Tables, data: Responses) -> Floats:
    """Pattern x attribute posterior probabilities of mastery."""
    profiles = model.profiles.astype(float)
    stretches = over_posteriors(lambda each: each @ profiles, model, tables, data)
    return np.minimum(np.concatenate(stretches), 1.0)  # a sum of shares can round above one


def above(threshold: float) -> Rule:
    """The rule that takes each attribute whose probability of mastery exceeds a threshold."""

    def rule(model: Model, tables: Tables, data: Responses) -> tuple[Codes, Flags]:
        excess = mastery(model, tables, data) - threshold
        return (excess > _TIE).view(np.uint8), (abs(excess) <= _TIE).any(axis=1)

    return rule


def _modal(model: Model, tables: Tables, data: Responses) -> tuple[Codes, Flags]:
    def modes(posterior: Floats) -> tuple[Integers, Flags]:
        found = np.empty(len(posterior), np.int64), np.empty(len(posterior), bool)
        find_modes(posterior, _TIE, *found)
        return found

    chosen, tied = zip(*over_posteriors(modes, model, tables, data), strict=True)
    return model.profiles[np.concatenate(chosen)], np.concatenate(tied)


def _likeliest(model: Model, tables: Tables, data: Responses) -> tuple[Codes, Flags]:
    flat = np.full(tables.classes.shape, 1 / len(model.profiles))
    return _modal(model, Tables(tables.items, flat), data)


# Each rule gives a profile for each pattern, and whether it was tied. A tie goes to the profile
# with the fewest attributes, then to the one listed first.
RULES: dict[str, Rule] = {"EAP": above(EVEN_ODDS), "MAP": _modal, "MLE": _likeliest}

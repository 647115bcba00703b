"""What the answers say about each person's profile."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from cdmref._engine import tiles
from cdmref._engine.lanes import LANES
from cdmref._engine.posterior import fill_posteriors, find_modes
from cdmref.arrays import Codes, Flags, Floats, Integers
from cdmref.data.patterns import tabulate
from cdmref.data.responses import Responses
from cdmref.model.specification import Specification
from cdmref.parallel import Threads, stop_if_cancelled

type Rule = Callable[[Specification, Floats, Responses], tuple[Codes, Flags]]

# Patterns x profiles at once: few enough for the cache, or else enough patterns to repay a table.
_FEWEST_CELLS, _MOST_CELLS, _ENOUGH_PATTERNS = 2**18, 2**21, 512
_TIE = 1e-9  # relative

EVEN_ODDS = 0.5


def posteriors(
    specification: Specification, estimates: Floats, data: Responses
) -> Iterator[Floats]:
    """Pattern x profile posterior probabilities, for one stretch of the patterns after another."""
    return (work() for work in _stretches(specification, estimates, data))


def over_posteriors[R](
    function: Callable[[Floats], R],
    specification: Specification,
    estimates: Floats,
    data: Responses,
) -> list[R]:
    """What a function makes of each stretch of ``posteriors``, on all threads."""
    with Threads() as threads:
        return list(
            threads.map(lambda work: function(work()), _stretches(specification, estimates, data))
        )


def _stretches(
    specification: Specification, estimates: Floats, data: Responses
) -> list[Callable[[], Floats]]:
    design, classes = specification.design, specification.class_of_profile
    proportions = specification.split(estimates)[2]
    shares = np.array([own / np.bincount(classes, own)[classes] for own in proportions])
    n_lanes = -(-len(design.cell_of_class) // len(shares) // LANES) * LANES
    cells = min(max(_ENOUGH_PATTERNS * len(classes), _FEWEST_CELLS), _MOST_CELLS)
    step = max(cells // max(len(classes), LANES), 1)

    def posterior(first: int) -> Floats:
        stop_if_cancelled()
        stretch = np.ascontiguousarray(data.patterns[:, first : first + step])
        size = stretch.shape[1]
        answers = tabulate(stretch, np.ones(size), np.clip(data.first_pattern - first, 0, size))
        own, table = tiles.new_tiles(design), tiles.new_tables(answers, 1)[0]
        scratch = table, tiles.new_carried(answers, 1)[0], np.empty((size, n_lanes))
        result = np.empty((size, len(classes)))
        while not fill_posteriors(design, answers, own, estimates, shares, *scratch, result):
            pass
        return result

    return [partial(posterior, first) for first in range(0, len(data.weights), step)]


def mastery(specification: Specification, estimates: Floats, data: Responses) -> Floats:
    """Pattern x attribute posterior probabilities of mastery."""
    profiles = specification.profiles.astype(float)
    stretches = over_posteriors(lambda each: each @ profiles, specification, estimates, data)
    return np.minimum(np.concatenate(stretches), 1.0)  # a sum of shares can round above one


def above(threshold: float) -> Rule:
    """The rule that takes each attribute whose probability of mastery exceeds a threshold."""

    def rule(
        specification: Specification, estimates: Floats, data: Responses
    ) -> tuple[Codes, Flags]:
        excess = mastery(specification, estimates, data) - threshold
        return (excess > _TIE).view(np.uint8), (abs(excess) <= _TIE).any(axis=1)

    return rule


def _modal(specification: Specification, estimates: Floats, data: Responses) -> tuple[Codes, Flags]:
    def modes(posterior: Floats) -> tuple[Integers, Flags]:
        found = np.empty(len(posterior), np.int64), np.empty(len(posterior), bool)
        find_modes(posterior, _TIE, *found)
        return found

    chosen, tied = zip(*over_posteriors(modes, specification, estimates, data), strict=True)
    return specification.profiles[np.concatenate(chosen)], np.concatenate(tied)


def _likeliest(
    specification: Specification, estimates: Floats, data: Responses
) -> tuple[Codes, Flags]:
    flat = estimates.copy()
    flat[2 * specification.n_cells :] = 1 / len(specification.profiles)
    return _modal(specification, flat, data)


# Each rule gives a profile for each pattern, and whether it was tied. A tie goes to the profile
# with the fewest attributes, then to the one listed first.
RULES: dict[str, Rule] = {"EAP": above(EVEN_ODDS), "MAP": _modal, "MLE": _likeliest}

"""What the answers say about each person's profile."""

from collections.abc import Callable, Iterator

import numpy as np

from cdmref._kernels import estep
from cdmref._kernels.layout import Codes, Flags, Floats
from cdmref.data.patterns import tabulate
from cdmref.data.responses import Responses
from cdmref.model.specification import Specification

type Rule = Callable[[Specification, Floats, Responses], tuple[Codes, Flags]]

_CELLS_AT_ONCE = 2**21  # patterns x profiles
_TIE = 1e-9  # relative


def posteriors(
    specification: Specification, estimates: Floats, data: Responses
) -> Iterator[Floats]:
    """Pattern x profile posterior probabilities, for one stretch of the patterns after another."""
    design, classes = specification.design, specification.class_of_profile
    proportions, population = specification.split(estimates)[2], data.population_of_pattern
    shares = np.array([own / np.bincount(classes, own)[classes] for own in proportions])
    step = max(_CELLS_AT_ONCE // len(classes), 1)
    for first in range(0, len(population), step):
        stretch = np.ascontiguousarray(data.patterns[:, first : first + step])
        size = stretch.shape[1]
        answers = tabulate(stretch, np.ones(size), np.clip(data.first_pattern - first, 0, size))
        space = estep.estep_space(design, answers)
        joint = np.empty((size, len(space.class_counts) // len(shares)))
        estep.log_joint(design, answers, space, estimates, joint)
        joint = np.exp(joint - joint.max(axis=1, keepdims=True))
        joint /= joint.sum(axis=1, keepdims=True)
        yield joint[:, classes] * shares[population[first : first + step]]


def mastery(specification: Specification, estimates: Floats, data: Responses) -> Floats:
    """Pattern x attribute posterior probabilities of mastery."""
    profiles = specification.profiles.astype(float)
    stretches = [each @ profiles for each in posteriors(specification, estimates, data)]
    return np.minimum(np.concatenate(stretches), 1.0)  # a sum of shares can round above one


def _expected(
    specification: Specification, estimates: Floats, data: Responses
) -> tuple[Codes, Flags]:
    excess = mastery(specification, estimates, data) - 0.5
    return (excess > _TIE).view(np.uint8), (abs(excess) <= _TIE).any(axis=1)


def _modal(specification: Specification, estimates: Floats, data: Responses) -> tuple[Codes, Flags]:
    chosen, tied = [], []
    for posterior in posteriors(specification, estimates, data):
        best = posterior >= posterior.max(axis=1, keepdims=True) * (1 - _TIE)
        chosen.append(best.argmax(axis=1))
        tied.append(best.sum(axis=1) > 1)
    return specification.profiles[np.concatenate(chosen)], np.concatenate(tied)


def _likeliest(
    specification: Specification, estimates: Floats, data: Responses
) -> tuple[Codes, Flags]:
    flat = estimates.copy()
    flat[2 * specification.n_cells :] = 1 / len(specification.profiles)
    return _modal(specification, flat, data)


# Each rule gives a profile for each pattern, and whether it was tied. A tie goes to the profile
# with the fewest attributes, then to the one listed first.
RULES: dict[str, Rule] = {"EAP": _expected, "MAP": _modal, "MLE": _likeliest}

"""A fit seen profile by profile, rather than by each item's own patterns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cdmref._kernels.layout import MISSING, RIGHT, Floats
from cdmref.estimation.classification import posteriors
from cdmref.estimation.result import Fit


def success_probabilities(fit: Fit) -> Floats:
    """Population x item x profile: the fitted probability of a right answer."""
    specification = fit.specification
    items = range(len(specification.forms))
    groups = np.array([specification.groups_of(item, specification.profiles) for item in items])
    return specification.split(fit.solution.estimates)[1][:, groups]


def posterior_stretches(fit: Fit) -> Iterator[tuple[int, slice, Floats]]:
    """A population, a stretch of its patterns, and their pattern x profile posteriors."""
    data, first = fit.require_data(), 0
    for posterior in posteriors(fit.specification, fit.solution.estimates, data):
        ends = np.clip(data.first_pattern - first, 0, len(posterior))
        for population in np.flatnonzero(np.diff(ends)).tolist():
            start, stop = ends[population : population + 2]
            yield population, slice(first + start, first + stop), posterior[start:stop]
        first += len(posterior)


@dataclass(frozen=True, eq=False)
class ProfileCounts:
    """Expected right answers and answers (population x item x profile), and people."""

    right: Floats
    answered: Floats
    people: Floats  # population x profile


def profile_counts(fit: Fit) -> ProfileCounts:
    """An E-step that keeps every profile apart on every item."""
    data, specification = fit.require_data(), fit.specification
    shape = len(specification.populations), len(data.items), len(specification.profiles)
    counts = ProfileCounts(np.zeros(shape), np.zeros(shape), np.zeros(shape[::2]))
    for population, stretch, posterior in posterior_stretches(fit):
        codes, people = data.patterns[:, stretch], posterior * data.weights[stretch, None]
        counts.right[population] += (codes == RIGHT).astype(float) @ people
        counts.answered[population] += (codes != MISSING).astype(float) @ people
        counts.people[population] += people.sum(axis=0)
    return counts


def ratio(numerator: Floats, denominator: Floats, otherwise: Floats | float = np.nan) -> Floats:
    """Divide, with ``otherwise`` wherever the denominator is not positive."""
    positive = denominator > 0
    return np.where(positive, numerator / np.where(positive, denominator, 1.0), otherwise)

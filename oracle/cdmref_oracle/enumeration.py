"""The exact posterior of a tiny conjugate problem, summed over every assignment of profiles."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import digamma, gammaln, logsumexp, xlogy

from .expectation import variational_person_posteriors
from .item_models import Floats, Indices
from .problem import Problem

# Assignments times groups; about 160 MB of shapes.
MAX_TABLE_SIZE = 10_000_000


@dataclass(frozen=True)
class Enumeration:
    """The log marginal likelihood, and the exact posterior means."""

    log_evidence: float
    item_probabilities: pd.Series
    class_proportions: pd.Series


@dataclass(frozen=True)
class _Assignments:
    """For each assignment (last axis of the shapes: category), its conjugate posterior."""

    rows: Indices
    profiles: Indices
    item_shapes: Floats
    class_shapes: Floats
    log_joint: Floats


def _log_beta(shapes: Floats) -> Floats:
    return gammaln(shapes).sum(axis=-1) - gammaln(shapes.sum(axis=-1))


def dirichlet_divergence(own: Floats, other: Floats) -> Floats:
    """KL(Dirichlet(own) || Dirichlet(other)) along the last axis."""
    expected_log = digamma(own) - digamma(own.sum(axis=-1, keepdims=True))
    return _log_beta(other) - _log_beta(own) + ((own - other) * expected_log).sum(axis=-1)


def _assignments(problem: Problem) -> _Assignments:
    problem.require_conjugate()
    if (problem.row_weights % 1).any():
        raise ValueError("Enumeration needs whole-number weights.")
    n_people, n_classes = int(problem.n), len(problem.profiles)
    item_prior = problem.group_shapes.T
    if n_people * np.log(n_classes) + np.log(len(item_prior)) > np.log(MAX_TABLE_SIZE):
        raise ValueError(f"{n_classes}^{n_people} assignments are too many to enumerate.")
    rows = np.repeat(np.arange(len(problem.right)), problem.row_weights.astype(int))
    profiles = np.indices((n_classes,) * n_people).reshape(n_people, -1).T
    each = np.arange(len(profiles))
    item_shapes = np.tile(item_prior, (len(profiles), 1, 1))
    class_shapes = np.tile(problem.concentrations, (len(profiles), 1))
    group_of = problem.design.group_of_cell[problem.design.cell_of]
    for row, assigned in zip(rows, profiles.T, strict=True):
        answers = np.column_stack([problem.right[row], problem.wrong[row]])
        item_shapes[each[:, None], group_of.T[assigned]] += answers
        class_shapes[each, assigned] += 1
    log_joint = (_log_beta(item_shapes) - _log_beta(item_prior)).sum(axis=1)
    log_joint += _log_beta(class_shapes) - _log_beta(problem.concentrations)
    return _Assignments(rows, profiles, item_shapes, class_shapes, log_joint)


def enumerate_posterior(problem: Problem) -> Enumeration:
    """Give the exact log evidence and posterior means of a tiny G-DINA, DINA or DINO problem.

    Examples
    --------
    >>> exact = enumerate_posterior(Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]])))
    >>> round(exact.log_evidence, 4), exact.item_probabilities.round(4).tolist()
    (-0.6931, [0.5833, 0.5833])
    """
    table = _assignments(problem)
    log_evidence = logsumexp(table.log_joint)
    posterior = np.exp(table.log_joint - log_evidence)
    items = posterior @ (table.item_shapes[..., 0] / table.item_shapes.sum(axis=-1))
    classes = posterior @ (table.class_shapes / table.class_shapes.sum(axis=-1, keepdims=True))
    means = problem.design.label(items[problem.design.group_of_cell], classes)
    return Enumeration(float(log_evidence), means.items, means.classes)


def mean_field_kl(problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series) -> float:
    """Give KL(q || posterior) for these shapes and their optimal q(z), without using the ELBO.

    KL = sum_z q(z) [log q(z) - log P(z | x) + KL(q(parameters) || P(parameters | z, x))], which
    must equal the log evidence less the ELBO.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> shapes = pd.DataFrame(1.0, problem.cells, ["a", "b"])
    >>> round(mean_field_kl(problem, shapes, pd.Series(1.0, problem.profiles)), 4)
    0.6137
    """
    table, design = _assignments(problem), problem.design
    people = variational_person_posteriors(problem, shapes, dirichlet).to_numpy()
    mass = people[table.rows, table.profiles].prod(axis=1)
    log_posterior = table.log_joint - logsumexp(table.log_joint)
    conditional = dirichlet_divergence(design.read_shapes(shapes).T, table.item_shapes).sum(axis=1)
    conditional += dirichlet_divergence(design.read_concentrations(dirichlet), table.class_shapes)
    return float(xlogy(mass, mass).sum() + mass @ (conditional - log_posterior))

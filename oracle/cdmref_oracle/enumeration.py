"""The exact posterior of a tiny conjugate problem, summed over every assignment of profiles."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import digamma, gammaln, logsumexp, xlogy

from .arrays import Floats, Indices
from .expectation import variational_person_posteriors
from .problem import Problem

# Assignments times latent groups; about 160 MB of shapes.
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


def _divergence(shapes: Floats, other: Floats) -> Floats:
    """KL(Dirichlet(shapes) || Dirichlet(other)) along the last axis, summed over the one before."""
    expected_log = digamma(shapes) - digamma(shapes.sum(axis=-1, keepdims=True))
    cross = ((shapes - other) * expected_log).sum(axis=-1)
    return (_log_beta(other) - _log_beta(shapes) + cross).sum(axis=-1)


def _assignments(problem: Problem) -> _Assignments:
    problem.require_conjugate()
    if (problem.row_weights % 1).any():
        raise ValueError("Enumeration needs whole-number weights.")
    n_people, n_classes = int(problem.n), len(problem.profiles)
    design, item_prior = problem.design, problem.group_shapes.T
    class_prior = problem.concentrations.reshape(design.n_groups, -1)
    if n_people * np.log(n_classes) + np.log(len(item_prior)) > np.log(MAX_TABLE_SIZE):
        raise ValueError(f"{n_classes}^{n_people} assignments are too many to enumerate.")
    rows = np.repeat(np.arange(len(problem.right)), problem.row_weights.astype(int))
    profiles = np.indices((n_classes,) * n_people).reshape(n_people, -1).T
    each = np.arange(len(profiles))
    item_shapes = np.tile(item_prior, (len(profiles), 1, 1))
    class_shapes = np.tile(class_prior, (len(profiles), 1, 1))
    for row, assigned in zip(rows, profiles.T, strict=True):
        answers = np.column_stack([problem.right[row], problem.wrong[row]])
        group = problem.group_of_row[row]
        item_shapes[each[:, None], design.latent_group_of[group].T[assigned]] += answers
        class_shapes[each, group, assigned] += 1
    if_held = xlogy(item_shapes - item_prior, np.column_stack([design.held, 1 - design.held]))
    if_free = _log_beta(item_shapes) - _log_beta(item_prior)
    log_joint = np.where(np.isnan(design.held), if_free, if_held.sum(axis=-1)).sum(axis=1)
    log_joint += (_log_beta(class_shapes) - _log_beta(class_prior)).sum(axis=1)
    return _Assignments(rows, profiles, item_shapes[:, design.free], class_shapes, log_joint)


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
    items, design = problem.design.held.copy(), problem.design
    items[design.free] = posterior @ (table.item_shapes[..., 0] / table.item_shapes.sum(axis=-1))
    classes = table.class_shapes / table.class_shapes.sum(axis=-1, keepdims=True)
    means = design.label(items[design.latent_group_of_pattern], np.tensordot(posterior, classes, 1))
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
    conditional = _divergence(design.read_shapes(shapes).T[design.free], table.item_shapes)
    conditional += _divergence(design.read_concentrations(dirichlet), table.class_shapes)
    return float(xlogy(mass, mass).sum() + mass @ (conditional - log_posterior))

"""A plain E-step, person by person, and the conjugate variational update."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import digamma, softmax

from .arrays import Floats
from .problem import N_CATEGORIES, Batch, Problem

# Category x reduced pattern, and group x profile.
LogTables = tuple[Floats, Floats]


@dataclass(frozen=True)
class ExpectedCounts:
    """Weighted right and wrong answers by (item, pattern), and people by profile."""

    successes: pd.Series
    failures: pd.Series
    classes: pd.Series


@dataclass(frozen=True)
class VariationalShapes:
    """Beta shapes `a` and `b` by (item, pattern), and Dirichlet shapes by profile."""

    shapes: pd.DataFrame
    dirichlet: pd.Series


def log_tables(probabilities: Floats, proportions: Floats) -> LogTables:
    """The logarithms of each answer's probability, and of the class proportions."""
    with np.errstate(divide="ignore"):
        return np.array([np.log1p(-probabilities), np.log(probabilities)]), np.log(proportions)


def _expected_log_tables(problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series) -> LogTables:
    problem.require_conjugate()
    design = problem.design
    beta, classes = design.read_shapes(shapes)[::-1], design.read_concentrations(dirichlet)
    held = log_tables(design.held, classes)[0]
    answers = np.where(np.isnan(held), digamma(beta) - digamma(beta.sum(axis=0)), held)
    by_class = digamma(classes) - digamma(classes.sum(axis=1, keepdims=True))
    return answers[:, design.latent_group_of_pattern], by_class


def _by_batch(problem: Problem, tables: LogTables) -> Iterator[tuple[Batch, Floats]]:
    """Each batch, with its rows' posteriors over the profiles."""
    by_profile = [tables[0][:, places] for places in problem.design.pattern_of]
    for batch in problem.batches():
        conditional = sum(map(np.matmul, batch.indicators, by_profile[batch.group]))
        yield batch, softmax(conditional + tables[1][batch.group], axis=1)


def _posteriors(problem: Problem, tables: LogTables) -> pd.DataFrame:
    posteriors = np.empty((len(problem.answers), len(problem.profiles)))
    for batch, posterior in _by_batch(problem, tables):
        posteriors[batch.rows] = posterior
    return pd.DataFrame(posteriors, problem.responses.index, problem.profiles)


def _counts(problem: Problem, tables: LogTables) -> ExpectedCounts:
    design = problem.design
    answers, people = np.zeros((N_CATEGORIES, *design.pattern_of.shape)), np.zeros_like(tables[1])
    for batch, posterior in _by_batch(problem, tables):
        weighted = posterior * batch.weights[:, None]
        answers[:, batch.group] += batch.indicators.mT @ weighted
        people[batch.group] += weighted.sum(axis=0)
    failures, successes = (
        pd.Series(np.bincount(design.pattern_of.ravel(), counts.ravel()), design.patterns)
        for counts in answers
    )
    return ExpectedCounts(successes, failures, pd.Series(people.ravel(), design.classes))


def person_posteriors(
    problem: Problem, item_probabilities: pd.Series, class_proportions: pd.Series
) -> pd.DataFrame:
    """Give each person's posterior over profiles, by Bayes' rule.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> person_posteriors(problem, items, classes).loc[0].round(6).tolist()
    [0.2, 0.8]
    """
    point = problem.design.read_estimates(item_probabilities, class_proportions)
    return _posteriors(problem, log_tables(*point))


def e_step(
    problem: Problem, item_probabilities: pd.Series, class_proportions: pd.Series
) -> ExpectedCounts:
    """Give the expected counts at a point estimate, unmerged and with no pseudo-counts.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]), weights=[10])
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> e_step(problem, items, classes).successes.round(6).tolist()
    [2.0, 8.0]
    """
    point = problem.design.read_estimates(item_probabilities, class_proportions)
    return _counts(problem, log_tables(*point))


def variational_person_posteriors(
    problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series
) -> pd.DataFrame:
    """Give the optimal q(z), which is proportional to exp(E log P(answers, profile)).

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> shapes = pd.DataFrame({"a": [1, 2], "b": [2, 1]}, problem.cells)
    >>> flat = pd.Series(1, problem.profiles)
    >>> variational_person_posteriors(problem, shapes, flat).loc[0].round(3).tolist()
    [0.269, 0.731]
    """
    return _posteriors(problem, _expected_log_tables(problem, shapes, dirichlet))


def variational_e_step(
    problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series
) -> ExpectedCounts:
    """Give the expected counts under the optimal q(z).

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> shapes = pd.DataFrame(1, problem.cells, ["a", "b"])
    >>> counts = variational_e_step(problem, shapes, pd.Series(1, problem.profiles))
    >>> counts.classes.round(6).tolist()
    [0.5, 0.5]
    """
    return _counts(problem, _expected_log_tables(problem, shapes, dirichlet))


def read_counts(problem: Problem, counts: ExpectedCounts) -> tuple[Floats, Floats]:
    """Give successes and failures as two rows by latent group, and group x profile of people."""
    design, sides = problem.design, (counts.successes, counts.failures)
    answers = np.array([design.read_patterns(side, "expected counts") for side in sides])
    classes = design.read_classes(counts.classes, "class counts")
    if (answers < 0).any() or (classes < 0).any():
        raise ValueError("Expected counts must not be negative.")
    return np.array([design.sum_by_latent_group(side) for side in answers]), classes


def variational_update(problem: Problem, counts: ExpectedCounts) -> VariationalShapes:
    """Add each latent group's expected counts to its prior shapes.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]), weights=[10])
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> variational_update(problem, e_step(problem, items, classes)).shapes["a"].round(6).tolist()
    [3.0, 9.0]
    """
    problem.require_conjugate()
    design = problem.design
    answers, classes = read_counts(problem, counts)
    return VariationalShapes(
        design.label_shapes(problem.group_shapes + answers),
        pd.Series(problem.concentrations + classes.ravel(), design.classes),
    )

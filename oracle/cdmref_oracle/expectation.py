"""A plain E-step, person by person, and the conjugate variational update."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import digamma, softmax

from .item_models import Floats
from .problem import Problem

LogTables = tuple[Floats, Floats, Floats]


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
    """log p and log(1 - p) by cell, and the log class proportions."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities), np.log1p(-probabilities), np.log(proportions)


def log_joints(problem: Problem, tables: LogTables) -> Iterator[Floats]:
    """Person x profile: log P(answers, profile), for each of the problem's stretches."""
    log_right, log_wrong = (table[problem.design.cell_of] for table in tables[:2])
    for right, wrong, _ in problem.stretches():
        yield right @ log_right + wrong @ log_wrong + tables[2]


def _expected_log_tables(problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series) -> LogTables:
    problem.require_conjugate()
    a, b = problem.design.read_shapes(shapes)[:, problem.design.group_of_cell]
    classes = problem.design.read_concentrations(dirichlet)
    both = digamma(a + b)
    return digamma(a) - both, digamma(b) - both, digamma(classes) - digamma(classes.sum())


def _posteriors(problem: Problem, tables: LogTables) -> pd.DataFrame:
    posterior = softmax(np.vstack([*log_joints(problem, tables)]), axis=1)
    return pd.DataFrame(posterior, problem.responses.index, problem.profiles)


def _counts(problem: Problem, tables: LogTables) -> ExpectedCounts:
    cell_of = problem.design.cell_of
    answers, people = np.zeros((2, *cell_of.shape)), np.zeros(len(problem.profiles))
    for (right, wrong, weights), joint in zip(
        problem.stretches(), log_joints(problem, tables), strict=True
    ):
        weighted = softmax(joint, axis=1) * weights[:, None]
        answers[0] += right.T @ weighted
        answers[1] += wrong.T @ weighted
        people += weighted.sum(axis=0)
    successes, failures = (
        pd.Series(np.bincount(cell_of.ravel(), side.ravel()), problem.cells) for side in answers
    )
    return ExpectedCounts(successes, failures, pd.Series(people, problem.profiles))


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
    """Align counts: successes and failures as two rows by cell, and people by profile."""
    design = problem.design
    answers = np.array(
        [design.read_cells(side, "expected counts") for side in (counts.successes, counts.failures)]
    )
    classes = design.read_classes(counts.classes, "class counts")
    if (answers < 0).any() or (classes < 0).any():
        raise ValueError("Expected counts must not be negative.")
    return answers, classes


def variational_update(problem: Problem, counts: ExpectedCounts) -> VariationalShapes:
    """Add each group's expected counts to its prior shapes.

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
    by_group = problem.group_shapes + np.array([design.sum_by_group(side) for side in answers])
    return VariationalShapes(
        pd.DataFrame(by_group.T[design.group_of_cell], problem.cells, ["a", "b"]),
        pd.Series(problem.concentrations + classes, problem.profiles),
    )

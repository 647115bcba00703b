"""The oracle's own statement of the default priors."""

import numpy as np
import pandas as pd

from .design import Hierarchy, ModelNames, design_of

_NONE_MASTERED, _SOME_MASTERED, _ALL_MASTERED = (1.5, 2.5), (2.0, 2.0), (2.5, 1.5)


def modal_prior(
    q: pd.DataFrame, models: ModelNames = "GDINA", hierarchy: Hierarchy = ()
) -> pd.DataFrame:
    """Give the Beta shapes of Bayes modal estimation, which has no prior on the classes.

    Beta(1.5, 2.5) with no required attribute, Beta(2.5, 1.5) with all, and Beta(2, 2) between
    (Zhao, Xin, Liu and Wang). Every pattern of a merged group shows that group's prior.

    Examples
    --------
    >>> modal_prior(pd.DataFrame([[1, 1]]))["a"].tolist()
    [1.5, 2.0, 2.0, 2.5]
    """
    design = design_of(q, models, hierarchy)
    rows = []
    for item in design.items:
        n_between = len(item.model.representatives) - 2
        rows += [_NONE_MASTERED, *[_SOME_MASTERED] * n_between, _ALL_MASTERED]
    return pd.DataFrame(np.array(rows)[design.group_of_cell], design.cells, ["a", "b"])


def variational_prior(
    q: pd.DataFrame, models: ModelNames = "GDINA", hierarchy: Hierarchy = ()
) -> tuple[pd.DataFrame, pd.Series]:
    """Give the Beta and Dirichlet shapes of variational Bayes.

    Beta(1 + m/M, 2 - m/M), with m attributes mastered and M the most that any item requires;
    Beta(1, 2) and Beta(2, 1) for the two groups of DINA and DINO; Dirichlet(1) on the classes.

    Examples
    --------
    >>> shapes, dirichlet = variational_prior(pd.DataFrame([[1, 0], [1, 1]]))
    >>> shapes["a"].tolist()
    [1.0, 1.5, 1.0, 1.5, 1.5, 2.0]
    """
    design = design_of(q, models, hierarchy)
    most = max(item.model.n_attributes for item in design.items)
    share = np.concatenate(
        [
            item.model.group_of_pattern
            if item.model.merged
            else item.model.patterns.sum(axis=1) / most
            for item in design.items
        ]
    )
    shapes = pd.DataFrame({"a": 1.0 + share, "b": 2.0 - share}, design.cells)
    return shapes, pd.Series(1.0, design.profiles)

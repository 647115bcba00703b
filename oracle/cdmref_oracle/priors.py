"""The oracle's own statement of the default priors."""

import numpy as np
import pandas as pd

from .design import Hierarchy, Models, Spelling, design_of

# For a latent group with none, some and all of its item's attributes.
_MODAL_SHAPES = np.array([(1.5, 2.5), (2.0, 2.0), (2.5, 1.5)])
# Of the normal prior that makes the posterior of a structure's parameters proper.
PRIOR_SD = 3.0


def modal_prior(
    q: pd.DataFrame,
    models: Models = "GDINA",
    hierarchy: Hierarchy = (),
    spelling: Spelling | None = None,
) -> pd.DataFrame:
    """Give the Beta shapes of Bayes modal estimation, which has no prior on the classes.

    Beta(1.5, 2.5) with no required attribute, Beta(2.5, 1.5) with all, and Beta(2, 2) between
    (Zhao, Xin, Liu and Wang). Every pattern of a latent group shows that group's prior.

    Examples
    --------
    >>> modal_prior(pd.DataFrame([[1, 1]]))["a"].tolist()
    [1.5, 2.0, 2.0, 2.5]
    """
    design = design_of(q, models, hierarchy, spelling=spelling)
    mastery = np.concatenate([item.form.mastery_of_pattern for item in design.items])
    return pd.DataFrame(_MODAL_SHAPES[mastery], design.patterns, ["a", "b"])


def variational_prior(
    q: pd.DataFrame,
    models: Models = "GDINA",
    hierarchy: Hierarchy = (),
    spelling: Spelling | None = None,
) -> tuple[pd.DataFrame, pd.Series]:
    """Give the Beta and Dirichlet shapes of variational Bayes.

    Beta(1 + m/M, 2 - m/M), with m attributes mastered and M the most that any item requires. For
    DINA, DINO and other items that merge patterns, m/M is 0, 1/2 or 1 for none, some or all of the
    attributes. The classes get Dirichlet(1).

    Examples
    --------
    >>> shapes, dirichlet = variational_prior(pd.DataFrame([[1, 0], [1, 1]]))
    >>> shapes["a"].tolist()
    [1.0, 1.5, 1.0, 1.5, 1.5, 2.0]
    """
    design = design_of(q, models, hierarchy, spelling=spelling)
    most = max(len(item.attributes) for item in design.items)
    share = np.concatenate(
        [
            form.mastery_of_pattern / 2 if form.merged else form.patterns.sum(axis=1) / most
            for form in (item.form for item in design.items)
        ]
    )
    shapes = pd.DataFrame({"a": 1.0 + share, "b": 2.0 - share}, design.patterns)
    return shapes, pd.Series(1.0, design.profiles)

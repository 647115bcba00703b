"""How often a classification is right, and how often a second sitting would repeat it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from cdmref._kernels.layout import Codes, Floats
from cdmref.errors import InputError, choose
from cdmref.estimation.classification import RULES
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import posterior_stretches, ratio, require_fit
from cdmref.evaluation.result import Result
from cdmref.model.profiles import bit_numbers
from cdmref.tables import Display

_MOST_CELLS = 2**26  # populations x assigned profiles x true profiles


@dataclass(frozen=True, eq=False, repr=False)
class ClassificationAccuracy(Result):
    """The result of :func:`cdmref.classification_accuracy`.

    Attributes
    ----------
    profile, attributes
        The expected share of people whose whole profile, or each attribute, is classified rightly.
    profile_consistency, attribute_consistency
        The share that a parallel test would classify in the same way.
    by_attribute
        ``prevalence``, ``accuracy``, ``consistency``, ``sensitivity`` and ``specificity``.
    by_profile
        Each true profile's ``share``, and the ``accuracy`` and ``consistency`` of its members.

    With groups of people the last two have a leading ``group`` level; the rest pool the groups.
    """

    rule: str
    profile: float
    attributes: pd.Series
    profile_consistency: float
    attribute_consistency: pd.Series
    by_attribute: pd.DataFrame
    by_profile: pd.DataFrame

    def summary(self) -> Display:
        """The rates for the whole profile and for each attribute."""
        whole = f"accuracy {self.profile:.3f}, consistency {self.profile_consistency:.3f}"
        return Display.of(
            (f"Classification by {self.rule}", {"Whole profile": whole}),
            ("Attributes", self.by_attribute),
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        """``overall``, ``attributes`` and ``profiles``."""
        overall = pd.DataFrame(
            {"accuracy": self.profile, "consistency": self.profile_consistency},
            pd.Index([self.rule], name="rule"),
        )
        return {"overall": overall, "attributes": self.by_attribute, "profiles": self.by_profile}


def classification_accuracy(fit: Fit, rule: str = "EAP") -> ClassificationAccuracy:
    """Estimate the accuracy and consistency of ``fit.classify(rule=rule)``.

    Summing people's posteriors by their assigned profile gives P(assigned | true). Accuracy is
    the chance that the two agree, and consistency the chance that two independent assignments of
    one true profile do (Johnson and Sinharay, 2018). Both take the fitted model as true, so they
    are optimistic in small samples.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1)
    >>> round(cdmref.classification_accuracy(fit, rule="MAP").profile, 3)
    0.755
    """
    require_fit(fit)
    rule = choose("rule", rule, {name: name for name in RULES})
    specification, columns = fit.specification, fit.q.columns
    assigned, joint = _assigned_by_true(fit, rule)
    true = specification.profiles.astype(float)

    # Below, arrays are population x profile or population x attribute.
    people = joint.sum(axis=1)
    sizes = people.sum(axis=1, keepdims=True)
    rows, matches = np.nonzero(
        bit_numbers(assigned)[:, None] == bit_numbers(specification.profiles)
    )
    exact = np.zeros_like(people)
    exact[:, matches] = joint[:, rows, matches]
    repeated = ratio((joint**2).sum(axis=1), people, 0.0)

    passed = joint.swapaxes(1, 2) @ assigned.astype(float)  # population x profile x attribute
    failed = people[:, :, None] - passed
    hits, rejections = (passed * true).sum(axis=1), (failed * (1 - true)).sum(axis=1)
    agreed = ratio(passed**2 + failed**2, people[:, :, None], 0.0).sum(axis=1)
    masters = people @ true
    by_attribute = {
        "prevalence": masters / sizes,
        "accuracy": (hits + rejections) / sizes,
        "consistency": agreed / sizes,
        "sensitivity": ratio(hits, masters),
        "specificity": ratio(rejections, sizes - masters),
    }
    by_profile = {
        "share": people / sizes,
        "accuracy": ratio(exact, people),
        "consistency": ratio(repeated, people),
    }
    total = sizes.sum()
    return ClassificationAccuracy(
        rule,
        float(exact.sum() / total),
        pd.Series((hits + rejections).sum(axis=0) / total, columns, name="accuracy"),
        float(repeated.sum() / total),
        pd.Series(agreed.sum(axis=0) / total, columns, name="consistency"),
        _frame(by_attribute, specification.for_each_population(columns)),
        _frame(by_profile, specification.profile_index.copy()),
    )


def _assigned_by_true(fit: Fit, rule: str) -> tuple[Codes, Floats]:
    """The profiles that were assigned, and population x assigned x true expected people."""
    specification, data = fit.specification, fit.require_data()
    chosen, _ = RULES[rule](specification, fit.solution.estimates, data)
    _, holders, row = np.unique(bit_numbers(chosen), return_index=True, return_inverse=True)
    shape = len(specification.populations), len(holders), len(specification.profiles)
    if np.prod(shape) > _MOST_CELLS:
        raise InputError(
            f"Accuracy needs a table of {shape[1]:,} assigned by {shape[2]:,} true profiles, and "
            f"the limit is {_MOST_CELLS:,} cells. A hierarchy would leave fewer profiles."
        )
    joint = np.zeros(shape)
    for population, stretch, posterior in posterior_stretches(fit):
        entries = data.weights[stretch], row[stretch], np.arange(len(posterior) + 1)
        joint[population] += sparse.csc_array(entries, (shape[1], len(posterior))) @ posterior
    return chosen[holders], joint


def _frame(columns: dict[str, Floats], index: pd.Index) -> pd.DataFrame:
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()}, index)

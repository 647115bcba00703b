"""All five estimators on real data: certified, and drawn over the posterior."""

from operator import attrgetter

from cdmref_validation.agreement import POSTERIOR_CHECKS
from cdmref_validation.exact import EXACT_CHECKS
from cdmref_validation.suite.group import LEVELS, Group
from cdmref_validation.suite.groups.posteriors import OVER_POSTERIOR, POSTERIORS, agreements

_CONDITIONS = [{"data": "ecpe", "model": "GDINA", "posterior": kind} for kind in POSTERIORS]

GROUP = Group(
    "ecpe",
    "Five estimators on real data",
    "G-DINA on the grammar section of the Examination for the Certificate of Proficiency in "
    "English (2,922 people, 28 items, 3 attributes; Templin and Hoffman, 2013). Each fit gets the "
    "exact checks, and is held against PyMC's posterior under BM's priors, plain or monotone.",
    (*(check.on(attrgetter("candidate")) for check in EXACT_CHECKS), *POSTERIOR_CHECKS),
    dict.fromkeys(LEVELS, _CONDITIONS),
    agreements,
    takes_estimator=True,
    takes_objective=True,
    samples=True,
    exhibit=OVER_POSTERIOR,
)

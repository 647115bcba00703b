"""One piece of work, as cdmref and its peers each do it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from cdmref_validation.benchmarks.cases import Case


@dataclass(frozen=True, eq=False)
class Workload:
    """A call to time, and the R code that does the same.

    Each side ends with one number, such as a log-likelihood, which is reported beside the times
    to show that the work was the same.

    Attributes
    ----------
    kind
        The row of the summary to which the workload counts.
    peers
        R code by package name. It finds the responses in ``X`` and the Q-matrix in ``Q``.
    r_setup
        R code that runs first and is not timed.
    """

    kind: str
    name: str
    case: Case
    call: Callable[[], float]
    peers: Mapping[str, str] = field(default_factory=dict)
    r_setup: str = ""

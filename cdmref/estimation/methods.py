"""The table of estimation methods, and how the loop is run."""

from dataclasses import dataclass

from cdmref._kernels import loop
from cdmref.errors import choose


@dataclass(frozen=True)
class Method:
    """A row of the table."""

    name: str
    description: str
    objective: str
    has_prior: bool = False
    monotone: bool = False
    variational: bool = False


METHODS = {
    method.name: method
    for method in (
        Method("EM", "maximum likelihood", "log-likelihood"),
        Method("EMM", "monotone maximum likelihood", "log-likelihood", monotone=True),
        Method("BM", "posterior mode", "log-posterior", has_prior=True),
        Method("BMM", "monotone posterior mode", "log-posterior", has_prior=True, monotone=True),
        Method("VB", "variational Bayes", "ELBO", has_prior=True, variational=True),
    )
}

CRITERIA = {
    "probabilities": loop.ALL_PROBABILITIES,
    "items": loop.ITEM_PROBABILITIES,
    "objective": loop.OBJECTIVE,
}


@dataclass(frozen=True)
class Algorithm:
    """Switches for running a published procedure exactly. The defaults suit everything else.

    Parameters
    ----------
    accelerate
        Extrapolate between updates. ``False`` gives the textbook iteration.
    orient
        Make mastery the higher state of every attribute, in the starts and in the result.
    criterion
        What must change by less than ``tol`` in one plain update: ``"probabilities"`` (items and
        classes, with no gradient pointing away from the boundary), ``"items"`` (item
        probabilities alone) or ``"objective"``.

    Examples
    --------
    >>> Algorithm(accelerate=False, criterion="Objective").criterion
    'objective'
    """

    accelerate: bool = True
    orient: bool = True
    criterion: str = "probabilities"

    def __post_init__(self) -> None:
        name = choose("criterion", self.criterion, {name: name for name in CRITERIA})
        object.__setattr__(self, "criterion", name)

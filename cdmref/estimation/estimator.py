"""What defines an estimator: a model, a method, a prior and a way of running the loop."""

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np

from cdmref._engine import loop
from cdmref._engine.layout import CELLWISE, Objective
from cdmref.errors import InputError, choose, listing, whole_number
from cdmref.model.priors import Prior, PriorShapes, spell_out
from cdmref.model.specification import Specification
from cdmref.model.structures import Kind

# The default stopping rule, which refits use too.
TOLERANCE = 1e-8
MOST_UPDATES = 70_000

_MANY_PROFILES = 64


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


@dataclass(frozen=True, eq=False)
class Estimator:
    """Everything about a fit but its data and starts. ``prior`` is ``None`` for EM and EMM."""

    specification: Specification
    method: Method
    prior: Prior | None
    algorithm: Algorithm
    tol: float
    max_iter: int

    def __post_init__(self) -> None:
        if not isinstance(self.tol, Real) or not 0 < self.tol < math.inf:
            raise InputError(f"tol must be a positive number, not {self.tol!r}.")
        object.__setattr__(self, "tol", float(self.tol))
        object.__setattr__(self, "max_iter", whole_number("max_iter", self.max_iter, least=1))
        if not isinstance(self.algorithm, Algorithm):
            raise InputError(f"algorithm must be a cdmref.Algorithm, not {self.algorithm!r}.")
        if self.prior is None and self.method.has_prior:
            object.__setattr__(self, "prior", Prior())
        elif self.prior is not None and not self.method.has_prior:
            raise InputError(
                f"{self.method.name} is {self.method.description} and takes no prior. "
                "Leave the prior out, or use BM, BMM or VB."
            )
        elif self.prior is not None and not isinstance(self.prior, Prior):
            raise InputError(f"prior must be a cdmref.Prior, not {self.prior!r}.")
        if self.method.variational:
            if (kind := self.specification.structure.kind) is not Kind.SATURATED:
                raise InputError(
                    f"VB needs a conjugate Dirichlet prior on the classes, which the {kind.value} "
                    "structure does not have. Use the saturated structure, or BM or BMM."
                )
            items = zip(self.specification.q.items, self.specification.forms, strict=True)
            if additive := [item for item, form in items if form.solver != CELLWISE]:
                raise InputError(
                    "VB needs a conjugate Beta prior on each probability, which only G-DINA, LCDM, "
                    f"DINA and DINO items have; {listing(additive)} are additive. Use BM or BMM."
                )

    @cached_property
    def shapes(self) -> PriorShapes | None:
        """The prior, spelt out."""
        if self.prior is None:
            return None
        return spell_out(self.prior, self.specification, self.method.variational)

    @cached_property
    def objective(self) -> Objective:
        """The method and its prior, as the kernels take them."""
        method, specification = self.method, self.specification
        if self.shapes is None:
            n_proportions = len(specification.populations) * len(specification.profiles)
            counts = np.zeros(2 * specification.n_cells + n_proportions)
        else:
            counts = self.shapes.vector() - (0 if method.variational else 1)
        structured = specification.structure.kind is not Kind.SATURATED
        return Objective(counts, method.has_prior, structured, method.monotone, method.variational)

    @cached_property
    def skips_empty_classes(self) -> bool:
        """Not where a published procedure is followed, nor where a structure or VB fills them."""
        as_published = not self.algorithm.accelerate or self.algorithm.criterion != "probabilities"
        many = len(self.specification.profiles) >= _MANY_PROFILES
        return many and not (as_published or self.objective.structured or self.method.variational)

    @cached_property
    def log_constant(self) -> float:
        """The part of the objective that the kernels leave out."""
        return self.shapes.log_constant() if self.shapes else 0.0

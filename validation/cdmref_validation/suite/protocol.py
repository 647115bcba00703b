"""How the suite calls an estimator: a function from a ``Request`` to estimates."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

import cdmref
import cdmref_oracle as oracle
from cdmref import Fit, InputError, Method, Parameters, Prior
from cdmref.io.user_code import load_object
from cdmref_validation.candidate import Candidate
from cdmref_validation.estimates import Estimates
from cdmref_validation.refitting import without_fit_warnings
from cdmref_validation.stand_in import lacks_update
from cdmref_validation.statement import built_in_name, require_one_objective, state_problem


@dataclass(frozen=True, eq=False)
class Request:
    """One problem for an estimator, which raises ``NotImplementedError`` to decline it.

    Attributes
    ----------
    responses, q
        Person x item (0, 1 or NaN), and item x attribute, with the items in the same order.
    model, method
        As :func:`cdmref.fit` takes them; ``model`` is one name, or a Series of names by item.
        ``method`` is one of the five names, or the :class:`cdmref.Method` that was declared.
    prior
        ``None`` for the method's default.
    frequencies, sampling_weights
        By person, or ``None``. Sampling weights are raw: rescale them to sum to N.
    start
        Where to start; ``None`` leaves that to the estimator.
    updates
        Stop after this many plain updates from ``start``; ``None`` asks for convergence.
    seed
        For any random starts.
    fixed
        Item probabilities to hold. It is ``None`` whenever the estimator is a user's.

    Examples
    --------
    >>> request = Request(*cdmref.example("ecpe"), model="DINA", method="EM")
    >>> round(answer(cdmref_estimator, request).objective, 2)
    -42841.49
    """

    responses: pd.DataFrame
    q: pd.DataFrame
    model: str | pd.Series
    method: str | Method
    prior: Prior | None = None
    frequencies: pd.Series | None = None
    sampling_weights: pd.Series | None = None
    start: Parameters | None = None
    updates: int | None = None
    seed: int = 0
    fixed: pd.Series | None = None

    def problem(self) -> oracle.Problem:
        """The same as the oracle states it."""
        weights = self.frequencies, self.sampling_weights
        return state_problem(
            self.responses, self.q, self.model, self.method, self.prior, *weights, fixed=self.fixed
        )


type Estimator = Callable[[Request], Estimates | Parameters | Fit]


def cdmref_estimator(request: Request) -> Fit:
    """cdmref with its defaults, or its textbook iteration where updates are counted."""
    counted = {"max_iter": request.updates, "algorithm": cdmref.Algorithm(False, orient=False)}
    options: dict = {} if request.updates is None else counted
    # The checks judge the fit, and an unfinished run is what was asked for.
    with without_fit_warnings():
        return cdmref.fit(
            request.responses,
            request.q,
            model=request.model,
            method=request.method,
            prior=request.prior,
            frequencies=request.frequencies,
            sampling_weights=request.sampling_weights,
            fixed=request.fixed,
            starts=request.start,
            seed=request.seed,
            progress=False,
            **options,
        )


def answer(
    estimator: Estimator, request: Request, problem: oracle.Problem | None = None
) -> Candidate:
    """Call an estimator on its own copy of a request, and set the result beside the problem."""
    result = estimator(copy.deepcopy(request))
    problem, method = problem or request.problem(), built_in_name(request.method)
    if isinstance(result, Fit):
        return Candidate(problem, method, Estimates.of(result), result)
    if isinstance(result, Parameters):
        result = Estimates(result.item_probabilities, result.class_proportions)
    if not isinstance(result, Estimates):
        raise InputError(
            "An estimator returns cdmref_validation.Estimates, cdmref.Parameters or a cdmref.Fit, "
            f"not a {type(result).__name__}."
        )
    return Candidate(problem, method, result)


def read_estimator(given: Estimator | Method | str) -> tuple[Estimator, Method | None]:
    """Give the function to call, and the method whose objective it claims to maximise, if any.

    A function declares that by its attribute ``method``. A method alone is run by cdmref.
    """
    found: Any = load_object(given)[0] if isinstance(given, str) else given
    if isinstance(found, type) and issubclass(found, Method):
        raise InputError(
            f"{found.__name__} is a class. Give an instance, such as "
            f"{found.__name__.lower()} = {found.__name__}(...)."
        )
    if isinstance(found, Method):
        require_one_objective(found)
        if lacks_update(found) and not found.samples:
            raise InputError(
                f"{found.name} has no update, so there is nothing to run. Give it one, or set it "
                "as the attribute 'method' of your own function."
            )
        return cdmref_estimator, found
    if not callable(found):
        raise InputError(
            "The estimator must be a function, a cdmref.Method, or the name of either as "
            f"module:name; not a {type(found).__name__}."
        )
    declared = getattr(found, "method", None)
    require_one_objective(declared)
    if isinstance(declared, Method) and declared.samples:
        raise InputError(
            "A function is judged by the objective that it maximises, and Gibbs has none. Give the "
            "cdmref.Gibbs itself, or judge your posterior means with audit(..., method='Gibbs')."
        )
    return found, declared if isinstance(declared, Method) else None

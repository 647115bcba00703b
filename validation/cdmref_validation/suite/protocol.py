"""How the suite calls an estimator: a function from a ``Request`` to estimates."""

import copy
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import cdmref
import cdmref_oracle as oracle
from cdmref.errors import InputError
from cdmref.estimation.cautions import without_fit_warnings
from cdmref.estimation.result import Fit
from cdmref.model.parameters import Parameters
from cdmref.model.priors import Prior
from cdmref_validation.candidate import Candidate
from cdmref_validation.estimates import Estimates
from cdmref_validation.statement import state_problem


@dataclass(frozen=True, eq=False)
class Request:
    """One problem for an estimator, which raises ``NotImplementedError`` to decline it.

    Attributes
    ----------
    responses, q
        Person x item (0, 1 or NaN), and item x attribute, with the items in the same order.
    model, method
        As :func:`cdmref.fit` takes them; ``model`` is one name, or a Series of names by item.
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

    Examples
    --------
    >>> request = Request(*cdmref.example("ecpe"), model="DINA", method="EM")
    >>> round(answer(cdmref_estimator, request).objective, 2)
    -42841.49
    """

    responses: pd.DataFrame
    q: pd.DataFrame
    model: str | pd.Series
    method: str
    prior: Prior | None = None
    frequencies: pd.Series | None = None
    sampling_weights: pd.Series | None = None
    start: Parameters | None = None
    updates: int | None = None
    seed: int = 0

    def problem(self) -> oracle.Problem:
        """The same as the oracle states it."""
        weights = self.frequencies, self.sampling_weights
        return state_problem(self.responses, self.q, self.model, self.method, self.prior, *weights)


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
    problem = problem or request.problem()
    if isinstance(result, Fit):
        return Candidate(problem, request.method, Estimates.of(result), result)
    if isinstance(result, Parameters):
        result = Estimates(result.item_probabilities, result.class_proportions)
    if not isinstance(result, Estimates):
        raise InputError(
            "An estimator returns cdmref_validation.Estimates, cdmref.Parameters or a cdmref.Fit, "
            f"not a {type(result).__name__}."
        )
    return Candidate(problem, request.method, result)


def load_estimator(name: str) -> Estimator:
    """Import ``module:function``, looking in the working folder too."""
    module, _, function = name.partition(":")
    if not module or not function:
        raise InputError(f"Name the estimator as module:function, not {name!r}.")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        found = getattr(importlib.import_module(module.removesuffix(".py")), function)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise InputError(f"Cannot load {name!r}: {type(error).__name__}: {error}") from error
    if not callable(found):
        raise InputError(f"{name!r} is a {type(found).__name__}, not a function.")
    return found

"""From a condition to data.

A condition has a ``model``, and either ``data`` (a bundled set) or ``n``, ``items``, ``quality``
and ``distribution``. Its ``extra`` may add missing answers, weights or a prior, joined by "+".
"""

from collections.abc import Callable
from dataclasses import replace
from itertools import cycle, islice

import numpy as np
import pandas as pd

import cdmref
import cdmref_oracle as oracle
from cdmref import Method, Parameters
from cdmref.simulation import Condition
from cdmref_validation.statement import METHODS
from cdmref_validation.studies.estimators.design import Q_MATRICES as PAPERS_Q
from cdmref_validation.studies.selection.design import ERROR_RATES
from cdmref_validation.suite.protocol import Request

MODELS = ("GDINA", "LCDM", "DINA", "DINO", "ACDM", "LLM", "RRUM")
MIXED = "mixed"
_CONJUGATE = MODELS[:4]
_MISSING_SHARE = 0.2
_BOOKLETS = 3


def q_matrix(rows: str) -> pd.DataFrame:
    """From q-vectors such as ``"10 01 11"``."""
    entries = [list(map(int, row)) for row in rows.split()]
    items = pd.Index([f"I{place + 1}" for place in range(len(entries))], name="item")
    return pd.DataFrame(entries, items, [f"A{place + 1}" for place in range(len(entries[0]))])


# By number of items: two small ones, and the papers' on five attributes.
Q_MATRICES = {
    4: q_matrix("10 01 11 11"),
    10: q_matrix("100 010 001 100 010 001 110 101 011 111"),
    **{items: q.to_frame() for items, q in PAPERS_Q.items()},
}


def methods_for(model: str) -> tuple[str, ...]:
    """The methods that apply: VB needs conjugate items."""
    return METHODS if model in _CONJUGATE else tuple(name for name in METHODS if name != "VB")


def scenario(condition: Condition, seed: int) -> Request:
    """Give a condition's data, as a request for EM.

    Examples
    --------
    >>> request = scenario({"data": "ecpe", "model": "DINA", "extra": "booklets"}, seed=1)
    >>> round(request.responses.isna().to_numpy().mean(), 2).item()
    0.33
    """
    rng = np.random.default_rng(seed)
    if "data" in condition:
        responses, q = cdmref.example(condition["data"])
        model = _models(condition["model"], q)
    else:
        q, rates = Q_MATRICES[condition["items"]], ERROR_RATES[condition["quality"]]
        model = _models(condition["model"], q)
        drawn = cdmref.simulate(
            q, condition["n"], model, rates, rates, condition["distribution"], rng, effects="random"
        )
        responses = drawn.responses
    request = Request(responses, q, model, "EM", seed=seed)
    for extra in filter(None, condition.get("extra", "").split("+")):
        request = _EXTRAS[extra](request, rng)
    return request


def by_method(request: Request, method: str | Method) -> Request:
    """The same data for another method. Only BM, BMM and VB take a prior."""
    return replace(
        request, method=method, prior=request.prior if method in ("BM", "BMM", "VB") else None
    )


def random_start(request: Request, rng: np.random.Generator) -> Parameters:
    """A point that obeys the item models and is monotone, and is otherwise far from the truth."""
    problem = replace(request, method="BMM").problem()
    if request.fixed is not None or any(model.shared for model in problem.design.models):
        [point] = oracle.draw_prior(problem, seed=rng)
        return Parameters(point.items, point.classes)
    rates = (0.05, 0.45)
    drawn = cdmref.simulate(request.q, 1, request.model, rates, rates, seed=rng, effects="random")
    profiles = drawn.parameters.class_proportions.index
    proportions = pd.Series(rng.dirichlet(np.ones(len(profiles))), profiles)
    return Parameters(drawn.parameters.item_probabilities, proportions)


def _models(name: str, q: pd.DataFrame) -> str | pd.Series:
    return pd.Series(list(islice(cycle(MODELS), len(q))), q.index) if name == MIXED else name


def _with_missing(request: Request, rng: np.random.Generator) -> Request:
    missing = rng.random(request.responses.shape) < _MISSING_SHARE
    missing[0] = True  # someone who answered nothing
    return replace(request, responses=request.responses.mask(missing))


def _with_booklets(request: Request, rng: np.random.Generator) -> Request:
    people, items = (rng.permutation(size) % _BOOKLETS for size in request.responses.shape)
    return replace(request, responses=request.responses.mask(people[:, None] == items))


def _with_weights(request: Request, rng: np.random.Generator) -> Request:
    weights = pd.Series(rng.lognormal(3, 0.6, len(request.responses)), request.responses.index)
    return replace(request, sampling_weights=weights)


def _with_frequencies(request: Request, rng: np.random.Generator) -> Request:
    counts = pd.Series(rng.integers(1, 4, len(request.responses)), request.responses.index)
    return replace(request, frequencies=counts)


def _with_prior(request: Request, _: np.random.Generator) -> Request:
    by_item = {request.q.index[-1]: (1.5, 3.0)}
    return replace(request, prior=cdmref.Prior(none=(2, 6), all=(7, 2), items=by_item, classes=1.5))


_EXTRAS: dict[str, Callable[[Request, np.random.Generator], Request]] = {
    "missing": _with_missing,
    "booklets": _with_booklets,
    "weights": _with_weights,
    "frequencies": _with_frequencies,
    "prior": _with_prior,
}


def simulated(
    n: int, items: int, quality: str, distribution: str, model: str, extra: str = ""
) -> Condition:
    """A condition of simulated data."""
    design = {"n": n, "items": items, "quality": quality, "distribution": distribution}
    return design | ({"extra": extra} if extra else {}) | {"model": model}

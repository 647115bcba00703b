"""Simulated estimates whose right verdict is known from how they were made."""

import warnings

import numpy as np

import cdmref
from cdmref_validation.suite.scenarios import methods_for, scenario, simulated

MODELS = ("GDINA", "DINA", "DINO", "ACDM", "LLM", "RRUM")
# Ten times the audit's limit, so that no case is a matter of opinion.
CLEAR_GAP = 0.05


def as_published(parameters):
    """Clipped and rounded, as the R packages print them."""
    items = parameters.item_probabilities.clip(1e-4, 1 - 1e-4)
    return cdmref.Parameters(items.round(4), parameters.class_proportions.round(4))


def cases(seed, n):
    """Yield the right verdict, the audit's arguments and the estimates."""
    rng = np.random.default_rng(seed)
    model = MODELS[seed % len(MODELS)]
    method = str(rng.choice(methods_for(model)))
    request = scenario(simulated(n, 15, "low", "mvnormal", model, "missing"), seed)
    data = {"responses": request.responses, "q": request.q, "model": model, "method": method}

    def fit(**options):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cdmref.FitWarning)
            return cdmref.fit(**data | options)

    best = max(fit(), fit(starts=150, seed=1000 + seed), key=lambda each: each.objective)
    # An optimum that was reached only once may well not be the best there is.
    if best.diagnostics.optima["count"].iloc[0] > 1:
        yield "correct", data, best.parameters

    single = fit(starts=1)
    if single.objective < best.objective - CLEAR_GAP:
        yield "local optimum", data, single.parameters

    early = fit(starts=1, tol=5e-4, algorithm=cdmref.Algorithm(accelerate=False))
    if early.objective < fit(starts=early.parameters).objective - CLEAR_GAP:
        yield "stopped early", data, early.parameters

    mistakes = [request.responses.fillna(0), request.responses[: n * 4 // 5]]
    yield "wrong", data, fit(responses=mistakes[seed // len(MODELS) % 2], starts=1).parameters

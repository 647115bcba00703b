"""The exact certificate, for every method and item model across the papers' conditions."""

from functools import partial
from itertools import product

from cdmref_validation.candidate import Candidate
from cdmref_validation.exact import EXACT_CHECKS
from cdmref_validation.suite.group import Cases, Group, Trial
from cdmref_validation.suite.protocol import answer
from cdmref_validation.suite.scenarios import (
    MIXED,
    MODELS,
    by_method,
    methods_for,
    scenario,
    simulated,
)

_ALL_MODELS = (*MODELS, MIXED)
_DISTRIBUTIONS = ("uniform", "higher-order", "mvnormal")
_EXTRAS = ("missing", "booklets", "weights", "frequencies", "prior", "missing+weights+frequencies")
_ENUMERABLE = 7


def _tiny(*models: str) -> list:
    return [simulated(_ENUMERABLE, 4, "high", "uniform", model) for model in models]


_QUICK = [
    *(
        simulated(n, items, quality, distribution, model, extra)
        for n, items, quality, distribution, extra in (
            (50, 15, "medium", "mvnormal", ""),
            (200, 30, "high", "higher-order", "missing+weights+prior"),
            (2000, 15, "medium", "uniform", ""),
        )
        for model in _ALL_MODELS
    ),
    *_tiny("GDINA", "DINA"),
]

# The distribution turns with the model, so that every cell of the four factors is met.
_FULL = [
    *(
        simulated(n, items, quality, _DISTRIBUTIONS[(cell + cell // 3 + turn) % 3], model)
        for cell, (n, items, quality) in enumerate(
            product((50, 200, 500, 1000, 2000), (15, 30), ("low", "medium", "high"))
        )
        for turn, model in enumerate(_ALL_MODELS)
    ),
    *(
        simulated(500, 30, "medium", "mvnormal", model, extra)
        for extra, model in product(_EXTRAS, _ALL_MODELS)
    ),
    *({"data": data, "model": model} for data, model in product(("ecpe", "fraction"), _ALL_MODELS)),
    *_tiny("GDINA", "LCDM", "DINA", "DINO"),
]


def _cases(trial: Trial) -> Cases[Candidate]:
    request = scenario(trial.condition, trial.seed)
    tiny = trial.condition.get("n") == _ENUMERABLE
    methods = trial.methods(("VB",) if tiny else methods_for(trial.condition["model"]))
    return {
        name: partial(answer, trial.estimator, by_method(request, method))
        for name, method in methods.items()
        if method == "VB" or not tiny
    }


GROUP = Group(
    "certificates",
    "Certificates across conditions",
    "Every method fits every item model with its default settings, and each fit gets the exact "
    "checks. The conditions cross sample size, test length, item quality and attribute "
    "distribution, and add missing answers, weights and priors. Samples of seven people are "
    "there to hold VB to the enumerated posterior.",
    EXACT_CHECKS,
    {"quick": _QUICK, "full": _FULL},
    _cases,
    takes_estimator=True,
    takes_objective=True,
)

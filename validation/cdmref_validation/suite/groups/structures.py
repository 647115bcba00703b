"""The exact certificate, for attribute structures, hierarchies and groups of people."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np

import cdmref
from cdmref.simulation import Condition
from cdmref_validation.candidate import Candidate
from cdmref_validation.certificate import CERTIFICATE_CHECKS
from cdmref_validation.suite.group import Cases, Group, Trial
from cdmref_validation.suite.protocol import Request
from cdmref_validation.suite.scenarios import MIXED, by_method, methods_for, scenario, simulated

_STRUCTURES = ("saturated", "independent", "loglinear", "higher-order")
_HIERARCHIES = {"none": [], "fork": [("A1", "A2"), ("A1", "A3")]}
_GROUPS = {"none": None, "shared": [], "free": ["I1", "I8", "I12"]}


def _condition(structure: str, hierarchy: str, groups: str, model: str, extra: str = "") -> dict:
    sample = simulated(1000, 15, "medium", "higher-order", model, extra)
    return {"structure": structure, "hierarchy": hierarchy, "groups": groups, **sample}


_QUICK = [
    _condition("independent", "none", "none", "GDINA"),
    _condition("loglinear", "fork", "free", MIXED, "missing+weights+prior"),
    _condition("higher-order", "none", "none", "DINA"),
    _condition("saturated", "fork", "free", "GDINA"),
]
_FULL = [
    _condition(*factors, model, extra)
    for factors in product(_STRUCTURES, _HIERARCHIES, _GROUPS)
    for model, extra in (("GDINA", ""), (MIXED, "missing+weights+prior"))
    if factors != ("saturated", "none", "none")
]


def fitted(condition: Condition, sample: Request, **options: Any) -> Candidate:
    """Fit a request under a condition's structure, hierarchy and groups, or other ``options``."""
    free_items = _GROUPS[condition["groups"]]
    settings: dict[str, Any] = {
        "model": sample.model,
        "method": sample.method,
        "prior": sample.prior,
        "sampling_weights": sample.sampling_weights,
        "structure": condition["structure"],
        "hierarchy": _HIERARCHIES[condition["hierarchy"]],
        "groups": None if free_items is None else np.arange(len(sample.responses)) % 2,
        "free_items": free_items,
    }
    fit = cdmref.fit(sample.responses, sample.q, starts=1, progress=False, **settings | options)
    return Candidate.of(fit)


def _cases(trial: Trial) -> Cases[Candidate]:
    condition, sample = trial.condition, scenario(trial.condition, trial.seed)
    conjugate = condition["structure"] == "saturated"
    methods = [name for name in methods_for(condition["model"]) if conjugate or name != "VB"]
    return {name: partial(fitted, condition, by_method(sample, name)) for name in methods}


GROUP = Group(
    "structures",
    "Structures, hierarchies and groups",
    "Each model of the class proportions is fitted with and without a hierarchy, to one group of "
    "people and to two with shared or free items. Each fit gets the exact checks.",
    CERTIFICATE_CHECKS,
    {"quick": _QUICK, "full": _FULL},
    _cases,
)

"""EM on ordered scores, options, levels, strategies and misconceptions, each from one start."""

from collections.abc import Iterator
from functools import cache

import numpy as np

import cdmref
from cdmref_validation.benchmarks.cases import ERROR_RATES, Case, Tables
from cdmref_validation.benchmarks.fitting import (
    cdm_call,
    equal_steps,
    fit_case,
    gdina_call,
    r_start,
)
from cdmref_validation.benchmarks.workload import Workload, r_list
from cdmref_validation.studies.defaults.kinds_of_test import KINDS

_SIZES = (500, 20, 4), (20_000, 30, 5)

_PEERS = {
    "sequential": {
        "GDINA": gdina_call('model = "GDINA", sequential = TRUE'),
        "CDM": cdm_call('rule = "GDINA"'),
    },
    "MC-DINA": {
        "GDINA": """-GDINA::MCmodel(X, Q[rowSums(Q[, -(1:2)]) > 0, ], conv.crit = 1e-8,
          maxitr = 70000)$testfit$neg2LL / 2""",
        "CDM": """CDM::mcdina(X, Q, reduced.skillspace = FALSE, conv.crit = 1e-8, maxit = 70000,
          progress = FALSE)$loglike""",
    },
    "pG-DINA": {"GDINA": gdina_call('model = "GDINA"'), "CDM": cdm_call('rule = "GDINA"')},
    "GDM": {
        "CDM": """CDM::gdm(X, theta.k = 0:2, Qmatrix = Q, skillspace = "full", conv = 1e-8,
          globconv = 0.1, maxiter = 70000, progress = FALSE)$loglike"""
    },
    "MS-DINA": {"GDINA": gdina_call('model = ifelse(Q[, 1] %in% several, "MSDINA", "DINA")')},
    "bug-DINO": {
        "GDINA": gdina_call('model = "BUGDINO", no.bugs = ncol(Q)'),
        "CDM": cdm_call('rule = "DINO"'),  # with effects below zero, it is the same model
    },
    "SISM": {
        "GDINA": gdina_call('model = "SISM", no.bugs = length(bugs)'),
        "CDM": cdm_call('rule = "SISM", bugs = bugs'),
    },
}
_TAKE_NO_START = "MC-DINA", "GDM"
# What turns Q and cdmref's effects into those that a package expects.
_TRANSLATIONS = {
    "sequential": 'if (peer == "CDM") Q <- data.frame(item = colnames(X)[Q[, 1]], Q[, -1])',
    "MC-DINA": 'if (peer == "CDM") Q <- as.data.frame(Q)',
    "MS-DINA": "several <- Q[Q[, 2] > 1, 1]",
    "bug-DINO": "effects <- lapply(effects, function(e) c(sum(e), -e[2]))",
    # Given a start, CDM's SISM ends below the maximum with probabilities over 1, so it has its own.
    "SISM": "bugs <- tail(colnames(Q), ncol(Q) %/% 2); effects <- NULL",
}


def workloads(_: list[Case]) -> Iterator[Workload]:
    """Each kind on a test of a school's size, and on a large one."""
    for size in _SIZES:
        for name in KINDS:
            yield _workload(name, _case(name, *size))


def _case(name: str, n: int, n_items: int, if_binary: int) -> Case:
    kind = KINDS[name]
    n_attributes = kind.n_attributes(if_binary)

    def make() -> Tables:
        q = kind.q(n_items, n_attributes, np.random.default_rng(0))
        rates = ERROR_RATES, ERROR_RATES
        data = cdmref.simulate(q, n, kind.model, *rates, "higher-order", progress=False)
        return data.responses, data.q

    return Case(f"N={n:,} J={n_items} K={n_attributes}", make, kind.model)


def _workload(name: str, case: Case) -> Workload:
    """Where the peers take no start, each side has its own fixed one."""
    is_shared = name not in _TAKE_NO_START
    start = cache(lambda: equal_steps(case, case.model))

    def call() -> float:
        starts = start() if is_shared else 1
        return fit_case(case, model=case.model, method="EM", starts=starts).loglik

    def setup() -> str:
        given = r_start(case, start(), case.model) if is_shared else ""
        return "\n".join([_r_q(case), given, _TRANSLATIONS.get(name, "")])

    return Workload(f"EM, {name}", f"{name} by EM", case, call, _PEERS[name], setup)


def _r_q(case: Case) -> str:
    """R code for Q, led by the numbers of the item and of its row if an item can have several."""
    table = case.q
    if table.index.nlevels > 1:
        table = table.reset_index(names=["item", "categ"]).astype({"categ": int})
        table["item"] = table["item"].factorize()[0] + 1
    names = ", ".join(f'"{name}"' for name in table.columns)
    return f"Q <- do.call(rbind, {r_list(table.to_numpy())}); colnames(Q) <- c({names})"

"""Workloads that fit a user's item model, fixed items and the lasso, each from one start."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

import cdmref
from cdmref.arrays import Floats, Integers
from cdmref_validation.benchmarks.cases import Case, simulated
from cdmref_validation.benchmarks.fitting import equal_steps, r_start
from cdmref_validation.benchmarks.workload import Workload, r_list

_STRENGTH = 0.002
_HELD_SHARE = 0.4

_GDINA = """GDINA::extract(GDINA::GDINA(X, Q, {options}, catprob.parm = start, verbose = 0,
  att.prior = rep(2^-ncol(Q), 2^ncol(Q)),
  control = list(conv.crit = 1e-8, maxitr = {updates}, nstarts = 1)), "logLik")"""
_CDM = """CDM::gdina(X, Q, {options}, delta.init = effects, conv.crit = 1e-8, maxit = 70000,
  reduced.skillspace = FALSE, calc.se = FALSE, progress = FALSE)$loglike"""


def workloads(_: list[Case]) -> Iterator[Workload]:
    """Each of the three on a test of ordinary size, and on a larger one."""
    for case in (simulated(2000, 20, 4), simulated(20_000, 40, 6)):
        yield _own_design(case)
        yield _fixed_items(case)
        yield _lasso(case)


def _two_way(patterns: Integers) -> Floats:
    """An intercept, main effects and two-way interactions."""
    pairs = [first * second for first, second in combinations(patterns.T, 2)]
    return np.column_stack([np.ones(len(patterns)), patterns, *pairs])


def _own_design(case: Case) -> Workload:
    """The item model is defined anew in each call, so that nothing of it is remembered."""
    start = cache(lambda: equal_steps(case, "LLM"))

    def setup() -> str:
        labels = (start().item_probabilities[item].index for item in case.q.index)
        designs = [_two_way(np.array([list(map(int, row)) for row in rows])) for rows in labels]
        return f"""{r_start(case, start(), "LLM")}
          designs <- Map(function(values, p) matrix(values, length(p), byrow = TRUE),
            {r_list(design.ravel() for design in designs)}, start)"""

    def call() -> float:
        return _loglik(case, start(), model=cdmref.ItemModel("two-way", _two_way, "logit"))

    # GDINA's manual gives this solver for a user's design. It must be finer than the stopping rule.
    options = """model = "UDF", design.matrix = designs, linkfunc = "logit", solver = "slsqp",
      nloptr.args = list(xtol_rel = 1e-10)"""
    peers = {"GDINA": _GDINA.format(options=options, updates=70000)}
    return Workload(
        "EM, own design", "A user's two-way logit model by EM", case, call, peers, setup
    )


def _fixed_items(case: Case) -> Workload:
    """Some items are held at their estimates, and so start there."""

    @cache
    def held() -> pd.Series:
        items = case.q.index[np.random.default_rng(0).random(len(case.q)) < _HELD_SHARE]
        return case.fit.item_probabilities.loc[items]

    @cache
    def start() -> cdmref.Parameters:
        usual = equal_steps(case, "GDINA")
        right = usual.item_probabilities.copy()
        right.update(held())
        return cdmref.Parameters(right, usual.class_proportions)

    def setup() -> str:
        is_held = case.q.index.isin(held().index.unique("item"))
        return f"""{r_start(case, start(), "GDINA")}
          is_held <- {r_list([is_held])}[[1]] == 1
          held <- Map(function(values, is) if (is) values else NA, effects, is_held)"""

    def call() -> float:
        return _loglik(case, start(), fixed=held())

    peers = {
        "GDINA": _GDINA.format(options='model = "GDINA"', updates="ifelse(is_held, 0, 70000)"),
        "CDM": _CDM.format(options="delta.fixed = held"),
    }
    return Workload("EM, fixed items", "GDINA by EM with fixed items", case, call, peers, setup)


def _lasso(case: Case) -> Workload:
    start = cache(lambda: equal_steps(case, "LLM"))

    def call() -> float:
        return _loglik(case, start(), model="LCDM", method=cdmref.Lasso(_STRENGTH))

    options = f'linkfct = "logit", regular_type = "lasso", regular_lam = {_STRENGTH}'
    peers, name = {"CDM": _CDM.format(options=options)}, f"LCDM by the lasso of {_STRENGTH}"
    return Workload("Lasso", name, case, call, peers, lambda: r_start(case, start(), "LCDM"))


def _loglik(case: Case, start: cdmref.Parameters, **options: Any) -> float:
    options = {"method": "EM", "starts": start, "progress": False} | options
    return cdmref.fit(case.responses, case.q, **options).loglik

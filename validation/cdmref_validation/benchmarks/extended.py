"""Workloads that fit a user's item model, fixed items and the lasso, each from one start."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd

import cdmref
from cdmref.arrays import Floats, Integers
from cdmref_validation.benchmarks.cases import Case, simulated
from cdmref_validation.benchmarks.fitting import (
    cdm_call,
    equal_steps,
    fit_case,
    gdina_call,
    r_start,
)
from cdmref_validation.benchmarks.workload import Workload, r_list

_STRENGTH = 0.002
_HELD_SHARE = 0.4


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
        two_way = cdmref.ItemModel("two-way", _two_way, "logit")
        return fit_case(case, model=two_way, method="EM", starts=start()).loglik

    # GDINA's manual gives this solver for a user's design. It must be finer than the stopping rule.
    options = """model = "UDF", design.matrix = designs, linkfunc = "logit", solver = "slsqp",
      nloptr.args = list(xtol_rel = 1e-10)"""
    peers = {"GDINA": gdina_call(options)}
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
        return fit_case(case, fixed=held(), method="EM", starts=start()).loglik

    peers = {
        "GDINA": gdina_call('model = "GDINA"', updates="ifelse(is_held, 0, 70000)"),
        "CDM": cdm_call("delta.fixed = held"),
    }
    return Workload("EM, fixed items", "GDINA by EM with fixed items", case, call, peers, setup)


def _lasso(case: Case) -> Workload:
    start = cache(lambda: equal_steps(case, "LLM"))

    def call() -> float:
        return fit_case(case, model="LCDM", method=cdmref.Lasso(_STRENGTH), starts=start()).loglik

    options = f'linkfct = "logit", regular_type = "lasso", regular_lam = {_STRENGTH}'
    peers, name = {"CDM": cdm_call(options)}, f"LCDM by the lasso of {_STRENGTH}"
    return Workload("Lasso", name, case, call, peers, lambda: r_start(case, start(), "LCDM"))

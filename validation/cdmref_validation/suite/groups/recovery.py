"""Parameter recovery as the sample grows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

import cdmref
import cdmref_oracle as oracle
from cdmref.model.parameters import Parameters
from cdmref_validation.checks import Check, Measurement
from cdmref_validation.suite.group import Captioned, Cases, Exhibit, Group, Trial
from cdmref_validation.suite.protocol import Request, answer
from cdmref_validation.suite.scenarios import MODELS, Q_MATRICES, methods_for

_SIZES = (1_000, 8_000, 64_000)
_Q = Q_MATRICES[10]


@dataclass(frozen=True)
class Recovery:
    """Root mean squared errors by sample size, and the divergence at the largest."""

    errors: list[float]
    chi_square: float
    df: int


def _point(model: str, rates: tuple[float, float], rng: np.random.Generator) -> Parameters:
    """Equal effects keep every order constraint far from binding."""
    return cdmref.simulate(_Q, 1, model, rates, rates, seed=rng, effects="equal").parameters


def _every_pattern(model: str, truth: Parameters) -> oracle.Problem:
    """All response patterns, weighted by their true probabilities."""
    patterns = pd.DataFrame(product((0, 1), repeat=len(_Q)), columns=_Q.index)
    problem = oracle.Problem(patterns, _Q, model)
    table = problem.design.read_patterns(truth.item_probabilities)[problem.design.pattern_of[0]]
    conditional = np.exp(problem.right @ np.log(table) + problem.wrong @ np.log1p(-table))
    chances = conditional @ problem.design.read_classes(truth.class_proportions)[0]
    return replace(problem, weights=chances)


def _cases(trial: Trial) -> Cases[Recovery]:
    model, rng = trial.condition["model"], np.random.default_rng(trial.seed)
    truth, start = _point(model, (0.05, 0.15), rng), _point(model, (0.2, 0.35), rng)
    population = _every_pattern(model, truth)
    replications = range(trial.condition["replications"])

    @cache
    def responses(n: int, replication: int) -> pd.DataFrame:
        stream = np.random.default_rng([trial.seed, n, replication])
        return cdmref.simulate(_Q, n, model, seed=stream, parameters=truth).responses

    def estimate(method: str, n: int, replication: int) -> tuple[pd.Series, pd.Series]:
        request = Request(responses(n, replication), _Q, model, method, start=start)
        return answer(trial.estimator, request, population).point

    def recover(method: str) -> Recovery:
        points = [[estimate(method, n, each) for each in replications] for n in _SIZES]
        true = truth.item_probabilities, truth.class_proportions
        flat = np.append(*population.design.read_estimates(*true))
        errors = np.array([[np.concatenate(point) - flat for point in row] for row in points])
        best = oracle.log_likelihood(population, *true)
        divergence = sum(best - oracle.log_likelihood(population, *point) for point in points[-1])
        effects = sum(block.matrix.shape[1] for block in population.design.blocks)
        return Recovery(
            np.sqrt((errors**2).mean(axis=(1, 2))).tolist(),
            2 * _SIZES[-1] * divergence,
            len(replications) * (effects + len(population.profiles) - 1),
        )

    return {method: partial(recover, method) for method in methods_for(model)}


def _shrinkage(recovery: Recovery) -> Measurement:
    errors = ", ".join(f"{error:.4f}" for error in recovery.errors)
    return Measurement(recovery.errors[-1] / recovery.errors[0], f"errors {errors}")


def _efficiency(recovery: Recovery) -> Measurement:
    score = special.ndtri(special.chdtrc(recovery.df, max(recovery.chi_square, 0.0)))
    return Measurement(abs(float(score)), f"{recovery.chi_square:.0f} on {recovery.df} df")


def _show(records: pd.DataFrame) -> Iterator[Captioned]:
    errors = pd.DataFrame(records["record"].tolist(), records["case"], [f"{n:,}" for n in _SIZES])
    table = errors.groupby("case", sort=False).mean().map("{:.4f}".format)
    caption = "Root mean squared error of all probabilities, averaged over the item models."
    yield caption, table.rename_axis(index=None, columns="N")


GROUP = Group(
    "recovery",
    "Recovery as N grows",
    "Ten items on three attributes, with known truth, answered by 1,000, 8,000 and 64,000 people.",
    (
        Check(
            "root-N rate",
            "Errors shrink as one over the root of N: the root mean squared error at N = 64,000 "
            "over that at N = 1,000.",
            0.25,
            "Theory gives 0.125. The squared ratio to that is about F on 60 or more degrees of "
            "freedom each, so chance does not double it, while a bias stops it from falling.",
            _shrinkage,
            false_alarm=1e-6,
        ),
        Check(
            "efficiency",
            "The errors at N = 64,000 have the size that the Fisher information allows: 2N times "
            "the exact divergence of the fitted from the true distribution, as the absolute normal "
            "score of a chi-square.",
            4.5,
            "For any efficient estimator that quantity is asymptotically chi-square on the number "
            "of parameters.",
            _efficiency,
            false_alarm=7e-6,
        ),
    ),
    {
        level: [{"replications": replications, "model": model} for model in MODELS]
        for level, replications in (("quick", 4), ("full", 30))
    },
    _cases,
    takes_estimator=True,
    exhibit=Exhibit(lambda recovery: recovery.errors, _show),
)

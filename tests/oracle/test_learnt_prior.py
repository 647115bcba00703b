"""The oracle's statements of the learnt prior agree with each other, and with the formulas."""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest

import cdmref_oracle as oracle
from cdmref.model import bayes
from cdmref_oracle.learnt_prior import divide
from cdmref_validation.chains import Chains
from cdmref_validation.monte_carlo import no_drift
from cdmref_validation.suite.scenarios import q_matrix

Q = q_matrix("1000 0100 0011 1110 1111 1101 0110")
MODELS = ["GDINA", "LLM", "GDINA", "GDINA", "LCDM", "RRUM", "DINO"]
LEARNT = oracle.LearntPrior()


def unanswered(q=Q, models=MODELS, **options):
    """But for one answer, which a problem must have, to an item that tells nothing."""
    q = pd.concat([q, q.iloc[:1].set_axis(["coin"])])
    blank = pd.DataFrame(np.nan, range(2), q.index).assign(coin=1)
    models = models if isinstance(models, str) else [*models, "GDINA"]
    patterns = ["".join(bits) for bits in product("01", repeat=q.loc["coin"].sum())]
    coin = pd.Series({("coin", pattern): 0.5 for pattern in patterns})
    options["fixed"] = pd.concat([coin, options.get("fixed")])
    shapes = oracle.modal_prior(q, models, options.get("hierarchy", ()))
    return oracle.Problem(blank, q, models, shapes=shapes, monotone=True, **options)


def test_the_constants_are_those_of_the_samplers_statement():
    """If this fails, change ``LearntPrior`` to what ``bayes.py`` now says."""
    stated = oracle.LearntPrior(
        *map(tuple, bayes.ENDS),
        tuple(each.name for each in bayes.AVERAGED),
        bayes.MODEL_SHAPE,
        bayes.MAIN_EFFECT,
        bayes.ASSOCIATION,
        bayes.CENTRE_DEGREES,
        bayes.PEOPLE_PER_PROFILE,
        bayes.LOG_SIZE_SD,
        bayes.STRUCTURE_PEOPLE,
        *map(tuple, bayes.FACTORS),
    )
    assert stated == LEARNT


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hierarchy": [("A1", "A2")], "groups": [0, 1], "free_items": ["I4"]},
        {"structure": "independent", "fixed": pd.Series({("I3", "00"): 0.1})},
    ],
)
def test_without_answers_the_sweep_keeps_draws_of_the_prior(options):
    """The draws come from random variables, and the sweep from densities."""
    problem = unanswered(**options)
    before = oracle.draw_states(problem, 1500, 0, LEARNT)
    after = oracle.Sweep(problem, LEARNT, 1)(before)
    first, second = map(Chains(problem, LEARNT, before, 1).quantities, (before, after))
    assert (first != second).mean().min() > 0.05
    assert no_drift(first, second).value > 1e-4
    assert max(oracle.infeasibility(problem, after, LEARNT).values()) < 1e-5


def test_on_two_attributes_the_fractions_are_uniform():
    problem, prior = unanswered(q_matrix("11"), "GDINA"), oracle.LearntPrior(models=("GDINA",))
    low, first, second, high = oracle.draw_states(problem, 20_000, 0, prior).probabilities.T[:4]
    fractions = (np.array([first, second]) - low) / (high - low)
    assert np.cov(fractions) == pytest.approx(np.eye(2) / 12, abs=0.004)


def test_each_block_gets_its_prior():
    models = ["NIDA", "DINA", "GDINA", "LCDM2", "LCDM", "ACDM", "GDINA"]
    problem = unanswered(models=models, fixed=pd.Series({("I7", "00"): 0.1}))
    division = divide(problem.design, LEARNT)
    sizes = {each.item.name: len(each.shapes) for each in division.learnt}
    assert sizes == {"I2": 1, "I3": 6, "I5": 6, "I6": 1}
    assert [block.name for block in division.beta] == ["NIDA", "I7"]
    with pytest.raises(ValueError, match="no learnt prior for the design of 'I4'"):
        oracle.draw_states(problem, learnt=LEARNT)


def test_too_many_combinations_are_refused():
    with pytest.raises(ValueError, match=r"6\^7 combinations"):
        oracle.build_learnt_model(unanswered(q_matrix("11 " * 7), "GDINA"), LEARNT)


def test_monotone_enumeration_is_the_prior_weighted_by_the_likelihood():
    q = q_matrix("10 01 11")
    responses = pd.DataFrame([[1, 0, 0], [1, 1, 0], [0, np.nan, 1]], columns=q.index)
    problem = oracle.Problem(
        responses, q, "DINA", None, oracle.modal_prior(q, "DINA"), monotone=True
    )
    exact, drawn = oracle.enumerate_posterior(problem), oracle.draw_states(problem, 100_000)
    weights = np.exp(Chains(problem, None, drawn, 1).log_likelihoods(drawn))
    means = np.average(drawn.probabilities, 0, weights)[problem.design.latent_group_of_pattern]
    assert exact.item_probabilities.to_numpy() == pytest.approx(means, abs=0.005)
    assert exact.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.015)
    with pytest.raises(ValueError, match="two probabilities"):
        oracle.enumerate_posterior(replace(problem, models="GDINA"))


@pytest.mark.parametrize("name", ["loglinear", "higher-order"])
def test_a_structure_in_numpy_is_that_in_pytensor(name):
    structure = oracle.Structure(unanswered(hierarchy=[("A1", "A2")]), name)
    values = np.random.default_rng(0).normal(0, 2, (5, len(structure.labels)))
    assert structure.implied_at_once(values) == pytest.approx(structure.implied(values))

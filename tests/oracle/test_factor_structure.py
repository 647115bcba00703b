"""The oracle's statements of the factor structure and of the posterior over Q agree."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax

import cdmref_oracle as oracle
from cdmref.model import q_prior
from cdmref_oracle import factors
from cdmref_oracle import q_prior as restated
from cdmref_oracle.q_enumeration import EveryQ
from cdmref_oracle.structures import structure_of
from cdmref_validation.chains import Chains
from cdmref_validation.monte_carlo import no_drift
from cdmref_validation.suite.scenarios import q_matrix

Q = q_matrix("1000 0100 0010 0001 1100 0111")
DIAMOND = [("A1", "A2"), ("A1", "A3"), ("A2", "A4"), ("A3", "A4")]
LEARNT = oracle.LearntPrior()
NAN = np.nan


def problem_with(count, n=6, **options):
    responses = pd.DataFrame(
        np.random.default_rng(0).integers(2, size=(n, len(Q))), columns=Q.index
    )
    shapes = oracle.modal_prior(Q, "GDINA", options.get("hierarchy", ()))
    options |= {"shapes": shapes, "monotone": True, "structure": oracle.Factors(count)}
    return oracle.Problem(responses.mask(np.eye(n, len(Q), dtype=bool)), Q, **options)


@pytest.mark.parametrize(("count", "hierarchy"), [(0, []), (2, DIAMOND), (3, []), (4, DIAMOND[:1])])
def test_the_quadrature_gives_the_shares_of_simulated_people(count, hierarchy):
    design, rng = problem_with(count, hierarchy=hierarchy).design, np.random.default_rng(0)
    row = rng.normal(0.5, 1, (1 + count, 4))
    passed = rng.random((200_000, 4)) < expit(row[0] + rng.normal(size=(200_000, count)) @ row[1:])
    for first, then in hierarchy:
        passed[:, int(then[1]) - 1] &= passed[:, int(first[1]) - 1]
    shares = np.bincount(passed @ [8, 4, 2, 1])[design.mastery @ [8, 4, 2, 1]] / len(passed)
    assert factors.proportions(design, row[None])[0] == pytest.approx(shares, abs=0.006)
    assert factors.prevalence(design, row[None])[0] == pytest.approx(passed.mean(0), abs=0.006)


def test_the_graph_is_the_same_and_one_ability_is_the_higher_order_structure():
    structure = structure_of(problem_with(2, hierarchy=DIAMOND))
    values = np.random.default_rng(0).normal(0, 2, (3, 12))
    assert structure.implied(values) == pytest.approx(structure.implied_at_once(values))
    problem = problem_with(1)
    listed = oracle.Structure(problem, "higher-order").implied_at_once(values[:, :8])
    assert factors.proportions(problem.design, values[:, :8]) == pytest.approx(listed, abs=1e-8)


def test_peoples_chains_reach_their_exact_posteriors():
    problem = problem_with(2, hierarchy=DIAMOND, groups=[0, 1] * 3, free_items=["I5"])
    truth, rows = oracle.draw_states(problem, 1, 0, LEARNT), np.arange(6)
    people = oracle.People(problem, rows, truth.take(np.zeros(1000, int)))
    assert people.settle()
    exact = Chains(problem, LEARNT, truth, 1).mastery(truth, rows)[0]
    errors = np.sqrt(exact * (1 - exact) / 1000)  # of drawn profiles; their chances vary less
    assert (abs(people.sweep().mean(axis=0) - exact) < 5 * errors + 0.001).all()


@pytest.mark.parametrize("learnt", [LEARNT, None])
def test_the_sweep_keeps_draws_of_the_prior_where_answers_tell_nothing(learnt):
    coin = pd.Series({("I1", "0"): 0.5, ("I1", "1"): 0.5})
    problem = problem_with(2, hierarchy=DIAMOND[:2], fixed=coin)
    problem = replace(problem, responses=(problem.responses * NAN).assign(I1=1))
    before = after = oracle.draw_states(problem, 1000, 0, learnt)
    sweep = oracle.FactorSweep(problem, learnt, 1)
    assert sweep.settle(before)
    for _ in range(3):
        after = sweep(after)
    first, second = (pd.DataFrame(np.arctan(each.structure[:, 0])) for each in (before, after))
    assert (first != second).mean().min() > 0.9
    assert no_drift(first.rename(columns=str), second.rename(columns=str)).value > 1e-4


def test_the_prior_of_q_has_the_samplers_constants():
    """If this fails, change the oracle's ``q_prior.py`` to what cdmref's now says."""
    assert np.array_equal(restated.ERRORS, q_prior.ERRORS)
    assert np.array_equal(restated.SIZES, q_prior.SIZES)
    for q in np.eye(9, dtype=bool), np.tri(6, 9, dtype=bool):
        assert oracle.QPrior.around(q).most == q_prior.QPrior.around(q).most


@pytest.mark.parametrize(
    "prior",
    [
        oracle.QPrior.around([[1, 0, 0], [1, 1, 0]]),
        oracle.QPrior.sparse([[1, NAN, NAN], [0, 1, 0], [NAN, NAN, 0]]),
    ],
)
def test_the_draws_of_q_follow_its_density(prior):
    rng = np.random.default_rng(0)
    test = EveryQ(pd.DataFrame([[1] * len(prior.centre)]), prior, oracle.Factors(0), rng)
    drawn = np.array([prior.draw(rng) for _ in range(2000)])
    shares = (drawn[:, None] == test.matrices).all(axis=(2, 3)).mean(axis=0)
    assert shares.sum() == pytest.approx(1)
    assert shares == pytest.approx(softmax(test.log_prior), abs=0.045)


def test_the_posterior_over_q_is_the_prior_times_the_mean_likelihood():
    """The means are over the oracle's other statement of the prior, one Q-matrix at a time."""
    responses = pd.DataFrame([[1, 0, 0], [1, 0, NAN], [0, 1, 1]] * 3 + [[0, 0, 0], [1, 1, 1]])
    prior = oracle.QPrior.sparse([[1, 0], [0, 1], [NAN, NAN]])
    found, evidence = oracle.enumerate_q(responses, prior, oracle.Factors(0), 15_000), []
    for q in found.matrices:
        problem = oracle.Problem(responses, pd.DataFrame(1 * q), structure=oracle.Factors(0))
        drawn = oracle.draw_states(problem, 30_000, 0, LEARNT)
        evidence.append(np.exp(Chains(problem, LEARNT, drawn, 1).log_likelihoods(drawn)).mean())
    expected = softmax(found.log_prior + np.log(evidence))
    assert abs(expected - softmax(found.log_prior)).max() > 0.2
    assert found.probabilities == pytest.approx(expected, abs=0.06)

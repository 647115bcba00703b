"""The E-step and the M-steps against independent calculations."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import cdmref as cdm
import cdmref_oracle as oracle

TEXTBOOK = cdm.Algorithm(accelerate=False, orient=False)


def one_update(responses, q, start, **options):
    with pytest.warns(cdm.FitWarning, match="did not converge within max_iter=1"):
        fit = cdm.fit(responses, q, starts=start, max_iter=1, algorithm=TEXTBOOK, **options)
    assert not fit.converged
    assert fit.n_iter == 1
    return fit


def test_one_update_is_the_textbook_one(responses, q, log_joint):
    start = cdm.simulate(q, 1, distribution="higher-order", seed=3).parameters
    weights = np.random.default_rng(0).uniform(0.5, 3, len(responses))
    fit = one_update(responses, q, start, method="EM", sampling_weights=weights)
    joint = log_joint(start, responses, q)
    posterior = pd.DataFrame(
        special.softmax(joint, axis=1) * weights[:, None], columns=joint.columns
    )
    np.testing.assert_allclose(fit.class_proportions, posterior.sum() / weights.sum(), rtol=1e-12)
    members = posterior[["100", "110"]].sum(axis=1)
    rate = members @ responses["i10"] / members.sum()
    assert fit.item_probabilities["i10", "10"] == pytest.approx(rate, rel=1e-12)


@pytest.mark.filterwarnings("ignore:Mastering")
@pytest.mark.parametrize("model", ["GDINA", "ACDM", "LLM", "RRUM"])
@pytest.mark.parametrize(("n_attributes", "n_edges"), [(3, 12), (5, 80), (8, 1024)])
def test_monotone_step_is_exact_with_many_attributes(model, n_attributes, n_edges):
    q = np.vstack([np.eye(n_attributes), np.eye(n_attributes), np.ones((2, n_attributes))])
    data = cdm.simulate(q, 400, model, 0.1, 0.1, seed=n_attributes)
    chance = 0.5 + 0.3 * (data.profiles["A1"] - data.profiles["A2"])  # A2 harms the last item
    perverse = np.random.default_rng(0).binomial(1, chance)
    responses = data.responses.assign(**{data.q.index[-1]: perverse})
    fit = one_update(responses, data.q, data.parameters, model=model, method="EMM")
    free = one_update(responses, data.q, data.parameters, model=model, method="EM")
    assert not free.diagnostics.monotonicity_violations.empty

    p = fit.item_probabilities[data.q.index[-1]]
    edges = [
        (low, low[:k] + "1" + low[k + 1 :])
        for low in p.index
        for k in range(n_attributes)
        if low[k] == "0"
    ]
    assert len(edges) == n_edges
    assert all(p[low] <= p[high] + 1e-14 for low, high in edges)

    problem = oracle.Problem(responses, data.q, model, monotone=True)
    counts = oracle.e_step(
        problem, data.parameters.item_probabilities, data.parameters.class_proportions
    )
    exact = oracle.m_step(problem, counts)
    assert exact.accurate
    assert (exact.item_probabilities - fit.item_probabilities)[
        exact.weight_shares > 1e-4
    ].abs().max() < 1e-5


def test_a_start_on_the_boundary_leaves_it(responses, q, distance):
    best = cdm.fit(responses, q, method="EM")
    items, classes = best.item_probabilities, best.class_proportions
    items["i9", "10"], items["i0", "1"], classes["010"] = 0.0, 1.0, 0.0
    start = cdm.Parameters(items, classes / classes.sum())
    for algorithm in (cdm.Algorithm(), cdm.Algorithm(accelerate=False)):
        assert (
            distance(cdm.fit(responses, q, method="EM", starts=start, algorithm=algorithm), best)
            < 1e-5
        )


def test_two_thousand_items_do_not_underflow(log_joint):
    data = cdm.simulate(
        np.tile([[1, 0], [0, 1], [1, 1], [1, 0]], (500, 1)), 120, guess=0.35, slip=0.35
    )
    fit = cdm.fit(data.responses, data.q, method="BM", starts=1)
    by_person = special.logsumexp(log_joint(fit.parameters, data.responses, data.q), axis=1)
    assert by_person.max() < np.log(np.finfo(float).tiny)
    assert fit.loglik == pytest.approx(by_person.sum(), rel=1e-12)
    assert fit.classify().equals(data.profiles)


@pytest.mark.parametrize(("n", "starts"), [(50, None), (60_000, 1)])
def test_threads_do_not_change_the_result(n, starts, peer_data, monkeypatch, log_joint):
    data = cdm.simulate(peer_data("simulated_n50")[1], n)
    fits = []
    for threads in ("1", "3"):
        monkeypatch.setenv("CDMREF_THREADS", threads)
        fits.append(cdm.fit(data.responses, data.q, method="BMM", starts=starts))
    assert fits[0].to_json() == fits[1].to_json()
    joint = log_joint(fits[0].parameters, data.responses, data.q)
    assert fits[0].loglik == pytest.approx(special.logsumexp(joint, axis=1).sum(), rel=1e-12)


@pytest.mark.parametrize("criterion", ["items", "objective"])
def test_published_stopping_rules_stop_at_the_first_small_change(criterion, responses, q):
    options = {"method": "EM", "starts": 1, "algorithm": cdm.Algorithm(False, criterion=criterion)}
    fit = cdm.fit(responses, q, tol=1e-3, **options)
    with pytest.warns(cdm.FitWarning):
        last, earlier = (
            cdm.fit(responses, q, max_iter=fit.n_iter - back, **options) for back in (1, 2)
        )

    def change(new, old):
        if criterion == "objective":
            return new.objective - old.objective
        return (new.item_probabilities - old.item_probabilities).abs().max()

    assert change(fit, last) < 1e-3 <= change(last, earlier)

"""What holds for every method and item model."""

import pickle
import random
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import cdmref as cdm

MIXED = (["GDINA", "LCDM", "DINA", "DINO", "ACDM", "LLM", "RRUM"] * 2)[1:]
MODAL = product(["GDINA", "DINA", "DINO", "ACDM", "LLM", "RRUM", MIXED], ["EM", "EMM", "BM", "BMM"])
ESTIMATORS = [*MODAL, *product(["GDINA", "DINA", "DINO"], ["VB"])]


@pytest.fixture(
    params=ESTIMATORS, ids=lambda pair: f"{pair[0] if pair[0] != MIXED else 'mixed'}-{pair[1]}"
)
def options(request):
    return dict(zip(("model", "method"), request.param, strict=True))


def test_loglik_and_mastery_follow_from_the_estimates(options, responses, q, log_joint):
    responses = responses.mask(np.random.default_rng(0).random(responses.shape) < 0.2)
    fit = cdm.fit(responses, q, **options)
    joint = log_joint(fit.parameters, responses, q)
    assert fit.loglik == pytest.approx(special.logsumexp(joint, axis=1).sum(), rel=1e-12)
    states = np.array([list(map(int, profile)) for profile in joint.columns])
    np.testing.assert_allclose(fit.mastery(), special.softmax(joint, axis=1) @ states, atol=1e-12)


def test_objective_never_falls_and_acceleration_keeps_the_optimum(options, responses, q, distance):
    fast = cdm.fit(responses, q, starts=1, **options)
    plain = cdm.fit(responses, q, starts=1, algorithm=cdm.Algorithm(accelerate=False), **options)
    for fit in (fast, plain):
        assert fit.converged
        assert fit.trace.diff().min() > -1e-12 * abs(fit.objective)
    assert distance(fast, plain) < 1e-5
    assert fast.n_iter < plain.n_iter


def test_frequencies_are_repeated_rows(options, responses, q):
    distinct = responses.value_counts().reset_index()
    assert len(distinct) < len(responses)
    whole, counted = (
        cdm.fit(responses, q, **options),
        cdm.fit(distinct, q, frequencies="count", **options),
    )
    assert counted.parameters == whole.parameters
    assert (counted.n, counted.aic, counted.bic) == (whole.n, whole.aic, whole.bic)


def test_order_of_people_items_and_attributes_is_immaterial(options, responses, q):
    fit = cdm.fit(responses, q, **options)
    shuffled = responses.sample(frac=1, random_state=0).iloc[:, ::-1]
    other = cdm.fit(shuffled, q.iloc[::-1, ::-1], model=fit.models, method=fit.method)
    assert other.objective == pytest.approx(fit.objective, abs=1e-7)
    pd.testing.assert_frame_equal(other.mastery(), fit.mastery(), check_like=True, atol=1e-5)


@pytest.mark.parametrize("hierarchy", [None, [("a", "b")]])
def test_a_reversed_start_ends_with_mastery_higher(options, hierarchy, responses, q, distance):
    def from_rates(rate):
        start = cdm.simulate(
            q, 1, options["model"], rate, rate, effects="equal", hierarchy=hierarchy
        )
        return cdm.fit(responses, q, starts=start.parameters, hierarchy=hierarchy, **options)

    fit = from_rates(0.8)
    assert distance(fit, from_rates(0.2)) < 1e-5
    assert (fit.item_probabilities.xs("1", level=1) > fit.item_probabilities.xs("0", level=1)).all()


def test_a_classroom_gives_finite_feasible_estimates(options, peer_data):
    responses, q, _ = peer_data("simulated_n50")
    model = options["model"] if isinstance(options["model"], str) else (MIXED * 3)[:30]
    fit = cdm.fit(responses, q, model=model, method=options["method"], starts=3)
    assert fit.converged
    assert fit.item_probabilities.between(0, 1, inclusive="neither").all()
    assert np.isfinite(fit.item_effects()).all()
    assert fit.class_proportions.sum() == pytest.approx(1)
    if fit.method in ("EMM", "BMM"):
        assert fit.diagnostics.monotonicity_violations.empty


def test_one_attribute(options, responses):
    fit = cdm.fit(responses, np.ones((13, 1)), **options)
    same = cdm.fit(responses, np.ones((13, 1)), method=options["method"])
    assert fit.objective == pytest.approx(same.objective)
    assert fit.n_parameters == 27
    assert list(fit.class_proportions.index) == ["0", "1"]
    assert "1 attribute" in fit.summary()


def test_saving_and_pickling_lose_nothing(options, responses, q, tmp_path):
    fit = cdm.fit(responses, q, **options)
    fit.save(tmp_path / "fit.json")
    for copy in (cdm.load(tmp_path / "fit.json", responses), pickle.loads(pickle.dumps(fit))):
        assert copy.to_json() == fit.to_json()
        assert copy.summary() == fit.summary()
        assert copy.classify().equals(fit.classify())


@pytest.mark.parametrize("model", ["GDINA", "DINA", "LLM"])
def test_log_posterior_adds_each_prior_density_once(model, responses, q):
    fit = cdm.fit(responses, q, model=model, method="BM", prior=cdm.Prior(classes=2))
    expected = fit.loglik + stats.dirichlet.logpdf(fit.class_proportions, [2] * 8)
    for (_, pattern), p in fit.item_probabilities.items():
        if "1" not in pattern or "0" not in pattern:
            expected += stats.beta.logpdf(p, *((2.5, 1.5) if "1" in pattern else (1.5, 2.5)))
        elif model != "DINA":
            expected += stats.beta.logpdf(p, 2, 2)
    assert fit.objective == pytest.approx(expected, rel=1e-12)


def test_nothing_outside_is_touched(responses, q, capsys):
    values, weights = responses.to_numpy(float), np.linspace(1, 2, len(responses))
    before = values.copy(), weights.copy(), pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002
    fit = cdm.fit(values, q, sampling_weights=weights)
    fit.summary(), fit.classify(), cdm.simulate(q, 10, distribution="mvnormal")
    assert np.array_equal(values, before[0])
    assert np.array_equal(weights, before[1])
    assert weights.flags.writeable
    assert pickle.dumps((random.getstate(), np.random.get_state())) == before[2]  # noqa: NPY002
    assert capsys.readouterr() == ("", "")


def test_a_fit_is_read_only(responses, q):
    fit = cdm.fit(responses, q)
    before = fit.to_json()
    for table in (fit.item_probabilities, fit.class_proportions, fit.trace, fit.q, fit.models):
        table.iloc[0] = table.iloc[1]
    with pytest.raises(AttributeError):
        fit.loglik = 0
    assert fit.to_json() == before

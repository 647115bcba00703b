"""The sampler's parts. The validation suite holds the whole to PyMC."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import cdmref as cdm
from cdmref._engine.compiling import kernel
from cdmref._engine.sampler import variates
from cdmref._engine.sampler.special import log_gamma_and_slope, log_rising
from cdmref.estimation import rounds
from cdmref.estimation.chains import Chain, target_of
from cdmref.estimation.convergence import r_hat_and_size
from cdmref.estimation.solution import Start
from cdmref.model.bayes import AVERAGED
from cdmref.model.item_models import item_model
from cdmref.parallel import Threads

QUICK = cdm.Gibbs(2, 20, 1.5)
UNLIKELY = 1e-5  # a p-value


@kernel
def fill(stream, kind, parameter, values):
    for index in range(len(values)):
        if kind == 0:
            values[index] = variates.uniform(stream)
        elif kind == 1:
            values[index] = variates.normal(stream)
        elif kind == 2:
            values[index] = variates.gamma(stream, parameter)
        else:
            values[index] = variates.binomial(stream, int(parameter), 0.3)


def drawn(kind, parameter=0.0, count=50_000):
    values = np.empty(count)
    fill(variates.new_stream(np.random.SeedSequence(1)), kind, float(parameter), values)
    return values


def test_the_uniform_numbers_are_numpys():
    theirs = np.random.Generator(np.random.SFC64(np.random.SeedSequence(1))).random(100)
    assert drawn(0, count=100) == pytest.approx(theirs, abs=2**-52)


def test_the_other_variates_have_their_distributions():
    assert stats.kstest(drawn(1), "norm").pvalue > UNLIKELY
    for shape in (0.05, 0.9, 1, 3.7, 500):
        assert stats.kstest(drawn(2, shape), stats.gamma(shape).cdf).pvalue > UNLIKELY
    for trials in (5, 17, 1000, 10**6):
        counts, law = drawn(3, trials), stats.binom(trials, 0.3)
        smoothed = law.cdf(counts) - law.pmf(counts) * np.random.default_rng(0).random(len(counts))
        assert stats.kstest(smoothed, "uniform").pvalue > UNLIKELY


@kernel
def gamma_functions(shape, count):
    return log_rising(shape, count), log_gamma_and_slope(shape)


@pytest.mark.parametrize("shape", [1e-30, 0.01, 1.0, 9.5, 10.0, 3e4])
@pytest.mark.parametrize("count", [0.0, 0.4, 1.0, 7.0, 10.5, 11.0, 2e5])
def test_the_log_gamma_functions_are_scipys(shape, count):
    rising, (value, slope) = gamma_functions(shape, count)
    expected = special.gammaln(shape + count) - special.gammaln(shape)
    assert rising == pytest.approx(expected, rel=1e-12, abs=1e-9)
    assert value + np.log(2 * np.pi) / 2 == pytest.approx(special.gammaln(shape), abs=1e-9)
    assert slope == pytest.approx(special.digamma(shape), rel=1e-6, abs=1e-6)


@pytest.mark.parametrize("length", [40, 301])
def test_r_hat_and_the_effective_size_are_arvizs(length):
    rng = np.random.default_rng(0)
    draws = rng.standard_normal((4, length, 6))
    for step in range(1, length):
        draws[:, step] += np.array([0, 0.5, 0.9, -0.5, 0.3, 0.3]) * draws[:, step - 1]
    draws[0, :, 1] *= 2  # only the folded draws show this
    draws[1, :, 4] += 1
    draws[..., 5] = draws[..., 5].round()
    draws = np.dstack([draws, np.ones((4, length))]).astype(np.float32)
    with Threads() as threads:
        r_hats, sizes = r_hat_and_size(draws, threads)
    moving = np.moveaxis(draws[..., :-1], 2, 0).astype(float)
    assert r_hats[:-1] == pytest.approx([float(az.rhat(each)) for each in moving], abs=1e-6)
    assert sizes[:-1] == pytest.approx([float(az.ess(each)) for each in moving], rel=1e-6)
    assert np.isnan([r_hats[-1], sizes[-1]]).all()


def means_and_errors(draws):
    values = np.moveaxis(np.asarray(draws, float).reshape(*draws.shape[:2], -1), 2, 0)
    return values.mean(axis=(1, 2)), np.array([az.mcse(each) for each in values])


@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
@pytest.mark.parametrize(
    ("hierarchy", "models"),
    [
        (None, AVERAGED),
        ([("A1", "A2"), ("A3", "A4")], AVERAGED),
        (None, tuple(map(item_model, ["DINO", "LCDM2", "GDINA"]))),
    ],
)
def test_without_answers_all_item_models_are_equally_probable(hierarchy, models):
    """That needs every model's density to integrate to one, and every jump to be reversible."""
    q = np.vstack([np.eye(4, dtype=int), np.tri(4, dtype=int)[1:]])
    responses = cdm.simulate(q, 20).responses.astype(float)
    responses.iloc[:, 4:] = np.nan
    method = cdm.Gibbs(2, 8000, averaged=models)
    chosen = cdm.fit(responses, q, hierarchy=hierarchy, method=method).posterior.models
    means, errors = means_and_errors(chosen[..., None] == np.arange(len(models)))
    assert errors.max() < 0.015
    assert (abs(means - 1 / len(models)) < 5 * errors).all()


GROUPS = {"groups": np.arange(600) % 2, "free_items": ["i9"]}
MARGINAL = [
    {},
    {"model": "LLM", "structure": "higher-order", **GROUPS},
    {"model": "RRUM", "hierarchy": [("a", "b")], **GROUPS},
    {"prior": cdm.Prior(none=(2, 9), classes=0.5)},
    {"model": "ACDM", "prior": cdm.Prior(classes=3), "structure": "loglinear"},
]


@pytest.mark.parametrize("options", MARGINAL)
def test_the_marginal_move_keeps_the_posterior(responses, q, options, monkeypatch):
    """Chains that make it at every sweep agree with chains that never do."""
    found, used = [], []
    use_metric = Chain.use_metric
    monkeypatch.setattr(Chain, "use_metric", lambda *given: used.append(use_metric(*given)))
    monkeypatch.setattr("cdmref.estimation.chains._SWEEPS_PER_MARGINAL", 1)
    for slow in (np.inf, 0):
        assert not used
        monkeypatch.setattr(rounds, "_SLOW_SWEEPS", slow)
        posterior = cdm.fit(responses, q, method=cdm.Gibbs(2, 1200), **options).posterior
        shares = posterior.proportions.reshape(*posterior.loglik.shape, -1)
        draws = np.dstack([posterior.right, shares, posterior.loglik])
        found.append(means_and_errors(np.dstack([draws, abs(draws - np.median(draws, (0, 1)))])))
    (first, first_errors), (second, second_errors) = found
    assert used
    assert (abs(first - second) < 5 * np.hypot(first_errors, second_errors)).all()


def test_a_chain_far_below_the_others_is_moved_to_the_best():
    q = pd.DataFrame(np.repeat(np.eye(2, dtype=int), 8, axis=0))
    data = cdm.simulate(q, 400, guess=0.02, slip=0.02)
    fit = cdm.fit(data.responses, q, method=QUICK)
    sampled = fit.estimator.method.sampled
    start = Start.at(fit.specification, fit.params)
    target = target_of(sampled, fit.data)
    chains = [Chain(sampled, target, 1, start, seed) for seed in np.random.SeedSequence(0).spawn(2)]
    for chain, sweeps in zip(chains, (5, 9), strict=True):
        chain.run(1, sweeps)
    with Threads() as threads:
        runner = rounds.Rounds(QUICK, chains, fit.coverage, threads, None)
        noise = np.random.default_rng(0).normal(0, 3, (2, 100))
        assert not runner._rescue_stragglers(noise + np.array([[0], [-5]]))
        assert runner._rescue_stragglers(noise + np.array([[0], [-50]]))
    for ours, theirs in zip(*(chain._state() for chain in chains), strict=True):
        assert np.array_equal(ours, theirs)
    assert chains[0].run(1, 1).loglik != chains[1].run(1, 1).loglik


def test_it_stops_at_the_goals_and_no_sooner(responses, q):
    fit = cdm.fit(responses[:80], q)
    draws = fit.draws.posterior.to_dataset()[["item_probabilities", "prevalence"]]
    r_hat, size = (each(draws).to_stacked_array("all", []) for each in (az.rhat, az.ess))
    assert fit.diagnostics.r_hat == pytest.approx(float(r_hat.max()), abs=1e-4)
    assert fit.diagnostics.effective_size == pytest.approx(float(size.min()), rel=1e-3)
    assert fit.converged
    assert fit.diagnostics.r_hat <= 1.01
    assert 400 <= fit.diagnostics.effective_size < 2000


@pytest.mark.parametrize("max_iter", [1, 10, 150, 330])
def test_it_keeps_to_its_limit_and_says_so(responses, q, max_iter):
    with pytest.warns(cdm.FitWarning, match="R-hat"):
        fit = cdm.fit(responses[:80], q, max_iter=max_iter)
    assert not fit.converged
    assert fit.n_iter <= max(max_iter, 5)  # R-hat needs four draws
    assert fit.diagnostics.effective_size == pytest.approx(
        fit.diagnostics.mixing["effective_size"].min()
    )


def test_it_gives_up_early_on_goals_far_out_of_reach(responses, q):
    with pytest.warns(cdm.FitWarning, match="R-hat"):
        fit = cdm.fit(responses[:80], q, method=cdm.Gibbs(2, 100_000), max_iter=4000)
    assert fit.n_iter < 2000


def test_a_test_too_long_for_products_is_sampled_in_logarithms():
    q = np.tile([[1, 0], [0, 1], [1, 1]], (400, 1))
    data = cdm.simulate(q, 40, "DINA", guess=0.3, slip=0.3)
    with warnings.catch_warnings(action="ignore", category=cdm.FitWarning):
        fit = cdm.fit(data.responses, q, model="DINA", method=QUICK, max_iter=300)
    assert fit.classify().equals(data.profiles)
    assert fit.objective == pytest.approx(fit.loglik, rel=0.03)
    assert fit.objective < -40 * 200 * np.log(10)


@pytest.mark.parametrize(
    "settings", [{"chains": 1}, {"chains": 2.5}, {"effective_size": 10**7}, {"r_hat": 1.0}]
)
def test_goals_without_meaning_are_refused(settings):
    with pytest.raises(cdm.InputError, match=next(iter(settings))):
        cdm.Gibbs(**settings)


def test_one_very_long_record_leaves_the_log_likelihood_finite():
    """It puts everyone's likelihood in logarithms, where their running product grows."""
    q = np.tile(np.eye(2, dtype=int), (450, 1))
    responses = cdm.simulate(q, 3000, guess=0.3, slip=0.3).responses.astype(float)
    responses.iloc[1:, 14:] = np.nan
    with warnings.catch_warnings(action="ignore", category=cdm.FitWarning):
        fit = cdm.fit(responses, q, method=QUICK, max_iter=40)
    assert fit.objective == pytest.approx(fit.loglik, rel=0.01)


def test_fixed_values_that_pin_a_probability_are_refused(responses, q):
    fixed = pd.Series({("i12", "100"): 0.8, ("i12", "111"): 0.8})
    with pytest.raises(cdm.InputError, match=r"'i12' can be monotone only if"):
        cdm.fit(responses, q, fixed=fixed)


def test_a_start_on_several_bounds_is_left(responses, q):
    """Starts of 0.2 to 0.8 are all tied by a fixed 0.85, and no one of them could move alone."""
    fit = cdm.fit(responses, q, fixed=pd.Series({("i12", "000"): 0.85}), method=QUICK)
    draws = fit.draws.posterior["item_probabilities"].sel(cell=["i12:100", "i12:110", "i12:111"])
    assert (draws.std("draw") > 1e-4).all()
    assert (draws.diff("cell") > 0).all()


def test_an_item_on_eight_attributes_moves_between_all_models():
    q = np.vstack([np.eye(8, dtype=int), np.ones(8, int)])
    responses = cdm.simulate(q, 10).responses.astype(float)
    responses.iloc[:, 8] = np.nan
    with warnings.catch_warnings(action="ignore", category=cdm.FitWarning):
        fit = cdm.fit(responses, q, method=cdm.Gibbs(2, 2000, 1.002), max_iter=6000)
    is_saturated = fit.posterior.models == len(AVERAGED) - 1
    assert (np.diff(is_saturated, axis=1).sum(axis=1) > 10).all()
    (mean,), (error,) = means_and_errors(is_saturated)
    assert abs(mean - 1 / 6) < 5 * error


def test_a_blank_row_changes_no_draw(responses, q):
    plain, padded = (
        cdm.fit(rows, q, method=QUICK)
        for rows in (responses[:60], responses[:60].reindex(range(61)))
    )
    assert np.array_equal(plain.posterior.right, padded.posterior.right)


@pytest.mark.parametrize("n", [5000, 50_000])
def test_every_chain_leaves_an_item_model_that_misfits(n):
    """All start additive. Were they all stuck there, R-hat could not tell."""
    q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [0, 1, 1], [1, 1, 1]] * 2)
    data = cdm.simulate(q, n, ["DINA"] * 12 + ["DINO"] * 3, guess=0.1, slip=0.15)
    with warnings.catch_warnings(action="ignore", category=cdm.FitWarning):
        fit = cdm.fit(data.responses, q, method=cdm.Gibbs(8, 20, 1.5), max_iter=250)
    errors = fit.posterior.right.mean(axis=1) - data.parameters.item_probabilities.to_numpy()
    assert abs(errors).max() < 0.1

"""Standard errors, selection, item tests and cross-validation of a fit with draws."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special

import cdmref
from cdmref.estimation import exporting, pointwise
from cdmref.inference import pooling, products
from cdmref.inference.refitting import maximum_likelihood, posterior_mode

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")

QUICK = cdmref.Gibbs(2, 50, 1.2)
KINDS = ["probabilities", "effects", "proportions", "prevalence"]
N = 300


def sampled(mixed, answers=None, **options):
    answers = mixed.responses[:N] if answers is None else answers
    return cdmref.fit(answers, mixed.q, **{"method": QUICK, **options})


@pytest.fixture(scope="module")
def fit(mixed):
    return sampled(mixed, method=cdmref.Gibbs(2, 400, 1.05))


@pytest.fixture(scope="module")
def dina(mixed):
    return sampled(mixed, model="DINA")


def flat(draws):
    return draws.to_numpy().reshape(draws.sizes["chain"] * draws.sizes["draw"], -1)


@pytest.mark.parametrize(
    ("of", "name"),
    [
        ("probabilities", "item_probabilities"),
        ("proportions", "class_proportions"),
        ("prevalence", "prevalence"),
    ],
)
def test_errors_sum_up_the_draws(fit, of, name, monkeypatch):
    monkeypatch.setattr(products, "TILE", 5)
    table, draws = cdmref.standard_errors(fit, of=of, level=0.8), flat(fit.draws.posterior[name])
    expected = [draws.mean(0), draws.std(0, ddof=1), *np.quantile(draws, [0.1, 0.9], axis=0)]
    np.testing.assert_allclose(table.iloc[:, :4].T, expected, atol=1e-6)
    np.testing.assert_allclose(table["estimate"], getattr(fit, name))
    assert table.attrs == {"information": "posterior", "method": "Gibbs"}
    assert set(table["note"]) == {""}


def test_effects_are_averaged_on_their_link(fit):
    cells = [f"I13:{pattern}" for pattern in ("00", "10", "01", "11")]
    logits = special.logit(flat(fit.draws.posterior["item_probabilities"].sel(cell=cells)))
    draws = logits @ [1, -1, -1, 1]
    table = cdmref.standard_errors(fit, of="effects", link="logit")
    row = table.loc[("I13", "A1:A2"), ["estimate", "se"]].tolist()
    assert row == pytest.approx([draws.mean(), draws.std(ddof=1)])
    np.testing.assert_allclose(fit.item_effects("logit"), table["estimate"])


@pytest.mark.parametrize("model", ["LLM", "NIDA"])
def test_effects_that_are_held_or_shared(mixed, model):
    fit = sampled(mixed, model=model, fixed=pd.Series({("I13", "00"): 0.1}))
    table, mode = cdmref.standard_errors(fit, of="effects"), posterior_mode(fit).item_effects()
    assert (abs(table["estimate"] - mode) <= 1.5 * table["se"].fillna(1e-9)).all()
    assert cdmref.standard_errors(fit).loc[("I13", "00"), "note"] == "fixed"


def test_posterior_and_information_agree_in_a_large_sample(mixed):
    fit = sampled(mixed, mixed.responses, model="DINA", method=cdmref.Gibbs(2, 400, 1.05))
    for of in KINDS:
        ours, at_mode = (cdmref.standard_errors(fit, kind, of=of) for kind in ("auto", "observed"))
        np.testing.assert_allclose(ours["se"], at_mode["se"], rtol=0.25)


def test_notes_on_what_the_data_do_not_tell(mixed):
    answers = mixed.responses[:N].assign(I14=np.nan)
    table = cdmref.standard_errors(sampled(mixed, answers))
    assert (table.loc["I14", "note"] == "no data").all()
    assert (table["se"].isna() == (table["note"] != "")).all()
    items = ["I1", "I4", "I7", "I13"]  # without A1, nothing shows A2
    fit = cdmref.fit(answers[items], mixed.q.loc[items].iloc[:, :2], model="DINA", method=QUICK)
    table = cdmref.standard_errors(fit, of="proportions")
    assert table.index[table["note"] == "rests on prior"].tolist() == ["00", "01"]
    assert table["se"].notna().all()
    assert cdmref.standard_errors(fit, of="prevalence")["note"].tolist() == ["", "rests on prior"]


@pytest.mark.parametrize("information", ["observed", "itemwise", "sandwich", "bootstrap"])
def test_a_named_information_is_taken_at_the_mode(mixed, dina, information):
    mode = cdmref.fit(mixed.responses[:N], mixed.q, model="DINA", method="BMM", starts=1)
    ours, expected = (cdmref.standard_errors(f, information, replications=5) for f in (dina, mode))
    np.testing.assert_allclose(ours.iloc[:, :4], expected.iloc[:, :4], atol=1e-4)
    assert "at the posterior mode" in repr(ours)
    assert ours.attrs == {"information": information, "method": "BMM"}


def test_draws_need_no_data(dina, tmp_path):
    dina.save(tmp_path / "fit.json")
    loaded = cdmref.load(tmp_path / "fit.json")
    for of in KINDS:
        tables = (cdmref.standard_errors(each, of=of) for each in (loaded, dina))
        pd.testing.assert_frame_equal(*tables)
    with pytest.raises(cdmref.InputError, match="without its responses"):
        cdmref.standard_errors(loaded, "observed")


def test_the_mode_keeps_a_given_prior(mixed):
    prior = cdmref.Prior(none=(5, 17), classes=2)
    assert posterior_mode(sampled(mixed, model="DINA", prior=prior)).prior == prior
    with pytest.raises(cdmref.InputError, match="shape below 1"):
        posterior_mode(sampled(mixed, model="DINA", prior=cdmref.Prior(classes=0.5)))


def test_shapes_have_the_moments_of_the_draws(fit):
    a, b = fit.posterior_shapes.beta.to_numpy().T
    table = cdmref.standard_errors(fit)
    np.testing.assert_allclose(a / (a + b), table["estimate"])
    np.testing.assert_allclose(np.sqrt(a * b / (a + b + 1)) / (a + b), table["se"], rtol=1e-2)
    dirichlet = fit.posterior_shapes.dirichlet
    np.testing.assert_allclose(dirichlet / dirichlet.sum(), fit.class_proportions, rtol=1e-5)


def test_the_learnt_prior_centres_on_the_test(fit):
    a, b = fit.prior_shapes.beta.loc["I13"].to_numpy().T
    np.testing.assert_allclose(a / (a + b), [0.1, 0.475, 0.475, 0.85], atol=0.05)
    dirichlet = fit.prior_shapes.dirichlet
    np.testing.assert_allclose(dirichlet / dirichlet.sum(), 1 / 8, atol=0.05)


def test_selection_uses_the_fits_own_draws_and_refits_alike(fit):
    chosen = cdmref.select_models(fit)
    pd.testing.assert_frame_equal(chosen.probabilities, fit.model_probabilities)
    assert chosen.models[12:].tolist() == chosen.probabilities.idxmax(axis="columns").tolist()
    assert (chosen.fit.estimator.method, chosen.fit.prior) == (fit.estimator.method, None)
    prior = cdmref.Prior(none=(5, 17))
    assert cdmref.select_models(fit, prior=prior).fit.prior == prior


def test_other_fits_get_the_same_probabilities_from_a_run(mixed, fit, dina):
    for other in dina, sampled(mixed, prior=cdmref.Prior()), posterior_mode(fit):
        chosen = cdmref.select_models(other)
        assert 0 < chosen.monte_carlo_error < 0.05
        differences = (chosen.probabilities - fit.model_probabilities).to_numpy()
        assert np.sqrt((differences**2).mean()) < 0.08  # each run's error is about 0.02
        assert chosen.fit.method == other.method


def test_models_that_a_hierarchy_makes_saturated_count_as_that(mixed):
    hierarchy = [("A1", "A2")]
    answers = cdmref.simulate(mixed.q, N, "ACDM", hierarchy=hierarchy).responses
    fit = sampled(mixed, answers, hierarchy=hierarchy)
    found, drawn = cdmref.select_models(fit).probabilities, fit.model_probabilities
    assert found.loc["I13", "ACDM":].tolist() == pytest.approx(
        [0, 0, 0, drawn.loc["I13", "ACDM":].sum()]
    )
    assert found.loc["I14"].equals(drawn.loc["I14"])


def test_selection_with_the_shorter_run(mixed_fit, monkeypatch):
    monkeypatch.setattr(pooling, "_COSTLY_SWEEP", 0)
    chosen = cdmref.select_models(mixed_fit)
    assert chosen.models[["I13", "I14", "I18"]].tolist() == ["DINA", "DINO", "DINA"]


@pytest.mark.parametrize("test", ["calibrated", "wald", "lr", "score"])
def test_item_tests_are_those_of_the_mode(fit, test, assert_same_tests):
    fits = fit, maximum_likelihood(fit)
    assert_same_tests(test, *(cdmref.item_tests(each, test, models="LLM") for each in fits))


def test_dissimilarity_is_that_of_the_means(fit):
    tables = (cdmref.dissimilarity_table(each, "DINA") for each in (fit, fit.item_probabilities))
    pd.testing.assert_frame_equal(*tables)


def test_log_likelihoods_by_person(mixed, monkeypatch):
    answers = mixed.responses[:40].mask(np.random.default_rng(0).random((40, 18)) < 0.2)
    groups = np.arange(40) % 2
    fit = sampled(mixed, answers, groups=groups, free_items=["I13"], model="DINA")
    monkeypatch.setattr(pointwise, "_CELLS_AT_ONCE", 1000)
    tree = fit.draws
    by_person, last = tree.log_likelihood["responses"], tree.posterior.isel(chain=1, draw=-1)
    profiles = np.array([list(map(int, name)) for name in last["profile"].values])
    for person in range(40):
        own = last.sel(group=groups[person])
        joint = own["class_proportions"].to_numpy().copy()
        for item, answer in answers.iloc[person].dropna().items():
            reduced = profiles[:, mixed.q.loc[item].to_numpy() == 1].astype(str)
            right = own["item_probabilities"].sel(cell=[f"{item}:{''.join(r)}" for r in reduced])
            joint *= right.to_numpy() if answer else 1 - right.to_numpy()
        assert by_person[1, -1, person] == pytest.approx(np.log(joint.sum()))
    assert tree.observed_data["responses"].size == answers.count().sum()


def test_log_likelihoods_do_not_underflow():
    data = cdmref.simulate(np.ones((1200, 1), int), 10, guess=0.4, slip=0.4)
    fit = cdmref.fit(data.responses, data.q, method=QUICK, max_iter=60)
    sums = fit.draws.log_likelihood["responses"].sum("person")
    np.testing.assert_allclose(sums, fit.posterior.loglik, rtol=1e-6)


def test_a_large_table_is_thinned_or_left_out(fit, monkeypatch):
    whole = fit.draws.log_likelihood["responses"]
    monkeypatch.setattr(exporting, "_MOST_CELLS", 400 * N)
    thinned = fit.draws.log_likelihood["responses"]
    assert thinned.size <= 400 * N < whole.size
    assert thinned.equals(whole.sel(draw=thinned["draw"]))
    monkeypatch.setattr(exporting, "_MOST_CELLS", 399 * N)
    assert "log_likelihood" not in fit.draws


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_is_arvizs_also_with_frequencies(mixed):
    fit = sampled(mixed, mixed.responses[:60], frequencies=np.arange(60) % 4)
    ours, theirs = cdmref.loo(fit), az.loo(fit.draws, reff=1.0, pointwise=True)
    found = [ours.elpd, ours.se, ours.effective_parameters]
    assert found == pytest.approx([theirs.elpd, theirs.se, theirs.p])
    people = ours.people.iloc[np.repeat(np.arange(60), np.arange(60) % 4)]
    np.testing.assert_allclose(people.T, [theirs.elpd_i, theirs.pareto_k])
    assert ours.people[::4].isna().all(axis=None)
    assert ours.n_unreliable == (theirs.pareto_k > theirs.good_k).sum()
    assert "elpd" in repr(ours)


@pytest.mark.parametrize("weights", [None, np.where(np.arange(100) % 2, 1.0, 3.0)])
def test_loo_predicts_as_a_fit_without_the_person(mixed, weights):
    answers, options = mixed.responses[:100], {"model": "DINA", "method": cdmref.Gibbs(2, 1000)}
    whole = sampled(mixed, answers, sampling_weights=weights, **options)
    found = cdmref.loo(whole).people

    def predicted(fit, person):
        pattern = whole.data.pattern_of_person[[person]]
        (logliks,) = pointwise.log_likelihoods(
            fit.specification, fit.posterior, whole.data, pattern
        )
        return special.logsumexp(logliks) - np.log(logliks.size)

    people, exact, within = range(0, 12, 2), [], []
    for person in people:
        kept = (np.arange(100) != person) * (1.0 if weights is None else weights)
        exact.append(predicted(sampled(mixed, answers, sampling_weights=kept, **options), person))
        within.append(predicted(whole, person))
    optimism = sum(within) - found["elpd"].iloc[people].sum()
    assert optimism == pytest.approx(sum(within) - sum(exact), rel=0.15)


def test_loo_where_nothing_varies(mixed):
    class Uniform(cdmref.Structure):
        def terms(self, attributes):
            return []

        def log_weights(self, parameters, profiles):
            return np.zeros(len(profiles))

    fit = sampled(mixed, mixed.responses[:20], fixed=mixed.parameters, structure=Uniform())
    found = cdmref.loo(fit)
    assert [found.elpd, found.effective_parameters] == pytest.approx([fit.loglik, 0], abs=1e-4)


def test_loo_needs_draws(mixed, mixed_fit):
    with pytest.raises(cdmref.InputError, match="has no draws"):
        cdmref.loo(mixed_fit)
    short = sampled(mixed, model="DINA", max_iter=10)
    with pytest.raises(cdmref.InputError, match="at least 25"):
        cdmref.loo(short)
    assert cdmref.compare(short)["note"].tolist() == ["too few draws for LOO"]


def test_compare_ranks_by_loo_and_tests_at_maxima(mixed, fit):
    turned = cdmref.fit(mixed.responses[:N][::-1], mixed.q[::-1], model="DINA", method=QUICK)
    table = cdmref.compare(dina=turned, mode=posterior_mode(fit), averaged=fit)
    assert table["rank"].fillna(0).tolist() == [2, 0, 1]
    differences = cdmref.loo(turned).people["elpd"] - cdmref.loo(fit).people["elpd"]
    expected = [differences.sum(), differences.std() * np.sqrt(N)]
    assert table.loc["dina", ["difference", "difference_se"]].tolist() == pytest.approx(expected)
    assert set(table["method"]) == {"EMM"}
    assert table.loc["averaged", "loglik"] == pytest.approx(table.loc["mode", "loglik"], abs=1e-3)
    assert table.loc["averaged", "aic"] < fit.aic
    assert "rank" not in cdmref.compare(posterior_mode(fit))

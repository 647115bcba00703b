"""What holds for a Gibbs fit of every kind: its draws are what it reports, and what it saves."""

import json
from itertools import compress

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from scipy import special

import cdmref as cdm
from cdmref.model.item_models import ITEM_MODELS

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")

N = 120
QUICK = cdm.Gibbs(2, 20, 1.2)
GROUPS = np.array(["x", "y"])[np.arange(N) % 2]
MIXED = (["GDINA", "LCDM", "DINA", "DINO", "ACDM", "LLM", "RRUM"] * 2)[1:]
COUNTING = cdm.ItemModel("counting", lambda rows: np.c_[rows[:, 0] * 0 + 1, rows.sum(1)], "logit")


class Exchangeable(cdm.Structure):
    power = 2

    def terms(self, attributes):
        return ["count", "square"]

    def log_weights(self, parameters, profiles):
        return np.power.outer(profiles.sum(axis=1), [1, self.power]) @ parameters


CASES = {
    **{name: {"model": name} for name in ("GDINA", "DINA", "DINO", "ACDM", "LLM", "RRUM", "NIDA")},
    "mixed": {"model": MIXED},
    "prior": {"prior": cdm.Prior(none=(2, 8), classes=2)},
    "hierarchy": {"hierarchy": [("a", "b")]},
    "higher-order": {"structure": "higher-order", "model": "LLM"},
    "groups": {"groups": GROUPS, "free_items": ["i0", "i12"], "structure": "loglinear"},
    "weights": {"sampling_weights": 1 + np.arange(N) % 3},
    "fixed": {"fixed": {"i0": {"0": 0.25, "1": 0.75}, "i9": {"00": 0.125}}},
    "own code": {"model": COUNTING, "structure": Exchangeable()},
    "own candidates": {
        "method": cdm.Gibbs(3, 20, 1.3, averaged=(COUNTING, ITEM_MODELS["DINA"])),
        "hierarchy": [("a", "b")],
    },
}


@pytest.fixture(scope="module")
def answers(responses):
    masked = responses.mask(np.random.default_rng(0).random(responses.shape) < 0.1)
    return masked[:N].rename(index="person{}".format)


@pytest.fixture(scope="module", params=CASES)
def options(request):
    return {"method": QUICK, "max_iter": 400} | CASES[request.param]


@pytest.fixture(scope="module")
def fit(options, answers, q):
    return cdm.fit(answers, q, **options)


def among(options, *names):
    return {name: options[name] for name in names if name in options}


def posterior_over_draws(fit, answers, q, group=None):
    """Person x profile, averaged over ``fit.draws`` the long way."""
    draws = fit.draws.posterior.to_dataset().stack(sample=("chain", "draw"))
    draws = draws if group is None else draws.sel(group=group)
    cells = [
        [f"{item}:{''.join(compress(profile, required))}" for item, required in q.iterrows()]
        for profile in draws["profile"].to_numpy()
    ]
    right = np.array([draws["item_probabilities"].sel(cell=row) for row in cells])
    given = answers[q.index].to_numpy()
    joint = (given == 1) @ np.log(right) + (given == 0) @ np.log1p(-right)
    joint += np.log(draws["class_proportions"].to_numpy())[:, None]
    return special.softmax(joint, axis=0).mean(axis=2).T


def test_people_are_scored_by_all_the_draws(fit, options, answers, responses, q):
    group = "y" if fit.groups else None
    new = responses[-20:]
    expected = posterior_over_draws(fit, new, q, group)
    reading = {"groups": [group] * 20} if group else {}
    found = fit.profile_posterior(new, **reading)
    np.testing.assert_allclose(found, expected, atol=1e-9)
    states = np.array([list(map(int, profile)) for profile in found.columns])
    np.testing.assert_allclose(fit.mastery(new, **reading), expected @ states, atol=1e-9)
    assert fit.classify(new, "MAP", **reading).to_numpy().tolist() == (
        states[expected.argmax(axis=1)].tolist()
    )
    as_new = fit.mastery(answers[::-1], **{"groups": GROUPS[::-1]} if group else {})
    pd.testing.assert_frame_equal(as_new[::-1], fit.mastery(), atol=1e-12)


def test_the_estimates_are_the_means_of_monotone_draws(fit):
    draws = fit.draws.posterior
    for name in "item_probabilities", "class_proportions", "prevalence":
        means = draws[name].mean(("chain", "draw")).to_numpy().ravel()
        np.testing.assert_allclose(getattr(fit, name), means, atol=1e-6)
    right = draws["item_probabilities"]
    assert (right.sel(cell="i12:110") <= right.sel(cell="i12:111") + 1e-6).all()
    assert fit.diagnostics.monotonicity_violations.empty
    mixing = fit.diagnostics.mixing
    assert mixing.index.is_unique
    assert (mixing["r_hat"].max(), mixing["effective_size"].iloc[0]) == pytest.approx(
        (fit.diagnostics.r_hat, fit.diagnostics.effective_size), rel=0.01
    )


def test_saving_and_pickling_keep_every_draw(fit, options, answers, responses, tmp_path):
    (path := tmp_path / "fit.json").write_text(
        json.dumps(json.loads(fit.to_json()), sort_keys=True)
    )
    assert '"person' not in path.read_text()
    reading = among(options, "groups", "sampling_weights")
    whole = cdm.load(path, answers, **reading), cloudpickle.loads(cloudpickle.dumps(fit))
    for copy in *whole, cdm.load(path):
        assert json.loads(copy.to_json()) == json.loads(fit.to_json())
        for part in "posterior", "sample_stats":
            assert copy.draws[part].identical(fit.draws[part])
        assert copy.parameters == fit.parameters
        assert copy.mastery(responses[-N:], **among(options, "groups")).equals(
            fit.mastery(responses[-N:], **among(options, "groups"))
        )
        assert str(copy.model_probabilities) == str(fit.model_probabilities)
    for copy in whole:
        assert cdm.standard_errors(copy).equals(cdm.standard_errors(fit))
        assert copy.draws.identical(fit.draws)
        assert copy.summary() == fit.summary()
        assert copy.classify().equals(fit.classify())


def test_its_parameters_are_a_point_of_the_model(fit, options, answers, q):
    stated = {name: options[name] for name in options.keys() - {"method", "max_iter", "prior"}}
    for source in fit, fit.parameters.to_frame().round(4):
        given = cdm.from_parameters(answers, q, source, method="EMM", **stated)
        assert abs(given.item_probabilities - fit.parameters.item_probabilities).max() < 1e-4
    again = cdm.fit(answers, q, **options | {"starts": fit.parameters, "max_iter": 10})
    assert np.isfinite(again.loglik)
    held = cdm.fit(answers, q, **stated | {"fixed": fit, "method": "EM", "starts": 1})
    assert held.item_probabilities.tolist() == fit.parameters.item_probabilities.tolist()
    assert held.models.equals(fit.models) or set(fit.models) == {"NIDA"}
    if not fit.groups:
        drawn = cdm.simulate(q, 5, parameters=fit.parameters, **among(options, "hierarchy"))
        assert drawn.parameters == fit.parameters


def test_the_nearest_point_is_the_means_where_they_are_in_the_model(answers, q, distance):
    saturated, additive = (
        cdm.fit(answers, q, model=name, method=QUICK) for name in ("GDINA", "LLM")
    )
    assert saturated.parameters.item_probabilities.equals(saturated.item_probabilities)
    assert saturated.parameters.class_proportions.equals(saturated.class_proportions)
    means = cdm.Parameters(additive.item_probabilities, additive.class_proportions)
    assert 1e-6 < distance(additive, means) < 0.03


def test_frequencies_are_repeated_rows(answers, q):
    repeated = answers.iloc[np.arange(N).repeat(2)].to_numpy()
    whole = cdm.fit(repeated, q, method=QUICK)
    counted = cdm.fit(answers, q, method=QUICK, frequencies=[2] * N)
    assert counted.draws.posterior.identical(whole.draws.posterior)


def test_the_order_of_items_and_attributes_moves_means_by_monte_carlo_error(responses, q):
    fit, other = cdm.fit(responses, q), cdm.fit(responses[::-1], q.iloc[::-1, ::-1])
    sds = fit.draws.posterior["prevalence"].std(("chain", "draw")).to_numpy()
    errors = sds * np.sqrt(2 / 400)
    assert (abs(fit.prevalence - other.prevalence[fit.prevalence.index]) < 5 * errors).all()


def test_a_reversed_start_ends_with_mastery_higher(responses, q):
    start = cdm.simulate(q, 1, guess=0.8, slip=0.8, effects="equal").parameters
    right = cdm.fit(responses, q, method=QUICK, starts=start).item_probabilities
    assert (right.xs("1", level=1) - right.xs("0", level=1) > 0.3).all()


def test_one_attribute(answers):
    fit = cdm.fit(answers, np.ones((13, 1)), method=QUICK)
    assert (fit.n_parameters, fit.model_probabilities) == (27, None)
    assert "1 attribute" in fit.summary()


def test_the_seed_decides_the_draws_and_the_threads_do_not(answers, q, monkeypatch):
    texts = []
    for threads, seed in ("1", 0), ("3", 0), ("3", 1):
        monkeypatch.setenv("CDMREF_THREADS", threads)
        fit = cdm.fit(answers, q, seed=seed)
        texts.append((json.loads(fit.to_json())["posterior"], fit.mastery().to_numpy().tolist()))
    assert texts[0] == texts[1] != texts[2]


def test_a_structures_code_is_checked_against_the_draws(answers, q, tmp_path):
    cdm.fit(answers, q, structure=Exchangeable(), method=QUICK).save(path := tmp_path / "fit.json")
    assert cdm.load(path, structure=Exchangeable()).structure == "Exchangeable"
    other = Exchangeable()
    other.power = 6
    with pytest.raises(cdm.InputError, match="does not give the saved fit's proportions"):
        cdm.load(path, structure=other)
    with pytest.raises(cdm.InputError, match="built-in method Gibbs, so leave method out"):
        cdm.load(path, method=QUICK)


def flipped(text):
    return text[:40] + ("A" if text[40] != "A" else "B") + text[41:]


@pytest.mark.parametrize(
    ("place", "change"),
    [
        ((), lambda _: None),
        (("draws",), lambda draws: {name: draws[name] for name in list(draws)[1:]}),
        (("draws", "right", "base64"), flipped),
        (("draws", "right", "base64"), lambda text: text[:-8]),
        (("draws", "proportions", "base64"), lambda text: "!" + text[1:]),
        (("draws", "right", "shape"), lambda shape: shape[::-1]),
        (("draws", "loglik", "shape"), lambda shape: [2, 10**12]),
        (("draws", "sizes", "type"), lambda _: "O"),
        (("settings", "chains"), lambda chains: chains + 1),
        (("averaged",), lambda names: names[:2]),
        (("averaged_items",), lambda items: items[::-1]),
        (("latent_groups",), lambda rows: [rows[0][::-1]]),
    ],
)
def test_damaged_draws_are_refused(place, change, saved, tmp_path):
    branch = record = json.loads(saved)
    *path, leaf = "posterior", *place
    for key in path:
        branch = branch[key]
    branch[leaf] = change(branch[leaf])
    (tmp_path / "fit.json").write_text(json.dumps(record))
    with pytest.raises(cdm.InputError, match="is damaged"):
        cdm.load(tmp_path / "fit.json")


@pytest.fixture(scope="module")
def saved(answers, q):
    return cdm.fit(answers, q, method=QUICK).to_json()

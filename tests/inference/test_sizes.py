"""What serves large problems must give what small ones get."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import cdmref
from cdmref.arrays import MISSING
from cdmref.data.subsets import by_booklet
from cdmref.inference import products, sums
from cdmref.inference.covariance import Inversion, Source
from cdmref.inference.information import Information


@pytest.fixture
def small_tiles(monkeypatch):
    return lambda: monkeypatch.setattr(products, "TILE", 16)


def in_booklets(answers, n_booklets):
    rows, items = np.indices(answers.shape)
    return answers.mask((rows + items) % n_booklets == 0)


@pytest.mark.parametrize("information", ["auto", "outer", "sandwich"])
@pytest.mark.parametrize("method", ["EM", "BMM"])
@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_tiles_add_up(mixed, small_tiles, information, method):
    answers = in_booklets(mixed.responses[:600], 3).assign(I14=np.nan)
    fit = cdmref.fit(
        answers, mixed.q, method=method, starts=1, sampling_weights=1 + answers.index % 2
    )

    def tables():
        return cdmref.standard_errors(fit, information), cdmref.item_tests(fit, "wald", information)

    whole = tables()
    assert {"", "no data"} <= set(whole[0]["note"])
    small_tiles()
    for found, expected in zip(tables(), whole, strict=True):
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


def test_tiles_find_that_there_are_fewer_people_than_parameters(mixed, small_tiles):
    fit = cdmref.fit(mixed.responses[:30], mixed.q, method="EM", starts=1)
    whole = cdmref.standard_errors(fit, "outer")
    assert "not identified" in whole["note"].tolist()
    small_tiles()
    pd.testing.assert_frame_equal(cdmref.standard_errors(fit, "outer"), whole, rtol=1e-6)


def test_releasing_cells_equals_never_holding_them(ecpe_fit):
    information = Information.of(ecpe_fit)
    held, cells = np.arange(ecpe_fit.specification.n_latent) < 6, np.arange(4)
    later = Inversion(information, Source.OUTER, held).covariance(released=cells)
    held[cells] = False
    at_once = Inversion(information, Source.OUTER, held).covariance()
    np.testing.assert_allclose(later.standard_errors(), at_once.standard_errors(), rtol=1e-8)


def test_people_whose_profile_is_certain_are_counted(mixed, monkeypatch):
    q = np.tile(mixed.q, (15, 1))
    answers = cdmref.simulate(q, 200, "LLM", guess=0.2, slip=0.2).responses
    fit = cdmref.fit(answers, q, model="LLM", structure="independent", method="BMM", starts=1)
    information = Information.of(fit)
    found = sums.Summation(information.parameters, fit.data, fit.data.weights).whole(observed=True)
    assert 0 < len(found.certain) < 200
    expected = information.observed
    monkeypatch.setattr(sums, "_ROUNDING", 0.0)
    np.testing.assert_allclose(replace(information).observed, expected, rtol=1e-9, atol=1e-9)


def test_nothing_underflows_on_two_thousand_items():
    data = cdmref.simulate(np.ones((2000, 1), int), 60, guess=0.4, slip=0.4)
    fit = cdmref.fit(data.responses, data.q, method="EM", starts=1)
    masters = data.responses[data.profiles["A1"] == 1]
    errors = cdmref.standard_errors(fit, "itemwise")["se"].xs("1", level="pattern")
    np.testing.assert_allclose(errors, masters.sem(ddof=0), rtol=1e-6)


def test_booklets_are_kept_apart(mixed):
    groups = np.arange(3000) < 1000
    data = cdmref.fit(
        in_booklets(mixed.responses, 3), mixed.q, groups=groups, method="BMM", starts=1
    ).data
    cut = by_booklet(data, 200)
    assert sorted(np.concatenate(cut)) == list(range(len(data.weights)))
    for patterns in cut:
        assert len(patterns) <= 200
        assert len(set(data.group_of_pattern[patterns])) == 1
        assert (data.patterns[:, patterns] == MISSING).all(axis=1).sum() == 6


def test_held_proportions_need_no_room(monkeypatch):
    fit = cdmref.fit(*cdmref.example("fraction"), model="DINA", method="EM", starts=1)
    information = Information.of(fit)
    whole = Inversion(information, Source.INCOMPLETE, information.parameters.latent_on_boundary)
    monkeypatch.setattr("cdmref.inference.information._MOST_PARAMETERS", 100)
    with pytest.raises(cdmref.InputError, match="295 parameters, and the limit is 100"):
        whole.covariance()
    assert cdmref.standard_errors(fit)["se"].notna().mean() > 0.9


@pytest.mark.parametrize(
    ("shape", "analyse", "message"),
    [
        ((50, 8), cdmref.standard_errors, "13,055 parameters, and the limit is 12,000"),
        ((50, 8), cdmref.select_models, "13,055 parameters, and the limit is 12,000"),
        ((50, 8), lambda fit: cdmref.item_tests(fit, "wald"), "the limit is 12,000"),
        ((40, 8), lambda fit: cdmref.item_tests(fit, "score"), "200 score tests"),
    ],
)
@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_limits_are_named(shape, analyse, message):
    answers = np.random.default_rng(0).integers(2, size=(20, shape[0]))
    fit = cdmref.fit(answers, np.ones(shape, int), method="VB", starts=1, max_iter=1)
    with pytest.raises(cdmref.InputError, match=message):
        analyse(fit)


def test_the_calibrated_test_names_its_limit_on_profiles(mixed_fit, monkeypatch):
    monkeypatch.setattr("cdmref.inference.pooling._MOST_PROFILES", 4)
    with pytest.raises(cdmref.InputError, match=r"8 profiles, and the limit .* is 4"):
        cdmref.item_tests(mixed_fit)


def test_threads_change_nothing(mixed, monkeypatch, small_tiles):
    fit = cdmref.fit(in_booklets(mixed.responses, 3), mixed.q, method="EM", starts=1)
    monkeypatch.setattr(sums, "_PATTERNS_AT_ONCE", 100)
    monkeypatch.setattr("cdmref.inference.dissimilarity.solving._PATTERNS_PER_SEARCH", 8)
    small_tiles()

    def tables(n_threads):
        monkeypatch.setenv("CDMREF_THREADS", n_threads)
        for information in ("auto", "itemwise", "sandwich", "bootstrap"):
            yield cdmref.standard_errors(fit, information, replications=4)
        for test in ("calibrated", "wald", "lr", "score"):
            yield cdmref.item_tests(fit, test, models="LLM")
        yield cdmref.dissimilarity_table(fit, "LLM")

    for one, two in zip(list(tables("1")), list(tables("2")), strict=True):
        pd.testing.assert_frame_equal(one, two, check_exact=True)

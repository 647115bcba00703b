"""The factorised inverse against LAPACK's eigenvectors of the whole matrix."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import cdmref
from cdmref.inference import products
from cdmref.inference.covariance import covariance
from cdmref.inference.factorisation import FLAT, Curvature, Factorisation
from cdmref.inference.inverse import Inverse, spectral_inverse

SIZE = 90
SMALL_EIGENVALUES = {
    "regular": [],
    "weak": [2e-6, 1e-5, 1e-4],
    "null": [0] * 40,
    "either side of flat": [0, 0, 1e-9, 3e-7, 0.97e-6, 1.03e-6, 3e-6, 6e-5, 1e-4, 1e-3],
    "slightly negative": [-0.9e-6, -1e-8, 0, 5e-7, 1e-4],
}


def curvature_with(small, seed=0):
    rng = np.random.default_rng(seed)
    axes, scales = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0], rng.uniform(1, 500, SIZE)
    eigenvalues = np.concatenate([small, rng.uniform(0.01, 2, SIZE - len(small))])
    axes *= np.sqrt(scales)[:, None]
    return Curvature(axes * eigenvalues @ axes.T, None, scales)


def inverted(curvature, *sets_of_directions):
    inverse = Inverse.of(Factorisation.empty(curvature).extended(sets_of_directions[0]))
    for directions in sets_of_directions[1:]:
        inverse = inverse.extended(directions)
    return inverse


def assert_near(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-6 * abs(expected).max())


@pytest.mark.parametrize("small", SMALL_EIGENVALUES.values(), ids=SMALL_EIGENVALUES)
@pytest.mark.parametrize("tile", [7, 32, 768])
@pytest.mark.parametrize("at_first", [SIZE, 80, 60])
def test_any_tiles_and_stages_give_the_spectral_inverse(monkeypatch, small, tile, at_first):
    curvature, every = curvature_with(small), sparse.eye_array(SIZE, format="csr")
    expected = spectral_inverse(curvature, every)
    monkeypatch.setattr(products, "TILE", tile)
    found = inverted(curvature, every[:at_first], every[at_first:])
    assert found.is_maximum
    assert found.n_flat == sum(eigenvalue <= FLAT for eigenvalue in small)
    for rows in (every, every[:3]):
        assert_near(found.times(rows), expected.times(rows))
        for factor in (Inverse.loadings, Inverse.flat_loadings):
            ours, theirs = factor(found, rows), factor(expected, rows)
            assert_near(ours @ ours.T, theirs @ theirs.T)


@pytest.mark.parametrize("lowest", [-1.03e-6, -1e-3, -1.0])
@pytest.mark.parametrize("tile", [7, 32, 768])
def test_any_tiles_find_negative_information(monkeypatch, lowest, tile):
    monkeypatch.setattr(products, "TILE", tile)
    curvature, every = curvature_with([lowest, 0, 1e-4]), sparse.eye_array(SIZE, format="csr")
    assert not inverted(curvature, every).is_maximum
    whole = spectral_inverse(curvature, every)
    assert (whole.is_maximum, whole.n_flat) == (False, 2)


def test_a_flat_direction_that_a_later_one_bends_is_no_maximum():
    saddle = Curvature(np.array([[0.0, 0.1], [0.1, 1.0]]), None, np.ones(2))
    first, second = (sparse.csr_array(row[None]) for row in np.eye(2))
    assert inverted(saddle, first).is_maximum
    assert not inverted(saddle, first, second).is_maximum


@pytest.fixture(scope="module")
def fraction_fit():
    """Its information has null directions, and eigenvalues on both sides of the limit."""
    return cdmref.fit(*cdmref.example("fraction"), method="EM", starts=1)


@pytest.mark.parametrize("information", ["auto", "incomplete", "outer", "observed", "sandwich"])
@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_no_statistic_depends_on_the_tiles(monkeypatch, fraction_fit, information):
    def tables(tile):
        monkeypatch.setattr(products, "TILE", tile)
        yield cdmref.item_tests(fraction_fit, "wald", information)[["statistic", "df", "note"]]
        yield cdmref.standard_errors(fraction_fit, information)

    whole = list(tables(768))
    for tile in (16, 50, 128):
        for found, expected in zip(tables(tile), whole, strict=True):
            pd.testing.assert_frame_equal(found, expected, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_a_saddle_keeps_the_variance_of_its_positive_directions():
    fit = cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1, max_iter=1)
    found = covariance(fit, "observed")
    assert not found.is_maximum
    assert (found.among(np.arange(4)[None])[0].diagonal() > 0).all()
    assert "not identified" in cdmref.standard_errors(fit, "observed")["note"].tolist()

"""The compiled driver follows the trajectory of ``estimation/em.py`` and ``methods.py``."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special

import cdmref as cdm
from cdmref.arrays import MISSING
from cdmref.data.responses import from_codes
from cdmref.estimation import em
from cdmref.estimation.e_step import Enumerate
from cdmref.model.attributes import Attributes
from cdmref.model.item_models import GDINA, ITEM_MODELS
from cdmref.model.model import specify

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")

Q = np.array(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 2 + [[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]] * 2
)
N = 150
CONJUGATE = ["GDINA"] * 8 + ["DINA", "DINO", "LCDM", "GDINA", "DINO", "DINA"]
MIXED = ["GDINA", "NIDA", "NIDA"] * 2 + [
    "DINA",
    "NIDA",
    "ACDM",
    "LLM",
    "RRUM",
    "LCDM",
    "NIDO",
    "LCDM2",
]
FIXED = pd.Series({("I1", "0"): 0.2, ("I1", "1"): 0.9, ("I12", "10"): 0.5})
GROUPS = {"groups": np.arange(N) % 2, "free_items": ["I2", "I10"]}
MODAL = ["EM", "EMM", "BM", "BMM"]
CASES = [
    *((method, {"model": CONJUGATE}) for method in [*MODAL, "VB"]),
    *((method, {"model": MIXED, "fixed": FIXED, **GROUPS}) for method in MODAL),
    ("VB", {"fixed": FIXED, "hierarchy": [("A1", "A2")], **GROUPS}),
    ("BM", {"prior": cdm.Prior(classes=2), "sampling_weights": 1 + np.arange(N) % 3}),
    *(("BMM", {"structure": name}) for name in ("independent", "loglinear", "higher-order")),
]


@pytest.fixture(scope="module")
def answers():
    drawn = cdm.simulate(Q, N, distribution="higher-order").responses
    return drawn.mask(np.random.default_rng(0).random(drawn.shape) < 0.1)


def both(answers, algorithm, **options):
    return (
        cdm.fit(answers, Q, starts=1, algorithm=replace(algorithm, compiled=compiled), **options)
        for compiled in (True, False)
    )


@pytest.mark.parametrize(("method", "options"), CASES)
def test_the_textbook_iteration_is_the_same(answers, method, options):
    algorithm = cdm.Algorithm(accelerate=False)
    compiled, readable = both(answers, algorithm, method=method, max_iter=40, **options)
    assert len(compiled.trace) == 40
    np.testing.assert_allclose(readable.trace, compiled.trace, rtol=0, atol=1e-7)
    for part in ("item_probabilities", "class_proportions", "structure_parameters"):
        np.testing.assert_allclose(getattr(readable, part), getattr(compiled, part), atol=1e-8)


@pytest.mark.parametrize("method", ["BM", "BMM", "VB"])
def test_acceleration_and_stopping_are_the_same(answers, method):
    prior = cdm.Prior(classes=2)  # an interior optimum, near which rounding is not amplified
    compiled, readable = both(answers, cdm.Algorithm(), method=method, prior=prior, tol=1e-6)
    assert compiled.converged
    assert readable.n_iter == compiled.n_iter
    np.testing.assert_allclose(readable.trace, compiled.trace, rtol=0, atol=1e-7)


def test_the_readable_loop_is_the_one_that_runs(answers, monkeypatch):
    runs, iterate = [], em.iterate
    monkeypatch.setattr(em, "iterate", lambda *given: runs.append(1) or iterate(*given))
    cdm.fit(answers, Q, method="BMM", starts=1)
    assert not runs
    cdm.fit(answers, Q, method="BMM", starts=1, algorithm=cdm.Algorithm(compiled=False))
    assert runs


@pytest.mark.parametrize(("n_categories", "n_items"), [(2, 14), (3, 14), (5, 280)])
def test_the_e_step_takes_any_number_of_categories(n_categories, n_items):
    rng, q = np.random.default_rng(0), cdm.QMatrix(np.tile(Q, (n_items // len(Q), 1)))
    codes = rng.integers(n_categories, size=(n_items, 500)).astype(np.uint8)
    codes[rng.random(codes.shape) < 0.2] = MISSING
    model = specify(q, (GDINA,) * n_items)
    items = rng.dirichlet(np.ones(n_categories), model.n_latent).T
    tables = cdm.Tables(items, rng.dirichlet(np.ones(8), 1))
    data = from_codes(q.items, codes, n_categories=n_categories)
    counts, loglik = Enumerate(model, data)(tables)

    given = codes == np.arange(n_categories)[:, None, None]
    latent = model.latent_of_pattern[0, model.patterns.of_profile]
    joint = np.einsum("cjn,cjp->np", given, np.log(items[:, latent])) + np.log(tables.classes)
    posterior = special.softmax(joint, axis=1)
    assert loglik == pytest.approx(special.logsumexp(joint, axis=1).sum(), rel=1e-12)
    expected = [np.bincount(latent.ravel(), (each @ posterior).ravel()) for each in given]
    np.testing.assert_allclose(counts.items, expected, atol=1e-9)
    np.testing.assert_allclose(counts.classes[0], posterior.sum(axis=0), atol=1e-9)


def test_the_items_m_step_lists_no_profiles(monkeypatch):
    monkeypatch.setattr(Attributes, "profiles", property(lambda _: pytest.fail("listed")))
    q = cdm.QMatrix(np.eye(20) + np.eye(20, k=1))
    model = specify(q, (ITEM_MODELS["NIDA"],) * 20)
    rates = 0.2 + 0.6 * model.patterns.n_mastered / model.patterns.n_required
    effects, right = model.fit_items(rates, np.ones(len(rates)), monotone=True)
    assert len(effects) == 40
    assert abs(right - rates).max() < 0.15

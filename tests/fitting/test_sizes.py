"""Each way in which the E-step is cut up for size gives what the long way gives."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import cdmref as cdm
from cdmref.estimation.e_step import Enumerate
from cdmref_validation.benchmarks.cases import simulated

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning")

# A case, and whether it has several segments, stretches and shares, and needs logarithms.
SHAPES = {
    "many people": (simulated(60_000, 30, 5), (False, True, False, False)),
    "many attributes": (simulated(600, 25, 11, "DINA"), (False, False, True, False)),
    "a long test": (simulated(1500, 150, 3), (True, False, False, False)),
    "2,000 items": (simulated(700, 2000, 5), (True, False, True, True)),
    "booklets": (simulated(3000, 2000, 2, missing=0.85, booklets=20), (True, True, False, False)),
    "missing at random": (simulated(800, 1200, 3, missing=0.2), (True, False, False, True)),
    "wide items": (simulated(400, 24, 8, widest=8), (False, False, False, False)),
}


def fit(case, **options):
    defaults = {"model": case.model, "method": "EM", "starts": 1}
    return cdm.fit(case.responses, case.q, **defaults | options)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_cut_gives_the_plain_sums_on_any_threads(shape, log_joint, monkeypatch):
    case, expected = SHAPES[shape]
    fits = []
    for threads in ("1", "3"):
        monkeypatch.setenv("CDMREF_THREADS", threads)
        fits.append(fit(case, max_iter=25))
    result = fits[0]
    assert result.parameters == fits[1].parameters

    e_step = Enumerate(result.specification, result.data)
    counts, loglik = e_step(result.params.tables)
    _, answers, space = e_step.arrays
    cuts = len(answers.widths), len(space.lane_counts), len(space.likelihoods)
    assert (*(count > 1 for count in cuts), space.tiles.in_logs[0]) == expected

    joint = log_joint(result.parameters, case.responses, case.q).to_numpy()
    posterior, specification = softmax(joint, axis=1), result.specification
    assert loglik == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-12)
    assert result.loglik == pytest.approx(loglik, rel=1e-12)
    np.testing.assert_allclose(result.profile_posterior(), posterior, atol=1e-10)
    cells = specification.classes.latent_groups[specification.class_of_profile].T
    by_answer = [(case.responses.to_numpy() == answer).T @ posterior for answer in (0, 1)]
    plain = [*(np.bincount(cells.ravel(), own.ravel()) for own in by_answer), posterior.sum(axis=0)]
    np.testing.assert_allclose(
        np.append(counts.items, counts.classes), np.concatenate(plain), rtol=1e-9, atol=1e-9
    )


def test_groups_are_cut_like_one_population(log_joint):
    case, groups = simulated(900, 700, 6), np.arange(900) % 3
    result = fit(case, groups=groups, free_items=["I1", "I700"], max_iter=5)
    total = 0.0
    for group in range(3):
        own = cdm.Parameters(
            result.item_probabilities.xs(group), result.class_proportions.xs(group)
        )
        joint = log_joint(own, case.responses[groups == group], case.q).to_numpy()
        total += logsumexp(joint, axis=1).sum()
        posterior = result.profile_posterior()[groups == group]
        np.testing.assert_allclose(posterior, softmax(joint, axis=1), atol=1e-10)
    assert result.loglik == pytest.approx(total, rel=1e-12)


@pytest.mark.parametrize("method", ["EM", "BMM"])
def test_skipped_classes_have_no_gradient_left(method, log_joint):
    case = simulated(300, 30, 9)
    result = fit(case, method=method)
    proportions = result.class_proportions.to_numpy()
    posterior = softmax(log_joint(result.parameters, case.responses, case.q), axis=1)
    assert result.converged
    assert (proportions < 1e-15).sum() > 100
    assert (posterior.mean(axis=0) / proportions).max() < 1 + 1e-5
    assert np.diff(result.trace).min() > -1e-9


def test_classes_that_start_empty_are_filled():
    case = simulated(3000, 36, 6)
    usual = fit(case)
    only_two = pd.Series(0.0, usual.class_proportions.index)
    only_two.iloc[[0, -1]] = 0.5
    refilled = fit(case, starts=cdm.Parameters(usual.item_probabilities, only_two))
    assert refilled.loglik == pytest.approx(usual.loglik, abs=1e-4)


def test_a_run_owes_nothing_to_the_one_before_it(monkeypatch):
    monkeypatch.setenv("CDMREF_THREADS", "1")
    case = simulated(200, 30, 8)
    rough, best = fit(case, max_iter=1).parameters, fit(case)
    second = fit(case, starts=[rough, best.parameters], max_iter=6)
    assert second.parameters == fit(case, starts=best.parameters, max_iter=6).parameters
    assert second.loglik == pytest.approx(best.loglik, abs=1e-6)


def test_a_variational_fit_in_logarithms_is_the_same_on_any_threads(monkeypatch):
    logliks = set()
    for threads in ("1", "2"):
        monkeypatch.setenv("CDMREF_THREADS", threads)
        logliks.add(fit(simulated(100, 900, 2), method="VB", starts=2).loglik)
    assert len(logliks) == 1


def test_variational_classes_with_a_tiny_prior_do_not_underflow():
    result = fit(simulated(30, 15, 5), method="VB", prior=cdm.Prior(classes=1e-4), max_iter=2000)
    assert result.converged
    assert np.diff(result.trace).min() > -1e-9


def peak_bytes(case):
    responses = case.responses.to_numpy(np.int8)
    tracemalloc.start()
    cdm.fit(responses, case.q.to_numpy(), method="BMM", starts=1, max_iter=2).classify(rule="MAP")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def test_memory_grows_with_the_data_alone(monkeypatch):
    monkeypatch.setenv("CDMREF_THREADS", "1")
    peak_bytes(simulated(100))  # loads the kernels
    assert peak_bytes(simulated(200_000)) < 12 * peak_bytes(simulated(20_000))
    assert peak_bytes(simulated(5000, 2000)) < 12 * peak_bytes(simulated(5000, 200))
    assert peak_bytes(simulated(20_000, 30, 11)) < 20_000 * 2**11 * 8 / 10


REFUSALS = """
import resource, sys
import numpy as np
import cdmref
resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000, 1_500_000_000))
with open("huge.csv", "wb") as file:
    file.truncate(50_000_000_000)
wide = np.vstack([np.eye(11), np.ones(11)])
for responses, q, options in [
    (np.eye(40), np.eye(40), {"method": "EM"}),
    (np.eye(200), np.resize(np.eye(20), (200, 20)), {"method": "EM"}),
    (np.eye(12), wide, {}),
    (np.eye(3000, 15), np.eye(15), {"groups": np.arange(3000), "method": "EM"}),
    (np.eye(20), np.eye(20), {"structure": "loglinear"}),
    ("huge.csv", np.eye(3), {}),
]:
    try:
        cdmref.fit(responses, q, **options)
    except cdmref.InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory, and a sparse file")
def test_limits_are_named_before_memory_is_taken(tmp_path):
    lines = subprocess.check_output([sys.executable, "-c", REFUSALS], cwd=tmp_path, text=True)
    limits = [
        "the limit is 20",
        "items x profiles is 134,217,728",
        "the limit on one item is 10",
        "groups x items x profiles is 134,217,728",
        "terms x profiles is 33,554,432",
        "larger than 500 MB",
    ]
    for line, limit in zip(lines.splitlines(), limits, strict=True):
        assert limit in line

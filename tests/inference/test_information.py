"""Derivatives against finite differences of a likelihood that is written out here."""

import numpy as np
import pytest
from scipy import special

import cdmref
from cdmref.inference.free_parameters import FreeParameters
from cdmref.inference.information import Information
from cdmref_validation.candidate import Candidate
from cdmref_validation.information import INFORMATION_CHECK

Q = np.array(
    [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 2 + [[1, 1, 0], [0, 1, 1], [1, 0, 1], [1, 1, 1]] * 2
)
MIXED = ["GDINA"] * 6 + ["DINA", "DINO", "ACDM", "LLM", "RRUM", "LCDM", "LLM", "RRUM"]
N = 300


def log_weights(specification, theta):
    structure = specification.structure.compiled(specification.attributes)
    if specification.structure.name != "higher-order":
        return theta @ structure.terms
    intercepts, slopes = theta.reshape(2, -1)
    mastery = special.expit(intercepts + structure.nodes[:, None] * slopes)[:, None]
    by_node = np.where(specification.profiles, mastery, 1 - mastery).prod(axis=2)
    return np.log(structure.node_weights @ by_node)


def moved(fit, parameters, step):
    """The probabilities and proportions after a step in the free parameters."""
    specification, right = fit.specification, fit.params.tables.right.copy()
    for block in specification.blocks:
        now, change, link = right[block.latent_groups], step[block.effects], block.link
        right[block.latent_groups] = (
            now + change
            if len(change) == len(now)
            else link.inverse(link.of(now) + block.design @ change)
        )
    steps = step[parameters.n_item_parameters :].reshape(len(parameters.proportions), -1)
    if fit.structure == "saturated":
        pairs = zip(parameters.proportions, steps, strict=True)
        shares = [now + np.insert(own, now.argmax(), -own.sum()) for now, own in pairs]
    else:
        thetas = fit.structure_parameters.to_numpy().reshape(steps.shape) + steps
        shares = [special.softmax(log_weights(specification, theta)) for theta in thetas]
    return right, np.array(shares)


def pattern_logliks(fit, cells, shares):
    specification, data = fit.specification, fit.data
    joint = shares[data.group_of_pattern]
    for item, codes in enumerate(data.patterns):
        groups = specification.patterns.of(item, specification.profiles)
        right = cells[specification.latent_of_pattern[:, groups]][data.group_of_pattern]
        joint = joint * np.choose(codes[:, None], [1 - right, right, 1.0], mode="clip")
    return np.log(joint.sum(axis=1))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"structure": "independent"},
        {"structure": "loglinear", "hierarchy": [("A1", "A2")]},
        {"structure": "higher-order"},
        {"structure": "higher-order", "groups": np.arange(N) % 2, "free_items": ["I1", "I10"]},
        {"hierarchy": [("A1", "A2"), ("A2", "A3")], "groups": np.arange(N) % 3},
        {"sampling_weights": 1 + np.arange(N) % 3, "frequencies": 1 + np.arange(N) % 2},
    ],
)
@pytest.mark.filterwarnings("ignore::cdmref.FitWarning")
def test_derivatives_away_from_the_optimum(options):
    rng = np.random.default_rng(0)
    answers = cdmref.simulate(Q, N, MIXED, distribution="higher-order").responses
    answers = answers.mask(rng.random(answers.shape) < 0.1)
    prior = cdmref.Prior(classes=3)
    fit = cdmref.fit(
        answers, Q, model=MIXED, method="BM", prior=prior, starts=1, max_iter=2, **options
    )
    information = Information.of(fit)
    parameters = information.parameters
    assert len(parameters) == fit.n_parameters

    for direction in rng.normal(size=(3, len(parameters))):
        size = 1e-5
        points = [moved(fit, parameters, sign * size * direction) for sign in (-1, 0, 1)]
        logliks = np.array([pattern_logliks(fit, *point) for point in points])
        vectors = np.array([np.r_[1 - cells, cells, shares.ravel()] for cells, shares in points])
        first, second = np.array([-0.5, 0, 0.5]) / size, np.array([1, -2, 1]) / size**2
        exponents = np.append(information.prior_counts.items, information.prior_counts.classes)
        scores, log_priors = first @ logliks, np.log(vectors) @ exponents
        expected_and_found = [
            (scores @ fit.data.weights, information.gradient),
            (first @ log_priors, parameters.gradient(information.prior_counts)),
            (scores**2 @ fit.data.weights, information.outer @ direction),
            (scores**2 @ fit.data.squared_weights, information.score_covariance @ direction),
            (-second @ logliks @ fit.data.weights, information.observed @ direction),
            (-second @ log_priors, information.prior_observed @ direction),
        ]
        for expected, found in expected_and_found:
            assert found @ direction == pytest.approx(expected, rel=2e-5)
        changes = (first @ vectors)[fit.specification.n_latent :]
        np.testing.assert_allclose(parameters.jacobian @ direction, changes, atol=1e-7)


def test_stretches_of_patterns_add_up(monkeypatch):
    answers = cdmref.simulate(Q, N).responses
    fit = cdmref.fit(answers, Q, method="BMM", starts=1, groups=np.arange(N) % 3)
    whole = Information.of(fit).observed
    monkeypatch.setattr("cdmref.inference.sums._PATTERNS_AT_ONCE", 17)
    monkeypatch.setattr("cdmref.estimation.classification._MOST_CELLS", 8 * 7)
    np.testing.assert_allclose(Information.of(fit).observed, whole, atol=1e-7)


def test_the_certificate_notices_a_wrong_information(monkeypatch):
    answers = cdmref.simulate(Q, N, MIXED).responses
    candidate = Candidate.of(cdmref.fit(answers, Q, model=MIXED, method="BMM", starts=1))
    assert INFORMATION_CHECK.run(candidate).verdict == "pass"
    monkeypatch.setattr(FreeParameters, "is_linear", True)
    assert INFORMATION_CHECK.run(candidate).verdict == "fail"

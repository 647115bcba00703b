"""Options that cannot be used are refused with their cause."""

import numpy as np
import pytest

import cdmref as cdm


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "EM", "prior": cdm.Prior()}, "takes no prior"),
        ({"method": "MCMC"}, "Unknown method 'MCMC'"),
        ({"model": "Rasch"}, "Unknown item model 'Rasch'"),
        ({"model": ["DINA"] * 3}, "3 names for 13 items"),
        ({"model": {"i0": "DINA"}}, "must name each item"),
        ({"model": "LLM", "method": "VB"}, "conjugate.*'i9'"),
        ({"structure": "independent", "method": "VB"}, "conjugate Dirichlet"),
        ({"method": "BMM", "prior": cdm.Prior(none=(0.5, 2))}, "no mode"),
        ({"method": "BMM", "prior": cdm.Prior(classes=0.5)}, "no mode"),
        ({"prior": cdm.Prior(items={"i99": (2, 2)})}, "'i99'"),
        ({"prior": cdm.Prior(classes={"000": 2})}, "lacks '100'"),
        (
            {"prior": cdm.Prior(items={("i9", "10"): (2, 2)}), "model": "DINA"},
            "shares its probability",
        ),
        ({"prior": (2, 2)}, "cdmref.Prior"),
        ({"starts": 0}, "starts must be a whole number"),
        ({"starts": []}, "empty list"),
        ({"starts": cdm.Parameters({"i0": {"0": 0.2, "1": 0.8}}, {"000": 1})}, "lacks"),
        ({"tol": float("nan")}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"seed": -1}, "seed must be"),
        ({"hierarchy": [("a", "x")]}, "names 'x'"),
        ({"hierarchy": [("a", "b"), ("b", "a")]}, "circle"),
        ({"hierarchy": ("a", "b")}, "needs pairs"),
        ({"hierarchy": [("a", "b")], "structure": "higher-order"}, "only 5 free"),
        ({"free_items": ["i0"]}, "give groups"),
        ({"groups": [0, 1] * 300, "free_items": ["x"]}, "names 'x'"),
        ({"groups": [0, 1] * 300, "frequencies": [0, 1] * 300}, "Nobody in group '0'"),
        ({"frequencies": np.full(600, 0.5)}, "whole numbers"),
        ({"frequencies": np.zeros(600)}, "Nobody"),
        ({"sampling_weights": np.full(600, -1)}, "row 1"),
        ({"sampling_weights": np.ones(5)}, "each of the 600 rows"),
    ],
)
def test_bad_options(options, message, responses, q):
    with pytest.raises(cdm.InputError, match=message):
        cdm.fit(responses, q, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: cdm.Prior(all=(2, 0)), "positive"),
        (lambda: cdm.Prior(some=2), "two Beta shapes"),
        (lambda: cdm.Gibbs(chains=1), "chains must be"),
        (lambda: cdm.Gibbs(effective_size=0), "effective_size must be"),
        (lambda: cdm.Gibbs(r_hat=1), "r_hat must be"),
        (lambda: cdm.Algorithm(criterion="deviance"), "Unknown criterion"),
        (lambda: cdm.Parameters({"x": {"0": 1.2}}, {"0": 1}), r"1\.2"),
        (lambda: cdm.Parameters({"x": {"0": 0.2}}, {"0": 0.5}), r"sum to 0\.5"),
    ],
)
def test_bad_objects(make, message):
    with pytest.raises(cdm.InputError, match=message):
        make()


def test_variational_bayes_takes_shapes_below_one(responses, q):
    fit = cdm.fit(responses, q, method="VB", prior=cdm.Prior(some=(0.5, 0.5), classes=0.1))
    beta, dirichlet = fit.posterior_shapes.beta, fit.posterior_shapes.dirichlet
    np.testing.assert_allclose(beta["a"] / beta.sum(axis=1), fit.item_probabilities)
    assert dirichlet.sum() == pytest.approx(600.8)
    assert fit.prior_shapes.beta.loc[("i0", "1")].tolist() == pytest.approx([4 / 3, 5 / 3])

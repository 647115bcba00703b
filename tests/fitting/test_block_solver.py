"""The block solver on random designs, counts, penalties and held probabilities, against cvxpy."""

import cvxpy as cp
import numpy as np
import pytest

import cdmref as cdm
from cdmref.model.fixed import Fixed
from cdmref.model.item_models import item_model
from cdmref.model.model import specify

Q = cdm.QMatrix([[1, 0, 0, 0], [1, 1, 0, 0], [0, 1, 1, 1], [1, 1, 1, 1], [0, 0, 1, 1]])
BUILT_IN = ["GDINA", "LCDM", "LCDM2", "DINA", "ACDM", "RRUM", "NIDA", "NIDO"]


def random_problem(seed):
    rng = np.random.default_rng(seed)

    def design(patterns):
        extra = rng.normal(size=(patterns.shape[1], 2)) * 10.0 ** rng.integers(-1, 3)
        return np.c_[np.ones(len(patterns)), patterns @ extra, patterns.all(axis=1)]

    drawn = cdm.ItemModel("drawn", design, rng.choice(["identity", "logit", "log"]))
    chosen = drawn if seed % 3 == 0 else item_model(rng.choice(BUILT_IN))
    model = specify(Q, (chosen,) * len(Q.items))
    if rng.random() < 0.4:
        held = np.full((1, len(model.patterns)), np.nan)
        held[0, rng.integers(len(model.patterns))] = rng.uniform(0.2, 0.8)
        model = specify(Q, model.item_models, fixed=Fixed(held))
    rates = rng.random(model.n_latent)
    rates[rng.random(model.n_latent) < 0.15] = rng.integers(2)
    weights = 10.0 ** rng.uniform(-1, 2, model.n_latent) * (rng.random(model.n_latent) < 0.9)
    l1 = ~model.measurement.is_intercept * 10.0 ** rng.uniform(-1, 1.5) * (rng.random() < 0.6)
    return model, rates, weights, bool(rng.integers(2)), l1


def exact_maximum(model, rates, weights, monotone, l1):
    effects, total, limits = cp.Variable(len(l1)), 0, []
    for block in model.blocks:
        predictors = block.design @ effects[block.effects] + block.offset
        if block.link.name == "identity":
            logs = cp.log(predictors), cp.log(1 - predictors)
        elif block.link.name == "logit":
            logs = -cp.logistic(-predictors), -cp.logistic(predictors)
        else:
            logs = predictors, cp.log(1 - cp.exp(predictors))
        people, rate = weights[block.latent_groups], rates[block.latent_groups]
        total += (people * rate) @ logs[0] + (people * (1 - rate)) @ logs[1]
        order = block.predictor.order
        limits += [order[:, :-1] @ effects[block.effects] + order[:, -1] >= 0] * monotone
    problem = cp.Problem(cp.Maximize(total - l1 @ cp.abs(effects)), limits)
    problem.solve(cp.CLARABEL, tol_feas=1e-10)
    return problem.solution.opt_val  # its value would be 0 x log(0) on the boundary


@pytest.mark.parametrize("seed", range(60))
def test_it_reaches_the_maximum(seed):
    model, rates, weights, monotone, l1 = problem = random_problem(seed)
    effects, right = model.fit_items(rates, weights, monotone=monotone, l1=l1 if l1.any() else None)
    np.testing.assert_allclose(model.probabilities(effects), right, atol=1e-9)
    lower, upper = right[model.measurement.edges.T]
    assert not monotone or (lower <= upper + 1e-9).all()
    by_latent_group = weights * (rates * np.log(right) + (1 - rates) * np.log1p(-right))
    reached = by_latent_group[model.measurement.is_estimated].sum() - l1 @ abs(effects)
    assert reached == pytest.approx(exact_maximum(*problem), abs=1e-4)

"""How much sampling weights inflate the variances of a fit's parameters."""

from dataclasses import replace

import numpy as np

from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.estimation.estimator import Estimator
from cdmref.estimation.problem import Problem


def mean_design_effect(estimator: Estimator, estimates: Floats, data: Responses) -> float:
    """The mean over the parameters of sum(w^2 score^2) / sum(w score^2); 1 without weights.

    Lumley and Scott (2015) multiply the penalties of AIC and BIC by the mean eigenvalue of the
    design effect matrix. Our shortcut to it takes each probability and proportion alone, with the
    scores that it would have if profiles were known. That needs two E-steps and no matrix, and
    still sees weights that go with the profiles or the answers.
    """
    if data.sampling_weights is None:
        return 1.0
    specification, n_cells = estimator.specification, estimator.specification.n_cells
    plain, squared = (
        Problem(estimator, replace(data, weights=weights)).expect(estimates)[1]
        for weights in (data.weights, data.squared_weights)
    )
    wrong, right = estimates[: 2 * n_cells].reshape(2, -1)

    def score_squares(counts: Floats) -> Floats:
        """By probability and then by proportion, up to factors that cancel."""
        of_wrong, of_right, of_profiles = np.split(counts, [n_cells, 2 * n_cells])
        return np.append(of_wrong * right**2 + of_right * wrong**2, of_profiles)

    effects = score_squares(squared) / np.maximum(score_squares(plain), np.finfo(float).tiny)
    # Each counts as its share of its item's or group's parameters, or less if it is nearly empty.
    by_unit = [len(specification.forms[item].effects) for item in specification.item_of_unit]
    sizes, n_shares = np.diff(specification.first_cell), len(estimates) - 2 * n_cells
    of_classes = (specification.n_parameters - sum(by_unit)) / n_shares
    parameters = np.append(np.repeat(by_unit / sizes, sizes), np.full(n_shares, of_classes))
    people = np.append(plain[:n_cells] + plain[n_cells : 2 * n_cells], plain[2 * n_cells :])
    return float(np.average(effects, weights=parameters * np.minimum(people, 1.0)))

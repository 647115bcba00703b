"""The index where it is a linear programme."""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from cdmref.arrays import Floats
from cdmref.model.forms import ItemForm

# HiGHS's default of 1e-7 would overlook differences between estimates near 0 or 1.
_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def solve_linear(form: ItemForm, targets: Floats, monotone: bool) -> tuple[Floats, Floats]:
    """The closest probabilities (item x pattern) and each item's dual objective.

    Minimise sum(over + under) subject to design @ effects - over + under = target, with
    0 <= over <= 1 - target and 0 <= under <= target. The items are the blocks of one programme.
    """
    (n_items, n_patterns), n_effects = targets.shape, form.design.shape[1]
    each, identity = sparse.eye_array(n_items), np.eye(n_patterns)
    block = np.hstack([form.design, -identity, identity])
    falls = np.unique(form.design[form.steps[:, 0]] - form.design[form.steps[:, 1]], axis=0)
    order = np.pad(falls if monotone else falls[:0], ((0, 0), (0, 2 * n_patterns)))
    free = np.full((n_items, n_effects), np.inf)
    low = np.hstack([-free, np.zeros((n_items, 2 * n_patterns))])
    high = np.hstack([free, 1 - targets, targets])
    solution = linprog(  # type: ignore[call-overload]  # the stubs omit sparse matrices
        np.isfinite(high).ravel().astype(float),
        A_ub=sparse.kron(each, sparse.coo_array(order), format="coo"),
        b_ub=np.zeros(n_items * len(order)),
        A_eq=sparse.kron(each, sparse.coo_array(block), format="coo"),
        b_eq=targets.ravel(),
        bounds=np.column_stack([low.ravel(), high.ravel()]),
        method="highs-ds",
        options={**_OPTIONS, "presolve": False},
    )
    if not solution.success:
        raise RuntimeError(f"HiGHS did not solve the dissimilarity programme: {solution.message}")
    effects = solution.x.reshape(n_items, -1)[:, :n_effects]
    prices = solution.eqlin.marginals.reshape(targets.shape)
    dual = (
        prices * targets
        + np.minimum(1 + prices, 0) * (1 - targets)
        + np.minimum(1 - prices, 0) * targets
    )
    return effects @ form.design.T, dual.sum(axis=1)

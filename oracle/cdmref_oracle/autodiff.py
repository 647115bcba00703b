"""Objectives from PyMC's log densities, and their derivatives from PyTensor.

Data and index arrays are inputs, so each function is built once in a process and serves every
problem. They run on NumPy, which takes no compiler and next to no time to build.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.gradient import disconnected_grad
from pytensor.link.vm import VMLinker

from .design import ParameterValues, joint_index
from .item_models import Floats, Indices
from .problem import Problem

Tensor = Any


def numpy_function(inputs: list[Tensor], outputs: Tensor) -> Callable[..., Any]:
    mode = Mode(VMLinker(use_cloop=False, c_thunks=False), "fast_compile")
    return pytensor.function(inputs, outputs, mode=mode)


def _data_inputs() -> list[Tensor]:
    return [pt.dmatrix("right"), pt.dmatrix("wrong"), pt.dvector("weights"), pt.lmatrix("cell_of")]


def _over_rows(
    function: Callable[..., Any], problem: Problem, cell_of: Indices, *arguments: Any
) -> list[Any]:
    """Add up a function's outputs over the stretches of a problem's rows."""
    parts = (function(*arguments, *stretch, cell_of) for stretch in problem.stretches())
    return reduce(lambda total, part: list(map(np.add, total, part)), parts)


def _log_mixture(log_right: Tensor, log_wrong: Tensor, mixing: Tensor, data: Tensor) -> Tensor:
    """sum_i w_i log sum_c mixing_c prod_j P(x_ij | c), differentiable at an empty class too."""
    right, wrong, weights, cell_of = data
    conditional = pt.dot(right, log_right[cell_of]) + pt.dot(wrong, log_wrong[cell_of])
    shift = disconnected_grad(conditional.max(axis=1))
    scaled = pt.dot(pt.exp(conditional - shift[:, None]), mixing)
    return pt.dot(weights, shift + pt.log(scaled))


def _log_likelihood_graph() -> tuple[list[Tensor], Tensor]:
    probabilities, proportions, data = pt.dvector("items"), pt.dvector("classes"), _data_inputs()
    answer = pm.Bernoulli.dist(p=probabilities)
    total = _log_mixture(pm.logp(answer, 1), pm.logp(answer, 0), proportions, data)
    return [probabilities, proportions, *data], total


@cache
def _log_likelihood_function() -> Callable[..., Any]:
    inputs, total = _log_likelihood_graph()
    return numpy_function(inputs, [total])


@cache
def _gradient_function() -> Callable[..., Any]:
    inputs, total = _log_likelihood_graph()
    return numpy_function(inputs, pt.grad(total, inputs[:2]))


@cache
def _hessian_product_function() -> Callable[..., Any]:
    inputs, total = _log_likelihood_graph()
    direction = pt.dvector("direction")
    slope = pt.dot(pt.concatenate(pt.grad(total, inputs[:2])), direction)
    return numpy_function([direction, *inputs], [pt.concatenate(pt.grad(slope, inputs[:2]))])


@cache
def _beta_function() -> Callable[..., Any]:
    value, a, b = pt.dvectors("value", "a", "b")
    total = pm.logp(pm.Beta.dist(a, b), value).sum()
    return numpy_function([value, a, b], [total, pt.grad(total, value)])


@cache
def _dirichlet_function() -> Callable[..., Any]:
    value, shapes = pt.dvectors("value", "shapes")
    total = pm.logp(pm.Dirichlet.dist(shapes), value)
    return numpy_function([value, shapes], [total, pt.grad(total, value)])


def item_prior(problem: Problem, probabilities: Floats) -> tuple[float, Floats]:
    """Evaluate the log density of the Beta priors, if there are any, and its gradient by cell."""
    by_cell = np.zeros(len(probabilities))
    if problem.shapes is None:
        return 0.0, by_cell
    cells = problem.design.representatives
    density, by_cell[cells] = _beta_function()(probabilities[cells], *problem.group_shapes)
    return float(density), by_cell


def _class_prior(problem: Problem, proportions: Floats) -> tuple[float, Floats]:
    if problem.dirichlet is None:
        return 0.0, np.zeros(len(proportions))
    # PyMC's derivative is 0/0 at an empty class with shape 1, where the density is flat.
    with np.errstate(divide="ignore", invalid="ignore"):
        density, slope = _dirichlet_function()(proportions, problem.concentrations)
    return float(density), np.where(problem.concentrations == 1, 0.0, slope)


def log_likelihood(
    problem: Problem, item_probabilities: pd.Series, class_proportions: pd.Series
) -> float:
    """Give the weighted marginal log-likelihood.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]]))
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> round(log_likelihood(problem, items, classes), 4)
    -1.3863
    """
    point = problem.design.read_estimates(item_probabilities, class_proportions)
    return float(_over_rows(_log_likelihood_function(), problem, problem.design.cell_of, *point)[0])


def objective(
    problem: Problem, item_probabilities: pd.Series, class_proportions: pd.Series
) -> float:
    """Give the log-likelihood plus the normalised log densities of the priors that are given.

    There is one Beta density for each group. Monotone constraints do not renormalise them.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]), dirichlet=pd.Series(2, [*"01"]))
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> round(objective(problem, items, classes), 4)  # log(0.5) + log(1.5)
    -0.2877
    """
    items, classes = problem.design.read_estimates(item_probabilities, class_proportions)
    priors = item_prior(problem, items)[0] + _class_prior(problem, classes)[0]
    return log_likelihood(problem, item_probabilities, class_proportions) + priors


def gradient(
    problem: Problem, item_probabilities: pd.Series, class_proportions: pd.Series
) -> ParameterValues:
    """Differentiate the objective, taking every probability and proportion as free.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> gradient(problem, items, classes).classes.round(6).tolist()
    [0.4, 1.6]
    """
    design = problem.design
    items, classes = design.read_estimates(item_probabilities, class_proportions)
    by_cell, by_class = _over_rows(_gradient_function(), problem, design.cell_of, items, classes)
    return design.label(
        by_cell + item_prior(problem, items)[1], by_class + _class_prior(problem, classes)[1]
    )


def hessian(
    problem: Problem, item_probabilities: pd.Series, class_proportions: pd.Series
) -> pd.DataFrame:
    """Give the log-likelihood's Hessian, taking every probability and proportion as free.

    Both axes are labelled by (item, pattern), and the classes by ("", profile).

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> items, classes = pd.Series([0.2, 0.8], problem.cells), pd.Series(0.5, problem.profiles)
    >>> hessian(problem, items, classes).shape
    (4, 4)
    """
    point = problem.design.read_estimates(item_probabilities, class_proportions)
    index = joint_index(problem.cells, problem.profiles)
    product = partial(_over_rows, _hessian_product_function(), problem.collapsed())
    rows = [product(problem.design.cell_of, way, *point)[0] for way in np.eye(len(index))]
    return pd.DataFrame(np.array(rows), index, index)


def _dirichlet_terms(shapes: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """E log x and KL(Dirichlet(shapes) || Dirichlet(prior)) along axis 0; a Beta has two rows."""

    def log_normaliser(values: Tensor) -> Tensor:
        return pt.gammaln(values).sum() - pt.gammaln(values.sum(axis=0)).sum()

    expected_log = pt.psi(shapes) - pt.psi(shapes.sum(axis=0))
    cross = ((shapes - prior) * expected_log).sum()
    return expected_log, log_normaliser(prior) - log_normaliser(shapes) + cross


@cache
def _elbo_functions() -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The ELBO's sum over rows, and the divergences that it loses, each with its gradient."""
    shapes, prior_shapes = pt.dmatrices("shapes", "prior_shapes")
    dirichlet, prior_dirichlet = pt.dvectors("dirichlet", "prior_dirichlet")
    own, data = [shapes, dirichlet], _data_inputs()
    log_answer, item_divergence = _dirichlet_terms(shapes, prior_shapes)
    log_class, class_divergence = _dirichlet_terms(dirichlet, prior_dirichlet)
    fit = _log_mixture(log_answer[0], log_answer[1], pt.exp(log_class), data)
    lost = item_divergence + class_divergence
    return (
        numpy_function([*own, *data], [fit, *pt.grad(fit, own)]),
        numpy_function([*own, prior_shapes, prior_dirichlet], [lost, *pt.grad(lost, own)]),
    )


def _elbo_and_elasticities(
    problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series
) -> tuple[float, Floats, Floats]:
    problem.require_conjugate()
    design, (fit, lost) = problem.design, _elbo_functions()
    by_group, by_class = design.read_shapes(shapes), design.read_concentrations(dirichlet)
    total, group_slope, class_slope = map(
        np.subtract,
        _over_rows(fit, problem, design.group_of_cell[design.cell_of], by_group, by_class),
        lost(by_group, by_class, problem.group_shapes, problem.concentrations),
    )
    return float(total), by_group * group_slope, by_class * class_slope


def elbo(problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series) -> float:
    """Give the full ELBO, with q(z) at its optimum for these Beta and Dirichlet shapes.

    ELBO = sum_i w_i log sum_c exp(E log P(x_i, c)) - KL(q(items) || prior)
    - KL(q(classes) || prior).

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1]]), pd.DataFrame([[1]]))
    >>> shapes = pd.DataFrame(1.0, problem.cells, ["a", "b"])
    >>> round(elbo(problem, shapes, pd.Series(1.0, problem.profiles)), 4)  # log(2) - 2
    -1.3069
    """
    return _elbo_and_elasticities(problem, shapes, dirichlet)[0]


@dataclass(frozen=True)
class ElboGradient:
    """x dELBO/dx / N for each Beta shape (columns `a`, `b`) and each Dirichlet shape."""

    shapes: pd.DataFrame
    dirichlet: pd.Series

    @property
    def by_parameter(self) -> ParameterValues:
        """Absolute values, with the larger of `a` and `b` for each (item, pattern)."""
        return ParameterValues(self.shapes.abs().max(axis=1, skipna=False), self.dirichlet.abs())

    @property
    def largest(self) -> float:
        return self.by_parameter.largest


def elbo_gradient(problem: Problem, shapes: pd.DataFrame, dirichlet: pd.Series) -> ElboGradient:
    """Give x dELBO/dx / N for every shape x, which is zero at a variational optimum.

    Examples
    --------
    >>> problem = Problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]]))
    >>> shapes = pd.DataFrame(1.5, problem.cells, ["a", "b"])
    >>> elbo_gradient(problem, shapes, pd.Series(2.0, problem.profiles)).largest < 1e-12
    True
    """
    _, by_group, by_class = _elbo_and_elasticities(problem, shapes, dirichlet)
    by_cell = by_group.T[problem.design.group_of_cell]
    return ElboGradient(
        pd.DataFrame(by_cell / problem.n, problem.cells, ["a", "b"]),
        pd.Series(by_class / problem.n, problem.profiles),
    )

"""PyMC models of a problem, with the profiles summed out."""

from typing import Any

import pymc as pm
import pytensor.tensor as pt

from .coordinates import constrain
from .mixture import MixtureLogLikelihood, mixture_data
from .problem import Problem


def model_coords(problem: Problem) -> dict[str, list[str]]:
    """Label the dimensions: a cell is written "item:pattern"."""
    cells = [f"{item}:{pattern}" for item, pattern in problem.cells]
    return {"cell": cells, "profile": list(problem.profiles)}


def model_data(problem: Problem) -> dict[str, Any]:
    """Everything that may change between problems that share one compiled model."""
    a, b = problem.group_shapes
    return {**mixture_data(problem), "a": a, "b": b, "dirichlet": problem.concentrations}


def build_model(problem: Problem) -> Any:
    """Build the posterior as a `pm.Model`, to sample or to extend.

    The free variables are unconstrained. `item_probabilities` (over the dimension `cell`) and
    `class_proportions` (over `profile`) are deterministics. The priors omit their constants.

    Examples
    --------
    >>> import pandas as pd
    >>> model = build_model(Problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]])))
    >>> with model:
    ...     gap = pm.Deterministic("gap", pt.diff(model["item_probabilities"]))
    >>> [variable.name for variable in model.free_RVs]
    ['item_coordinates', 'class_coordinates']
    """
    design = problem.design
    n_free = sum(item.model.matrix.shape[1] for item in design.items)
    # Every value is in range by construction, so PyMC's checks would only cost time.
    with pm.Model(coords=model_coords(problem), check_bounds=False) as model:
        data = {name: pm.Data(name, value) for name, value in model_data(problem).items()}
        a, b = (pt.specify_shape(data[side], len(design.representatives)) for side in "ab")
        coordinates = pm.Flat("item_coordinates", shape=n_free)
        by_group, log_jacobian = constrain(design, problem.monotone, coordinates)
        density = (a - 1) * pt.log(by_group) + (b - 1) * pt.log1p(-by_group)
        pm.Potential("item_prior", density.sum() + log_jacobian)
        pm.Deterministic("item_probabilities", by_group[design.group_of_cell], dims="cell")
        concentrations = pt.specify_shape(data["dirichlet"], len(design.profiles))
        # Normalised Gamma variables are Dirichlet, and compile far faster than a simplex transform.
        log_gammas = pm.Flat("class_coordinates", shape=len(design.profiles))
        gammas = pt.exp(log_gammas)
        pm.Potential("class_prior", (concentrations * log_gammas - gammas).sum())
        proportions = pm.Deterministic("class_proportions", gammas / gammas.sum(), dims="profile")
        table = by_group[design.group_of_cell[design.cell_of]]
        patterns = data["pieces"], data["response_patterns"], data["pattern_weights"]
        pm.Potential("responses", MixtureLogLikelihood()(table, proportions, *patterns)[0])
    return model


def straightforward_model(problem: Problem) -> Any:
    """Build the model as one would first write it: a Bernoulli for each person, item and class.

    It is the baseline for speed, and covers G-DINA, DINA and DINO without monotonicity.

    Examples
    --------
    >>> import pandas as pd
    >>> model = straightforward_model(Problem(pd.DataFrame([[1], [0]]), pd.DataFrame([[1]])))
    >>> [variable.name for variable in model.free_RVs]
    ['group_probabilities', 'class_proportions']
    """
    problem.require_conjugate()
    design = problem.design
    with pm.Model(coords=model_coords(problem)) as model:
        by_group = pm.Beta("group_probabilities", *problem.group_shapes)
        items = pm.Deterministic("item_probabilities", by_group[design.group_of_cell], dims="cell")
        proportions = pm.Dirichlet("class_proportions", problem.concentrations, dims="profile")
        answers = pm.logp(pm.Bernoulli.dist(p=items[design.cell_of]), problem.right[:, :, None])
        conditional = (answers * (problem.right + problem.wrong)[:, :, None]).sum(axis=1)
        people = pt.logsumexp(conditional + pt.log(proportions), axis=1)
        pm.Potential("responses", (problem.row_weights * people).sum())
    return model

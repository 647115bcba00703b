"""A parsimonious fit, from evidence that is pooled across the items of a test.

Three things are learnt from the test as a whole, in the manner of empirical Bayes: how common each
item model is; how guessing and slipping are distributed over the items; and a log-linear shape for
the class proportions. Each round weighs the models of every item at the current fit, and refits
with the most probable ones under those priors. All priors have a bounded weight, so the data
prevail as N grows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cdmref.arrays import Floats
from cdmref.data.responses import Responses
from cdmref.errors import InputError
from cdmref.estimation.estimator import Algorithm, Estimator
from cdmref.estimation.fitter import Fitter
from cdmref.estimation.methods import METHODS
from cdmref.estimation.result import Fit
from cdmref.estimation.solution import Solution, Start
from cdmref.estimation.starts import fixed_start
from cdmref.inference.evidence import normal_likelihoods
from cdmref.inference.free_parameters import FreeParameters
from cdmref.inference.information import require_room
from cdmref.model.item_models import ItemModel
from cdmref.model.model import Model
from cdmref.model.priors import Prior, Shapes
from cdmref.model.structures import STRUCTURES
from cdmref.progress import Progress

# The calibrated test simulates someone of every profile, so its time grows as their square.
_MOST_PROFILES = 2**16
_OTHERWISE = 'test="wald" or rule="wald-simplest"'
_ROUNDS = 3
_TOLERANCE = 1e-4
_MOST_UPDATES = 2000
_CLEAR_GAIN = 10.0  # of the log posterior
# The weights of the priors, in people.
_FIRST_CELL = 16.0
_LEAST_CELL, _MOST_CELL = 2.0, 30.0
_CLASSES, _MOST_SHARE_OF_SAMPLE = 128.0, 0.25
# The prior deviation of a pattern between none and all, as a share of the distance between them.
_SPREAD_BETWEEN = 0.25
# Each model's Dirichlet shape, in items, and the updates of its weight.
_MODEL_SHAPE = 0.5
_POOLING_UPDATES = 30


@dataclass(frozen=True, eq=False)
class Pooled:
    """The last round.

    Attributes
    ----------
    estimator
        The chosen models and the learnt prior.
    anchor
        Its estimates, as those of saturated items.
    items, candidates, probabilities
        The items on several attributes, and each one's posterior probability of each model.
    """

    estimator: Estimator
    anchor: FreeParameters
    items: list[int]
    candidates: list[ItemModel]
    probabilities: Floats


def pool(fit: Fit, reduced: Sequence[ItemModel], progress: bool | None = False) -> Pooled:
    """Choose among the reduced models and the saturated one. The fit serves only as a start."""
    data, saturated = fit.require_data(), fit.specification.saturated()
    require_room(saturated.n_parameters, _OTHERWISE)
    if len(saturated.profiles) > _MOST_PROFILES:
        raise InputError(
            f"The model has {len(saturated.profiles):,} profiles, and the limit for the calibrated "
            f"test and the pooled rule is {_MOST_PROFILES:,}. Use {_OTHERWISE}."
        )
    candidates = [*reduced, saturated.item_models[0]]
    smallest_group = np.bincount(data.group_of_pattern, data.weights).min()
    class_weight = min(_CLASSES, _MOST_SHARE_OF_SAMPLE * smallest_group)
    lower, middle, upper = (_beta(mode, _FIRST_CELL) for mode in (0.25, 0.5, 0.75))
    prior = Prior(lower, middle, upper, classes=1 + class_weight / len(saturated.profiles))
    estimator = Estimator(saturated, METHODS["BMM"], prior, Algorithm(), _TOLERANCE, _MOST_UPDATES)
    starts = fixed_start(saturated), Start.at(fit.specification, fit.params)
    solution = max(map(Fitter(estimator, data).solve, starts), key=lambda own: own.objective)
    anchor = FreeParameters.of(saturated, solution.params)
    with Progress("Weighing the item models", _ROUNDS, progress) as bar:
        for _ in range(_ROUNDS):
            items, probabilities = _weigh(anchor, data, candidates)
            chosen = dict(zip(items, probabilities.argmax(axis=1), strict=True))
            models = tuple(
                candidates[chosen.get(item, -1)] for item in range(len(saturated.item_models))
            )
            right, proportions = saturated.by_pattern(anchor.tables.right), anchor.proportions
            prior = _learnt_prior(saturated, right, proportions, class_weight)
            estimator = replace(estimator, specification=saturated.with_models(models), prior=prior)
            solution = Fitter(estimator, data).solve(Start(right, proportions, anchor.structural))
            anchor = _as_saturated(estimator.specification, solution)
            bar.advance()
    # Monotonicity steadies the fit, but forced on items that clearly lack it, it biases the rest.
    if len(FreeParameters.of(estimator.specification, solution.params).tied_edges):
        free = Fitter(replace(estimator, method=METHODS["BM"]), data)
        if (
            released := free.solve(Start.at(free.model, solution.params))
        ).objective > solution.objective + _CLEAR_GAIN:
            anchor = _as_saturated(estimator.specification, released)
    return Pooled(estimator, anchor, items, candidates, probabilities)


def model_probabilities(log_evidence: Floats) -> Floats:
    """Item x model. An item's prior odds are the other items' probabilities, plus a half each.

    This is the collapsed variational update for a Dirichlet mixture (Asuncion et al., 2009).

    Examples
    --------
    >>> model_probabilities(np.log([[1, 1e-9]] * 4 + [[1, 1]]))[-1].round(2).tolist()
    [0.9, 0.1]
    """
    evidence = np.exp(log_evidence - log_evidence.max(axis=1, keepdims=True))
    probabilities = evidence / evidence.sum(axis=1, keepdims=True)
    for _ in range(_POOLING_UPDATES):
        probabilities = evidence * (probabilities.sum(axis=0) - probabilities + _MODEL_SHAPE)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


def _weigh(
    anchor: FreeParameters, data: Responses, candidates: list[ItemModel]
) -> tuple[list[int], Floats]:
    """The items on several attributes, and their probabilities. The last candidate is saturated."""
    items, evidence = [], []
    for likelihood in normal_likelihoods(anchor, data):
        distinct = [likelihood.members.degrees_of_freedom(model) > 0 for model in candidates[:-1]]
        by_model = np.array([likelihood.log_evidence(model) for model in candidates]).T
        items += likelihood.members.items
        evidence.append(np.where([*distinct, True], by_model, -np.inf))
    return items, model_probabilities(np.vstack(evidence))


def _as_saturated(specification: Model, solution: Solution) -> FreeParameters:
    saturated = specification.saturated()
    tables = saturated.carried_over(solution.tables, specification)
    return FreeParameters(saturated, tables, solution.params.structure)


def _beta(mode: float, weight: float) -> Shapes:
    return 1 + weight * mode, 1 + weight * (1 - mode)


def _learnt_prior(
    specification: Model, right: Floats, proportions: Floats, class_weight: float
) -> Prior:
    first, most = specification.patterns.first, min(_MOST_CELL, len(specification.forms))
    lower, upper = right[:, first[:-1]], right[:, first[1:] - 1]
    spread = _SPREAD_BETWEEN * (upper - lower).mean()
    shapes = 1 + class_weight * _log_linear(specification, proportions.mean(axis=0))
    return Prior(
        none=_matched(lower.mean(), lower.var(), most),
        some=_matched((lower + upper).mean() / 2, spread**2, most),
        all=_matched(upper.mean(), upper.var(), most),
        classes=dict(
            zip(specification.labels.profile_names.tolist(), shapes.tolist(), strict=True)
        ),
    )


def _matched(mean: float, variance: float, most: float) -> Shapes:
    """The Beta with about this mean and variance, and a weight of at ``most``."""
    weight = min(mean * (1 - mean) / variance - 3, most) if variance > 0 else most
    return _beta(mean, max(weight, _LEAST_CELL))


def _log_linear(specification: Model, proportions: Floats) -> Floats:
    """The nearest proportions with no interaction of more than two attributes."""
    two_way, attributes = STRUCTURES["loglinear"], specification.attributes
    two_way.check(attributes)
    return two_way.update(attributes, proportions[None], two_way.start(attributes)[None])[1][0]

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
from cdmref.estimation.method import Method
from cdmref.estimation.methods import METHODS
from cdmref.estimation.result import Fit
from cdmref.estimation.solution import Solution, Start
from cdmref.estimation.starts import fixed_start
from cdmref.inference.evidence import normal_likelihoods
from cdmref.inference.free_parameters import FreeParameters
from cdmref.inference.information import require_room
from cdmref.inference.refitting import saturated_model
from cdmref.inference.restrictions import REDUCED_MODELS, reduced_models
from cdmref.model.item_models import GDINA, ItemModel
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
_FIRST_BETA = 16.0
_LEAST_BETA, _MOST_BETA = 2.0, 30.0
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
    data, saturated = fit.require_data(), saturated_model(fit)
    require_room(saturated.n_parameters, _OTHERWISE)
    if len(saturated.profiles) > _MOST_PROFILES:
        raise InputError(
            f"The model has {len(saturated.profiles):,} profiles, and the limit for the calibrated "
            f"test and the pooled rule is {_MOST_PROFILES:,}. Use {_OTHERWISE}."
        )
    candidates = [*reduced, GDINA]
    smallest_group = np.bincount(data.group_of_pattern, data.weights).min()
    class_weight = min(_CLASSES, _MOST_SHARE_OF_SAMPLE * smallest_group)
    lower, middle, upper = (_beta(mode, _FIRST_BETA) for mode in (0.25, 0.5, 0.75))
    prior = Prior(lower, middle, upper, classes=1 + class_weight / len(saturated.profiles))
    estimator = _rough(saturated, prior)
    starts = fixed_start(saturated), Start.at(fit.specification, fit.params)
    solution = max(map(Fitter(estimator, data).solve, starts), key=lambda found: found.objective)
    anchor = FreeParameters.of(saturated, solution.params)
    with Progress("Weighing the item models", _ROUNDS, progress) as bar:
        for _ in range(_ROUNDS):
            items, probabilities = _weigh(anchor, data, candidates)
            chosen = dict(zip(items, probabilities.argmax(axis=1), strict=True))
            models = tuple(
                candidates[chosen[item]] if item in chosen else kept
                for item, kept in enumerate(saturated.item_models)
            )
            right, proportions = saturated.by_pattern(anchor.tables.right), anchor.proportions
            prior = _learnt_prior(saturated, right, proportions, class_weight)
            estimator = _rough(saturated.with_models(models), prior)
            solution = Fitter(estimator, data).solve(Start(right, proportions, anchor.structural))
            anchor = _as_saturated(saturated, estimator.specification, solution)
            bar.advance()
    # Monotonicity steadies the fit, but forced on items that clearly lack it, it biases the rest.
    if len(FreeParameters.of(estimator.specification, solution.params).tied_edges):
        free = Fitter(replace(estimator, method=METHODS["BM"]), data)
        if (
            released := free.solve(Start.at(free.model, solution.params))
        ).objective > solution.objective + _CLEAR_GAIN:
            anchor = _as_saturated(saturated, estimator.specification, released)
    return Pooled(estimator, anchor, items, candidates, probabilities)


def anchoring_models(tested: Sequence[ItemModel]) -> list[ItemModel]:
    """The candidates for a test's anchor, from which the true item model must not be barred."""
    return list(dict.fromkeys([*reduced_models(REDUCED_MODELS), *tested]))


def modal_method(model: Model, monotone: bool) -> Method:
    """BMM if that is wanted and the fixed probabilities allow it, and otherwise BM."""
    constrained = (block.predictor for block in model.blocks if block.expansion)
    possible = monotone and all(each.monotone_start is not None for each in constrained)
    return METHODS["BMM" if possible else "BM"]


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
        members = likelihood.members
        items += members.items
        evidence.append(np.full((len(members.items), len(candidates)), -np.inf))
        for column, item_model in enumerate(candidates):
            if item_model is GDINA or members.degrees_of_freedom(item_model):
                evidence[-1][:, column] = likelihood.log_evidence(item_model)
    return items, model_probabilities(np.vstack(evidence))


def _rough(model: Model, prior: Prior) -> Estimator:
    return Estimator(
        model, modal_method(model, True), prior, Algorithm(), _TOLERANCE, _MOST_UPDATES
    )


def _as_saturated(saturated: Model, model: Model, solution: Solution) -> FreeParameters:
    tables = saturated.carried_over(solution.tables, model)
    return FreeParameters(saturated, tables, solution.params.structure)


def _beta(mode: float, weight: float) -> Shapes:
    return 1 + weight * mode, 1 + weight * (1 - mode)


def _learnt_prior(model: Model, right: Floats, proportions: Floats, class_weight: float) -> Prior:
    first, most = model.patterns.first, min(_MOST_BETA, len(model.forms))
    lower, upper = right[:, first[:-1]], right[:, first[1:] - 1]
    spread = _SPREAD_BETWEEN * (upper - lower).mean()
    shapes = 1 + class_weight * _log_linear(model, proportions.mean(axis=0))
    return Prior(
        none=_matched(lower.mean(), lower.var(), most),
        some=_matched((lower + upper).mean() / 2, spread**2, most),
        all=_matched(upper.mean(), upper.var(), most),
        classes=dict(zip(model.labels.profile_names.tolist(), shapes.tolist(), strict=True)),
    )


def _matched(mean: float, variance: float, most: float) -> Shapes:
    """The Beta with about this mean and variance, and a weight of at ``most``."""
    weight = min(mean * (1 - mean) / variance - 3, most) if variance > 0 else most
    return _beta(mean, max(weight, _LEAST_BETA))


def _log_linear(model: Model, proportions: Floats) -> Floats:
    """The nearest proportions with no interaction of more than two attributes."""
    two_way, attributes = STRUCTURES["loglinear"], model.attributes
    two_way.check(attributes)
    return two_way.update(attributes, proportions[None], two_way.start(attributes)[None])[1][0]

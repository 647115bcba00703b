"""A fit with the structure Factors as one that lists its profiles, for analyses that need them."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from cdmref.estimation.affording import (
    USUAL_UPDATES,
    WITHOUT_LISTING,
    has_few_profiles,
    require_list,
)
from cdmref.estimation.attributewise.listing import with_listed_profiles
from cdmref.estimation.e_step import Enumerate
from cdmref.estimation.estimator import MOST_UPDATES, TOLERANCE, Algorithm, Estimator
from cdmref.estimation.fitting import estimate
from cdmref.estimation.methods import METHODS
from cdmref.estimation.posterior import Posterior
from cdmref.estimation.proportions import proportions_by_draw
from cdmref.estimation.result import Fit
from cdmref.estimation.stored_draws import DRAWN
from cdmref.model import bayes
from cdmref.model.model import Model, specify
from cdmref.model.structures import SATURATED, STRUCTURES
from cdmref.model.tables import Params, Tables

_DRAWS = 400  # of all chains

_listed: WeakKeyDictionary[Fit, Fit] = WeakKeyDictionary()  # one analysis asks several times


def listed(fit: Fit, purpose: str, instead: str = WITHOUT_LISTING) -> Fit:
    """The fit itself if it lists profiles, and otherwise the nearest that does.

    With few profiles that is a Gibbs fit with some of the same draws, written as class proportions.
    With more it is the posterior mode, from the posterior means. If that is too costly, the refusal
    begins with the ``purpose`` and ends with what works ``instead``.
    """
    model = fit.specification
    if model.lists_profiles:
        return fit
    if fit not in _listed:
        if has_few_profiles(model):
            require_list(model, purpose, instead)
            _listed[fit] = _with_same_draws(fit)
        else:
            require_list(model, purpose, instead, fit.data, USUAL_UPDATES)
            settings = fit.prior, Algorithm(), TOLERANCE, MOST_UPDATES
            estimator = Estimator(for_a_maximum(model), METHODS["BMM"], *settings)
            _listed[fit] = estimate(estimator, fit.require_data(), fit.parameters, fit.seed, False)
    return _listed[fit]


def for_a_maximum(model: Model) -> Model:
    """The model as EM and its relatives can fit it: saturated, if no listed structure equals it."""
    if model.lists_profiles:
        return model
    has_twin = model.structure.name != "factors" and not model.attributes.prerequisites
    structure = STRUCTURES[model.structure.name] if has_twin else SATURATED
    return specify(
        model.q, model.item_models, model.attributes, structure, model.groups, model.fixed
    )


def _with_same_draws(fit: Fit) -> Fit:
    """Its ``objective`` and ``trace`` are still those given the drawn profiles."""
    model, solution = with_listed_profiles(fit.specification), fit.solution
    posterior = _listed_draws(fit, model)
    shares = posterior.proportions.mean(axis=(0, 1), dtype=float)
    shares /= shares.sum(axis=1, keepdims=True)
    params = Params(
        fit.params.effects, model.structure_start, Tables(solution.tables.items, shares)
    )
    if fit.data is None:
        counts, loglik = Tables(fit.counts.items, fit.counts.classes * shares), fit.loglik
    else:
        counts, loglik = Enumerate(model, fit.data)(params.tables)
    solution = replace(
        solution,
        params=params,
        source=counts,
        counts=counts,
        loglik=loglik,
        loglik_error=0.0,
        posterior=posterior,
        nearest=solution.nearest and Tables(solution.nearest.items, shares),
    )
    return replace(
        fit,
        estimator=replace(fit.estimator, specification=model),
        solution=solution,
        answered=fit.coverage.answered,
    )


def _listed_draws(fit: Fit, model: Model) -> Posterior:
    """The Dirichlet of a learnt prior has its usual size, and the centre nearest to each draw."""
    whole = fit.require_draws()[0]
    step = max(whole.loglik.size // _DRAWS, 1)
    kept = {name: getattr(whole, name)[:, ::step] for name in DRAWN}
    posterior = replace(whole, **kept, thinning=whole.thinning * step)
    proportions = proportions_by_draw(fit.specification, posterior.structure)
    centres = np.empty((*proportions.shape[:3], 0))
    if fit.prior is None:
        terms = bayes.centre_terms(model.attributes)[0]
        centres = np.log(proportions) @ np.linalg.pinv(terms - terms.mean(axis=1, keepdims=True))
    return replace(
        posterior,
        proportions=proportions.astype(np.float32),
        structure=centres.astype(np.float32),
        sizes=np.full_like(posterior.sizes, np.exp(bayes.typical_log_size(model.attributes))),
        lists_profiles=True,
    )

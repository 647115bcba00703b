"""Fitting a fit's data again, under another model or method."""

from dataclasses import replace

from cdmref.errors import InputError
from cdmref.estimation.estimator import MOST_UPDATES, TOLERANCE, Algorithm, Estimator
from cdmref.estimation.fitting import estimate, is_higher
from cdmref.estimation.methods import METHODS
from cdmref.estimation.result import Fit
from cdmref.estimation.search import Starts
from cdmref.model.forms import ItemForm
from cdmref.model.model import Model


def require_fit(given: object) -> None:
    """Refuse anything but a fit that has its data."""
    if not isinstance(given, Fit):
        raise InputError(f"Expected the result of cdmref.fit, not {type(given).__name__}.")
    given.require_data()


def likelihood_estimator(specification: Model, monotone: bool = False) -> Estimator:
    """EM or EMM, with the default settings."""
    method = METHODS["EMM" if monotone else "EM"]
    return Estimator(specification, method, None, Algorithm(), TOLERANCE, MOST_UPDATES)


def maximum_likelihood(
    fit: Fit,
    specification: Model | None = None,
    *,
    monotone: bool = False,
    starts: Starts = None,
    progress: bool | None = False,
) -> Fit:
    """The maximum-likelihood fit to the same data, by EM or, if ``monotone``, by EMM.

    ``specification`` must have the fit's groups and profiles; by default it is the fit's own. A fit
    that already is what was asked for comes back as it is. Otherwise the result is the better of
    continuing from the fit and, unless the fit had a single start, of searching afresh; ``starts``
    replaces both.

    Examples
    --------
    >>> import cdmref
    >>> fit = cdmref.fit(*cdmref.example("ecpe"), model="DINA")
    >>> round(maximum_likelihood(fit).loglik, 2)
    -42841.49
    """
    estimator = likelihood_estimator(specification or fit.specification, monotone)
    if fit.estimator.method == estimator.method and fit.converged and starts is None:
        pairs = zip(estimator.specification.forms, fit.specification.forms, strict=True)
        if all(_same_space(*pair) for pair in pairs):
            return restated(fit, estimator.specification)
    return refit(fit, estimator, starts, progress)


def restated(fit: Fit, model: Model) -> Fit:
    """The same estimates in another model that has the same latent groups, as on another link."""
    if model is not fit.specification:
        params = replace(fit.params, effects=model.effects_at(fit.params.tables.right))
        fit = replace(fit, solution=replace(fit.solution, params=params))
    return replace(fit, estimator=replace(fit.estimator, specification=model))


def refit(fit: Fit, estimator: Estimator, starts: Starts, progress: bool | None) -> Fit:
    """Apply another estimator, from the starts that ``maximum_likelihood`` describes."""
    data = fit.require_data()
    if starts is not None:
        return estimate(estimator, data, starts, fit.seed, progress)
    continued = estimate(estimator, data, fit.parameters, fit.seed, progress)
    if fit.search.n_starts == 1:
        return continued
    searched = estimate(estimator, data, None, fit.seed, progress)
    return continued if is_higher(continued, searched) else searched


def _same_space(first: ItemForm, second: ItemForm) -> bool:
    return first is second or all(
        form.is_free and form.n_latent == len(form.patterns) for form in (first, second)
    )

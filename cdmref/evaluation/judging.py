"""The posterior under which a fit is judged: its own, or one sampled for a point fit."""

import math

from cdmref.errors import InputError
from cdmref.estimation.coverage import effective_sizes
from cdmref.estimation.fitting import rough_posterior
from cdmref.estimation.result import Fit
from cdmref.estimation.sampling import why_not_sample

MANY_PEOPLE = "people are so many that sampling would add nothing"
_TOO_LARGE = "the model is too large to sample"
_REVERSED = "an attribute is reversed, and the sampler's items are monotone"
_NOT_MONOTONE = "the answers contradict the sampler's monotone items"


def sampled(fit: Fit, seed: int, progress: bool | None) -> Fit | str:
    """A Gibbs fit as it is; for a point fit a short run of the sampler, or why there is none."""
    if fit.posterior is not None:
        return fit
    if reason := why_not_sample(fit.specification, fit.require_data()):
        return MANY_PEOPLE if reason == "people" else _TOO_LARGE
    if not fit.solution.oriented:
        return _REVERSED
    try:
        rough = rough_posterior(fit, seed=seed, progress=progress)
    except InputError as refusal:
        return f"the sampler cannot take this model ({str(refusal).split('. ')[0].rstrip('.')})"
    return _NOT_MONOTONE if _needs_falling_items(fit, rough) else rough


def _needs_falling_items(fit: Fit, monotone: Fit) -> bool:
    """Whether a fit that is not monotone gains more from that than chance could give it.

    Over the truth, p estimates gain about p / 2 in log-likelihood, with an SD of sqrt(p / 2). In a
    small sample of a mixture they gain up to twice that, so both terms are doubled.
    """
    if fit.diagnostics.monotonicity_violations.empty:
        return False
    gain = (fit.loglik - monotone.loglik) * effective_sizes(fit.require_data()).sum() / fit.n
    return bool(gain > fit.n_parameters + 3 * math.sqrt(2 * fit.n_parameters))

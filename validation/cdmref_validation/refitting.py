"""Fitting a fit's problem again. Nothing else in the certificate reaches inside cdmref."""

from dataclasses import replace
from typing import Any

from cdmref import Algorithm, Fit, Parameters
from cdmref.estimation.cautions import without_fit_warnings as without_fit_warnings
from cdmref.estimation.estimator import MOST_UPDATES, TOLERANCE
from cdmref.estimation.fitting import estimate

DEFAULTS: dict[str, Any] = {"algorithm": Algorithm(), "tol": TOLERANCE, "max_iter": MOST_UPDATES}


def refit(
    fit: Fit, starts: int | Parameters | None, seed: int, progress: bool | None, **changes: Any
) -> Fit:
    """The same model, method and data from other starts, with ``changes`` to those DEFAULTS."""
    return estimate(replace(fit.estimator, **changes), fit.require_data(), starts, seed, progress)

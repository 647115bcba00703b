"""Refitting. cdmref has no public name for that, so its inner ones are here."""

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
    """The same model and data from other starts, with any ``changes`` to its estimator."""
    return estimate(replace(fit.estimator, **changes), fit.require_data(), starts, seed, progress)

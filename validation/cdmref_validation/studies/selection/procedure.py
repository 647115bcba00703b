"""How the model-selection paper fits, tests and selects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

import cdmref
from cdmref.data.qmatrix import QMatrix
from cdmref.data.responses import Responses
from cdmref.estimation.estimator import Algorithm, Estimator
from cdmref.estimation.fitting import estimate
from cdmref.estimation.methods import METHODS
from cdmref.inference.selection import simplest_retained
from cdmref.model.item_models import ModelNames, item_models
from cdmref.model.model import specify
from cdmref_validation.studies.selection.design import LEVEL, REDUCED_MODELS

DESCRIPTION = (
    "Models are fitted by plain EM until the log-likelihood changes by less than 0.001. Wald tests "
    "use each item's own outer-product information. The paper states neither that nor its starting "
    "values; each fit here starts from P = 0.2 + 0.6 x the share of the item's attributes "
    "mastered, with uniform classes."
)

OTHER_START = (
    "The same data sets, with G-DINA started from a DINA item: P = 0.8 for those who have mastered "
    "all its attributes and 0.2 for everyone else. This start was tried after seeing which cells "
    "missed, and no verdict rests on it."
)

_ALGORITHM = Algorithm(accelerate=False, orient=False, criterion="objective")
_TOLERANCE, _MOST_UPDATES = 1e-3, 70_000


def fit_as_published(responses: Responses, q: QMatrix, model: ModelNames = "GDINA") -> cdmref.Fit:
    """Plain EM from the fixed start, with the paper's stopping rule."""
    return estimate(_estimator(q, model), responses, starts=1, seed=0, progress=False)


def fit_from_conjunctive_start(responses: Responses, q: QMatrix) -> cdmref.Fit:
    """The same G-DINA fit from P = 0.2 for all but those who have mastered every attribute."""
    estimator = _estimator(q, "GDINA")
    model = estimator.specification
    right = np.where(model.patterns.n_mastered == model.patterns.n_required, 0.8, 0.2)
    classes = np.full(len(model.profiles), 1 / len(model.profiles))
    return estimate(estimator, responses, model.labels.label(right, classes), 0, progress=False)


def _estimator(q: QMatrix, model: ModelNames) -> Estimator:
    stated = specify(q, item_models(model, q.items))
    return Estimator(stated, METHODS["EM"], None, _ALGORITHM, _TOLERANCE, _MOST_UPDATES)


def wald_p(fit: cdmref.Fit, models: Sequence[str] = REDUCED_MODELS) -> pd.Series:
    """The p value of each reduced model, by ``(item, model)``."""
    return cdmref.item_tests(fit, "wald", "itemwise", models=models, progress=False)["p"]


def select_as_published(fit: cdmref.Fit) -> cdmref.Fit:
    """``select_models(rule="wald-simplest")``, but refitted with the paper's stopping rule."""
    q, chosen = fit.specification.q, simplest_retained(wald_p(fit).unstack(), LEVEL)
    models = chosen.reindex(q.items, fill_value="GDINA")
    return fit_as_published(fit.require_data(), q, models)

"""What the steps of an analysis returned."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cdmref.estimation.result import Fit
from cdmref.evaluation.accuracy import ClassificationAccuracy
from cdmref.evaluation.hierarchy import HierarchyTest
from cdmref.evaluation.identifiability import QCheck
from cdmref.evaluation.item_fit import ItemFit
from cdmref.evaluation.model_fit import ModelFit
from cdmref.evaluation.predictive import PredictiveCheck
from cdmref.evaluation.q_validation import QValidation
from cdmref.inference.cross_validation import Loo
from cdmref.inference.intervals import standard_errors
from cdmref.inference.selection import Selection


@dataclass(frozen=True, eq=False, repr=False)
class Outcomes:
    """Each step's result, from which the findings and the report are made."""

    fit: Fit
    q_check: QCheck | None
    q_validation: QValidation | None
    standard_errors: pd.DataFrame | None
    selection: Selection | None
    comparison: pd.DataFrame | None
    model_fit: ModelFit | None
    item_fit: ItemFit | None
    predictive_check: PredictiveCheck | None
    loo: Loo | None
    accuracy: ClassificationAccuracy | None
    hierarchy_test: HierarchyTest | None
    dif: pd.DataFrame | None
    skipped: pd.Series

    @cached_property
    def category_probabilities(self) -> pd.DataFrame | None:
        """Those of the scores and options with any intervals; ``None`` if all items are binary."""
        if not self.fit.specification.categories.are_worth_listing:
            return None
        if self.standard_errors is None:
            return self.fit.category_probabilities.to_frame()
        return standard_errors(self.fit, of="categories", progress=False)

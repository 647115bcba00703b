"""Running a user's method, so that a slip in it gives a message and never a wrong fit."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from cdmref.errors import InputError
from cdmref.estimation.method import Method, Point
from cdmref.model.model import Model
from cdmref.model.tables import Counts, Params, Tables

_ROUNDING = 1e-8  # of a sum of probabilities; it allows for the floors
_HOW = "End it with: return model.params_from(effects, counts, params)."


@dataclass(frozen=True)
class Guarded(Method):
    """The same method. It is given copies, and what it returns is checked."""

    inner: Method

    def update(self, model: Model, counts: Counts, params: Params) -> Params:
        tables = Tables(params.tables.items.copy(), params.tables.classes.copy())
        copies = {"effects": params.effects.copy(), "structure": params.structure.copy()}
        found = self.inner.update(model, counts, replace(params, tables=tables, **copies))
        if not isinstance(found, Params):
            raise self._error(f"returned {type(found).__name__}. It must return Params")
        for name, new, old in (
            ("effects", found.effects, params.effects),
            ("structure parameters", found.structure, params.structure),
            ("item probabilities", found.tables.items, tables.items),
            ("class proportions", found.tables.classes, tables.classes),
        ):
            if not isinstance(new, np.ndarray) or new.shape != old.shape:
                raise self._error(f"returned {name} that are no array of the shape {old.shape}")
        return found

    def log_prior(self, point: Point) -> float:
        if not isinstance(value := self.inner.log_prior(point), Real):
            raise InputError(
                f"The log_prior of {self.inner.name} must return one number, not {value!r}."
            )
        return float(value)

    def require_valid(self, model: Model, params: Params) -> None:
        """Refuse estimates that are no point of the model."""
        tables = params.tables
        sums = np.append(tables.total, tables.classes.sum(axis=1))
        if abs(sums - 1).max() > _ROUNDING or min(tables.items.min(), tables.classes.min()) < 0:
            raise self._error("returned probabilities or proportions that do not sum to one")
        if abs(model.probabilities(params.effects) - tables.right).max() > _ROUNDING:
            raise self._error(
                "returned probabilities that its effects, or the fixed values, do not give"
            )

    def _error(self, problem: str) -> InputError:
        return InputError(f"The update of {self.inner.name} {problem}. {_HOW}")

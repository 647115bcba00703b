"""Choosing the solver for an item form, and running it over a batch of items."""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from cdmref.arrays import Floats
from cdmref.errors import InputError, whole_number
from cdmref.inference.dissimilarity.curved import ALLOWANCE, solve_curved
from cdmref.inference.dissimilarity.linear import solve_linear
from cdmref.inference.products import tiles
from cdmref.model.forms import ItemForm
from cdmref.model.links import IDENTITY
from cdmref.parallel import Threads
from cdmref.progress import Progress

DEFAULT_TOLERANCE = 1e-6
_LEAST_TOLERANCE = 1e-8
# Splits x patterns, which is what a search's time and memory grow with.
_DEFAULT_WORK = 4_000_000
_MOST_WORK = 100_000_000
# Up to three attributes, a search that ends with a wider gap is run again, for longer.
_SMALL_ITEM = 8
_SMALL_ITEM_GAP = 1e-4
_SMALL_ITEM_SPLITS = 4_000_000
# HiGHS is fastest per item on programmes of about this many patterns.
_PATTERNS_PER_BATCH = 1024
_PATTERNS_PER_SEARCH = 64


@dataclass(frozen=True)
class Solutions:
    """The closest probabilities (item x pattern), their distances and lower bounds on those."""

    probabilities: Floats
    values: Floats
    lower_bounds: Floats


@dataclass(frozen=True)
class Solver:
    """The options that all items of a call share."""

    monotone: bool = False
    tolerance: float = DEFAULT_TOLERANCE
    max_splits: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.monotone, bool | np.bool_):
            raise InputError(f"monotone must be True or False, not {self.monotone!r}.")
        if not (isinstance(self.tolerance, Real) and _LEAST_TOLERANCE <= self.tolerance < 1):
            raise InputError(
                f"tolerance must be at least {_LEAST_TOLERANCE:g} and below 1, "
                f"not {self.tolerance!r}."
            )
        if self.max_splits is not None:
            whole_number("max_splits", self.max_splits, 1)

    def solve(self, form: ItemForm, targets: Floats, progress: Progress) -> Solutions:
        """Approximate each row of ``targets`` (item x pattern) by the form's model."""
        linear = form.is_free or form.model.link is IDENTITY
        n_patterns = len(form.patterns)
        size = (_PATTERNS_PER_BATCH if linear else _PATTERNS_PER_SEARCH) // n_patterns
        # A search can take seconds from four attributes on, so progress is shown item by item.
        parts = tiles(len(targets), max(size, 1) if linear or n_patterns <= _SMALL_ITEM else 1)
        found, bounds = np.empty(targets.shape), np.empty(len(targets))

        def one_part(part: slice) -> int:
            batch = np.array(targets[part], float, order="C")
            found[part], bounds[part] = (
                solve_linear(form, batch, self.monotone) if linear else self._search(form, batch)
            )
            return len(batch)

        with Threads() as threads:
            for count in (map if linear else threads.map)(one_part, parts):
                progress.advance(count)
        # Rounding can leave a probability just outside [0, 1], or a bound just above its value.
        probabilities = np.clip(found, 0, 1)
        values = np.abs(probabilities - targets).sum(axis=1)
        return Solutions(probabilities, values, np.clip(bounds, 0, values))

    def _search(self, form: ItemForm, targets: Floats) -> tuple[Floats, Floats]:
        n_patterns, tolerance = len(form.patterns), float(self.tolerance)
        splits = self._splits(n_patterns)
        found, bounds = solve_curved(form, targets, self.monotone, tolerance, splits)
        if self.max_splits is None and n_patterns <= _SMALL_ITEM:
            gaps = np.abs(found - targets).sum(axis=1) - bounds
            wide = (gaps > _SMALL_ITEM_GAP) & (tolerance < _SMALL_ITEM_GAP)
            if wide.any():
                coarse = _SMALL_ITEM_GAP - 2 * ALLOWANCE * n_patterns
                found[wide], bounds[wide] = solve_curved(
                    form, targets[wide], self.monotone, coarse, _SMALL_ITEM_SPLITS
                )
        return found, bounds

    def _splits(self, n_patterns: int) -> int:
        if self.max_splits is None:
            return _DEFAULT_WORK // max(n_patterns, _SMALL_ITEM)
        if self.max_splits > (most := _MOST_WORK // n_patterns):
            raise InputError(
                f"max_splits can be at most {most:,} for an item with {n_patterns} patterns, "
                "or the search could run out of memory."
            )
        return int(self.max_splits)

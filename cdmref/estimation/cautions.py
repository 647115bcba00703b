"""The warnings that come with a fit."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from cdmref.errors import FitWarning, listing
from cdmref.estimation.result import Fit

_OWN_FILES = (f"{Path(__file__).parents[1]}{os.sep}",)
_silenced = ContextVar("silenced", default=False)


@contextmanager
def without_fit_warnings() -> Iterator[None]:
    """Fit without a ``FitWarning``, in this thread only: Python's filters belong to the process."""
    token = _silenced.set(True)
    try:
        yield
    finally:
        _silenced.reset(token)


def warn_of_problems(fit: Fit) -> None:
    """Issue a ``FitWarning`` for each problem that must not be overlooked."""
    if not _silenced.get():
        for message in _problems(fit):
            warnings.warn(message, FitWarning, skip_file_prefixes=_OWN_FILES)


def _problems(fit: Fit) -> Iterator[str]:
    found = fit.diagnostics
    if not found.converged:
        yield f"{fit.method} did not converge within max_iter={fit.estimator.max_iter} updates."
    if items := found.unanswered_items:
        yield f"Nobody answered item {listing(items)}, so it is not estimable."
    if items := found.constant_items:
        yield f"Everyone gave the same answer to item {listing(items)}."
    if attributes := found.uninformative_attributes:
        yield (
            f"Mastering {listing(attributes)} does not raise the probability of a right answer, so "
            "its classifications cannot be read as mastery."
        )
    yield from found.cautions()

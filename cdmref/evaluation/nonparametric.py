"""Classification without a likelihood, for samples too small to estimate one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cdmref._kernels.layout import MISSING, RIGHT, Flags, Floats, Integers
from cdmref.data.qmatrix import QMatrix
from cdmref.data.reading import Table
from cdmref.data.responses import Responses, read_data
from cdmref.errors import InputError, choose
from cdmref.estimation.result import by_person
from cdmref.evaluation.by_profile import ratio
from cdmref.evaluation.result import Result
from cdmref.model.item_models import item_models
from cdmref.model.specification import specify
from cdmref.model.structures import Hierarchy, read_structure
from cdmref.progress import Progress
from cdmref.tables import Display, counted

_CELLS_AT_ONCE = 2**21  # patterns x profiles
_TIE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class NonparametricClassification(Result):
    """The result of :func:`cdmref.classify_nonparametric`.

    Attributes
    ----------
    profiles
        Person x attribute, 1 for mastery, as from ``Fit.classify``.
    distance, tied
        Each person's squared distance from the ideal answers, and whether another profile was
        as near.
    ideal
        The ideal answer by ``(item, pattern)``.
    n_iter
        How many times everyone was classified.
    """

    method: str
    profiles: pd.DataFrame
    distance: pd.Series
    tied: pd.Series
    ideal: pd.Series
    n_iter: int

    def summary(self) -> Display:
        """How many rows were classified as masters, and how many were ties."""
        facts = {
            "Rows": f"{len(self.profiles):,}, of which {self.tied.sum():,} tied",
            "Mean distance": f"{self.distance.mean():.2f} after {counted(self.n_iter, 'round')}",
        }
        masters = self.profiles.mean().to_frame("masters")
        return Display.of((f"Classification by {self.method}", facts), ("Share of rows", masters))

    def tables(self) -> dict[str, pd.DataFrame]:
        """``people`` and ``ideal``."""
        people = pd.concat([self.profiles, self.distance, self.tied], axis="columns")
        return {"people": people, "ideal": self.ideal.to_frame()}


def classify_nonparametric(
    responses: Table | Responses,
    q: Table | QMatrix,
    method: str = "GNPC",
    *,
    gate: str = "DINA",
    hierarchy: Hierarchy = None,
    progress: bool | None = None,
    **reading: Any,
) -> NonparametricClassification:
    """Give each person the profile whose ideal answers are nearest to their own.

    Distance is the sum of squared differences over the items answered. A tie goes to the fewest
    attributes, then to the profile listed first.

    Parameters
    ----------
    responses, q, hierarchy, progress
        As in :func:`cdmref.fit`.
    method
        ``"NPC"`` (Chiu and Douglas, 2013) takes the ideal answers of ``gate``, each 0 or 1.
        ``"GNPC"`` (Chiu, Sun and Bian, 2018) starts there. It then makes the ideal answer of those
        with some but not all of an item's attributes their mean answer, and classifies again,
        until the total distance stops falling.
    gate
        ``"DINA"`` (an item needs all its attributes) or ``"DINO"`` (any will do).
    **reading
        ``frequencies``, ``sampling_weights``, ``missing`` and ``id_column``, as in ``fit``.

    Examples
    --------
    >>> q = [[1, 0], [0, 1], [1, 1]]
    >>> classify_nonparametric([[1, 0, 0], [1, 1, 1]], q, "NPC").profiles.to_numpy().tolist()
    [[1, 0], [1, 1]]
    """
    method = choose("method", method, {"NPC": "NPC", "GNPC": "GNPC"})
    conjunctive = choose("gate", gate, {"DINA": True, "DINO": False})
    data, checked_q = read_data(responses, q, **reading)
    if data.n == 0:
        raise InputError("Nobody in the responses has an answer and a frequency above zero.")
    structure = read_structure("saturated", hierarchy, checked_q.attributes)
    specification = specify(checked_q, item_models("GDINA", checked_q.items), structure)
    profiles, items = specification.profiles, range(len(checked_q.items))
    groups = np.array([specification.groups_of(item, profiles) for item in items])
    some, every = specification.n_mastered > 0, specification.n_mastered == specification.n_required
    ideal = (every if conjunctive else some).astype(float)

    right, answered = (data.patterns == RIGHT) * 1.0, (data.patterns != MISSING) * 1.0
    n_iter, total = 0, np.inf
    with Progress("Classifying", None, progress) as bar:
        while True:
            nearest, distance, tied = _nearest(right, answered, ideal[groups])
            n_iter, before, total = n_iter + 1, total, float(distance @ data.weights)
            if method == "NPC" or total >= before - _TIE:
                break
            own = groups[:, nearest].ravel()
            sums, sizes = (
                np.bincount(own, (each * data.weights).ravel(), len(ideal))
                for each in (right, answered)
            )
            ideal = np.where(some & ~every, ratio(sums, sizes, ideal), ideal)
            bar.advance()
    people = data.pattern_of_person
    return NonparametricClassification(
        method,
        by_person(data, profiles[nearest].astype(np.int64), checked_q.to_frame().columns),
        pd.Series(distance[people], data.persons.copy(), name="distance"),
        pd.Series(tied[people], data.persons.copy(), name="tied"),
        specification.by_group(ideal, "ideal"),
        n_iter,
    )


def _nearest(right: Floats, answered: Floats, ideal: Floats) -> tuple[Integers, Floats, Flags]:
    """Each pattern's nearest profile, its distance, and whether it was tied."""
    step, parts = max(_CELLS_AT_ONCE // ideal.shape[1], 1), []
    if_right, if_wrong = (1 - ideal) ** 2, ideal**2
    for first in range(0, right.shape[1], step):
        own = slice(first, first + step)
        distances = right[:, own].T @ if_right + (answered[:, own] - right[:, own]).T @ if_wrong
        least = distances.min(axis=1)
        best = distances <= least[:, None] + _TIE
        parts.append((best.argmax(axis=1), least, best.sum(axis=1) > 1))
    nearest, distance, tied = map(np.concatenate, zip(*parts, strict=True))
    return nearest, distance, tied

"""Linear inequalities, restated as bounds on each unknown in terms of the earlier ones.

This is Fourier-Motzkin elimination (Schrijver, Theory of Linear and Integer Programming, 12.2).
An inequality is a row (a, c) that stands for a . y + c >= 0.
"""

import numpy as np

from .arrays import Floats
from .least_squares import nonnegative_fit

_ZERO = 1e-9
# Each step can square the number of inequalities.
_MOST_INEQUALITIES = 5_000


def _distinct(rows: Floats) -> Floats:
    """Scale the rows, and drop repeats and those without an unknown."""
    rows = np.column_stack([rows[:, :-1] * (np.abs(rows[:, :-1]) > _ZERO), rows[:, -1]])
    sizes = np.abs(rows[:, :-1]).max(axis=1)
    rows = rows[sizes > 0] / sizes[sizes > 0, None]
    return rows[np.unique(rows.round(12), axis=0, return_index=True)[1]]


def _needed(rows: Floats, others: Floats) -> Floats:
    """Drop each row that is a positive combination of the rest, plus a positive constant."""
    involved = np.append(rows[:, :-1].any(axis=0), True)
    table = np.vstack([rows, others[~others[:, ~involved].any(axis=1)]])[:, involved]
    table = np.vstack([table, np.eye(table.shape[1])[-1]])
    kept = np.ones(len(table), bool)
    for place, row in enumerate(table[: len(rows)]):
        kept[place] = False
        kept[place] = np.abs(nonnegative_fit(table[kept].T, row) - row).max() > _ZERO
    return rows[kept[: len(rows)]]


def successive_bounds(inequalities: Floats) -> list[tuple[Floats, Floats]]:
    """For each unknown, rows (a, c) whose a . y + c bound it from below, and from above.

    Any values of the earlier unknowns within their bounds leave room for the later ones.

    Examples
    --------
    >>> triangle = np.array([[1.0, 0, 0], [-1, 1, 0], [0, -1, 1]])  # 0 <= x <= y <= 1
    >>> [float(side[0, -1]) for side in successive_bounds(triangle)[0]]
    [0.0, 1.0]
    """
    bounds, rows = [], inequalities
    for unknown in reversed(range(rows.shape[1] - 1)):
        if len(rows) > _MOST_INEQUALITIES:
            raise ValueError(f"its constraints come to over {_MOST_INEQUALITIES:,} inequalities")
        rows = _distinct(rows)
        involving, rows = rows[rows[:, unknown] != 0], rows[rows[:, unknown] == 0]
        involving = _needed(involving, rows)
        factors = involving[:, unknown]
        solved = 0.0 - involving / factors[:, None]
        solved[:, unknown] = 0.0
        lower, upper = solved[factors > 0], solved[factors < 0]
        bounds.append((lower, upper))
        rows = np.vstack([rows, (upper[:, None] - lower).reshape(-1, rows.shape[1])])
    return bounds[::-1]

"""All pairs of items, or on a very long test those within runs of neighbours."""

import numpy as np

from cdmref.arrays import Floats
from cdmref.tables import counted

MOST_PAIRS = 2**15  # all pairs of 256 items, in one group
_SHORTEST_RUN = 8


class Runs:
    """``first`` and ``second`` are each pair's items."""

    def __init__(self, n_items: int, n_groups: int) -> None:
        longest = max(2 * MOST_PAIRS // (n_items * n_groups), _SHORTEST_RUN)
        self._runs = np.array_split(np.arange(n_items), -(-n_items // longest))
        self._within = [np.triu_indices(len(run), 1) for run in self._runs]
        ends = [run[np.array(within)] for run, within in zip(self._runs, self._within, strict=True)]
        self.first, self.second = np.concatenate(ends, axis=1)

    @property
    def note(self) -> str:
        """Which pairs were left out, if any."""
        length = counted(len(self._runs[0]), "neighbouring item")
        return f"Pairs were checked only within runs of {length}." * (len(self._runs) > 1)

    def products(self, left: np.ndarray, right: np.ndarray) -> Floats:
        """Way x pair, from two of item x person: Σ left[first] right[second], and the reverse."""
        parts = []
        for run, within in zip(self._runs, self._within, strict=True):
            table = left[run[0] : run[-1] + 1] @ right[run[0] : run[-1] + 1].T
            parts.append([table[within], table.T[within]])
        return np.concatenate(parts, axis=1, dtype=float)

"""All pairs of items, or on a very long test those within runs of neighbours."""

import numpy as np

from cdmref.arrays import Floats
from cdmref.evaluation.cuts import Cuts
from cdmref.tables import counted

MOST_PAIRS = 2**15  # all pairs of 256 items, in one group
_SHORTEST_RUN = 8


class Runs:
    """``first`` and ``second`` are each pair's cuts, which are of different items."""

    def __init__(self, cuts: Cuts, n_groups: int) -> None:
        n_items = len(cuts.first) - 1
        longest = max(2 * MOST_PAIRS * n_items // (len(cuts) ** 2 * n_groups), _SHORTEST_RUN)
        items = np.array_split(np.arange(n_items), -(-n_items // longest))
        self._longest = len(items[0])
        self._runs = [np.arange(cuts.first[run[0]], cuts.first[run[-1] + 1]) for run in items]
        self._within = [np.nonzero(cuts.item[run, None] < cuts.item[run]) for run in self._runs]
        ends = [run[np.array(within)] for run, within in zip(self._runs, self._within, strict=True)]
        self.first, self.second = np.concatenate(ends, axis=1)

    @property
    def note(self) -> str:
        """Which pairs were left out, if any."""
        length = counted(self._longest, "neighbouring item")
        return f"Pairs were checked only within runs of {length}." * (len(self._runs) > 1)

    def products(self, left: np.ndarray, right: np.ndarray) -> Floats:
        """Way x pair, from two of item x person: Σ left[first] right[second], and the reverse."""
        parts = []
        for run, within in zip(self._runs, self._within, strict=True):
            table = left[run[0] : run[-1] + 1] @ right[run[0] : run[-1] + 1].T
            parts.append([table[within], table.T[within]])
        return np.concatenate(parts, axis=1, dtype=float)

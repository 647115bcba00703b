"""Answers as rows of zeros and ones, whose products are counts."""

import numpy as np

from cdmref.arrays import MISSING, RIGHT, Codes, Floats


class Indicators:
    """A row for a right answer to each item, and rows for having answered.

    The last row is all ones, and serves every item that everyone answered.
    """

    def __init__(self, patterns: Codes) -> None:
        self._patterns = patterns
        self._incomplete = np.flatnonzero(patterns.max(axis=1) == MISSING)
        self.n_rows = len(patterns) + len(self._incomplete) + 1
        self.answered_row = np.full(len(patterns), self.n_rows - 1)
        self.answered_row[self._incomplete] = np.arange(len(patterns), self.n_rows - 1)

    def times(self, factors: Floats, tile: slice) -> Floats:
        """Row x pattern for some response patterns, each multiplied by its factor."""
        codes = self._patterns[:, tile]
        rows = np.empty((self.n_rows, codes.shape[1]))
        rows[: len(codes)] = codes == RIGHT
        rows[len(codes) : -1] = codes[self._incomplete] != MISSING
        rows[-1] = 1.0
        rows *= factors[tile]
        return rows

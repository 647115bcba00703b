"""What the results of all evaluations can do."""

from abc import ABC, abstractmethod
from typing import Any

import pandas as pd

from cdmref.tables import Display

_SMALLEST_P = 0.001


class Result(ABC):
    """Shows its summary in a terminal or a notebook, and gives its numbers as tidy tables."""

    @abstractmethod
    def summary(self) -> Display:
        """The result at a glance."""

    @abstractmethod
    def tables(self) -> dict[str, pd.DataFrame]:
        """Every table by name, with one observation to a row."""

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def two_levels(names: list[str], levels: Any, codes: Any) -> pd.MultiIndex:
    """From two indexes, and arrays of positions in them that pandas need not check."""
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def p_text(p: float) -> str:
    """``"p = 0.032"`` or ``"p < 0.001"``."""
    return "p < 0.001" if p < _SMALLEST_P else f"p = {p:.3f}"

"""Small tests with steps, options, strategies, levels and misconceptions."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

import cdmref


@dataclass(frozen=True)
class Kind:
    """A test on the attributes A, B and C, and the models that make and fit its answers.

    ``rows`` has a word for each item: its q-vectors, with > between steps, / between options and
    | between strategies. The first option is the key.
    """

    rows: str
    model: str | dict[str, str] | None = None
    declared: dict[str, Any] = field(default_factory=dict)

    @property
    def q(self) -> cdmref.QMatrix:
        """With its declarations. The items are I1, I2 and so on."""
        rows, key = [], dict[str, str]()
        for number, word in enumerate(self.rows.split(), start=1):
            for place, digits in enumerate(re.split("[>/|]", word)):
                step, strategy = (place + 1 if sign in word else None for sign in ">|")
                option = "ABCDE"[place] if "/" in word else None
                rows.append((f"I{number}", step, option, strategy, *map(int, digits)))
            key |= {f"I{number}": "A"} if "/" in word else {}
        labels = ["item", "step", "option", "strategy"]
        table = pd.DataFrame(rows, columns=[*labels, *"ABC"[: len(rows[0]) - len(labels)]])
        table = table.astype({"step": "Int64", "strategy": "Int64"}).dropna(axis=1, how="all")
        return cdmref.QMatrix(table, key=key or None, **self.declared)

    @property
    def models(self) -> str | dict[str, str] | None:
        """For ``cdmref.fit``. An item that a mapping leaves out has the usual model of its kind."""
        if not isinstance(self.model, dict):
            return self.model
        words = enumerate(self.rows.split(), start=1)
        usual = {
            f"I{at}": "MCDINA" if "/" in word else "MSDINA" if "|" in word else "GDINA"
            for at, word in words
        }
        return usual | self.model

    def responses(self, n: int, rng: np.random.Generator, missing: float = 0.0) -> pd.DataFrame:
        """Of so many people, with that share of the answers missing."""
        rates = (0.08, 0.2)
        drawn = cdmref.simulate(self.q, n, self.models, rates, rates, seed=rng).responses
        return drawn.mask(rng.random(drawn.shape) < missing)


_SINGLE = "100 010 001 100 010 001"
_LEVELS = "10 01 20 02 10 01 20 02 11 21 12"
KINDS = {
    "sequential": Kind(f"{_SINGLE} 100>010 001>110 010>001>101 110>110"),
    # The third and fourth nominal items have overlapping options that need as much as each other.
    "options": Kind(
        f"{_SINGLE} 100/000/000 110/100/010/000 111/000/100/010 100/010/000 001/001/000"
    ),
    "levels": Kind(_LEVELS, declared={"levels": 3}),
    "GDM": Kind(_LEVELS.replace("2", "1"), "GDM", {"levels": 3}),
    "strategies": Kind(f"{_SINGLE} 100|011 110|001 110|011 100|010|001"),
    "bug-DINO": Kind(f"{_SINGLE} 110 011 101 111", "BUGDINO"),
    "SISM": Kind(f"{_SINGLE} 101 011 110 111", "SISM", {"misconceptions": ["C"]}),
    "mixed": Kind(
        "100 010 020 001 100 010 020 001 101 110 100>020 010>020>001 120/100/010/000 100|020",
        {"I4": "BUGDINO", "I6": "GDM", "I9": "SISM"},
        {"levels": {"B": 3}, "misconceptions": ["C"]},
    ),
}

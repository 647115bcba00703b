"""Random tests of each kind: ordered scores, options, levels, strategies and misconceptions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

import cdmref
from cdmref.arrays import Integers

# From an item's attributes, in a random order, to the attributes of each of its rows of Q.
type Rows = Callable[[list[int], int, np.random.Generator], list[list[int]]]

_N_OPTIONS = 4


def _one_row(needed: list[int], *_: object) -> list[list[int]]:
    return [needed]


def _steps(needed: list[int], _: int, rng: np.random.Generator) -> list[list[int]]:
    """A step for each attribute. Half of the later ones need that of the step before as well."""
    return [needed[max(at - int(rng.integers(2)), 0) : at + 1] for at in range(len(needed))]


def _options(needed: list[int], _: int, rng: np.random.Generator) -> list[list[int]]:
    """The key, distractors that each need one attribute less, and uncoded ones; shuffled."""
    return [needed[: max(len(needed) - fewer, 0)] for fewer in rng.permutation(_N_OPTIONS)]


def _strategies(needed: list[int], n_attributes: int, rng: np.random.Generator) -> list[list[int]]:
    """With several attributes, a second strategy puts another in the place of one."""
    others = np.setdiff1d(np.arange(n_attributes), needed)
    return [needed, [*needed[1:], rng.choice(others)]] if len(needed) > 1 else [needed]


class Kind(NamedTuple):
    """An item model, and how a Q-matrix is written for it. ``label`` names an item's rows."""

    model: str
    label: str = ""
    rows: Rows = _one_row
    levels: int = 2
    names_levels: bool = False
    share_harmful: float = 0.0

    def n_attributes(self, if_binary: int) -> int:
        """Three attributes with levels give about as many profiles as four or five without."""
        return 3 if self.levels > 2 else if_binary

    def q(self, n_items: int, n_attributes: int, rng: np.random.Generator) -> cdmref.QMatrix:
        """Half of the items need one attribute, a third two and the rest three."""
        labels, entries = [], []
        for item, size in enumerate(_sizes(n_items)):
            others = 1 + rng.permutation(n_attributes - 1)[: size - 1]
            needed = (item + np.r_[0, others]) % n_attributes
            # The items on one attribute take its levels in turn.
            levels = rng.integers(1, self.levels, n_attributes)
            levels[needed[0]] = 1 + item // n_attributes % (self.levels - 1)
            for at, row in enumerate(self.rows(needed.tolist(), n_attributes, rng), 1):
                labels.append((f"I{item + 1:02}", at))
                entries.append(np.isin(range(n_attributes), row) * levels**self.names_levels)
        names = [f"A{at + 1}" for at in range(n_attributes)]
        index = pd.MultiIndex.from_tuples(labels, names=["item", self.label])
        table = pd.DataFrame(entries, index if self.label else index.droplevel(1), names)
        harmful = names[n_attributes - int(self.share_harmful * n_attributes) :]
        return cdmref.QMatrix(table, levels=self.levels, misconceptions=harmful)


def _sizes(n_items: int) -> Integers:
    return 1 + np.digitize(np.arange(n_items) * 6, [3 * n_items, 5 * n_items])


KINDS = {
    "sequential": Kind("GDINA", "step", _steps),
    "MC-DINA": Kind("MCDINA", "option", _options),
    "pG-DINA": Kind("GDINA", levels=3, names_levels=True),
    "GDM": Kind("GDM", levels=3),
    "MS-DINA": Kind("MSDINA", "strategy", _strategies),
    "bug-DINO": Kind("BUGDINO", share_harmful=1.0),
    "SISM": Kind("SISM", share_harmful=0.5),
}

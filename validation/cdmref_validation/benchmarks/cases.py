"""The data sets that are timed."""

from dataclasses import dataclass
from itertools import combinations, cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd

import cdmref
from cdmref.data.responses import read_data


@dataclass(frozen=True, eq=False)
class Case:
    """Responses and a Q-matrix, in memory."""

    name: str
    responses: pd.DataFrame
    q: pd.DataFrame

    @property
    def complete(self) -> bool:
        """Whether everyone answered every item."""
        return not self.responses.isna().any(axis=None)


def simulated(n: int, n_items: int = 30, n_attributes: int = 5, model: str = "GDINA") -> Case:
    """A test whose items require one, two and three attributes in equal numbers."""
    q = np.zeros((n_items, n_attributes), int)
    n_single = max(n_items // 3, n_attributes)
    sizes = [n_single, (n_items - n_single) // 2, (n_items - n_single + 1) // 2]
    rng, row = np.random.default_rng(0), 0
    for required, size in enumerate(sizes, 1):
        choices = rng.permutation(list(combinations(range(n_attributes), required)))
        for attributes in islice(cycle(choices), size):
            q[row, attributes] = 1
            row += 1
    rates = 0.1, 0.3
    data = cdmref.simulate(q, n, model, rates, rates, "higher-order", progress=False)
    return Case(f"N={n:,} J={n_items} K={n_attributes}", data.responses, data.q)


def built_in() -> list[Case]:
    """The two public data sets, and simulated ones from a classroom to a survey."""
    public = [Case(name, *cdmref.example(name)) for name in ("ecpe", "fraction")]
    return public + [simulated(n) for n in (50, 200, 1000, 5000)]


def from_folder(folder: Path) -> list[Case]:
    """Every ``responses.csv`` with its ``q.csv``, in a folder or one level below it."""
    cases = []
    for path in sorted([*folder.glob("responses.csv"), *folder.glob("*/responses.csv")]):
        data, q = read_data(path, path.with_name("q.csv"))
        frame = data.to_frame()
        frame = frame if frame.isna().any(axis=None) else frame.astype(int)
        cases.append(Case(path.resolve().parent.name, frame, q.to_frame()))
    if not cases:
        raise cdmref.InputError(f"There is no responses.csv in {folder} or one level below it.")
    return cases

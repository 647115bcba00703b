import json
from itertools import compress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm

PEERS = Path(__file__).parent / "peers"
# The DTMR data are GPL, so they are used only where they lie beside the checkout.
OUTSIDE = Path(__file__).parents[3] / "shared" / "data"


@pytest.fixture(scope="session")
def peer_data():
    def load(name):
        folder = PEERS / name if (PEERS / name).exists() else OUTSIDE / name
        if not folder.exists():
            pytest.skip(f"{name} is not available")
        peers = json.loads((folder / "peers.json").read_text())
        if name in ("ecpe", "fraction"):
            return *cdm.example(name), peers
        return (
            pd.read_csv(folder / "responses.csv"),
            pd.read_csv(folder / "q.csv", index_col=0),
            peers,
        )

    return load


@pytest.fixture(scope="session")
def q():
    rows = [[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 3 + [[1, 1, 0], [1, 0, 1], [0, 1, 1], [1, 1, 1]]
    return pd.DataFrame(rows, [f"i{number}" for number in range(13)], ["a", "b", "c"])


@pytest.fixture(scope="session")
def responses(q):
    return cdm.simulate(q, 600, guess=(0.1, 0.25), slip=(0.1, 0.25), seed=1).responses


@pytest.fixture(scope="session")
def log_joint():
    """Person x profile log(proportion x likelihood), written out the long way."""

    def compute(parameters, responses, q):
        proportions, answers = parameters.class_proportions, responses[q.index].to_numpy(float)
        by_label = parameters.item_probabilities.to_dict()
        right = np.empty((len(proportions), len(q)))
        for row, profile in enumerate(proportions.index):
            patterns = ["".join(compress(profile, required)) for required in q.to_numpy()]
            right[row] = [by_label[label] for label in zip(q.index, patterns, strict=True)]
        joint = (answers == 1) @ np.log(right).T + (answers == 0) @ np.log1p(-right).T
        return pd.DataFrame(joint + np.log(proportions.to_numpy()), columns=proportions.index)

    return compute


@pytest.fixture(scope="session")
def distance():
    def largest(first, second):
        first, second = (getattr(each, "parameters", each) for each in (first, second))
        items = first.item_probabilities - second.item_probabilities
        classes = first.class_proportions - second.class_proportions
        return np.abs(np.concatenate([items, classes])).max()

    return largest

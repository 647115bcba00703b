import numpy as np
import pandas as pd
import pytest

import cdmref


@pytest.fixture(scope="session")
def mixed():
    """Twelve items on one attribute, and one of each model on several."""
    q = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1]] * 4 + [[1, 1, 0], [0, 1, 1], [1, 1, 1]] * 2)
    models = ["GDINA"] * 12 + ["DINA", "DINO", "ACDM", "RRUM", "DINO", "DINA"]
    return cdmref.simulate(q, 3000, models, guess=0.1, slip=0.15, seed=1)


@pytest.fixture(scope="session")
def mixed_fit(mixed):
    return cdmref.fit(mixed.responses, mixed.q, method="EM", starts=1)


@pytest.fixture(scope="session")
def assert_same_tests():
    """The calibrated test is simulated, so its distances agree only within its noise."""

    def check(test, first, second):
        if test != "calibrated":
            return pd.testing.assert_frame_equal(first, second, rtol=5e-3, atol=5e-3)
        pd.testing.assert_frame_equal(first[["df", "note"]], second[["df", "note"]])
        return np.testing.assert_allclose(
            np.sqrt(first["statistic"]), np.sqrt(second["statistic"]), rtol=0.1, atol=0.3
        )

    return check


@pytest.fixture(scope="session")
def ecpe_fit():
    return cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1)

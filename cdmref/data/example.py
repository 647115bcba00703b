"""The data sets that come with cdmref."""

from pathlib import Path

import pandas as pd

from cdmref.errors import choose

_FOLDER = Path(__file__).parent / "examples"


def example(name: str = "ecpe") -> tuple[pd.DataFrame, pd.DataFrame]:
    """Load the responses and the Q-matrix of a public data set.

    Parameters
    ----------
    name
        ``"ecpe"``, an English grammar test (Templin and Hoffman, 2013), or ``"fraction"``, a
        fraction subtraction test (Tatsuoka, 1984; Q-matrix of de la Torre and Douglas, 2004).

    Examples
    --------
    >>> responses, q = example("ecpe")
    >>> responses.shape, q.shape
    ((2922, 28), (28, 3))
    """
    folder = choose("example", name, {each: _FOLDER / each for each in ("ecpe", "fraction")})
    return pd.read_csv(folder / "responses.csv"), pd.read_csv(folder / "q.csv", index_col="item")

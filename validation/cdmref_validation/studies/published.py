"""The figures that the papers report, and targets. ``data/README.md`` credits each table."""

from pathlib import Path

import pandas as pd

from cdmref.errors import choose

_FOLDER = Path(__file__).parent / "data"


def published(name: str) -> pd.DataFrame:
    """A published table, one row to a cell or a condition.

    Examples
    --------
    >>> published("selection_type_one_error").iloc[0].tolist()[1:4]
    ['higher-order', 'high', 'LLM']
    """
    files = {path.stem: path for path in sorted(_FOLDER.glob("*.csv"))}
    return pd.read_csv(choose("published table", name, files))

"""The fits that are matched with other programs' values are also certified."""

from pathlib import Path

import pandas as pd
import pytest

import cdmref
from cdmref_validation import certify

FOLDER = Path(__file__).parents[1] / "fitting" / "extended"


def from_design_file():
    """A model for each item, whose design matrix is the one in the file."""
    table = pd.read_csv(FOLDER / "own_design" / "design.csv", dtype={"pattern": str})

    def model(item, rows):
        matrix = rows.pivot_table("value", "pattern", "term", sort=False)
        return cdmref.ItemModel(
            item, lambda patterns: matrix.loc[["".join(map(str, p)) for p in patterns]], "logit"
        )

    return {item: model(item, rows) for item, rows in table.groupby("item")}


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ("fixed_items", {"fixed": FOLDER / "fixed_items" / "fixed.csv"}),
        ("fixed_items", {"fixed": FOLDER / "fixed_items" / "all_fixed.csv"}),
        ("own_design", {"model": from_design_file()}),
        ("own_design", {"model": "LCDM2"}),
        ("shared_parameters", {"model": "NIDA"}),
        ("shared_parameters", {"model": "NIDO"}),
        ("lasso", {"model": "LCDM", "method": cdmref.Lasso(0.002)}),
        ("lasso", {"model": "LCDM", "method": cdmref.Lasso(0.01)}),
    ],
)
def test_the_fit_is_certified(data, options):
    files = FOLDER / data / "responses.csv", FOLDER / data / "q.csv"
    certificate = certify(cdmref.fit(*files, starts=1, **{"method": "EM"} | options))
    assert certificate.passed, certificate
    assert {"KKT", "fixed point", "information"} <= set(certificate.checks.index)

"""Another program's estimates, as spreadsheets and R save them."""

from pathlib import Path

import pandas as pd
import pytest

import cdmref
from cdmref.estimation.given import read_parameters
from cdmref_validation import audit

CLEAN = Path(__file__).parent / "ecpe_estimates/converged.csv"
TEXTS = pd.read_csv(CLEAN, dtype=str)

SAVED = {
    "decimal commas": lambda: TEXTS.replace(r"\.", ",", regex=True).to_csv(sep=";", index=False),
    "capitals": lambda: TEXTS.rename(columns=str.title).to_csv(index=False),
    "zeros lost": lambda: TEXTS.astype({"pattern": int}).to_csv(index=False),
    "patterns as decimals": lambda: TEXTS.astype({"pattern": float}).to_csv(index=False),
    "NA for no item": lambda: TEXTS.to_csv(na_rep="NA"),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_estimates_saved_another_way_read_the_same(save, tmp_path):
    (tmp_path / "estimates.csv").write_text(save())
    assert read_parameters(tmp_path / "estimates.csv") == read_parameters(CLEAN)


def test_a_frame_of_numbers_with_another_spelling_of_the_items():
    table = pd.read_csv(CLEAN).replace({"item": {"E": "e."}}, regex=True)
    assert audit(*cdmref.example("ecpe"), table, starts=1).verdict == "correct"

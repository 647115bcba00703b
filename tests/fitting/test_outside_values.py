"""Fixed, shared, penalised and user-defined item parameters, against what R's packages give."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm

FOLDER = Path(__file__).parent / "extended"


def fitted(name, **options):
    return cdm.fit(FOLDER / name / "responses.csv", FOLDER / name / "q.csv", **options)


def peer(name, fit):
    return json.loads((FOLDER / name / "peers.json").read_text())["fits"][fit]


def assert_matches(fit, expected, loglik=1e-5, estimates=1e-5):
    assert fit.loglik == pytest.approx(expected["loglik"], abs=loglik)
    assert fit.n_parameters == expected["n_parameters"]
    theirs = cdm.Parameters(expected["item_probabilities"], expected["class_proportions"])
    for part in ("item_probabilities", "class_proportions"):
        assert (getattr(fit, part) - getattr(theirs, part)).abs().max(skipna=False) < estimates


@pytest.mark.parametrize(("file", "name"), [("fixed.csv", "some"), ("all_fixed.csv", "all")])
def test_fixed_items(file, name):
    fit = fitted("fixed_items", method="EM", fixed=FOLDER / "fixed_items" / file)
    assert_matches(fit, peer("fixed_items", name))


def two_way(patterns):
    first, second = np.triu_indices(patterns.shape[1], 1)
    return np.c_[np.ones(len(patterns)), patterns, patterns[:, first] * patterns[:, second]]


def listed_designs():
    """A model for each item, from the rows of a file."""
    table = pd.read_csv(FOLDER / "own_design/design.csv", dtype={"pattern": str})
    models = {}
    for item, rows in table.groupby("item"):
        matrix = rows.pivot(index="pattern", columns="term", values="value").fillna(0.0)

        def design(patterns, matrix=matrix):
            return matrix.loc[["".join(map(str, row)) for row in patterns]]

        models[item] = cdm.ItemModel("listed", design, "logit")
    return models


@pytest.mark.parametrize(
    "model", ["LCDM2", cdm.ItemModel("two-way", two_way, "logit"), listed_designs()]
)
def test_own_design(model):
    fit, expected = fitted("own_design", method="EM", model=model), peer("own_design", "two_way")
    assert_matches(fit, expected)
    effects = {"/".join(label): value for label, value in fit.item_effects().items()}
    assert effects == pytest.approx(expected["effects"], abs=1e-4)


@pytest.mark.parametrize(("model", "name"), [("NIDA", "NIDA/direct"), ("NIDO", "NIDO")])
def test_shared_parameters(model, name):
    fit = fitted("shared_parameters", method="EM", model=model)
    expected = peer("shared_parameters", name)
    assert_matches(fit, expected)
    for (_, term), value in fit.item_effects().items():
        assert value == pytest.approx(expected["effects"][term.replace(" ", "/")], abs=1e-5)


@pytest.mark.parametrize("strength", [0.002, 0.01])
def test_lasso(strength):
    fit = fitted("lasso", model="LCDM", method=cdm.Lasso(strength))
    expected = peer("lasso", str(strength))
    ours = pd.Series({"/".join(label): value for label, value in fit.item_effects().items()})
    theirs = pd.Series(expected["effects"])
    assert set(ours.index[ours == 0]) == set(theirs.index[theirs == 0])
    assert fit.n_parameters == expected["n_parameters"]
    assert fit.objective > expected["loglik"] - expected["penalty"]
    # CDM's gradients are off by up to 1% of the penalty's slope, so its estimates are those of
    # some strength within 1% for each effect. Ours at 1% less and more show how far that reaches.
    weaker, stronger = (
        fitted("lasso", model="LCDM", method=cdm.Lasso(strength * factor), starts=fit.parameters)
        for factor in (0.99, 1.01)
    )
    assert stronger.loglik < expected["loglik"] < weaker.loglik
    assert (ours - theirs).abs().max() < (
        weaker.item_effects() - stronger.item_effects()
    ).abs().max()

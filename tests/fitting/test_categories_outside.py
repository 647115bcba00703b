"""EM on ordered and nominal items, levels, strategies and misconceptions, against R's GDINA."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cdmref as cdm

FOLDER = Path(__file__).parent / "extended"
DECLARED = {"levels": {"levels": 3}, "misconceptions": {"misconceptions": ["B1", "B2"]}}
CASES = [
    ("sequential", "GDINA"),
    ("sequential", "DINA"),
    ("multiple_choice", "MCDINA"),
    ("levels", "GDINA"),
    ("levels", "DINA"),
    ("multiple_strategies", "MSDINA"),
    ("bug_dino", "BUGDINO"),
    ("misconceptions", "SISM"),
]


@cache
def fitted(name, model):
    q = cdm.QMatrix(FOLDER / name / "q.csv", **DECLARED.get(name, {}))
    fit = cdm.fit(FOLDER / name / "responses.csv", q, model=model, method="EM", starts=1)
    return fit, json.loads((FOLDER / name / "peers.json").read_text())["fits"][model]


def flat(nested):
    if not isinstance(nested, dict):
        return {(): nested}
    return {(key, *path): end for key, each in nested.items() for path, end in flat(each).items()}


def by_part(by_step):
    """As ``item_probabilities`` labels them."""
    return pd.Series(
        {
            (f"{item} step {step}" if len(by_step[item]) > 1 else item, pattern): value
            for (item, step, pattern), value in flat(by_step).items()
        }
    )


def required(fit, item):
    return fit.q.loc[item].any().to_numpy()


def among(digits, kept):
    return "".join(np.compress(kept, list(digits)))


def assert_same(ours, theirs, **tolerance):
    assert set(ours.index) == set(theirs.index)
    np.testing.assert_allclose(ours[theirs.index], theirs, **{"rtol": 0, "atol": 1e-5} | tolerance)


@pytest.mark.parametrize(("name", "model"), CASES)
def test_the_maximum_is_that_of_gdina(name, model):
    fit, peer = fitted(name, model)
    assert fit.loglik == pytest.approx(peer["loglik"], abs=1e-5, rel=0)
    assert fit.n_parameters == peer["n_parameters"]
    assert_same(fit.class_proportions, pd.Series(peer["class_proportions"]))
    if name == "sequential":
        assert_same(fit.item_probabilities, by_part(peer["step_probabilities"]))
    elif name == "multiple_choice":
        theirs = pd.Series(flat(peer["option_probabilities"]))
        kept = {item: required(fit, item) for item in fit.key.index}
        cells = [(item, option, among(digits, kept[item])) for item, option, digits in theirs.index]
        assert_same(fit.category_probabilities, theirs.set_axis(pd.MultiIndex.from_tuples(cells)))
    else:
        assert_same(fit.item_probabilities, pd.Series(flat(peer["item_probabilities"])))


def test_a_score_is_passing_every_step_up_to_it_and_failing_the_next():
    fit, peer = fitted("sequential", "GDINA")
    for (item, score, pattern), ours in fit.category_probabilities.items():
        rows = fit.q.loc[item].loc[:, required(fit, item)]
        steps = peer["step_probabilities"][item]
        passing = [steps[step][among(pattern, row)] for step, row in rows.iterrows()] + [0.0]
        theirs = np.prod(passing[: int(score)]) * (1 - passing[int(score)])
        assert ours == pytest.approx(theirs, abs=1e-5)


@pytest.mark.parametrize("model", ["GDINA", "DINA"])
def test_the_outer_product_errors_of_steps_are_those_of_gdina(model):
    fit, peer = fitted("sequential", model)
    errors = cdm.standard_errors(fit, "outer")["se"]
    assert_same(errors, by_part(peer["standard_errors_outer"]), rtol=1e-4, atol=0)


@pytest.mark.parametrize(("name", "model"), [CASES[at] for at in (2, 3, 6, 7)])
def test_a_start_in_which_an_attribute_is_reversed_ends_the_right_way_round(name, model):
    fit, _ = fitted(name, model)
    specification, start = fit.specification, fit.item_probabilities
    parts = specification.q.to_frame().filter(like=fit.q.columns[-1]).any(axis=1)
    flipped = start.where(~parts[start.index.get_level_values("item")].to_numpy(), 1 - start)
    start = cdm.Parameters(flipped, fit.class_proportions)
    again = cdm.fit(fit.data, specification.q, model=model, method="EM", starts=start)
    assert_same(again.class_proportions, fit.class_proportions)

"""The papers' designs, and the criteria computed on them."""

import numpy as np
import pytest

import cdmref
from cdmref.estimation.solution import Solution
from cdmref.simulation.recovery import recovery
from cdmref_validation.studies.estimators import design as estimators
from cdmref_validation.studies.estimators.runs import instability, main_study, saturated
from cdmref_validation.studies.published import published
from cdmref_validation.studies.selection import design as selection


def test_q_matrices_have_the_published_shape():
    q = selection.Q.values
    assert q.sum(axis=1).tolist() == [1] * 10 + [2] * 10 + [3] * 10
    assert q[[5, 12, 19, 25]].tolist() == [
        [1, 0, 0, 0, 0],
        [1, 0, 0, 1, 0],
        [0, 0, 0, 1, 1],
        [1, 0, 0, 1, 1],
    ]
    assert [saturated(each).n_latent for each in estimators.Q_MATRICES.values()] == [70, 140]


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        ("selection_type_one_error", 72),
        ("selection_power", 144),
        ("selection_classification", 45),
        ("estimators_nonconvergence", 48),
    ],
)
def test_published_tables_are_whole(name, rows):
    table = published(name)
    assert len(table.dropna().drop_duplicates(table.columns[:-1])) == rows


def test_an_additive_item_has_equal_effects_on_its_link():
    condition = {"n": 50, "distribution": "uniform", "quality": "low", "generating_model": "RRUM"}
    none, first, second, both = selection.generate(condition, 3).probabilities[20:24]
    assert 0.25 <= none <= 0.35
    assert 0.65 <= both <= 0.75
    assert [first, second] == pytest.approx([np.sqrt(none * both)] * 2)


def test_a_start_has_equal_effects_and_half_of_the_people_master_each_attribute():
    model = saturated(estimators.Q_MATRICES[15])
    start = estimators.draw_start(model, np.random.default_rng(0))
    effects = np.linalg.solve(model.forms[-1].design, start.right[0, -8:])
    assert effects[1:] == pytest.approx([effects[1]] * 7)
    assert start.proportions[0] @ model.profiles == pytest.approx([0.5] * 5, abs=0.015)
    assert start.proportions[0, 0] > 2 / 32  # the attributes are correlated


def test_both_kinds_of_iteration_get_the_same_data_and_start():
    plain, accelerated = (
        cdmref.run_replication(main_study(accelerate), estimators.EXAMPLE | {"n": 1000}).rows
        for accelerate in (False, True)
    )
    assert plain["seed"].equals(accelerated["seed"])
    assert (plain["updates"] > accelerated["updates"]).all()
    assert plain["objective"].iloc[-1] == pytest.approx(accelerated["objective"].iloc[-1], abs=1e-4)


def test_criteria_agree_with_a_fits_diagnostics():
    sample = estimators.generate(estimators.EXAMPLE | {"quality": "low"}, 1)
    fit = cdmref.fit(sample.responses, sample.q, method="EM", starts=1)
    row, found = recovery(sample, fit.specification, fit.solution), fit.diagnostics
    counts = [
        len(found.boundary_items),
        len(found.boundary_classes),
        len(found.extreme),
        len(found.monotonicity_violations),
    ]
    assert min(counts) > 0
    ours = 70 * row["boundary_items"], 32 * row["boundary_classes"], 70 * row["extreme"]
    assert [*ours, row["violations"]] == pytest.approx(counts)
    assert row["empty_group"] == (len(found.empty_groups) > 0)
    assert row["bias"] == pytest.approx((fit.item_probabilities - sample.probabilities).mean())
    assert row["profile_accuracy"] == pytest.approx(
        (fit.classify() == sample.profiles).all(axis=1).mean()
    )


def test_instability_counts_noise_only_in_the_papers_measure():
    model, solutions = saturated(estimators.Q_MATRICES[15]), []
    for objective, (item, real, noise) in enumerate([(0.1, 0.01, 1e-9), (0.2, 0.02, 1e-12)]):
        right, classes = np.full((1, 70), 0.5), np.full((1, 32), 1 / 32)
        right[0, :2], classes[0, :2] = (item, 0.5 + item), (real, noise)
        params = cdmref.Params(None, None, model.tables(right, classes))
        fields = dict.fromkeys(Solution.__dataclass_fields__, True)
        solutions.append(Solution(**fields | {"params": params, "objective": objective}))
    row = instability(model, solutions)
    assert (row["unstable_items"], row["unstable_classes"]) == (1, 2)
    assert (row["unstable_nonzero_classes"], row["at_best"]) == (1, 0.5)

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import cdmref_oracle as oracle
from cdmref_oracle import convex, maximisation
from cdmref_oracle import problem as stating

HERE = Path(__file__).parent
ECPE = HERE.parents[1] / "cdmref" / "data" / "examples" / "ecpe"
PEERS = pd.read_csv(HERE / "ecpe_peers.csv", comment="#", dtype={"pattern": str}, index_col=[0, 1])
MODELS = ["GDINA", "DINA", "DINO", "ACDM", "LLM", "RRUM"]


def ecpe(name):
    model, method = name.split("/")
    q = pd.read_csv(ECPE / "q.csv", index_col=0)
    shapes = oracle.modal_prior(q, model) if method.startswith("B") else None
    responses = pd.read_csv(ECPE / "responses.csv")
    problem = oracle.Problem(responses, q, model, shapes=shapes, monotone=method.endswith("MM"))
    column = PEERS[name]
    items = column.drop(["class", "reported"], level="item")
    return problem, items, column["class"], column["reported", "value"]


def tiny(models=("GDINA", "DINA", "DINO"), **options):
    q = pd.DataFrame([[1, 1]] * 3, ["z", "a", "8a"])
    rows = [[1, 0, 1], [0, 0, None], [1, 1, 1], [None, None, None], [0, 1, 0]]
    shapes, dirichlet = oracle.variational_prior(q, models)
    responses = pd.DataFrame(rows, columns=q.index)
    return oracle.Problem(responses, q, models, [2, 1, 2, 5, 1], shapes, dirichlet + 1, **options)


@pytest.mark.parametrize("name", PEERS.columns.drop("GDINA/VB"))
def test_peer_estimates_are_stationary_and_wrong_ones_are_not(name):
    problem, items, classes, reported = ecpe(name)
    # R's nine decimals leave the proportions' sum off by 1e-9, which N multiplies.
    assert oracle.log_likelihood(problem, items, classes) == pytest.approx(reported, abs=1e-5)
    assert oracle.feasibility(problem, items, classes).largest < 1e-8
    # R clips at 1e-4 and uses a general optimiser for some of these.
    assert oracle.kkt_residual(problem, items, classes).largest < 1e-5
    counts = oracle.e_step(problem, items, classes)
    step, cones = (oracle.m_step(problem, counts, form) for form in ("auto", "binomial"))
    assert step.accurate
    assert cones.accurate
    assert (step.item_probabilities - items).abs().max() < 1e-4
    assert (step.item_probabilities - cones.item_probabilities).abs().max() < 1e-7

    wrong = items.copy()
    wrong["E2", "0"] += 0.01
    for check in (oracle.kkt_residual, oracle.projected_gradient):
        worst = check(problem, wrong, classes).worst(1)
        assert worst.index[0] == ("E2", "0")
        assert worst.iloc[0] < -1e-3
    assert (oracle.m_step_objective(problem, counts, wrong) - step.item_objectives)["E2"] < -0.1


def test_estimates_of_another_objective_are_flagged():
    plain, items, classes, _ = ecpe("GDINA/BM")
    monotone, *pooled, _ = ecpe("GDINA/BMM")
    assert oracle.kkt_residual(plain, items, classes).largest < 1e-8
    assert oracle.kkt_residual(monotone, *pooled).largest < 1e-8
    assert oracle.kkt_residual(plain, *pooled).largest > 1e-5
    assert oracle.kkt_residual(replace(plain, shapes=None), items, classes).largest > 1e-5
    assert oracle.feasibility(monotone, items, classes).monotone.idxmax() == ("E1", "10")
    for model in MODELS[1:]:
        assert oracle.feasibility(replace(plain, models=model), items, classes).largest > 0.01


def test_variational_peer_is_a_fixed_point():
    problem, items, classes, reported = ecpe("GDINA/VB")
    shapes, dirichlet = oracle.variational_prior(problem.q)
    problem = replace(problem, shapes=shapes, dirichlet=dirichlet)
    state = oracle.variational_update(problem, oracle.e_step(problem, items, classes))
    assert oracle.elbo_gradient(problem, state.shapes, state.dirichlet).largest > 1e-5
    for _ in range(1000):
        counts = oracle.variational_e_step(problem, state.shapes, state.dirichlet)
        state = oracle.variational_update(problem, counts)
    assert oracle.elbo_gradient(problem, state.shapes, state.dirichlet).largest < 1e-7
    assert oracle.elbo(problem, state.shapes, state.dirichlet) == pytest.approx(reported, abs=0.01)


def test_objective_counts_each_prior_once_and_aligns_by_label():
    problem = tiny()
    [point] = oracle.draw_prior(problem)
    once = problem.cells.drop([(item, p) for item in ("a", "8a") for p in ("01", "10")])
    expected = stats.beta.logpdf(point.items[once], *problem.shapes.loc[once].T.to_numpy()).sum()
    expected += stats.dirichlet.logpdf(point.classes, problem.dirichlet)
    for row, weight in ((0, 2), (1, 1), (2, 2), (4, 1)):
        answers = problem.responses.loc[row].dropna()
        chances = [stats.bernoulli.pmf(x, point.items[item]) for item, x in answers.items()]
        expected += weight * np.log(np.prod(chances, axis=0) @ point.classes)
    turned = replace(problem, responses=problem.responses.iloc[:, ::-1])
    found = oracle.objective(turned, point.items[::-1], point.classes[::-1])
    assert found == pytest.approx(expected, rel=1e-13)


def test_stretches_and_programs_do_not_change_the_results(monkeypatch):
    def results():
        counts, state = oracle.e_step(problem, *point), (problem.shapes + 1, problem.dirichlet)
        slope = oracle.gradient(problem, *point)
        return np.concatenate(
            [
                [oracle.objective(problem, *point), oracle.elbo(problem, *state)],
                slope.items,
                slope.classes,
                oracle.hessian(problem, *point).to_numpy().ravel(),
                oracle.elbo_gradient(problem, *state).shapes["a"],
                oracle.person_posteriors(problem, *point).to_numpy().ravel(),
                oracle.m_step(problem, counts).item_probabilities,
            ]
        )

    problem = tiny()
    [drawn] = oracle.draw_prior(problem)
    point = drawn.items, drawn.classes
    at_once = results()
    monkeypatch.setattr(stating, "_ENTRIES_AT_ONCE", 1)
    monkeypatch.setattr(stating, "_LEAST_ROWS_AT_ONCE", 2)
    monkeypatch.setattr(maximisation, "_LATENT_GROUPS_PER_PROGRAM", 2)
    assert len(list(problem.stretches())) == 3
    assert results() == pytest.approx(at_once, abs=1e-9)


def test_derivatives_match_finite_differences():
    problem = tiny()
    bare = replace(problem, shapes=None, dirichlet=None)
    [point] = oracle.draw_prior(problem)
    rng = np.random.default_rng(0)
    items, classes = rng.normal(size=12), rng.normal(size=4)
    direction = np.concatenate([items, classes - classes.mean()])

    def at(step):
        return point.items + step * direction[:12], point.classes + step * direction[12:]

    def slope(task, step):
        found = oracle.gradient(task, *at(step))
        return np.concatenate([found.items, found.classes])

    change = oracle.objective(problem, *at(1e-6)) - oracle.objective(problem, *at(-1e-6))
    assert slope(problem, 0) @ direction == pytest.approx(change / 2e-6, rel=1e-6)
    curvature = oracle.hessian(problem, *at(0)).to_numpy() @ direction
    assert curvature == pytest.approx((slope(bare, 1e-6) - slope(bare, -1e-6)) / 2e-6, abs=1e-5)


def test_evidence_less_elbo_is_the_enumerated_divergence():
    problem = tiny()
    shapes = problem.shapes + np.random.default_rng(0).uniform(0, 3, (12, 2))
    state = shapes, problem.dirichlet + np.arange(4)
    gap = oracle.enumerate_posterior(problem).log_evidence - oracle.elbo(problem, *state)
    assert gap == pytest.approx(oracle.mean_field_kl(problem, *state), abs=1e-10)


@pytest.mark.parametrize("monotone", [False, True])
@pytest.mark.parametrize("model", MODELS)
def test_boundary_optimum_passes_and_a_false_stop_does_not(model, monotone):
    # One item: any mixture with the observed rate is optimal, and everyone here is right.
    q = pd.DataFrame([[1, 1, 1]])
    right = oracle.Problem(pd.DataFrame([[1]]), q, model, monotone=monotone)
    classes = pd.Series(1 / 8, right.profiles)
    items = pd.Series(1 - 1e-10, right.cells)
    assert oracle.feasibility(right, items, classes).largest < 1e-9
    assert oracle.kkt_residual(right, items, classes).largest < 1e-9
    assert oracle.projected_gradient(right, items, classes).largest < 1e-9
    mixed = replace(right, responses=pd.DataFrame([[1], [0]]))
    assert oracle.projected_gradient(mixed, items, classes).largest > 0.1


def test_empty_class_with_an_inward_gradient_is_seen_only_by_the_projection():
    problem = oracle.Problem(pd.DataFrame([[1, 1], [0, 0]]), pd.DataFrame([[1], [1]]))
    items = pd.Series([0.5, 0.9, 0.5, 0.9], problem.cells)
    classes = pd.Series([1, 1e-16], problem.profiles)
    assert oracle.kkt_residual(problem, items, classes).largest < 1e-12
    assert oracle.projected_gradient(problem, items, classes).classes["1"] > 0.1


def test_probabilities_floored_after_the_link_belong_to_the_model():
    problem = oracle.Problem(pd.DataFrame([[1]]), pd.DataFrame([[1, 1]]), "LLM")
    classes = pd.Series(0.25, problem.profiles)
    items = pd.Series(expit([-60, -1, -55, 4]), problem.cells).clip(1e-10)
    assert oracle.feasibility(problem, items, classes).largest < 2e-10
    crossed = pd.Series([1e-10, 0.5, 0.5, 1e-10], problem.cells)
    assert oracle.feasibility(problem, crossed, classes).largest == pytest.approx(0.25, abs=1e-3)


def test_monotone_step_on_eight_attributes_with_empty_groups(capfd):
    problem = oracle.Problem(pd.DataFrame([[1]]), pd.DataFrame([[1] * 8]), monotone=True)
    sides = np.random.default_rng(0).poisson(0.5, (2, 256))
    classes = pd.Series(1 / 256, problem.profiles)
    counts = oracle.ExpectedCounts(*(pd.Series(side, problem.cells) for side in sides), classes)
    step = oracle.m_step(problem, counts)
    assert step.accurate
    assert oracle.feasibility(problem, step.item_probabilities, classes).largest < 1e-8
    assert step.item_probabilities @ sides.sum(axis=0) == pytest.approx(sides[0].sum())
    assert capfd.readouterr().out == ""


def test_a_failed_solver_is_reported(monkeypatch):
    problem, items, classes, _ = ecpe("ACDM/EM")
    monkeypatch.setattr(convex, "solve_quietly", lambda *args, **options: "solver_error")
    step = oracle.m_step(problem, oracle.e_step(problem, items, classes))
    assert not step.accurate
    assert np.isnan(step.objective)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"models": "NODA"}, "Unknown item model"),
        ({"weights": [1, 2]}, "2 weights for 5 rows"),
        ({"dirichlet": pd.Series({"00": 1.0})}, "lack the label '01'"),
        ({"responses": pd.DataFrame({"z": [9], "a": [0], "8a": [1]})}, "9 for item 'z'"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        replace(tiny(), **change)

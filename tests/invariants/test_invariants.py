"""What is true of every fit, on random small problems; and a planted bug that each test catches.

These likelihoods have ridges and many optima, so nothing here depends on which one a search finds.
Fits are compared from matched starts, after a fixed number of plain updates, or by objective.
"""

import json
from dataclasses import replace
from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, assume, given, seed, settings
from hypothesis import strategies as st
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from scipy import special

import cdmref as cdm
from cdmref.estimation import e_step, result, search, stating
from cdmref.estimation.estimator import Estimator
from cdmref.estimation.methods import METHODS
from cdmref.estimation.solution import Start
from cdmref.io import people
from cdmref.model.labels import Labels
from cdmref.model.model import Model
from cdmref_validation.stress.problems import draw_problem

pytestmark = pytest.mark.filterwarnings("ignore::cdmref.FitWarning", "error::RuntimeWarning")

EXAMPLES = 15  # for each invariant and method
MOST_UPDATES = 200  # no invariant needs convergence
LINKS = {"ACDM": np.positive, "LLM": special.logit, "RRUM": np.log}


@pytest.fixture(autouse=True)
def _examples_from_the_seed_alone(monkeypatch):
    """Hypothesis would also draw from the constants of whichever modules earlier tests imported."""
    monkeypatch.setattr(providers, "_get_local_constants", Constants)


def holds(invariant, method, n_attributes=None, examples=EXAMPLES, shrink=True):
    @seed(f"{invariant.__name__} {method}")  # or all would get the same problems
    @settings(
        max_examples=examples,
        phases=[Phase.generate, *[Phase.shrink] * shrink],
        derandomize=True,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=[HealthCheck.too_slow],
    )
    @given(st.randoms(use_true_random=False, note_method_calls=False))
    def check(choices):
        problem = draw_problem(choices, method, n_attributes)
        answered = problem.responses.notna().any(axis=1).to_numpy()
        assume(all(answered[own].any() for own in problem.members))  # or it is refused
        run = {"max_iter": MOST_UPDATES, "starts": 2} | problem.run
        problem = replace(problem, run=run)
        try:
            invariant(problem, np.random.default_rng(run["seed"]))
        except Exception as error:
            error.add_note(repr(problem))
            raise

    check()


def rounding(fit):
    """Of an objective. The floor of 1e-10 under each probability costs that much an answer."""
    return 1e-9 * (fit.n * len(fit.q) + abs(fit.objective))


def convex(problem):
    """The higher-order M-step has several optima, between which rounding or its start decides."""
    return {"structure": "loglinear"} if problem.model.get("structure") == "higher-order" else {}


def after_plain_updates(problem):
    plain = cdm.Algorithm(accelerate=False, orient=False, criterion="items")
    return problem.fit(starts=1, algorithm=plain, max_iter=3, tol=1e-300, **convex(problem))


def by_group(series):
    if "group" not in series.index.names:
        return [series]
    return [own.droplevel("group") for _, own in series.groupby(level="group")]


def states(labels):
    return np.array([list(map(int, label)) for label in labels])


def success(fit):
    """Group x profile x item, looked up by label."""
    profiles = by_group(fit.parameters.class_proportions)[0].index
    required = dict(zip(fit.q.index, fit.q.to_numpy(), strict=True))
    return np.array(
        [
            [[own[item, "".join(compress(profile, row))] for item, row in required.items()]
             for profile in profiles]
            for own in map(pd.Series.to_dict, by_group(fit.item_probabilities))
        ]
    )  # fmt: skip


def ascent(problem, _):
    fit = problem.fit()
    assert np.isfinite(fit.trace).all()
    assert np.diff(fit.trace).min(initial=0) >= -rounding(fit)
    assert fit.trace.iloc[-1] == pytest.approx(fit.objective, rel=1e-12)


def likelihood_of_the_estimates(problem, _):
    """What ascends is the likelihood of what is returned."""
    fit, answers, total = problem.fit(), problem.responses.to_numpy(), 0.0
    weights = problem.weights * ~np.isnan(answers).all(axis=1)
    people = problem.people.get("frequencies", 1) * (weights > 0)
    groups = zip(
        problem.members, success(fit), by_group(fit.parameters.class_proportions), strict=True
    )
    for own, right, shares in groups:
        joint = (answers[own] == 1) @ np.log(right).T + (answers[own] == 0) @ np.log1p(-right).T
        logs = special.logsumexp(joint, axis=1, b=shares.to_numpy())
        total += people[own].sum() * np.average(logs, weights=weights[own])
    assert fit.loglik == pytest.approx(total, abs=rounding(fit))
    if not METHODS[fit.method].takes_prior:
        assert fit.objective == pytest.approx(fit.loglik, rel=1e-12)


def probabilities_and_proportions(problem, _):
    fit = problem.fit()
    for values in (
        fit.item_probabilities,
        fit.parameters.class_proportions,
        fit.mastery().stack().dropna(),
    ):
        assert ((values >= 0) & (values <= 1)).all()
    for shares in by_group(fit.parameters.class_proportions):
        assert shares.sum() == pytest.approx(1, abs=1e-12)
    assert np.allclose(fit.profile_posterior().dropna().sum(axis=1), 1, rtol=0, atol=1e-12)


def monotonicity(problem, _):
    fit = problem.fit()
    profiles = states(by_group(fit.parameters.class_proportions)[0].index)
    lower, upper = (profiles[:, None] <= profiles).all(axis=2).nonzero()
    right = success(fit)
    assert (right[:, upper] - right[:, lower]).min() >= -1e-9


def item_forms(problem, _):
    fit = problem.fit()
    profiles, right = states(by_group(fit.parameters.class_proportions)[0].index), success(fit)
    models = np.broadcast_to(problem.model["model"], len(problem.q))
    for number, (item, required) in enumerate(problem.q.iterrows()):
        model, own, mastered = models[number], right[..., number], profiles[:, required == 1]
        if item not in problem.model.get("free_items", ()):
            assert (own == own[0]).all()
        if model in ("DINA", "DINO"):
            gate = mastered.all(axis=1) if model == "DINA" else mastered.any(axis=1)
            assert (own == np.where(gate, own[:, -1:], own[:, :1])).all()
        elif model in LINKS:
            design = np.column_stack([np.ones(len(profiles)), mastered])
            for probabilities in own:
                # Each residual is taken back to the scale of the probability that it is of.
                slopes = {"ACDM": probabilities**0, "RRUM": probabilities}.get(
                    model, probabilities * (1 - probabilities)
                )
                rows, target = design * slopes[:, None], LINKS[model](probabilities) * slopes
                assert abs(rows @ np.linalg.lstsq(rows, target)[0] - target).max() < 1e-8


def structure_and_hierarchy(problem, _):
    fit, attributes = problem.fit(), list(problem.q.columns)
    allowed = pd.DataFrame(product((0, 1), repeat=len(attributes)), columns=attributes)
    for prerequisite, attribute in problem.model.get("hierarchy", ()):
        allowed = allowed[allowed[prerequisite] >= allowed[attribute]]
        for masters in (fit.mastery(), fit.classify(rule="MAP")):
            assert not (masters[prerequisite] < masters[attribute] - 1e-12).any()
    for shares in by_group(fit.parameters.class_proportions):
        assert sorted(states(shares.index).tolist()) == allowed.to_numpy().tolist()
    if (structure := problem.model.get("structure")) is not None:
        pairs = zip(
            *map(by_group, (fit.parameters.class_proportions, fit.structure_parameters)),
            strict=True,
        )
        for shares, terms in pairs:
            profiles = pd.DataFrame(states(shares.index), columns=attributes)
            odds = (higher_order if structure == "higher-order" else log_linear)(profiles, terms)
            assert abs(odds / odds.sum() - shares.to_numpy()).max() < 1e-6


def log_linear(profiles, terms):
    sums = sum(effect * profiles[name.split(":")].all(axis=1) for name, effect in terms.items())
    return special.softmax(sums.to_numpy())


def higher_order(profiles, terms):
    abilities, (intercepts, slopes) = np.linspace(-6, 6, 81), terms.to_numpy().reshape(2, -1)
    logits = intercepts + abilities[:, None, None] * slopes
    given_ability = special.expit(logits * (2 * profiles.to_numpy() - 1)).prod(axis=2)
    return np.exp(-(abilities**2) / 2) @ given_ability


def without_hierarchy(fit, problem):
    """The estimates as those of all profiles; the forbidden ones hold nobody."""
    every = problem.fit(hierarchy=None, max_iter=1, starts=1).parameters
    return cdm.Parameters(
        fit.item_probabilities.reindex(every.item_probabilities.index, fill_value=0.5),
        fit.parameters.class_proportions.reindex(every.class_proportions.index, fill_value=0.0),
    )


def nesting(problem, _):
    """A prior differs between item models and between shared and free items, so those need none."""
    small, method = problem.fit(), METHODS[problem.model["method"]]
    larger = [{"structure": "saturated"}]
    if method.monotone:
        larger.append({"method": method.name[:-1], "structure": "saturated"})
    if not method.takes_prior:
        same_structure = {"structure": "saturated"} if convex(problem) else {}
        larger.append(same_structure | {"model": "GDINA"})
        larger += [same_structure | {"free_items": "all"}] * ("groups" in problem.people)
        unrestricted = {"hierarchy": None, "structure": "saturated", "model": "GDINA"}
        larger += [unrestricted | {"method": "EM"}] * ("hierarchy" in problem.model)
    for changes in larger:
        start = without_hierarchy(small, problem) if "hierarchy" in changes else small.parameters
        # A flip of an attribute is a new start, so none is made.
        run = {"starts": start, "algorithm": cdm.Algorithm(orient=False), "max_iter": 5}
        big = problem.fit(**run, **changes)
        assert big.objective >= small.objective - rounding(small), changes
        assert big.n_parameters >= small.n_parameters


def assert_alike(first, second, rows):
    """``second`` has the given rows of ``first``, and its items and attributes in any order."""
    assert (first.n, first.n_parameters) == (second.n, second.n_parameters)
    assert second.objective == pytest.approx(first.objective, abs=rounding(first))
    assert second.loglik == pytest.approx(first.loglik, abs=1e3 * rounding(first))
    assert np.allclose(
        second.prevalence[first.prevalence.index], first.prevalence, atol=1e-6, equal_nan=True
    )
    mastery = first.mastery()
    assert np.allclose(
        second.mastery()[mastery.columns], mastery.iloc[rows], atol=1e-6, equal_nan=True
    )


def assert_same_people(first, second, rows):
    """Whole numbers of people add up exactly, and then so does the whole search."""
    if "sampling_weights" in first.people or not first.weights.all():
        assert_alike(after_plain_updates(first), after_plain_updates(second), rows)
    else:
        first, second = first.fit(), second.fit()
        assert first.parameters == second.parameters
        assert (first.n, first.objective, first.bic) == (second.n, second.objective, second.bic)
        assert np.array_equal(second.mastery(), first.mastery().iloc[rows], equal_nan=True)


def take_rows(problem, rows):
    taken = {name: values[rows] for name, values in problem.people.items()}
    return replace(problem, responses=problem.responses.iloc[rows], people=taken)


def order_of_people(problem, rng):
    rows = rng.permutation(len(problem.responses))
    assert_same_people(problem, take_rows(problem, rows), rows)


def order_of_items(problem, rng):
    fit, q = after_plain_updates(problem), problem.q.sample(frac=1, random_state=rng)
    responses = problem.responses.sample(frac=1, axis=1, random_state=rng)
    other = replace(problem, responses=responses, q=q, model=problem.model | {"model": fit.models})
    assert_alike(fit, after_plain_updates(other), slice(None))


def order_of_attributes(problem, rng):
    other = replace(problem, q=problem.q.sample(frac=1, axis=1, random_state=rng))
    assert_alike(after_plain_updates(problem), after_plain_updates(other), slice(None))


def frequencies_as_duplicates(problem, rng):
    frequencies = rng.integers(1, 4, len(problem.responses)) * (problem.weights > 0)
    counted = replace(problem, people=problem.people | {"frequencies": frequencies})
    rows = np.repeat(np.arange(len(frequencies)), frequencies)
    repeated = take_rows(counted, rows)
    del repeated.people["frequencies"]
    assert_same_people(counted, repeated, rows)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_and_load(problem, _):
    fit = problem.fit()
    fit.save("fit.json")
    loaded = cdm.load("fit.json", problem.responses, **problem.people)
    assert loaded.parameters == fit.parameters
    assert np.allclose(loaded.mastery(), fit.mastery(), rtol=0, atol=1e-12, equal_nan=True)
    assert loaded.to_json() == fit.to_json()
    assert cdm.load("fit.json").parameters == fit.parameters
    for name in ("objective", "bic", "n_iter", "converged", "hierarchy", "free_items", "prior"):
        assert getattr(loaded, name) == getattr(fit, name)


def altering(owner, name, change):
    """A bug: ``change`` is applied to what a function or a cached property gives."""

    def plant(monkeypatch):
        real = getattr(owner, name)
        if function := getattr(real, "func", None):
            monkeypatch.setattr(owner, name, property(lambda self: change(function(self))))
        else:
            monkeypatch.setattr(owner, name, lambda *given, **named: change(real(*given, **named)))

    return plant


def in_the_objective(**changes):
    return altering(Estimator, "objective", lambda objective: objective._replace(**changes))


def in_the_start(change):
    return altering(search, "fixed_start", lambda start: Start(*change(start)))


def tilted(values):
    """By position, which no result may depend on."""
    return values * np.linspace(0.9, 1, values.shape[-1])


def to_six_digits(text):
    return json.dumps(json.loads(text, parse_float=lambda number: float(f"{float(number):.6g}")))


def uniform(pair):
    return tuple(np.full(own.shape, 1 / own.shape[1]) for own in pair)


MONOTONE = [name for name, method in METHODS.items() if method.monotone]
MODAL = [name for name, method in METHODS.items() if not method.variational]
# Each invariant, the methods that it holds for, and a bug that breaks it for the first of them.
INVARIANTS = [
    (ascent, ["BM", "BMM", "EM", "EMM", "VB"], in_the_objective(has_prior=False)),
    (
        likelihood_of_the_estimates,
        METHODS,
        altering(e_step, "tabulate", lambda own: own._replace(weights=np.ceil(own.weights))),
    ),
    (
        probabilities_and_proportions,
        METHODS,
        altering(Labels, "by_profile", lambda shares: shares + 1e-10),
    ),
    (monotonicity, MONOTONE, in_the_objective(monotone=False)),
    (item_forms, METHODS, altering(stating, "specify", Model.saturated)),
    (structure_and_hierarchy, METHODS, in_the_objective(structured=False)),
    (nesting, MODAL, altering(Labels, "unlabel", uniform)),
    (
        order_of_people,
        METHODS,
        altering(people, "weights", lambda w: w if w is None else np.sort(w)),
    ),
    (order_of_items, METHODS, in_the_start(lambda start: (tilted(start.right), start.proportions))),
    (
        order_of_attributes,
        METHODS,
        in_the_start(lambda start: (start.right, tilted(start.proportions))),
    ),
    (
        frequencies_as_duplicates,
        METHODS,
        altering(people, "weights", lambda w: w if w is None else np.minimum(w, 2)),
    ),
    (save_and_load, METHODS, altering(result, "to_json", to_six_digits)),
]


@pytest.mark.parametrize(
    ("invariant", "method"),
    [(invariant, method) for invariant, methods, _ in INVARIANTS for method in methods],
)
def test_it_holds(invariant, method):
    holds(invariant, method)


@pytest.mark.parametrize("invariant", [ascent, likelihood_of_the_estimates, nesting])
def test_it_holds_where_the_e_step_skips_empty_classes(invariant):
    holds(invariant, "EM", n_attributes=7)


@pytest.mark.parametrize(
    ("invariant", "methods", "plant"), INVARIANTS, ids=[row[0].__name__ for row in INVARIANTS]
)
def test_a_planted_bug_breaks_it(invariant, methods, plant, monkeypatch):
    plant(monkeypatch)
    with pytest.raises(AssertionError):
        holds(invariant, next(iter(methods)), examples=200, shrink=False)

"""One replication of each Monte Carlo check of the evaluations.

An experiment takes the words of its design and a generator, and yields pairs (measure, value).
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import cdmref
from cdmref.model.drawing import draw_answers
from cdmref_validation.studies.selection.design import ERROR_RATES
from cdmref_validation.suite.scenarios import Q_MATRICES

type Rows = Iterator[tuple[str, float]]

_N = 1000
_FORK = [("A1", "A2")]
_BOOKLETS = 3
_PLANTED_DIF, _PLANTED_ERRORS, _ANCHORS = 0.15, 6, 10
_ONE_START: dict[str, Any] = {"starts": 1, "tol": 1e-6, "progress": False}
_QUICK_GIBBS = cdmref.Gibbs(2, 50, 1.2)


def _draw(
    design: list[str], rng: np.random.Generator, n: int = _N, **more: Any
) -> cdmref.Simulation:
    rates = ERROR_RATES["medium"]
    return cdmref.simulate(
        Q_MATRICES[10 if "short" in design else 30],
        n,
        _model(design),
        rates,
        rates,
        "higher-order" if "higher-order" in design else "uniform",
        rng,
        progress=False,
        **more,
    )


def _model(design: list[str]) -> str:
    return "RRUM" if "RRUM" in design else "GDINA"


def _weights(design: list[str], profiles: pd.DataFrame, rng: np.random.Generator) -> Any:
    """Weights that vary by chance and with mastery, as when the weaker are oversampled."""
    if "weighted" not in design:
        return None
    return rng.lognormal(0, 0.3, len(profiles)) * (1 + profiles["A1"].to_numpy())


def _m2(design: list[str], rng: np.random.Generator) -> Rows:
    hierarchy, n_groups = _FORK if "hierarchy" in design else None, 1 + ("groups" in design)
    data = _draw(design, rng, _N * n_groups, hierarchy=hierarchy)
    responses, people = data.responses, np.arange(len(data.responses))
    if "booklets" in design:
        left_out = people[:, None] % _BOOKLETS == np.arange(responses.shape[1]) % _BOOKLETS
        responses = responses.mask(left_out)
    fit = cdmref.fit(
        responses,
        data.q,
        method="BMM",
        hierarchy=hierarchy,
        groups=people // _N if n_groups > 1 else None,
        sampling_weights=_weights(design, data.profiles, rng),
        **_ONE_START,
    )
    yield "p", cdmref.model_fit(fit).p


def _dif(design: list[str], rng: np.random.Generator) -> Rows:
    """The second group has mastered more, and finds one item easier."""
    first = _draw(design, rng)
    truth, q = first.parameters, first.q
    planted = q.index[int(rng.integers(_ANCHORS, len(q)))]
    items = truth.item_probabilities
    items = items + _PLANTED_DIF * (items.index.get_level_values("item") == planted)
    shares = truth.class_proportions * 1.2 ** truth.class_proportions.index.str.count("1")
    shifted = cdmref.Parameters(items, shares / shares.sum())
    second = cdmref.simulate(q, _N, seed=rng, parameters=shifted, progress=False)
    table = cdmref.dif(
        pd.concat([first.responses, second.responses], ignore_index=True),
        q,
        np.repeat(["first", "second"], _N),
        test=design[0],
        anchors=q.index[:_ANCHORS] if "anchors" in design else None,
        model=_model(design),
        sampling_weights=_weights(design, pd.concat([first.profiles, second.profiles]), rng),
        **_ONE_START,
    )
    for item, p in table["p"].items():
        yield "planted p" if item == planted else "p", p


def _hierarchy(design: list[str], rng: np.random.Generator) -> Rows:
    data = _draw(design, rng, hierarchy=_FORK)
    fit = cdmref.fit(data.responses, data.q, method="EM", hierarchy=_FORK, **_ONE_START)
    seed = int(rng.integers(2**32))
    yield "p", cdmref.hierarchy_test(fit, replications=19, seed=seed, progress=False).p


def _accuracy(design: list[str], rng: np.random.Generator) -> Rows:
    data = _draw(design, rng)
    method = _QUICK_GIBBS if "Gibbs" in design else "BMM"
    fit = cdmref.fit(data.responses, data.q, method=method, **_ONE_START)
    (right,), _ = fit.specification.labels.unlabel(data.parameters)
    profiles = data.profiles.to_numpy(np.uint8)
    again = fit.classify(draw_answers(fit.specification, right, profiles, rng).T).to_numpy()
    seed, assigned = int(rng.integers(2**32)), fit.classify().to_numpy()
    corrected: dict[str, Any] = {"method": "plug-in", "replications": 10}
    options = corrected if "corrected" in design else {}
    found = cdmref.classification_accuracy(fit, seed=seed, progress=False, **options)
    uncorrected = cdmref.classification_accuracy(fit, method="plug-in").profile
    yield "plug-in accuracy, profile", uncorrected - (assigned == profiles).all(axis=1).mean()
    for name, whole, each, agrees in (
        ("accuracy", found.profile, found.attributes, assigned == profiles),
        ("consistency", found.profile_consistency, found.attribute_consistency, assigned == again),
    ):
        yield f"{name}, profile", whole - agrees.all(axis=1).mean()
        for attribute, error in (each - agrees.mean(axis=0)).items():
            yield f"{name}, {attribute}", error


def _q(design: list[str], rng: np.random.Generator) -> Rows:
    data = _draw(design, rng)
    true = data.q.to_numpy()
    wrong = true.copy()
    for item in rng.choice(len(true), _PLANTED_ERRORS, replace=False):
        leaves_one = np.flatnonzero(true[item] < true[item].sum())
        wrong[item, rng.choice(leaves_one)] ^= 1
    q = pd.DataFrame(wrong, data.q.index, data.q.columns)
    fit = cdmref.fit(data.responses, q, method="BMM", **_ONE_START)
    agrees = cdmref.validate_q(fit, design[0], progress=False).suggested.to_numpy() == true
    for entry_agrees, was_wrong in zip(agrees.flat, (wrong != true).flat, strict=True):
        yield "restored" if was_wrong else "kept", float(entry_agrees)


EXPERIMENTS: dict[str, Callable[[list[str], np.random.Generator], Rows]] = {
    "M2": _m2,
    "DIF": _dif,
    "hierarchy": _hierarchy,
    "accuracy": _accuracy,
    "Q": _q,
}

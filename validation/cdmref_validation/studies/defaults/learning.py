"""Whether a Q-matrix is recovered from answers of kinds that the method was not tuned on."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

import cdmref
from cdmref.arrays import Codes, Flags, Floats
from cdmref.simulation import Condition, Study
from cdmref.simulation.study import Row
from cdmref_validation.studies.claims import Claim, Topic, claim_table
from cdmref_validation.studies.display import grid, panels
from cdmref_validation.studies.reproduction import Reproduction, Results, Section, Tables

_MODELS, _MIXED = ("logit", "log", "DINA", "DINO"), "mixed"
# The variance of an attribute's normal that all share, and that its strand shares.
_CORRELATIONS = {"none": (0.0, 0.0), "0.7": (0.7, 0.0), "strands": (0.3, 0.4)}
_SIZES = {5: (30, 1000), 20: (100, 2000)}  # items and people, by the number of attributes
_STRAND, _CUTS, _RATES, _EVENNESS = 5, (-0.7, 0.7), (0.05, 0.25), 5.0
_SWEEPS, _MISSING = 1000, 0.3
_ROWS_WANTED, _COUNTS_WANTED, _MOST_OVERCLAIMED = {5: 0.95, 20: 0.97}, 0.95, 0.02
_MEASURES = ["rows", "claimed", "entries", "count"]


class Case(NamedTuple):
    """Person x item with NaN for no answer, and the true Q-matrix."""

    responses: Floats
    q: Flags


def generate(condition: Condition, seed: int) -> Case:
    """One data set, as the study's introduction describes it.

    Examples
    --------
    >>> case = generate({"attributes": 5, "model": "log", "correlation": "0.7", "missing": 0}, 1)
    >>> case.responses.shape, int((case.q.sum(axis=1) == 1).sum())
    ((1000, 30), 10)
    """
    rng, count = np.random.default_rng(seed), condition["attributes"]
    (n_items, n), (general, of_strand) = _SIZES[count], _CORRELATIONS[condition["correlation"]]
    sizes = rng.integers(2, 4, (n_items - 2 * count, 1))
    others = rng.permuted(np.arange(count) < sizes, axis=1)
    q = rng.permutation(np.vstack([np.eye(count, dtype=bool)] * 2 + [others]))
    n_strands = max(count // _STRAND, 2)
    normals = np.sqrt(1 - general - of_strand) * rng.standard_normal((n, count))
    normals += np.sqrt(general) * rng.standard_normal((n, 1))
    normals += (
        np.sqrt(of_strand) * rng.standard_normal((n, n_strands))[:, np.arange(count) % n_strands]
    )
    mastered = (normals > rng.uniform(*_CUTS, count)).view(np.uint8)
    models = rng.choice(_MODELS if condition["model"] == _MIXED else [condition["model"]], n_items)
    chances = [_chances(model, mastered[:, row], rng) for model, row in zip(models, q, strict=True)]
    answers = rng.random((n, n_items)) < np.transpose(chances)
    return Case(np.where(rng.random(answers.shape) < condition["missing"], np.nan, answers), q)


def _chances(model: str, mastered: Codes, rng: np.random.Generator) -> Floats:
    low, high = rng.uniform(*_RATES), 1 - rng.uniform(*_RATES)
    shares = mastered @ rng.dirichlet(np.full(mastered.shape[1], _EVENNESS))
    if model == "logit":
        return special.expit((1 - shares) * special.logit(low) + shares * special.logit(high))
    if model == "log":
        return low * (high / low) ** shares
    return np.where(mastered.all(axis=1) if model == "DINA" else mastered.any(axis=1), high, low)


def matches(learnt: Flags, truth: Flags) -> Flags:
    """Item x attribute: the entries that are right, in the best order of the learnt columns.

    Whichever has fewer attributes gets columns of zeros.

    Examples
    --------
    >>> matches(np.array([[0, 1], [1, 0]]), np.array([[1, 0, 0], [0, 1, 1]])).all(axis=1).tolist()
    [True, False]
    """
    count = max(learnt.shape[1], truth.shape[1])
    learnt, truth = (np.pad(q, ((0, 0), (0, count - q.shape[1]))) for q in (learnt, truth))
    order = optimize.linear_sum_assignment(truth.T.astype(int) @ learnt, maximize=True)[1]
    return learnt[:, order] == truth


def _learnt(case: Case, _: Condition, seed: int) -> Row:
    with warnings.catch_warnings(action="ignore", category=cdmref.FitWarning):
        learnt = cdmref.learn_q(case.responses, sweeps=_SWEEPS, seed=seed, progress=False)
    right = matches(learnt.q.to_numpy(bool), case.q)
    return {
        "rows": right.all(axis=1).mean(),
        "claimed": learnt.items["probability"].mean(),
        "entries": right.mean(),
        "count": float(learnt.n_attributes == case.q.shape[1]),
    }


STUDY = Study(
    "learn-q",
    generate=generate,
    analyses={"learn_q": _learnt},
    conditions=[
        {"attributes": count, "model": model, "correlation": correlation, "missing": missing}
        for count, models, shares in ((5, _MODELS, (0.0, _MISSING)), (20, [_MIXED], [0.0]))
        for missing in shares
        for model in models
        for correlation in _CORRELATIONS
    ],
    replications=2,
    seed=30153,
)


def _summarise(results: Results) -> Tables:
    rows = results["learn-q"].rows
    long = rows.melt(["attributes", "missing", "model", "correlation"], _MEASURES, "measure")

    def means(*factors: str) -> pd.DataFrame:
        values = long.groupby(["attributes", "missing", *factors, "measure"], sort=False)["value"]
        return values.agg(mean="mean", mcse="sem", sets="size").reset_index()

    overall = means()
    return {
        "claims": claim_table(_claims(overall)),
        "overall": overall,
        "by_model": means("model"),
        "by_correlation": means("correlation"),
    }


def _claims(overall: pd.DataFrame) -> Iterator[Claim]:
    for _, cells in overall.groupby(["attributes", "missing"]):
        count, missing, sets = (cells[name].iloc[0] for name in ("attributes", "missing", "sets"))
        topic = Topic(f"{count} attributes" + f", {missing:.0%} missing" * bool(missing))
        mean, mcse = (cells.set_index("measure")[name] for name in ("mean", "mcse"))
        yield topic.holds(
            "Nearly all q-vectors are recovered.",
            f"At least {_ROWS_WANTED[count]:.0%} are wholly right.",
            f"{mean['rows']:.3f} ± {mcse['rows']:.3f}.",
            mean["rows"] >= _ROWS_WANTED[count],
        )
        yield topic.holds(
            "The number of attributes is found.",
            f"It is right in at least {_COUNTS_WANTED:.0%} of the data sets.",
            f"{mean['count'] * sets:.0f} of {sets}.",
            mean["count"] >= _COUNTS_WANTED,
        )
        yield topic.holds(
            "The probabilities of the q-vectors do not overstate.",
            f"Their mean is at most {_MOST_OVERCLAIMED} above the share that is right.",
            f"{mean['claimed']:.3f} against {mean['rows']:.3f}.",
            mean["claimed"] <= mean["rows"] + _MOST_OVERCLAIMED,
        )


def _sections(tables: Tables) -> Iterator[Section]:
    text = (
        "Rows and entries are the shares that are right, claimed is the mean probability of the "
        "learnt q-vectors, and count is the share of data sets with the right number of attributes."
    )
    for factor in "model", "correlation":
        table = tables[f"by_{factor}"]
        yield Section(
            f"By {factor}",
            text,
            panels(
                table[table["measure"].isin(["rows", "claimed"])],
                "Q-vectors that are right",
                "measure",
                [],
                ["attributes", "missing"],
                across=factor,
            ),
            grid(table, ["attributes", "missing", factor], ["measure"]),
        )


LEARN_Q = Reproduction(
    "learn-q",
    "Q-matrices learnt from the answers alone",
    (
        "Each data set has its own Q-matrix: two single-attribute items for each attribute, and "
        "two or three attributes for every other item. There are 30 items and 1,000 people for 5 "
        "attributes, and 100 items and 2,000 people for 20. Guessing and slipping are from 0.05 to "
        "0.25. Items are additive on the logit or the log scale, with Dirichlet(5) weights, or "
        "DINA, or DINO; with 20 attributes each item is one of the four at random.",
        "Attributes are cut at random places from normals that are independent, or all correlate "
        "0.7, or correlate 0.7 within strands and 0.3 between them. Answers are missing at random.",
        f"The call is learn_q(responses, sweeps={_SWEEPS}), which is not told the number of "
        "attributes. Its constants were chosen on G-DINA and A-CDM items. Columns are matched to "
        "the true ones in the best order, and an attribute too many or too few spoils its items.",
    ),
    {"learn-q": STUDY},
    _summarise,
    _sections,
)

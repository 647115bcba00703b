"""Simulation-based calibration of the sampler of Q, on tests too large to enumerate."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import cdmref
import cdmref_oracle as oracle
from cdmref.arrays import Flags
from cdmref_validation.suite.group import Cases, Group, Trial, by_level
from cdmref_validation.suite.groups.calibration import UNIFORM_RANKS, Ranks
from cdmref_validation.suite.q_draws import draws_of_q, read_prior

_EXPERTS = "10000 01000 00100 00010 00001 " * 2 + "11000 00110 10001 01110 10101 01011 11110"
_PEOPLE, _MISSING_SHARE, _ABILITIES = 60, 0.1, 2  # in each group
_RANKED, _THINNING = 24, 100
_GROUPS = {"groups": np.arange(2 * _PEOPLE) // _PEOPLE, "free_items": ["I2", "I11", "I14"]}
_DESIGNS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "experts": ("around", _EXPERTS, {}),
    "groups": ("around", _EXPERTS, _GROUPS),
    "partly-known": ("sparse", "1000 0100 1??? ?0?? ??10 " + "???? " * 7, {}),
}


def _statistics(q: Flags, centre: Flags, responses: pd.DataFrame) -> pd.DataFrame:
    """Matrix x statistic. The last would show a sampler that ignores the answers."""
    overlaps, sizes = np.triu(q @ q.mT, 1), q.sum(axis=2)
    totals = {
        "dropped entries": (centre & ~q).sum(axis=(1, 2)),
        "added entries": (q & ~centre).sum(axis=(1, 2)),
        "changed q-vectors": (q != centre).any(axis=2).sum(axis=1),
        "overlapping pairs": overlaps.sum(axis=(1, 2)),
        "their correlations": (overlaps * responses.corr().fillna(0).to_numpy()).sum(axis=(1, 2)),
    }
    return pd.DataFrame(sizes, columns="size of " + responses.columns).assign(**totals)


def ranks(design: str, count: int, seed: int) -> Ranks:
    """Draw Q and all else from the oracle's prior, and rank it among the draws of one chain."""
    (kind, given, options), rng, rows = _DESIGNS[design], np.random.default_rng(seed), []
    ours, theirs = read_prior(kind, given)
    items = pd.Index([f"I{place + 1}" for place in range(len(theirs.centre))])
    anyone = pd.DataFrame(1, range(len(options.get("groups", [0]))), items)
    for _ in range(count):
        truth = theirs.draw(rng)
        q, structure = pd.DataFrame(1 * truth, items), oracle.Factors(_ABILITIES)
        problem = oracle.Problem(anyone, q, structure=structure, **options)
        state, stated = oracle.draw_states(problem, 1, rng, oracle.LearntPrior()), problem.design
        point = stated.label(
            state.probabilities[0, stated.latent_group_of_pattern], state.proportions
        )
        answers = oracle.simulate_responses(problem, point.items, point.classes, _PEOPLE, rng)
        answers = answers.mask(rng.random(answers.shape) < _MISSING_SHARE).reset_index(drop=True)
        start = theirs.centre if kind == "around" else theirs.draw(rng)
        settings = {"structure": cdmref.Factors(_ABILITIES), "seed": int(rng.integers(2**31))}
        found = draws_of_q(answers, ours, [start], _RANKED, _THINNING, **options | settings)
        drawn, true = (_statistics(each, theirs.centre, answers) for each in (found, truth[None]))
        below, tied = (drawn < true.iloc[0]).sum(), (drawn == true.iloc[0]).sum()
        rows.append((below + (tied + 1) * rng.random(len(tied))) / (len(drawn) + 1))
    return Ranks(pd.DataFrame(rows))


def _cases(trial: Trial) -> Cases[Ranks]:
    design, count = (trial.condition[key] for key in ("design", "replications"))
    return {"Gibbs": partial(ranks, design, count, trial.seed)}


GROUP = Group(
    "q-ranks",
    "Calibration of the sampler of Q",
    "A Q-matrix of 17 items on five attributes, or 12 on four, is drawn from the oracle's "
    "statement of its prior, and then the items and the structure. Sixty people in each group "
    "answer, and the true Q is ranked among the draws of a chain that did not start from it.",
    (UNIFORM_RANKS,),
    by_level(("design",), [(design, 0, 300) for design in _DESIGNS]),
    _cases,
    samples=True,
)

"""The Gibbs sampler against PyMC on the same posterior, and against enumeration."""

from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np

import cdmref
import cdmref_oracle as oracle
from cdmref.simulation import Condition
from cdmref_validation.agreement import SAME_POSTERIOR, TwoSamples
from cdmref_validation.chain_checks import FEASIBLE_DRAWS, NO_STRAYS, STATIONARY
from cdmref_validation.chains import Chains
from cdmref_validation.checks import Check, Measurement
from cdmref_validation.draws import sample
from cdmref_validation.monte_carlo import FALSE_ALARM, centred_on
from cdmref_validation.suite.group import Cases, Group, Trial
from cdmref_validation.suite.sampler_designs import DESIGNS, PRIORS

_ENUMERABLE = "tiny"


@dataclass(frozen=True, eq=False)
class Sampled:
    """A fit's draws, and what to hold them against."""

    chains: Chains
    condition: Condition
    seed: int

    @cached_property
    def beside_pymc(self) -> TwoSamples | None:
        """Sampled only if a check asks for it."""
        if self.condition["design"] == _ENUMERABLE:
            return None
        chains, draws = self.chains, self.condition["draws"] // 4
        found = sample(chains.problem, self.seed, draws, learnt=chains.learnt, target_accept=0.95)
        return TwoSamples(chains, found)


def sampled(trial: Trial, **changes: Any) -> Sampled:
    """Fit the condition's design, with any options changed."""
    condition, rng = trial.condition, np.random.default_rng(trial.seed)
    design = DESIGNS[condition["design"]]
    method = trial.objective or cdmref.Gibbs(effective_size=condition["draws"] // 4)
    responses, prior = design.responses(rng), PRIORS[condition["prior"]]
    options = design.keywords(rng) | changes
    fit = cdmref.fit(responses, design.q, method=method, prior=prior, **options)
    return Sampled(Chains.of(fit, trial.seed), condition, trial.seed)


def _exact_means(subject: Sampled) -> Measurement | None:
    if subject.condition["design"] != _ENUMERABLE:
        return None
    chains = subject.chains
    exact = oracle.enumerate_posterior(chains.problem)
    means = chains.at(exact.item_probabilities, exact.class_proportions)
    return centred_on(chains.quantities(chains.states), chains.quantities(means))


def _cases(trial: Trial) -> Cases[Sampled]:
    return {"Gibbs": partial(sampled, trial)}


def conditions(draws: int, *rows: str) -> list[Condition]:
    """From rows that name a design and its priors."""
    return [
        {"draws": draws, "design": design, "prior": prior}
        for design, *priors in map(str.split, rows)
        for prior in priors
    ]


GROUP = Group(
    "sampler",
    "The Gibbs sampler against PyMC",
    "Both sample one posterior, PyMC with the profiles and the items' models summed out. The "
    "designs cover every item model and structure, a user's own, shared and fixed parameters, a "
    "hierarchy, groups, missing answers, frequencies and weights. For six people the posterior is "
    "enumerated instead.",
    (
        *(each.on(attrgetter("chains")) for each in (FEASIBLE_DRAWS, NO_STRAYS, STATIONARY)),
        SAME_POSTERIOR.on(attrgetter("beside_pymc")),
        Check(
            "exact means",
            "The posterior means are those that enumeration gives. The value is the smallest p, "
            "with Bonferroni's correction.",
            FALSE_ALARM,
            "The limit is the false-alarm rate itself.",
            _exact_means,
            at_least=True,
            false_alarm=FALSE_ALARM,
        ),
    ),
    {
        "quick": [*conditions(4000, "small learnt default"), *conditions(40_000, "tiny given")],
        "full": [
            *conditions(
                4000,
                "mixed learnt given",
                "groups learnt default",
                "shared learnt default",
                "merged learnt default",
                "independent given",
                "loglinear default",
                "higher-order learnt",
                "weights learnt default",
                "slow learnt default",
                "slow-groups learnt default",
            ),
            *conditions(200_000, "tiny default given"),
        ],
    },
    _cases,
    takes_sampler=True,
    samples=True,
)

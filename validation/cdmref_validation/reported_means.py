"""Another program's posterior means, held against a long run of the sampler."""

from dataclasses import dataclass

import numpy as np

from cdmref import Gibbs, Method, Parameters
from cdmref_validation.candidate import parameter_name
from cdmref_validation.chain_checks import CHAIN_CHECKS
from cdmref_validation.chains import Chains
from cdmref_validation.checks import PASS, Check, Measurement, run_checks
from cdmref_validation.reported import Coarseness

_EFFECTIVE_SIZE = 1600


@dataclass(frozen=True, eq=False)
class ReportedMeans:
    """cdmref makes the draws and the oracle certifies them."""

    reported: Parameters
    coarseness: Coarseness
    chains: Chains


def longer(method: str | Method) -> Method:
    """A sampler whose error is half the customary one, unless its goals were given."""
    return method if isinstance(method, Method) else Gibbs(effective_size=_EFFECTIVE_SIZE)


def _gap(means: ReportedMeans) -> Measurement:
    chains, reported, coarseness = means.chains, means.reported, means.coarseness
    design, states = chains.problem.design, chains.states
    items = states.probabilities[:, design.latent_group_of_pattern]
    draws = np.hstack([items, (states.proportions @ design.mastery).reshape(len(states), -1)])
    shares = design.read_classes(reported.class_proportions)
    given = np.append(design.read_patterns(reported.item_probabilities), shares @ design.mastery)
    roundings = np.append(np.ones(items.shape[1]), np.tile(design.mastery.sum(axis=0), len(shares)))
    allowed = coarseness.rounding_error * roundings + coarseness.clip + 1e-6
    gaps = (abs(given - draws.mean(axis=0)) - allowed).clip(0) / (draws.std(axis=0) + 1e-6)
    names = [parameter_name(*label) for label in design.patterns]
    names += [f"prevalence of {name}" for name in design.attribute_names] * len(shares)
    unmet = [each.check for each in run_checks(CHAIN_CHECKS, chains) if each.verdict != PASS]
    doubt = f"cdmref's own draws did not pass {unmet[0]}" if unmet else ""
    return Measurement(gaps.max(), names[gaps.argmax()], doubt)


MEANS_CHECK = Check(
    "gap from the means",
    "The estimates are the posterior means: the largest gap of an item probability or a "
    "prevalence, in posterior SDs.",
    0.3,
    "Chains of the customary effective size, 400, err by 0.05 and cdmref's here by 0.025. The "
    "limit is over five times the two together.",
    _gap,
)

"""The checks of estimates, and of draws, against a posterior."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from cdmref_validation.candidate import Candidate, parameter_name
from cdmref_validation.chains import Chains
from cdmref_validation.checks import Check, Measurement
from cdmref_validation.draws import Draws
from cdmref_validation.monte_carlo import FALSE_ALARM, alike

# The median and the largest gap that each method may show, in posterior standard deviations.
_LIMITS: dict[str | None, tuple[float, float]] = {
    "EM": (0.7, 4.0),
    "EMM": (0.7, 4.0),
    "BM": (0.45, 2.0),
    "BMM": (0.7, 4.0),
    "VB": (0.3, 2.5),
}
# A method of the user's own gets the widest.
_OTHER_LIMITS = (0.7, 4.0)
# These limits have no sampling theory behind them, so this rate is an allowance, not a theorem.
_FALSE_ALARM = 1e-4
_PEOPLE_COMPARED = 10
# In posterior SDs. With unequal sampling weights the sampler is right only to first order.
_WEIGHTED_ALLOWANCE = 0.1


@dataclass(frozen=True, eq=False)
class Agreement:
    """Estimates, and draws to hold them against."""

    candidate: Candidate
    draws: Draws

    @cached_property
    def table(self) -> pd.DataFrame:
        """By ``(item, pattern)``: the estimate, the posterior, and their ``gap`` in its SDs."""
        table = self.draws.marginals.copy()
        table.insert(0, "estimate", np.concatenate(self.candidate.point))
        return table.assign(
            gap=(table["estimate"] - table["mean"]) / table["sd"].replace(0, np.nan)
        )

    @property
    def item_gaps(self) -> pd.Series:
        """The size of the gap for each free latent group or, if all are held, for each class."""
        design, gaps = self.candidate.problem.design, self.table["gap"].abs()
        free = gaps.iloc[design.representatives[design.free]]
        return free if len(free) else gaps.iloc[len(design.patterns) :]


@dataclass(frozen=True, eq=False)
class TwoSamples:
    """The Gibbs sampler's draws, and PyMC's of the same posterior."""

    chains: Chains
    draws: Draws

    @cached_property
    def tables(self) -> list[pd.DataFrame]:
        """Draw x quantity for each, with the mastery of some people."""
        ours = self.chains
        theirs = Chains.of_trace(self.draws.trace, ours.problem, ours.learnt)
        return [comparable(ours), comparable(theirs)]


def comparable(chains: Chains) -> pd.DataFrame:
    """Draw x quantity, with the mastery of some people, and without a structure's parameters."""
    problem, states = chains.problem, chains.listed(chains.states)
    rows = np.arange(min(_PEOPLE_COMPARED, len(problem.answers)))
    names = [f"mastery of {name} in row {row}" for row in rows for name in problem.q.columns]
    mastery = chains.mastery(states, rows).reshape(len(states), -1)
    return chains.quantities(states).join(pd.DataFrame(mastery, columns=names))


def _same_posterior(both: TwoSamples) -> Measurement:
    is_weighted = not np.allclose(weights := both.chains.problem.row_weights, weights.round())
    ours, theirs = both.tables
    return replace(alike(ours, theirs, _WEIGHTED_ALLOWANCE * is_weighted), doubt=both.draws.doubt)


def _median_gap(agreement: Agreement) -> Measurement:
    found = agreement.draws.qualification
    detail = f"R-hat {found.rhat:.3f}, ESS {min(found.ess_bulk, found.ess_tail):.0f}"
    return Measurement(agreement.item_gaps.median(), detail, agreement.draws.doubt)


def _largest_gap(agreement: Agreement) -> Measurement:
    gaps = agreement.item_gaps
    where = parameter_name(*gaps.index[int(gaps.argmax())])
    return Measurement(gaps.max(), where, agreement.draws.doubt)


SAME_POSTERIOR = Check(
    "same posterior",
    "The Gibbs sampler and PyMC agree within Monte Carlo error on the mean and the spread of every "
    "parameter, model probability and some people's mastery. The value is the smallest p, with "
    "Bonferroni's correction.",
    FALSE_ALARM,
    "The limit is the false-alarm rate itself. Under unequal sampling weights, for which the "
    "sampler is right to first order, a tenth of a posterior SD is allowed first.",
    _same_posterior,
    at_least=True,
    false_alarm=FALSE_ALARM,
)
POSTERIOR_CHECKS: tuple[Check[Agreement], ...] = (
    Check(
        "median gap",
        "The estimates sit in the body of PyMC's posterior: the median over item probabilities of "
        "|estimate - posterior mean| / posterior SD.",
        lambda agreement: _LIMITS.get(agreement.candidate.method, _OTHER_LIMITS)[0],
        "A draw from a normal posterior would have 0.67, and a mode must do no worse. BM shares "
        "the posterior's prior and VB estimates its mean, so they are held closer; a monotone mode "
        "is not, since it may rest on a constraint that the mean stays clear of.",
        _median_gap,
        false_alarm=_FALSE_ALARM,
    ),
    Check(
        "largest gap",
        "No item probability lies outside the posterior: the largest such gap.",
        lambda agreement: _LIMITS.get(agreement.candidate.method, _OTHER_LIMITS)[1],
        "The mode of a skewed or truncated marginal lies up to 1.7 SD from its mean, and a joint "
        "mode on the boundary further; the limits leave room for that, method by method.",
        _largest_gap,
        false_alarm=_FALSE_ALARM,
    ),
)

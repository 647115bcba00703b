"""Fits held against their posteriors."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import pandas as pd

from cdmref import Fit, InputError
from cdmref.tables import Display, Result
from cdmref_validation.agreement import POSTERIOR_CHECKS, SAME_POSTERIOR, Agreement, TwoSamples
from cdmref_validation.candidate import Candidate
from cdmref_validation.chains import Chains
from cdmref_validation.checks import PASS, overall, readable, run_checks, tabulate
from cdmref_validation.draws import DIGEST, Draws, problem_to_sample, sample_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

type Fits = Fit | Iterable[Fit] | Mapping[str, Fit]

_DRAWS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Result):
    """The result of :func:`compare_to_posterior`.

    Attributes
    ----------
    table
        By ``(fit, item, pattern)``, classes having no item: the ``estimate``; the posterior's
        ``mean``, ``sd``, 95% interval and quartiles; and ``gap``, (estimate - mean) / sd. Groups
        of people add a level ``group``, and a held probability has no gap.
    checks
        By ``(fit, check)``: the median and the largest gap against their limits; and whether a
        Gibbs fit agrees with PyMC within Monte Carlo error, if its own posterior was sampled.
    """

    table: pd.DataFrame
    checks: pd.DataFrame

    @property
    def passed(self) -> bool:
        """Whether the draws qualify and every fit is within its limits."""
        return overall(self.checks["verdict"]) == PASS

    def plot(self) -> "Figure":
        """Draw each estimate over its posterior intervals, and the gaps below."""
        from cdmref_validation.plots import estimates_over_posterior

        return estimates_over_posterior(self.table, "Estimates over the posterior")

    def summary(self) -> Display:
        """The gaps of each fit, in posterior standard deviations."""
        title = "Gaps from the posterior mean, in posterior SDs"
        return Display.of((title, readable(self.checks, [*POSTERIOR_CHECKS, SAME_POSTERIOR])))


def compare_to_posterior(
    fits: Fits,
    posterior: "DataTree | None" = None,
    *,
    draws: int = _DRAWS,
    seed: int = 0,
    progress: bool | None = None,
) -> Comparison:
    """Hold the estimates of one or more fits against posterior draws.

    A mode is not a mean, so closeness proves little and :func:`certify` should come first. This
    shows what that cannot: whether the optimum is where the posterior's mass is. A Gibbs fit
    must match its own posterior within Monte Carlo error, where :func:`posterior` can sample that.

    Parameters
    ----------
    fits
        Fits of the same data and Q-matrix. They are named after their methods, or by a mapping.
    posterior
        Draws from :func:`posterior`, for all the fits. By default each fit's own is sampled.
    draws, seed, progress
        For that sampling.

    Examples
    --------
    >>> import cdmref
    >>> data = cdmref.simulate([[1]] * 5, 300)
    >>> fits = [cdmref.fit(data.responses, data.q, method=name) for name in ("EMM", "BMM")]
    >>> compare_to_posterior(fits).passed
    True
    """
    if posterior is not None and (draws, seed) != (_DRAWS, 0):
        raise InputError("draws and seed are for sampling, so they do not go with a posterior.")
    named = _named(fits)
    for fit in named.values():
        if not fit.specification.lists_profiles:
            problem_to_sample(fit)  # refuses one whose profiles are too many
    candidates = {name: Candidate.of(fit) for name, fit in named.items()}
    first = next(iter(named.values()))
    digest = first.require_data().digest
    if any(
        fit.require_data().digest != digest or not fit.q.equals(first.q) for fit in named.values()
    ):
        raise InputError("The fits must share their data, weights and Q-matrix.")
    shared = None if posterior is None else _given(posterior, candidates.values(), digest)
    agreements = {
        name: Agreement(candidates[name], shared or sample_for(fit, draws, seed, progress))
        for name, fit in named.items()
    }
    checks = {name: _checks(each, shared is None) for name, each in agreements.items()}
    tables = {name: each.table for name, each in agreements.items()}
    return Comparison(pd.concat(tables, names=["fit"]), pd.concat(checks, names=["fit"]))


def _checks(agreement: Agreement, is_own: bool) -> pd.DataFrame:
    results, fit = run_checks(POSTERIOR_CHECKS, agreement), agreement.candidate.fit
    if is_own and fit is not None and fit.posterior is not None:
        chains, draws = Chains.of(fit), agreement.draws
        if chains.learnt is None or draws.trace["posterior"].attrs["prior"] == "learnt":
            results += run_checks([SAME_POSTERIOR], TwoSamples(chains, draws))
        else:
            note = "against the posterior under BMM's priors"
            results = [replace(each, detail=f"{each.detail}; {note}") for each in results]
    return tabulate(results)


def _named(fits: Fits) -> dict[str, Fit]:
    given = fits.values() if isinstance(fits, Mapping) else fits
    listed = list(given) if isinstance(given, Iterable) else [given]
    if not listed or not all(isinstance(fit, Fit) for fit in listed):
        raise InputError("fits must be one or more results of cdmref.fit.")
    if isinstance(fits, Mapping):
        return {str(name): fit for name, fit in fits.items()}
    uses = Counter(fit.method for fit in listed)
    return {
        fit.method if uses[fit.method] == 1 else f"{fit.method} ({place})": fit
        for place, fit in enumerate(listed, start=1)
    }


def _given(trace: "DataTree", candidates: Iterable[Candidate], digest: str) -> Draws:
    from cdmref_oracle.models import model_coords  # loads PyMC

    problems = [candidate.problem for candidate in candidates]
    try:
        draws = trace["posterior"].to_dataset()
        labels = {name: draws[name].values.tolist() for name in ("cell", "profile")}
    except (KeyError, TypeError, IndexError, AttributeError) as error:
        raise InputError("posterior must be a result of cdmref_validation.posterior.") from error
    alike = all(labels[name] == model_coords(each)[name] for each in problems for name in labels)
    if not alike or trace.attrs.get(DIGEST, digest) != digest:
        raise InputError("The posterior was sampled for other data or items than the fits'.")
    return Draws(problems[0], trace)

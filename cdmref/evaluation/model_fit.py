"""Whether the model as a whole reproduces the answers."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from cdmref.errors import InputError
from cdmref.estimation.result import Fit
from cdmref.evaluation.m2 import M2, m2
from cdmref.evaluation.pairs import margins
from cdmref.evaluation.result import Result, p_text
from cdmref.inference.refitting import require_fit
from cdmref.parallel import one_blas_thread
from cdmref.progress import Progress
from cdmref.tables import Display, counted

_TAIL = 0.05  # RMSEA has a 90% interval, by custom


@dataclass(frozen=True, eq=False, repr=False)
class ModelFit(Result):
    """The result of :func:`cdmref.model_fit`.

    Attributes
    ----------
    m2, df, p
        The test that the model reproduces the means of all items and pairs of items.
    m2_at_rank, df_at_rank
        The same test as computed. They differ only if some parameters, such as the prevalence of an
        attribute with single-attribute items only, leave no trace in those means:
        see :func:`cdmref.model_fit`.
    rmsea, rmsea_interval
        The misfit for each degree of freedom and person, with its 90% interval.
    srmsr
        The root mean square difference between observed and expected correlations.
    n_pairs, n_pairs_left_out
        The pairs of items used, and those with an empty cell in their table, over all groups.
    note
        Why there is no M2, in which case it, ``p`` and RMSEA are NaN; otherwise empty.
    """

    m2: float
    df: int
    p: float
    m2_at_rank: float
    df_at_rank: int
    rmsea: float
    rmsea_interval: tuple[float, float]
    srmsr: float
    n_pairs: int
    n_pairs_left_out: int
    note: str

    def summary(self) -> Display:
        """The test and the two measures of misfit."""
        return Display.of(("Model fit", self.facts()))

    def facts(self) -> dict[str, str]:
        """The lines of the summary."""
        facts = {"M2": self.note or f"{self.m2:.2f} on {self.df:,} df, {p_text(self.p)}"}
        if hidden := self.df_at_rank - self.df:
            facts["At rank"] = (
                f"{self.m2_at_rank:.2f} on {self.df_at_rank:,} df, with the same p: items and "
                f"pairs do not show {counted(hidden, 'parameter')}"
            )
        if not self.note:
            lower, upper = self.rmsea_interval
            facts["RMSEA"] = f"{self.rmsea:.4f} (90% interval {lower:.4f} to {upper:.4f})"
        facts["SRMSR"] = f"{self.srmsr:.4f}" if self.n_pairs else "no pair of items can be used"
        facts["Item pairs"] = f"{self.n_pairs:,}"
        if self.n_pairs_left_out:
            facts["Item pairs"] += f"; {self.n_pairs_left_out:,} more left out for an empty cell"
        return facts

    def tables(self) -> dict[str, pd.DataFrame]:
        """``statistics``, with one row."""
        row = dict(vars(self))
        row["rmsea_lower"], row["rmsea_upper"] = row.pop("rmsea_interval")
        return {"statistics": pd.DataFrame([row])}


@one_blas_thread()
def model_fit(fit: Fit, *, progress: bool | None = None) -> ModelFit:
    """Test a fit by M2, and measure its misfit by RMSEA and SRMSR.

    Answers may be missing by design or completely at random. Sampling weights may depend on
    people's profiles. A pair of items is left out if a cell of its table is empty, as when nobody
    saw both, and the degrees of freedom follow.

    The statistic is chi-square on the number of means less the rank of their derivatives. Other
    programs subtract the number of parameters, which can be more. So that the figures compare,
    ``m2`` is the value with the same p on that customary ``df``, whenever that is positive.

    RMSEA is sqrt(max(M2 - df, 0) / (n df)), at rank. Here n is the mean effective number of people
    behind an item or pair, which is N for one group with complete, unweighted data.

    Examples
    --------
    >>> import cdmref
    >>> result = cdmref.model_fit(cdmref.fit(*cdmref.example("ecpe"), method="EM", starts=1))
    >>> round(result.m2), result.df, round(result.srmsr, 4)
    (509, 325, 0.0316)
    """
    require_fit(fit)
    populations = margins(fit)
    with Progress("Computing M2", None, progress):
        residuals = np.concatenate(
            [own.observed_correlations - own.expected_correlations for own in populations]
        )
        used = residuals[~np.isnan(residuals)]
        srmsr = math.sqrt(used @ used / len(used)) if len(used) else math.nan
        pairs = srmsr, len(used), len(residuals) - len(used)
        try:
            test = m2(fit, populations)
        except InputError as reason:
            nan = math.nan
            return ModelFit(nan, 0, nan, nan, 0, nan, (nan, nan), *pairs, str(reason))
    statistic, df = test.statistic, test.df
    excesses = (
        max(statistic - df, 0.0),
        _noncentrality(statistic, df, 1 - _TAIL),
        _noncentrality(statistic, df, _TAIL),
    )
    rmsea, lower, upper = (math.sqrt(excess / (test.people * df)) for excess in excesses)
    p = float(special.chdtrc(df, statistic))
    m2_value, m2_df = _customary(test, p)
    return ModelFit(m2_value, m2_df, p, statistic, df, rmsea, (lower, upper), *pairs, "")


def _customary(test: M2, p: float) -> tuple[float, int]:
    if not 0 < test.nominal_df < test.df:
        return test.statistic, test.df
    if 0 < p < 1:
        return float(special.chdtri(test.nominal_df, p)), test.nominal_df
    # So far out in a tail that p has no digits left, keep the excess over the df.
    return max(test.statistic - (test.df - test.nominal_df), 0.0), test.nominal_df


def _noncentrality(statistic: float, df: int, below: float) -> float:
    """The noncentrality that puts the statistic at a given quantile, or zero if none does."""
    if special.chdtr(df, statistic) <= below:
        return 0.0
    return float(special.chndtrinc(statistic, df, below))

"""Posterior predictive checks: whether data drawn from the posterior look like the real ones."""

from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
import pandas as pd

from cdmref.arrays import Floats, Integers
from cdmref.errors import InputError, whole_number
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import ratio
from cdmref.evaluation.judging import judge_of
from cdmref.evaluation.replicating import People, Sample, people_by_group
from cdmref.evaluation.result import Evaluation, p_text, two_levels
from cdmref.inference.refitting import require_fit
from cdmref.model.tables import Tables
from cdmref.parallel import one_blas_thread, stop_if_cancelled
from cdmref.progress import Progress
from cdmref.tables import Display, counted

_LEVEL, _PAIRS_SHOWN = 0.05, 10
_FEWEST_DRAWS, _MOST_DRAWS = 20, 100_000
_MOST_PAIRS, _SHORTEST_RUN = 2**15, 8  # all pairs of 256 items, in one group
_HALF = 0.5  # a person in each cell, so that a log odds ratio stays finite


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Evaluation):
    """The result of :func:`cdmref.predictive_check`. With groups, both tables lead with ``group``.

    Attributes
    ----------
    score_p, pairs_p
        The posterior predictive p-values of the total score's distribution, and of all pairs.
    scores
        By number right: the ``observed`` people, the mean of the ``replicated`` ones, and the
        ``lower`` and ``upper`` ends of the central 95% of those.
    pairs
        By ``(item, other)``: the ``n`` people who answered both; the ``observed`` log odds ratio;
        the mean and ``sd`` of the ``replicated`` ones, and ``z`` from those; the two-sided ``p``;
        and ``adjusted_p``, which holds the pair against each replicate's worst. A pair that nobody
        answered has only ``n``.
    draws, basis
        The number of replicates, and in words what they were drawn from.
    routed
        Whether missing answers were filled in. ``observed`` is then a mean over the fillings.
    note
        What was filled in or left out; else empty.
    """

    score_p: float
    pairs_p: float
    scores: pd.DataFrame
    pairs: pd.DataFrame
    draws: int
    basis: str
    routed: bool
    note: str

    def summary(self) -> Display:
        """The p-values, and the pairs that fit worst."""
        worst = worst_pairs(self, _PAIRS_SHOWN)
        return Display.of(
            ("Posterior predictive checks", self.facts()),
            *(
                [("The log odds ratios furthest from their replicates", worst)]
                if len(worst)
                else []
            ),
        )

    def facts(self) -> dict[str, str]:
        """The lines of the summary."""
        pairs = "none was answered together"
        if tested := int(self.pairs["p"].count()):
            misfits = (self.pairs["adjusted_p"] < _LEVEL).sum()
            pairs = f"{p_text(self.pairs_p)}; {misfits:,} of {tested:,} misfit after adjustment"
        return {
            "Total score": p_text(self.score_p),
            "Item pairs": pairs,
            "Replicates": f"{self.draws:,}, from {self.basis}",
        } | ({"Note": self.note} if self.note else {})

    def tables(self) -> dict[str, pd.DataFrame]:
        """``overall``, ``scores`` and ``pairs``."""
        overall = pd.DataFrame(
            {"p": [self.score_p, self.pairs_p]}, pd.Index(["total score", "pairs"], name="check")
        )
        return {"overall": overall, "scores": self.scores, "pairs": self.pairs}


def worst_pairs(result: PredictiveCheck, count: int) -> pd.DataFrame:
    """The pairs that lie furthest from their replicates, the furthest first."""
    sizes = pd.Series(np.abs(result.pairs["z"].to_numpy())).dropna()
    return result.pairs.iloc[sizes.nlargest(count).index].drop(columns=["n", "sd"])


@one_blas_thread()
def predictive_check(
    fit: Fit,
    draws: int = 500,
    *,
    routed: bool | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> PredictiveCheck:
    """Compare the total score and the item pairs with those of data drawn from the posterior.

    Each replicate has new people, and its own draw of the parameters. A p-value is the share of
    replicates with as large a discrepancy as the data. For the total score that is
    Σ (√people - √mean of the replicates)² over the scores. For the pairs it is Σ z², where z
    standardises a log odds ratio by the table that the draw expects. The data both fit and check
    the model, so under a true one these p-values are small less often than they say.

    Parameters
    ----------
    fit
        A fit with its responses. For a point fit the sampler first makes a short run, as in
        :func:`cdmref.classification_accuracy`, so it is the fit's model that is checked.
    draws
        The number of replicates. No p-value is below 1 / (draws + 1).
    routed
        Whether people's answers decided which items they met, as under adaptive routing or a stop
        rule. If so, each draw fills in the missing answers, and complete data sets are compared.
        If not, a replicate keeps each person's items, which has more power. By default the data
        decide.
    seed, progress
        As in :func:`cdmref.fit`.

    Examples
    --------
    >>> import cdmref
    >>> responses, q = cdmref.example("ecpe")
    >>> responses = responses[:300].assign(E10=responses["E9"])
    >>> pairs = cdmref.predictive_check(cdmref.fit(responses, q)).pairs
    >>> pairs["z"].idxmax()
    ('E9', 'E10')
    """
    require_fit(fit)
    if (draws := whole_number("draws", draws, least=_FEWEST_DRAWS)) > _MOST_DRAWS:
        raise InputError(f"draws is {draws:,}, and the limit is {_MOST_DRAWS:,}.")
    if routed is not None and not isinstance(routed, bool | np.bool_):
        raise InputError(f"routed must be True, False or None, not {routed!r}.")
    seed = whole_number("seed", seed, least=0)
    judge, model = judge_of(fit, seed, progress), fit.specification
    truths = [fit.params.tables] if judge.posterior is None else judge.posterior.thinned(draws)
    # The sampler and a simulation of the data may have had the same seed.
    groups = people_by_group(fit, np.random.default_rng([seed, 1]))
    fills = [
        each.has_gaps and (each.look_routed() if routed is None else routed) for each in groups
    ]
    pairs = _Pairs(len(model.q.items), len(groups))
    scores = np.empty((2, draws, len(groups), len(model.q.items) + 1), np.float32)
    tally = _Tally(len(groups), len(pairs.first))
    real = [pairs.counted(each.real) for each in groups]
    sizes = np.array([each.sum(axis=(0, 1)) for each in real])
    with Progress("Drawing replicates", draws, progress) as bar:
        for draw, truth in enumerate(islice(cycle(truths), draws)):
            compared = []
            for people, fill, tables in zip(groups, fills, real, strict=True):
                stop_if_cancelled()
                ours = people.completed(truth) if fill else people.real
                new, expected = people.replicate(truth, fill), pairs.expected(people, truth)
                scores[:, draw, people.group] = _scores(ours), _scores(new)
                both = pairs.counted(ours) if fill else tables, pairs.counted(new)
                compared.append([_log_odds(each, expected) for each in both])
            tally.add(np.array(compared).transpose(2, 1, 0, 3) * (sizes > 0))
            bar.advance()

    names = pd.Index(model.q.items, name="item")
    index = two_levels(["item", "other"], [names, names], [pairs.first, pairs.second])
    answered = [pairs.counted(Sample(each.real.right, each.real.answered, None)) for each in groups]
    by_pair = {"n": np.sum(answered, axis=(1, 2)).round().astype(int).ravel()} | {
        name: np.where(sizes > 0, values, np.nan).ravel()
        for name, values in tally.columns().items()
    }
    lower, upper = np.quantile(scores[1], [_LEVEL / 2, 1 - _LEVEL / 2], axis=0).astype(float)
    means = scores.mean(axis=1, dtype=float)
    by_score = {"observed": means[0], "replicated": means[1], "lower": lower, "upper": upper}
    return PredictiveCheck(
        _score_p(scores),
        tally.overall_p if sizes.any() else np.nan,
        pd.DataFrame(
            {name: values.ravel() for name, values in by_score.items()},
            model.labels.for_each_group(pd.Index(np.arange(len(names) + 1), name="score")),
        ),
        pd.DataFrame(by_pair, model.labels.for_each_group(index)),
        draws,
        judge.basis,
        any(fills),
        _note(fit, groups, any(fills), pairs),
    )


class _Pairs:
    """The pairs that are checked: all, or on a very long test those within runs of neighbours."""

    def __init__(self, n_items: int, n_groups: int) -> None:
        longest = max(2 * _MOST_PAIRS // (n_items * n_groups), _SHORTEST_RUN)
        self.runs = np.array_split(np.arange(n_items), -(-n_items // longest))
        self._within = [np.triu_indices(len(run), 1) for run in self.runs]
        ends = [run[np.array(within)] for run, within in zip(self.runs, self._within, strict=True)]
        self.first, self.second = np.concatenate(ends, axis=1)

    def counted(self, sample: Sample) -> Floats:
        """First answer x second answer x pair: people, or as many as their weights are worth."""
        right, weights = sample.right.astype(np.float32), sample.weights
        if weights is not None:
            weights = (weights * weights.sum() / (weights @ weights)).astype(np.float32)
        if sample.answered.all():
            return self._of_complete(right, weights)
        answers = sample.answered - right, right
        rows = answers if weights is None else [each * weights for each in answers]
        return np.array([[self._products(row, column) for column in answers] for row in rows])

    def expected(self, people: People, truth: Tables) -> Floats:
        """The same as probabilities."""
        return self._of_complete(people.success(truth), truth.classes[people.group])

    def _of_complete(self, right: np.ndarray, weights: np.ndarray | None) -> Floats:
        rows, total = right, float(right.shape[1])
        if weights is not None:
            rows, total = right * weights, weights.sum(dtype=float)
        both, each = self._products(rows, right), rows.sum(axis=1).astype(float)
        first, second = each[self.first] - both, each[self.second] - both
        return np.array([[total - both - first - second, second], [first, both]]).clip(0)

    def _products(self, rows: np.ndarray, columns: np.ndarray) -> Floats:
        parts = (
            (rows[run[0] : run[-1] + 1] @ columns[run[0] : run[-1] + 1].T)[within]
            for run, within in zip(self.runs, self._within, strict=True)
        )
        return np.concatenate(list(parts), dtype=float)


def _log_odds(tables: Floats, probabilities: Floats) -> Floats:
    """Each table's log odds ratio, and its z about the table that the probabilities expect."""
    expected = tables.sum(axis=(0, 1)) * probabilities + _HALF
    found, centre = (
        np.log(each[0, 0] * each[1, 1] / (each[0, 1] * each[1, 0]))
        for each in (tables + _HALF, expected)
    )
    return np.array([found, (found - centre) / np.sqrt((1 / expected).sum(axis=(0, 1)))])


class _Tally:
    """Sums over the draws, by group and pair, so that memory does not grow with their number."""

    def __init__(self, *shape: int) -> None:
        self._sums = np.zeros((6, *shape))
        self._draws = self._as_large = 0

    def add(self, compared: Floats) -> None:
        """From (log odds ratio, z) x (real, replicated) x group x pair."""
        (real, new), (real_z, new_z) = compared
        worst = abs(new_z).max(initial=0.0)
        self._sums += [real, new, new**2, new >= real, new <= real, worst >= abs(real_z)]
        self._as_large += bool((new_z**2).sum() >= (real_z**2).sum())
        self._draws += 1

    @property
    def overall_p(self) -> float:
        return (self._as_large + 1) / (self._draws + 1)

    def columns(self) -> dict[str, Floats]:
        observed, replicated, squares = self._sums[:3] / self._draws
        above, below, worst = (self._sums[3:] + 1) / (self._draws + 1)
        sd = np.sqrt((squares - replicated**2).clip(0))
        p = np.minimum(2 * np.minimum(above, below), 1.0)
        return {
            "observed": observed,
            "replicated": replicated,
            "sd": sd,
            "z": ratio(observed - replicated, sd, 0.0),
            "p": p,
            "adjusted_p": np.maximum(worst, p),
        }


def _scores(sample: Sample) -> Floats | Integers:
    """How many people have each number right."""
    weights = None if sample.weights is None else sample.weights / sample.weights.mean()
    return np.bincount(sample.right.sum(axis=0), weights, len(sample.right) + 1)


def _score_p(scores: np.ndarray) -> float:
    """From (real, replicated) x draw x group x score. The data count towards the mean as well."""
    draws = scores.shape[1]
    means = np.average(scores.mean(axis=1, dtype=float), axis=0, weights=[1, draws])
    real, new = ((np.sqrt(scores) - np.sqrt(means)) ** 2).sum(axis=(2, 3))
    return float((new >= real).sum() + 1) / (draws + 1)


def _note(fit: Fit, groups: list[People], is_filled: bool, pairs: _Pairs) -> str:
    checked, notes = sum(len(each.data.weights) for each in groups), []
    if is_filled:
        notes.append(
            "As under routing, each draw filled in the missing answers. That weakens the check of "
            "what few people answered."
        )
    if checked < fit.n:
        notes.append(f"A random {checked:,} of the {fit.n:,} people were checked.")
    if len(pairs.runs) > 1:
        length = counted(len(pairs.runs[0]), "neighbouring item")
        notes.append(f"Pairs were checked only within runs of {length}.")
    return " ".join(notes)

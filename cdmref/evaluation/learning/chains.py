"""Several chains with one number of attributes, and how well they predict the answers.

The measure is the log of each answer's chance given all other answers, its own person's included
(the conditional predictive ordinate; Gelfand and Dey, 1994). That chance is the harmonic mean of
the answer's chance over the draws, which is steady because no item's chances are near 0. It needs
no list of profiles, and does not depend on the order of the attributes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cdmref.arrays import Codes, Flags, Floats
from cdmref.data.qmatrix import MAX_ATTRIBUTES
from cdmref.data.responses import Responses
from cdmref.estimation.q_sampling import QChain, QSampler
from cdmref.evaluation.learning import draws, starts
from cdmref.evaluation.learning.correlations import Correlations
from cdmref.evaluation.learning.reading import Known
from cdmref.model.attributes import Attributes, read_attributes
from cdmref.model.groups import Groups
from cdmref.model.q_prior import QPrior
from cdmref.model.structures import Factors
from cdmref.parallel import Threads
from cdmref.progress import Progress

LEAST_GAIN = 3.0  # in a log score; chance alone seldom brings so much
_WARM_UP, _THINNING, _MOST_DRAWS = 150, 2, 1000
# A chain's work in the units of ``QSampler.cost``, and the fewest and the most sweeps.
_TO_WEIGH, _TO_FINISH = (4e8, 200, 600), (3e9, 1000, 6000)
_SHRINKAGES = 2, 20, 200, 2000, 20_000  # in people
_AMPLE = 3  # times the attributes that are guessed
_SPARE = 3  # items, on so few of which an attribute may be one too many
_POORER = 4.0  # standard errors below the best chain


@dataclass(frozen=True, eq=False)
class Task:
    """What the chains of all numbers of attributes share. ``guess`` is the first one tried."""

    data: Responses
    known: Known
    correlations: Correlations
    guess: int
    n_chains: int
    n_sweeps: int | None
    seed: int
    threads: Threads
    bar: Progress

    def structure(self, count: int) -> Factors:
        """Ample abilities, and as many for every count, lest one be preferred for having more."""
        usual = Factors().suited_to(_attributes(min(_AMPLE * self.guess, MAX_ATTRIBUTES)))
        return Factors(min(usual.n_abilities, count))


class Prediction(NamedTuple):
    """The left-out answers' log chances, summed by person and by item, and the people's weights."""

    by_person: Floats
    by_item: Floats
    weights: Floats

    @property
    def total(self) -> float:
        """Over everyone."""
        return float(self.weights @ self.by_person)

    def gain_over(self, other: "Prediction") -> tuple[float, float]:
        """The totals' difference, and its standard error, which takes in the chains' noise."""
        gains = self.by_person - other.by_person
        spread = self.weights * (gains - np.average(gains, weights=self.weights))
        return float(self.weights @ gains), float(np.linalg.norm(spread))

    def betters(self, other: "Prediction", errors: float) -> bool:
        """By so many standard errors, and by more than a trifle."""
        gain, error = self.gain_over(other)
        return gain > max(errors * error, LEAST_GAIN)


class Stretch(NamedTuple):
    """Every chain's draws of Q, which chains are sound, and the prediction of those together."""

    draws: np.ndarray
    is_sound: Flags
    prediction: Prediction
    n_sweeps: int


class Chains:
    """They are warmed up when made. Every decision rests on the draws, and not on the threads."""

    def __init__(self, task: Task, count: int, first: Sequence[Flags] = ()) -> None:
        self.prior = QPrior.sparse(task.known.widened(count))
        groups, structure = Groups(task.data.group_labels), task.structure(count)
        self.sampler = QSampler(task.data, self.prior, _attributes(count), groups, structure)
        self._task, self._rng = task, np.random.default_rng([task.seed, count])
        self.count, self._n_started = count, 0
        self._chains = self._started(task.n_chains, first)

    def weigh(self) -> Prediction:
        """From a short run."""
        stretch = self._run(min(self._affordable(*_TO_WEIGH), self._task.n_sweeps or _TO_WEIGH[2]))
        self._poorer = np.flatnonzero(~stretch.is_sound)
        return stretch.prediction

    def finish(self) -> Stretch:
        """A long run, in which new chains take the places of those that ``weigh`` found poorer."""
        if len(self._poorer):
            for place, chain in zip(self._poorer, self._started(len(self._poorer)), strict=True):
                self._chains[place] = chain
        return self._run(self._task.n_sweeps or self._affordable(*_TO_FINISH))

    def without_a_spare(self) -> list[Flags]:
        """Each chain's Q without its least used attribute, if most chains hardly use theirs."""
        standing, n_known = [chain.q for chain in self._chains], len(self._task.known.names)
        uses = np.array([q[:, n_known:].sum(axis=0) for q in standing])
        if np.median(uses.min(axis=1)) > _SPARE:
            return []
        least = n_known + uses.argmin(axis=1)
        return [np.delete(q, at, axis=1) for q, at in zip(standing, least, strict=True)]

    def mastered(self, stretch: Stretch, q: Flags) -> Codes:
        """Attribute x person: where a sound chain stands, with its attributes in Q's order."""
        chain = self._chains[stretch.is_sound.argmax()]
        return chain.mastered[draws.places(q, chain.q, self.prior)]

    def _affordable(self, work: float, fewest: int, most: int) -> int:
        return int(np.clip(round(work / self.sampler.cost, -2), fewest, most))

    def _run(self, n_sweeps: int) -> Stretch:
        """Go on, and find the chains that predict clearly worse than the best."""
        thinning = max(_THINNING, n_sweeps // _MOST_DRAWS)
        n_draws = n_sweeps // thinning // 2

        def of_chain(chain: QChain) -> tuple[np.ndarray, Floats]:
            drawn, halves = [], np.zeros((2, self.sampler.n_answers))
            for half in halves:
                for _ in range(n_draws):
                    drawn.append(chain.sample(1, thinning).required)
                    chain.add_inverse_chances(half)
                    if chain is self._chains[0]:
                        self._task.bar.advance(thinning)
            return np.concatenate(drawn), halves / n_draws

        drawn, inverses = zip(*self._task.threads.map(of_chain, self._chains), strict=True)
        each = [self._prediction(halves) for halves in inverses]
        best = max(each, key=lambda found: found.total)
        is_sound = np.array([not best.betters(found, _POORER) for found in each])
        pooled = sum(inverses[at] for at in np.flatnonzero(is_sound)) / is_sound.sum()
        return Stretch(np.array(drawn), is_sound, self._prediction(pooled), 2 * n_draws * thinning)

    def without_attributes(self) -> Prediction:
        """The prediction of each answer from the others to its item.

        Difficulties are shrunk towards their mean as far as pays, since the model does so too.
        """
        sampler = self.sampler
        right, ones = sampler.by_item(sampler.codes), sampler.by_item(np.ones(sampler.n_answers))
        item = np.arange(right.shape[0]).repeat(np.diff(right.indptr))
        own = sampler.weights[right.indices]
        n_right, n = ((each @ sampler.weights)[item] for each in (right, ones))
        alike = np.where(right.data, n_right, n - n_right)
        share = (own @ right.data + 1) / (own.sum() + 2)
        usual = np.where(right.data, share, 1 - share)
        shrunk = (np.log((alike - own + size * usual) / (n - own + size)) for size in _SHRINKAGES)
        return max(map(self._summed, shrunk), key=lambda found: found.total)

    def _prediction(self, halves: Floats) -> Prediction:
        """A short run overstates it, by half as much as its halves do (the jackknife)."""
        return self._summed(np.log(halves).mean(axis=0) - 2 * np.log(halves.mean(axis=0)))

    def _summed(self, logs: Floats) -> Prediction:
        table, weights = self.sampler.by_item(logs), self.sampler.weights
        return Prediction(table.sum(axis=0), table @ weights, weights)

    def _started(self, n_chains: int, given: Sequence[Flags] = ()) -> list[QChain]:
        count, numbers = self.count, range(self._n_started, self._n_started + n_chains)
        scores = [np.where(each, 2.0, 0.0) for each in given] or [
            starts.from_factors(self._task.correlations, count, self._rng, each) for each in numbers
        ]
        first = [starts.allowed(each, self.prior) for each in scores]
        chains = self.sampler.chains(first, int(self._rng.integers(2**63)))
        list(self._task.threads.map(lambda chain: chain.warm_up(_WARM_UP), chains))
        self._task.bar.advance(_WARM_UP)
        self._n_started += n_chains
        return chains


def _attributes(count: int) -> Attributes:
    return read_attributes(tuple(f"A{each}" for each in range(count)))

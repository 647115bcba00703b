"""Pairs of data sets for a posterior predictive check: the real one, and one from a draw.

**Missing answers.** If it is chance who answered what, as with booklets, a replicate keeps each
person's items. Under routing or a stop rule it depends on the answers, by a rule that is not known
and so cannot be replayed. Nor can the items be copied from people with the same profile: those
sent to a hard stage were also lucky in the first. So the real data are completed instead, by
drawing each missing answer given the person's others. Whenever answers are missing at random, that
makes them a complete sample from the draw, just as the replicate is.

**Sampling weights** may depend on the profile, and then some answers weigh more than others. So a
replicated person takes the weight, and the items, of a real one with the same profile.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from cdmref.arrays import MISSING, RIGHT, Flags, Floats, Integers
from cdmref.data.responses import Responses, people_in_rows
from cdmref.data.subsets import only
from cdmref.estimation.classification import posteriors
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import ratio
from cdmref.inference.products import tiles
from cdmref.model.distributions import draw_profiles
from cdmref.model.model import Model
from cdmref.model.tables import Tables

_MOST_ANSWERS = 2**20  # people x items, or x profiles; a replicate then takes about 10 ms
_FEWEST_PEOPLE, _FEWEST_OF_GROUP = 2000, 200
_PEERS = 20_000  # drawn profiles, with their weights
_ROUTING_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Sample:
    """Item x person flags, in which only a given answer can be right, and any sampling weights."""

    right: Flags
    answered: Flags
    weights: Floats | None


@dataclass(frozen=True, eq=False)
class People:
    """The people of one group who are checked. ``data`` has a response pattern for each."""

    model: Model
    estimates: Tables
    group: int
    data: Responses
    weights: Floats | None
    rng: np.random.Generator

    @cached_property
    def real(self) -> Sample:
        """Their answers."""
        return Sample(self.data.patterns == RIGHT, self.data.patterns != MISSING, self.weights)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether they answered different items."""
        return bool((self._whole != self.real.answered).any())

    def success(self, tables: Tables) -> Floats:
        """Item x profile: the probability of a right answer."""
        return self.model.by_pattern(tables.right)[self.group][self.model.patterns.of_profile]

    def completed(self, tables: Tables) -> Sample:
        """Their answers, and for the missing ones a draw given those."""
        drawn = self._answers(tables, self._profiles_given_answers(tables, 1)[:, 0])
        right = np.where(self.real.answered, self.real.right, drawn & self._whole)
        return Sample(right, self._whole, self.weights)

    def replicate(self, tables: Tables, is_complete: bool) -> Sample:
        """As many new people."""
        shares, size = tables.classes[self.group], len(self.data.weights)
        answered, weights = self._whole if is_complete else self.real.answered, self.weights
        if weights is None:
            profiles = draw_profiles(np.arange(len(shares)), shares, size, self.rng)
        else:
            peers, firsts, counts, mean_weights = self._peers
            profiles = draw_profiles(np.arange(len(shares)), shares / mean_weights, size, self.rng)
            chosen = peers[firsts[profiles] + self.rng.integers(counts[profiles])]
            answered, weights = answered[:, chosen], weights[chosen]
        return Sample(self._answers(tables, profiles) & answered, answered, weights)

    def look_routed(self) -> bool:
        """Whether having answered an item goes with the person's mastery, or with another answer.

        Each test sums products of deviations over the people. A false alarm costs only power.
        """
        real, means = self.real, self.success(self.estimates).mean(axis=0)
        expected = [each @ means for each in posteriors(self.model, self.estimates, self.data)]
        level = np.concatenate(expected)[None]
        gaps = real.answered[(real.answered != self._whole).any(axis=1)].astype(float)
        of_answers = (
            _association(real.right[tile], real.answered[tile], gaps)
            for tile in tiles(len(real.right))
        )
        largest = _association(level, np.ones(level.shape), gaps), max(of_answers)
        n_tests = len(gaps) * np.array([1, len(real.right)])
        return bool((2 * special.ndtr(-np.array(largest)) * n_tests < _ROUTING_LEVEL / 2).any())

    @cached_property
    def _whole(self) -> Flags:
        """Everyone has the items that anyone answered."""
        answered = self.real.answered
        return np.broadcast_to(answered.any(axis=1, keepdims=True), answered.shape)

    @cached_property
    def _peers(self) -> tuple[Integers, Integers, Integers, Floats]:
        """People in order of a drawn profile; each profile's first, number and mean weight."""
        assert self.weights is not None
        drawn = self._profiles_given_answers(self.estimates, -(-_PEERS // len(self.weights)))
        peers = drawn.ravel().argsort(kind="stable") // drawn.shape[1]
        counts = np.bincount(drawn.ravel(), minlength=len(self.model.profiles))
        totals = np.bincount(drawn.ravel(), self.weights.repeat(drawn.shape[1]), len(counts))
        # Anyone is a peer for a profile that nobody drew.
        firsts = np.where(counts > 0, counts.cumsum() - counts, 0)
        means = ratio(totals, counts.astype(float), self.weights.mean())
        return peers, firsts, np.where(counts > 0, counts, len(peers)), means

    def _profiles_given_answers(self, tables: Tables, times: int) -> Integers:
        """Person x time."""
        found = []
        for posterior in posteriors(self.model, tables, self.data):
            rows, width = np.arange(len(posterior))[:, None], posterior.shape[1]
            ladder = (posterior.cumsum(axis=1) + rows).ravel()  # one search serves all people
            places = ladder.searchsorted(rows + self.rng.random((len(rows), times)), "right")
            found.append((places - rows * width).clip(0, width - 1))
        return np.concatenate(found)

    def _answers(self, tables: Tables, profiles: Integers) -> Flags:
        chances = self.success(tables).astype(np.float32).take(profiles, axis=1)
        return self.rng.random(chances.shape, np.float32) < chances


def _association(values: np.ndarray, known: np.ndarray, flags: Floats) -> float:
    """The largest size of z between a row of values, where it is known, and a row of flags."""
    known = known.astype(float)
    sizes = known.sum(axis=1, keepdims=True)
    deviations = (values - ratio((values * known).sum(axis=1, keepdims=True), sizes, 0.0)) * known
    shares, squares = ratio(known @ flags.T, sizes, 0.0), deviations**2
    # The values' spread may differ with the flag, as when a booklet is longer than another.
    spread = squares.sum(axis=1, keepdims=True)
    apart = (1 - 2 * shares) * (squares @ flags.T) + shares**2 * spread
    variances = np.maximum(apart, shares * (1 - shares) * spread)
    return float(ratio(abs(deviations @ flags.T), np.sqrt(variances), 0.0).max())


def people_by_group(fit: Fit, rng: np.random.Generator) -> list[People]:
    """Everyone, with frequencies spelt out; or of very many people a random part."""
    data, model = fit.require_data(), fit.specification
    weights = data.sampling_weights
    keys = () if weights is None else (weights,)
    rows = np.lexsort((*keys, data.pattern_of_person))  # so the order given does not matter
    counts = (people_in_rows(data) * (1 if weights is None else weights > 0))[rows].astype(np.int64)
    groups = data.group_of_pattern[data.pattern_of_person[rows]]
    most = max(_MOST_ANSWERS // max(len(data.items), len(model.profiles)), _FEWEST_PEOPLE)
    if (total := counts.sum()) > most:
        shares = np.maximum(most / total, _FEWEST_OF_GROUP / np.bincount(groups, counts))
        counts = rng.binomial(counts, shares.clip(max=1)[groups])
    found = []
    for group, ours in enumerate(
        np.split(rows.repeat(counts), np.bincount(groups, counts).cumsum()[:-1].astype(int))
    ):
        each = only(data, data.pattern_of_person[ours], np.ones(len(data.weights)))
        scaled = None if weights is None else weights[ours] / weights[ours].mean()
        found.append(People(model, fit.params.tables, group, each, scaled, rng))
    return found

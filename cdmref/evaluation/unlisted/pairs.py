"""Sums over the people who answered both items of a pair."""

from abc import ABC, abstractmethod
from itertools import pairwise

import numpy as np
from scipy import sparse

from cdmref.arrays import Floats, Integers
from cdmref.evaluation.runs import MOST_PAIRS, Runs
from cdmref.evaluation.unlisted.answers import Answers
from cdmref.evaluation.unlisted.kernels import sum_products
from cdmref.inference.products import tiles
from cdmref.model.patterns import offsets

_LOG = 0.75  # with a larger share missing, a full table would mostly hold nothing
_FEWEST_TOGETHER = 20
_MOST_TOGETHER = 2**22  # people, summed over the pairs


class Pairs(ABC):
    """Pairs of cuts. In a group, only those that ``fewest`` people answered count."""

    first: Integers
    second: Integers
    note: str
    fewest = 1

    @abstractmethod
    def products(self, left: np.ndarray, right: np.ndarray) -> Floats:
        """Way x group x pair, from values by answer: Σ left[first] right[second], and reversed."""

    def tables(self, right: np.ndarray, weights: np.ndarray) -> Floats:
        """First answer x second answer x group x pair: the sum of the weights."""
        wrong = ~right
        (neither, _), (second, first), (both, _) = (
            self.products(weights * left, other)
            for left, other in ((wrong, wrong), (wrong, right), (right, right))
        )
        return np.array([[neither, second], [first, both]])


def pairs_of(answers: Answers) -> Pairs:
    """Whichever kind costs in proportion to the answers."""
    return _OfLog(answers) if answers.data.share_missing > _LOG else _OfTest(answers)


class _OfTest(Pairs):
    def __init__(self, answers: Answers) -> None:
        self._data, self._shape = answers.data, (len(answers.cuts), len(answers.data.weights))
        self._runs = Runs(answers.cuts, len(answers.model.groups))
        self._cells = answers.items * self._shape[1] + answers.people
        self.first, self.second, self.note = self._runs.first, self._runs.second, self._runs.note

    def products(self, left: np.ndarray, right: np.ndarray) -> Floats:
        rows = self._table(left)
        columns = rows if right is left else self._table(right)
        groups = (slice(*ends) for ends in pairwise(self._data.group_starts.tolist()))
        return np.stack([self._runs.products(rows[:, g], columns[:, g]) for g in groups], axis=1)

    def _table(self, values: np.ndarray) -> np.ndarray:
        if len(values) == np.prod(self._shape):
            return values.astype(np.float32, copy=False).reshape(self._shape)
        table = np.zeros(self._shape, np.float32)
        table.ravel()[self._cells] = values
        return table


class _OfLog(Pairs):
    """Those that the most people answered together, each with a list of its answers."""

    fewest = _FEWEST_TOGETHER

    def __init__(self, answers: Answers) -> None:
        self._n_groups = len(answers.model.groups)
        first, second, counts = _answered_together(answers)
        order, widths = np.argsort(-counts, kind="stable"), np.diff(answers.cuts.first)
        n_cuts = widths[first] * widths[second]
        order = order[n_cuts[order].cumsum() <= MOST_PAIRS // self._n_groups]
        kept = np.sort(order[(n_cuts * counts)[order].cumsum() <= _MOST_TOGETHER])
        pair = kept.repeat(n_cuts[kept])
        places = np.divmod(np.arange(len(pair)) - pair.searchsorted(pair), widths[second[pair]])
        self.first, self.second = answers.cuts.first[np.array([first, second])[:, pair]] + places
        together = f"{self.fewest} or more people answered together"
        self.note = f"Only the pairs that {together} were checked."
        if not len(counts):
            self.note = f"There is no pair of items that {together}."
        elif len(kept) < len(counts):
            self.note = (
                f"Of the {len(counts):,} pairs that {together}, the {len(kept):,} with the most "
                "people were checked."
            )
        starts, people, _ = answers.given
        lists, sizes = [np.empty((2, 0), np.int64)], []
        for one, other in zip(self.first.tolist(), self.second.tolist(), strict=True):
            ours, theirs = (people[starts[item] : starts[item + 1]] for item in (one, other))
            found = theirs[:-1].searchsorted(ours)
            both = np.flatnonzero(theirs[found] == ours)
            lists.append(np.array([starts[one] + both, starts[other] + found[both]]))
            sizes += np.bincount(answers.groups[lists[-1][0]], minlength=self._n_groups).tolist()
        self._starts, self._answers = offsets(sizes), np.hstack(lists).astype(np.uint32)

    def products(self, left: np.ndarray, right: np.ndarray) -> Floats:
        sums = np.empty((2, len(self._starts) - 1))
        left, right = (each.astype(np.float32, copy=False) for each in (left, right))
        sum_products(self._starts, self._answers[0], self._answers[1], left, right, sums)
        return sums.reshape(2, len(self.first), self._n_groups).mT


def _answered_together(answers: Answers) -> Integers:
    """First item, second item and people, for each pair with enough of them."""
    items = answers.data.first_parts
    (starts, people, _), shape = items.given, items.shape
    met = sparse.csr_array((np.ones(len(people), np.int32), people.astype(int), starts), shape)
    found, by_person = [], met.T.tocsr()
    for tile in tiles(shape[0]):
        counts = (met[tile] @ by_person).tocoo()
        kept = (counts.data >= _FEWEST_TOGETHER) & (counts.row + tile.start < counts.col)
        found.append([counts.row[kept] + tile.start, counts.col[kept], counts.data[kept]])
    pairs = np.concatenate(found, axis=1, dtype=np.int64)
    return pairs[:, np.lexsort(pairs[1::-1])]

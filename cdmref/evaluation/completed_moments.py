"""What M2 needs of the completed moments: each person's, and their exact derivatives."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cdmref.arrays import Floats, Integers
from cdmref.evaluation.algebra import at_once
from cdmref.evaluation.completion import Completion, Piece
from cdmref.evaluation.kernels import add_known_profile, add_rows, complete_products, multiply_pairs
from cdmref.evaluation.moments import Moments
from cdmref.inference.products import tiles
from cdmref.inference.sums import value_of_profile
from cdmref.model.tables import NOBODY
from cdmref.parallel import stop_if_cancelled

_CANCELLED = 1e-9  # a derivative this much smaller than its terms is their rounding


@dataclass(frozen=True, eq=False)
class CompletedMoments:
    """One group's moments, as sums over people. The notation is that of ``completion``."""

    moments: Moments
    completion: Completion

    def of_people(self, piece: Piece) -> Floats:
        """Moment x pattern: the completed product, less its expectation."""
        moments, posterior = self.moments, piece.posterior
        products = np.empty((len(moments), len(piece.patterns)))
        for tile in tiles(len(moments), at_once(len(posterior))):
            np.matmul(moments.between(tile), posterior, out=products[tile])
        complete_products(
            moments.first, moments.second, moments.expected, self._scales, piece.seen,
            piece.answers, moments.centred @ posterior, products,
        )  # fmt: skip
        return products

    def derivatives(self) -> Floats:
        """Value x moment: how the residual sum falls with each probability and proportion.

        With h a completed product and s a score, both as if the profile were known, a person gives
        E(h) E(s) - E(h s) - E(dh), where E is over the posterior. An item's score is r / p(1 - p).
        In E(h s), r[j]^2 is p(1 - p) + (1 - 2p) r[j], and that first term cancels most of dh.
        """
        moments, completion, fit = self.moments, self.completion, self.completion.fit
        shape = fit.specification.n_latent + fit.params.tables.classes.size, len(moments)
        size, n_profiles = moments.centred.shape
        outer, within, by_profile = completion.sum_over_pieces(
            self._add, shape, shape, (n_profiles, size, size)
        )
        items = np.arange(size - 1)
        by_profile[:, items, items] = self._skews[:, :-1] * by_profile[:, :-1, -1]
        people = completion.together[-1, -1]
        for profile, sums in enumerate(by_profile):
            stop_if_cancelled()
            add_known_profile(
                moments.first, moments.second, moments.expected, self._scales,
                moments.centred[:, profile].copy(), sums, people, completion.proportions[profile],
                self._precisions[profile], self._values[profile], within,
            )  # fmt: skip
        derivatives = outer - within
        derivatives[abs(derivatives).max(axis=1) < _CANCELLED * abs(outer).max(axis=1)] = 0.0
        return derivatives

    def _add(self, piece: Piece, outer: Floats, within: Floats, by_profile: Floats) -> None:
        """Add E(h) E(s); an item's E(r[j] r[k] s); and by profile r[j] r[k], r[j] and 1."""
        moments, items, n_patterns = self.moments, piece.items, len(piece.patterns)
        first, second = np.triu_indices(len(items) - 1, 1)
        positions = moments.position[items[first], items[second]]
        used = positions < len(moments)
        first, second, positions = first[used], second[used], positions[used]
        values, rows = np.unique(self._values[:, items], return_inverse=True)
        scores, sums = np.zeros((len(values), n_patterns)), np.zeros((len(values), len(first)))
        answers, seen, places = piece.answers[items], piece.seen[items], np.arange(len(first))
        for tile in tiles(len(by_profile), at_once(n_patterns * max(len(first), len(items)))):
            stop_if_cancelled()
            factors = answers - seen * moments.centred.T[tile, items, None]
            factors[:, -1] = 1.0
            weighted = factors * (piece.posterior[tile] * piece.weights)[:, None]
            by_profile[tile, items[:, None], items] += weighted @ factors.mT
            precisions = self._precisions[tile, items, None]
            add_rows(_as_rows(weighted * precisions), rows[tile].ravel(), scores)
            if not precisions[:, :-1].any():
                continue
            products = np.empty((len(factors), len(first), n_patterns))
            multiply_pairs(factors, first, second, products)
            terms = weighted @ products.mT
            for item in first, second:
                terms[:, item, places] = self._skews[tile, items[item]] * terms[:, -1]
            add_rows(_as_rows((terms * precisions)[:, :-1]), rows[tile, :-1].ravel(), sums)
        within[values[:, None], positions] += sums
        outer[values] += scores @ self.of_people(piece).T

    @cached_property
    def _scales(self) -> Floats:
        """Each moment's people as a share of all, and of those with its first or second item."""
        first, second, shares = self.moments.first, self.moments.second, self.completion.shares
        of_first, of_second = shares[second, first], shares[first, second]
        return np.array([of_first * shares[first, -1], of_first, of_second])

    @cached_property
    def _values(self) -> Integers:
        """Profile x factor: the item's probability, or for the constant the proportion."""
        model, group = self.completion.fit.specification, self.completion.group
        return value_of_profile(model, group, np.arange(len(model.profiles))).astype(int)

    @cached_property
    def _precisions(self) -> Floats:
        """Profile x factor: what turns it into its value's score. An empty profile has no items."""
        proportions = self.completion.proportions
        occupied = proportions * self.completion.together[-1, -1] >= NOBODY
        return np.column_stack([(occupied / self.moments.noise[:-1]).T, 1 / proportions]).copy()

    @cached_property
    def _skews(self) -> Floats:
        """Profile x item: 1 - 2p."""
        return np.pad(1 - 2 * self.completion.success.T, ((0, 0), (0, 1)))


def _as_rows(stack: Floats) -> Floats:
    return np.ascontiguousarray(stack).reshape(len(stack) * stack.shape[1], stack.shape[2])

"""The means of items and pairs that M2 compares with their expectations.

Second moments are products of answers centred on their fitted means. That changes nothing in
complete data; in booklets it keeps the noise of each booklet's own means out of the moments.
"""

from functools import cached_property

import numpy as np

from cdmref.arrays import Floats, Integers
from cdmref.evaluation.pairs import Margins


class Moments:
    """One group's usable moments. A first moment is a pair with a constant last item.

    Vectors over the moments end with a spare zero, at which all unusable pairs point.

    Attributes
    ----------
    first, second
        The items of each moment.
    sizes, people
        The weighted and the effective number of people behind it.
    expected, residuals
        Its expectation, and with complete answers the observed mean less that.
    """

    def __init__(self, margins: Margins) -> None:
        self.margins = margins
        usable, means, (wrong, right) = margins.usable, margins.means, margins.item_counts
        singles = np.flatnonzero(margins.varying)
        first, second = (each[usable] for each in margins.pairs)
        self.first = np.concatenate([singles, first])
        self.second = np.concatenate([np.full_like(singles, len(means)), second])
        self.sizes = np.concatenate([(wrong + right)[singles], margins.sizes[usable]])
        self.people = margins.effective_sizes(
            self.sizes, self.first, np.concatenate([singles, second])
        )
        self.expected = np.concatenate([np.zeros(len(singles)), margins.covariances[usable]])
        tables = margins.observed.compress(usable, axis=2)
        by_second = tables[1] - means[first] * tables.sum(axis=0)
        totals = by_second[1] - means[second] * by_second.sum(axis=0)
        totals = np.concatenate([(right - means * (wrong + right))[singles], totals])
        self.residuals = np.append(totals / self.sizes - self.expected, 0.0)

    @property
    def people_with_items(self) -> Floats:
        """``people``, but of all who answered the items, whether or not they reached the parts."""
        margins, cuts = self.margins, self.margins.cuts
        if not cuts.place.any():
            return self.people
        other = np.where(self.second < len(cuts), self.second, self.first)
        first, second = (each - cuts.place[each] for each in (self.first, other))
        sizes = margins.tables(first, second).sum(axis=(0, 1))
        return margins.effective_sizes(sizes, first, second)

    def __len__(self) -> int:
        return len(self.first)

    @cached_property
    def position(self) -> Integers:
        """Item x other item: their moment."""
        position = np.full((len(self.centred),) * 2, len(self))
        position[self.first, self.second] = position[self.second, self.first] = np.arange(len(self))
        return position

    @property
    def centred(self) -> Floats:
        """Item x profile: the expected centred answer."""
        return self.margins.completion.centred

    @cached_property
    def noise(self) -> Floats:
        """Item x profile: the variance of the answer."""
        of_items = self.margins.success * (1 - self.margins.success)
        return np.concatenate([of_items, np.zeros((1, of_items.shape[1]))])

    def between(self, moments: slice = slice(None), profiles: slice = slice(None)) -> Floats:
        """Moment x profile: how far the profile's expectation lies from the group's."""
        centred = self.centred[:, profiles]
        products = centred[self.first[moments]] * centred[self.second[moments]]
        products -= self.expected[moments, None]
        return products

"""What the items' correlations say, before any model is fitted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg, sparse

from cdmref.arrays import Flags, Floats
from cdmref.data.responses import Responses
from cdmref.estimation.chains import copies_and_weights

_DENSE = 0.2  # the share of cells with an answer, from which a full table multiplies faster
_CHANCE_CELLS, _MOST_CHANCE_TABLES = 2**19, 40
_ITERATIONS, _SPARE_AXES = 20, 5
_CLEAR = 4.0  # a z that chance does not bring among a few thousand


@dataclass(frozen=True, eq=False)
class Correlations:
    """Item x item: each pair's correlation, and the people who answered both.

    An item's pair with itself, and a pair that nobody answered, has 0 for both.
    """

    values: Floats
    people: Floats

    @classmethod
    def of_answers(cls, data: Responses) -> Self:
        """Of the answers themselves."""
        (starts, patterns, codes), (copies, each) = data.given, copies_and_weights(data)
        shape = len(data.items), len(copies)
        return cls.of(sparse.csr_array((codes, patterns, starts), shape), copies * each)

    @classmethod
    def of(cls, table: sparse.csr_array, weights: Floats) -> Self:
        """Of item x person, with an entry for each answer."""
        item = np.arange(table.shape[0]).repeat(np.diff(table.indptr))
        of_answer, is_dense = weights[table.indices], table.nnz > _DENSE * np.prod(table.shape)

        def mean(values: np.ndarray) -> Floats:
            return (
                np.bincount(item, of_answer * values) / np.bincount(item, of_answer).clip(1e-9)
            )[item]

        def products(values: Floats) -> Floats:
            rows = sparse.csr_array(
                (values * np.sqrt(of_answer), table.indices, table.indptr), table.shape
            )
            found = (full := rows.toarray()) @ full.T if is_dense else (rows @ rows.T).toarray()
            np.fill_diagonal(found, 0.0)
            return found

        centred = table.data - mean(table.data)
        people = products(np.ones(table.nnz))
        sums = products(centred / np.sqrt(mean(centred**2) + 1e-9))
        return cls(sums / people.clip(1e-9), people)

    @cached_property
    def trust(self) -> Floats:
        """By pair: its people as a share of a typical pair's, and at most 1."""
        typical = (self.people**2).sum() / max(self.people.sum(), 1e-9)
        return np.minimum(self.people / max(typical, 1e-9), 1.0)

    def n_dimensions(self, rng: np.random.Generator) -> int:
        """Parallel analysis (Horn, 1965): how many eigenvalues exceed those that chance brings."""
        errors, chance = self.trust / np.sqrt(self.people.clip(1e-9)), []
        for _ in range(np.clip(_CHANCE_CELLS // errors.size, 1, _MOST_CHANCE_TABLES)):
            chance.append(linalg.eigvalsh(errors * rng.standard_normal(errors.shape))[::-1])
        found = linalg.eigvalsh(self.trust * self.values)[::-1]
        return int(np.argmin(found > np.quantile(chance, 0.95, axis=0).clip(0)))

    def loadings(self, count: int, rng: np.random.Generator) -> Floats:
        """Item x factor, by principal axes.

        As far as a correlation is not trusted it is filled in from the factors, as the diagonal is.
        """
        seen, unseen = self.trust * self.values, 1 - self.trust
        table = seen + np.diag(abs(seen).max(axis=1))
        axes = rng.standard_normal((len(seen), min(count + _SPARE_AXES, len(seen))))
        for _ in range(_ITERATIONS):
            axes = np.linalg.qr(table @ (table @ axes))[0]
            values, vectors = np.linalg.eigh(axes.T @ table @ axes)
            found = (axes @ vectors * np.sqrt(values.clip(1e-6)))[:, : -count - 1 : -1]
            found /= np.linalg.norm(found, axis=1, keepdims=True).clip(1)
            table = seen + unseen * (found @ found.T)
        return found * np.copysign(1, found.sum(axis=0))

    def jittered(self, rng: np.random.Generator, size: float) -> "Correlations":
        """With noise of so many standard errors."""
        noise = np.triu(rng.normal(0, size, self.values.shape), 1)
        return Correlations(
            self.values + (noise + noise.T) / np.sqrt(self.people.clip(1)), self.people
        )

    def backward_items(self) -> Flags:
        """Those that go against the other items as a whole, or against most that they go with."""
        z = self.values * np.sqrt(self.people)
        against, along = (z < -_CLEAR).sum(axis=1), (z > _CLEAR).sum(axis=1)
        # The variance of an item's sum, were it independent of the others, which correlate.
        shares = self.people / self.people.max(axis=1, keepdims=True).clip(1e-9)
        variances = self.people.sum(axis=1) + ((shares @ (self.values * self.people)) * shares).sum(
            axis=1
        ).clip(0)
        overall = (self.values * self.people).sum(axis=1) / np.sqrt(variances.clip(1e-9))
        return (overall < -_CLEAR) | (against > np.maximum(along, 1))

"""The ways in which the parameters can move the moments, and what lies outside them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import linalg

from cdmref.arrays import Floats
from cdmref.errors import InputError
from cdmref.estimation.result import Fit
from cdmref.evaluation.by_profile import ratio
from cdmref.evaluation.kernels import add_rows
from cdmref.evaluation.moments import Moments
from cdmref.evaluation.stretches import inner_products, pivoted_root, stretches
from cdmref.inference.free_parameters import FreeParameters
from cdmref.model.model import Model
from cdmref.model.structures import SATURATED

_MOST_PARAMETERS = 10_000  # their inner products take 0.8 GB
_MOST_CELLS = 2**26  # moments x class parameters


def check_size(specification: Model) -> None:
    """Refuse a model with too many parameters."""
    if specification.n_parameters > _MOST_PARAMETERS:
        raise InputError(
            f"M2 is too large here: the model has {specification.n_parameters:,} parameters, and "
            f"the limit is {_MOST_PARAMETERS:,}. A structure or simpler item models have fewer."
        )


def require_df(n_moments: int, rank: int) -> int:
    """The degrees of freedom that derivatives of this rank leave, if there are any."""
    if rank >= n_moments:
        raise InputError(
            f"M2 has no degrees of freedom: the parameters can reproduce all {n_moments:,} "
            "means of items and pairs. It needs more items or a simpler model."
        )
    return n_moments - rank


class _Derivatives:
    """Of one population's scaled moments. An item's parameters move only the pairs that it is in.

    ``columns`` numbers its item parameters, and then its class parameters, among those of all.
    """

    def __init__(
        self, parameters: FreeParameters, population: int, moments: Moments, scales: Floats
    ) -> None:
        measurement = parameters.model.measurement
        owns = [measurement.effects_of(population, item) for item in range(len(measurement.forms))]
        blocks = list(_item_derivatives(parameters, population, moments))
        self._lengths = [len(block) for block in blocks]
        self._items = np.repeat(np.arange(len(blocks)), self._lengths)
        self._positions = moments.position[self._items]
        self._by_item = np.concatenate(blocks) * scales[self._positions]  # parameter x other item
        self._by_class = _class_derivatives(parameters, population, moments)
        self._by_class *= scales[:, None]
        n_class_parameters = self._by_class.shape[1]
        self._first_class = parameters.n_item_parameters + population * n_class_parameters
        owns.append(slice(self._first_class, self._first_class + n_class_parameters))
        self.columns = np.concatenate([np.arange(own.start, own.stop) for own in owns])

    def along(self, vector: Floats) -> Floats:
        """Each derivative's inner product with a vector."""
        by_item = np.vecdot(self._by_item, vector[self._positions])
        return np.concatenate([by_item, vector @ self._by_class])

    def combine(self, coefficients: Floats) -> Floats:
        """A weighted sum of the derivatives."""
        n_rows = len(self._by_item)
        terms, total = (
            self._by_item * coefficients[:n_rows, None],
            self._by_class @ coefficients[n_rows:],
        )
        return total + np.bincount(self._positions.ravel(), terms.ravel(), len(total))

    def add_products(self, total: Floats) -> None:
        """Add their inner products. Two different items share a single moment."""
        by_item, by_class, items = self._by_item, self._by_class, self._items
        of_items, of_classes = self.columns[: len(items)], self.columns[len(items) :]
        for own in stretches(len(items), len(items)):
            shared = by_item[own].take(items, axis=1) * by_item.take(items[own], axis=1).T
            total[of_items[own, None], of_items] += shared
        mixed, first = np.empty((len(items), len(of_classes))), 0
        for length in self._lengths:
            own, place = (
                slice(first, first + length),
                slice(of_items[first], of_items[first] + length),
            )
            total[place, place] += by_item[own] @ by_item[own].T
            mixed[own] = by_item[own] @ by_class[self._positions[first]]
            first += length
        classes = slice(self._first_class, self._first_class + len(of_classes))
        total[of_items, classes], total[classes, of_items] = mixed, mixed.T
        total[classes, classes] = inner_products(
            len(of_classes), len(by_class), lambda own: by_class[own].T
        )


class Span:
    """The span of the derivatives of all populations' scaled moments, which stand end to end."""

    def __init__(self, fit: Fit, populations: list[Moments], scales: list[Floats]) -> None:
        parameters = replace(FreeParameters.of(fit.specification, fit.params), items_only=True)
        size = fit.specification.n_parameters
        n_class_parameters = (size - parameters.n_item_parameters) // len(populations)
        if (cells := sum(map(len, populations)) * n_class_parameters) > _MOST_CELLS:
            raise InputError(
                f"M2 is too large here: the items and pairs x the parameters of the class "
                f"proportions are {cells:,}, and the limit is {_MOST_CELLS:,}."
            )
        self._parts: list[tuple[slice, _Derivatives]] = []
        products, first = np.zeros((size, size)), 0
        for population, own in enumerate(scales):
            part = _Derivatives(parameters, population, populations[population], own)
            self._parts.append((slice(first, first + len(own)), part))
            part.add_products(products)
            first += len(own)
        lengths = np.sqrt(products.diagonal())
        reciprocals = ratio(np.ones(len(lengths)), lengths, 0.0)
        products *= reciprocals
        products *= reciprocals[:, None]
        self._root, self._basis = pivoted_root(products)
        self._root *= lengths[self._basis]
        self._size, self.rank = len(lengths), len(self._basis)

    def remove(self, vector: Floats) -> None:
        """Leave only the part of a vector that is orthogonal to the span."""
        along, coefficients = np.zeros((2, self._size))
        for own, part in self._parts:
            along[part.columns] += part.along(vector[own])
        half = linalg.blas.dtrsv(self._root, along[self._basis], trans=1)
        coefficients[self._basis] = linalg.blas.dtrsv(self._root, half)
        for own, part in self._parts:
            vector[own] -= part.combine(coefficients[part.columns])


def _item_derivatives(
    parameters: FreeParameters, population: int, moments: Moments
) -> Iterator[Floats]:
    """For each item, its parameter x the other item of a moment."""
    specification = parameters.model
    weighted = np.ascontiguousarray((moments.centred * moments.margins.proportions).T)
    cells, groups = specification.latent_of_pattern[population], specification.patterns.of_profile
    for item, first in enumerate(specification.measurement.first_latent[population].tolist()):
        form, effects = (
            specification.forms[item],
            specification.measurement.effects_of(population, item),
        )
        by_cell = np.zeros((form.n_latent, weighted.shape[1]))
        add_rows(weighted, cells[groups[item]] - first, by_cell)
        if form.is_free:
            yield by_cell
        else:
            slopes = parameters.jacobian[first : first + form.n_latent, effects]
            yield slopes.toarray().T @ by_cell


def _class_derivatives(parameters: FreeParameters, population: int, moments: Moments) -> Floats:
    """Moment x class parameter. Profiles that no item tells apart count as one."""
    specification, proportions = parameters.model, moments.margins.proportions
    if specification.structure == SATURATED:
        distinct = np.unique(specification.class_of_profile, return_index=True)[1]
        n_columns = len(distinct) - 1

        def change(between: Floats) -> Floats:
            return between[:, distinct[1:]] - between[:, distinct[:1]]

    else:
        slopes = parameters.profile_scores[population] * proportions[:, None]
        n_columns = slopes.shape[1]

        def change(between: Floats) -> Floats:
            return between @ slopes

    derivatives = np.zeros((len(moments) + 1, n_columns))
    for own in stretches(len(moments), len(proportions)):
        derivatives[own] = change(moments.between(own))
    return derivatives

"""The terms of one block's density, given the counts."""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined
from cdmref._engine.layout import IDENTITY, LOGIT
from cdmref._engine.sampler.ends import GAP, GAP_SD, MIDDLE, MIDDLE_SD
from cdmref._engine.sampler.layout import Candidates, Record
from cdmref.arrays import RIGHT, WRONG, Floats, Indices

_SAFE_PRODUCT = 1e100


class BlockSpace(NamedTuple):
    """Scratch arrays for one block at a time."""

    counts: Floats  # row x answer
    right: Floats  # by row
    system: Floats  # coordinate x coordinate: the curvature, with the slope at zero last
    shares: Floats  # by coordinate: a point of the unit cube
    median: Floats  # the coordinates at its centre


def block_space(n_rows: int, size: int) -> BlockSpace:
    """For candidates of at most so many rows and coordinates."""
    system = np.empty((size, size + 1))
    return BlockSpace(
        np.empty((n_rows, 2)), np.empty(n_rows), system, np.empty(size), np.empty(size)
    )


@inlined
def gather(
    forms: Candidates, header: Record, latent_groups: Indices, counts: Floats, space: BlockSpace
) -> None:
    """Add up the counts of the latent groups that share a row."""
    for row in range(header["n_rows"]):
        space.counts[row, WRONG] = space.counts[row, RIGHT] = 0.0
    rows = forms.lists[header["first_place"] :]
    for place in range(len(latent_groups)):
        space.counts[rows[place], WRONG] += counts[WRONG, latent_groups[place]]
        space.counts[rows[place], RIGHT] += counts[RIGHT, latent_groups[place]]


@inlined
def value_of(forms: Candidates, index: int, at: Floats) -> float:
    """A row or a bound."""
    entry = forms.sums[np.uint32(index)]
    value = entry["constant"]
    for place in range(entry["first_term"], entry["end_term"]):
        term = forms.terms[np.uint32(place)]
        value += term["weight"] * at[term["coordinate"]]
    return value


@inlined
def bounds_of(forms: Candidates, coordinate: Record, at: Floats) -> tuple[float, float]:
    """The interval that the earlier coordinates leave."""
    lower, upper = -math.inf, math.inf
    for index in range(coordinate["first_lower"], coordinate["first_upper"]):
        lower = max(lower, value_of(forms, index, at))
    for index in range(coordinate["first_upper"], coordinate["end_upper"]):
        upper = min(upper, value_of(forms, index, at))
    return lower, upper


@inlined
def stick_density(coordinate: Record, value: float, lower: float, upper: float) -> float:
    """Without its constant."""
    density = 1 / (upper - lower)
    rest = (upper - value) * density
    for _ in range(coordinate["power"]):
        density *= rest
    return density


@inlined
def times(logs: float, product: float, factor: float) -> tuple[float, float]:
    """Multiply into exp(logs) x product, taking a logarithm only when that becomes necessary."""
    product *= factor
    if 1 / _SAFE_PRODUCT < product < _SAFE_PRODUCT:
        return logs, product
    return logs + math.log(product), 1.0


@inlined
def probability(link: int, predictor: float) -> float:
    """The inverse link."""
    if link == IDENTITY:
        return predictor
    return 1 / (1 + math.exp(-predictor)) if link == LOGIT else math.exp(predictor)


@inlined
def predictor_of(link: int, right: float) -> float:
    """The link."""
    if link == IDENTITY:
        return right
    return math.log(right / (1 - right)) if link == LOGIT else math.log(right)


@inlined
def logit_slope(link: int, right: float) -> float:
    """Of a probability's logit in its predictor."""
    if link == LOGIT:
        return 1.0
    return 1 / (right * (1 - right)) if link == IDENTITY else 1 / (1 - right)


@inlined
def row_loglik(forms: Candidates, header: Record, row: int, at: Floats, space: BlockSpace) -> float:
    """The log-likelihood of a row's counts. Its probability is left in ``space.right``."""
    link = header["link"]
    predictor = at[row] if row < header["size"] else value_of(forms, header["first_row"] + row, at)
    chance = space.right[row] = probability(link, predictor)
    wrong, right = space.counts[row, WRONG], space.counts[row, RIGHT]
    if link == LOGIT:
        return (wrong + right) * math.log(chance) - wrong * predictor
    if link == IDENTITY:
        predictor = math.log(chance)
    return right * predictor + wrong * math.log(1 - chance)


@inlined
def logit_of(link: int, predictor: float, right: float) -> float:
    """Of a probability whose predictor is known."""
    return predictor if link == LOGIT else math.log(right / (1 - right))


@inlined
def ends_density(link: int, at: Floats, right: Floats, population: Floats) -> tuple[float, float]:
    """The prior of the ends on their link, as the exponent and the factor of a density."""
    low, high = right[0], right[1]
    lower, upper = logit_of(link, at[0], low), logit_of(link, at[1], high)
    middle = ((lower + upper) / 2 - population[MIDDLE]) / population[MIDDLE_SD]
    gap = (upper - lower - population[GAP]) / population[GAP_SD]
    return -(middle * middle + gap * gap) / 2, logit_slope(link, low) * logit_slope(link, high)

"""The density of one block given the counts, and a proposal that comes near it.

The proposal expands the log density to second order, and takes the coordinates in turn, each from
a logistic distribution cut to its bounds (as in the simulator of Geweke, Hajivassiliou and Keane).
It maps the unit cube onto the block, and depends on the counts and the learnt prior alone.
"""

import math
from typing import NamedTuple

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.layout import IDENTITY, LOGIT
from cdmref._engine.sampler.ends import GAP, GAP_SD, MIDDLE, MIDDLE_SD
from cdmref._engine.sampler.layout import N_ENDS, Candidates, Record
from cdmref.arrays import RIGHT, WRONG, Floats, Indices

_SCALE = 0.58  # of the logistic distribution that is nearest to the standard normal
_FAR = 12.0  # in those scales; a bound beyond it is left to the acceptance step
_PEOPLE_BETWEEN = 6.0  # the weight of the ends' mean, where a row between them is expanded
_LEAST_GAP = 0.4  # in logits, where ends that seem equal are expanded
_SAFE_PRODUCT = 1e100


class BlockSpace(NamedTuple):
    """Scratch arrays for one block at a time."""

    counts: Floats  # row x answer
    right: Floats  # by row
    system: Floats  # coordinate x coordinate: the curvature, with the slope at zero last
    shares: Floats  # by coordinate: a point of the unit cube


def block_space(n_rows: int, size: int) -> BlockSpace:
    """For candidates of at most so many rows and coordinates."""
    system = np.empty((size, size + 1))
    return BlockSpace(np.empty((n_rows, 2)), np.empty(n_rows), system, np.empty(size))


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


@subroutine
def expand(
    forms: Candidates, header: Record, population: Floats, typical: Floats, space: BlockSpace
) -> None:
    """Leave in each row of ``system`` a coordinate's normal density given the earlier ones.

    That of a stick is without its own prior, which ``walk`` adds once its bounds are known.
    ``typical`` is end x answer: prior counts that stand for the population of ends.
    """
    size, link, system = np.int64(header["size"]), header["link"], space.system
    for first in range(size):
        for second in range(first + 1):
            system[first, second] = 0.0
        system[first, -1] = 0.0
    low = high = lower = upper = 0.0
    for row in range(np.int64(header["n_rows"])):
        right, people = (
            space.counts[row, RIGHT],
            space.counts[row, WRONG] + space.counts[row, RIGHT],
        )
        if not header["is_shaped"]:
            right, people = right + 1, people + 2
            near = right / people
        elif row < N_ENDS:
            near = (right + typical[row, RIGHT]) / (
                people + typical[row, WRONG] + typical[row, RIGHT]
            )
        elif people > 0.0:
            near = (right + _PEOPLE_BETWEEN * (low + high) / 2) / (people + _PEOPLE_BETWEEN)
        else:
            continue
        predictor, scale = predictor_of(link, near), logit_slope(link, near)
        if row == 0:
            low, lower = near, predictor
        elif row == 1:
            high, upper = near, predictor
        weight, entry = people * near * (1 - near) * scale**2, forms.sums[header["first_row"] + row]
        pull = (right - people * near) * scale + weight * (predictor - entry["constant"])
        for place in range(entry["first_term"], entry["end_term"]):
            term = forms.terms[np.uint32(place)]
            into, weighted = system[term["coordinate"]], weight * term["weight"]
            into[-1] += pull * term["weight"]
            for earlier in range(entry["first_term"], place + 1):
                other = forms.terms[np.uint32(earlier)]
                into[other["coordinate"]] += weighted * other["weight"]
    if header["is_shaped"]:
        _add_population(link, low, high, lower, upper, population, system)
    # A stick's spread is in proportion to the distance between the ends.
    narrowness = 1 / ((upper - lower) ** 2 + (_LEAST_GAP / logit_slope(link, 0.5)) ** 2)
    for last in range(size - 1, 0, -1):
        own, is_stick = system[last], header["is_shaped"] > 0 and last >= N_ENDS
        whitening = forms.whitening[header["first_whitening"] + last * size * is_stick :]
        diagonal = whitening[last] * narrowness if is_stick else 0.0
        pivot = 1 / (own[last] + diagonal * whitening[last * is_stick])
        for first in range(last):
            into = system[first]
            if is_stick:
                factor = (own[first] + diagonal * whitening[first]) * pivot
                of_prior = narrowness * whitening[first] - factor * diagonal
                for second in range(first + 1):
                    into[second] += of_prior * whitening[second] - factor * own[second]
            else:
                factor = own[first] * pivot
                for second in range(first + 1):
                    into[second] -= factor * own[second]
            into[-1] -= factor * own[-1]


@inlined
def _add_population(
    link: int,
    low: float,
    high: float,
    lower: float,
    upper: float,
    population: Floats,
    system: Floats,
) -> None:
    """The normal prior of the ends, with each logit taken as linear in its predictor."""
    at_low, at_high = logit_slope(link, low), logit_slope(link, high)
    from_low = logit_of(link, lower, low) - at_low * lower
    from_high = logit_of(link, upper, high) - at_high * upper
    of_middle, of_gap = 1 / population[MIDDLE_SD] ** 2, 1 / population[GAP_SD] ** 2
    to_middle = of_middle * (population[MIDDLE] - (from_low + from_high) / 2) / 2
    to_gap = of_gap * (population[GAP] - (from_high - from_low))
    system[0, 0] += at_low * at_low * (of_middle / 4 + of_gap)
    system[1, 1] += at_high * at_high * (of_middle / 4 + of_gap)
    system[1, 0] += at_low * at_high * (of_middle / 4 - of_gap)
    system[0, -1] += at_low * (to_middle - to_gap)
    system[1, -1] += at_high * (to_middle + to_gap)


@subroutine
def walk(
    forms: Candidates,
    header: Record,
    population: Floats,
    space: BlockSpace,
    at: Floats,
    placing: bool,
) -> float:
    """Find ``space.shares`` from the coordinates or, when ``placing``, the other way round.

    Returns the logarithm of the block's density over the proposal's, or NaN outside the bounds.
    """
    logs, product = header["log_constant"], 1.0
    for index in range(np.int64(header["size"])):
        coordinate, own = forms.coordinates[header["first_coordinate"] + index], space.system[index]
        lower, upper = bounds_of(forms, coordinate, at)
        precision, pull = own[index], own[-1]
        for earlier in range(index):
            pull -= own[earlier] * at[earlier]
        is_stick = header["is_shaped"] > 0 and index >= N_ENDS
        if is_stick:
            # About the half-normal density that is as wide as the stick's.
            of_stick = (coordinate["power"] * (coordinate["power"] + 2) + 0.5) / (
                upper - lower
            ) ** 2
            precision, pull = precision + of_stick, pull + of_stick * lower
        mean, scale = pull / precision, _SCALE / math.sqrt(precision)
        outside = max(lower - mean, mean - upper) / scale
        if outside > 1.0:
            # A normal tail falls off faster the further out it is, and a logistic one does not.
            scale /= 1 + _SCALE**2 * (outside - 1.0)
            mean = lower - scale if mean < lower else upper + scale
        start, end = _logistic((lower - mean) / scale), _logistic((upper - mean) / scale)
        if placing:
            below = start + space.shares[index] * (end - start)
            at[index] = mean + scale * math.log(below / (1 - below))
            factor = scale * (end - start) / (below * (1 - below))
        else:  # a start may be so far out that the proposal's density underflows
            distance = abs(at[index] - mean) / scale
            odds = math.exp(-distance)
            below = (odds if at[index] < mean else 1.0) / (1 + odds)
            space.shares[index] = (below - start) / (end - start)
            logs, factor = logs + distance, scale * (end - start) * (1 + odds) ** 2
        if not lower < at[index] < upper:
            return math.nan
        if is_stick:
            factor *= stick_density(coordinate, at[index], lower, upper)
        logs, product = times(logs, product, factor)
    for row in range(header["n_rows"]):
        logs += row_loglik(forms, header, row, at, space)
    if header["is_shaped"]:
        exponent, jacobian = ends_density(header["link"], at, space.right, population)
        logs, product = logs + exponent, product * jacobian
    return logs + math.log(product)


@inlined
def _logistic(deviate: float) -> float:
    if abs(deviate) > _FAR:
        return 1.0 if deviate > 0 else 0.0
    return 1 / (1 + math.exp(-deviate))

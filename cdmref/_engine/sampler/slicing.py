"""Slice steps (Neal, 2003) along a block's coordinates. They move where the proposal is poor."""

import math

import numpy as np

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.layout import IDENTITY
from cdmref._engine.sampler import blocks
from cdmref._engine.sampler.blocks import BlockSpace
from cdmref._engine.sampler.layout import N_ENDS, Candidates, Record
from cdmref._engine.sampler.variates import Stream, uniform
from cdmref.arrays import RIGHT, WRONG, Floats

_WINDOW = 5.0  # in standard deviations of a probability near one half
_PRIOR_PEOPLE = 10
_MOST_SHRINKS = 60


@subroutine
def slice_each(
    forms: Candidates,
    header: Record,
    population: Floats,
    space: BlockSpace,
    stream: Stream,
    at: Floats,
) -> None:
    """One for each coordinate. The rows' probabilities are left in ``space.right``."""
    for index in range(np.int64(header["size"])):
        coordinate, now = forms.coordinates[header["first_coordinate"] + index], at[index]
        people = space.counts[index, WRONG] + space.counts[index, RIGHT]
        width = (
            _WINDOW
            * (0.5 if header["link"] == IDENTITY else 2.0)
            / math.sqrt(people + _PRIOR_PEOPLE)
        )
        left = now - width * uniform(stream)
        right, level, tried = left + width, math.log(uniform(stream)), now
        for turn in range(_MOST_SHRINKS):
            at[index] = tried
            density = _local_density(forms, header, coordinate, index, population, space, at)
            if turn == 0:
                level += density
            elif density > level:
                break
            else:
                left, right = (tried, right) if tried < now else (left, tried)
            tried = left + (right - left) * uniform(stream)
        else:
            at[index] = now
    for row in range(header["n_rows"]):
        predictor = blocks.value_of(forms, header["first_row"] + row, at)
        space.right[row] = blocks.probability(header["link"], predictor)


@inlined
def _local_density(
    forms: Candidates,
    header: Record,
    coordinate: Record,
    index: int,
    population: Floats,
    space: BlockSpace,
    at: Floats,
) -> float:
    """The terms of the log density that one coordinate moves."""
    logs, product = 0.0, 1.0
    for place in range(coordinate["first_bounded"], coordinate["end_bounded"]):
        other = forms.lists[place]
        bounded = forms.coordinates[header["first_coordinate"] + other]
        lower, upper = blocks.bounds_of(forms, bounded, at)
        if not lower < at[other] < upper:
            return -math.inf
        if header["is_shaped"] and other >= N_ENDS:
            density = blocks.stick_density(bounded, at[other], lower, upper)
            logs, product = blocks.times(logs, product, density)
    for place in range(coordinate["first_moved"], coordinate["first_bounded"]):
        logs += blocks.row_loglik(forms, header, forms.lists[place], at, space)
    if header["is_shaped"] and index < N_ENDS:
        space.right[1 - index] = blocks.probability(header["link"], at[1 - index])
        exponent, jacobian = blocks.ends_density(header["link"], at, space.right, population)
        logs, product = logs + exponent, product * jacobian
    return logs + math.log(product)

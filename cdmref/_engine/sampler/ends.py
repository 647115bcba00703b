"""The population of the items' ends, given those ends.

On the logit scale an item has a middle, halfway between its ends, and a gap between them.
"""

import math

from cdmref._engine.compiling import inlined, subroutine
from cdmref._engine.sampler.variates import Stream, uniform
from cdmref.arrays import RIGHT, WRONG, Floats

MIDDLE, MIDDLE_SD, GAP, GAP_SD = range(4)
# The columns of the hyperprior, whose rows are for the middle and the gap.
PRIOR_MEAN, PRIOR_SD, TYPICAL_SD, DEGREES = range(4)

_WINDOW = 6.0  # of a slice step, in conditional standard deviations
_DEEPEST = 30.0  # SDs below zero, beyond which that mass underflows
_MOST_SHRINKS = 100


@subroutine
def draw_population(
    stream: Stream, hyperprior: Floats, n: int, moments: Floats, population: Floats
) -> None:
    """Slice steps (Neal, 2003). ``moments`` has the sums and the sums of squares of n items."""
    for index in range(len(population)):
        is_gap, is_spread = index >= GAP, index % 2 == 1
        prior, sums, pair = (
            hyperprior[index // 2],
            moments[index // 2],
            population[index // 2 * 2 :],
        )
        level = _log_density(prior, n, sums, pair[0], pair[1], is_gap) + math.log(uniform(stream))
        if is_spread:
            now, width = math.log(pair[1]), _WINDOW / math.sqrt(2 * (n + prior[DEGREES]))
        else:
            now, width = pair[0], _WINDOW / math.sqrt(n / pair[1] ** 2 + 1 / prior[PRIOR_SD] ** 2)
        left = now - width * uniform(stream)
        right = left + width
        for _ in range(_MOST_SHRINKS):
            tried = left + (right - left) * uniform(stream)
            mean, spread = (pair[0], math.exp(tried)) if is_spread else (tried, pair[1])
            if _log_density(prior, n, sums, mean, spread, is_gap) > level:
                pair[0], pair[1] = mean, spread
                break
            left, right = (tried, right) if tried < now else (left, tried)


@subroutine
def _log_density(
    prior: Floats, n: int, sums: Floats, mean: float, spread: float, is_gap: bool
) -> float:
    """Over the mean and the logarithm of the standard deviation."""
    squares = (
        sums[1] - 2 * mean * sums[0] + n * mean * mean + prior[DEGREES] * prior[TYPICAL_SD] ** 2
    )
    density = -squares / (2 * spread * spread) - (n + prior[DEGREES]) * math.log(spread)
    if is_gap:  # gaps are positive, so their normal density is divided by its mass above zero
        if mean < -_DEEPEST * spread:
            return -math.inf
        density -= n * math.log(math.erfc(-mean / (spread * math.sqrt(2.0))))
    return density - ((mean - prior[PRIOR_MEAN]) / prior[PRIOR_SD]) ** 2 / 2


@inlined
def fill_typical(population: Floats, typical: Floats) -> None:
    """End x answer: the counts whose Beta density is about as wide as each end's population."""
    variance = population[MIDDLE_SD] ** 2 + population[GAP_SD] ** 2 / 4
    for end in range(2):
        odds = math.exp(population[MIDDLE] + (end - 0.5) * population[GAP])
        typical[end, RIGHT], typical[end, WRONG] = (1 + odds) / variance, (1 + 1 / odds) / variance

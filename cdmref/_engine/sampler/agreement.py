"""R-hat and the bulk effective size of Vehtari et al. (2021), on split chains."""

import math

import numpy as np

from cdmref._engine.compiling import kernel, subroutine
from cdmref._engine.linear import dot, sum_of
from cdmref.arrays import Floats, Integers


@kernel
def diagnose(
    draws: np.ndarray, order: Integers, quantiles: Floats, scores: Floats, found: Floats
) -> None:
    """Fill ``found``, quantity x (R-hat, size), from quantity x draw and the order that sorts it.

    ``quantiles`` are normal scores at the ranks 1, 1.5, 2 and so on. ``scores`` is scratch, of the
    shape chain x draw.
    """
    flat, count = scores.reshape(scores.size), draws.shape[1]
    for quantity in range(len(draws)):
        values, ranked = draws[quantity], order[quantity]
        if not values[ranked[0]] < values[ranked[-1]]:
            found[quantity] = math.nan
            continue
        first = 0
        while first < count:  # equal draws share their mean rank
            end = first + 1
            while end < count and values[ranked[end]] == values[ranked[first]]:
                end += 1
            for rank in range(first, end):
                flat[ranked[rank]] = quantiles[first + end - 1]
            first = end
        within, total = _centre(scores)
        bulk, found[quantity, 1] = total / within, _effective_size(scores, within, total)
        # The distances from the median are ranked by walking outwards from it.
        below, above = count // 2 - 1, count // 2
        median = (np.float64(values[ranked[below]]) + values[ranked[above]]) / 2
        while below >= 0 or above < count:
            down = median - values[ranked[below]] if below >= 0 else math.inf
            up = values[ranked[above]] - median if above < count else math.inf
            start, stop, nearest = below, above, min(down, up)
            while below >= 0 and median - values[ranked[below]] == nearest:
                below -= 1
            while above < count and values[ranked[above]] - median == nearest:
                above += 1
            score = quantiles[(stop - start - 1) + (above - below - 1) - 1]
            for rank in range(below + 1, start + 1):
                flat[ranked[rank]] = score
            for rank in range(stop, above):
                flat[ranked[rank]] = score
        within, total = _centre(scores)
        found[quantity, 0] = math.sqrt(max(bulk, total / within))


@subroutine
def _centre(chains: Floats) -> tuple[float, float]:
    """Take each chain's mean off it. Returns the variance within chains, and that of all."""
    n_chains, length = chains.shape
    means = squared_means = squares = 0.0
    for index in range(n_chains):
        chain = chains[index]
        mean = sum_of(chain) / length
        for draw in range(length):
            chain[draw] -= mean
        means, squared_means, squares = (
            means + mean,
            squared_means + mean * mean,
            squares + dot(chain, chain),
        )
    between = (squared_means - means * means / n_chains) / (n_chains - 1)
    return squares / (n_chains * (length - 1)), squares / chains.size + between


@subroutine
def _effective_size(chains: Floats, within: float, total: float) -> float:
    """By Geyer's (1992) initial monotone sequence of paired autocorrelations."""
    time, least, even, lag = -1.0, math.inf, 1.0, 0
    while lag + 4 < chains.shape[1]:
        pair = even + _correlation(chains, lag + 1, within, total)
        if pair <= 0.0:
            break
        least = min(least, pair)
        time, lag = time + 2 * least, lag + 2
        even = _correlation(chains, lag, within, total)
    return chains.size / max(time + max(even, 0.0), 1 / math.log10(chains.size))


@subroutine
def _correlation(chains: Floats, lag: int, within: float, total: float) -> float:
    products = 0.0
    for index in range(len(chains)):
        products += dot(chains[index][lag:], chains[index])
    return 1 - (within - products / chains.size) / total

"""Random numbers, from a stream of four 64-bit words.

Numba's own generators need reference counts, which kernels do without, or have one state a thread.
"""

import math

import numpy as np
from numpy.typing import NDArray

from cdmref._engine.compiling import inlined, subroutine

type Stream = NDArray[np.uint64]

_FEW_TRIALS = 16


def new_stream(seed: np.random.SeedSequence) -> Stream:
    """A stream that is independent of those from other seeds."""
    return np.random.SFC64(seed).state["state"]["state"].copy()


@inlined
def next_word(stream: Stream) -> np.uint64:
    """As NumPy's SFC64 (Doty-Humphrey) gives them."""
    first, second, third, counter = stream[0], stream[1], stream[2], stream[3]
    word = first + second + counter
    stream[0], stream[1] = second ^ (second >> np.uint64(11)), third + (third << np.uint64(3))
    stream[2] = ((third << np.uint64(24)) | (third >> np.uint64(40))) + word
    stream[3] = counter + np.uint64(1)
    return word


@inlined
def uniform(stream: Stream) -> float:
    """Strictly between 0 and 1."""
    return (float(np.int64(next_word(stream) >> np.uint64(12))) + 0.5) * 2.0**-52


@inlined
def accepts(stream: Stream, log_ratio: float) -> bool:
    """The Metropolis-Hastings decision. A ratio that is NaN is refused."""
    return log_ratio >= 0.0 or math.log(uniform(stream)) < log_ratio


@subroutine
def normal(stream: Stream) -> float:
    """Standard normal, by Marsaglia's polar method."""
    while True:
        across, up = 2 * uniform(stream) - 1, 2 * uniform(stream) - 1
        square = across * across + up * up
        if square < 1.0:
            return across * math.sqrt(-2 * math.log(square) / square)


@subroutine
def gamma(stream: Stream, shape: float) -> float:
    """With a scale of one (Marsaglia and Tsang, 2000). Under a tiny shape it may round to zero."""
    if math.isnan(shape):
        return shape
    factor = 1.0
    if shape < 1.0:
        factor, shape = math.exp(math.log(uniform(stream)) / shape), shape + 1.0
    centre = shape - 1 / 3
    spread = 1 / math.sqrt(9 * centre)
    while True:
        deviate = normal(stream)
        root = 1 + spread * deviate
        if root > 0.0:
            cube, square, chance = root * root * root, deviate * deviate, uniform(stream)
            if chance < 1 - 0.0331 * square * square or (
                math.log(chance) < square / 2 + centre * (1 - cube + math.log(cube))
            ):
                return factor * centre * cube


@subroutine
def binomial(stream: Stream, trials: int, chance: float) -> int:
    """The median of so many uniforms is Beta, and settles half of them (Devroye, 1986, X.4.3)."""
    successes = 0
    while trials > _FEW_TRIALS:
        rank = (trials + 1) // 2
        below = gamma(stream, float(rank))
        median = below / (below + gamma(stream, float(trials + 1 - rank)))
        if median <= chance:
            successes, trials = successes + rank, trials - rank
            chance = (chance - median) / (1 - median)
        else:
            trials, chance = rank - 1, chance / median
    for _ in range(trials):
        successes += uniform(stream) < chance
    return successes

"""The log Gamma function. The C library's makes all threads write to one variable."""

import math

from cdmref._engine.compiling import inlined

_LARGE = 10  # from here on Stirling's series errs by less than 1e-10


@inlined
def log_rising(shape: float, count: float) -> float:
    """log Gamma(shape + count) - log Gamma(shape)."""
    product = 1.0
    while count >= 1.0 and (count <= _LARGE or shape < _LARGE):
        product, shape, count = product * shape, shape + 1, count - 1
    if count == 0.0:
        return math.log(product)
    while shape < _LARGE:
        product, shape = product * shape / (shape + count), shape + 1
    return math.log(product) + _stirling(shape + count) - _stirling(shape)


@inlined
def log_gamma_and_slope(shape: float) -> tuple[float, float]:
    """log Gamma, less log(2 pi) / 2; and its derivative, to 1e-6."""
    product, reciprocals = 1.0, 0.0
    while shape < _LARGE:
        product, reciprocals, shape = product * shape, reciprocals + 1 / shape, shape + 1
    slope = math.log(shape) - (0.5 + 1 / (12 * shape)) / shape
    return _stirling(shape) - math.log(product), slope - reciprocals


@inlined
def _stirling(value: float) -> float:
    square = 1 / (value * value)
    series = (1 / 12 - square * (1 / 360 - square / 1260)) / value
    return (value - 0.5) * math.log(value) - value + series

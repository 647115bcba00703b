"""A vector of eight doubles that lives in registers.

The E-step's inner loops run over eight latent classes. Left to itself, the compiler spends
longer on entering such a loop than on its arithmetic.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)

type Lanes = Any
type _Definition = tuple[Any, Callable[..., Any]]


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name=f"float64x{LANES}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_lanes = _LanesType()


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(builder.gep(array.data, [arguments[1]]), _VECTOR.as_pointer())


def _pick(builder: Any, vector: Any, positions: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(positions)), positions)
    return builder.shuffle_vector(vector, vector, mask)


@intrinsic
def load(_: Any, array: Any, offset: Any) -> _Definition:
    """``array[offset : offset + LANES]`` of a contiguous array of doubles."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return _lanes(array, types.intp), generate


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> _Definition:
    """``array[offset : offset + LANES] = vector``."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=8)
        return context.get_dummy_value()

    return types.void(array, types.intp, _lanes), generate


@intrinsic
def repeat(_: Any, value: Any) -> _Definition:
    """The same value in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], cgutils.int32_t(0))
        return _pick(builder, first, [0] * LANES)

    return _lanes(types.float64), generate


@intrinsic
def add(_: Any, left: Any, right: Any) -> _Definition:
    """Lane-wise sum."""
    return _lanes(_lanes, _lanes), lambda context, builder, signature, pair: builder.fadd(*pair)


@intrinsic
def multiply(_: Any, left: Any, right: Any) -> _Definition:
    """Lane-wise product."""
    return _lanes(_lanes, _lanes), lambda context, builder, signature, pair: builder.fmul(*pair)


@intrinsic
def total(_: Any, vector: Any) -> _Definition:
    """The sum over lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        partial, width = arguments[0], LANES
        while width > 1:
            lower = _pick(builder, partial, list(range(width // 2)))
            upper = _pick(builder, partial, list(range(width // 2, width)))
            partial, width = builder.fadd(lower, upper), width // 2
        return builder.extract_element(partial, cgutils.int32_t(0))

    return types.float64(_lanes), generate


@intrinsic
def running_sums(_: Any, vector: Any) -> _Definition:
    """Each lane's sum with those before it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, shift = arguments[0], 1
        while shift < LANES:
            positions = [lane - shift if lane >= shift else LANES for lane in range(LANES)]
            mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), positions)
            sums = builder.fadd(sums, builder.shuffle_vector(sums, _VECTOR([0.0] * LANES), mask))
            shift *= 2
        return sums

    return _lanes(_lanes), generate


@intrinsic
def count_below(_: Any, vector: Any, limits: Any) -> _Definition:
    """How many lanes are below their limits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANES))
        return builder.zext(builder.ctpop(flags), ir.IntType(64))

    return types.int64(_lanes, _lanes), generate

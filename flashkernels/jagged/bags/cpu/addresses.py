"""Reading and writing tables by their addresses, so one Numba kernel can take any number."""

from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from flashkernels._runtime.simd import Vector, in_every_lane

# Numba has no 16-bit floats. So a kernel is told a table's type by that of an example.
EXAMPLES = {torch.float32: np.float32(0), torch.float16: np.int16(0), torch.bfloat16: np.uint16(0)}

_FLOAT, _INT32 = ir.FloatType(), ir.IntType(32)


def _read(context: Any, builder: Any, example: Any, address: Any, lanes: int | None) -> Any:
    def of(element: Any) -> Any:
        return ir.VectorType(element, lanes) if lanes else element

    stored = builder.inttoptr(address, of(context.get_value_type(example)).as_pointer())
    value = builder.load(stored, align=1)
    if example == types.int16:
        return builder.fpext(builder.bitcast(value, of(ir.HalfType())), of(_FLOAT))
    if example == types.uint16:
        bits = builder.shl(
            builder.zext(value, of(_INT32)), of(_INT32)([16] * lanes if lanes else 16)
        )
        return builder.bitcast(bits, of(_FLOAT))
    return value


@intrinsic
def size_of(_: Any, example: Any) -> Any:
    """An entry's bytes, as a constant."""
    size = example.bitwidth // 8
    return types.int64(example), lambda context, *_: context.get_constant(types.int64, size)


@intrinsic
def entry(_: Any, example: Any, address: Any) -> Any:
    """The one at `address`, as a float32."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _read(context, builder, example, args[1], None)

    return types.float32(example, types.int64), emit


@intrinsic
def put(_: Any, example: Any, address: Any, value: Any) -> Any:
    """Store a float32 at `address`, rounded to the nearest number of the example's type."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        number = args[2]
        if example == types.int16:
            number = builder.fptrunc(number, ir.HalfType())
        if example == types.uint16:  # ties go to the even neighbour, and a NaN stays one
            bits, is_nan = (
                builder.bitcast(number, _INT32),
                builder.fcmp_unordered("uno", number, number),
            )
            odd = builder.and_(builder.lshr(bits, _INT32(16)), _INT32(1))
            bits = builder.lshr(builder.add(builder.add(bits, _INT32(0x7FFF)), odd), _INT32(16))
            number = builder.trunc(builder.select(is_nan, _INT32(0x7FC0), bits), ir.IntType(16))
        builder.store(number, builder.inttoptr(args[1], number.type.as_pointer()), align=1)

    return types.none(example, types.int64, types.float32), emit


@intrinsic
def spacing_of(_: Any, example: Any, value: Any) -> Any:
    """Between the numbers of a 16-bit type that lie about a float32."""
    least, digits = (113, 10) if example == types.int16 else (8, 7)  # exponents in float32's bits

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        bits = builder.and_(builder.bitcast(args[1], _INT32), _INT32(255 << 23))
        bits = builder.select(
            builder.icmp_signed(">", bits, _INT32(least << 23)), bits, _INT32(least << 23)
        )
        return builder.bitcast(builder.sub(bits, _INT32(digits << 23)), _FLOAT)

    return types.float32(example, types.float32), emit


@intrinsic(prefer_literal=True)
def entries(_: Any, example: Any, address: Any, lanes: Any) -> Any:
    """A float32 vector of the entries from `address` on. `lanes` must be a constant."""

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return _read(context, builder, example, args[1], lanes.literal_value)

    return Vector(types.float32, lanes.literal_value)(example, types.int64, lanes), emit


@intrinsic(prefer_literal=True)
def repeated(_: Any, value: Any, lanes: Any) -> Any:
    """A float32 vector with `value` in each of a constant number of lanes."""
    vector = Vector(types.float32, lanes.literal_value)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return in_every_lane(context, builder, vector, args[0])

    return vector(types.float32, lanes), emit

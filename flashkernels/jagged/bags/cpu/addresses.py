"""Reading tables by their addresses, so that one Numba kernel can take any number of them."""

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


def _read(context: Any, builder: Any, example: Any, address: Any, lanes: int) -> Any:
    def of(element: Any) -> Any:
        return ir.VectorType(element, lanes)

    stored = builder.inttoptr(address, of(context.get_value_type(example)).as_pointer())
    value = builder.load(stored, align=1)
    if example == types.int16:
        return builder.fpext(builder.bitcast(value, of(ir.HalfType())), of(_FLOAT))
    if example == types.uint16:
        bits = builder.shl(builder.zext(value, of(_INT32)), ir.Constant(of(_INT32), [16] * lanes))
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
        return builder.extract_element(_read(context, builder, example, args[1], 1), _INT32(0))

    return types.float32(example, types.int64), emit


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

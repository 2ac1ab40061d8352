"""Comparisons for the vectors of `flashkernels._simd`, and a walk over the lanes that they pick."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    bits = x.dtype.bitwidth

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        whole = ir.VectorType(ir.IntType(bits), x.count)
        all_but_sign = ir.Constant(whole, [(1 << (bits - 1)) - 1] * x.count)
        cleared = builder.and_(builder.bitcast(args[0], whole), all_but_sign)
        return builder.bitcast(cleared, args[0].type)

    return x(x), emit


@intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda _, builder, __, args: builder.select(
        builder.fcmp_ordered("<", *args), *args
    )


@intrinsic
def at_least(_: Any, a: Any, b: Any) -> Any:
    """A word whose bit i says whether a >= b in lane i."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(a.count))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(a, b), emit


@intrinsic
def lowest_lane(_: Any, word: Any) -> Any:
    """The position of the lowest bit that is set. There must be one."""
    return word(word), lambda _, builder, __, args: builder.cttz(args[0], cgutils.true_bit)

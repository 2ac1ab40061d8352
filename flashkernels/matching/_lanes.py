"""Comparisons for the vectors of `flashkernels._simd`, and a walk over the lanes that they pick."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _integers(vector: Any) -> Any:
    return ir.VectorType(ir.IntType(vector.dtype.bitwidth), vector.count)


@intrinsic
def absolute(_: Any, x: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        all_but_sign = ir.Constant(_integers(x), [(1 << (x.dtype.bitwidth - 1)) - 1] * x.count)
        cleared = builder.and_(builder.bitcast(args[0], _integers(x)), all_but_sign)
        return builder.bitcast(cleared, args[0].type)

    return x(x), emit


def _chooser(comparison: str) -> Any:
    """Compares bits as integers, which leaves the floating-point units to the products."""

    @intrinsic
    def choose(_: Any, a: Any, b: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            bits = [builder.bitcast(x, _integers(a)) for x in args]
            chosen = builder.select(builder.icmp_signed(comparison, *bits), *bits)
            return builder.bitcast(chosen, args[0].type)

        return a(a, b), emit

    return choose


larger, smaller = _chooser(">"), _chooser("<")  # of vectors with no negative lane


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

"""Vectors of eight uint64 for Numba, with the operators that field arithmetic uses.

An operand may also be a plain integer, so the same function serves one element and eight. Loads
and stores index a contiguous uint32 array as if flat, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from flashkernels._runtime.jit import subroutine
from flashkernels._runtime.numba_internals import call_llvm, element_address

LANES = 8
_WIDE, _NARROW = (ir.VectorType(ir.IntType(bits), LANES) for bits in (64, 32))


class _Lanes(types.Type):
    pass


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, _WIDE)


_VECTOR = _Lanes("Lanes")


def _shuffled(builder: Any, a: Any, b: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(ir.IntType(32), len(order))(order))


def _as_vector(builder: Any, value: Any) -> Any:
    if value.type == _WIDE:
        return value
    first = builder.insert_element(_WIDE(None), value, ir.IntType(32)(0))
    return _shuffled(builder, first, first, [0] * LANES)


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    address = element_address(context, builder, array_type, array, index)
    return builder.bitcast(address, _NARROW.as_pointer())


@intrinsic
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return _VECTOR(types.uint64), lambda _, builder, __, args: _as_vector(builder, args[0])


@intrinsic
def load(_: Any, words: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return builder.zext(builder.load(_address(context, builder, words, *args), align=4), _WIDE)

    return _VECTOR(words, types.intp), emit


@subroutine(forceinline=True)
def load_four(words: Any, index: int, step: int) -> tuple[Any, Any, Any, Any]:
    return (
        load(words, index),
        load(words, index + step),
        load(words, index + 2 * step),
        load(words, index + 3 * step),
    )


@intrinsic
def store(_: Any, words: Any, index: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, args: Any) -> None:
        address = _address(context, builder, words, *args[:2])
        builder.store(builder.trunc(args[2], _NARROW), address, align=4)

    return types.void(words, types.intp, _VECTOR), emit


@intrinsic
def unzip(_: Any, first: Any, second: Any) -> Any:
    """The even and the odd lanes of two vectors that follow each other."""
    pair = types.UniTuple(_VECTOR, 2)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        orders = (list(range(start, 2 * LANES, 2)) for start in (0, 1))
        return context.make_tuple(
            builder, pair, [_shuffled(builder, args[0], args[1], x) for x in orders]
        )

    return pair(_VECTOR, _VECTOR), emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""
    name, scalar = f"llvm.vector.reduce.add.v{LANES}i64", _WIDE.element
    return types.uint64(_VECTOR), lambda _, builder, __, args: call_llvm(
        builder, name, scalar, args
    )


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_unsigned("<", a, b), a, b)


def _define(symbol: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
            return instruction(builder, *(_as_vector(builder, x) for x in args))

        return _VECTOR(*(x if x == _VECTOR else types.uint64 for x in (a, b))), emit

    @overload(symbol)
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # Numba wants the lambda's signature
        return (lambda a, b: apply(a, b)) if _VECTOR in (a, b) else None


_define(operator.add, ir.IRBuilder.add)
_define(operator.sub, ir.IRBuilder.sub)
_define(operator.mul, ir.IRBuilder.mul)
_define(operator.and_, ir.IRBuilder.and_)
_define(operator.rshift, ir.IRBuilder.lshr)
_define(min, _smaller)

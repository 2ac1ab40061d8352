"""A field's elementwise operations."""

from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.threads import for_ranges
from flashkernels.gkr.cpu import arithmetic as f
from flashkernels.gkr.cpu.arithmetic import ZERO, Element, Modulus, Words, modulus_of, u64, words
from flashkernels.gkr.fields import Field

_OPERATIONS = ("add", "subtract", "multiply", "inverse")
_ADD, _SUBTRACT, _MULTIPLY, _INVERSE = range(4)


def elementwise(operation: str, a: Tensor, b: Tensor, out: Tensor, field: Field) -> bool:
    code, invalid = _OPERATIONS.index(operation), np.zeros(1, bool)
    task = partial(_apply, code, words(a), words(b), words(out), invalid, modulus_of(field))
    for_ranges(task, len(out), 2048 if code == _INVERSE else 128)
    return not invalid[0]


@cached_kernel()
def _apply(
    code: int,
    a: Words,
    b: Words,
    out: Words,
    invalid: Words,
    modulus: Modulus,
    first: int,
    stop: int,
) -> None:
    for row in range(first, stop):
        x, y = f.get(a, min(row, len(a) - 1)), f.get(b, min(row, len(b) - 1))
        if max(max(x), max(y)) >= modulus[0] or (code == _INVERSE and max(x) == 0):
            invalid[0] = True
        if code == _ADD:
            z = f.plus(x, y, modulus)
        elif code == _SUBTRACT:
            z = f.minus(x, y, modulus)
        elif code == _INVERSE:
            z = _inverse(x, modulus)
        elif b.shape[1] == 1:
            z = f.scale(x, f.montgomery(y, modulus)[0], modulus)
        else:
            z = f.times(x, f.montgomery(y, modulus), modulus)
        if out.shape[1] == 1:
            out[row, 0] = z[0]
        else:
            f.put(out, row, z)


@subroutine
def _inverse(given: Element, modulus: Modulus) -> Element:
    """Two conjugates, by X -> -X and by X^2 -> -X^2, multiply x into the base field."""
    x = f.montgomery(given, modulus)
    negated = f.minus(ZERO, x, modulus)
    first = (x[0], negated[1], x[2], negated[3])
    even = f.times(x, first, modulus)
    second = (even[0], u64(0), f.minus(ZERO, even, modulus)[2], u64(0))
    norm = f.times(even, second, modulus)[0]
    return f.scale(f.times(first, second, modulus), _reciprocal(norm, modulus), modulus)


@f.inlined
def _reciprocal(x: Any, modulus: Modulus) -> Any:
    """x^(p - 2) in canonical form, from Montgomery form."""
    power, exponent = u64(1), modulus[0] - u64(2)
    for bit in range(31):
        if exponent >> u64(bit) & u64(1):
            power = f.reduce(power * x, modulus)
        x = f.reduce(x * x, modulus)
    return power

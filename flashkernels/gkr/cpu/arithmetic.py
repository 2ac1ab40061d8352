"""Field arithmetic on uint64, or on `lanes` of them. An element of the extension is a 4-tuple.

A product divides by R = 2^32 (Montgomery's reduction), so one with a factor in Montgomery form,
x R, keeps the form of the other. Below zero a difference wraps around, so of d and d + p the
smaller is the one in the field.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.jit import subroutine
from flashkernels.gkr.fields import Field

Words = NDArray[Any]
Element = tuple[Any, Any, Any, Any]
Modulus = tuple[Any, Any, Any, Any]  # p, its inverse mod R, w in Montgomery form, and R^2 mod p

inlined = partial(subroutine, forceinline=True)
u64 = np.uint64
HALF, BOTTOM = u64(32), u64(0xFFFFFFFF)
ZERO = (u64(0), u64(0), u64(0), u64(0))


@cache
def modulus_of(field: Field) -> Modulus:
    p = field.p
    return u64(p), u64(pow(p, -1, 1 << 32)), u64((field.w << 32) % p), u64(pow(2, 64, p))


def words(values: Tensor) -> Words:
    return values.numpy().view(np.uint32)


@inlined
def get(rows: Words, row: int) -> Element:
    """A row of four coefficients, or of one cell."""
    if rows.shape[1] == 1:
        return u64(rows[row, 0]), u64(0), u64(0), u64(0)
    return u64(rows[row, 0]), u64(rows[row, 1]), u64(rows[row, 2]), u64(rows[row, 3])


@inlined
def put(rows: Words, row: int, x: Element) -> None:
    rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = x


@inlined
def product(a: Any, b: Any) -> Any:
    """Of the bottom halves, which is one instruction on vectors."""
    return (a & BOTTOM) * (b & BOTTOM)


@inlined
def reduce(x: Any, modulus: Modulus) -> Any:
    """x / R mod p, for an x below 2 p R: a sum of up to four products."""
    p, top = modulus[0], x >> HALF
    rest = min(top, top - p) - (product(product(x, modulus[1]), p) >> HALF)
    return min(rest, rest + p)


@inlined
def scale(x: Element, factor: Any, modulus: Modulus) -> Element:
    """x factor / R, for a factor in the base field."""
    return (
        reduce(product(x[0], factor), modulus),
        reduce(product(x[1], factor), modulus),
        reduce(product(x[2], factor), modulus),
        reduce(product(x[3], factor), modulus),
    )


@inlined
def montgomery(x: Element, modulus: Modulus) -> Element:
    return scale(x, modulus[3], modulus)


@inlined
def plus(a: Element, b: Element, modulus: Modulus) -> Element:
    p, s0, s1, s2, s3 = modulus[0], a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]
    return min(s0, s0 - p), min(s1, s1 - p), min(s2, s2 - p), min(s3, s3 - p)


@inlined
def minus(a: Element, b: Element, modulus: Modulus) -> Element:
    p, d0, d1, d2, d3 = modulus[0], a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
    return min(d0, d0 + p), min(d1, d1 + p), min(d2, d2 + p), min(d3, d3 + p)


@inlined
def _dot(a: Element, b: Element, modulus: Modulus) -> Any:
    total = product(a[0], b[0]) + product(a[1], b[1]) + product(a[2], b[2]) + product(a[3], b[3])
    return reduce(total, modulus)


@inlined
def times(a: Element, b: Element, modulus: Modulus) -> Element:
    """a b / R. If one factor stays the same in a loop, make it b."""
    (b0, b1, b2, b3), (_, w1, w2, w3) = b, scale(b, modulus[2], modulus)
    return (
        _dot(a, (b0, w3, w2, w1), modulus),
        _dot(a, (b1, b0, w3, w2), modulus),
        _dot(a, (b2, b1, b0, w3), modulus),
        _dot(a, (b3, b2, b1, b0), modulus),
    )

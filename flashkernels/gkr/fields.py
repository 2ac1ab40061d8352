"""31-bit prime fields and their quartic extensions."""

from __future__ import annotations  # so that help() shows the types by their short names

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.options import whole_number
from flashkernels.gkr._elementwise import apply
from flashkernels.gkr._inputs import elements

__all__ = ["BABYBEAR", "KOALABEAR", "Field"]


@dataclass(frozen=True)
class Field:
    """The integers modulo the prime `p`, and their extension by X^4 = `w`.

    Elements are integers from 0 to p - 1. An element of the extension is four of them, with the
    constant coefficient first. Methods return int32 tensors on their input's device.

    In arithmetic, a last axis of 4 holds elements of the extension. A last axis of 1, or a single
    number, holds elements of the base field. The two mix, and the other axes broadcast. With
    `base=True`, every entry is an element of the base field, whatever the shape.
    """

    name: str
    p: int
    w: int

    def __post_init__(self) -> None:
        for name in ("p", "w"):
            object.__setattr__(self, name, whole_number(name, getattr(self, name)))
        p, w = self.p, self.w
        is_prime = 1 << 30 < p < 1 << 31 and all(p % k for k in range(2, math.isqrt(p) + 1))
        if not (is_prime and 0 < w < p):
            raise ValueError("p must be a prime between 2^30 and 2^31, and w one of its elements")
        if p % 4 != 1 or pow(w, (p - 1) // 2, p) == 1:
            raise ValueError(
                f"X^4 - {w} factors modulo {p}, so the extension is no field: p must be 1 more "
                "than a multiple of 4, and w must not be a square"
            )

    def to_montgomery(self, values: Array) -> Tensor:
        """x 2^32 mod p for each x, which is the form that SP1's buffers hold."""
        return self._scaled(values, pow(2, 32, self.p))

    def from_montgomery(self, words: Array) -> Tensor:
        """The inverse of `to_montgomery`."""
        return self._scaled(words, pow(2, -32, self.p))

    def add(self, a: Array, b: Array, *, base: bool = False) -> Tensor:
        """a + b, in the form of both: canonical, or Montgomery."""
        return apply("add", self, base, a=a, b=b)

    def subtract(self, a: Array, b: Array, *, base: bool = False) -> Tensor:
        """a - b, in the form of both."""
        return apply("subtract", self, base, a=a, b=b)

    def multiply(self, a: Array, b: Array, *, base: bool = False) -> Tensor:
        """a b. At most one factor may be in Montgomery form, and the product is then in it too."""
        return apply("multiply", self, base, a=a, b=b)

    def inverse(self, a: Array, *, base: bool = False) -> Tensor:
        """1 / a, in canonical form. A zero is refused."""
        return apply("inverse", self, base, a=a)

    def sum(self, a: Array, dim: int, *, base: bool = False) -> Tensor:
        """The sum along an axis, which cannot be that of the extension's coefficients."""
        values = elements("a", a, self.p)
        axis = whole_number("dim", dim, least=-values.ndim)
        if axis >= values.ndim:
            raise ValueError(f"a has shape {tuple(values.shape)}, and so no axis {dim}")
        if not base and values.shape[-1] == 4 and axis in (-1, values.ndim - 1):
            raise ValueError(
                f"axis {dim} of a holds the coefficients of the extension. If its entries are "
                "elements of the base field, pass base=True"
            )
        return values.sum(axis, dtype=torch.int64).remainder_(self.p).int()

    def _scaled(self, values: Array, factor: int) -> Tensor:
        return (elements("values", values, self.p).long() * factor).remainder_(self.p).int()


KOALABEAR = Field("KoalaBear", 2**31 - 2**24 + 1, 3)
BABYBEAR = Field("BabyBear", 2**31 - 2**27 + 1, 11)


def checked_field(field: object) -> Field:
    if not isinstance(field, Field):
        raise ValueError(f"field must be gkr.KOALABEAR or gkr.BABYBEAR, not {field!r}")
    return field

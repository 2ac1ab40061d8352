"""Field arithmetic on uint32 blocks. An element of the extension is a tuple of four of them.

FIELD is the constexpr that `constants` gives. A product divides by R = 2^32 (Montgomery's
reduction), so one with a factor in Montgomery form, x R, keeps the form of the other. Below zero a
difference wraps around, so of d and d + p the smaller is the one in the field.
"""

from dataclasses import dataclass
from functools import cache

import triton
import triton.language as tl

from flashkernels.gkr.fields import Field


@dataclass(frozen=True)
class Constants:
    p: int
    inverse: int  # of p, mod R
    w: int  # in Montgomery form
    one: int  # likewise
    r_squared: int


@cache
def constants(field: Field) -> Constants:
    p = field.p
    return Constants(p, pow(p, -1, 1 << 32), (field.w << 32) % p, pow(2, 32, p), pow(2, 64, p))


@triton.jit
def reduce(x, FIELD: tl.constexpr):
    """x / R mod p, for a uint64 below 2 p R: a sum of up to four products."""
    top, multiple = (x >> 32).to(tl.uint32), x.to(tl.uint32) * FIELD.inverse
    rest = tl.minimum(top, top - FIELD.p) - (multiple.to(tl.uint64) * FIELD.p >> 32).to(tl.uint32)
    return tl.minimum(rest, rest + FIELD.p)


@triton.jit
def scale(x, factor, FIELD: tl.constexpr):
    """Each of the blocks x, times factor / R."""
    return [reduce(block.to(tl.uint64) * factor, FIELD) for block in x]


@triton.jit
def plus(a, b, FIELD: tl.constexpr):
    sums = (a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3])
    return [tl.minimum(s, s - FIELD.p) for s in sums]


@triton.jit
def minus(a, b, FIELD: tl.constexpr):
    differences = (a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3])
    return [tl.minimum(d, d + FIELD.p) for d in differences]


@triton.jit
def times(a, b, FIELD: tl.constexpr):
    """a b / R. Make b the smaller block, if there is one."""
    a0, a1, a2, a3 = [block.to(tl.uint64) for block in a]
    b0, b1, b2, b3 = b
    w1, w2, w3 = scale((b1, b2, b3), FIELD.w, FIELD)
    sums = (
        a0 * b0 + a1 * w3 + a2 * w2 + a3 * w1,
        a0 * b1 + a1 * b0 + a2 * w3 + a3 * w2,
        a0 * b2 + a1 * b1 + a2 * b0 + a3 * w3,
        a0 * b3 + a1 * b2 + a2 * b1 + a3 * b0,
    )
    return [reduce(total, FIELD) for total in sums]


@triton.jit
def load_one(at):
    return [tl.load(at + i).to(tl.uint32) for i in (0, 1, 2, 3)]


@triton.jit
def unpack(block):
    """The four columns of a (rows, 4) block."""
    even, odd = block.to(tl.uint32).reshape(block.shape[0], 2, 2).split()
    x0, x2 = even.split()
    x1, x3 = odd.split()
    return x0, x1, x2, x3


@triton.jit
def load(elements, rows, present):
    """These rows of an (any, 4) array, and zero for those that are not present."""
    return unpack(tl.load(elements + 4 * rows[:, None] + tl.arange(0, 4), present[:, None], 0))


@triton.jit
def pack(x):
    """The inverse of `unpack`."""
    return tl.join(tl.join(x[0], x[2]), tl.join(x[1], x[3])).reshape(x[0].shape[0], 4)


@triton.jit
def store(elements, rows, x, present):
    tl.store(elements + 4 * rows[:, None] + tl.arange(0, 4), pack(x).to(tl.int32), present[:, None])

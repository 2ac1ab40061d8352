"""A pair's term, exp2(-decay) * shape, from v = |z - z'|^2 of the packed points."""

import math

import triton
import triton.language as tl

from flashkernels._pairs.sums.shapes import (
    ARC_HALVINGS,
    ARC_SERIES,
    COSINE_SERIES,
    EDGE,
    EXPONENTIAL_UNIT,
    SCALE,
    TOPHAT_EDGE,
    WIDE_EDGE,
)

_SQUARED_RADIUS = tl.constexpr(SCALE**-2)
_RATE = tl.constexpr(EXPONENTIAL_UNIT / SCALE * math.log2(math.e))
_EXPONENTIAL_UNIT = tl.constexpr(EXPONENTIAL_UNIT)
_EDGE, _TOPHAT_EDGE, _WIDE_EDGE = map(tl.constexpr, (EDGE, TOPHAT_EDGE, WIDE_EDGE))
_COSINE, _DEGREE = tl.constexpr(COSINE_SERIES), tl.constexpr(len(COSINE_SERIES) - 1)
_ARC_HALVINGS, _ARC, _ARC_TERMS = map(tl.constexpr, (ARC_HALVINGS, ARC_SERIES, len(ARC_SERIES)))


@triton.jit
def decay_and_shape(v, KERNEL: tl.constexpr, NEAREST: tl.constexpr):
    """A kernel that takes the root of v makes the term of a pair nearer than NEAREST a NaN."""
    decay, shape = v, 1.0
    if KERNEL == "exponential":
        decay = _root(v, (NEAREST / _EXPONENTIAL_UNIT) ** 2 / _SQUARED_RADIUS) * _RATE
    elif KERNEL != "gaussian":
        WIDE: tl.constexpr = v.dtype == tl.float64
        square = v * _SQUARED_RADIUS
        shape = 1 - square
        inside = shape > (_WIDE_EDGE if WIDE else _TOPHAT_EDGE if KERNEL == "tophat" else _EDGE)
        if KERNEL == "tophat":
            shape = tl.full(v.shape, 1, v.dtype)
        elif KERNEL == "linear":
            shape = 1 - _root(square, NEAREST**2)
        elif KERNEL == "cosine":
            series = tl.zeros_like(v)
            for k in tl.static_range(0 if WIDE else _DEGREE - 5, _DEGREE + 1):
                series = series * square + _COSINE[k]
            shape *= series
        decay, shape = tl.where(inside, 0, float("inf")).to(v.dtype), tl.where(inside, shape, 0)
    return decay, shape


@triton.jit
def stretched_to_arc(v, scale):
    """v for the arc, from that for the chord between unit vectors that were packed by `scale`."""
    square, series = tl.minimum(v * (0.25 / (scale * scale)), 1), tl.zeros_like(v)
    for _ in tl.static_range(_ARC_HALVINGS):
        shrink = 0.5 / (1 + tl.sqrt(1 - square))
        square *= shrink
        v *= 4 * shrink
    for k in tl.static_range(_ARC_TERMS):
        series = series * square + _ARC[k]
    return v * series


@triton.jit
def _root(x, SMALLEST: tl.constexpr):
    return tl.sqrt(tl.where(x >= SMALLEST, x, -1) if SMALLEST > 0 else x)

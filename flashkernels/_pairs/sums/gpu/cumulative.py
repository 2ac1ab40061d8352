"""The sum of w times the product over axes of erfc((x - q) scale) / 2.

For z of 0 or more, erfc(z) = exp(-z^2) t f(2 t - 1) with t = 2 / (2 + z). That f is smooth on
[-1, 1], so a short Chebyshev series gives it to float64's accuracy.
"""

import numpy as np
import triton
import triton.language as tl
from scipy.special import erfcx
from torch import Tensor

from flashkernels._runtime.launch import cdiv, kernel

_QUERIES, _SAMPLES = 64, 8
_PROGRAMS = 2048  # with fewer tiles of queries, the samples are cut into parts

_DEGREE = tl.constexpr(28)
_SERIES = tl.constexpr(
    tuple(
        np.polynomial.chebyshev.chebinterpolate(
            lambda s: erfcx(4 / (1 + s) - 2) * 2 / (1 + s), _DEGREE.value
        ).tolist()
    )
)


def run(data: Tensor, queries: Tensor, scale: Tensor, weights: Tensor) -> Tensor:
    (n, d), m = data.shape, len(queries)
    tiles = cdiv(m, _QUERIES)
    parts = min(cdiv(_PROGRAMS, tiles), cdiv(n, 32 * _SAMPLES))
    totals = data.new_empty(parts, m)
    _add.launch(
        (tiles, parts),
        data=data, queries=queries, scale=scale, weights=weights, totals=totals, n=n, m=m, d=d,
        BM=_QUERIES, BN=_SAMPLES,
    )  # fmt: skip
    return totals.sum(0)


@triton.jit
def _half_erfc(z):
    t = 2 / (2 + tl.abs(z))
    doubled, last, before = 4 * t - 2, tl.zeros_like(z), tl.zeros_like(z)
    for k in tl.static_range(_DEGREE):  # Clenshaw's recurrence
        last, before = doubled * last - before + _SERIES[_DEGREE - k], last
    tail = tl.exp(-z * z) * t * (doubled / 2 * last - before + _SERIES[0]) / 2
    return tl.where(z < 0, 1 - tail, tail)


@kernel(sizes="n m d", unaligned="data queries")
def _add(data, queries, scale, weights, totals, n, m, d, BM: tl.constexpr, BN: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * BM + tl.arange(0, BM)
    part, total = tl.program_id(1).to(tl.int64), tl.zeros((BM, BN), tl.float64)
    for first in range(part * BN, n, tl.num_programs(1) * BN):
        samples = first + tl.arange(0, BN)
        term = tl.load(weights + samples, samples < n, 0)[None, :].broadcast_to(BM, BN)
        for axis in range(d):
            x = tl.load(data + samples * d + axis, samples < n, 0)
            q = tl.load(queries + rows * d + axis, rows < m, 0)
            term *= _half_erfc((x[None, :] - q[:, None]) * tl.load(scale + axis))
        total += term
    tl.store(totals + part * m + rows, tl.sum(total, 1), rows < m)

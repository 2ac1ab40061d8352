"""Split float16 products about the centre of each tile of queries, for up to 16 axes.

The samples cannot be split beforehand, as `products.py` has them, since each tile of queries sees
them from another centre. That work is for each sample, and is shared by all of the tile's queries.
"""

import torch
import triton
import triton.language as tl

from flashkernels._pairs.halves.gpu import halved
from flashkernels._pairs.sums.bounds import AXIS_CHUNK, PRODUCT_CLIP
from flashkernels._pairs.sums.gpu import local_points, parts, sorting
from flashkernels._pairs.sums.gpu.parts import assignment, left_out_by, tile_at
from flashkernels._pairs.sums.gpu.terms import exponents_of, rescaled
from flashkernels._pairs.sums.problem import Problem, Sums, Tiles
from flashkernels._pairs.sums.visits import Listing

TILES = Tiles(sorting.TILE, 64, 4, 3)

_AXES, _CLIP = tl.constexpr(AXIS_CHUNK), tl.constexpr(PRODUCT_CLIP)


def run(problem: Problem, visits: Listing | None) -> Sums:
    assert visits is not None
    points = local_points.pack(problem, visits, AXIS_CHUNK)
    padded = len(points.high), len(points.queries) * visits.tile
    sums = parts.sweep(
        _sweep, problem, visits, TILES, padded, torch.float32,
        queries=points.queries, centres=points.centres, high=points.high, low=points.low,
        log_weights=points.log2_weights,
    )  # fmt: skip
    return Sums(*sums, points.radius)


@triton.jit
def _halves_and_norm(z):
    """The squared norm is that of the halves' sum, added four by four to keep its error small."""
    hi, lo = halved(tl.minimum(tl.maximum(z, -_CLIP), _CLIP))
    stored = hi.to(tl.float32) + lo.to(tl.float32)
    return hi, lo, tl.sum(tl.sum((stored * stored).reshape(z.shape[0], 4, 4), 2), 1)


@parts.sweep_kernel
def _sweep(
    partials, left_out, items, listed, queries, centres, high, low, log_weights,
    m, padded_n, padded_m, first_tile, row_tiles, per_part,
    KERNEL: tl.constexpr, MOMENT: tl.constexpr, COLUMNS: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """Partial sums of p = w exp2(-u - peak), with -u = 2 <q, x> - |x|^2 - |q|^2.

    `bounds.local_product_rounding` has the error. For the offset, p is split into halves too.
    """
    first_row, start, stop, sums = assignment(
        partials, items, padded_n, first_tile, row_tiles, per_part, COLUMNS, BM, BN
    )
    axes = tl.arange(0, _AXES)[None, :]
    centre = tl.load(centres + first_row // BM * _AXES + axes)
    q = tl.load(queries + (first_row + tl.arange(0, BM)[:, None]) * _AXES + axes)
    q_hi, q_lo, q_norm = _halves_and_norm(q)
    origin = q_hi.to(tl.float32) + q_lo.to(tl.float32)
    q_hi, q_lo = q_hi + q_hi, q_lo + q_lo
    own = left_out_by(left_out, m, first_row, BM)

    peak = tl.full((BM,), -3e38, tl.float32)
    total, energy = tl.zeros((BM,), tl.float32), tl.zeros((BM,), tl.float32)
    offset = tl.zeros((BM, _AXES), tl.float32)
    for step in range(start, stop):
        tile = tile_at(listed, step, BM, BN)
        rows = tile.to(tl.int64) * BN + tl.arange(0, BN)
        at = rows[:, None] * _AXES + axes
        hi, lo, norm = _halves_and_norm(tl.load(high + at) - centre + tl.load(low + at))
        doubled = tl.dot(q_hi, hi.T, tl.dot(q_lo, hi.T, tl.dot(q_hi, lo.T)))
        minus_u = doubled - norm[None, :] - q_norm[:, None]

        exponent, shape = exponents_of(minus_u, own, tile, KERNEL, left_out is not None)
        exponent, peak, rescale = rescaled(exponent + tl.load(log_weights + rows)[None, :], peak)
        p = tl.exp2(exponent) * shape
        mass = tl.sum(p, 1)
        total = total * rescale + mass
        if MOMENT == "energy":
            energy = energy * rescale - tl.sum(p * minus_u, 1)
        if MOMENT == "offset":
            p_hi, p_lo = halved(p)
            weighted = tl.dot(p_hi, hi, tl.dot(p_lo, hi, tl.dot(p_hi, lo)))
            offset = offset * rescale[:, None] + (weighted - mass[:, None] * origin)

    tl.store(sums, peak)
    tl.store(sums + BM, total)
    if MOMENT == "energy":
        tl.store(sums + 2 * BM, energy)
    if MOMENT == "offset":
        tl.store(sums[:, None] + (2 + axes) * BM, offset, axes < COLUMNS)

"""Split float16 products for many axes, where loading the operands is most of the time.

`products.py` gives every 16 axes their own norms, which keeps its error from growing with d, and
takes 64 columns for them. Here a point is only its halves, and its norm is taken off at the end.
That halves the loads, at the cost in `bounds.wide_product_rounding`. It finds no offset.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl

from flashkernels._pairs.halves.gpu import load_chunk, product
from flashkernels._pairs.sums import bounds
from flashkernels._pairs.sums.gpu import packing, parts
from flashkernels._pairs.sums.gpu.packing import (
    centre_of,
    halves_of,
    load_points,
    report_extent,
    standardise,
)
from flashkernels._pairs.sums.gpu.parts import assignment, left_out_by, tile_at
from flashkernels._pairs.sums.gpu.terms import exponents_of, rescaled
from flashkernels._pairs.sums.problem import Problem, Sums, Tiles
from flashkernels._pairs.sums.visits import Listing
from flashkernels._runtime.launch import cdiv

FEWEST_AXES = 48
FEWEST_PAIRS = 1 << 26  # which repay its wait for the packing

_TILES = Tiles(128, 128, 8, 3)
_DEPTH, _CLIP = tl.constexpr(bounds.WIDE_CHUNK), tl.constexpr(bounds.PRODUCT_CLIP)


def applies(problem: Problem) -> bool:
    """A gradient's backward sum must have the tier of its forward one, and needs the offset."""
    is_plain = problem.purpose.use == "result" and problem.reduction.moment in ("none", "energy")
    return is_plain and len(problem.bandwidth) >= FEWEST_AXES


def run(problem: Problem, visits: Listing | None, reach: float) -> Sums:
    """Every sum is NaN, and is not worked out, if a point lies beyond `reach` from the centre."""
    data, chunks = problem.data, cdiv(len(problem.bandwidth), bounds.WIDE_CHUNK)
    padded = packing.padded_sizes(problem, visits, _TILES)
    samples, queries = (
        data.new_empty(x, chunks, 2 * bounds.WIDE_CHUNK, dtype=torch.float16) for x in padded
    )
    sample_terms, query_norms = (
        data.new_empty(x, dtype=torch.float32) for x in (2 * padded[0], padded[1])
    )
    operands: dict[str, Any] = {
        "packed_samples": samples, "packed_queries": queries,
        "sample_terms": sample_terms, "query_norms": query_norms, "CHUNKS": chunks,
    }  # fmt: skip
    with_extent = packing.pack(_pack, problem, padded, log_weights=problem.weights.log2, **operands)
    nothing = data.new_full((len(problem.queries),), math.nan, dtype=torch.float64)
    measured = with_extent(nothing, problem.finished(nothing, nothing[:, None].clone()))
    if measured.farthest > reach:
        return measured
    log_sum, value = parts.sweep(_sweep, problem, visits, _TILES, padded, torch.float32, **operands)
    return measured._replace(log_sum=log_sum, value=value)


@triton.jit
def _store_chunk(
    points, count, padded, packed, rows, chunk, centre, scale, D: tl.constexpr, CHUNKS: tl.constexpr
):
    """Returns the chunk's squared norms, as it is stored and before it is cut off."""
    columns = tl.arange(0, _DEPTH)
    axes = chunk * _DEPTH + columns
    x, inside = load_points(points, count, rows, axes, D)
    z, squares = standardise(x, inside, centre, scale, axes, D, _CLIP)
    hi, lo = halves_of(z)
    at = packed + (rows[:, None] * CHUNKS + chunk) * (2 * _DEPTH) + columns[None, :]
    tl.store(at, hi, rows[:, None] < padded)
    tl.store(at + _DEPTH, lo, rows[:, None] < padded)
    stored = hi.to(tl.float64) + lo.to(tl.float64)
    return tl.sum(stored * stored, 1), squares


@packing.packing_kernel
def _pack(
    data, queries, scale, radius, extents, log_weights,
    packed_samples, packed_queries, sample_terms, query_norms, n, m, padded_n, padded_m,
    D: tl.constexpr, ROWS: tl.constexpr, ABOUT_QUERIES: tl.constexpr, CHUNKS: tl.constexpr,
):  # fmt: skip
    """Operands are (rows, CHUNKS, halves). `sample_terms` has the squared norms, then log2 w."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    x_norm = tl.zeros((ROWS,), tl.float64)
    q_norm, x_squares, q_squares = x_norm, x_norm, x_norm
    for chunk in range(CHUNKS):
        axes = chunk * _DEPTH + tl.arange(0, _DEPTH)
        centre = centre_of(data, queries, n, m, axes, D, ABOUT_QUERIES)
        norm, squares = _store_chunk(
            data, n, padded_n, packed_samples, rows, chunk, centre, scale, D, CHUNKS
        )
        x_norm, x_squares = x_norm + norm, x_squares + squares
        norm, squares = _store_chunk(
            queries, m, padded_m, packed_queries, rows, chunk, centre, scale, D, CHUNKS
        )
        q_norm, q_squares = q_norm + norm, q_squares + squares

    log_weight = 0.0 if log_weights is None else tl.load(log_weights + rows, rows < n, 0.0)
    tl.store(
        sample_terms + padded_n + rows,
        tl.where(rows < n, log_weight, -float("inf")),
        rows < padded_n,
    )
    tl.store(sample_terms + rows, x_norm, rows < padded_n)
    tl.store(query_norms + rows, q_norm, rows < padded_m)
    # Only a move needs the centre's own distance from the origin.
    report_extent(
        radius, extents, m, rows, x_squares, q_squares, tl.full((), float("nan"), tl.float64)
    )


@parts.sweep_kernel
def _sweep(
    partials, left_out, items, listed, packed_samples, packed_queries, sample_terms, query_norms,
    m, padded_n, padded_m, first_tile, row_tiles, per_part,
    KERNEL: tl.constexpr, MOMENT: tl.constexpr, COLUMNS: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, CHUNKS: tl.constexpr,
):  # fmt: skip
    """Partial sums of p = w exp2(-u - peak), with -u = 2 <q, x> - |x|^2 - |q|^2."""
    first_row, start, stop, sums = assignment(
        partials, items, padded_n, first_tile, row_tiles, per_part, COLUMNS, BM, BN
    )
    pitch: tl.constexpr = 2 * _DEPTH
    queries = packed_queries + (first_row + tl.arange(0, BM)) * (CHUNKS * pitch)
    q_norm = tl.load(query_norms + first_row + tl.arange(0, BM))
    own = left_out_by(left_out, m, first_row, BM)
    peak = tl.full((BM,), -3e38, tl.float32)
    total, energy = tl.zeros((BM,), tl.float32), tl.zeros((BM,), tl.float32)
    for step in range(start, stop):
        tile = tile_at(listed, step, BM, BN)
        rows = tile.to(tl.int64) * BN + tl.arange(0, BN)
        samples, negated = packed_samples + rows * (CHUNKS * pitch), tl.zeros((BM, BN), tl.float32)
        for chunk in range(CHUNKS):  # Triton would fold a `+=` into the product's accumulator
            left = load_chunk(queries + chunk * pitch, _DEPTH, SPLIT=False)
            negated -= product(
                left, load_chunk(samples + chunk * pitch, _DEPTH, SPLIT=True), _DEPTH
            )
        minus_u = -2 * negated - tl.load(sample_terms + rows)[None, :] - q_norm[:, None]

        exponent, shape = exponents_of(minus_u, own, tile, KERNEL, left_out is not None)
        exponent += tl.load(sample_terms + padded_n + rows)[None, :]
        exponent, peak, rescale = rescaled(exponent, peak)
        p = tl.exp2(exponent) * shape
        total = total * rescale + tl.sum(p, 1)
        if MOMENT == "energy":
            energy = energy * rescale - tl.sum(p * minus_u, 1)

    tl.store(sums, peak)
    tl.store(sums + BM, total)
    if MOMENT == "energy":
        tl.store(sums + 2 * BM, energy)

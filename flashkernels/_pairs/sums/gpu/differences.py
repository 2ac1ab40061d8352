"""Direct differences, in float32 or float64: for few dimensions, wide data, and the last resort."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.sums.bounds import AXIS_GROUP, DIFFERENCE_CLIP
from flashkernels._pairs.sums.gpu import local_points, packing, parts
from flashkernels._pairs.sums.gpu.packing import (
    centre_of,
    load_points,
    report_extent,
    squared_norm,
    standardise,
)
from flashkernels._pairs.sums.gpu.parts import assignment, left_out_by, tile_at
from flashkernels._pairs.sums.gpu.terms import decay_and_shape, place_in_tile, stretched_to_arc
from flashkernels._pairs.sums.problem import Problem, Sums, Tiles
from flashkernels._pairs.sums.visits import Listing
from flashkernels._pairs.tile_tree import by_tile

TILES = {torch.float32: Tiles(256, 16, 2, 1), torch.float64: Tiles(256, 16, 4, 1)}

_GROUP, _CLIP = tl.constexpr(AXIS_GROUP), tl.constexpr(DIFFERENCE_CLIP)


def run(
    problem: Problem, visits: Listing | None, dtype: torch.dtype, tiles: Tiles | None = None
) -> Sums:
    """About one centre."""
    tiles, d = tiles or _tiles_for(visits, dtype), problem.data.shape[1]
    padded = padded_n, padded_m = packing.padded_sizes(problem, visits, tiles)
    packed = problem.data.new_empty(padded_m * d + padded_n * (d + 1), dtype=dtype)
    axes = 1 if d == 1 else 4 if d <= 4 else 16
    with_extent = packing.pack(
        _pack, problem, padded,
        log_weights=problem.weights.log2, packed=packed,
        BM=tiles.queries, BN=tiles.samples, AXES=axes,
    )  # fmt: skip
    return with_extent(*_swept(problem, visits, tiles, padded, packed, None))


def run_locally(problem: Problem, visits: Listing | None) -> Sums:
    """In float32, about the centre of each tile of queries."""
    assert visits is not None
    tiles = _tiles_for(visits, torch.float32)
    high, low, log2_weights, queries, centres, radius = local_points.pack(
        problem, visits, len(problem.bandwidth)
    )
    samples = by_tile(torch.cat([high, log2_weights[:, None], low], 1), tiles.samples)
    packed = torch.cat([queries.mT.flatten(), samples.mT.flatten()])
    padded = len(high), len(queries) * visits.tile
    return Sums(*_swept(problem, visits, tiles, padded, packed, centres), radius)


def _tiles_for(visits: Listing | None, dtype: torch.dtype) -> Tiles:
    """A listed tile is smaller, and each thread keeps as many queries."""
    tiles = TILES[dtype]
    if visits is None:
        return tiles
    return tiles._replace(queries=visits.tile, warps=tiles.warps * visits.tile // tiles.queries)


def _swept(
    problem: Problem,
    visits: Listing | None,
    tiles: Tiles,
    padded: tuple[int, int],
    packed: Tensor,
    centres: Tensor | None,
) -> tuple[Tensor, Tensor]:
    reduction, values = problem.reduction, problem.reduction.values
    if values is not None:  # as (tiles, columns, samples)
        values = pad(values.to(packed.dtype), (0, 0, 0, padded[0] - len(values)))
        values = values.unflatten(0, (-1, tiles.samples)).mT.contiguous()
    return parts.sweep(
        _sweep, problem, visits, tiles, padded, packed.dtype,
        packed=packed, centres=centres, scale=problem.scale(), values=values,
        D=len(problem.bandwidth), ABOUT_OWN_TERM=reduction.includes_own_term,
        ON_SPHERE=reduction.on_sphere,
    )  # fmt: skip


@triton.jit
def _sections(packed, padded_m, D: tl.constexpr, BM: tl.constexpr):
    """Queries as (tiles, D, BM), then samples as (tiles, D + 1, BN), whose last row is log2 w.

    Local samples have D more rows, for their low parts.
    """
    return packed, packed + (padded_m // BM).to(tl.int64) * (D * BM)


@triton.jit
def _slot(rows, axes, HEIGHT: tl.constexpr, TILE: tl.constexpr):
    """Offsets in a packed array of shape (tiles, HEIGHT, TILE)."""
    return (rows // TILE * HEIGHT + axes) * TILE + rows % TILE


@packing.packing_kernel
def _pack(
    data, queries, scale, radius, extents, log_weights, packed, n, m, padded_n, padded_m,
    D: tl.constexpr, ROWS: tl.constexpr, ABOUT_QUERIES: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, AXES: tl.constexpr,
):  # fmt: skip
    """Float32 coordinates are centred and scaled. Float64 ones are the points as they are."""
    RAW: tl.constexpr = packed.dtype.element_ty == tl.float64
    packed_queries, packed_samples = _sections(packed, padded_m, D, BM)
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    sample_squares, query_squares = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    centre_square = tl.zeros((), tl.float64)
    for first in range(0, D, AXES):
        axes = first + tl.arange(0, AXES)
        centre = centre_of(data, queries, n, m, axes, D, ABOUT_QUERIES)
        centre_square += squared_norm(centre, scale, axes, D)
        row, axis = rows[:, None], axes[None, :]

        x, inside = load_points(data, n, rows, axes, D)
        z, squares = standardise(x, inside, centre, scale, axes, D, _CLIP)
        tl.store(
            packed_samples + _slot(row, axis, D + 1, BN),
            x if RAW else z,
            (row < padded_n) & (axis < D),
        )
        sample_squares += squares

        x, inside = load_points(queries, m, rows, axes, D)
        z, squares = standardise(x, inside, centre, scale, axes, D, _CLIP)
        tl.store(
            packed_queries + _slot(row, axis, D, BM), x if RAW else z, (row < padded_m) & (axis < D)
        )
        query_squares += squares

    if log_weights is None:
        log_weight = tl.where(rows < n, 0.0, -float("inf"))
    else:
        log_weight = tl.load(log_weights + rows, rows < n, other=-float("inf"))
    tl.store(packed_samples + _slot(rows, D, D + 1, BN), log_weight, rows < padded_n)
    report_extent(radius, extents, m, rows, sample_squares, query_squares, centre_square)


@triton.jit
def _differences(
    samples, queries, centre, axis, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr
):
    """sample - query along one axis, (BN, BM)."""
    at = samples + axis * BN + tl.arange(0, BN)[:, None]
    x = tl.load(at)
    if centre is not None:
        x = x - tl.load(centre + axis) + tl.load(at + (D + 1) * BN)
    return x - tl.load(queries + axis * BM + tl.arange(0, BM)[None, :])


@parts.sweep_kernel
def _sweep(
    partials, left_out, items, listed, packed, centres, scale, values,
    m, padded_n, padded_m, first_tile, row_tiles, per_part,
    KERNEL: tl.constexpr, MOMENT: tl.constexpr, COLUMNS: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr, ABOUT_OWN_TERM: tl.constexpr,
    ON_SPHERE: tl.constexpr,
):  # fmt: skip
    """Partial sums of p = w exp2(-u - peak), with u = sum over axes of (sample - query)^2.

    The squares are positive and added in groups, so u has a small relative error. Float64 scales
    each difference after taking it, so no extent costs it accuracy. Tiles are (samples, queries):
    a thread owns whole queries, and no sum crosses threads. The sums of the offset or the values
    would not fit in registers, and stay in memory.
    """
    dtype: tl.constexpr = packed.dtype.element_ty
    RAW: tl.constexpr = dtype == tl.float64
    UNROLL: tl.constexpr = D if D < 4 else 2
    first_row, start, stop, sums = assignment(
        partials, items, padded_n, first_tile, row_tiles, per_part, COLUMNS, BM, BN
    )
    sums = sums[None, :]
    queries, all_samples = _sections(packed, padded_m, D, BM)
    queries += first_row * D
    HEIGHT: tl.constexpr = D + 1 if centres is None else 2 * D + 1
    if centres is not None:
        centres += first_row // BM * D

    # A finite start, so that a tile of zero weights gives exp2(-inf), not exp2(-inf + inf).
    peak = tl.full((1, BM), 0 if ABOUT_OWN_TERM else -1.7e308 if RAW else -3e38, dtype)
    total, energy = tl.zeros((1, BM), dtype), tl.zeros((1, BM), dtype)
    IN_MEMORY: tl.constexpr = MOMENT == "offset" or MOMENT == "values"
    if IN_MEMORY:
        for column in range(COLUMNS):
            tl.store(sums + (2 + column) * BM, total)

    own = left_out_by(left_out, m, first_row, BM)[None, :]
    for step in range(start, stop):
        tile = tile_at(listed, step, BM, BN)
        samples = all_samples + tile.to(tl.int64) * (HEIGHT * BN)
        if IN_MEMORY:
            tl.debug_barrier()  # the last tile's stores come before this one's loads
        u = tl.zeros((BN, BM), dtype)
        for first in range(0, D, _GROUP):
            group = tl.zeros((BN, BM), dtype)
            for axis in tl.range(first, min(first + _GROUP, D), loop_unroll_factor=UNROLL):
                difference = _differences(samples, queries, centres, axis, D, BM, BN)
                if RAW:
                    difference *= tl.load(scale + axis)
                group += difference * difference
            u = u + group if D > _GROUP else group
        if ON_SPHERE:
            u = stretched_to_arc(u, tl.load(scale))
        if left_out is not None:
            u = tl.where(tl.arange(0, BN)[:, None] == place_in_tile(own, tile, BN), float("inf"), u)
        decay, shape = decay_and_shape(u, KERNEL, 0)
        exponent = tl.load(samples + D * BN + tl.arange(0, BN)[:, None]) - decay

        rescale = 1.0
        if not ABOUT_OWN_TERM:
            top = tl.maximum(peak, tl.max(exponent, 0, keep_dims=True))
            rescale, peak = tl.exp2(peak - top), top
            exponent -= peak
        p = tl.exp2(exponent) * shape
        total = total * rescale + tl.sum(p, 0, keep_dims=True)

        if MOMENT == "energy":  # 0 * inf is NaN
            energy = energy * rescale + tl.sum(tl.where(p > 0, p * u, 0), 0, keep_dims=True)
        if MOMENT == "offset":
            for axis in tl.range(D, loop_unroll_factor=UNROLL):
                term = tl.sum(
                    p * _differences(samples, queries, centres, axis, D, BM, BN), 0, keep_dims=True
                )
                if RAW:
                    term *= tl.load(scale + axis)
                at = sums + (2 + axis) * BM
                tl.store(at, tl.load(at) * rescale + term)
        if MOMENT == "values":
            given = values + tile.to(tl.int64) * (COLUMNS * BN) + tl.arange(0, BN)[:, None]
            for column in range(COLUMNS):
                term = tl.sum(p * tl.load(given + column * BN), 0, keep_dims=True)
                at = sums + (2 + column) * BM
                tl.store(at, tl.load(at) * rescale + term)

    tl.store(sums, peak)
    tl.store(sums + BM, total)
    if MOMENT == "energy":
        tl.store(sums + 2 * BM, energy)

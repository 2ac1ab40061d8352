"""The exponent, and the score's numerator, as float16 products on the tensor cores.

Each coordinate z is split into float16 halves, z = hi + lo. For each chunk of 16 axes,

    query   [ 2 hi | 2 lo | 2 hi | -|z|^2, 1 ]
    sample  [   lo |   hi |   hi | 1, -|z|^2 ]

are 64 columns whose product is -|z - z'|^2 less the negligible lo . lo'; each squared norm is three
float16 pieces. The small products come first, so only the last two steps truncate a large sum.
Precision "fast" keeps the last 32 columns.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.sums.bounds import AXIS_CHUNK, PRODUCT_CLIP
from flashkernels._pairs.sums.gpu import packing, parts
from flashkernels._pairs.sums.gpu.packing import (
    centre_of,
    halves_of,
    load_points,
    report_extent,
    squared_norm,
    standardise,
)
from flashkernels._pairs.sums.gpu.parts import assignment, left_out_by, tile_at
from flashkernels._pairs.sums.gpu.terms import BEYOND_REACH, HEADROOM, exponents_of, rescaled
from flashkernels._pairs.sums.problem import Problem, Sums, Tiles
from flashkernels._pairs.sums.visits import Listing
from flashkernels._runtime.launch import cdiv

# Measured on an H100, among the shapes that fit the 99 KB of shared memory of consumer GPUs. Keep
# two stages or more: in a loop that is not pipelined, ptxas 12.8 can leave the second product's
# descriptor unset on sm_90.
TILES = Tiles(128, 128, 8, 3)
SMALL_TILES = Tiles(64, 128, 4, 3)  # where a sweep has a single product
SPLIT_TILES = Tiles(64, 64, 4, 3)  # where the terms keep both halves, or the values are wide
# The axes of the offset that one program finds. Each such slice computes the exponents anew.
WIDEST_SLICE = 64

_CHUNK, _CLIP = tl.constexpr(AXIS_CHUNK), tl.constexpr(PRODUCT_CLIP)


def run(
    problem: Problem,
    visits: Listing | None,
    split: bool,
    tiles: Tiles | None = None,
    about_queries: bool = False,
) -> Sums:
    d = problem.data.shape[1]
    chunks, offset = cdiv(d, AXIS_CHUNK), problem.reduction.moment == "offset"
    given, columns = problem.reduction.values, problem.columns
    # The dither keeps a query's own term exact only if it is in that sample's row.
    about_own_term = problem.reduction.includes_own_term and problem.queries is problem.data
    if tiles is None:
        tiles = TILES if offset or given is not None or chunks > 1 else SMALL_TILES
        is_heavy = columns > AXIS_CHUNK or (offset and not about_own_term)
        tiles = SPLIT_TILES if chunks == 1 and is_heavy else tiles
    if visits is not None:  # where the list takes as many stages again to load
        warps = tiles.warps * visits.tile // tiles.queries
        tiles = Tiles(
            visits.tile, tiles.samples, warps, 2 * tiles.stages - 1 if chunks == 1 else tiles.stages
        )
    depth = AXIS_CHUNK * (4 if split else 2)
    padded = padded_n, padded_m = packing.padded_sizes(problem, visits, tiles)
    values = padded_n * (2 * chunks + 1) * AXIS_CHUNK if offset else 0
    size = (padded_m + padded_n) * chunks * depth + values
    packed = problem.data.new_empty(size, dtype=torch.float16)
    weights = problem.weights.log2
    log_weights = None if weights is None else packed.new_empty(padded_n, dtype=torch.float32)
    with_extent = packing.pack(
        _pack, problem, padded, about_queries,
        packed=packed, given_weights=weights, log_weights=log_weights,
        CHUNKS=chunks, K=depth, VALUES=offset, ABOUT_OWN_TERM=about_own_term,
    )  # fmt: skip

    width = min(AXIS_CHUNK << (max(cdiv(columns, AXIS_CHUNK), 1) - 1).bit_length(), WIDEST_SLICE)
    sums = parts.sweep(
        _sweep, problem, visits, tiles, padded, torch.float32,
        slices=max(cdiv(columns, width), 1),
        packed=packed, log_weights=log_weights,
        given_values=None if given is None else _halved_values(given, padded_n),
        CHUNKS=chunks, K=depth, WIDTH=width, ABOUT_OWN_TERM=about_own_term,
    )  # fmt: skip
    return with_extent(*sums)


def _halved_values(values: Tensor, padded_n: int) -> Tensor:
    """A caller's values, laid out as `_sections` has a sample's own, with f = 1."""
    n, columns = values.shape
    chunks = pad(values.float(), (0, -columns % AXIS_CHUNK, 0, padded_n - n))
    chunks = chunks.view(padded_n, -1, 1, AXIS_CHUNK)
    high = chunks.half()
    halves = torch.cat([high, (chunks - high).half()], 2).flatten(1)
    return pad(halves, (0, AXIS_CHUNK), value=1)


@triton.jit
def _sections(packed, padded_n, padded_m, CHUNKS: tl.constexpr, K: tl.constexpr):
    """The queries' operand and the samples', both (rows, CHUNKS, K), then the samples' values.

    A sample's values are the two halves of f z for each chunk, then f sixteen times.
    """
    samples = packed + padded_m.to(tl.int64) * (CHUNKS * K)
    return packed, samples, samples + padded_n.to(tl.int64) * (CHUNKS * K)


@triton.jit
def _dither(rows):
    """A factor f in [1, 2) for each row, exact in float16 and scattered by Fibonacci hashing.

    Debiasing rounds each term to one float16. Copies of one sample would all round the same way,
    and their errors would add up. So sample j's term is divided by f_j before it is rounded, and
    its values are multiplied by f_j. Query i's terms are multiplied by f_i, which cancels in the
    mean and keeps its own term exact.
    """
    return 1 + (((rows * 2654435769) >> 22) & 1023).to(tl.float32) / 1024


@triton.jit
def _store_operand(row_starts, z, bias, K: tl.constexpr, QUERY: tl.constexpr):
    """Store one chunk of an operand with `bias` added to its exponents; return z as stored."""
    column = tl.arange(0, _CHUNK)[None, :]
    at = row_starts[:, None] + column
    hi, lo = halves_of(z)
    stored = hi.to(tl.float64)
    if K == 4 * _CHUNK:
        stored += lo.to(tl.float64)
        tl.store(at, hi + hi if QUERY else lo)
        tl.store(at + _CHUNK, lo + lo if QUERY else hi)
    tl.store(at + (K - 2 * _CHUNK), hi + hi if QUERY else hi)

    rest = bias - tl.sum(stored * stored, 1)
    norms = tl.zeros_like(hi) + (column < 6).to(tl.float16)
    for index in tl.static_range(3):
        piece = rest.to(tl.float32).to(tl.float16)
        norms = tl.where(column == (index if QUERY else index + 3), piece[:, None], norms)
        rest -= piece.to(tl.float64)
    tl.store(at + (K - _CHUNK), norms)
    return stored


@packing.packing_kernel
def _pack(
    data, queries, scale, radius, extents, packed, given_weights, log_weights,
    n, m, padded_n, padded_m,
    D: tl.constexpr, ROWS: tl.constexpr, ABOUT_QUERIES: tl.constexpr,
    CHUNKS: tl.constexpr, K: tl.constexpr, VALUES: tl.constexpr, ABOUT_OWN_TERM: tl.constexpr,
):  # fmt: skip
    """Both operands, any weights, and the values if the sweep will find the offset."""
    packed_queries, packed_samples, values = _sections(packed, padded_n, padded_m, CHUNKS, K)
    first_row = tl.program_id(0).to(tl.int64) * ROWS
    rows = first_row + tl.arange(0, ROWS)
    f = _dither(rows) if ABOUT_OWN_TERM else tl.full((ROWS,), 1, tl.float32)
    sample_bias = tl.where(rows < n, -tl.log2(f), -BEYOND_REACH)
    query_bias = tl.log2(f) + (HEADROOM if ABOUT_OWN_TERM else 0)
    if log_weights is not None:
        log_weight = tl.load(given_weights + rows, rows < n, other=-float("inf"))
        tl.store(log_weights + rows, log_weight, rows < padded_n)
    if VALUES:
        column = tl.arange(0, _CHUNK)[None, :]
        values += rows[:, None] * ((2 * CHUNKS + 1) * _CHUNK) + column
        tl.store(values + 2 * CHUNKS * _CHUNK, f[:, None], first_row < padded_n)

    sample_squares, query_squares = tl.zeros((ROWS,), tl.float64), tl.zeros((ROWS,), tl.float64)
    centre_square = tl.zeros((), tl.float64)
    for chunk in range(CHUNKS):
        axes = chunk * _CHUNK + tl.arange(0, _CHUNK)
        centre = centre_of(data, queries, n, m, axes, D, ABOUT_QUERIES)
        centre_square += squared_norm(centre, scale, axes, D)
        offsets = (rows * CHUNKS + chunk) * K
        if first_row < padded_n:
            x, inside = load_points(data, n, rows, axes, D)
            z, squares = standardise(x, inside, centre, scale, axes, D, _CLIP)
            z = _store_operand(
                packed_samples + offsets, z, tl.where(chunk == 0, sample_bias, 0), K, QUERY=False
            )
            if VALUES:
                hi, lo = halves_of(z * f[:, None])
                tl.store(values + 2 * chunk * _CHUNK, hi)
                tl.store(values + (2 * chunk + 1) * _CHUNK, lo)
            sample_squares += squares
        if first_row < padded_m:
            x, inside = load_points(queries, m, rows, axes, D)
            z, squares = standardise(x, inside, centre, scale, axes, D, _CLIP)
            _store_operand(
                packed_queries + offsets, z, tl.where(chunk == 0, query_bias, 0), K, QUERY=True
            )
            query_squares += squares
    report_extent(radius, extents, m, rows, sample_squares, query_squares, centre_square)


@triton.jit
def _operand(packed, chunk, ROWS: tl.constexpr, CHUNKS: tl.constexpr, K: tl.constexpr):
    return tl.load(
        packed + chunk * K + (tl.arange(0, ROWS)[:, None] * (CHUNKS * K) + tl.arange(0, K)[None, :])
    )


@triton.jit
def _coordinates(
    queries,
    first_axis,
    BM: tl.constexpr,
    CHUNKS: tl.constexpr,
    K: tl.constexpr,
    WIDTH: tl.constexpr,
):
    """A slice of the queries' z, read back from their operand, (BM, WIDTH / 8, 8)."""
    axes = first_axis + tl.arange(0, WIDTH // 8)[None, :, None] * 8 + tl.arange(0, 8)[None, None, :]
    at = queries + (tl.arange(0, BM)[:, None, None] * CHUNKS + axes // _CHUNK) * K + axes % _CHUNK
    doubled = tl.load(at, axes < CHUNKS * _CHUNK, other=0).to(tl.float32)
    if K == 4 * _CHUNK:
        doubled += tl.load(at + _CHUNK, axes < CHUNKS * _CHUNK, other=0).to(tl.float32)
    return doubled / 2


@triton.jit
def _times(p, right, SPLIT: tl.constexpr):
    """p @ right, with p rounded to float16 or, if SPLIT, in two halves."""
    hi = p.to(tl.float16)
    small = tl.dot((p - hi.to(tl.float32)).to(tl.float16), right) if SPLIT else None
    return tl.dot(hi, right, small)


@triton.jit
def _weighted_sums(
    p, values, first_axis, CHUNKS: tl.constexpr, WIDTH: tl.constexpr, SPLIT: tl.constexpr
):
    """The row sums of p, (BM, 8), and those of p z, (BM, WIDTH / 8, 8), from the same rounded p.

    A tensor-core product has at least 8 columns, so each sum of p comes back 8 times. In these
    shapes each thread then holds the one that goes with its own sums of p z.
    """
    BM: tl.constexpr = p.shape[0]
    starts = tl.arange(0, p.shape[1])[:, None] * ((2 * CHUNKS + 1) * _CHUNK)
    columns = 2 * first_axis + tl.arange(0, 2 * WIDTH)[None, :]
    if CHUNKS * _CHUNK % WIDTH == 0:
        halves = tl.load(values + (starts + columns))
    else:
        halves = tl.load(values + (starts + columns), columns < 2 * CHUNKS * _CHUNK, other=0)
    factors = tl.load(values + (starts + 2 * CHUNKS * _CHUNK + tl.arange(0, 8)[None, :]))

    mass, sums = _times(p, factors, SPLIT), _times(p, halves, SPLIT)
    sums = tl.sum(tl.reshape(sums, (BM, WIDTH // _CHUNK, 2, _CHUNK)), 2)  # hi + lo
    return mass, tl.reshape(sums, (BM, WIDTH // 8, 8))


@parts.sweep_kernel
def _sweep(
    partials, left_out, items, listed, packed, log_weights, given_values,
    m, padded_n, padded_m, first_tile, row_tiles, per_part,
    KERNEL: tl.constexpr, MOMENT: tl.constexpr, COLUMNS: tl.constexpr,
    BM: tl.constexpr, BN: tl.constexpr, CHUNKS: tl.constexpr, K: tl.constexpr, WIDTH: tl.constexpr,
    ABOUT_OWN_TERM: tl.constexpr,
):  # fmt: skip
    """Partial sums of p = w exp2(-u - peak), where -u is the product of the operands.

    Tensor cores truncate, so a sum that stayed in them would drift. Each chunk's product and each
    tile's weighted sums therefore start from zero, and are added up outside with rounding. Unless
    a query's own term is known to be its largest, `peak` follows the running maximum and p keeps
    both of its halves. One half is enough for a mean of the caller's values, whose contract is
    relative to their range.
    """
    WEIGHS: tl.constexpr = MOMENT == "offset" or MOMENT == "values"
    VALUE_CHUNKS: tl.constexpr = (COLUMNS + _CHUNK - 1) // _CHUNK
    first_row, start, stop, sums = assignment(
        partials, items, padded_n, first_tile, row_tiles, per_part, COLUMNS, BM, BN
    )
    queries, samples, values = _sections(packed, padded_n, padded_m, CHUNKS, K)
    queries += first_row * CHUNKS * K
    if CHUNKS == 1:
        operand = _operand(queries, 0, BM, CHUNKS, K)
    if WEIGHS:
        first_axis = tl.program_id(1) * WIDTH
        if MOMENT == "offset":
            origin = _coordinates(queries, first_axis, BM, CHUNKS, K, WIDTH)
        else:
            values = given_values
        masses, offset = tl.zeros((BM, 8), tl.float32), tl.zeros((BM, WIDTH // 8, 8), tl.float32)
    if ABOUT_OWN_TERM:  # the packing has put this into the exponents
        peak = -(tl.log2(_dither(first_row + tl.arange(0, BM))) + HEADROOM)
    else:
        peak = tl.full((BM,), -3e38, tl.float32)
    total, energy = tl.zeros((BM,), tl.float32), tl.zeros((BM,), tl.float32)
    own = left_out_by(left_out, m, first_row, BM)

    # Counted from 0, debiasing stays within the 128 registers at which two programs share an SM.
    for step in range(stop - start):
        tile = tile_at(listed, start + step, BM, BN)
        first = tile.to(tl.int64) * BN
        block = samples + first * (CHUNKS * K)
        if CHUNKS == 1:
            minus_u = tl.dot(operand, tl.trans(_operand(block, 0, BN, CHUNKS, K)))
        else:
            u = tl.zeros((BM, BN), tl.float32)
            for chunk in range(CHUNKS):  # Triton would fold a `+=` into the product's accumulator
                u -= tl.dot(
                    _operand(queries, chunk, BM, CHUNKS, K),
                    tl.trans(_operand(block, chunk, BN, CHUNKS, K)),
                )
            minus_u = -u

        exponent, shape = exponents_of(minus_u, own, tile, KERNEL, left_out is not None)
        if log_weights is not None:
            exponent += tl.load(log_weights + first + tl.arange(0, BN))[None, :]
        if not ABOUT_OWN_TERM:
            exponent, peak, rescale = rescaled(exponent, peak)
        p = tl.exp2(exponent) * shape

        if WEIGHS:
            block = values + first * ((2 * VALUE_CHUNKS + 1) * _CHUNK)
            mass, weighted = _weighted_sums(
                p, block, first_axis, VALUE_CHUNKS, WIDTH, MOMENT == "offset" and not ABOUT_OWN_TERM
            )
            if not ABOUT_OWN_TERM:
                masses *= rescale[:, None]
                offset *= rescale[:, None, None]
            masses -= mass  # negated, as u is above
            if (
                MOMENT == "offset"
            ):  # from the query, the sums stay small, and so does their rounding
                weighted -= tl.reshape(mass, (BM, 1, 8)) * origin
            offset += weighted
        else:
            total = total * rescale + tl.sum(p, 1)
            if MOMENT == "energy":
                energy = energy * rescale - tl.sum(p * minus_u, 1)

    if WEIGHS:
        total = -tl.max(masses, 1)
        axes = first_axis + tl.arange(0, WIDTH)[None, :]
        tl.store(sums[:, None] + (2 + axes) * BM, tl.reshape(offset, (BM, WIDTH)), axes < COLUMNS)
    if MOMENT == "energy":
        tl.store(sums + 2 * BM, energy)
    if tl.program_id(1) == 0:
        tl.store(sums, peak)
        tl.store(sums + BM, total)

"""Direct differences, in float32 or float64: for few dimensions, wide data, and the last resort."""

import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums.bounds import AXIS_GROUP, Arithmetic
from flashkernels._pairs.sums.certify import Limits
from flashkernels._pairs.sums.gpu import parts
from flashkernels._pairs.sums.gpu.packing import TILE, Form, sections
from flashkernels._pairs.sums.gpu.parts import (
    MOMENTS,
    PEAK,
    SEGMENT,
    TOTAL,
    about_peak,
    add_to_part,
    assignment,
    begin_segment,
    block_at,
    is_left_out,
)
from flashkernels._pairs.sums.gpu.terms import decay_and_shape, stretched_to_arc
from flashkernels._pairs.sums.problem import Problem, Tiles
from flashkernels._runtime.triton_internals import INTERPRETED

# Triton's interpreter takes as long for a small step as for a large one.
_STEP = 128 if INTERPRETED else 16
_MANY_AXES = 32  # beyond which a thread takes one query, and loads many axes ahead

_GROUP = tl.constexpr(AXIS_GROUP)


def kernel_for(
    problem: Problem, form: Form, limits: Limits | None, is_listed: bool, tiles: Tiles | None
) -> parts.Kernel:
    reduction, widths, is_raw = problem.reduction, problem.bandwidth, limits is None
    d = len(widths)
    own = {
        "UNROLL": d if d <= 4 else 2 if d <= _MANY_AXES else 4 if is_raw else 8,
        "RAW": is_raw, "LOW": form.has_low_parts and not is_raw, "ON_SPHERE": reduction.on_sphere,
        "ROUND": not is_raw and widths.count(widths[0]) == d,
    }  # fmt: skip
    scratch = problem.columns if reduction.moment in ("offset", "values") else 0
    tiles = tiles or Tiles(128, _STEP, 4 if d > _MANY_AXES else 2 if is_raw else 1, 1)
    return parts.Kernel.of(_sweep, problem, form, tiles, own, 1, scratch)


def laid_out(values: Tensor, arithmetic: Arithmetic) -> Tensor:
    """The samples' values as columns."""
    values = values if arithmetic == "float64" else values.float()
    return values.unflatten(0, (-1, TILE.value)).mT.contiguous()


@triton.jit
def _differences(samples, queries, axis, D: tl.constexpr, LOW: tl.constexpr):
    """sample - query along one axis, before the scale."""
    x, q = samples + axis * TILE, queries + axis * TILE
    difference = tl.load(x) - tl.load(q)
    if LOW:
        difference += tl.load(x + D * TILE) - tl.load(q + D * TILE)
    return difference


@parts.sweep_kernel
def _sweep(
    partials, packed_samples, packed_queries, scales, left_out, first_parts, words, ends, listed,
    values, m, sample_tiles, query_tiles, first_tile, row_tiles, parts, families, members,
    COLUMNS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
    KERNEL: tl.constexpr, MOMENT: tl.constexpr, D: tl.constexpr, RAW: tl.constexpr,
    LOW: tl.constexpr, ROUND: tl.constexpr, PEAK_IS_KNOWN: tl.constexpr, ON_SPHERE: tl.constexpr,
    UNROLL: tl.constexpr,
):  # fmt: skip
    """One part's sums, on tiles (samples, queries): a thread owns whole queries.

    Each difference is scaled after it is taken, so no extent costs it accuracy. If the kernel is
    ROUND, their sum is scaled instead. The squares are positive and added in groups, so u has a
    small relative error. A segment's sums of the offset or the values would not fit in registers,
    and stay in memory, after all the parts' own.
    """
    dtype: tl.constexpr = tl.float64 if RAW else tl.float32
    HEIGHT: tl.constexpr = 2 * D if LOW else D
    IN_MEMORY: tl.constexpr = MOMENT == "offset" or MOMENT == "values"
    tile, start, stop = assignment(
        first_parts, ends, sample_tiles, query_tiles, first_tile, row_tiles, parts, families,
        members, BM, BN,
    )  # fmt: skip
    if tile == row_tiles:
        return
    first_row, lanes = (first_tile + tile).to(tl.int64) * BM, tl.arange(0, BM)
    place, size = tl.program_id(0).to(tl.int64), (MOMENTS + COLUMNS) * BM
    sums = partials + place * size + lanes
    running = partials + tl.num_programs(0).to(tl.int64) * size + place * (COLUMNS * BM)
    running = running.to(tl.pointer_type(dtype)) + lanes
    all_samples = sections(packed_samples, sample_tiles)[2].to(tl.pointer_type(dtype))
    queries = sections(packed_queries, query_tiles)[2].to(tl.pointer_type(dtype))
    queries += first_row // TILE * (HEIGHT * TILE) + first_row % TILE + lanes[None, :]
    factors = scales if RAW else scales + 2 * D
    if left_out is not None:
        own = tl.load(left_out + first_row + lanes, first_row + lanes < m, -1)
    if ROUND:
        squared_factor = (tl.load(factors) * tl.load(factors)).to(dtype)
    # A finite start, so that a tile of zero weights gives exp2(-inf), not exp2(-inf + inf).
    peak = tl.full((BM,), 0 if PEAK_IS_KNOWN else -1.7e308 if RAW else -3e38, dtype)

    for first in range(start, tl.maximum(stop, start + 1), SEGMENT):
        steps = begin_segment(listed, words, ends, families, tile, first, stop, BM, BN)
        last_peak, total, energy = peak, tl.zeros((BM,), dtype), tl.zeros((BM,), dtype)
        if IN_MEMORY:
            for column in range(COLUMNS):
                tl.store(running + column * BM, total)
        for step in range(steps):
            block = block_at(listed, first, step, BN)
            own_tile, within = block // (TILE // BN), block % (TILE // BN) * BN
            within += tl.arange(0, BN)[:, None]
            samples = all_samples + own_tile.to(tl.int64) * ((HEIGHT + 1) * TILE) + within
            if IN_MEMORY:
                tl.debug_barrier()  # the last step's stores come before this one's loads
            u = tl.zeros((BN, BM), dtype)
            for first_axis in range(0, D, _GROUP):
                group = tl.zeros((BN, BM), dtype)
                for axis in tl.range(
                    first_axis, min(first_axis + _GROUP, D), loop_unroll_factor=UNROLL
                ):
                    difference = _differences(samples, queries, axis, D, LOW)
                    if not ROUND:
                        difference *= tl.load(factors + axis).to(dtype)
                    group += difference * difference
                u = u + group if D > _GROUP else group
            if ROUND:
                u *= squared_factor
            if ON_SPHERE:
                u = stretched_to_arc(u, tl.load(scales))
            if left_out is not None:
                u = tl.where(is_left_out(own, block, 0, BN), float("inf"), u)
            decay, shape = decay_and_shape(u, KERNEL, 0)
            exponent = tl.load(samples + HEIGHT * TILE) - decay
            p, peak, factor = about_peak(exponent, peak, 0, 0, PEAK_IS_KNOWN)
            p *= shape
            total = total * factor + tl.sum(p, 0)

            if MOMENT == "energy":  # 0 * inf is NaN
                energy = energy * factor + tl.sum(tl.where(p > 0, p * u, 0), 0)
            if IN_MEMORY:
                for column in tl.range(
                    COLUMNS, loop_unroll_factor=UNROLL if MOMENT == "offset" else 1
                ):
                    if MOMENT == "offset":
                        term = tl.sum(p * _differences(samples, queries, column, D, LOW), 0)
                    else:
                        given = values + (own_tile.to(tl.int64) * COLUMNS + column) * TILE
                        term = tl.sum(p * tl.load(given + within), 0)
                    at = running + column * BM
                    tl.store(at, tl.load(at) * factor + term)

        factor, is_first = tl.exp2(last_peak - peak), first == start
        add_to_part(sums + TOTAL * BM, total, factor, is_first, True)
        if MOMENT == "energy":
            add_to_part(sums + MOMENTS * BM, energy, factor, is_first, True)
        if IN_MEMORY:
            tl.debug_barrier()
            for column in range(COLUMNS):
                found = tl.load(running + column * BM).to(tl.float64)
                if MOMENT == "offset":
                    found *= tl.load(factors + column)
                add_to_part(sums + (MOMENTS + column) * BM, found, factor, is_first, True)
    tl.store(sums + PEAK * BM, peak)

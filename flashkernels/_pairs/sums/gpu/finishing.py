"""The last kernel of a sweep: it merges the parts, certifies each query, and finishes its value.

The merge is in float64 and in a fixed order, so results are the same from run to run.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums import certify, shapes
from flashkernels._pairs.sums.certify import Limits
from flashkernels._pairs.sums.gpu.packing import MOST_PROGRAMS, TILE, Form, Packed, sections
from flashkernels._pairs.sums.gpu.parts import MOMENTS, PEAK, SPREAD, TOTAL, Batch, Kernel
from flashkernels._pairs.sums.problem import MovedSample, Problem, per_axis
from flashkernels._runtime.launch import in_triton, kernel, next_power_of_2
from flashkernels._runtime.triton_internals import INTERPRETED

_LN2, _SCALE = tl.constexpr(shapes.LN2), tl.constexpr(shapes.SCALE)
_FIELDS = tl.constexpr(len(Limits._fields))

_is_kept = in_triton(certify.is_kept, xp=tl)

# The fields `log_sum`, `value` and `radius` of `Sums`.
Results = tuple[Tensor, Tensor, Tensor | None]


class Finisher(NamedTuple):
    """All of `merge` that needs no points."""

    launch: Callable[..., None]
    programs: int  # for each tile of queries
    limits: Tensor | None


def finisher_for(
    problem: Problem, form: Form, sweep: Kernel, limits: Limits | None, is_listed: bool
) -> Finisher:
    columns, device = problem.columns, problem.data.device
    # A program's queries, and the parts that it adds side by side. On the tree, most have one part.
    has_few = is_listed or sweep.programs < 8 * sweep.height
    rows, lanes = (128 if columns <= 1 else 32, 2) if has_few else (16, 16 if columns <= 1 else 8)
    width = min(next_power_of_2(max(columns, 1)), 16)
    if INTERPRETED:  # which takes as long for a small program as for a large one
        rows, lanes, width = 128, 2, next_power_of_2(max(columns, 1))
    rows = min(rows, sweep.tiles.queries)
    launch = _finish.fixing(
        m=problem.queries.shape[0] // problem.members, members=problem.members,
        sample_tiles=form.sample_tiles, query_tiles=form.query_tiles, D=len(problem.bandwidth),
        UNIT=problem.mean_unit, RULE=limits and certify.rule_for(problem), COLUMNS=columns,
        WIDTH=width, BM=sweep.tiles.queries, ROWS=rows, LANES=lanes,
        HAS_SPREAD=sweep.measures_spread, HAS_ONE_CENTRE=form.arithmetic != "local products",
    )  # fmt: skip
    return Finisher(
        launch, sweep.tiles.queries // rows, limits and per_axis(limits, device, 1.0, 1)
    )


def new_results(problem: Problem) -> Results:
    queries, columns, m = problem.queries, problem.columns, problem.queries.shape[0]
    is_second = problem.purpose.use == "second moment"
    return (
        queries.new_empty(m, dtype=torch.float64),
        queries.new_empty((m, columns) if columns else m, dtype=problem.finish.dtype),
        queries.new_empty(m, dtype=torch.float32) if is_second else None,
    )


def merge(
    problem: Problem, finisher: Finisher, batch: Batch, packed: Packed, partials: Tensor,
    results: Results, report: Tensor,
) -> None:  # fmt: skip
    """The `report` gets a 1 if any query is left, and then the extent."""
    finisher.launch(
        (batch.row_tiles * finisher.programs, 1),
        partials=partials, first_parts=batch.first_parts, packed_samples=packed.samples,
        packed_queries=packed.queries, scales=packed.scales, order=packed.query_order,
        origin=problem.queries if isinstance(problem.finish, MovedSample) else None,
        log_sum=results[0], value=results[1], radius=results[2], report=report,
        first_tile=batch.first_tile, parts=batch.programs // batch.row_tiles,
        limits=finisher.limits,
    )  # fmt: skip


@triton.jit
def _largest(measured, tiles):
    """Of what the packing programs of one side have measured."""
    programs = tl.arange(0, MOST_PROGRAMS)
    return tl.max(tl.load(measured + programs, programs < tiles, 0.0))


@triton.jit
def _merged(
    sums, parts, top, rows, mask, SIZE: tl.constexpr, BM: tl.constexpr, LANES: tl.constexpr
):
    """These rows of the parts' sums, about the peak `top`: (queries, rows)."""
    found = tl.zeros((LANES, top.shape[0], rows.shape[0]), tl.float64)
    for first in range(0, parts, LANES):
        part = first + tl.arange(0, LANES)[:, None, None]
        at = sums[None, :, None] + part.to(tl.int64) * SIZE
        share = tl.exp2(tl.load(at + PEAK * BM, part < parts, -float("inf")) - top[None, :, None])
        found += share * tl.load(
            at + rows[None, None, :] * BM, (part < parts) & mask[None, None, :], 0.0
        )
    return tl.sum(found, 0)


@kernel(sizes="m members sample_tiles query_tiles first_tile parts", unaligned="origin")
def _finish(
    partials, first_parts, packed_samples, packed_queries, order, limits, scales, origin,
    log_sum, value, radius, report, m, members, sample_tiles, query_tiles, first_tile, parts,
    D: tl.constexpr, UNIT: tl.constexpr,
    RULE: tl.constexpr, COLUMNS: tl.constexpr, WIDTH: tl.constexpr, BM: tl.constexpr,
    ROWS: tl.constexpr, LANES: tl.constexpr, HAS_SPREAD: tl.constexpr, HAS_ONE_CENTRE: tl.constexpr,
):  # fmt: skip
    """log_sum = log(total 2^peak), or NaN for a query that is left, and `Problem.finished`."""
    SIZE: tl.constexpr = (MOMENTS + COLUMNS) * BM
    local, tile = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(0) * ROWS // BM
    places, padded = first_tile.to(tl.int64) * BM + local, query_tiles // members * TILE
    rows, is_real = places // padded * m + places % padded, places % padded < m
    is_real &= places < query_tiles.to(tl.int64) * TILE
    if order is not None:
        rows = tl.load(order + rows, is_real, 0)
    first = tile * parts
    if first_parts is not None:
        first = tl.load(first_parts + tile)
        parts = tl.load(first_parts + tile + 1) - first
    sums = partials + first.to(tl.int64) * SIZE + local % BM

    tops = tl.full((LANES, ROWS), -float("inf"), tl.float64)
    for start in range(0, parts, LANES):
        part = start + tl.arange(0, LANES)[:, None]
        peaks = tl.load(
            sums[None, :] + part.to(tl.int64) * SIZE + PEAK * BM, part < parts, -float("inf")
        )
        tops = tl.maximum(tops, peaks)
    top, both = tl.max(tops, 0), tl.arange(0, 2) + TOTAL
    total, spread = tl.split(
        _merged(sums, parts, top, both, (both < SPREAD) | HAS_SPREAD, SIZE, BM, LANES)
    )
    merged, squares = tl.log(total) + top * _LN2, tl.zeros((ROWS,), tl.float64)
    if COLUMNS == 0:
        tl.store(value + rows, merged - tl.load(scales + 3 * D), is_real)
    for start in range(0, COLUMNS, WIDTH):
        columns = start + tl.arange(0, WIDTH)
        mean = _merged(sums, parts, top, columns + MOMENTS, columns < COLUMNS, SIZE, BM, LANES)
        mean /= total[:, None]
        squares += tl.sum(mean * mean, 1)
        mean *= tl.load(scales + 3 * D + columns, columns < COLUMNS)[None, :] * UNIT
        cells, inside = (
            rows[:, None] * COLUMNS + columns[None, :],
            is_real[:, None] & (columns < COLUMNS)[None, :],
        )
        if origin is not None:
            mean += tl.load(origin + cells, inside)
        tl.store(value + cells, mean, inside)

    own_radius = tl.load(sections(packed_queries, query_tiles)[1] + places, is_real, 0.0)
    if radius is not None:
        tl.store(radius + rows, own_radius, is_real)
    if limits is not None:
        farthest = tl.full((), float("inf"), tl.float32)
        if HAS_ONE_CENTRE:
            farthest = tl.maximum(
                _largest(packed_samples, sample_tiles), _largest(packed_queries, query_tiles)
            )
        spread = tl.sqrt(spread / total) / _SCALE if HAS_SPREAD else float("inf") + 0 * squares
        numbers = (tl.load(limits),)
        for field in tl.static_range(1, _FIELDS):
            numbers += (tl.load(limits + field),)  # type: ignore[assignment]
        is_kept = _is_kept(
            Limits(*numbers), own_radius.to(tl.float64), merged,  # type: ignore[call-arg]
            tl.sqrt(squares) / _SCALE, farthest.to(tl.float64), spread, RULE,
        )  # fmt: skip
        merged = tl.where(is_kept, merged, float("nan"))
        tl.store(report, 1.0, tl.max((is_real & ~is_kept).to(tl.int32)) > 0)
    tl.store(log_sum + rows, merged, is_real)
    if tl.program_id(0) == 0:
        of_samples = _largest(packed_samples + MOST_PROGRAMS, sample_tiles)
        tl.store(
            report + 1,
            tl.maximum(of_samples, _largest(packed_queries + MOST_PROGRAMS, query_tiles)),
        )

"""How a sweep is shared among programs, and the running sums that each keeps.

A program sums one tile of queries over one *part*, which is a range of all the samples or of that
tile's near ones. A *step* is the samples that it takes at a time, and a *segment* is SEGMENT steps.
Sums are in float32 within a segment, which bounds their rounding, and in float64 beyond.

For each query a part leaves a `peak`, the `total` of p = w exp2(-u - peak), and the sums of p times
the samples' squared norms and times each column of the moment: (parts, 3 + columns, queries).
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums.gpu.packing import TILE, Packed
from flashkernels._pairs.sums.problem import Problem, Tiles, Visits
from flashkernels._pairs.tree import gpu as tree
from flashkernels._pairs.tree.gpu import near_tiles_at
from flashkernels._runtime.launch import Launcher, cdiv, kernel

SEGMENT = tl.constexpr(256)
PEAK, TOTAL, SPREAD, MOMENTS = map(tl.constexpr, range(4))  # the rows of a part's sums
# Tiles of queries go in batches whose parts' sums, and whose near tiles, fit in this.
BATCH_BYTES = 256 << 20

_WARPS_PER_SM = 128  # in all of a sweep's programs: several times what runs at once, for balance
_MOST_PARTS, _FEWEST_STEPS = 256, 4  # past these, merging costs more than it saves
_WATCHED_PAIRS = 1 << 36  # in a batch, if there is a progress bar to move
_SHARED_OUT = tl.constexpr(1024)  # tiles of queries at a time

# Every sweep kernel has the arguments that `launch` gives it, and some of its own.
sweep_kernel = kernel(
    sizes="m sample_tiles query_tiles first_tile row_tiles parts families members"
)


class Kernel(NamedTuple):
    """A sweep kernel with its own arguments."""

    launcher: Launcher
    tiles: Tiles
    columns: int
    slices: int  # the programs that share a part's columns
    scratch: int  # the float64s that a program needs besides its sums, for each query
    measures_spread: bool
    arguments: dict[str, Any]


class Batch(NamedTuple):
    """Consecutive tiles of queries, in the kernel's own size."""

    first_tile: int
    row_tiles: int
    programs: int
    samples: int  # that each query has, over all pairs
    rows: int
    near: tree.Near | None = None
    first_parts: Tensor | None = None  # on the tree, for each tile of queries and then the end

    def pairs(self) -> int:
        if self.near is None:
            return self.rows * self.samples
        return int(self.near.ends[:, -1].sum()) * tree.TILE**2


def batches(
    problem: Problem, sweep: Kernel, visits: Visits | None, is_watched: bool
) -> Iterator[Batch] | tuple[Batch, ...]:
    members, tiles, device = problem.members, sweep.tiles, problem.data.device
    n, m = problem.data.shape[0] // members, problem.queries.shape[0] // members
    height = cdiv(members * (m + -m % tree.TILE), tiles.queries)
    part_bytes = 8 * (MOMENTS.value + sweep.columns + sweep.scratch) * tiles.queries
    programs = max(_processors(device) * _WARPS_PER_SM // (tiles.warps * sweep.slices), 1)
    if visits is None:
        return _over_all(n, height, tiles, part_bytes, programs, is_watched, BATCH_BYTES)
    return _over_near(
        visits, height, tiles, part_bytes + 4 * SEGMENT.value * sweep.slices, programs
    )


@cache
def _processors(device: torch.device) -> int:
    on_gpu = device.type == "cuda"  # or else in Triton's interpreter
    return torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 0


@lru_cache(maxsize=64)
def _over_all(
    n: int, height: int, tiles: Tiles, part_bytes: int, programs: int, is_watched: bool, limit: int
) -> tuple[Batch, ...]:
    steps = cdiv(n, tiles.samples)
    parts = max(min(cdiv(programs, height), _MOST_PARTS, steps // _FEWEST_STEPS), 1)
    parts = cdiv(n, tiles.chunk) if tiles.chunk else parts
    most = limit // (parts * part_bytes)
    most = min(most, _WATCHED_PAIRS // (n * tiles.queries)) if is_watched else most
    size = cdiv(height, cdiv(height, max(most, 1)))
    counts = ((first, min(size, height - first)) for first in range(0, height, size))
    return tuple(
        Batch(first, rows, rows * parts, n, rows * tiles.queries) for first, rows in counts
    )


def _over_near(
    visits: Visits, height: int, tiles: Tiles, part_bytes: int, programs: int
) -> Iterator[Batch]:
    """Each tile of queries has a part, and the spare programs go to those with the most to do."""
    assert tiles.queries == tree.TILE
    samples, queries, floors, reach, _ = visits
    size = BATCH_BYTES // (part_bytes + 8 * len(samples.tiles)) + 1
    for first in range(0, height, size):
        rows = min(size, height - first)
        near = tree.near(samples, queries, floors, reach, first, rows)
        spare = max(min(programs, rows * _MOST_PARTS, BATCH_BYTES // part_bytes), 2)
        first_parts = near.ends.new_empty(rows + 1)
        _share_out.launch(
            (1, 1),
            ends=near.ends, first_parts=first_parts,
            rows=rows, families=near.ends.shape[1], spare=spare,
        )  # fmt: skip
        yield Batch(first, rows, rows + spare, 0, 0, near, first_parts)


def launch(sweep: Kernel, batch: Batch, packed: Packed, m: int, members: int) -> Tensor:
    """Returns the parts' sums."""
    tiles, near, programs = sweep.tiles, batch.near, batch.programs
    size = programs * (MOMENTS.value + sweep.columns + sweep.scratch) * tiles.queries
    partials = packed.scales.new_empty(size)
    words = ends = listed = None
    if near is not None:
        (words, ends), listed = near, near.ends.new_empty(programs * sweep.slices * SEGMENT.value)
    sweep.launcher.launch(
        (programs, sweep.slices),
        partials=partials, packed_samples=packed.samples, packed_queries=packed.queries,
        scales=packed.scales, left_out=packed.left_out,
        first_parts=batch.first_parts, words=words, ends=ends, listed=listed,
        m=m, sample_tiles=packed.sample_tiles, query_tiles=packed.query_tiles,
        first_tile=batch.first_tile, row_tiles=batch.row_tiles, parts=programs // batch.row_tiles,
        families=0 if ends is None else ends.shape[1], members=members,
        COLUMNS=sweep.columns, BM=tiles.queries, BN=tiles.samples,
        num_warps=tiles.warps, num_stages=tiles.stages, **sweep.arguments,
    )  # fmt: skip
    return partials


@kernel(sizes="rows families spare")
def _share_out(ends, first_parts, rows, families, spare):
    """Cut the tiles' lists into parts of about one length, so that no program keeps others waiting."""
    lanes, total = tl.arange(0, _SHARED_OUT), tl.zeros((), tl.int64)
    counts = ends + (lanes + 1).to(tl.int64) * families - 1
    for first in range(0, rows, _SHARED_OUT):
        own = tl.load(counts + tl.cast(first, tl.int64) * families, first + lanes < rows, 0)
        total += tl.sum(own.to(tl.int64))
    length, found = tl.maximum(tl.cdiv(total, spare), 2).to(tl.int32), tl.zeros((), tl.int32)
    for first in range(0, rows, _SHARED_OUT):
        own = tl.load(counts + tl.cast(first, tl.int64) * families, first + lanes < rows, 0)
        own = tl.where(first + lanes < rows, tl.maximum(tl.cdiv(own, length), 1), 0)
        tl.store(first_parts + first + lanes, found + tl.cumsum(own, 0) - own, first + lanes < rows)
        found += tl.sum(own)
    tl.store(first_parts + rows, found)


@triton.jit
def assignment(
    first_parts, ends, sample_tiles, query_tiles, first_tile, row_tiles, parts, families, members,
    BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """This program's tile of queries within its batch, and its range of steps.

    A spare program that no tile needs gets the tile `row_tiles`. Over all pairs, a tile's parts are
    neighbours, so that the programs which run at once find their points in the L2 cache.
    """
    place = tl.program_id(0)
    if first_parts is None:
        tile, part, steps = place // parts, place % parts, sample_tiles // members * (TILE // BN)
        member = (first_tile + tile).to(tl.int64) * BM // TILE // (query_tiles // members)
        before, grain = member * steps, 1
    else:
        tile, rest = tl.zeros((), tl.int32), row_tiles + 1
        while rest > 1:  # a binary search for the last tile whose parts start at or before this one
            half = rest // 2
            tile = tl.where(tl.load(first_parts + tile + half) <= place, tile + half, tile)
            rest -= half
        own, first = tl.minimum(tile, row_tiles - 1), tl.load(first_parts + tile)
        part, parts = place - first, tl.load(first_parts + own + 1) - tl.load(first_parts + own)
        steps, before, grain = tl.load(ends + (own + 1).to(tl.int64) * families - 1), 0, TILE // BN
    start = before + steps.to(tl.int64) * part // parts * grain
    stop = before + steps.to(tl.int64) * (part + 1) // parts * grain
    return tile, start.to(tl.int32), stop.to(tl.int32)


@triton.jit
def begin_segment(listed, words, ends, families, tile, first, stop, BN: tl.constexpr):
    """Returns the count of its steps. On the tree it lists their tiles, so loads can be pipelined."""
    tl.debug_barrier()  # the last segment is done with the list, and its sums are stored
    if listed is not None:
        EACH: tl.constexpr = TILE // BN
        row, lanes = tile.to(tl.int64) * families, tl.arange(0, SEGMENT // EACH)
        if first < stop:
            places = tl.minimum(lanes + first // EACH, stop // EACH - 1)
            tl.store(
                _own_list(listed) + lanes, near_tiles_at(words + row, ends + row, families, places)
            )
        tl.debug_barrier()
    return tl.minimum(stop - first, SEGMENT)


@triton.jit
def _own_list(listed):
    return (
        listed + (tl.program_id(0).to(tl.int64) * tl.num_programs(1) + tl.program_id(1)) * SEGMENT
    )


@triton.jit
def block_at(listed, first, step, BN: tl.constexpr):
    """The BN samples of a segment's step, as their number among all such blocks."""
    EACH: tl.constexpr = TILE // BN
    block = tl.cast(step, tl.int32)
    if listed is None:
        block += first
    else:
        block = tl.load(_own_list(listed) + block // EACH) * EACH + block % EACH
    return block


@triton.jit
def about_peak(exponent, peak, AXIS: tl.constexpr, HEADROOM: tl.constexpr, IS_KNOWN: tl.constexpr):
    """The terms p, the new peak, and the factor that brings the earlier sums to it.

    Samples lie along AXIS. The peak follows the running maximum, less the HEADROOM, unless it
    IS_KNOWN beforehand.
    """
    top, factor = peak, tl.full(peak.shape, 1, peak.dtype)
    if not IS_KNOWN:
        top = tl.maximum(peak, tl.max(exponent, AXIS) - HEADROOM)
        factor = tl.exp2(peak - top)
    return tl.exp2(exponent - tl.expand_dims(top, AXIS)), top, factor


@triton.jit
def add_to_part(at, sums, factor, is_first, mask):
    """Add a segment's sums to those of the earlier ones, which `factor` brings to its peak."""
    earlier = tl.load(at, mask & ~is_first, 0.0)
    tl.store(at, earlier * factor.to(tl.float64) + sums.to(tl.float64), mask)


@triton.jit
def is_left_out(own, block, AXIS: tl.constexpr, BN: tl.constexpr):
    """For each pair, with samples along AXIS. Pairs compare 32 bits, not 64."""
    place = tl.where(own // BN == block, own % BN, -1).to(tl.int32)
    return tl.expand_dims(tl.arange(0, BN), 1 - AXIS) == tl.expand_dims(place, AXIS)

"""How a sweep is shared among programs, and the running sums that each keeps.

A program sums one tile of queries over one *part*, which is a range of all the samples or of that
tile's near ones. A *step* is the samples that it takes at a time, and a *segment* is SEGMENT steps.
Sums are in float32 within a segment, which bounds their rounding, and in float64 beyond.

For each query a part leaves a `peak`, the `total` of p = w exp2(-u - peak), and the sums of p times
the samples' squared norms and times each column of the moment: (parts, 3 + columns, queries).
"""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums.gpu.packing import TILE, Form, Packed
from flashkernels._pairs.sums.problem import Problem, Tiles, Visits
from flashkernels._pairs.tree import gpu as tree
from flashkernels._pairs.tree.gpu import near_tiles_at
from flashkernels._runtime.launch import Launcher, cdiv, kernel

SEGMENT = tl.constexpr(256)
PEAK, TOTAL, SPREAD, MOMENTS = map(tl.constexpr, range(4))  # the rows of a part's sums
# Tiles of queries go in batches whose parts' sums, and whose near tiles, fit in this.
BATCH_BYTES = 256 << 20

_WARPS_PER_SM = 96  # in all of a sweep's programs: several times what runs at once, for balance
# Past these, merging costs more than it saves. Both are for 16 axes, and scale with d.
_MOST_PARTS, _FEWEST_STEPS = 1024, 4
_WATCHED_PAIRS = 1 << 36  # in a batch, if there is a progress bar to move
_SHARED_OUT = tl.constexpr(1024)  # tiles of queries at a time

# Every sweep kernel has the arguments that `launch` gives it, and some of its own.
sweep_kernel = kernel(
    sizes="m sample_tiles query_tiles first_tile row_tiles parts families members"
)


class Kernel(NamedTuple):
    """A sweep kernel with all of its arguments that need no points."""

    launch: Callable[..., None]
    tiles: Tiles
    n: int  # of each member
    height: int  # the tiles of queries
    part_size: int  # in float64s
    slices: int  # the programs that share a part's columns
    programs: int  # that fill the device
    most_parts: int
    measures_spread: bool

    @staticmethod
    def of(
        launcher: Launcher, problem: Problem, form: Form, tiles: Tiles, own: dict[str, Any],
        slices: int = 1, scratch: int = 0,
    ) -> "Kernel":  # fmt: skip
        """`scratch` is the float64s that a program needs for each query, besides its sums."""
        (n, d), members, columns = problem.data.shape, problem.members, problem.columns
        arguments = own | {
            "m": problem.queries.shape[0], "members": members,
            "sample_tiles": form.sample_tiles, "query_tiles": form.query_tiles,
            "COLUMNS": columns, "BM": tiles.queries, "BN": tiles.samples, "D": d,
            "KERNEL": problem.reduction.kernel, "MOMENT": problem.reduction.moment,
            "PEAK_IS_KNOWN": problem.peaks_at_own_term,
            "num_warps": tiles.warps, "num_stages": tiles.stages,
        }  # fmt: skip
        programs = _processors(problem.data.device) * _WARPS_PER_SM // (tiles.warps * slices)
        fewest_samples = cdiv(_FEWEST_STEPS, cdiv(d, 16)) * tiles.samples
        most_parts = min(n // members // fewest_samples, _MOST_PARTS * cdiv(d, 16))
        return Kernel(
            launcher.fixing(**arguments), tiles, n // members,
            cdiv(form.query_tiles * tree.TILE, tiles.queries),
            (MOMENTS.value + columns + scratch) * tiles.queries, slices, max(programs, 1),
            max(most_parts, 1),
            own.get("MEASURES_SPREAD", False),
        )  # fmt: skip


class Batch(NamedTuple):
    """Consecutive tiles of queries, in the kernel's own size."""

    first_tile: int
    row_tiles: int
    programs: int
    all_pairs: int  # unless it is on the tree
    near: tree.Near | None = None
    first_parts: Tensor | None = None  # on the tree, for each tile of queries and then the end

    def pairs(self) -> int:
        if self.near is None:
            return self.all_pairs
        return int(self.near.ends[:, -1].sum()) * tree.TILE**2


def batches(sweep: Kernel, visits: Visits | None, is_watched: bool) -> Iterable[Batch]:
    if visits is not None:
        return _over_near(sweep, visits)
    _, tiles, n, height, size, _, programs, most_parts, *_ = sweep
    return _over_all(n, height, tiles, size, programs, most_parts, is_watched, BATCH_BYTES)


@cache
def _processors(device: torch.device) -> int:
    on_gpu = device.type == "cuda"  # or else in Triton's interpreter
    return torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 0


@lru_cache(maxsize=64)
def _over_all(
    n: int, height: int, tiles: Tiles, part_size: int, programs: int, most_parts: int,
    is_watched: bool, limit: int,
) -> tuple[Batch, ...]:  # fmt: skip
    parts = cdiv(n, tiles.chunk) if tiles.chunk else min(max(programs // height, 1), most_parts)
    most = limit // (parts * 8 * part_size)
    most = min(most, _WATCHED_PAIRS // (n * tiles.queries)) if is_watched else most
    size = cdiv(height, cdiv(height, max(most, 1)))
    counts = ((first, min(size, height - first)) for first in range(0, height, size))
    return tuple(
        Batch(first, rows, rows * parts, rows * tiles.queries * n) for first, rows in counts
    )


def _over_near(sweep: Kernel, visits: Visits) -> Iterator[Batch]:
    """Each tile of queries has a part, and the spare programs go to those with the most to do."""
    samples, queries, floors, reach, _ = visits
    each = tree.TILE // sweep.tiles.queries  # the kernel's tiles in one of the tree's
    part_bytes = 8 * sweep.part_size + 4 * SEGMENT.value * sweep.slices
    size = BATCH_BYTES // (each * part_bytes + 8 * len(samples.tiles)) + 1
    for first in range(0, sweep.height // each, size):
        near = tree.near(
            samples, queries, floors, reach, first, min(size, sweep.height // each - first)
        )
        rows = each * len(near.ends)
        spare = max(min(2 * sweep.programs, rows * sweep.most_parts, BATCH_BYTES // part_bytes), 2)
        first_parts = near.ends.new_empty(rows + 1)
        _share_out.launch(
            (1, 1),
            ends=near.ends, first_parts=first_parts,
            rows=rows, families=near.ends.shape[1], spare=spare, each=each,
        )  # fmt: skip
        yield Batch(first * each, rows, rows + spare, 0, near, first_parts)


def launch(sweep: Kernel, batch: Batch, packed: Packed, values: Tensor | None) -> Tensor:
    """Returns the parts' sums."""
    first_tile, row_tiles, programs, _, near, first_parts = batch
    partials = packed.samples.new_empty(programs * sweep.part_size, dtype=torch.float64)
    words = ends = listed = None
    if near is not None:
        (words, ends), listed = near, near.ends.new_empty(programs * sweep.slices * SEGMENT.value)
    sweep.launch(
        (programs, sweep.slices),
        partials=partials, packed_samples=packed.samples, packed_queries=packed.queries,
        scales=packed.scales, left_out=packed.left_out, first_parts=first_parts, words=words,
        ends=ends, listed=listed, values=values, first_tile=first_tile, row_tiles=row_tiles,
        parts=programs // row_tiles, families=0 if ends is None else ends.shape[1],
    )  # fmt: skip
    return partials


@kernel(sizes="rows families spare each")
def _share_out(ends, first_parts, rows, families, spare, each):
    """Cut the lists into parts of about one length, so that no program keeps the others waiting."""
    lanes, total = tl.arange(0, _SHARED_OUT), tl.zeros((), tl.int64)
    for first in range(0, rows, _SHARED_OUT):
        total += tl.sum(
            _listed(ends, families, (lanes + first) // each, lanes + first < rows).to(tl.int64)
        )
    length, found = tl.maximum(tl.cdiv(total, spare), 1).to(tl.int32), tl.zeros((), tl.int32)
    for first in range(0, rows, _SHARED_OUT):
        own = _listed(ends, families, (lanes + first) // each, lanes + first < rows)
        own = tl.where(first + lanes < rows, tl.maximum(tl.cdiv(own, length), 1), 0)
        tl.store(first_parts + first + lanes, found + tl.cumsum(own, 0) - own, first + lanes < rows)
        found += tl.sum(own)
    tl.store(first_parts + rows, found)


@triton.jit
def _listed(ends, families, tile, mask):
    """The count of the near tiles of one of the tree's tiles of queries."""
    return tl.load(ends + (tile + 1).to(tl.int64) * families - 1, mask, 0)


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
        steps, before, grain = _listed(ends, families, own // (TILE // BM), True), 0, TILE // BN
    start = before + steps.to(tl.int64) * part // parts * grain
    stop = before + steps.to(tl.int64) * (part + 1) // parts * grain
    return tile, start.to(tl.int32), stop.to(tl.int32)


@triton.jit
def begin_segment(
    listed, words, ends, families, tile, first, stop, BM: tl.constexpr, BN: tl.constexpr
):
    """Returns its count of steps. On the tree it lists their tiles, so that loads can overlap."""
    tl.debug_barrier()  # the last segment is done with the list, and its sums are stored
    if listed is not None:
        EACH: tl.constexpr = TILE // BN
        row, lanes = tile.to(tl.int64) // (TILE // BM) * families, tl.arange(0, SEGMENT // EACH)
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

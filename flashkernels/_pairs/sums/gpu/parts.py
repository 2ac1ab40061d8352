"""How a sweep is cut into parts of the samples, and how their sums are merged.

A program sums one tile of queries over one part, which is a range of all the samples or of that
tile's list. It leaves, for each query, a `peak`, the `total` of p = w exp2(-u - peak), and the sum
of p times each column of the moment. Partial sums are (programs, 2 + COLUMNS, BM). The merge is
in float64 and in a fixed order, so results are the same from run to run.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums import progress, shapes
from flashkernels._pairs.sums.problem import LogDensity, MovedSample, Problem, Tiles, per_axis
from flashkernels._pairs.sums.visits import Listing
from flashkernels._runtime.launch import Launcher, cdiv, kernel

# No float32 sum runs over more tiles than this, which bounds its rounding.
MOST_TILES = 512
# With few queries, more parts fill the chip. Past these limits merging costs more than it saves.
# A part's work grows with the axes, so the most parts are for each 16 of those.
PROGRAMS_PER_SM, MOST_PARTS, FEWEST_TILES = 8, 64, 2
# Queries go in batches whose partial sums fit in this.
PARTIAL_BYTES = 256 << 20

_WATCHED_PAIRS = 1 << 36  # in a batch, if there is a progress bar to move
_MERGE_ROWS = 32
_LN2 = tl.constexpr(shapes.LN2)

# Every sweep kernel has the arguments that `sweep` gives it, and some of its own.
sweep_kernel = kernel(sizes="m padded_n padded_m first_tile row_tiles per_part")


class _Batch(NamedTuple):
    """Consecutive tiles of queries. Over all pairs, each has as many parts as the others."""

    first_tile: int
    row_tiles: int
    parts: int  # of all of them
    per_part: int  # the most tiles of samples
    pairs: int
    listed: Tensor | None = None
    items: Tensor | None = None  # for each part: its tile of queries, and its range of steps
    first_parts: Tensor | None = None  # for each tile of queries, and then the end


def sweep(
    sweeper: Launcher,
    problem: Problem,
    visits: Listing | None,
    tiles: Tiles,
    padded: tuple[int, int],
    dtype: torch.dtype,
    slices: int = 1,
    **arguments: Any,
) -> tuple[Tensor, Tensor]:
    """Run a sweep kernel that sums in `dtype`, and merge its parts: the log-sums and values."""
    data, columns, (kernel, moment, left_out, *_) = problem.data, problem.columns, problem.reduction
    m, part_size = problem.queries.shape[0], (2 + columns) * tiles.queries
    outputs = finishing(problem)
    width, part_bytes = 1 if columns <= 1 else 16, part_size * dtype.itemsize
    watcher = progress.announce(padded[0] * padded[1] if visits is None else visits.pairs)
    most_parts = MOST_PARTS * cdiv(data.shape[1], 16)
    batches = (
        _over_all(padded, tiles, part_bytes, most_parts, watcher is not None, data.device)
        if visits is None
        else _kept_or_new(visits, tiles, part_bytes)
    )

    for first_tile, row_tiles, parts, per_part, pairs, listed, items, first_parts in batches:
        partials = data.new_empty(parts * part_size, dtype=dtype)
        sweeper.launch(
            (parts, slices),
            partials=partials, left_out=left_out, items=items, listed=listed,
            m=m, padded_n=padded[0], padded_m=padded[1],
            first_tile=first_tile, row_tiles=row_tiles, per_part=per_part,
            KERNEL=kernel, MOMENT=moment, COLUMNS=columns, BM=tiles.queries, BN=tiles.samples,
            num_warps=tiles.warps, num_stages=tiles.stages, **arguments,
        )  # fmt: skip
        _merge.launch(
            (row_tiles * tiles.queries // _MERGE_ROWS, cdiv(columns, width) or 1),
            partials=partials, first_parts=first_parts, **outputs,
            m=m, first_tile=first_tile, parts=parts // row_tiles,
            COLUMNS=columns, BM=tiles.queries, ROWS=_MERGE_ROWS, WIDTH=width,
        )  # fmt: skip
        del partials, listed  # before the next batch's are made
        if watcher:
            outputs["log_sum"][0].item()  # or the bar would count launches
            watcher.advance(pairs)
    return outputs["log_sum"], outputs["value"]


def finishing(problem: Problem) -> dict[str, Any]:
    """The pointers of `store_finished`, with new tensors for the log-sums and the values.

    `coefficients` is what to take off a log-sum, or what to multiply a packed mean by.
    """
    queries, finish, columns = problem.queries, problem.finish, problem.columns
    m, device = queries.shape[0], queries.device
    if isinstance(finish, LogDensity):
        coefficients = per_axis((problem.log_constant,), device, 1.0, 1)
    else:
        coefficients = per_axis(finish.step or (1.0,) * columns, device, problem.mean_unit, 1)
    return {
        "log_sum": queries.new_empty(m, dtype=torch.float64),
        "value": queries.new_empty((m, columns) if columns else m, dtype=finish.dtype),
        "coefficients": coefficients,
        "origin": queries if isinstance(finish, MovedSample) else None,
    }


def _programs(device: torch.device) -> int:
    on_gpu = device.type == "cuda"  # or else in Triton's interpreter
    processors = torch.cuda.get_device_properties(device).multi_processor_count if on_gpu else 1
    return PROGRAMS_PER_SM * processors


@lru_cache(maxsize=64)
def _over_all(
    padded: tuple[int, int],
    tiles: Tiles,
    part_bytes: int,
    most_parts: int,
    is_watched: bool,
    device: torch.device,
) -> tuple[_Batch, ...]:
    sample_tiles, height = padded[0] // tiles.samples, padded[1] // tiles.queries
    wanted = min(max(_programs(device) // height, 1), most_parts)
    chunk = tiles.chunk and cdiv(tiles.chunk, tiles.samples)
    per_part = min(chunk or max(cdiv(sample_tiles, wanted), FEWEST_TILES), MOST_TILES)
    parts, pairs = cdiv(sample_tiles, per_part), padded[0] * tiles.queries
    most = min(
        PARTIAL_BYTES // (parts * part_bytes), _WATCHED_PAIRS // pairs if is_watched else height
    )
    size = cdiv(height, cdiv(height, max(most, 1)))
    counts = ((first, min(size, height - first)) for first in range(0, height, size))
    return tuple(
        _Batch(first, rows, rows * parts, per_part, rows * pairs) for first, rows in counts
    )


def _kept_or_new(visits: Listing, tiles: Tiles, part_bytes: int) -> Iterable[_Batch]:
    if (kept := visits.kept_sweeps) is None:
        return _over_lists(visits, tiles, part_bytes)
    if (tiles, part_bytes) not in kept:
        kept[tiles, part_bytes] = tuple(_over_lists(visits, tiles, part_bytes))
    return kept[tiles, part_bytes]


def _over_lists(visits: Listing, tiles: Tiles, part_bytes: int) -> Iterator[_Batch]:
    """Long lists get more parts, so that no program keeps the others waiting.

    A *step* is BN samples of a listed tile. An empty list has one part, with nothing in it.
    """
    device, steps_each = visits.device, visits.tile // tiles.samples
    steps = visits.counts * steps_each
    per_part = min(max(int(steps.sum()) // (4 * _programs(device)), 4 * steps_each), MOST_TILES)
    parts = np.maximum(-(-steps // per_part), 1)
    for first, starts, listed in visits.batches(parts * part_bytes):
        own, bounds = parts[first : first + len(starts) - 1], starts * steps_each
        first_parts, rows = np.r_[0, own.cumsum()], np.arange(len(own)).repeat(own)
        begins = bounds[rows] + (np.arange(len(rows)) - first_parts[rows]) * per_part
        items = np.stack([rows, begins, np.minimum(begins + per_part, bounds[rows + 1])], 1)
        tables = (
            torch.from_numpy(x.astype(np.int32)).to(device, non_blocking=visits.kept_sweeps is None)
            for x in (items, first_parts)
        )
        pairs = int(starts[-1]) * visits.tile**2
        yield _Batch(first, len(own), len(rows), per_part, pairs, listed, *tables)


@triton.jit
def assignment(
    partials, items, padded_n, first_tile, row_tiles, per_part,
    COLUMNS: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr,
):  # fmt: skip
    """This program's first query, its range of steps, and the first row of its partial sums.

    Over all pairs, neighbouring programs share a part, which keeps its samples in the L2 cache.
    """
    place = tl.program_id(0)
    if items is None:
        row_tile, start = place % row_tiles, place // row_tiles * per_part
        stop = tl.minimum(start + per_part, padded_n // BN)
    else:
        item = items + 3 * place
        row_tile, start, stop = tl.load(item), tl.load(item + 1), tl.load(item + 2)
    sums = partials + place.to(tl.int64) * ((2 + COLUMNS) * BM) + tl.arange(0, BM)
    return (first_tile + row_tile).to(tl.int64) * BM, start, stop, sums


@triton.jit
def tile_at(listed, step, BM: tl.constexpr, BN: tl.constexpr):
    """The BN samples of a step, as their number among all. A listed tile has BM samples."""
    tile = tl.cast(step, tl.int32)
    if listed is not None:
        tile = tl.load(listed + tile // (BM // BN)) * (BM // BN) + tile % (BM // BN)
    return tile


@triton.jit
def left_out_by(left_out, m, first_row, BM: tl.constexpr):
    """The sample that each of this program's queries leaves out, or -1."""
    rows = first_row + tl.arange(0, BM)
    return (
        tl.full((BM,), -1, tl.int64) if left_out is None else tl.load(left_out + rows, rows < m, -1)
    )


@kernel(sizes="m first_tile parts", unaligned="origin")
def _merge(
    partials, first_parts, log_sum, value, coefficients, origin, m, first_tile, parts,
    COLUMNS: tl.constexpr, BM: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """Add up each query's parts, about the largest of their peaks."""
    local, row_tile = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.program_id(0) * ROWS // BM
    columns = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    first, apart = row_tile, tl.num_programs(0) * ROWS // BM  # as `assignment` has them
    if first_parts is not None:
        first = tl.load(first_parts + row_tile)
        parts, apart = tl.load(first_parts + row_tile + 1) - first, 1
    size = tl.full((), (2 + COLUMNS) * BM, tl.int64)
    peaks, step = partials + first * size + local % BM, apart * size
    top = tl.load(peaks)
    for part in tl.range(1, parts, loop_unroll_factor=4):
        top = tl.maximum(top, tl.load(peaks + part * step))

    total = tl.zeros((ROWS,), tl.float64)
    sums = tl.zeros((ROWS, WIDTH), tl.float64)
    for part in tl.range(parts, loop_unroll_factor=4):
        at = peaks + part * step
        share = tl.exp2(tl.load(at) - top).to(tl.float64)
        total += share * tl.load(at + BM)
        if COLUMNS > 0:
            tile = tl.load(at[:, None] + (2 + columns[None, :]) * BM, columns[None, :] < COLUMNS, 0)
            sums += share[:, None] * tile

    rows = first_tile.to(tl.int64) * BM + local
    store_finished(
        log_sum, value, coefficients, origin, rows, m, columns, top, total, sums, COLUMNS
    )


@triton.jit
def store_finished(
    log_sum, value, coefficients, origin, rows, m, columns, peak, total, sums, COLUMNS: tl.constexpr
):
    """log_sum = log(total 2^peak), and the value of `Problem.finished`, for some of its columns."""
    merged = tl.log(total) + peak.to(tl.float64) * _LN2
    tl.store(log_sum + rows, merged, (rows < m) & (tl.program_id(1) == 0))
    if COLUMNS == 0:
        tl.store(value + rows, merged - tl.load(coefficients), rows < m)
    else:
        cells = rows[:, None] * COLUMNS + columns[None, :]
        inside = (rows[:, None] < m) & (columns[None, :] < COLUMNS)
        mean = sums / total[:, None] * tl.load(coefficients + columns, columns < COLUMNS)[None, :]
        if origin is not None:
            mean += tl.load(origin + cells, inside)
        tl.store(value + cells, mean, inside)

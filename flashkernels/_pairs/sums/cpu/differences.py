"""Direct differences in float32 or float64: packing the points, and sweeping them."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.sums import bounds, progress
from flashkernels._pairs.sums.bounds import DIFFERENCE_CLIP
from flashkernels._pairs.sums.cpu.listing import TILE as BLOCK
from flashkernels._pairs.sums.cpu.sweep import sweep
from flashkernels._pairs.sums.problem import CENTRE_ROWS, CENTRE_TRIM, Problem, Sums
from flashkernels._pairs.sums.shapes import (
    KERNELS,
    LN2,
    SCALE,
)
from flashkernels._pairs.sums.visits import Listing
from flashkernels._pairs.tile_tree import by_tile
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.simd import VECTOR_BYTES
from flashkernels._runtime.threads import for_ranges, stages

_NEVER_TOO_WIDE = 30  # a radius at which every kernel is trusted

Floats = NDArray[Any]
Lists = tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]  # as `sweep` takes them


def run(problem: Problem, visits: Listing | None, dtype: torch.dtype) -> Sums:
    """With `visits`, float32 is about the centre of each tile of queries."""
    data, queries, scale = problem.data.numpy(), problem.queries.numpy(), problem.scale().numpy()
    centre = _centre(queries if problem.purpose.use == "pull" else data)
    if visits is not None:
        samples, _ = _packed(data, centre[None], scale, torch.float64)
        centres = visits.centres.numpy()
        blocks, radius = _packed(queries, centres, scale, dtype)
        return Sums(*_swept(problem, blocks, samples, centres, visits), torch.from_numpy(radius))

    samples, extent = _packed(data, centre[None], scale, dtype)
    blocks, radius = _packed(queries, centre[None], scale, dtype)
    farthest = float(np.maximum(extent.max(), radius.max()))
    if not math.isfinite(farthest):
        problem.require_finite()
    if dtype == torch.float32 and _is_too_wide(problem, radius, farthest):
        log_sum = torch.full((len(queries),), math.nan, dtype=torch.float64, device="cpu")
        value = problem.finished(log_sum, log_sum[:, None].repeat(1, problem.columns))
    else:
        log_sum, value = _swept(problem, blocks, samples, np.zeros((len(blocks), 0)), None)
    with np.errstate(over="ignore", invalid="ignore"):
        distance = math.hypot(*(centre * scale).tolist()) / SCALE
    return Sums(log_sum, value, torch.from_numpy(radius), farthest, distance)


def _is_too_wide(problem: Problem, radius: Floats, farthest: float) -> bool:
    """Whether float64 would have to redo so many rows that float32 is not worth a try."""
    rounding = bounds.difference_rounding(len(problem.bandwidth))
    if problem.purpose.use == "pull" or farthest < _NEVER_TOO_WIDE:
        return False
    some = torch.from_numpy(radius[:: len(radius) // CENTRE_ROWS + 1])
    likely = bounds.likely_trusted(rounding, problem, some, torch.zeros_like(some))
    return bool(likely.double().mean() < 0.8)


def _swept(
    problem: Problem, queries: Floats, samples: Floats, centres: Floats, visits: Listing | None
) -> tuple[Tensor, Tensor]:
    """The log-sums and the values."""
    (n, d), m, reduction = problem.data.shape, len(problem.queries), problem.reduction
    log_weights = np.full((len(samples), BLOCK), -np.inf, queries.dtype)  # padding has no weight
    log_weights.ravel()[:n] = 0 if problem.weights.log2 is None else problem.weights.log2.numpy()
    peak = np.full((len(queries), BLOCK), np.finfo(queries.dtype).min)
    total = np.zeros((len(queries), BLOCK))
    moment = np.zeros((len(queries), problem.columns, BLOCK))
    left_out = np.zeros(0, np.int64) if reduction.left_out is None else reduction.left_out.numpy()
    values = np.zeros((len(samples), 0, BLOCK), queries.dtype)
    if reduction.values is not None:
        values = by_tile(reduction.values, BLOCK).mT.numpy().astype(queries.dtype, "C")
    is_local = samples.dtype != queries.dtype
    packed, unpacked = (queries[:0], samples) if is_local else (samples, np.zeros((0, d, BLOCK)))
    kernel = partial(
        sweep, queries, packed, log_weights, values, left_out, unpacked, centres,
        problem.scale().numpy(), peak, total, moment,
        KERNELS.index(reduction.kernel), reduction.moment == "energy", reduction.moment == "offset",
        reduction.on_sphere, visits is not None,
    )  # fmt: skip
    watcher = progress.announce(
        len(queries) * len(samples) * BLOCK**2 if visits is None else visits.pairs
    )

    def task(lists: Lists, first: int, start: int, stop: int) -> None:
        own = slice(first + start, first + stop)
        terms, shapes = host_buffer((2, BLOCK * VECTOR_BYTES), torch.uint8).view(queries.dtype)
        scratch = host_buffer(queries[0].nbytes, torch.uint8).view(queries.dtype).reshape(d, BLOCK)
        kernel(*lists, terms, shapes, scratch, own.start, own.stop)
        if watcher:
            watcher.advance(int((lists[2][own] - lists[1][own]).sum()) * BLOCK**2)

    each = BLOCK * BLOCK * (d + 8)  # the operations for a block of queries and one of samples
    for first, listed, starts, stops in _batches(len(queries), len(samples), visits):
        longest, own = int((stops - starts).max()), slice(first, first + len(starts))
        for begin, end in stages(longest, each):
            firsts, lasts = np.zeros((2, len(queries)), np.int64)
            firsts[own], lasts[own] = (np.minimum(starts + x, stops) for x in (begin, end))
            operations = int((lasts - firsts).sum()) * each // len(starts) + 1
            for_ranges(partial(task, (listed, firsts, lasts), first), len(starts), operations)

    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # where every u overflows
        log_sum = torch.from_numpy((np.log2(total) + peak).ravel()[:m] * LN2)
        mean = (moment.transpose(0, 2, 1) / total[:, :, None]).reshape(total.size, problem.columns)
        mean = np.ascontiguousarray(mean[:m]) * problem.mean_unit
    return log_sum, problem.finished(log_sum, torch.from_numpy(mean))


def _batches(
    query_blocks: int, sample_blocks: int, visits: Listing | None
) -> Iterator[tuple[int, NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]]:
    """From some block of queries on: the lists, and where each starts and stops."""
    if visits is None:  # all share one list
        starts = np.zeros(query_blocks, np.int64)
        yield 0, np.arange(sample_blocks, dtype=np.int32), starts, starts + sample_blocks
        return
    for first, starts, listed in visits.batches():
        yield first, listed.numpy(), starts[:-1], starts[1:]


def _centre(data: Floats) -> Floats:
    probe = data[np.arange(CENTRE_ROWS) * len(data) // CENTRE_ROWS].astype(np.float64)
    with np.errstate(all="ignore"):
        deviation = np.abs(probe - probe.mean(0))
        kept = deviation <= CENTRE_TRIM * deviation.mean(0)
        return np.where(kept, probe, 0).sum(0) / kept.sum(0)


def _packed(
    points: Floats, centres: Floats, scale: Floats, dtype: torch.dtype
) -> tuple[Floats, Floats]:
    """The points in blocks, and the distance of each from the one centre, or from its block's."""
    rows, d = points.shape
    blocks = host_buffer((math.ceil(rows / BLOCK), d, BLOCK), dtype)
    radius = host_buffer(rows, torch.float64)
    for_ranges(partial(_pack, points, centres, scale, blocks, radius), len(blocks), BLOCK * d * 64)
    return blocks, radius


@cached_kernel()
def _pack(
    points: Floats,
    centres: Floats,
    scale: Floats,
    blocks: Floats,
    radius: Floats,
    start: int,
    stop: int,
) -> None:
    """Float32 blocks are centred and scaled. Float64 blocks are the points as they are."""
    raw = blocks.itemsize == 8
    for block in range(start, stop):
        rows, centre = min(BLOCK, len(points) - block * BLOCK), centres[block % len(centres)]
        blocks[block, :, rows:] = 0
        for lane in range(rows):
            row, square = block * BLOCK + lane, 0.0
            for axis in range(points.shape[1]):
                z = (points[row, axis] - centre[axis]) * scale[axis]
                square += z * z
                clipped = min(max(z, -DIFFERENCE_CLIP), DIFFERENCE_CLIP)
                blocks[block, axis, lane] = points[row, axis] if raw else clipped
            radius[row] = math.sqrt(square) / SCALE

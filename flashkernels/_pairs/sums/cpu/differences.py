"""Direct differences in float32 or float64: packing the points, sweeping and certifying them."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from flashkernels._pairs.sums import bounds, certify, progress
from flashkernels._pairs.sums.bounds import DIFFERENCE_CLIP, Arithmetic, Rounding
from flashkernels._pairs.sums.cpu.blocks import sum_blocks
from flashkernels._pairs.sums.problem import CENTRE_ROWS, Problem, Sums, Tiles, Visits, centre_of
from flashkernels._pairs.sums.samples import recall
from flashkernels._pairs.sums.shapes import KERNELS, LN2, SCALE
from flashkernels._pairs.tree import cpu as tree
from flashkernels._pairs.tree.boxes import by_tile
from flashkernels._pairs.tree.cpu import TILE as BLOCK
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.simd import VECTOR_BYTES
from flashkernels._runtime.threads import for_ranges, stages

_NEVER_TOO_WIDE = 30  # a radius at which float32 keeps every kernel's queries

Floats = NDArray[Any]
Lists = tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]  # as `sum_blocks` takes them


def rounding(problem: Problem, arithmetic: Arithmetic) -> Rounding:
    """For any arithmetic but float64."""
    return bounds.centred_rounding(len(problem.bandwidth))


def sweep(
    problem: Problem, arithmetic: Arithmetic, visits: Visits | None, tiles: Tiles | None
) -> Sums:
    """Over the near tiles if there are `visits`, and else over all pairs. No `tiles` apply here."""
    centre = centre_of(problem.data.numpy().reshape(problem.members, -1, len(problem.bandwidth)))
    if visits is None:
        return _sweep_in_order(problem, arithmetic, None, centre)
    order = visits.samples.order
    if order is not None:
        problem = problem.over(order)._replace(prepared=problem.prepared)
    if (order := visits.queries.order) is None:
        return _sweep_in_order(problem, arithmetic, visits, centre)
    found = _sweep_in_order(problem.only(order), arithmetic, visits, centre)
    log_sum, value, radius = (
        x if x is None else torch.empty_like(x).index_copy_(0, order, x)
        for x in (found.log_sum, found.value, found.radius)
    )
    return found._replace(log_sum=log_sum, value=value, radius=radius)


def _sweep_in_order(
    problem: Problem, arithmetic: Arithmetic, visits: Visits | None, centre: Floats
) -> Sums:
    d, scale, is_local = (
        len(problem.bandwidth),
        problem.scale().numpy(),
        arithmetic == "local float32",
    )
    data, queries = (x.numpy().reshape(problem.members, -1, d) for x in problem[:2])
    dtype = torch.float64 if arithmetic == "float64" else torch.float32
    centres = np.zeros((math.ceil(queries.shape[1] / BLOCK) * len(queries), 0))
    version = problem.bandwidth, problem.unit, visits is None
    samples, lengths = recall(
        problem.prepared, ("packed", arithmetic), version,
        lambda: _packed(data, centre, scale, torch.float64 if is_local else dtype),
    )  # fmt: skip
    if is_local:
        low, high = by_tile(problem.queries, BLOCK).double().aminmax(dim=1)
        centres = (low / 2 + high / 2).numpy()
    blocks, radius = _packed(queries, centres if is_local else centre, scale, dtype)
    farthest = float(np.maximum(lengths.max(), radius.max()))
    if not math.isfinite(farthest):
        problem.require_finite()
    farthest = math.inf if is_local or math.isnan(farthest) else farthest
    limits = certify.limits_for(
        problem, rounding(problem, arithmetic), visits.skipped if visits else 0
    )

    def kept(radius: Floats, log_sum: Floats | float, offset: Floats | float) -> Floats:
        rule = certify.rule_for(problem)
        return np.asarray(
            certify.is_kept(limits, radius, log_sum, offset, farthest, math.inf, rule)
        )

    with np.errstate(all="ignore"):  # where every u overflows
        is_doubtful = arithmetic == "float32" and farthest >= _NEVER_TOO_WIDE
        if is_doubtful and kept(radius[:: len(radius) // CENTRE_ROWS + 1], 0.0, 1.0).mean() < 0.5:
            # So many queries would be left that float32 is not worth a try.
            log_sum, mean = radius * np.nan, np.zeros((len(radius), problem.columns))
        else:
            log_sum, mean = _swept(problem, blocks, samples, centres, visits)
        value = problem.finished(torch.from_numpy(log_sum), torch.from_numpy(mean))
        if dtype == torch.float32:
            log_sum[~kept(radius, log_sum, np.sqrt(np.einsum("ij,ij->i", mean, mean)))] = np.nan
        extent = farthest + math.sqrt(np.square(centre * scale).sum(1).max()) / SCALE
    own_radius = torch.from_numpy(radius) if problem.purpose.use == "second moment" else None
    leaves_none = dtype == torch.float64 or not np.isnan(log_sum).any()
    return Sums(torch.from_numpy(log_sum), value, leaves_none, extent, own_radius)


def _swept(
    problem: Problem, queries: Floats, samples: Floats, centres: Floats, visits: Visits | None
) -> tuple[Floats, Floats]:
    """The log-sums and the means."""
    members, d, reduction = problem.members, len(problem.bandwidth), problem.reduction
    n, m, log2 = len(problem.data) // members, len(problem.queries) // members, problem.weights.log2
    log_weights = np.full((len(samples), BLOCK), -np.inf, queries.dtype)  # padding has no weight
    log_weights.reshape(members, -1)[:, :n] = 0 if log2 is None else log2.numpy().reshape(-1, n)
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
        sum_blocks, queries, packed, log_weights, values, left_out, unpacked, centres,
        problem.scale().numpy(), peak, total, moment,
        KERNELS.index(reduction.kernel), reduction.moment == "energy", reduction.moment == "offset",
        reduction.on_sphere, visits is not None,
    )  # fmt: skip

    def task(
        lists: Lists, watcher: progress.Watcher | None, first: int, start: int, stop: int
    ) -> None:
        own = slice(first + start, first + stop)
        terms, shapes = host_buffer((2, BLOCK * VECTOR_BYTES), torch.uint8).view(queries.dtype)
        scratch = host_buffer(queries[0].nbytes, torch.uint8).view(queries.dtype).reshape(d, BLOCK)
        kernel(*lists, terms, shapes, scratch, own.start, own.stop)
        if watcher:
            watcher.advance(int((lists[2][own] - lists[1][own]).sum()) * BLOCK**2)

    each = BLOCK * BLOCK * (d + 8)  # the operations for a block of queries and one of samples
    for first, listed, starts, stops in _batches(len(queries), len(samples), members, visits):
        longest, own = int((stops - starts).max()), slice(first, first + len(starts))
        watcher = progress.announce(int((stops - starts).sum()) * BLOCK**2)
        for begin, end in stages(longest, each):
            firsts, lasts = np.zeros((2, len(queries)), np.int64)
            firsts[own], lasts[own] = (np.minimum(starts + x, stops) for x in (begin, end))
            operations = int((lasts - firsts).sum()) * each // len(starts) + 1
            for_ranges(
                partial(task, (listed, firsts, lasts), watcher, first), len(starts), operations
            )

    log_sum = (np.log2(total) + peak).reshape(members, -1)[:, :m].ravel() * LN2
    mean = (moment.transpose(0, 2, 1) / total[:, :, None]).reshape(
        members, total.size // members, problem.columns
    )
    return log_sum, np.ascontiguousarray(
        mean[:, :m].reshape(members * m, problem.columns)
    ) * problem.mean_unit


def _batches(
    query_blocks: int, sample_blocks: int, members: int, visits: Visits | None
) -> Iterator[tuple[int, NDArray[np.int32], NDArray[np.int64], NDArray[np.int64]]]:
    """From some block of queries on: the lists, and where each starts and stops."""
    if visits is None:  # a member's blocks share one list
        count = sample_blocks // members
        starts = np.arange(query_blocks) // (query_blocks // members) * count
        yield 0, np.arange(sample_blocks, dtype=np.int32), starts, starts + count
        return
    for first, listed, starts in tree.lists(*visits[:4]):
        yield first, listed, starts[:-1], starts[1:]


def _packed(
    points: Floats, centres: Floats, scale: Floats, dtype: torch.dtype
) -> tuple[Floats, Floats]:
    """(members, rows, d) in blocks, and each one's distance from its member's or block's centre."""
    members, rows, d = points.shape
    blocks = host_buffer((members * math.ceil(rows / BLOCK), d, BLOCK), dtype)
    radius = host_buffer((members, rows), torch.float64)
    for_ranges(partial(_pack, points, centres, scale, blocks, radius), len(blocks), BLOCK * d * 64)
    return blocks, radius.ravel()


@cached_kernel()
def _pack(
    points: Floats, centres: Floats, scale: Floats, blocks: Floats, radius: Floats,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Float32 blocks are centred and scaled. Float64 blocks are the points as they are."""
    raw, each = blocks.itemsize == 8, len(blocks) // len(points)
    for block in range(start, stop):
        member, first = block // each, block % each * BLOCK
        own, centre = points[member], centres[block // (len(blocks) // len(centres))]
        rows = min(BLOCK, len(own) - first)
        blocks[block, :, rows:] = 0
        for lane in range(rows):
            row, square = first + lane, 0.0
            for axis in range(own.shape[1]):
                z = (own[row, axis] - centre[axis]) * scale[axis]
                square += z * z
                clipped = min(max(z, -DIFFERENCE_CLIP), DIFFERENCE_CLIP)
                blocks[block, axis, lane] = own[row, axis] if raw else clipped
            radius[member, row] = math.sqrt(square) / SCALE

"""Direct differences in float32 or float64: sweeping the packed points, and certifying them.

A small call takes as long as its Python, so that does little but launch kernels.
"""

import math
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from flashkernels._pairs.sums import bounds, certify, progress
from flashkernels._pairs.sums.bounds import Arithmetic, Rounding
from flashkernels._pairs.sums.cpu.blocks import sum_blocks, unpack_sums
from flashkernels._pairs.sums.cpu.packing import (
    NO_ROWS,
    Floats,
    Rows,
    Samples,
    pack_queries,
    pack_samples,
)
from flashkernels._pairs.sums.problem import CENTRE_ROWS, Problem, Sums, Tiles, Visits
from flashkernels._pairs.sums.samples import recall
from flashkernels._pairs.sums.shapes import KERNELS
from flashkernels._pairs.tree import cpu as tree
from flashkernels._pairs.tree.boxes import Tree, by_tile
from flashkernels._pairs.tree.cpu import TILE as BLOCK
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.simd import VECTOR_BYTES
from flashkernels._runtime.threads import for_ranges, stages

_NEVER_TOO_WIDE = 30  # a radius at which float32 keeps every kernel's queries
_NO_BLOCKS = {dtype: np.zeros((0, 0, BLOCK), dtype) for dtype in map(np.dtype, "fd")}


class _Lists(NamedTuple):
    """The i-th block of queries from `first` on visits `listed[starts[i] : stops[i]]`."""

    first: int
    listed: NDArray[np.int32]
    starts: Rows
    stops: Rows
    longest: int
    total: int


def rounding(problem: Problem, arithmetic: Arithmetic) -> Rounding:
    """For any arithmetic but float64."""
    return bounds.centred_rounding(len(problem.bandwidth))


def sweep(
    problem: Problem, arithmetic: Arithmetic, visits: Visits | None, tiles: Tiles | None
) -> Sums:
    """Over the near tiles if there are `visits`, and else over all pairs. No `tiles` apply here."""
    scale, is_local = problem.scale().numpy(), arithmetic == "local float32"
    dtype = torch.float64 if arithmetic == "float64" else torch.float32
    orders = (NO_ROWS,) * 2 if visits is None else (_order(visits.samples), _order(visits.queries))
    pack = partial(pack_samples, problem, orders[0], scale, dtype, is_local)
    version = problem.bandwidth, problem.unit, visits is None
    samples = recall(problem.prepared, ("packed", arithmetic), version, pack)
    queries, radius, centres = pack_queries(
        problem, orders[1], scale, dtype, None if is_local else samples.centres
    )
    farthest = float(radius.max(initial=samples.farthest))
    if not math.isfinite(farthest):
        problem.require_finite()
    farthest = math.inf if is_local or math.isnan(farthest) else farthest
    kept = partial(_kept, problem, visits.skipped if visits else 0, farthest)

    log_sum, mean = np.zeros(len(radius)), np.zeros((len(radius), problem.columns))
    is_doubtful = arithmetic == "float32" and farthest >= _NEVER_TOO_WIDE
    if is_doubtful and kept(radius[:: len(radius) // CENTRE_ROWS + 1], 0.0, 1.0).mean() < 0.5:
        log_sum[:] = np.nan  # so many would be left that float32 is not worth a try
    else:
        sums = _swept(problem, queries, samples, centres, scale, orders, visits)
        unpack_sums(*sums, orders[1], problem.members, problem.mean_unit, log_sum, mean)
    found = torch.from_numpy(log_sum)
    value, leaves_none = problem.finished(found, torch.from_numpy(mean)), True
    if dtype == torch.float32 and not _keeps_all(problem, visits, farthest, log_sum):
        is_offset = problem.reduction.moment == "offset"
        offset = np.sqrt(np.einsum("ij,ij->i", mean, mean)) if is_offset else 0.0
        is_kept = kept(radius, log_sum, offset)
        if not (leaves_none := bool(is_kept.all())):
            log_sum[~is_kept] = np.nan
    own_radius = torch.from_numpy(radius) if problem.purpose.use == "second moment" else None
    return Sums(found, value, leaves_none, farthest + samples.offset, own_radius)


def _order(points: Tree) -> Rows:
    return NO_ROWS if points.order is None else points.order.numpy()


def _keeps_all(problem: Problem, visits: Visits | None, farthest: float, log_sum: Floats) -> bool:
    """A quick test, since the rule for each row takes longer than a small sweep."""
    if certify.rule_for(problem) != "density":
        return False
    skipped = visits.skipped if visits else 0
    limits = certify.limits_for(problem, rounding(problem, "float32"), skipped)
    return certify.keeps_every_density(limits, farthest, float(log_sum.min()))


@np.errstate(all="ignore")  # where every u overflows
def _kept(
    problem: Problem, skipped: float, farthest: float,
    radius: Floats, log_sum: Floats | float, offset: Floats | float,
) -> NDArray[np.bool_]:  # fmt: skip
    limits = certify.limits_for(problem, rounding(problem, "float32"), skipped)
    rule = certify.rule_for(problem)
    return np.asarray(certify.is_kept(limits, radius, log_sum, offset, farthest, math.inf, rule))


def _swept(
    problem: Problem, queries: Floats, samples: Samples, centres: Floats, scale: Floats,
    orders: tuple[Rows, Rows], visits: Visits | None,
) -> tuple[Floats, Floats, Floats]:  # fmt: skip
    """The peaks, totals and moments of `sum_blocks`."""
    (count, d, _), dtype, reduction = queries.shape, queries.dtype, problem.reduction
    peak, total = np.zeros((count, BLOCK), dtype), np.zeros((count, BLOCK))
    moment = np.zeros((count, problem.columns, BLOCK))
    values = _NO_BLOCKS[dtype]
    if reduction.values is not None:
        ordered = reduction.values[orders[0]] if len(orders[0]) else reduction.values
        values = by_tile(ordered, BLOCK).mT.numpy().astype(dtype, "C")
    is_local = samples.blocks.dtype != dtype
    packed = _NO_BLOCKS[dtype] if is_local else samples.blocks
    unpacked = samples.blocks if is_local else _NO_BLOCKS[scale.dtype]
    kernel = partial(
        sum_blocks, queries, packed, samples.log_weights, values, _left_out(problem, *orders),
        unpacked, centres, scale, peak, total, moment,
        KERNELS.index(reduction.kernel), reduction.moment == "energy", reduction.moment == "offset",
        reduction.on_sphere, visits is not None,
        problem.data.shape[0] // problem.members, problem.queries.shape[0] // problem.members,
    )  # fmt: skip

    def task(lists: _Lists, begin: int, end: int, start: int, stop: int) -> None:
        room = host_buffer(BLOCK * (2 * VECTOR_BYTES + d * dtype.itemsize), torch.uint8).view(dtype)
        scratch, moved = room[: -d * BLOCK], room[-d * BLOCK :].reshape(d, BLOCK)
        visited = kernel(*lists[:4], begin, end, scratch, moved, start, stop)
        if watcher:
            watcher.advance(visited * BLOCK**2)

    each = BLOCK * BLOCK * (d + 8)  # the operations for a block of queries and one of samples
    for lists in _near(visits) if visits else [_all(count, len(samples.blocks), problem.members)]:
        watcher = progress.announce(lists.total * BLOCK**2)
        for begin, end in stages(max(lists.longest, 1), each):
            length = min(lists.total // len(lists.starts) + 1, end - begin)
            for_ranges(partial(task, lists, begin, end), len(lists.starts), length * each)
    return peak, total, moment


def _left_out(problem: Problem, sample_order: Rows, query_order: Rows) -> Rows:
    """As `Reduction` has them, but among the sorted points."""
    if problem.reduction.left_out is None:
        return NO_ROWS
    left_out = problem.reduction.left_out.numpy()
    if len(sample_order):
        places = np.full(len(sample_order) + 1, -1)  # the last is where -1 leads
        places[sample_order] = np.arange(len(sample_order))
        left_out = places[left_out]
    return left_out[query_order] if len(query_order) else left_out


@lru_cache(maxsize=8)
def _all(query_blocks: int, sample_blocks: int, members: int) -> _Lists:
    """A member's blocks share one list."""
    count, listed = sample_blocks // members, np.arange(sample_blocks, dtype=np.int32)
    starts = np.arange(query_blocks) // (query_blocks // members) * count
    return _Lists(0, listed, starts, starts + count, count, count * query_blocks)


def _near(visits: Visits) -> Iterator[_Lists]:
    for first, listed, places in tree.lists(*visits[:4]):
        starts, stops = places[:-1], places[1:]
        yield _Lists(first, listed, starts, stops, int((stops - starts).max()), int(places[-1]))

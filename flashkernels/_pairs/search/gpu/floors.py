"""Each query's floor, from the screen's maxima, and the tiles that can reach it.

Any k different points give a floor, so the k best cells need only be found roughly. A query's
cells are folded into a few *bins*, and the best points of the k best bins are its *leaders*. A
large k is shared among *turns*, each with cells of its own.

After the float16 screen, the maxima are the leaders' lower bounds. Those of the 8-bit screen would
be some fifty times farther below the scores, so there the leaders are multiplied again in float16.
"""

import triton
import triton.language as tl

from flashkernels._pairs.search import segments
from flashkernels._pairs.search.gpu.directions import ERROR, FLOOR, SLACK, TERMS, WEIGHT
from flashkernels._pairs.search.gpu.sifting import LANES, MARGIN, bounds_of, joined
from flashkernels._runtime.launch import kernel

_LOWEST_FLOOR, _NO_POINT = tl.constexpr(segments.LOWEST_FLOOR), tl.constexpr(segments.NO_POINT)
_LANE_ERROR = tl.constexpr(2.0**-15)  # more than the lane in its last bits takes off a bound
_CROWDED = tl.constexpr(
    4
)  # a query that needs one in this many tiles goes on to the float16 screen


@kernel(sizes="m tiles k room")
def enlist(
    maxima, queries, terms, points, lengths, present, longest, waiting, waiting_counts,
    lists, counts, m, tiles, k, room,
    METRIC: tl.constexpr, PARTS: tl.constexpr, PITCH: tl.constexpr, CELLS: tl.constexpr,
    BINS: tl.constexpr, IS_COARSE: tl.constexpr,
):  # fmt: skip
    """Store one query's floor among its terms, and append it to waiting[tile] where needed.

    If the 8-bit screen leaves it too many tiles, it gets a count that no list has room for.
    """
    row = tl.program_id(0).to(tl.int64)
    if tl.load(counts + row) < 0:
        return  # a bad query
    maxima, terms = maxima + row * tiles * CELLS, terms + row * TERMS
    turns, floor = tl.cdiv(k, BINS // 4), tl.full((), float("inf"), tl.float32)
    wanted = tl.cdiv(k, turns)
    for turn in range(turns):
        tops, cells = _folded(maxima, tiles * CELLS, turn, turns, BINS)
        least = _kth_largest(tops, wanted)
        if IS_COARSE:  # noqa: SIM102
            if least > _LOWEST_FLOOR:
                own = tops.to(tl.int32, bitcast=True) & (LANES - CELLS) | cells % CELLS
                ranks = tl.cumsum((tops >= least).to(tl.int32), 0) - 1
                leaders = lists + row * room  # which is free until the sifting
                places = cells // CELLS * LANES + own
                tl.store(leaders + ranks, places, (tops >= least) & (ranks < wanted))
                tl.debug_barrier()
                least = _least_bound(
                    queries + row * (PARTS * PITCH), terms, points, lengths, present, leaders,
                    wanted, METRIC, PARTS, PITCH, BINS // 64,
                )  # fmt: skip
                tl.debug_barrier()
        floor = tl.minimum(floor, least)
    floor = tl.maximum(floor - tl.load(terms + SLACK), _LOWEST_FLOOR)
    tl.store(terms + FLOOR, floor)

    if IS_COARSE:
        found = tl.zeros((BINS,), tl.int32)
        for first in range(0, tiles, BINS):
            own = first + tl.arange(0, BINS)
            found += _reach(maxima, terms, longest, own, tiles, floor, CELLS, True).to(tl.int32)
        if tl.sum(found) > k + tiles // _CROWDED:
            tl.store(counts + row, _NO_POINT)
            return
    for first in range(0, tiles, BINS):
        own = first + tl.arange(0, BINS)
        needed = _reach(maxima, terms, longest, own, tiles, floor, CELLS, IS_COARSE)
        ends = tl.atomic_add(waiting_counts + own, 1, needed, sem="relaxed")
        tl.store(waiting + own.to(tl.int64) * m + ends, row, needed)


@triton.jit
def _folded(maxima, count, turn, turns, BINS: tl.constexpr):
    """The largest in each bin of this turn's cells, and the cell that has it.

    The cells are rotated among the bins, and by multiples of the golden ratio among the turns. So
    periodic points or a periodic mask still fill most bins of every turn.
    """
    tops, best = tl.full((BINS,), -float("inf"), tl.float32), tl.zeros((BINS,), tl.int32)
    for block in range(tl.cdiv(count, BINS * turns)):
        place = block * BINS + (tl.arange(0, BINS) + block) % BINS
        cells = place * turns + (turn + (place * 1657 >> 10)) % turns
        new = tl.load(maxima + cells, cells < count, -float("inf"))
        tops, best = tl.maximum(new, tops), tl.where(new > tops, cells, best)
    return tops, best


@triton.jit
def _in_order(bits):
    """Turns a float32's bits into an integer of the same order, and back."""
    return bits ^ (bits >> 31 & (2**31 - 1))


@triton.jit
def _kth_largest(values, k):
    """By bisection, one bit at a time."""
    keys = _in_order(values.to(tl.int32, bitcast=True))
    kth = tl.where(tl.sum((keys >= 0).to(tl.int32)) >= k, 0, -(2**31))
    for bit in range(31):
        higher = kth + (2**30 >> bit)
        kth = tl.where(tl.sum((keys >= higher).to(tl.int32)) >= k, higher, kth)
    return _in_order(kth).to(tl.float32, bitcast=True)


@triton.jit
def _least_bound(
    query, terms, points, lengths, present, leaders, count,
    METRIC: tl.constexpr, PARTS: tl.constexpr, PITCH: tl.constexpr, POINTS: tl.constexpr,
):  # fmt: skip
    """The least of the leaders' lower bounds. These sums err less than the tensor cores' do."""
    SPAN: tl.constexpr = min(PITCH & -PITCH, 256)
    least = tl.full((POINTS,), float("inf"), tl.float32)
    for start in range(0, count, POINTS):
        places = tl.load(leaders + tl.minimum(start + tl.arange(0, POINTS), count - 1))
        starts, cosines = points + places.to(tl.int64)[:, None] * PITCH, 0.0
        for part in tl.static_range(PARTS):
            own = query + part * PITCH + tl.zeros((POINTS, 1), tl.int32)
            total = tl.zeros((POINTS, SPAN), tl.float32)
            for first in range(0, PITCH, SPAN):
                columns = first + tl.arange(0, SPAN)[None, :]
                x, q = tl.load(starts + columns), tl.load(own + columns)
                total += x.to(tl.float32) * q.to(tl.float32)
            cosines = joined(cosines, tl.sum(total, 1), METRIC, part)
        error, weight = tl.load(terms + ERROR), tl.load(terms + WEIGHT)
        length, offset = tl.load(lengths + places), tl.load(present + places)
        least = tl.minimum(least, bounds_of(cosines, error, weight, length, offset, -1))
    return tl.min(least)


@triton.jit
def _reach(maxima, terms, longest, own, tiles, floor, CELLS: tl.constexpr, IS_COARSE: tl.constexpr):
    """For each of these tiles, whether an upper bound in it may reach the floor."""
    tops = tl.load(maxima + own * CELLS, own < tiles, -float("inf"))
    for cell in tl.range(1, CELLS, loop_unroll_factor=min(CELLS, 7)):
        tops = tl.maximum(tops, tl.load(maxima + own * CELLS + cell, own < tiles, -float("inf")))
    if IS_COARSE:
        tops *= tl.where(tops > 0, 1 + _LANE_ERROR, 1 - _LANE_ERROR)
    else:  # no score exceeds its lower bound by more than the tile's longest point allows
        length = tl.load(longest + own, own < tiles, 0.0)
        tops += length * (
            2 * tl.load(terms + ERROR) + 4 * MARGIN * tl.load(terms + WEIGHT) * length
        )
    return tops >= floor

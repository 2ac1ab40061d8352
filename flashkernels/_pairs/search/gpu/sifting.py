"""The kernels that multiply directions: one screens every pair, and one sifts a few tiles again.

`screen` keeps a single number for each cell of points. From those, `floors.py` gives each query its
floor, and notes the few tiles that it still needs. `sift` multiplies those in float16, to find the
points themselves. `ranking.py` takes over from there.

Directions are (rows, PITCH) for the points, and (m, PARTS, PITCH) for the queries. `terms` has a
row of `directions.TERMS` numbers for each query. Atomics decide the order within a list, and never
what is in it.
"""

import triton
import triton.language as tl

from flashkernels._pairs.halves.gpu import HALF_GAIN
from flashkernels._pairs.search import metrics
from flashkernels._pairs.search.gpu.directions import (
    COARSE_ERROR,
    ERROR,
    FLOOR,
    MAGNITUDE,
    STEP,
    STEPS_LOST,
    TERMS,
    WEIGHT,
)
from flashkernels._runtime.launch import kernel

LANES = tl.constexpr(128)  # the points in a tile
MARGIN = tl.constexpr(metrics.MARGIN)
_WORD = tl.constexpr(16)  # the points of a tile whose products one warp holds together
_GAIN = tl.constexpr(HALF_GAIN.value**2)
_ABSENT = tl.constexpr(-3.3e38)  # below every floor, and unlike infinity able to carry a lane


@triton.jit
def joined(so_far, new, METRIC: tl.constexpr, PART: tl.constexpr):
    """The cosines of a query's parts up to this one, whose products are `new`."""
    if PART == 0:  # given `tl.abs` of a looped product, CUDA 12.8's assembler drops the product
        cosines = tl.maximum(new, -new) if METRIC == MAGNITUDE else new
    else:
        cosines = tl.sqrt(so_far * so_far + new * new)
    return cosines


@triton.jit
def _along(pointers, AXIS: tl.constexpr):
    """Loaded along one axis, or Triton would move the whole product to their layout."""
    return tl.expand_dims(tl.load(pointers), 1 - AXIS)


@triton.jit
def bounds_of(cosines, error, weight, length, offset, SIDE: tl.constexpr):
    """From float16 products: upper bounds if SIDE is 1, and lower ones if it is -1."""
    error, weight = error * (SIDE * _GAIN), weight * ((1 - SIDE * MARGIN) * _GAIN)
    return (cosines + error - weight * length) * (length * (1 / _GAIN)) + offset


@kernel(sizes="m tiles stretch", descriptors="queries points")
def screen(
    terms, steps, lengths, present, maxima, queries, points, m, tiles, stretch,
    METRIC: tl.constexpr, PARTS: tl.constexpr, PITCH: tl.constexpr, CELLS: tl.constexpr,
    STAGES: tl.constexpr,
):  # fmt: skip
    """maxima[query, tile, cell] = the largest bound in each of a tile's CELLS cells.

    Float16 directions give lower bounds. 8-bit ones, which have `steps`, give upper bounds, with
    the point's lane in place of their last bits. A program takes a stretch of tiles, which its
    neighbours share, so the points come from memory only once.
    """
    ROWS: tl.constexpr = queries.block_shape[0]
    DEPTH: tl.constexpr = queries.block_shape[1]
    SUM: tl.constexpr = tl.float32 if steps is None else tl.int32
    blocks, lanes = tl.cdiv(m, ROWS), tl.arange(0, LANES)
    first_row, first_tile = tl.program_id(0) % blocks * ROWS, tl.program_id(0) // blocks * stretch
    rows = first_row + tl.arange(0, ROWS)
    terms += TERMS * tl.minimum(rows, m - 1)
    weight = _along(terms + WEIGHT, 0)
    error = _along(terms + (ERROR if steps is None else COARSE_ERROR), 0)
    if steps is not None:
        query_step, steps_lost = _along(terms + STEP, 0), _along(terms + STEPS_LOST, 0)
    if PARTS * PITCH == DEPTH:  # the queries stay in shared memory
        own = queries.load([first_row, 0])
    for tile in tl.range(first_tile, tl.minimum(first_tile + stretch, tiles), num_stages=STAGES):
        places, cosines = tile * LANES + lanes, 0.0
        length, offset = _along(lengths + places, 1), _along(present + places, 1)
        if steps is not None:
            step = _along(steps + places, 1)
        for part in tl.static_range(PARTS):
            total = tl.zeros((ROWS, LANES), SUM)
            for first in range(0, PITCH, DEPTH):
                if PARTS * PITCH != DEPTH:
                    own = queries.load([first_row, part * PITCH + first])
                total = tl.dot(own, points.load([tile * LANES, first]).T, total, out_dtype=SUM)
            cosines = joined(cosines, total.to(tl.float32), METRIC, part)
        if steps is None:
            bounds = bounds_of(cosines, error, weight, length, offset, -1)
        else:
            rest = error - weight * (1 - MARGIN) * length
            bounds = ((cosines * query_step + steps_lost) * step + rest) * length
            bits = (bounds + tl.maximum(offset, _ABSENT)).to(tl.int32, bitcast=True)
            bounds = (bits & -LANES | lanes[None, :]).to(tl.float32, bitcast=True)
        at = maxima + (rows.to(tl.int64) * tiles + tile) * CELLS
        if CELLS == 1:
            tl.store(at, tl.max(bounds, 1), rows < m)
        else:  # a cell is every CELLS-th lane, and lies within one thread
            largest = tl.max(bounds.reshape(ROWS, LANES // CELLS, CELLS), 1)
            tl.store(at[:, None] + tl.arange(0, CELLS)[None, :], largest, rows[:, None] < m)


@kernel(sizes="m tiles room")
def sift(
    queries, terms, points, lengths, present, waiting, waiting_counts, lists, counts,
    m, tiles, room,
    METRIC: tl.constexpr, PARTS: tl.constexpr, PITCH: tl.constexpr, DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    """Count each query's shortlist, and put as much of it as has room in lists, (m, room).

    The programs along the grid's second axis share the queries that wait for one tile.
    """
    tile, lanes = tl.program_id(0), tl.arange(0, LANES)
    places, count = tile * LANES + lanes, tl.load(waiting_counts + tile)
    first, columns = tl.program_id(1) * ROWS, tl.arange(0, DEPTH)
    waiting += tile.to(tl.int64) * m
    left = points + places.to(tl.int64)[:, None] * PITCH + columns[None, :]
    while first < count:
        turns = first + tl.arange(0, ROWS)
        rows = tl.load(waiting + tl.minimum(turns, count - 1)).to(tl.int32)
        right, cosines = (
            queries + rows.to(tl.int64)[None, :] * (PARTS * PITCH) + columns[:, None],
            0.0,
        )
        for part in tl.static_range(PARTS):
            total = tl.zeros((LANES, ROWS), tl.float32)
            for at in range(0, PITCH, DEPTH):
                total = tl.dot(tl.load(left + at), tl.load(right + part * PITCH + at), total)
            cosines = joined(cosines, total, METRIC, part)
        own = terms + TERMS * rows
        bounds = bounds_of(
            cosines, _along(own + ERROR, 1), _along(own + WEIGHT, 1),
            _along(lengths + places, 0), _along(present + places, 0), 1,
        )  # fmt: skip
        floor = tl.where(turns < count, tl.load(own + FLOOR), float("inf"))
        # Few pairs are kept, so they are gathered into words, which give up a bit each at a time.
        bits = tl.where(bounds >= floor[None, :], 1 << lanes[:, None] % _WORD, 0)
        words = tl.sum(bits.reshape(LANES // _WORD, _WORD, ROWS), 1).reshape(LANES // _WORD * ROWS)
        numbers = tl.arange(0, LANES // _WORD * ROWS)
        whose = tl.load(waiting + tl.minimum(first + numbers % ROWS, count - 1)).to(tl.int64)
        while tl.max(words) > 0:
            lowest = ((words & -words).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
            ends = tl.atomic_add(counts + whose, 1, words > 0, sem="relaxed")
            point = (numbers // ROWS * _WORD + lowest) * tiles + tile
            tl.store(lists + whose * room + ends, point, (words > 0) & (ends < room))
            words &= words - 1
        first += tl.num_programs(1) * ROWS

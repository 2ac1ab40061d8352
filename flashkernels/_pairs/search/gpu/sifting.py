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
    MAGNITUDE,
    STEP,
    STEPS_LOST,
    TERMS,
    WEIGHT,
)
from flashkernels._runtime.launch import kernel

LANES = tl.constexpr(128)  # the points in a tile
MARGIN = tl.constexpr(metrics.MARGIN)
_GAIN = tl.constexpr(HALF_GAIN.value**2)
_ABSENT = tl.constexpr(-3.3e38)  # below every floor, and unlike infinity able to carry a lane


@triton.jit
def _product(left, right, PITCH: tl.constexpr, DEPTH: tl.constexpr):
    """Of the rows that start at these pointers. Integers are summed exactly."""
    columns = tl.arange(0, DEPTH)
    left, right = left[:, None] + columns[None, :], right[None, :] + columns[:, None]
    SUM: tl.constexpr = tl.int32 if left.dtype.element_ty == tl.int8 else tl.float32
    total = tl.zeros((left.shape[0], right.shape[1]), SUM)
    for first in range(0, PITCH, DEPTH):
        total = tl.dot(tl.load(left + first), tl.load(right + first), total, out_dtype=SUM)
    return total.to(tl.float32)


@triton.jit
def joined(so_far, new, METRIC: tl.constexpr, PART: tl.constexpr):
    """The cosines of a query's parts up to this one, whose products are `new`."""
    if PART == 0:  # given `tl.abs` of a looped product, CUDA 12.8's assembler drops the product
        cosines = tl.maximum(new, -new) if METRIC == MAGNITUDE else new
    else:
        cosines = tl.sqrt(so_far * so_far + new * new)
    return cosines


@triton.jit
def _cosines(
    queries, points,
    METRIC: tl.constexpr, PARTS: tl.constexpr, PITCH: tl.constexpr, DEPTH: tl.constexpr,
    ACROSS: tl.constexpr,
):  # fmt: skip
    """With both sides' gains: (queries, points), or the transpose if ACROSS."""
    cosines = 0.0
    for part in tl.static_range(PARTS):
        own = queries + part * PITCH
        new = _product(points, own, PITCH, DEPTH) if ACROSS else _product(own, points, PITCH, DEPTH)
        cosines = joined(cosines, new, METRIC, part)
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


@kernel(sizes="m tiles")
def screen(
    queries, terms, points, steps, lengths, present, maxima, m, tiles,
    METRIC: tl.constexpr, PARTS: tl.constexpr, PITCH: tl.constexpr, DEPTH: tl.constexpr,
    ROWS: tl.constexpr, CELLS: tl.constexpr,
):  # fmt: skip
    """maxima[query, tile, cell] = the largest bound in each of a tile's CELLS cells.

    Float16 directions give lower bounds. 8-bit ones, which have `steps`, give upper bounds, with
    the point's lane in place of their last bits. Neighbouring programs share a tile, so the points
    come from memory only once.
    """
    blocks, lanes = tl.cdiv(m, ROWS), tl.arange(0, LANES)
    tile, rows = tl.program_id(0) // blocks, tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)
    read, places = tl.minimum(rows, m - 1), tile * LANES + lanes
    cosines = _cosines(
        queries + read.to(tl.int64) * (PARTS * PITCH), points + places.to(tl.int64) * PITCH,
        METRIC, PARTS, PITCH, DEPTH, ACROSS=False,
    )  # fmt: skip
    terms += TERMS * read
    weight, length = _along(terms + WEIGHT, 0), _along(lengths + places, 1)
    offset = _along(present + places, 1)
    if steps is None:
        bounds = bounds_of(cosines, _along(terms + ERROR, 0), weight, length, offset, -1)
    else:
        in_steps = cosines * _along(terms + STEP, 0) + _along(terms + STEPS_LOST, 0)
        rest = _along(terms + COARSE_ERROR, 0) - weight * (1 - MARGIN) * length
        bounds = (in_steps * _along(steps + places, 1) + rest) * length + tl.maximum(
            offset, _ABSENT
        )
        bits = bounds.to(tl.int32, bitcast=True) & -LANES | lanes[None, :]
        bounds = bits.to(tl.float32, bitcast=True)
    at = maxima + (rows.to(tl.int64) * tiles + tile) * CELLS
    if CELLS == 1:
        tl.store(at, tl.max(bounds, 1), rows < m)
    else:  # a cell is every CELLS-th lane, and lies within one thread
        largest = tl.max(bounds.reshape(ROWS, LANES // CELLS, CELLS), 1)
        tl.store(at[:, None] + tl.arange(0, CELLS)[None, :], largest, rows[:, None] < m)


@kernel(sizes="m tiles room")
def sift(
    queries, terms, points, lengths, present, floors, waiting, waiting_counts, lists, counts,
    m, tiles, room,
    METRIC: tl.constexpr, PARTS: tl.constexpr, PITCH: tl.constexpr, DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
):  # fmt: skip
    """Count each query's shortlist, and put as much of it as has room in lists, (m, room).

    The programs along the grid's second axis share the queries that wait for one tile.
    """
    tile, lanes = tl.program_id(0), tl.arange(0, LANES)
    places, count = tile * LANES + lanes, tl.load(waiting_counts + tile)
    first = tl.program_id(1) * ROWS
    while first < count:
        turns = first + tl.arange(0, ROWS)
        rows = tl.load(waiting + tile.to(tl.int64) * m + tl.minimum(turns, count - 1))
        cosines = _cosines(
            queries + rows.to(tl.int64) * (PARTS * PITCH), points + places.to(tl.int64) * PITCH,
            METRIC, PARTS, PITCH, DEPTH, ACROSS=True,
        )  # fmt: skip
        own = terms + TERMS * rows
        bounds = bounds_of(
            cosines, _along(own + ERROR, 1), _along(own + WEIGHT, 1),
            _along(lengths + places, 0), _along(present + places, 0), 1,
        )  # fmt: skip
        floor = tl.where(turns < count, tl.load(floors + rows), float("inf"))
        kept, by_pair = bounds >= floor[None, :], tl.broadcast_to(rows[None, :], (LANES, ROWS))
        ends = tl.atomic_add(counts + by_pair, 1, kept, sem="relaxed")
        at = lists + by_pair.to(tl.int64) * room + ends
        tl.store(at, lanes[:, None] * tiles + tile, kept & (ends < room))
        first += tl.num_programs(1) * ROWS

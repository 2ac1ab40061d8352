"""Each query's best points in float64, from the cells that its screened maxima cannot rule out.

Cells are visited best first, until the next one's maximum lies more than the screen's error below
the last score that is kept. Usually that is one cell for k = 1. Among many near-equal points it is
every cell that holds one. A pass keeps up to BEST keys in registers, and a larger k takes further
passes, each over the keys below those of the one before.

`best_first` does that for any meaning of a cell. Each kernel gives it a function that finds a
cell's points: `settle` after the exhaustive screen, and `settle_planned` after the grouped one.
Both declare `maxima` unaligned, so that its loads are narrow. Fewer threads then share a query, and
a reduction over its cells needs fewer exchanges.
"""

import triton
import triton.language as tl

from flashkernels._pairs.halves.gpu import HALF_GAIN
from flashkernels._pairs.search.gpu.exact import magnitude, products
from flashkernels._pairs.search.gpu.keys import any_of, key_of, merged, point_of, score_of
from flashkernels._pairs.search.gpu.operands import LANES, MIXED, REAL
from flashkernels._pairs.search.gpu.pruning import QUARTERS, TILE, steps_of, tile_at
from flashkernels._runtime.launch import kernel

BEST_IN_A_PASS = tl.constexpr(64)
_QUARTER = tl.constexpr(TILE.value // QUARTERS.value)


@triton.jit
def best_first(
    query, inverse_norm, maxima, unit, layout, cell_size, indices, present, k,
    POINTS_OF: tl.constexpr, WIDTH: tl.constexpr, PAIRING: tl.constexpr, ERROR: tl.constexpr,
    BEST: tl.constexpr, POINTS: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """Store k indices from each of the (ROWS, 1) pointers `indices` on. ERROR bounds the screen's.

    `maxima` is (CELLS, ROWS): were the cells along the other axis, Triton would copy them into the
    threads of the points' tile. `POINTS_OF(layout, cell, first, POINTS)` takes POINTS points of a
    cell, from its `first` on. It gives their places in `unit`, their indices, and which exist.
    """
    ROWS: tl.constexpr = maxima.shape[1]
    cells, searched = tl.arange(0, maxima.shape[0])[:, None], inverse_norm > 0
    ceiling = tl.full((ROWS, 1), 2**63 - 1, tl.int64)
    for done in range(0, k if BEST == BEST_IN_A_PASS else 1, BEST):
        best = tl.full((ROWS, BEST), -1, tl.int64)
        unvisited, top, unsettled = maxima, tl.max(maxima, 0), searched
        while any_of(unsettled):
            chosen = tl.max(tl.where(unvisited == top[None, :], cells, 0), 0)
            visited = tl.where(unsettled, chosen[:, None], 0)  # loads of cell 0 merge
            leaders = tl.full((ROWS, POINTS), -1, tl.int64)
            for first in range(0, cell_size, POINTS):
                places, points, exist = POINTS_OF(layout, visited, first, POINTS)
                re, im = products(query, unit, places, WIDTH, PAIRING, SPAN)
                keys = key_of(magnitude(re, im, PAIRING) * inverse_norm, points)
                if BEST == 1:  # where a point that is seen twice does no harm
                    leaders = tl.maximum(leaders, keys)
                else:
                    best = merged(best, tl.where(unsettled & exist & (keys < ceiling), keys, -1))
            if BEST == 1:
                best = tl.maximum(best, tl.max(leaders, 1, keep_dims=True))

            last = score_of(tl.min(best, 1, keep_dims=True))
            floor = tl.maximum(last - ERROR, 0.0) * (HALF_GAIN * HALF_GAIN)
            unvisited = tl.where(cells == chosen[None, :], -1.0, unvisited)
            top = tl.max(unvisited, 0)
            unsettled &= top[:, None] >= (floor if PAIRING == REAL else floor * floor)
        ceiling = tl.min(best, 1, keep_dims=True)

        place = done + tl.arange(0, BEST)[None, :]
        point = tl.where(inverse_norm >= 0, tl.where(searched, point_of(best), place), -1)
        tl.store(indices + place, point, present & (place < k))


@triton.jit
def _gain(queries, gains, rows):
    gain = tl.full((rows.shape[0], 1), 1, tl.float64)
    if queries.dtype.element_ty == tl.float64:
        gain = tl.load(gains + rows)
    return gain


@triton.jit
def _consecutive(cell_size, cell, first, POINTS: tl.constexpr):
    """Past the last point come zero ones, whose keys are the least."""
    lanes = tl.arange(0, POINTS)[None, :]
    points = cell * cell_size + first + lanes
    return points, points, first + lanes < cell_size


@kernel(sizes="m k half_cell segments", unaligned="queries maxima indices")
def settle(
    queries, gains, inverse_norms, maxima, unit, indices, m, k, half_cell, segments,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, ERROR: tl.constexpr, BEST: tl.constexpr,
    CELLS: tl.constexpr, ROWS: tl.constexpr, POINTS: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """Fill the (m, k) indices. A cell is a run of consecutive points."""
    start, rows = tl.program_id(0).to(tl.int64) * ROWS, tl.arange(0, ROWS)[:, None]
    count, own = tl.minimum(m - start, ROWS).to(tl.int32), start + rows
    cell_size = 2 * half_cell  # known to be even, so that a load takes two points
    queries += start * (2 * WIDTH if PAIRING == MIXED else WIDTH)
    query = (queries, tl.minimum(rows, count - 1), _gain(queries, gains, own), True)

    at = tl.arange(0, CELLS * ROWS)
    screened = (at < segments * (LANES * ROWS)) | (CELLS == LANES)
    maxima = tl.load(maxima + start * segments * LANES + at, screened, -1.0).reshape(CELLS, ROWS)
    best_first(
        query, tl.load(inverse_norms + own), maxima, unit, cell_size, cell_size,
        indices + own * k, rows < count, k,
        _consecutive, WIDTH, PAIRING, ERROR, BEST, POINTS, SPAN,
    )  # fmt: skip


@triton.jit
def _in_slots(layout, cell, first, POINTS: tl.constexpr):
    plan, labels, steps, shared, group_tiles = layout
    nth = first // _QUARTER
    step = cell // QUARTERS * shared + nth
    tile = tile_at(plan, tl.minimum(step, steps - 1), group_tiles)
    origin = (tile * QUARTERS + cell % QUARTERS) * _QUARTER
    places = origin + first - nth * _QUARTER + tl.arange(0, POINTS)[None, :]
    return places, tl.load(labels + places), step < steps


@kernel(sizes="m k pitch", unaligned="queries maxima indices")
def settle_planned(
    queries, gains, inverse_norms, maxima, unit, labels, order, plans, indices, m, k, pitch,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, ERROR: tl.constexpr, BEST: tl.constexpr,
    CELLS: tl.constexpr, ROWS: tl.constexpr, POINTS: tl.constexpr, SPAN: tl.constexpr,
    BLOCK: tl.constexpr, GROUP_TILES: tl.constexpr,
):  # fmt: skip
    """The same for queries in `order`, screened in blocks of BLOCK by their `plans`.

    A cell is a quarter of each tile in a slot. `unit` is in the groups' order, and `labels` gives
    each of its points' index.
    """
    start, rows = tl.program_id(0).to(tl.int64) * ROWS, tl.arange(0, ROWS)[:, None]
    plan, own = plans + start // BLOCK * pitch, tl.load(order + start + rows)
    steps, shared = steps_of(plan, GROUP_TILES, CELLS // QUARTERS)
    query = (queries, tl.minimum(own, m - 1), _gain(queries, gains, own), True)

    at = tl.arange(0, CELLS * ROWS)
    slot, in_slot = at // (QUARTERS * ROWS), at % ROWS * QUARTERS + at // ROWS % QUARTERS
    maxima += start // BLOCK * (BLOCK * CELLS) + start % BLOCK * QUARTERS
    maxima = tl.load(maxima + slot * (BLOCK * QUARTERS) + in_slot, slot * shared < steps, -1.0)
    best_first(
        query, tl.load(inverse_norms + own), maxima.reshape(CELLS, ROWS), unit,
        (plan, labels, steps, shared, GROUP_TILES), shared * _QUARTER,
        indices + own * k, start + rows < m, k,
        _in_slots, WIDTH, PAIRING, ERROR, BEST, POINTS, SPAN,
    )  # fmt: skip

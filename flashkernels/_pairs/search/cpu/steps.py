"""The steps of the cell search, for one vector of queries.

The k-th largest of a query's cell maxima, less twice the screen's error, is a floor that the cell
of each of its k best points reaches.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import hardshrink, pad

from flashkernels._pairs.search.cells import (
    FAR,
    INDEX_BITS,
    LAST_POINT,
    MIXED,
    SCORE_BITS,
)
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import subroutine
from flashkernels._runtime.simd import (
    VECTOR_BYTES,
    absolute,
    at_least,
    larger,
    load,
    lowest_lane,
    smaller,
    splat,
    store,
)

LANES = VECTOR_BYTES // 4
QUAD = 4  # the points whose sums stay in registers together
GROUP = 128  # the columns in one running sum, which bounds its error
# Smaller entries are screened as zero: their products would be subnormal, which is slow.
NEGLIGIBLE = 2.0**-48

Array = NDArray[Any]
_inline = partial(subroutine, forceinline=True)
_ANY_ORDER = {"reassoc", "contract"}


class Scratch(NamedTuple):
    """A thread's state for one vector of queries."""

    rows: Array  # where each lane's query lies
    exact: Array  # its unit p and q, (LANES, parts, width)
    rounded: Array  # the same in float32, (parts, width, LANES)
    maxima: Array  # (cells, LANES)
    tops: Array  # the k largest of those, (k, LANES)
    heaps: Array  # the k best keys, (LANES, k)


def new_scratch(parts: int, width: int, cells: int, k: int) -> Scratch:
    rounded = host_buffer((parts, width, LANES), torch.float32)
    rounded[:] = 0  # for the lanes that stay unused
    return Scratch(
        rows=host_buffer(LANES, torch.int64),
        exact=host_buffer((LANES, parts, width), torch.float64),
        rounded=rounded,
        maxima=host_buffer((cells, LANES), torch.float32),
        tops=host_buffer((min(k, cells + 1), LANES), torch.float32),
        heaps=host_buffer((LANES, k), torch.int64),
    )


def quads_of(unit: Tensor, cell: int) -> Array:
    """Points as the screen reads them: (cells, cell / QUAD, width, QUAD), in float32."""
    rounded = hardshrink(pad(unit.float(), (0, 0, 0, -len(unit) % cell)), NEGLIGIBLE)
    return rounded.view(-1, cell // QUAD, QUAD, unit.shape[1]).mT.contiguous().numpy()


@_inline
def to_unit(queries: Array, row: int, kind: int, parts: Array) -> float:
    """Fill in a query's unit p and q. Returns the root of its norm: 0 or NaN if it has none."""
    gain, squares = 1.0, _squares(queries, row, 1.0)
    if not 1 / FAR <= squares <= FAR:
        gain = FAR if squares < 1 else 1 / FAR
        squares = _squares(queries, row, gain)
        if not 0 < squares < math.inf:
            return 0.0 if squares == 0 else math.nan
    norm = math.sqrt(squares)
    inverse = 1 / norm
    for part in range(len(parts)):
        for column in range(parts.shape[1]):
            if kind == MIXED:
                x = queries[row, 2 * column + part]
            elif part == 0:
                x = queries[row, column]
            else:
                x = -queries[row, column - 1] if column % 2 else queries[row, column + 1]
            parts[part, column] = x * gain * inverse
    return math.sqrt(norm) if gain == 1 else math.sqrt(norm) / math.sqrt(gain)


@_inline
def enter(queries: Array, row: int, kind: int, scratch: Scratch, lane: int, indices: Array) -> bool:
    """Put a query in a lane. If it has no direction, give it its indices and return False."""
    root = to_unit(queries, row, kind, scratch.exact[lane])
    if not root > 0:
        for place in range(indices.shape[1]):
            indices[row, place] = place if root == 0 else -1
        return False
    scratch.rows[lane] = row
    for part in range(len(scratch.rounded)):
        for column in range(scratch.rounded.shape[1]):
            entry = scratch.exact[lane, part, column]
            scratch.rounded[part, column, lane] = entry if abs(entry) > NEGLIGIBLE else 0.0
    return True


@_inline
def _squares(queries: Array, row: int, gain: float) -> float:
    total = 0.0
    for column in range(queries.shape[1]):
        total += (queries[row, column] * gain) ** 2
    return total


@_inline
def _group_products(rounded: Array, part: int, points: Array, first: int) -> tuple[Any, ...]:
    width = len(points)
    a = b = c = d = splat(points, 0)
    for column in range(first, min(first + GROUP, width)):
        x = load(rounded, (part * width + column) * LANES)
        at = np.uint64(column)  # an unsigned index needs no wrap-around test
        a += x * splat(points, points[at, 0])
        b += x * splat(points, points[at, 1])
        c += x * splat(points, points[at, 2])
        d += x * splat(points, points[at, 3])
    return a, b, c, d


@_inline
def _products(rounded: Array, part: int, points: Array) -> tuple[Any, ...]:
    """The products of one part of the queries with four points, (width, QUAD)."""
    a, b, c, d = _group_products(rounded, part, points, 0)
    for first in range(GROUP, len(points), GROUP):
        e, f, g, h = _group_products(rounded, part, points, first)
        a, b, c, d = a + e, b + f, c + g, d + h
    return a, b, c, d


@_inline
def scores_of(rounded: Array, points: Array) -> tuple[Any, ...]:
    """The queries' scores with four points, within `float32_error`, and squared for two parts."""
    a, b, c, d = _products(rounded, 0, points)
    if len(rounded) == 1:
        return absolute(a), absolute(b), absolute(c), absolute(d)
    e, f, g, h = _products(rounded, 1, points)
    return a * a + e * e, b * b + f * f, c * c + g * g, d * d + h * h


@subroutine
def screen(rounded: Array, quads: Array, maxima: Array) -> None:
    """Each cell's largest score."""
    for cell in range(len(quads)):
        top = splat(maxima, 0)
        for quad in range(quads.shape[1]):
            a, b, c, d = scores_of(rounded, quads[cell, quad])
            top = larger(larger(larger(a, b), larger(c, d)), top)
        store(maxima, cell * LANES, top)


@subroutine
def find_floors(scratch: Scratch, cells: int, error: float, used: int) -> None:
    """Leave in `tops[0]` the least maximum that a cell with one of the best points can have."""
    maxima, tops, squared = scratch.maxima, scratch.tops, len(scratch.rounded) == 2
    tops[:] = 0
    first = load(tops, 0)  # in a register, where k = 1 has all its work
    for cell in range(0, cells * LANES, LANES):
        entering = load(maxima, cell)
        first, entering = larger(entering, first), smaller(entering, first)
        for place in range(LANES, tops.size, LANES):
            held = load(tops, place)
            store(tops, place, larger(entering, held))
            entering = smaller(entering, held)
    store(tops, 0, first)
    for lane in range(LANES):
        last = np.float64(tops[-1, lane])
        floor = max((math.sqrt(last) if squared else last) - 2 * error, 0.0)
        tops[0, lane] = (floor * floor if squared else floor) if lane < used else np.inf


@subroutine
def settle(scratch: Scratch, unit: Array, members: Array, cells: Array) -> None:
    """Gather in each lane's heap the largest keys of those of `cells` that reach its floor."""
    heaps, floors = scratch.heaps, load(scratch.tops, 0)
    heaps[:] = -1
    for index in range(len(cells)):
        lanes = at_least(load(scratch.maxima, index * LANES), floors)
        while lanes:
            lane = lowest_lane(lanes)
            lanes &= lanes - 1
            for point in members[cells[index]]:
                if point < 0:
                    continue
                _, _, score = cosine(scratch.exact[lane], unit[point])
                key = (np.int64(score * 2.0**SCORE_BITS + 0.5) << INDEX_BITS) | (LAST_POINT - point)
                if key > heaps[lane, 0]:
                    _replace_least(heaps[lane], key)


@_inline(fastmath=_ANY_ORDER)
def cosine(query: Array, point: Array) -> tuple[float, float, float]:
    """Both parts of <point, query>, and its magnitude."""
    re = im = 0.0
    for column in range(len(point)):
        re += query[0, column] * point[column]
    if len(query) == 1:
        return re, im, abs(re)
    for column in range(len(point)):
        im += query[1, column] * point[column]
    return re, im, math.sqrt(re * re + im * im)


@_inline
def _replace_least(heap: Array, key: float) -> None:
    """Put `key` in place of a heap's root, which is its least key."""
    hole, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += heap[child + 1] < heap[child]
        if key <= heap[child]:
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = key


@subroutine
def deliver(scratch: Scratch, used: int, indices: Array) -> None:
    """Empty each lane's heap into its row of the indices, from the last place to the first."""
    for lane in range(used):
        row, heap = scratch.rows[lane], scratch.heaps[lane]
        for place in range(len(heap) - 1, -1, -1):
            indices[row, place] = ~heap[0] & LAST_POINT
            _replace_least(heap[:place], heap[place])

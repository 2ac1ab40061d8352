"""The kernels that find each query's shortlist and score it, in the terms of `metrics.py`.

Directions are 16-bit integers, two columns to a 32-bit word. That halves what one query must read,
and their products are exact and twice as fast as float32's. A tile is multiplied by four queries at
a time, with the points in the vector's lanes. Each query's floor rises as the tiles go by. A point
that reaches it waits in a list, and is scored only if it still does when the list is crowded or the
tiles are done.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from flashkernels._pairs.search.cpu.scores import (
    exact,
    gain_of,
    is_better,
    replace_worst,
    sort_heap,
)
from flashkernels._pairs.search.cpu.steps import LANES, QUAD, Array, replace_least
from flashkernels._pairs.search.metrics import LEAST_POINT_LENGTH, MAGNITUDE, MARGIN
from flashkernels._pairs.search.segments import LOWEST_FLOOR, NO_POINT
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import (
    absolute,
    add_pair_products,
    as_float32,
    at_least,
    load,
    lowest_lane,
    splat,
    sqrt,
    store,
)

_GAIN = 32767.0  # by Cauchy-Schwarz, no sum of two directions' products then passes 2^31


class Points(NamedTuple):
    given: Array
    inverse_norms: Array
    tiles: Array  # (tiles, words, LANES)
    lengths: Array
    present: Array
    query_centre: Array
    coefficients: Array


class Block(NamedTuple):
    """Queries, and for each a heap of the k best points that have been scored."""

    given: Array  # (rows, parts, width), in float64
    scores: Array
    indices: Array
    lengths: Array  # how many have been


class Lists(NamedTuple):
    """A task's state. From `terms` on, each has a row for each query of a block."""

    quads: Array  # the parts' directions, (quads, words, QUAD)
    rounded: Array  # one query's, (parts, 2 words), in 16 bits
    found: Array  # a tile's products with a quad, (QUAD, LANES)
    terms: Array  # the error, the weight, the slack and the gain
    lower_bounds: Array  # a heap of the k largest
    points: Array
    upper_bounds: Array  # of those points
    counts: Array


def new_lists(rows: int, parts: int, words: int, k: int) -> Lists:
    room = 2 * k + 62  # so that thinning a full list usually frees half of it
    return Lists(
        quads=np.zeros((math.ceil(rows * parts / QUAD), words, QUAD), np.int32),
        rounded=np.zeros((parts, 2 * words), np.int16),
        found=host_buffer((QUAD, LANES), torch.float32),
        terms=np.zeros((rows, 4)),
        lower_bounds=np.zeros((rows, k)),
        points=np.zeros((rows, room), np.int32),
        upper_bounds=np.zeros((rows, room), np.float32),
        counts=np.zeros(rows, np.int64),
    )


@subroutine(fastmath={"reassoc", "contract"})
def _round(
    vector: Array, gain: float, centre: Array, least_length: float, rounded: Array
) -> tuple[float, float]:
    """Fill in its direction. Returns its length, and the length of what rounding took."""
    square = lost = 0.0
    for part in range(len(vector)):
        for column in range(len(centre)):
            square += _centred(vector[part, column], gain, centre[column]) ** 2
    length = max(math.sqrt(square), least_length)
    scale = _GAIN / length
    for part in range(len(vector)):
        for column in range(len(centre)):
            entry = _centred(vector[part, column], gain, centre[column]) * scale
            rounded[part, column] = whole = np.rint(entry)
            lost += (entry - whole) ** 2
    return length, math.sqrt(lost) / _GAIN


@subroutine(forceinline=True, fastmath=False)
def _centred(entry: float, gain: float, centre: float) -> float:
    """Apart from its caller, whose arithmetic may be reordered."""
    return entry * gain - centre


@subroutine(forceinline=True)
def _word(rounded: Array, part: int, word: int) -> int:
    return int(rounded[part, 2 * word + 1] << 16 | rounded[part, 2 * word] & 0xFFFF)


@cached_kernel()
def pack_points(
    points: Array, centre: Array, tiles: Array, lengths: Array, roundings: Array,
    inverse_norms: Array, rounded: Array, metric: int, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill these tiles of `segments.Directions`, which hold zeros, from points (n, 1, width)."""
    for tile in range(start, stop):
        for lane, row in enumerate(range(tile, len(points), len(tiles))):
            inverse_norms[row] = gain = gain_of(points[row], metric)
            if math.isnan(gain):
                lengths[tile, lane] = math.nan
                continue
            lengths[tile, lane], roundings[tile, lane] = _round(
                points[row], gain, centre, LEAST_POINT_LENGTH, rounded
            )
            for word in range(tiles.shape[1]):
                tiles[tile, word, lane] = _word(rounded, 0, word)


@subroutine(forceinline=True)
def _enter(points: Points, block: Block, lists: Lists, metric: int, row: int) -> bool:
    """Pack a query, and empty its lists. False if it is bad."""
    c, terms, gain = points.coefficients, lists.terms[row], gain_of(block.given[row], metric)
    if math.isnan(gain):
        return False
    length, rounding = _round(block.given[row], gain, points.query_centre, c[0], lists.rounded)
    terms[0], terms[1] = c[1] * rounding + c[2], c[3] / length
    terms[2], terms[3] = c[4] * length + c[5] / length + c[6], gain
    for part in range(len(lists.rounded)):
        slot = np.uint64(row * len(lists.rounded) + part)
        quad = lists.quads[slot // np.uint64(QUAD)]
        for word in range(len(quad)):
            quad[word, slot % np.uint64(QUAD)] = _word(lists.rounded, part, word)
    lists.counts[row] = block.lengths[row] = 0
    for place in range(block.scores.shape[1]):
        lists.lower_bounds[row, place] = block.scores[row, place] = -math.inf
        block.indices[row, place] = NO_POINT
    return True


@subroutine(forceinline=True)
def _multiply(tile: Array, quad: Array, found: Array) -> None:
    a = b = c = d = splat(tile, 0)
    for word in range(len(quad)):
        x, at = load(tile, word * LANES), np.uint64(word)  # which needs no wrap-around test
        a = add_pair_products(a, x, splat(tile, quad[at, 0]))
        b = add_pair_products(b, x, splat(tile, quad[at, 1]))
        c = add_pair_products(c, x, splat(tile, quad[at, 2]))
        d = add_pair_products(d, x, splat(tile, quad[at, 3]))
    unit = splat(found, _GAIN**-2)
    store(found, 0, as_float32(a) * unit)
    store(found, LANES, as_float32(b) * unit)
    store(found, 2 * LANES, as_float32(c) * unit)
    store(found, 3 * LANES, as_float32(d) * unit)


@cached_kernel()
def sift(points: Points, queries: Block, lists: Lists, metric: int, start: int, stop: int) -> bool:
    """Find each query's best points in these tiles, a block at a time. False for a bad query."""
    parts, found = queries.given.shape[1], lists.found
    for begin in range(0, len(queries.given), len(lists.counts)):
        end = min(begin + len(lists.counts), len(queries.given))
        given, scores, indices, counts = queries
        block = Block(given[begin:end], scores[begin:end], indices[begin:end], counts[begin:end])
        for row in range(end - begin):
            if not _enter(points, block, lists, metric, row):
                return False
        for tile in range(start, stop):
            lengths, present = (
                load(points.lengths, tile * LANES),
                load(points.present, tile * LANES),
            )
            for row in range(end - begin):
                place = row * parts % QUAD
                if not place:
                    _multiply(points.tiles[tile], lists.quads[row * parts // QUAD], found)
                cosines = load(found, place * LANES)
                if parts == 2:
                    others = load(found, (place + 1) * LANES)
                    cosines = sqrt(cosines * cosines + others * others)
                elif metric == MAGNITUDE:
                    cosines = absolute(cosines)
                error = splat(found, lists.terms[row, 0])
                weight = splat(found, lists.terms[row, 1] * (1 - MARGIN))
                bounds = (cosines + error - weight * lengths) * lengths
                bounds += present
                lanes = at_least(bounds, splat(found, _floor(lists, row)))
                if lanes:
                    store(found, place * LANES, bounds)
                    _enlist(points, block, lists, metric, row, tile, lanes, found[place])
        for row in range(end - begin):
            _thin(lists, row, _floor(lists, row))
            _score(points, block, lists, metric, row)
            sort_heap(block.scores[row], block.indices[row])
    return True


@subroutine(forceinline=True)
def _floor(lists: Lists, row: int) -> float:
    return max(lists.lower_bounds[row, 0] - lists.terms[row, 2], LOWEST_FLOOR)


@subroutine(forceinline=True)
def _enlist(
    points: Points, block: Block, lists: Lists,
    metric: int, row: int, tile: int, lanes: int, upper_bounds: Array,
) -> None:  # fmt: skip
    """List the points in these lanes, and raise the floor by their lower bounds."""
    terms, room = lists.terms[row], lists.points.shape[1]
    while lanes:
        lane = lowest_lane(lanes)
        lanes &= lanes - 1
        upper, length = upper_bounds[lane], np.float64(points.lengths[tile, lane])
        lower = upper - length * (2 * terms[0] + 4 * MARGIN * terms[1] * length)
        if lower > lists.lower_bounds[row, 0]:
            replace_least(lists.lower_bounds[row], lower)
        count = lists.counts[row]
        lists.points[row, count] = lane * len(points.tiles) + tile
        lists.upper_bounds[row, count], lists.counts[row] = upper, count + 1
        if count + 1 == room:
            _thin(lists, row, _floor(lists, row))
            if 4 * lists.counts[row] > 3 * room:
                _score(points, block, lists, metric, row)


@subroutine
def _thin(lists: Lists, row: int, floor: float) -> None:
    points, bounds, kept = lists.points[row], lists.upper_bounds[row], 0
    for place in range(lists.counts[row]):
        points[kept], bounds[kept] = points[place], bounds[place]
        kept += bounds[place] >= floor
    lists.counts[row] = kept


@subroutine
def _score(points: Points, block: Block, lists: Lists, metric: int, row: int) -> None:
    """Empty a list into the heap of that query's best points."""
    query, gain, count = block.given[row], lists.terms[row, 3], lists.counts[row]
    scores, indices = block.scores[row], block.indices[row]
    for point in lists.points[row, :count]:
        score = exact(query, gain, points.given[point], points.inverse_norms[point], metric)
        if is_better(score, point, scores[0], indices[0]):
            replace_worst(scores, indices, len(scores), score, point)
    lists.counts[row], block.lengths[row] = 0, block.lengths[row] + count

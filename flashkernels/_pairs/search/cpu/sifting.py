"""The kernels that find each query's shortlist and score it, in the terms of `metrics.py`.

Directions are 16-bit integers, two columns to a 32-bit word. That halves what one query must read,
and their products are exact and twice as fast as float32's. A tile is multiplied by four queries at
a time, with the points in the vector's lanes. A point that reaches a query's floor waits in a list.
Whenever that is full, its lower bounds raise the floor, and for k = 1 each tile's do at once. A
point is scored only if it still reaches the floor when the list stays crowded or the tiles end.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from flashkernels._pairs.search.cpu.ranking import Listed, arrange, deliver, is_better, new_listed
from flashkernels._pairs.search.cpu.scores import exact, gain_of
from flashkernels._pairs.search.cpu.steps import LANES, QUAD, Array
from flashkernels._pairs.search.metrics import LEAST_POINT_LENGTH, MAGNITUDE, MARGIN
from flashkernels._pairs.search.segments import LOWEST_FLOOR, NO_POINT
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import (
    absolute,
    add_pair_products,
    as_float32,
    at_least,
    largest,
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
    coefficients: Array  # the fields of `metrics.Coefficients`


class Block(NamedTuple):
    """Queries, and for each the k best of the points that have been scored, best first."""

    given: Array  # (rows, parts, width)
    scores: Array
    indices: Array
    lengths: Array  # how many have been


class Lists(NamedTuple):
    """A task's state. From `terms` on, each has a row for each query of a block."""

    rounded: Array  # the directions, (rows, parts, 2 words), in 16 bits
    quads: Array  # the same memory, (quads, QUAD, words)
    found: Array  # a tile's products with a quad, (QUAD, LANES)
    listed: Listed  # for one query at a time
    terms: Array  # the error, the weight, the slack and the gain
    floors: Array
    points: Array
    upper_bounds: Array  # of those points
    lower_bounds: Array
    counts: Array


def new_lists(rows: int, parts: int, words: int, k: int) -> Lists:
    room = 2 * k + 14 + LANES  # a list is full with a tile's room left, and thinning halves it
    rounded = np.zeros((QUAD * math.ceil(rows / QUAD), parts, 2 * words), np.int16)
    return Lists(
        rounded=rounded,
        quads=rounded.view(np.int32).reshape(-1, QUAD, words),
        found=host_buffer((QUAD, LANES), torch.float32),
        listed=new_listed(room + k),
        terms=np.zeros((rows, 4)),
        floors=np.zeros(rows),
        points=np.zeros((rows, room), np.int32),
        upper_bounds=np.zeros((rows, room), np.float32),
        lower_bounds=np.zeros((rows, room)),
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
            entry = _centred(vector[part, column], gain, centre[column], 1.0)
            square += entry * entry
    length = max(math.sqrt(square), least_length)
    scale = _GAIN / length
    for part in range(len(vector)):
        for column in range(len(centre)):
            entry = _centred(vector[part, column], gain, centre[column], scale)
            rounded[part, column] = whole = np.rint(entry)
            lost += (entry - whole) * (entry - whole)
    return length, math.sqrt(lost) * (1 / _GAIN)


@subroutine(forceinline=True, fastmath=False)
def _centred(entry: float, gain: float, centre: float, scale: float) -> float:
    """Apart from its caller, whose arithmetic may be reordered."""
    return (entry * gain - centre) * scale


@cached_kernel()
def pack_points(
    points: Array, centre: Array, tiles: Array, lengths: Array, roundings: Array,
    inverse_norms: Array, rounded: Array, words: Array, metric: int, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill these tiles of `segments.Directions`, which hold zeros, from points (n, 1, width).

    `rounded` has room for one direction, and `words` is the same memory in 32 bits.
    """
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
                tiles[tile, word, lane] = words[word]


@subroutine
def _enter(points: Points, block: Block, lists: Lists, metric: int, row: int) -> bool:
    """Pack a query, and empty its lists. False if it is bad."""
    least, per_rounding, error, weight, per_length, times_length, slack = points.coefficients
    terms, gain = lists.terms[row], gain_of(block.given[row], metric)
    if math.isnan(gain):
        return False
    centre, rounded = points.query_centre, lists.rounded[row]
    length, rounding = _round(block.given[row], gain, centre, least, rounded)
    terms[0], terms[1] = per_rounding * rounding + error, weight / length
    terms[2], terms[3] = per_length * length + times_length / length + slack, gain
    lists.floors[row], lists.counts[row], block.lengths[row] = LOWEST_FLOOR, 0, 0
    block.scores[row, -1], block.indices[row, -1] = -math.inf, NO_POINT
    return True


@subroutine
def _multiply(tile: Array, quad: Array, found: Array) -> None:
    a = b = c = d = splat(tile, 0)
    for word in range(len(tile)):
        x, at = load(tile, word * LANES), np.uint64(word)  # which needs no wrap-around test
        a = add_pair_products(a, x, splat(tile, quad[0, at]))
        b = add_pair_products(b, x, splat(tile, quad[1, at]))
        c = add_pair_products(c, x, splat(tile, quad[2, at]))
        d = add_pair_products(d, x, splat(tile, quad[3, at]))
    unit = splat(found, 1 / (_GAIN * _GAIN))
    store(found, 0, as_float32(a) * unit)
    store(found, LANES, as_float32(b) * unit)
    store(found, 2 * LANES, as_float32(c) * unit)
    store(found, 3 * LANES, as_float32(d) * unit)


@cached_kernel()
def sift(points: Points, queries: Block, lists: Lists, metric: int, start: int, stop: int) -> bool:
    """Find each query's best points in these tiles, a block at a time. False for a bad query."""
    parts, found, room = queries.given.shape[1], lists.found, lists.points.shape[1] - LANES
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
                terms = lists.terms[row]
                error, weight = splat(found, terms[0]), splat(found, terms[1] * (1 - MARGIN))
                bounds = (cosines + error - weight * lengths) * lengths
                bounds += present
                lanes = at_least(bounds, splat(found, lists.floors[row]))
                if not lanes:
                    continue
                store(found, place * LANES, bounds)
                if scores.shape[1] == 1:  # the tile's best point sets a floor for the others
                    lane = lowest_lane(at_least(bounds, splat(found, largest(bounds))))
                    lower = _lower_bound(found[place, lane], points.lengths[tile, lane], terms)
                    lists.floors[row] = max(lists.floors[row], lower - terms[2])
                    lanes = at_least(bounds, splat(found, lists.floors[row]))
                _enlist(points.lengths, lists, row, tile, lanes, found[place])
                if lists.counts[row] >= room:
                    _settle(points, block, lists, metric, row, 3 * room // 4)
        for row in range(end - begin):
            _settle(points, block, lists, metric, row, 0)
    return True


@subroutine
def _lower_bound(upper: float, length: float, terms: Array) -> float:
    error, weight = terms[0], terms[1]
    return float(upper - length * (2 * error + 4 * MARGIN * weight * length))


@subroutine
def _enlist(lengths: Array, lists: Lists, row: int, tile: int, lanes: int, uppers: Array) -> None:
    """List the points in these lanes."""
    count = lists.counts[row]
    while lanes:
        lane, lanes = lowest_lane(lanes), lanes & (lanes - 1)
        lower = _lower_bound(uppers[lane], lengths[tile, lane], lists.terms[row])
        lists.upper_bounds[row, count], lists.lower_bounds[row, count] = uppers[lane], lower
        lists.points[row, count], count = lane * len(lengths) + tile, count + 1
    lists.counts[row] = count


@subroutine
def _settle(points: Points, block: Block, lists: Lists, metric: int, row: int, most: int) -> None:
    """Raise a query's floor and thin its list. If that leaves `most` or more, score them all."""
    listed, count = lists.listed, lists.counts[row]
    scores, indices = block.scores[row], block.indices[row]
    own, uppers, lowers = lists.points[row], lists.upper_bounds[row], lists.lower_bounds[row]
    k, kept = len(scores), 0
    if count > k > 1:  # for k = 1, `sift` has raised it already
        for place in range(count):
            listed.scores[place], listed.indices[place] = lowers[place], place
        arrange(listed, count, k - 1, k)
        lists.floors[row] = max(lists.floors[row], listed.scores[k - 1] - lists.terms[row, 2])
    floor = lists.floors[row]
    for place in range(count):
        at, upper = np.uint64(kept), uppers[place]
        own[at], uppers[at], lowers[at] = own[place], upper, lowers[place]
        kept += upper >= floor
    lists.counts[row] = kept
    if kept < most:
        return

    query, gain, held = block.given[row], lists.terms[row, 3], min(block.lengths[row], k)
    count = held
    for point in own[:kept]:
        score = exact(query, gain, points.given[point], points.inverse_norms[point], metric)
        listed.scores[count], listed.indices[count] = score, point
        count += is_better(score, point, scores[-1], indices[-1])
    lists.counts[row], block.lengths[row] = 0, block.lengths[row] + kept
    if count > held or not held:
        for place in range(held):
            listed.scores[place], listed.indices[place] = scores[place], indices[place]
        deliver(listed, count, scores, indices)

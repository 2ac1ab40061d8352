"""Sorting points into tiles, boxing those, and listing the near ones."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.tree.boxes import FAN_OUT, ROUNDING, Reach, Sketch, Tree
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import lowest_lane
from flashkernels._runtime.threads import for_ranges

TILE = 64
LIST_BYTES = 256 << 20  # for the lists that are made at a time

_PROBED = 128  # the most points of a node that choose its axis
_IN_ONE_TASK = 1 << 15

Array = NDArray[Any]
Rule = tuple[bool, bool, bool]  # whether a `Reach` is compact, is exponential, and is padded


def sort(points: Tensor, tile: int = TILE) -> Tensor:
    """An order in which each aligned run of `tile` 2^k rows is cut across its widest axis."""
    n, order = len(points), np.arange(len(points))
    cut = partial(_cut, points.numpy(), order, host_buffer(n, torch.float64))
    size = 1 << (n - 1).bit_length()
    while size > tile:  # level by level, until a task can take a node all the way in its cache
        smallest = size // 2 if size > _IN_ONE_TASK else tile
        for_ranges(partial(cut, size, smallest), math.ceil(n / size), 1 << 25)
        size = smallest
    return torch.from_numpy(order)


@cached_kernel()
def _cut(
    points: Array, order: Array, keys: Array, size: int, smallest: int, start: int, stop: int
) -> None:
    """Halve these nodes of `size` rows again and again, down to `smallest`."""
    begin, end = start * size, min(stop * size, len(order))
    while size > smallest:
        for first in range(begin, end - size // 2, size):
            own, own_keys = order[first : first + size], keys[first : first + size]
            axis = _widest_axis(points, own, max(len(own) // _PROBED, 4))
            for i in range(len(own)):
                own_keys[i] = points[np.uint64(own[i]), axis]
            _select(own_keys, own, size // 2)
        size //= 2


@subroutine(fastmath=True)
def _widest_axis(points: Array, rows: Array, step: int) -> np.uint64:
    widest, width = 0, -1.0
    for axis in range(points.shape[1]):
        origin, total, squares, count = points[rows[0], axis], 0.0, 0.0, 1
        for i in range(step, len(rows), step):
            x = points[np.uint64(rows[i]), axis] - origin
            total, squares, count = total + x, squares + x * x, count + 1
        variance = squares - total * total / count
        if variance > width:
            widest, width = axis, variance
    return np.uint64(widest)


@subroutine
def _select(keys: Array, order: Array, count: int) -> None:
    """Bring the `count` smallest keys to the front, by quickselect with scattered pivots."""
    low, high, state = 0, len(keys), 1
    while low < count < high:
        state = (state * 1103515245 + 12345) % 2**31
        first, third = state % (high - low), (high - low) // 3
        a, b = keys[low + first], keys[low + (first + third) % (high - low)]
        pivot = max(min(a, b), min(max(a, b), keys[low + (first + 2 * third) % (high - low)]))
        middle = _partition(keys, order, low, high, pivot)
        if middle > count:
            high = middle
        elif middle > low:
            low = middle
        else:  # the pivot is the least key, so its copies are set aside
            low = _partition(keys, order, low, high, np.nextafter(pivot, math.inf))


@subroutine
def _partition(keys: Array, order: Array, low: int, high: int, pivot: float) -> int:
    """Keys under the pivot go first; where they end. It swaps every pair, and so never branches."""
    end = np.uint64(low)
    for i in range(np.uint64(low), np.uint64(high)):
        key, row = keys[i], order[i]
        keys[i], order[i] = keys[end], order[end]
        keys[end], order[end] = key, row
        end += np.uint64(key < pivot)
    return np.int64(end)  # type: ignore[return-value]


def boxes(sketch: Sketch, order: Tensor, marks: Tensor | None) -> tuple[Sketch, Tensor, Tensor]:
    """The fields of a `Tree` after its order."""
    n, axes = order.shape[0], sketch.points.shape[1]
    runs = math.ceil(n / (TILE * FAN_OUT))
    tiles, families = (
        np.full((count, 2 * axes + 1, FAN_OUT), -np.inf)
        for count in (runs, math.ceil(runs / FAN_OUT))
    )
    given = *(x.numpy() for x in sketch), np.zeros(0) if marks is None else marks.numpy()
    in_order = host_buffer((n, axes), torch.float64), host_buffer(n, torch.float64)
    task = partial(_box, *given, order.numpy(), *in_order, tiles, families)
    for_ranges(task, runs, 16 * TILE * FAN_OUT * axes)
    sketch = Sketch(*map(torch.from_numpy, in_order))
    return sketch, torch.from_numpy(tiles), torch.from_numpy(families)


@cached_kernel()
def _box(
    points: Array, lengths: Array, marks: Array, order: Array,
    sorted_points: Array, sorted_lengths: Array, tiles: Array, families: Array,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Gather the points of these families, and fill in their nodes, which start empty."""
    axes = points.shape[1]
    for first in range(start * FAN_OUT * TILE, min(stop * FAN_OUT * TILE, len(order)), TILE):
        family, child = divmod(first // TILE, FAN_OUT)
        node, longest = tiles[family, :, child], 0.0
        for place in range(first, min(first + TILE, len(order))):
            row = order[place]
            sorted_lengths[place], longest = lengths[row], max(longest, lengths[row])
            node[-1] = max(node[-1], marks[row] if len(marks) else 0.0)
            for axis in range(axes):
                sorted_points[place, axis] = x = points[row, axis]
                node[axis], node[axes + axis] = max(node[axis], -x), max(node[axes + axis], x)
        parent = families[family // FAN_OUT, :, family % FAN_OUT]
        for field in range(len(node)):
            node[field] += longest * ROUNDING * (field < 2 * axes)
            parent[field] = max(parent[field], node[field])


def lists(
    samples: Tree, queries: Tree, floors: Tensor, reach: Reach
) -> Iterator[tuple[int, Array, Array]]:
    """For runs of tiles of queries: the first, their near tiles, and where each one's list starts.

    There is a floor for each sorted query. All the lists together may not be linear in size.
    """
    trees = samples.tiles, samples.families, queries.tiles, *queries.sketch, floors
    rule = reach.decay == "compact", reach.decay == "exponential", reach.is_padded
    kernel, count = partial(_walk, *(x.numpy() for x in trees), rule), math.ceil(len(floors) / TILE)

    def walk(first: int, last: int, places: Array, listed: Array) -> None:
        for_ranges(partial(kernel, first, places, listed), last - first, 1 << 20)

    starts, first = np.zeros(count + 1, np.int64), 0
    walk(0, count, starts[1:], np.zeros(0, np.int32))
    starts = starts.cumsum()
    while first < count:
        last = max(
            int(starts.searchsorted(starts[first] + LIST_BYTES // 4, "right")) - 1, first + 1
        )
        places = starts[first : last + 1] - starts[first]
        listed = host_buffer(max(places[-1], 1), torch.int32)
        walk(first, last, places, listed)
        yield first, listed, places
        first = last


@subroutine(forceinline=True)
def _can_matter(square: float, room: float, rule: Rule) -> bool:
    """For a squared gap, and a log-weight that lies `room` above the floor."""
    is_compact, is_exponential, has_moment = rule
    if is_compact:
        return square < 1 and room > -math.inf
    u = math.sqrt(square) if is_exponential else square / 2
    return u < room or (has_moment and u < room + 250 and u - math.log1p(u) < room)


@subroutine
def _near_children(family: Array, node: Array, rule: Rule, squares: Array) -> int:
    """A word whose bit i says whether child i can matter to a tile of queries."""
    axes, word = len(node) // 2, 0
    for i in range(FAN_OUT):
        squares[i] = 0
    for axis in range(axes):
        lows, highs, low, high = family[axis], family[axes + axis], node[axis], node[axes + axis]
        for i in range(FAN_OUT):
            below, above = lows[i] + high, low + highs[i]
            overlap = below if below < above else above
            overlap = overlap if overlap < 0 else 0.0
            squares[i] += overlap * overlap
    for i in range(FAN_OUT):
        word |= _can_matter(squares[i], family[-1, i] + node[-1], rule) << i
    return word


@subroutine(forceinline=True)
def _matters_to_any(
    family: Array, child: int, points: Array, margin: float, floors: Array, rule: Rule
) -> bool:
    """A box around a few scattered queries is near much that none of them is."""
    axes = points.shape[1]
    for query in range(len(points)):
        square = 0.0
        for axis in range(axes):
            x = points[query, axis]
            below, above = -family[axis, child] - x, x - family[axes + axis, child]
            gap = (below if below > above else above) - margin
            gap = gap if gap > 0 else 0.0
            square += gap * gap
        if _can_matter(square, family[2 * axes, child] - floors[query], rule):
            return True
    return False


@cached_kernel(allocates=True)
def _walk(
    tiles: Array, families: Array, nodes: Array, points: Array, lengths: Array, floors: Array,
    rule: Rule, first: int, places: Array, listed: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """List the visits of tile `first + i` at `places[i]` or, with no lists, count them there."""
    squares, node = np.zeros(FAN_OUT), np.zeros(nodes.shape[1])
    for i in range(start, stop):
        tile, found, margin = first + i, 0, 0.0
        begin, end = tile * TILE, min((tile + 1) * TILE, len(floors))
        for field in range(len(node) - 1):
            node[field] = nodes[tile // FAN_OUT, field, tile % FAN_OUT]
        node[-1] = -math.inf
        for row in range(begin, end):
            node[-1], margin = max(node[-1], -floors[row]), max(margin, lengths[row] * ROUNDING)
        own, own_floors = points[begin:end], floors[begin:end]
        for run in range(len(families)):
            near = _near_children(families[run], node, rule, squares)
            while near:
                family, near = run * FAN_OUT + lowest_lane(near), near & (near - 1)
                leaves = _near_children(tiles[family], node, rule, squares)
                while leaves:
                    leaf, leaves = lowest_lane(leaves), leaves & (leaves - 1)
                    if _matters_to_any(tiles[family], leaf, own, margin, own_floors, rule):
                        if len(listed):
                            listed[places[i] + found] = family * FAN_OUT + leaf
                        found += 1
        if not len(listed):
            places[i] = found

"""Sorting points into tiles, boxing those, and finding the near ones. The host never waits.

The tiles near a tile of queries are a row of *words*, one for each family, with a bit for each of
its tiles. Beside each word is the count of the bits up to its end. So memory follows from the
shapes alone, and a program can find any stretch of a row's tiles for itself.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.tree.boxes import FAN_OUT, ROUNDING, Reach, Sketch, Tree
from flashkernels._runtime.launch import cdiv, kernel, next_power_of_2

TILE = 128
_FAMILY = tl.constexpr(
    FAN_OUT * TILE
)  # the rows that one program takes, in every kernel but the walk
_PROBED = tl.constexpr(64)  # the points of a large node that choose its axis
_TILE, _FAN_OUT, _ROUNDING = map(tl.constexpr, (TILE, FAN_OUT, ROUNDING))


class Near(NamedTuple):
    """For consecutive tiles of queries. Both are (tiles, families), in int32."""

    words: Tensor
    ends: Tensor


def sort(points: Tensor, tile: int = TILE) -> Tensor:
    """An order in which each aligned run of tile 2^k rows is cut across its widest axis.

    Such a run is a *node*. A sort of all rows cuts the nodes that are larger than a family, in four
    where it can. One program then does all the cuts within a family.
    """
    (n, axes), depth = points.shape, 0
    order, size = torch.arange(n, device=points.device), next_power_of_2(n)
    grid = cdiv(n, _FAMILY.value), 1
    while size > _FAMILY.value:
        keys = torch.empty_like(order, dtype=torch.int32)
        _keys.launch(
            grid, points=points, order=order, keys=keys, n=n, size=size, depth=depth,
            AXES=axes, PADDED_AXES=next_power_of_2(axes), num_warps=8,
        )  # fmt: skip
        order = order[keys.argsort(stable=True)]
        halvings = 2 if size >= 4 * _FAMILY.value else 1
        size, depth = size >> halvings, depth + halvings
    if n > tile:
        _cut_families.launch(
            grid, points=points, order=order, n=n, axes=axes,
            LEVELS=(_FAMILY.value // tile).bit_length() - 1, num_warps=8,
        )  # fmt: skip
    return order


def boxes(sketch: Sketch, order: Tensor, marks: Tensor | None) -> tuple[Sketch, Tensor, Tensor]:
    """The fields of a `Tree` after its order."""
    n, axes, points = len(order), sketch.points.shape[1], sketch.points
    count, in_order = cdiv(n, _FAMILY.value), Sketch(points.new_empty(n, axes), points.new_empty(n))
    tiles = points.new_empty(count, 2 * axes + 1, FAN_OUT)
    families = points.new_full((cdiv(count, FAN_OUT), 2 * axes + 1, FAN_OUT), -torch.inf)
    _box_families.launch(
        (count, 1),
        points=points, lengths=sketch.lengths, order=order, marks=marks,
        sorted_points=in_order.points, sorted_lengths=in_order.lengths,
        tiles=tiles, families=families, n=n, axes=axes, num_warps=8,
    )  # fmt: skip
    return in_order, tiles, families


def near(
    samples: Tree, queries: Tree, floors: Tensor, reach: Reach, first: int, count: int
) -> Near:
    """For `count` tiles of queries from the `first`. There is a floor for each sorted query."""
    runs = len(samples.families)
    words, ends = (floors.new_empty(count, runs * FAN_OUT, dtype=torch.int32) for _ in range(2))
    _walk.launch(
        (count, 1),
        tiles=samples.tiles, families=samples.families, query_tiles=queries.tiles, floors=floors,
        words=words, ends=ends, m=len(floors), first_tile=first, runs=runs,
        AXES=queries.sketch.points.shape[1], DECAY=reach.decay, IS_PADDED=reach.is_padded,
    )  # fmt: skip
    return Near(words, ends)


@triton.jit
def _rising_bits(x):
    """A float32 as an unsigned integer that has the same order."""
    bits = x.to(tl.uint32, bitcast=True)
    return bits ^ tl.where(bits >> 31 == 0, 0x80000000, 0xFFFFFFFF).to(tl.uint32)


@kernel(sizes="n size depth")
def _keys(points, order, keys, n, size, depth, AXES: tl.constexpr, PADDED_AXES: tl.constexpr):
    """A row's key is its node's number, in `depth` bits, then its place along the widest axis.

    Places are floats that count from the cut, so their leading bits tell apart the points near it.
    A width is a variance. The last cut may have left a few points of another cluster at either end,
    and the node is then cut that way again, or each of them would widen a tile of its own.
    """
    first = tl.program_id(0).to(tl.int64) * _FAMILY
    node = first // size
    count = tl.minimum(n - node * size, size)
    probed = tl.load(order + node * size + tl.arange(0, _PROBED) * (count - 1) // (_PROBED - 1))
    axes = tl.arange(0, PADDED_AXES)[None, :]
    probe = tl.load(points + probed[:, None] * AXES + axes, axes < AXES, 0.0)
    deviation = probe - tl.sum(probe, 0)[None, :] / _PROBED
    axis = tl.argmax(tl.sum(deviation * deviation, 0), 0)

    along = tl.load(points + probed * AXES + axis)
    ranks = tl.sum((along[None, :] < along[:, None]).to(tl.int32), 1)
    cut = tl.max(tl.where(ranks <= size // 2 * _PROBED // count, along, -float("inf")))
    rows = first + tl.arange(0, _FAMILY)
    places = tl.load(points + tl.load(order + rows, rows < n, 0) * AXES + axis) - cut
    key = (node << 32 | _rising_bits(places.to(tl.float32)).to(tl.int64)) >> depth
    tl.store(keys + rows, key - 2**31, rows < n)


@triton.jit
def _halve(points, order, count, axes, SIZE: tl.constexpr):
    """Bring the lower half of each node of SIZE rows to its front, among a family's `count` rows.

    A width here is a mean deviation, which a few outliers do not decide. The median is found bit by
    bit, among keys that end in their row's place, and so all differ.
    """
    NODES: tl.constexpr = _FAMILY // SIZE
    lanes, firsts = tl.arange(0, SIZE)[None, :], tl.arange(0, NODES)[:, None] * SIZE
    is_real, sizes = firsts + lanes < count, tl.minimum(tl.maximum(count - firsts, 1), SIZE)
    rows = tl.load(order + firsts + lanes, is_real, 0)
    origins = points + tl.load(order + firsts + sizes // 2, firsts < count, 0) * axes
    widest, places = tl.full((NODES, 1), -1, tl.float32), tl.zeros((NODES, SIZE), tl.float32)
    for axis in range(axes):
        x = (tl.load(points + rows * axes + axis) - tl.load(origins + axis)).to(tl.float32)
        x = tl.where(is_real, tl.minimum(tl.maximum(x, -1e30), 1e30), 0)
        mean = tl.sum(x, 1, keep_dims=True) / sizes
        width = tl.sum(tl.where(is_real, tl.abs(x - mean), 0), 1, keep_dims=True)
        places, widest = tl.where(width > widest, x, places), tl.maximum(widest, width)
    bits = (_rising_bits(places) >> 1).to(tl.int32)
    keys = tl.where(is_real, bits, 2**31 - 1) // SIZE * SIZE + lanes
    median = tl.zeros((NODES, 1), tl.int32)
    for bit in range(31):
        higher = median + (2**30 >> bit)
        below = tl.sum((keys < higher).to(tl.int32), 1, keep_dims=True)
        median = tl.where(below <= SIZE // 2, higher, median)
    lower = tl.cumsum((keys < median).to(tl.int32), 1)  # so far
    tl.debug_barrier()
    tl.store(
        order + firsts + tl.where(keys < median, lower - 1, SIZE // 2 + lanes - lower),
        rows,
        is_real,
    )
    tl.debug_barrier()


@kernel(sizes="n axes")
def _cut_families(points, order, n, axes, LEVELS: tl.constexpr):
    first = tl.program_id(0).to(tl.int64) * _FAMILY
    count = tl.minimum(n - first, _FAMILY).to(tl.int32)
    for level in tl.static_range(LEVELS):
        if count > _FAMILY >> (level + 1):
            _halve(points, order + first, count, axes, _FAMILY >> level)


@triton.jit
def _store_entry(tiles, families, entry, values, is_real):
    """One number of each tile of a family, and the largest as the family's own."""
    values = tl.where(is_real, values, -float("inf"))
    tl.store(tiles + entry * _FAN_OUT + tl.arange(0, _FAN_OUT), values)
    tl.store(families + entry * _FAN_OUT, tl.max(values))


@kernel(sizes="n axes", unaligned="order marks")
def _box_families(
    points, lengths, order, marks, sorted_points, sorted_lengths, tiles, families, n, axes
):
    """On blocks (tiles, rows). Copies of the last row fill the last tile."""
    family, run = tl.program_id(0).to(tl.int64), (2 * axes + 1) * _FAN_OUT
    firsts = family * _FAMILY + tl.arange(0, _FAN_OUT) * _TILE
    places = firsts[:, None] + tl.arange(0, _TILE)[None, :]
    rows, is_real = tl.load(order + tl.minimum(places, n - 1)), firsts < n
    tiles, families = tiles + family * run, families + family // _FAN_OUT * run + family % _FAN_OUT
    length = tl.load(lengths + rows)
    tl.store(sorted_lengths + places, length, places < n)
    margin = tl.max(length, 1) * _ROUNDING
    for axis in range(axes):
        x = tl.load(points + rows * axes + axis)
        tl.store(sorted_points + places * axes + axis, x, places < n)
        _store_entry(tiles, families, axis, margin - tl.min(x, 1), is_real)
        _store_entry(tiles, families, axes + axis, tl.max(x, 1) + margin, is_real)
    mark = tl.zeros_like(margin) if marks is None else tl.max(tl.load(marks + rows), 1)
    _store_entry(tiles, families, 2 * axes, mark, is_real)


@triton.jit
def _is_near(
    nodes, mask, box, floor, AXES: tl.constexpr, DECAY: tl.constexpr, IS_PADDED: tl.constexpr
):
    """For each of these nodes, whether it is near any query in a box."""
    square = tl.zeros(nodes.shape, tl.float64)
    for axis in range(AXES):
        low, high = axis * _FAN_OUT, (AXES + axis) * _FAN_OUT
        below = tl.load(nodes + low, mask) + tl.load(box + high)
        above = tl.load(box + low) + tl.load(nodes + high, mask)
        gap = tl.minimum(tl.minimum(below, above), 0.0)
        square += gap * gap
    mark = tl.load(nodes + 2 * AXES * _FAN_OUT, mask, -float("inf"))
    if DECAY == "compact":
        is_near = (square < 1) & (mark > -float("inf"))
    else:
        decay = tl.sqrt(square) if DECAY == "exponential" else square / 2
        is_near = (decay - tl.log(1 + decay) if IS_PADDED else decay) < mark - floor
    return is_near


@kernel(sizes="m first_tile runs")
def _walk(
    tiles, families, query_tiles, floors, words, ends, m, first_tile, runs,
    AXES: tl.constexpr, DECAY: tl.constexpr, IS_PADDED: tl.constexpr,
):  # fmt: skip
    """One tile of queries tests FAN_OUT families at a time, and then the tiles of the near ones."""
    RUN: tl.constexpr = (2 * AXES + 1) * _FAN_OUT
    own, lanes = (first_tile + tl.program_id(0)).to(tl.int64), tl.arange(0, _FAN_OUT)
    box = query_tiles + own // _FAN_OUT * RUN + own % _FAN_OUT
    floor = tl.min(tl.load(floors + tl.minimum(own * _TILE + tl.arange(0, _TILE), m - 1)))
    row, found = tl.program_id(0).to(tl.int64) * runs * _FAN_OUT, tl.zeros((), tl.int32)
    for run in range(runs):
        numbers, counted = lanes + run * _FAN_OUT, tl.zeros((_FAN_OUT,), tl.int32)
        is_near = _is_near(families + run * RUN + lanes, True, box, floor, AXES, DECAY, IS_PADDED)
        if tl.max(is_near.to(tl.int32)) > 0:
            nodes = tiles + numbers[:, None].to(tl.int64) * RUN + lanes[None, :]
            bits = _is_near(nodes, is_near[:, None], box, floor, AXES, DECAY, IS_PADDED).to(
                tl.int32
            )
            tl.store(words + row + numbers, tl.sum(bits << lanes[None, :], 1))
            counted = tl.cumsum(tl.sum(bits, 1), 0)
        tl.store(ends + row + numbers, found + counted)
        found += tl.max(counted)


@triton.jit
def near_tiles_at(words, ends, families, places):
    """The tiles at these places among the near ones, for one row of `Near`."""
    family, rest = tl.zeros_like(places), families
    while rest > 1:  # a binary search for the first family that ends after each place
        half = rest // 2
        family = tl.where(tl.load(ends + family + half - 1) <= places, family + half, family)
        rest -= half
    rank = places - tl.load(ends + family - 1, family > 0, 0)
    bits = tl.load(words + family)[:, None] >> tl.arange(0, _FAN_OUT)[None, :] & 1
    return family * _FAN_OUT + tl.sum((tl.cumsum(bits, 1) <= rank[:, None]).to(tl.int32), 1)

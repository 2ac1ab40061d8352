"""Sorting points into tiles, and finding the near ones. The host never waits for either.

The tiles near a tile of queries are a row of *words*, one for each family, with a bit for each of
its tiles. Beside each word is the count of the bits up to its end. So memory follows from the
shapes alone, and a program can find any stretch of a row's tiles for itself.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.tree.boxes import FAN_OUT, Reach, Tree
from flashkernels._runtime.launch import kernel, next_power_of_2

TILE = 128
# A node with this many rows is cut in four, which saves a sort. Later cuts even out its shape.
LARGE_NODE = 128 * TILE

_SORTED_IN_PLACE = 4096  # torch sorts rows of up to this many keys in a single launch
_ROWS = tl.constexpr(2 * TILE)  # that one program gives keys to, which all lie in one node
_PROBED = tl.constexpr(64)  # the points of a node that choose its axis
_FAN_OUT = tl.constexpr(FAN_OUT)


class Near(NamedTuple):
    """For consecutive tiles of queries. Both are (tiles, families), in int32."""

    words: Tensor
    ends: Tensor


def sort(points: Tensor) -> Tensor:
    """An order in which each aligned run of TILE 2^k rows is cut across its widest axis."""
    n, axes = points.shape
    size, depth = next_power_of_2(n), 0
    order = torch.arange(n + -n % min(size, _SORTED_IN_PLACE), device=points.device)
    while size > TILE:
        halvings, is_small = 2 if size >= LARGE_NODE else 1, size <= _SORTED_IN_PLACE
        keys = torch.empty_like(order, dtype=torch.int16 if is_small else torch.int32)
        _keys.launch(
            (len(order) // _ROWS.value, 1),
            points=points, order=order, keys=keys,
            n=n, size=size, depth=depth, is_large=halvings - 1,
            AXES=axes, PADDED_AXES=next_power_of_2(axes),
        )  # fmt: skip
        shape = (-1, size) if is_small else (1, -1)
        order = order.view(shape).gather(1, keys.view(shape).argsort(stable=True)).view(-1)
        size, depth = size >> halvings, depth + halvings
    return order[:n]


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
        AXES=queries.sketch.points.shape[1], DECAY=reach.decay, IS_PADDED=reach.is_padded, ROWS=TILE,
    )  # fmt: skip
    return Near(words, ends)


@triton.jit
def _rising_bits(x):
    """A float32 as an unsigned integer that has the same order."""
    bits = x.to(tl.uint32, bitcast=True)
    return bits ^ tl.where(bits >> 31 == 0, 0x80000000, 0xFFFFFFFF).to(tl.uint32)


@kernel(sizes="n size depth is_large")
def _keys(
    points, order, keys, n, size, depth, is_large, AXES: tl.constexpr, PADDED_AXES: tl.constexpr
):
    """A row's key is its node, then the leading bits of its place along the node's widest axis.

    A *node* is an aligned run of `size` rows of `order`, and its number takes `depth` bits. Keys of
    16 bits are sorted node by node, and leave it out. Places are floats that count from the median,
    so a few bits tell apart the points near a cut. Rows beyond the last point stay at the end.

    A small node's width is its mean deviation, which a few outliers do not decide. A large node's
    is its variance. The last cut may have left a few points of another cluster at either end, and
    it is then cut that way again, or each of them would widen a tile of its own.
    """
    first = tl.program_id(0).to(tl.int64) * _ROWS
    node = tl.minimum(first, n - 1) // size
    count = tl.minimum(n - node * size, size)
    probed = tl.load(order + node * size + tl.arange(0, _PROBED) * (count - 1) // (_PROBED - 1))
    axes = tl.arange(0, PADDED_AXES)[None, :]
    probe = tl.load(points + probed[:, None] * AXES + axes, axes < AXES, 0.0)
    deviation = tl.abs(probe - tl.sum(probe, 0)[None, :] / _PROBED)
    axis = tl.argmax(tl.sum(tl.where(is_large != 0, deviation * deviation, deviation), 0), 0)

    along = tl.load(points + probed * AXES + axis)
    ranks = tl.sum((along[None, :] < along[:, None]).to(tl.int32), 1)
    cut = tl.max(tl.where(ranks <= size // 2 * _PROBED // count, along, -float("inf")))
    rows = first + tl.arange(0, _ROWS)
    places = tl.load(points + tl.load(order + rows, rows < n, 0) * AXES + axis) - cut
    bits = _rising_bits(places.to(tl.float32)).to(tl.int64)
    WIDTH: tl.constexpr = keys.dtype.element_ty.primitive_bitwidth
    key = bits >> 16 if WIDTH == 16 else (node << 32 | bits) >> depth
    tl.store(keys + rows, tl.where(rows < n, key, 2**WIDTH - 1) - 2 ** (WIDTH - 1))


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
    AXES: tl.constexpr, DECAY: tl.constexpr, IS_PADDED: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """One tile of queries tests FAN_OUT families at a time, and then the tiles of the near ones."""
    RUN: tl.constexpr = (2 * AXES + 1) * _FAN_OUT
    own, lanes = (first_tile + tl.program_id(0)).to(tl.int64), tl.arange(0, _FAN_OUT)
    box = query_tiles + own // _FAN_OUT * RUN + own % _FAN_OUT
    floor = tl.min(tl.load(floors + tl.minimum(own * ROWS + tl.arange(0, ROWS), m - 1)))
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

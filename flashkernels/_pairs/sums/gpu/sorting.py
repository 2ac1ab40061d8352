"""Sorting points into tiles, with one launch and one radix sort for each level of cuts."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._runtime.launch import cdiv, kernel, next_power_of_2

TILE = 128
# A node with this many rows is cut in four, which saves a sort. Later cuts even out its shape.
LARGE_NODE = 128 * TILE

_ROWS = tl.constexpr(2 * TILE)  # that one program gives keys to, which all lie in one node
_PROBED = tl.constexpr(64)  # the points of a node that choose its axis


def sort(points: Tensor) -> Tensor:
    """An order in which each aligned run of TILE 2^k rows is cut across its widest axis."""
    n, axes = points.shape
    order, keys = torch.arange(n, device=points.device), points.new_empty(n, dtype=torch.int32)
    size, depth = next_power_of_2(n), 0
    while size > TILE:
        halvings = 2 if size >= LARGE_NODE else 1
        _keys.launch(
            (cdiv(n, _ROWS.value), 1),
            points=points, order=order, keys=keys,
            n=n, size=size, depth=depth, is_large=halvings - 1,
            AXES=axes, PADDED_AXES=next_power_of_2(axes),
        )  # fmt: skip
        order = order.gather(0, keys.argsort(stable=True))
        size, depth = size >> halvings, depth + halvings
    return order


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

    A *node* is an aligned run of `size` rows of `order`, and its number takes `depth` bits. Places
    are floats that count from the median, so a few bits tell apart the points near a cut.

    A small node's width is its mean deviation, which a few outliers do not decide. A large node's
    is its variance. The last cut may have left a few points of another cluster at either end, and
    it is then cut that way again, or each of them would widen a tile of its own.
    """
    first = tl.program_id(0).to(tl.int64) * _ROWS
    node = first // size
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
    key = (node << 32 | _rising_bits(places.to(tl.float32)).to(tl.int64)) >> depth
    tl.store(keys + rows, key - 2**31, rows < n)

"""Sorting points into tiles, and listing the tiles that `visits.py` describes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs import tile_tree
from flashkernels._pairs.sums.gpu.sorting import TILE, sort
from flashkernels._pairs.sums.problem import Reduction
from flashkernels._pairs.sums.shapes import COMPACT
from flashkernels._pairs.sums.visits import QueryTiles
from flashkernels._pairs.tile_tree import Tree
from flashkernels._runtime.launch import kernel

__all__ = ["TILE", "count", "fill", "sort"]

_FAN_OUT = tl.constexpr(tile_tree.FAN_OUT)


def count(tree: Tree, queries: QueryTiles, reduction: Reduction) -> Tensor:
    counts = queries.nodes.new_empty(len(queries.nodes), dtype=torch.int64)
    _launch(tree, queries, reduction, counts, counts.view(torch.int32), fills=False)
    return counts


def fill(
    tree: Tree, queries: QueryTiles, reduction: Reduction, starts: Tensor, listed: Tensor
) -> None:
    _launch(tree, queries, reduction, starts, listed, fills=True)


def _launch(
    tree: Tree,
    queries: QueryTiles,
    reduction: Reduction,
    places: Tensor,
    listed: Tensor,
    fills: bool,
) -> None:
    _walk.launch(
        (len(queries.nodes), 1),
        families=tree.families, nodes=queries.nodes, places=places, listed=listed,
        first_middle=tree.first_middle, first_top=tree.first_top,
        tops=len(tree.families) - tree.first_top, fills=int(fills),
        AXES=queries.points.shape[2], HAS_MOMENT=reduction.moment != "none",
        DECAY="compact" if reduction.kernel in COMPACT else reduction.kernel,
        num_warps=1, num_stages=1,
    )  # fmt: skip


@triton.jit
def _near_children(
    families, family, node, AXES: tl.constexpr, DECAY: tl.constexpr, HAS_MOMENT: tl.constexpr
):
    """Whether each child in a family can matter to a tile of queries."""
    rows = families + family * ((2 * AXES + 1) * _FAN_OUT) + tl.arange(0, _FAN_OUT)
    square = tl.zeros((_FAN_OUT,), tl.float64)
    for axis in tl.static_range(AXES):
        below = tl.load(rows + axis * _FAN_OUT) + tl.load(node + AXES + axis)
        above = tl.load(node + axis) + tl.load(rows + (AXES + axis) * _FAN_OUT)
        gap = tl.minimum(tl.minimum(below, above), 0.0)
        square += gap * gap
    room = tl.load(rows + 2 * AXES * _FAN_OUT) + tl.load(node + 2 * AXES)
    if DECAY == "compact":
        is_near = (square < 1) & (room > -float("inf"))
    else:
        u = tl.sqrt(square) if DECAY == "exponential" else square / 2
        is_near = (u - tl.log(1 + u) if HAS_MOMENT else u) < room
    return is_near


@triton.jit
def _next_child(is_near, after):
    """The first of the near children after this one, or FAN_OUT."""
    children = tl.arange(0, _FAN_OUT)
    return tl.min(tl.where(is_near & (children > after), children, _FAN_OUT))


@kernel(sizes="first_middle first_top tops fills", unaligned="nodes")
def _walk(
    families, nodes, places, listed, first_middle, first_top, tops, fills,
    AXES: tl.constexpr, DECAY: tl.constexpr, HAS_MOMENT: tl.constexpr,
):  # fmt: skip
    """List one tile's visits from its place on if it `fills`, and else count them there.

    One compiled kernel does both, so that they agree on a tile at the very edge.
    """
    node, found = nodes + tl.program_id(0) * (2 * AXES + 1), tl.zeros((), tl.int32)
    listed += tl.load(places + tl.program_id(0), fills != 0, 0)
    for top in range(tops):
        middles = _near_children(families, first_top + top, node, AXES, DECAY, HAS_MOMENT)
        i = _next_child(middles, -1)
        while i < _FAN_OUT:
            middle = top * _FAN_OUT + i
            bottoms = _near_children(families, first_middle + middle, node, AXES, DECAY, HAS_MOMENT)
            j = _next_child(bottoms, -1)
            while j < _FAN_OUT:
                bottom = middle * _FAN_OUT + j
                leaves = _near_children(families, bottom, node, AXES, DECAY, HAS_MOMENT)
                if fills != 0:
                    at = listed + found + tl.cumsum(leaves.to(tl.int32), 0) - 1
                    tl.store(at, bottom * _FAN_OUT + tl.arange(0, _FAN_OUT), leaves)
                found += tl.sum(leaves.to(tl.int32))
                j = _next_child(bottoms, j)
            i = _next_child(middles, i)
    if fills == 0:
        tl.store(places + tl.program_id(0), found)

"""The tree search on a GPU. `trees.py` says what a node's bound is, and why none is too low.

A warp takes one query down the tree, best child first, with a node's children or a tile's points
in its lanes. The lanes also hold the best points so far, in order. The warp passes over all that
cannot beat its *floor*, the last of those that it needs. A k above FAN_OUT takes further passes,
each among the points below its *ceiling*, the last one of the pass before.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.search import trees
from flashkernels._pairs.search.gpu.directions import COSINE, EUCLIDEAN
from flashkernels._pairs.search.gpu.scores import is_better, narrow_query, narrow_scores
from flashkernels._pairs.search.metrics import OutOfRange
from flashkernels._pairs.search.segments import NO_POINT, Found
from flashkernels._pairs.tree.boxes import FAN_OUT
from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import kernel

_LANES, _NO_POINT = tl.constexpr(FAN_OUT), tl.constexpr(NO_POINT)
_ONE_AND_SLACK = tl.constexpr(1 + trees.CHORD_SLACK)
_CLOSED = tl.constexpr(-(2**31))  # below the key of every score


def best(tree: trees.PointTree, queries: Tensor, k: int, metric: int) -> Found:
    """For contiguous queries (m, width)."""
    m, width = queries.shape
    scores, indices = tree.points.new_empty(m, k), tree.order.new_empty(m, k)
    lengths = queries.new_empty(m, dtype=torch.int32)
    with on_device_of(queries):
        _walk.launch(
            (m, 1),
            queries=queries, points=tree.points, boxes=tree.boxes, marks=tree.marks,
            firsts=tree.firsts, scores=scores, indices=indices, lengths=lengths, k=k,
            METRIC=metric, WIDTH=width, TOP=len(tree.firsts) - 1, num_warps=1,
        )  # fmt: skip
    if int(lengths.min()) < 0:
        raise OutOfRange
    return Found(scores, indices, lengths)


@kernel(sizes="k", unaligned="queries")
def _walk(
    queries, points, boxes, marks, firsts, scores, indices, lengths, k,
    METRIC: tl.constexpr, WIDTH: tl.constexpr, TOP: tl.constexpr,
):  # fmt: skip
    """Fill one row of a `Found`. A bad query's length is -1."""
    row, lanes = tl.program_id(0).to(tl.int64), tl.arange(0, _LANES)
    query, is_good = narrow_query(queries + row * WIDTH, METRIC, WIDTH)
    nothing = tl.full((_LANES,), -float("inf"), tl.float64)
    nobody = tl.full((_LANES,), _NO_POINT, tl.int32)
    ceiling, ceiling_index, opened = -nothing, nobody, tl.zeros((), tl.int32)
    for done in range(0, tl.where(is_good, k, 0), _LANES):
        last = tl.minimum(k - done, _LANES) - 1 + tl.zeros_like(lanes)
        kept, kept_index, ceiling, ceiling_index, opened = _visit(
            (points, boxes, marks, firsts), query, (last, ceiling, ceiling_index),
            tl.zeros((), tl.int32), nothing, nobody, nothing, nobody, opened, METRIC, TOP,
        )  # fmt: skip
        tl.store(scores + row * k + done + lanes, kept, lanes <= last)
        tl.store(indices + row * k + done + lanes, kept_index, lanes <= last)
    tl.store(lengths + row, tl.where(is_good, tl.minimum(opened, 2**25) * _LANES, -1))


@triton.jit
def _visit(
    tree, query, limits, number, kept, kept_index, floor, floor_index, opened,
    METRIC: tl.constexpr, LEVEL: tl.constexpr,
):  # fmt: skip
    """Search the node with this number among those of its level, where level 0 has the tiles.

    It returns the new values of its five arguments from `kept` on. `opened` counts the nodes.
    """
    points, boxes, marks, firsts = tree
    last, ceiling, ceiling_index = limits
    lanes, at = tl.arange(0, _LANES), number.to(tl.int64)
    if LEVEL == 0:
        starts = points + at * (len(query) * _LANES) + lanes
        bounds = narrow_scores(query, starts, None, METRIC, _LANES)
    else:
        at += tl.load(firsts + LEVEL)
        run = boxes + (at - tl.load(firsts + 1)) * (2 * len(query) * _LANES) + lanes
        bounds = _bounds(query, run, METRIC)
    mark = tl.load(marks + at * _LANES + lanes)
    is_open = mark > -float("inf")
    index = tl.where(is_open, -mark, 0.0).to(tl.int32)
    is_open &= is_better(bounds, index, floor, floor_index)
    if LEVEL == 0:
        is_open &= is_better(ceiling, ceiling_index, bounds, index)

    high, low = _keys(bounds)
    high = tl.where(is_open, high, _CLOSED)
    top, opened = tl.max(high), opened + 1
    while top > _CLOSED:
        lane = ~tl.max(tl.where(high == top, low, 0)) & (_LANES - 1)
        if LEVEL == 0:
            chosen = lane + tl.zeros_like(lanes)
            new, new_index = tl.gather(bounds, chosen, 0), tl.gather(index, chosen, 0)
            kept, kept_index = _inserted(kept, kept_index, new, new_index)
            floor, floor_index = tl.gather(kept, last, 0), tl.gather(kept_index, last, 0)
        else:
            kept, kept_index, floor, floor_index, opened = _visit(
                tree, query, limits, number * _LANES + lane,
                kept, kept_index, floor, floor_index, opened, METRIC, LEVEL - 1,
            )  # fmt: skip
        high = tl.where(
            (lanes != lane) & is_better(bounds, index, floor, floor_index), high, _CLOSED
        )
        top = tl.max(high)
    return kept, kept_index, floor, floor_index, opened


@triton.jit
def _bounds(query, run, METRIC: tl.constexpr):
    """The best score that each of a node's children may hold."""
    squares = tl.zeros(run.shape, tl.float64)
    product = squares
    for column in tl.static_range(len(query)):
        entry = query[column]
        minus_low = tl.load(run + column * _LANES)
        high = tl.load(run + (len(query) + column) * _LANES)
        below, above = -entry - minus_low, entry - high
        gap = tl.where(below > 0, below, tl.where(above > 0, above, 0.0))
        squares = tl.fma(gap, gap, squares)
        product = tl.fma(tl.where(entry > 0, high, minus_low), tl.abs(entry), product)
    if METRIC == COSINE:
        product = tl.minimum(product, tl.full((), _ONE_AND_SLACK, tl.float64) - 0.5 * squares)
    return -squares if METRIC == EUCLIDEAN else product


@triton.jit
def _keys(bounds):
    """Two words that order the lanes, since a warp finds the largest word in one instruction.

    The second ends in the lane, counted down, in place of a bound's last bits. Those bits can only
    change the order of the visits.
    """
    bits = bounds.to(tl.int64, bitcast=True)
    high, sign = (bits >> 32).to(tl.int32), (bits >> 63).to(tl.int32)
    low = (bits.to(tl.int32) ^ sign) >> 1 & (2**31 - _LANES)
    return high ^ (sign & (2**31 - 1)), low | (_LANES - 1 - tl.arange(0, _LANES))


@triton.jit
def _inserted(kept, kept_index, new, new_index):
    """The points that the new one beats move up a lane."""
    lanes = tl.arange(0, _LANES)
    before = tl.maximum(lanes - 1, 0)
    other, other_index = tl.gather(kept, before, 0), tl.gather(kept_index, before, 0)
    takes_other = (lanes > 0) & is_better(new, new_index, other, other_index)
    changes = is_better(new, new_index, kept, kept_index)
    return (
        tl.where(changes, tl.where(takes_other, other, new), kept),
        tl.where(changes, tl.where(takes_other, other_index, new_index), kept_index),
    )

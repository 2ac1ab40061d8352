"""Spreading and gathering on a GPU.

Samples are added to the nodes with integer atomics, whose order cannot change the sum. A small
grid has several copies, so that fewer additions queue for one address.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._pairs.sums.grid import QUANTUM, STEP, WINDOW, Grid
from flashkernels._pairs.sums.problem import Problem
from flashkernels._runtime.launch import cdiv, kernel

# By d: the points of a program, and the nodes of their windows in one step.
SPREAD_TILES = {1: (4, 32), 2: (4, 128), 3: (4, 128)}
GATHER_TILES = {1: (128, 2), 2: (16, 32), 3: (8, 32)}
_COPIED_NODES, _MOST_COPIES = 1 << 20, 64

_WINDOW, _RATE = tl.constexpr(WINDOW), tl.constexpr(-(STEP**2) * math.log2(math.e))


def convolve(problem: Problem, grid: Grid) -> Tensor:
    data, queries, count = problem.data, problem.queries, math.prod(grid.shape)
    (n, d), m, (size_x, size_y, size_z) = data.shape, len(queries), (*grid.shape, 1, 1)[:3]
    frame = grid.frame.to(data.device, non_blocking=True)
    copies = min(max(_COPIED_NODES // count, 1), _MOST_COPIES)
    # A node's sum is at most the total weight, which takes all but one bit of an int64.
    exponent = -math.ceil(problem.weights.log_total / math.log(2) + math.log2(QUANTUM) - 0.99)
    sums = data.new_zeros(copies, count, dtype=torch.int64)
    rows, width = SPREAD_TILES[d]
    _spread.launch(
        (cdiv(n, rows), 1),
        data=data, frame=frame, log_weights=problem.weights.log2, sums=sums,
        n=n, size_x=size_x, size_y=size_y, size_z=size_z, copies=copies, exponent=exponent,
        D=d, ROWS=rows, WIDTH=width,
    )  # fmt: skip
    nodes = (sums.sum(0) if copies > 1 else sums[0]).float().mul_(2.0**-exponent)

    found = data.new_empty(m, 1 + problem.columns, dtype=torch.float32)
    rows, width = GATHER_TILES[d]
    _gather.launch(
        (cdiv(m, rows), 1),
        queries=queries, frame=frame, nodes=nodes, found=found,
        m=m, size_x=size_x, size_y=size_y, size_z=size_z,
        MOMENT=problem.reduction.moment, D=d, ROWS=rows, WIDTH=width,
    )  # fmt: skip
    return found


@triton.jit
def _window(points, frame, rows, count, size, AXIS: tl.constexpr, D: tl.constexpr):
    """Along one axis: a window's first node, and its point's place from there less WINDOW / 2.

    A point that is far from the grid is put just out of its reach. Beyond D there is no axis.
    """
    first, lag = 0, 0.0
    if AXIS < D:
        x = tl.load(points + rows * D + AXIS, rows < count, other=0).to(tl.float64)
        place = (x - tl.load(frame + AXIS)) * tl.load(frame + D + AXIS) + size // 2
        place = tl.where(
            rows < count, tl.minimum(tl.maximum(place, -_WINDOW), size + _WINDOW), -_WINDOW
        )
        first = tl.floor(place).to(tl.int32) - (_WINDOW // 2 - 1)
        lag = (place - tl.floor(place) - 1).to(tl.float32)
    return first, lag


@triton.jit
def _node(index, window, AXIS: tl.constexpr, D: tl.constexpr):
    """Along one axis, for each of a window's nodes: its place, and its distance from the point."""
    place, distance = 0, 0.0
    if AXIS < D:
        k = index // _WINDOW ** (D - 1 - AXIS) % _WINDOW
        place, distance = window[0] + k, (k - _WINDOW // 2).to(tl.float32) - window[1]
    return place, distance


@kernel(sizes="n size_x size_y size_z copies exponent", unaligned="data")
def _spread(
    data, frame, log_weights, sums, n, size_x, size_y, size_z, copies, exponent,
    D: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """sums[g] += round(2^exponent w exp(-|g - x|^2)) for the nodes g of each sample's window."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    along_x = _window(data, frame, rows, n, size_x, 0, D)
    along_y = _window(data, frame, rows, n, size_y, 1, D)
    along_z = _window(data, frame, rows, n, size_z, 2, D)
    weight = ((exponent + 127) << 23).to(tl.float32, bitcast=True)
    if log_weights is not None:
        weight *= tl.exp2(tl.load(log_weights + rows, rows < n, other=0)).to(tl.float32)
    sums += tl.program_id(0) % copies * (size_x * size_y * size_z)
    for first in range(0, _WINDOW**D, WIDTH):
        index = first + tl.arange(0, WIDTH)[None, :]
        i, x = _node(index, along_x, 0, D)
        j, y = _node(index, along_y, 1, D)
        k, z = _node(index, along_z, 2, D)
        term = (tl.exp2((x * x + y * y + z * z) * _RATE) * weight + 0.5).to(tl.int64)
        inside = (i >= 0) & (i < size_x) & (j >= 0) & (j < size_y) & (k >= 0) & (k < size_z)
        wanted = inside & (index < _WINDOW**D) & (term > 0)
        tl.atomic_add(sums + ((i * size_y + j) * size_z + k), term, wanted, sem="relaxed")


@kernel(sizes="m size_x size_y size_z", unaligned="queries")
def _gather(
    queries, frame, nodes, found, m, size_x, size_y, size_z,
    MOMENT: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, WIDTH: tl.constexpr,
):  # fmt: skip
    """The sums that `grid.Convolve` describes."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    along_x = _window(queries, frame, rows, m, size_x, 0, D)
    along_y = _window(queries, frame, rows, m, size_y, 1, D)
    along_z = _window(queries, frame, rows, m, size_z, 2, D)
    inside = (along_x[0] >= 0) & (along_x[0] <= size_x - _WINDOW)
    if D > 1:
        inside &= (along_y[0] >= 0) & (along_y[0] <= size_y - _WINDOW)
    if D > 2:
        inside &= (along_z[0] >= 0) & (along_z[0] <= size_z - _WINDOW)

    total = tl.zeros((ROWS, WIDTH), tl.float32)
    by_x, by_y, by_z = total, total, total
    for first in range(0, _WINDOW**D, WIDTH):
        index = first + tl.arange(0, WIDTH)[None, :]
        i, x = _node(index, along_x, 0, D)
        j, y = _node(index, along_y, 1, D)
        k, z = _node(index, along_z, 2, D)
        square = x * x + y * y + z * z
        term = tl.load(nodes + ((i * size_y + j) * size_z + k), inside & (index < _WINDOW**D), 0)
        term *= tl.exp2(square * _RATE)
        total += term
        by_x += term * (square if MOMENT == "energy" else x)
        by_y += term * y
        by_z += term * z

    columns: tl.constexpr = D if MOMENT == "offset" else 1 if MOMENT == "energy" else 0
    sums = (total, by_x, by_y, by_z)
    for column in tl.static_range(1 + columns):
        value = tl.where(inside, tl.sum(sums[column], 1, keep_dims=True), float("nan"))
        tl.store(found + rows * (1 + columns) + column, value, rows < m)

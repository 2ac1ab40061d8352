"""Points in blocks, (blocks, d, BLOCK), and in the tree's order if there is one.

Float32 blocks are centred and scaled. Float64 blocks are the points as they are. Each member of a
batch has whole blocks of its own.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.sums.bounds import DIFFERENCE_CLIP
from flashkernels._pairs.sums.problem import CENTRE_ROWS, CENTRE_TRIM, Problem
from flashkernels._pairs.sums.shapes import SCALE
from flashkernels._pairs.tree.cpu import TILE as BLOCK
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.threads import for_ranges

Floats = NDArray[Any]
Rows = NDArray[np.int64]

NO_ROWS: Rows = np.zeros(0, np.int64)  # in place of an order, or of samples to leave out


class Samples(NamedTuple):
    """All of a sweep that depends only on the samples. Distances are in the problem's `unit`."""

    blocks: Floats
    log_weights: Floats  # (blocks, BLOCK): log2 w, and -inf where a block is filled up
    centres: Floats  # (members, d)
    farthest: float  # of the samples from their centre
    offset: float  # of the centres from the origin


def pack_samples(
    problem: Problem, order: Rows, scale: Floats, dtype: torch.dtype, is_local: bool
) -> Samples:
    """For local centres they stay in float64, since each block of queries packs them anew."""
    data, log2 = _by_member(problem.data, problem.members), problem.weights.log2
    members, n, d = data.shape
    centres = np.zeros((members, d))
    offset = _find_centres(data, scale, centres, np.zeros((members, 4, d)))
    blocks, radius = _packed(
        data, order, centres, False, scale, torch.float64 if is_local else dtype
    )
    log_weights = host_buffer((members, len(blocks) // members * BLOCK), dtype)
    log_weights[:, :n], log_weights[:, n:] = 0, -np.inf
    if log2 is not None:
        log_weights[:, :n] = log2.numpy()[order] if len(order) else log2.numpy().reshape(-1, n)
    return Samples(blocks, log_weights.reshape(-1, BLOCK), centres, float(radius.max()), offset)


def pack_queries(
    problem: Problem, order: Rows, scale: Floats, dtype: torch.dtype, centres: Floats | None
) -> tuple[Floats, Floats, Floats]:
    """The blocks, each query's distance from its centre, and the centres.

    Unless those of the members are given, each block has its own.
    """
    queries, is_local = _by_member(problem.queries, problem.members), centres is None
    if centres is None:
        centres = np.zeros((math.ceil(queries.shape[1] / BLOCK), len(scale)))
    return *_packed(queries, order, centres, is_local, scale, dtype), centres


def _by_member(points: Tensor, members: int) -> Floats:
    return points.numpy().reshape(members, -1, points.shape[1])


def _packed(
    points: Floats, order: Rows, centres: Floats, is_local: bool, scale: Floats, dtype: torch.dtype
) -> tuple[Floats, Floats]:
    members, rows, d = points.shape
    blocks = host_buffer((members * math.ceil(rows / BLOCK), d, BLOCK), dtype)
    radius = np.zeros(members * rows)
    pack = partial(_pack, points, order, centres, is_local, scale, blocks, radius)
    for_ranges(pack, len(blocks), BLOCK * d * 64)
    return blocks, radius


@cached_kernel()
def _find_centres(points: Floats, scale: Floats, centres: Floats, zeros: Floats) -> float:
    """As `CENTRE_ROWS` describes them. It returns the farthest one's distance from the origin.

    `zeros`, (members, 4, d), is for summing in.
    """
    (members, n, d), farthest = points.shape, 0.0
    count = min(n, CENTRE_ROWS)
    for member in range(members):
        sums, square = zeros[member], 0.0
        mean, deviation, total, kept = sums[0], sums[1], sums[2], sums[3]
        for k in range(count):
            row = k * n // count
            for axis in range(d):
                mean[axis] += points[member, row, axis] / count
        for k in range(count):
            row = k * n // count
            for axis in range(d):
                deviation[axis] += abs(points[member, row, axis] - mean[axis]) / count
        for k in range(count):
            row = k * n // count
            for axis in range(d):
                x = points[member, row, axis]
                is_kept = abs(x - mean[axis]) <= CENTRE_TRIM * deviation[axis]
                total[axis] += x if is_kept else 0.0
                kept[axis] += is_kept
        for axis in range(d):
            centres[member, axis] = total[axis] / kept[axis]
            scaled = centres[member, axis] * scale[axis]
            square += scaled * scaled
        farthest = max(farthest, square)
    return math.sqrt(farthest) / SCALE


@subroutine
def _find_middle(points: Floats, rows: Rows, centre: Floats) -> None:
    """Of the box around these rows, or around all if there are none."""
    for axis in range(len(centre)):
        low, high = math.inf, -math.inf
        for k in range(len(rows) or len(points)):
            x = points[rows[k] if len(rows) else k, axis]
            low, high = min(low, x), max(high, x)
        centre[axis] = low / 2 + high / 2


@cached_kernel()
def _pack(
    points: Floats, order: Rows, centres: Floats, is_local: bool, scale: Floats,
    blocks: Floats, radius: Floats, start: int, stop: int,
) -> None:  # fmt: skip
    """`radius` is in the points' own order. If `is_local`, it finds each block's centre too."""
    raw, each = blocks.itemsize == 8, len(blocks) // len(points)
    for block in range(start, stop):
        member, first = block // each, block % each * BLOCK
        own, centre = points[member], centres[block if is_local else member]
        count = min(BLOCK, len(own) - first)
        rows = order[first : first + count]
        if is_local:
            _find_middle(own if len(order) else own[first : first + count], rows, centre)
        for axis in range(own.shape[1] if count < BLOCK else 0):
            for lane in range(BLOCK):
                blocks[block, axis, lane] = 0
        for lane in range(count):
            row, square = rows[lane] if len(order) else first + lane, 0.0
            for axis in range(own.shape[1]):
                z = (own[row, axis] - centre[axis]) * scale[axis]
                square += z * z
                clipped = min(max(z, -DIFFERENCE_CLIP), DIFFERENCE_CLIP)
                blocks[block, axis, lane] = own[row, axis] if raw else clipped
            radius[member * len(own) + row] = math.sqrt(square) / SCALE

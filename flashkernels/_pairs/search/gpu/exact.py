"""Products of queries and points in float64."""

import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.search.gpu.operands import REAL, load_parts

# Unit points are stored as (blocks, width, BLOCK): neighbouring threads read neighbouring points,
# and a thread's columns lie at constant offsets.
BLOCK = tl.constexpr(256)


def in_blocks(unit: Tensor, count: int) -> Tensor:
    """The unit points in that layout, with zero points up to `count`."""
    padded = pad(unit, (0, 0, 0, count - len(unit)))
    return padded.view(-1, BLOCK.value, unit.shape[1]).mT.contiguous()


@triton.jit
def products(query, unit, points, WIDTH: tl.constexpr, PAIRING: tl.constexpr, SPAN: tl.constexpr):
    """Both parts of <point, query> for (ROWS, any) points. `query` is as `load_parts` takes it.

    A program with one query can give the first axis to SPAN columns at a time instead.
    """
    points = points.to(tl.uint32)
    unit += (points // BLOCK).to(tl.int64) * (WIDTH * BLOCK) + points % BLOCK
    re = tl.zeros((points.shape[0] * SPAN, points.shape[1]), tl.float64)
    im = re
    for first in tl.range(0, WIDTH, SPAN, loop_unroll_factor=min(WIDTH // SPAN, 8)):
        columns = first if SPAN == 1 else first + tl.arange(0, SPAN)[:, None]
        p, q = load_parts(*query, columns, WIDTH, PAIRING)
        entries = tl.load(unit + columns * BLOCK, columns < WIDTH, 0.0)
        re += entries * p
        im += entries * q
    if SPAN > 1:
        re, im = tl.sum(re, 0, keep_dims=True), tl.sum(im, 0, keep_dims=True)
    return re, im


@triton.jit
def magnitude(re, im, PAIRING: tl.constexpr):
    return tl.abs(re) if PAIRING == REAL else tl.sqrt(re * re + im * im)

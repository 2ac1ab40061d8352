"""Products of signals and atoms in float64."""

import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.search.gpu.operands import REAL, load_parts

# Unit atoms are stored as (blocks, width, BLOCK): neighbouring threads read neighbouring atoms, and
# a thread's columns lie at constant offsets.
BLOCK = tl.constexpr(256)


def in_blocks(unit: Tensor, count: int) -> Tensor:
    """The unit atoms in that layout, with zero atoms up to `count`."""
    padded = pad(unit, (0, 0, 0, count - len(unit)))
    return padded.view(-1, BLOCK.value, unit.shape[1]).mT.contiguous()


@triton.jit
def products(signal, unit, atoms, WIDTH: tl.constexpr, PAIRING: tl.constexpr, SPAN: tl.constexpr):
    """Both parts of <atom, signal> for (ROWS, any) atoms. `signal` is as `load_parts` takes it.

    A program with one signal can give the first axis to SPAN columns at a time instead.
    """
    atoms = atoms.to(tl.uint32)
    unit += (atoms // BLOCK).to(tl.int64) * (WIDTH * BLOCK) + atoms % BLOCK
    re = tl.zeros((atoms.shape[0] * SPAN, atoms.shape[1]), tl.float64)
    im = re
    for first in tl.range(0, WIDTH, SPAN, loop_unroll_factor=min(WIDTH // SPAN, 8)):
        columns = first if SPAN == 1 else first + tl.arange(0, SPAN)[:, None]
        p, q = load_parts(*signal, columns, WIDTH, PAIRING)
        entries = tl.load(unit + columns * BLOCK, columns < WIDTH, 0.0)
        re += entries * p
        im += entries * q
    if SPAN > 1:
        re, im = tl.sum(re, 0, keep_dims=True), tl.sum(im, 0, keep_dims=True)
    return re, im


@triton.jit
def magnitude(re, im, PAIRING: tl.constexpr):
    return tl.abs(re) if PAIRING == REAL else tl.sqrt(re * re + im * im)

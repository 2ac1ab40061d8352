"""Unit atoms and unit signals as pairs of float16 halves, x = hi + lo, in chunks of DEPTH columns.

A chunk is [hi | lo], and a signal has a row of chunks for p, then one for q if it has two parts.
A NARROW chunk is too short for a product of its own. There the atom is [lo | hi | hi | lo], for one
product with the signal's chunk taken twice.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._runtime.launch import kernel
from flashkernels._pairs.search import magnitudes as _search

REAL, MIXED, COMPLEX = map(tl.constexpr, (_search.REAL, _search.MIXED, _search.COMPLEX))
LANES = tl.constexpr(64)  # the cells in a segment of the dictionary
# Both sides are scaled by this, so that float16 keeps the low halves of small entries.
HALF_GAIN = tl.constexpr(1024.0)
NARROW = tl.constexpr(8)
_FAR = tl.constexpr(_search.FAR)


def pack_atoms(unit: Tensor, cell: int, depth: int, lanes: int = LANES.value) -> Tensor:
    """(segments, cell, chunks, lanes, halves). A segment's tile t has atom t of each cell."""
    n, width = unit.shape
    padding = (0, -width % depth, 0, -n % (cell * lanes))
    scaled = pad(unit.float().mul_(HALF_GAIN.value), padding)
    scaled = scaled.view(-1, lanes, cell, triton.cdiv(width, depth), depth).permute(0, 2, 3, 1, 4)
    hi = scaled.half()
    lo = scaled.sub_(hi).half()
    return torch.cat([lo, hi, hi, lo] if depth == NARROW.value else [hi, lo], -1).contiguous()


@triton.jit
def load_parts(signals, rows, gain, wanted, columns, WIDTH: tl.constexpr, PAIRING: tl.constexpr):
    """These columns of p and of q, times `gain`, in float64. A real signal's q is a copy of p."""
    inside = wanted & (columns < WIDTH)
    at = (rows * WIDTH + columns) * (2 if PAIRING == MIXED else 1)
    p = tl.load(signals + at, inside, 0.0).to(tl.float64)
    q = p
    if PAIRING == MIXED:
        q = tl.load(signals + at + 1, inside, 0.0).to(tl.float64)
    if PAIRING == COMPLEX:
        q = tl.load(signals + (at ^ 1), inside, 0.0).to(tl.float64)
        q = tl.where(columns % 2 == 0, q, -q)
    if signals.dtype.element_ty == tl.float64:  # any other signal's gain is 1
        p, q = p * gain, q * gain
    return p, q


@triton.jit
def _squares(signals, rows, gain, present, columns, WIDTH: tl.constexpr, PAIRING: tl.constexpr):
    total = tl.zeros((rows.shape[0], columns.shape[1]), tl.float64)
    for first in range(0, WIDTH, columns.shape[1]):
        p, q = load_parts(signals, rows, gain, present, first + columns, WIDTH, PAIRING)
        total += p * p + q * q if PAIRING == MIXED else p * p
    return tl.sum(total, 1, keep_dims=True)


@triton.jit
def _store_halves(at, x, DEPTH: tl.constexpr):
    x = x.to(tl.float32)
    hi = x.to(tl.float16)
    tl.store(at, hi)
    tl.store(at + DEPTH, (x - hi.to(tl.float32)).to(tl.float16))


@kernel(sizes="m", unaligned="signals")
def pack_signals(
    signals, halves, gains, inverse_norms, m,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """`halves` is (padded m, parts, chunks, 2 DEPTH), and a unit signal is x gain inverse_norm.

    The gain is a power of two that keeps the squares in range. The inverse norm is 0 for a zero
    signal and for padding, and NaN for a signal that is not finite.
    """
    parts: tl.constexpr = 1 if PAIRING == REAL else 2
    pitch: tl.constexpr = (WIDTH + DEPTH - 1) // DEPTH * 2 * DEPTH
    start = tl.program_id(0).to(tl.int64) * ROWS
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH)[None, :]
    signals += start * (2 * WIDTH if PAIRING == MIXED else WIDTH)
    present = rows < m - start

    gain = tl.full((ROWS, 1), 1, tl.float64)
    squares = _squares(signals, rows, gain, present, columns, WIDTH, PAIRING)
    if signals.dtype.element_ty == tl.float64:
        far = gain * tl.full((), _FAR, tl.float64)
        gain = tl.where(squares > far, 1 / far, tl.where(squares * far < 1, far, gain))
        squares = _squares(signals, rows, gain, present, columns, WIDTH, PAIRING)
        tl.store(gains + start + rows, gain)
    inverse = tl.where(squares > 0, 1 / tl.sqrt(squares), 0.0)
    tl.store(inverse_norms + start + rows, tl.where(squares < float("inf"), inverse, float("nan")))

    halves += start * (parts * pitch) + rows * (parts * pitch) + columns
    for first in range(0, WIDTH, DEPTH):
        p, q = load_parts(signals, rows, gain, present, first + columns, WIDTH, PAIRING)
        _store_halves(halves + 2 * first, p * (inverse * HALF_GAIN), DEPTH)
        if parts == 2:
            _store_halves(halves + pitch + 2 * first, q * (inverse * HALF_GAIN), DEPTH)

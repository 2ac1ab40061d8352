"""The kernels of a grouped search: locate each signal, plan each block, and screen its groups.

Atoms and centres are packed as tiles, (tiles, chunks, TILE, halves). A block is ROWS signals that
are neighbours in `order`, and its plan lists the groups that any of them needs.
"""

import triton
import triton.language as tl

from flashkernels._launch import kernel
from flashkernels.matching import _groups
from flashkernels.matching.gpu.operands import HALF_GAIN, NARROW
from flashkernels.matching.gpu.screen import free_abs, load_chunk, product

TILE = tl.constexpr(_groups.TILE)
QUARTERS = tl.constexpr(4)  # a tile's cells, one for each of the threads that share a signal
NOWHERE = tl.constexpr(32767)  # the home of a signal that needs no search
_GAIN = tl.constexpr(HALF_GAIN.value**2)


@triton.jit
def _signals(halves, rows, PARTS: tl.constexpr, CHUNKS: tl.constexpr, DEPTH: tl.constexpr):
    """Where each signal's p starts, and the first chunks of p and of q, which stay loaded."""
    starts = halves + rows.to(tl.int64) * (PARTS * CHUNKS * 2 * DEPTH)
    p = load_chunk(starts, DEPTH, ATOMS=False)
    q = load_chunk(starts + (PARTS - 1) * CHUNKS * 2 * DEPTH, DEPTH, ATOMS=False)
    return starts, p[0], p[1], q[0], q[1]


@triton.jit
def _part(
    signals, tile,
    PART: tl.constexpr, CHUNKS: tl.constexpr, DEPTH: tl.constexpr, ACROSS: tl.constexpr,
):  # fmt: skip
    pitch: tl.constexpr = (4 if DEPTH == NARROW else 2) * DEPTH
    tile += tl.arange(0, TILE) * pitch
    if CHUNKS == 1:
        atoms, own = (
            load_chunk(tile, DEPTH, ATOMS=True),
            (signals[1 + 2 * PART], signals[2 + 2 * PART]),
        )
        total = product(atoms, own, DEPTH) if ACROSS else product(own, atoms, DEPTH)
    else:
        ROWS: tl.constexpr = signals[0].shape[0]
        total = tl.zeros((TILE, ROWS) if ACROSS else (ROWS, TILE), tl.float32)
        for chunk in range(CHUNKS):
            atoms = load_chunk(tile + chunk * TILE * pitch, DEPTH, ATOMS=True)
            own = load_chunk(signals[0] + (PART * CHUNKS + chunk) * pitch, DEPTH, ATOMS=False)
            total -= product(atoms, own, DEPTH) if ACROSS else product(own, atoms, DEPTH)
    return total


@triton.jit
def _scores(
    signals, tiles, index,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, DEPTH: tl.constexpr, ACROSS: tl.constexpr,
):  # fmt: skip
    """One tile's scores as `screen` finds them, (ROWS, TILE), or the transpose if ACROSS.

    A thread holds much of a row, so a kernel puts along the rows whatever it reduces over.
    """
    tile = tiles + tl.cast(index, tl.int64) * (
        CHUNKS * TILE * (4 if DEPTH == NARROW else 2) * DEPTH
    )
    re = _part(signals, tile, 0, CHUNKS, DEPTH, ACROSS)
    if PARTS == 1:
        scores = free_abs(re)
    else:
        im = _part(signals, tile, 1, CHUNKS, DEPTH, ACROSS)
        scores = re * re + im * im
    return scores


@kernel(sizes="groups")
def locate(
    halves, inverse_norms, centres, cores, homes, reaches, groups,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    ERROR: tl.constexpr,
):  # fmt: skip
    """Each signal's nearest centre, and the cosine and sine of its reach.

    The gap 1 + 2 ERROR - score is positive and, unlike the score, has digits to spare: its lowest
    bits carry the centre's column through an integer minimum.
    """
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    signals = _signals(halves, rows, PARTS, CHUNKS, DEPTH)
    least, home = tl.full((ROWS,), 2**31 - 1, tl.int32), tl.zeros((ROWS,), tl.int32)
    for tile in range(tl.cdiv(groups, TILE)):
        scores = _scores(signals, centres, tile, PARTS, CHUNKS, DEPTH, ACROSS=False)
        gaps = (1 + 2 * ERROR) * _GAIN - (scores if PARTS == 1 else tl.sqrt(scores))
        keys = tl.min((gaps.to(tl.int32, bitcast=True) & -TILE) | tl.arange(0, TILE)[None, :], 1)
        home = tl.where(keys < least, tile * TILE + (keys & (TILE - 1)), home)
        least = tl.minimum(keys, least)

    searched = tl.load(inverse_norms + rows) > 0
    gap = (least | (TILE - 1)).to(tl.float32, bitcast=True).to(tl.float64) / _GAIN
    cos = tl.maximum(1 + ERROR - gap, 0.0)  # the score less ERROR
    cos = tl.minimum(cos, 1.0)
    sin = tl.sqrt((1 - cos) * (1 + cos))
    core = cores + 2 * tl.where(searched, home, 0)
    cos, sin = (
        cos * tl.load(core) - sin * tl.load(core + 1),
        sin * tl.load(core) + cos * tl.load(core + 1),
    )
    tl.store(homes + rows, tl.where(searched, home, NOWHERE))
    tl.store(reaches + 2 * rows, tl.where(searched & (cos > 0), cos, 0.0))
    tl.store(reaches + 2 * rows + 1, tl.where(searched, tl.where(cos > 0, sin, 1.0), -float("inf")))


@kernel(sizes="groups pitch")
def plan(
    halves, order, centres, radii, reaches, plans, groups, pitch,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    ERROR: tl.constexpr,
):  # fmt: skip
    """A block's row of `plans` is a count, and then the groups where some signal's score with the
    centre could reach cos(reach + radius)."""
    rows = tl.load(order + tl.program_id(0) * ROWS + tl.arange(0, ROWS))
    signals = _signals(halves, rows, PARTS, CHUNKS, DEPTH)
    cos, sin = tl.load(reaches + 2 * rows)[None, :], tl.load(reaches + 2 * rows + 1)[None, :]
    plans += tl.program_id(0).to(tl.int64) * pitch
    count = 0
    for tile in range(tl.cdiv(groups, TILE)):
        group = tile * TILE + tl.arange(0, TILE)
        scores = _scores(signals, centres, tile, PARTS, CHUNKS, DEPTH, ACROSS=True)
        margins = scores if PARTS == 1 else tl.sqrt(scores)
        margins += sin * (tl.load(radii + 2 * group + 1) * _GAIN)[:, None]
        margins -= cos * (tl.load(radii + 2 * group) * _GAIN)[:, None]
        needed = ((tl.max(margins, 1) >= -ERROR * _GAIN) & (group < groups)).to(tl.int32)
        tl.store(plans + count + tl.cumsum(needed, 0), group, needed > 0)
        count += tl.sum(needed, 0)
    tl.store(plans, count)


@triton.jit
def steps_of(plan, span, SLOTS: tl.constexpr):
    """The tiles in a block's plan, and how many of them share each slot of its maxima."""
    steps = tl.load(plan).to(tl.int32) * span
    return steps, tl.maximum(tl.cdiv(steps, SLOTS), 1)


@triton.jit
def tile_at(plan, step, span):
    return tl.load(plan + 1 + step // span).to(tl.int32) * span + step % span


@kernel(sizes="span pitch")
def screen_planned(
    halves, order, tiles, plans, maxima, span, pitch,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    SLOTS: tl.constexpr,
):  # fmt: skip
    """maxima[block, slot, signal, q] = the largest score in quarter q of the slot's tiles.

    A group is `span` tiles. The atoms are packed so that a quarter's columns lie in one thread.
    """
    block = tl.program_id(0).to(tl.int64)
    plans += block * pitch
    steps, shared = steps_of(plans, span, SLOTS)
    signals = _signals(
        halves, tl.load(order + block * ROWS + tl.arange(0, ROWS)), PARTS, CHUNKS, DEPTH
    )
    maxima += block * (SLOTS * ROWS * QUARTERS)
    at = tl.arange(0, ROWS)[:, None] * QUARTERS + tl.arange(0, QUARTERS)[None, :]
    best, slot, filled = tl.zeros((ROWS, QUARTERS), tl.float32), 0, 0
    for step in range(steps):
        scores = _scores(signals, tiles, tile_at(plans, step, span), PARTS, CHUNKS, DEPTH, False)
        tops = tl.max(tl.max(scores.reshape(ROWS, TILE // 8, QUARTERS, 2), 3), 1)
        best = tl.maximum(best, tops)
        filled += 1
        if (filled == shared) | (step == steps - 1):
            tl.store(maxima + slot * (ROWS * QUARTERS) + at, best)
            best, slot, filled = tl.zeros_like(best), slot + 1, 0

"""The kernels of a grouped search: locate each query, plan each block, and screen its groups.

Points and centres are packed as tiles, (tiles, chunks, TILE, halves). A block is ROWS queries that
are neighbours in `order`, and its plan lists the groups that any of them needs. A group is SPAN
tiles.
"""

import triton
import triton.language as tl

from flashkernels._pairs.halves.gpu import HALF_GAIN, NARROW, load_chunk, product
from flashkernels._pairs.search import groups as grouping
from flashkernels._pairs.search.gpu.screen import free_abs
from flashkernels._runtime.launch import kernel

TILE = tl.constexpr(grouping.TILE)
QUARTERS = tl.constexpr(4)  # a tile's cells, one for each of the threads that share a query
BANDS = tl.constexpr(16)  # runs of the centres' tiles, which a plan may pass over whole
NOWHERE = tl.constexpr(32767)  # the home of a query that needs no search
_FARTHEST = tl.constexpr(0x7F000000)  # the bits of a float32 beyond every gap
_GAIN = tl.constexpr(HALF_GAIN.value**2)


@triton.jit
def _queries(halves, rows, PARTS: tl.constexpr, CHUNKS: tl.constexpr, DEPTH: tl.constexpr):
    """Where each query's p starts, and the first chunks of p and of q, which stay loaded."""
    starts = halves + rows.to(tl.int64) * (PARTS * CHUNKS * 2 * DEPTH)
    p = load_chunk(starts, DEPTH, SPLIT=False)
    q = load_chunk(starts + (PARTS - 1) * CHUNKS * 2 * DEPTH, DEPTH, SPLIT=False)
    return starts, p[0], p[1], q[0], q[1]


@triton.jit
def _part(
    queries, tile,
    PART: tl.constexpr, CHUNKS: tl.constexpr, DEPTH: tl.constexpr, ACROSS: tl.constexpr,
):  # fmt: skip
    pitch: tl.constexpr = (4 if DEPTH == NARROW else 2) * DEPTH
    tile += tl.arange(0, TILE) * pitch
    if CHUNKS == 1:
        points, own = (
            load_chunk(tile, DEPTH, SPLIT=True),
            (queries[1 + 2 * PART], queries[2 + 2 * PART]),
        )
        total = product(points, own, DEPTH) if ACROSS else product(own, points, DEPTH)
    else:
        ROWS: tl.constexpr = queries[0].shape[0]
        total = tl.zeros((TILE, ROWS) if ACROSS else (ROWS, TILE), tl.float32)
        for chunk in range(CHUNKS):
            points = load_chunk(tile + chunk * TILE * pitch, DEPTH, SPLIT=True)
            own = load_chunk(queries[0] + (PART * CHUNKS + chunk) * pitch, DEPTH, SPLIT=False)
            total -= product(points, own, DEPTH) if ACROSS else product(own, points, DEPTH)
    return total


@triton.jit
def _scores(
    queries, tiles, index,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, DEPTH: tl.constexpr, ACROSS: tl.constexpr,
):  # fmt: skip
    """One tile's scores as `screen` finds them, (ROWS, TILE), or the transpose if ACROSS.

    A thread holds much of a row, so a kernel puts along the rows whatever it reduces over.
    """
    tile = tiles + tl.cast(index, tl.int64) * (
        CHUNKS * TILE * (4 if DEPTH == NARROW else 2) * DEPTH
    )
    re = _part(queries, tile, 0, CHUNKS, DEPTH, ACROSS)
    if PARTS == 1:
        scores = free_abs(re)
    else:
        im = _part(queries, tile, 1, CHUNKS, DEPTH, ACROSS)
        scores = re * re + im * im
    return scores


@triton.jit
def band_of(tile, tiles):
    return tl.cast(tile, tl.int32) * BANDS // tiles


@triton.jit
def _margins(scores, cos, sin, radii, AXIS: tl.constexpr):
    """score - cos(reach + radius), with the screen's gain. The radii run along AXIS."""
    radius_cos = tl.expand_dims(tl.load(radii) * _GAIN, 1 - AXIS)
    return scores + sin * tl.expand_dims(tl.load(radii + 1) * _GAIN, 1 - AXIS) - cos * radius_cos


@kernel(sizes="groups")
def locate(
    halves, inverse_norms, centres, cores, widest, homes, reaches, bands, groups,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    ERROR: tl.constexpr,
):  # fmt: skip
    """Each query's nearest centre, the cosine and sine of its reach, and a bit for each band that
    it may need, given that band's `widest` radius.

    The gap 1 + 2 ERROR - score is positive and, unlike the score, has digits to spare: its lowest
    bits carry the centre's column through an integer minimum.
    """
    rows, band = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, BANDS)[None, :]
    queries = _queries(halves, rows, PARTS, CHUNKS, DEPTH)
    ceiling = tl.full((), (1 + 2 * ERROR) * _GAIN, tl.float32)
    least, home = tl.full((ROWS,), _FARTHEST, tl.int32), tl.zeros((ROWS,), tl.int32)
    by_band, tiles = tl.full((ROWS, BANDS), _FARTHEST, tl.int32), tl.cdiv(groups, TILE)
    # A thread takes its own columns first, whose labels are constants. One instruction then masks
    # and labels a gap, but only if the compiler does not know that the mask is a constant too.
    mask = tl.program_id(1) - TILE
    own = tl.arange(0, TILE // 8)[None, :, None, None] * 8 + tl.arange(0, 2)[None, None, None, :]
    for tile in range(tiles):
        scores = _scores(queries, centres, tile, PARTS, CHUNKS, DEPTH, ACROSS=False)
        gaps = ceiling - (scores if PARTS == 1 else tl.sqrt(scores))
        keys = (gaps.to(tl.int32, bitcast=True) & mask).reshape(ROWS, TILE // 8, QUARTERS, 2)
        keys = tl.min(tl.min(tl.min(keys | own, 3), 1) | 2 * tl.arange(0, QUARTERS)[None, :], 1)
        home = tl.where(keys < least, tile * TILE + (keys & (TILE - 1)), home)
        least = tl.minimum(keys, least)
        in_band = band == band_of(tile, tiles)
        by_band = tl.where(in_band, tl.minimum(by_band, keys[:, None]), by_band)

    searched = tl.load(inverse_norms + rows) > 0
    gap = (least | (TILE - 1)).to(tl.float32, bitcast=True).to(tl.float64) / _GAIN
    cos = tl.minimum(tl.maximum(1 + ERROR - gap, 0.0), 1.0)  # the score less ERROR
    sin, core = tl.sqrt((1 - cos) * (1 + cos)), cores + 2 * tl.where(searched, home, 0)
    core_cos, core_sin = tl.load(core), tl.load(core + 1)
    cos, sin = cos * core_cos - sin * core_sin, sin * core_cos + cos * core_sin
    sin = tl.where(searched, tl.where(cos > 0, sin, 1.0), -float("inf")).to(tl.float32)
    cos = tl.where(searched & (cos > 0), cos, 0.0).to(tl.float32)
    tops = ceiling - (by_band & -TILE).to(tl.float32, bitcast=True)
    margins = _margins(tops, cos[:, None], sin[:, None], widest + 2 * tl.arange(0, BANDS), 1)
    needed = margins >= -ERROR * _GAIN
    tl.store(homes + rows, tl.where(searched, home, NOWHERE))
    tl.store(reaches + 2 * rows, cos)
    tl.store(reaches + 2 * rows + 1, sin)
    tl.store(bands + rows, tl.sum(needed.to(tl.int32) << band, 1))


@kernel(sizes="groups pitch")
def plan(
    halves, order, centres, radii, reaches, bands, plans, groups, pitch,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    ERROR: tl.constexpr,
):  # fmt: skip
    """A block's row of `plans` is a count, and then the groups where some query's score with the
    centre could reach cos(reach + radius)."""
    rows = tl.load(order + tl.program_id(0) * ROWS + tl.arange(0, ROWS))
    queries = _queries(halves, rows, PARTS, CHUNKS, DEPTH)
    cos, sin = tl.load(reaches + 2 * rows)[None, :], tl.load(reaches + 2 * rows + 1)[None, :]
    wanted = tl.reduce_or(tl.load(bands + rows), 0)
    plans += tl.program_id(0).to(tl.int64) * pitch
    count, tiles = 0, tl.cdiv(groups, TILE)
    for tile in range(tiles):
        if (wanted >> band_of(tile, tiles)) & 1:
            group = tile * TILE + tl.arange(0, TILE)
            scores = _scores(queries, centres, tile, PARTS, CHUNKS, DEPTH, ACROSS=True)
            scores = scores if PARTS == 1 else tl.sqrt(scores)
            margins = tl.max(_margins(scores, cos, sin, radii + 2 * group, 0), 1)
            needed = ((margins >= -ERROR * _GAIN) & (group < groups)).to(tl.int32)
            tl.store(plans + count + tl.cumsum(needed, 0), group, needed > 0)
            # Without the reshape, Triton 3.6 and 3.7 cannot lay this sum out for Blackwell.
            count += tl.sum(needed.reshape(TILE, can_reorder=True), 0)
    tl.store(plans, count)


@triton.jit
def steps_of(plan, SPAN: tl.constexpr, SLOTS: tl.constexpr):
    """The tiles in a block's plan, and how many of them share each slot of its maxima."""
    steps = tl.load(plan).to(tl.int32) * SPAN
    return steps, tl.maximum(tl.cdiv(steps, SLOTS), 1)


@triton.jit
def tile_at(plan, step, span):
    group = step // span
    return (tl.load(plan + 1 + group).to(tl.int32) - group) * span + step


@kernel(sizes="pitch")
def screen_planned(
    halves, order, tiles, plans, maxima, pitch,
    PARTS: tl.constexpr, CHUNKS: tl.constexpr, ROWS: tl.constexpr, DEPTH: tl.constexpr,
    SPAN: tl.constexpr, SLOTS: tl.constexpr,
):  # fmt: skip
    """maxima[block, slot, query, q] = the largest score in quarter q of the slot's tiles.

    The points are packed so that a quarter's columns lie in one thread.
    """
    block = tl.program_id(0).to(tl.int64)
    plans += block * pitch
    steps, shared = steps_of(plans, SPAN, SLOTS)
    queries = _queries(
        halves, tl.load(order + block * ROWS + tl.arange(0, ROWS)), PARTS, CHUNKS, DEPTH
    )
    maxima += block * (SLOTS * ROWS * QUARTERS)
    at = tl.arange(0, ROWS)[:, None] * QUARTERS + tl.arange(0, QUARTERS)[None, :]
    best, slot, filled = tl.zeros((ROWS, QUARTERS), tl.float32), 0, 0
    for step in range(steps):
        scores = _scores(queries, tiles, tile_at(plans, step, SPAN), PARTS, CHUNKS, DEPTH, False)
        tops = tl.max(tl.max(scores.reshape(ROWS, TILE // 8, QUARTERS, 2), 3), 1)
        best = tl.maximum(best, tops)
        filled += 1
        if (filled == shared) | (step == steps - 1):
            tl.store(maxima + slot * (ROWS * QUARTERS) + at, best)
            best, slot, filled = tl.zeros_like(best), slot + 1, 0

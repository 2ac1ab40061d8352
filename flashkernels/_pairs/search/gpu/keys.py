"""Keys, which order scored points as `cells.py` describes, and a running set of the best ones."""

import triton
import triton.language as tl

from flashkernels._pairs.search import cells

_INDEX_BITS, _LAST_POINT = tl.constexpr(cells.INDEX_BITS), tl.constexpr(cells.LAST_POINT)
_QUANTUM = tl.constexpr(2.0**-cells.SCORE_BITS)
# Adding this to a score leaves its fixed-point form in the low bits.
_ROUNDER = tl.constexpr(2.0 ** (52 - cells.SCORE_BITS))


@triton.jit
def key_of(score, point):
    bits = (score + _ROUNDER).to(tl.int64, bitcast=True)
    return (bits << _INDEX_BITS) | (_LAST_POINT - point)  # the shift drops the rounder's exponent


@triton.jit
def score_of(key):
    return (key >> _INDEX_BITS).to(tl.float64) * _QUANTUM


@triton.jit
def point_of(key):
    return (~key & _LAST_POINT).to(tl.int32)


@triton.jit
def any_of(flags):
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) > 0


@triton.jit
def merged(best, keys):
    """The largest keys of both, in the shape of `best`. Each row of `best` descends, and stays so.

    A few are picked one by one. Many are merged by a bitonic network.
    """
    if any_of(keys > tl.min(best, 1, keep_dims=True)):
        if best.shape[1] < keys.shape[1]:
            best = _picked(best, keys)
        else:
            best = _descending(tl.maximum(best, _at_the_end(_ascending(keys), best.shape[1])))
    return best


@triton.jit
def _picked(old, keys):
    places, best = tl.arange(0, old.shape[1])[None, :], old
    for place in range(old.shape[1]):
        top = tl.maximum(tl.max(old, 1), tl.max(keys, 1))[:, None]
        best = tl.where(places == place, top, best)
        old, keys = tl.where(old == top, -1, old), tl.where(keys == top, -1, keys)
    return best


@triton.jit
def _exchanged(keys, takes_larger, DISTANCE: tl.constexpr):
    """Compare each key with the one DISTANCE away. A pair's sum may wrap, which does no harm."""
    ROWS: tl.constexpr = keys.shape[0]
    pairs = keys.reshape(ROWS, keys.shape[1] // (2 * DISTANCE), 2, DISTANCE)
    others = (tl.sum(pairs, 2, keep_dims=True) - pairs).reshape(ROWS, keys.shape[1])
    return tl.where((others > keys) == takes_larger, others, keys)


@triton.jit
def _ascending(keys):
    """Bitonic sort: runs of doubling length, of which every other one descends."""
    places = tl.arange(0, keys.shape[1])[None, :]
    for level in tl.static_range(1, 8):
        for step in tl.static_range(level - 1, -1, -1):
            if (1 << level) <= keys.shape[1]:
                takes_larger = ((places >> step) & 1) != ((places >> level) & 1)
                keys = _exchanged(keys, takes_larger, 1 << step)
    return keys


@triton.jit
def _descending(keys):
    """Of rows that fall and then rise."""
    places = tl.arange(0, keys.shape[1])[None, :]
    for step in tl.static_range(6, -1, -1):
        if (1 << step) < keys.shape[1]:
            keys = _exchanged(keys, ((places >> step) & 1) == 0, 1 << step)
    return keys


@triton.jit
def _at_the_end(keys, WIDTH: tl.constexpr):
    """Rows of WIDTH places, with -1 before the keys."""
    COPIES: tl.constexpr = WIDTH // keys.shape[1]
    is_last = tl.arange(0, COPIES)[None, :, None] == COPIES - 1
    return tl.where(is_last, keys[:, None, :], -1).reshape(keys.shape[0], WIDTH)

"""Each signal's best atoms in float64, from the cells that its screened maxima cannot rule out.

Cells are visited best first, until the next one's maximum lies more than the screen's error below
the last score that is kept. Usually that is one cell for k = 1. Among many near-equal atoms it is
every cell that holds one. A pass keeps up to BEST keys in registers, and a larger k takes further
passes, each over the keys below those of the one before.
"""

import triton
import triton.language as tl

from flashkernels._runtime.launch import kernel
from flashkernels._pairs.search import magnitudes as _search
from flashkernels._pairs.search.gpu.exact import magnitude, products
from flashkernels._pairs.search.gpu.operands import HALF_GAIN, LANES, MIXED, REAL
from flashkernels._pairs.search.gpu.pruning import QUARTERS, TILE, steps_of, tile_at

BEST_IN_A_PASS = tl.constexpr(16)
_INDEX_BITS, _LAST_ATOM = tl.constexpr(_search.INDEX_BITS), tl.constexpr(_search.LAST_ATOM)
_QUANTUM = tl.constexpr(2.0**-_search.SCORE_BITS)
# Adding this to a score leaves its fixed-point form in the low bits.
_ROUNDER = tl.constexpr(2.0 ** (52 - _search.SCORE_BITS))


@triton.jit
def _key(score, atom):
    bits = (score + _ROUNDER).to(tl.int64, bitcast=True)
    return (bits << _INDEX_BITS) | (_LAST_ATOM - atom)  # the shift drops the rounder's exponent


@triton.jit
def _any(flags):
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) > 0


@triton.jit
def _merged(best, keys):
    """The largest distinct keys of both sets, in descending order and in the shape of `best`."""
    if _any(keys > tl.min(best, 1, keep_dims=True)):
        places, old = tl.arange(0, best.shape[1])[None, :], best
        for place in range(best.shape[1]):
            top = tl.maximum(tl.max(old, 1), tl.max(keys, 1))[:, None]
            best = tl.where(places == place, top, best)
            old, keys = tl.where(old == top, -1, old), tl.where(keys == top, -1, keys)
    return best


@kernel(sizes="m k half_cell segments pitch", unaligned="signals maxima indices")
def settle(
    signals, gains, inverse_norms, maxima, unit, indices, order, plans, labels,
    m, k, half_cell, segments, pitch,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, ERROR: tl.constexpr, BEST: tl.constexpr,
    CELLS: tl.constexpr, ROWS: tl.constexpr, ATOMS: tl.constexpr, SPAN: tl.constexpr,
    PLANNED: tl.constexpr, GROUP_TILES: tl.constexpr,
):  # fmt: skip
    """Fill the (m, k) indices. ERROR bounds the screen's.

    After a grouped screen in blocks of PLANNED signals, a cell is a quarter of each tile in a slot.
    `unit` is then in the groups' order, and `labels` gives each of its atoms' index.

    `maxima` is declared unaligned so that its loads are narrow. Fewer threads then share a signal,
    and a reduction over its cells needs fewer exchanges.
    """
    start, rows = tl.program_id(0).to(tl.int64) * ROWS, tl.arange(0, ROWS)[:, None]
    count = tl.minimum(m - start, ROWS).to(tl.int32)
    if PLANNED:
        cell: tl.constexpr = TILE // QUARTERS
        plans += start // PLANNED * pitch
        steps, shared = steps_of(plans, GROUP_TILES, CELLS // QUARTERS)
        maxima += start // PLANNED * (PLANNED * CELLS) + start % PLANNED * QUARTERS
        own = tl.load(order + start + rows)
        readable = tl.minimum(own, m - 1)
    else:
        cell = 2 * half_cell  # known to be even, so that a load takes two atoms
        maxima += start * segments * LANES
        signals += start * (2 * WIDTH if PAIRING == MIXED else WIDTH)
        own, readable = start + rows, tl.minimum(rows, count - 1)
    inverse_norm, gain = tl.load(inverse_norms + own), tl.full((ROWS, 1), 1, tl.float64)
    if signals.dtype.element_ty == tl.float64:
        gain = tl.load(gains + own)
    searched, signal = inverse_norm > 0, (signals, readable, gain, True)

    # Cells run down the other axis, or Triton would copy them into the threads of the atoms' tile.
    cells = tl.arange(0, CELLS)[:, None]
    ceiling = tl.full((ROWS, 1), 2**63 - 1, tl.int64)
    for done in range(0, k if BEST == BEST_IN_A_PASS else 1, BEST):
        at = tl.arange(0, CELLS * ROWS)
        if PLANNED:
            slot = at // (QUARTERS * ROWS)
            place_in_slot = at % ROWS * QUARTERS + at // ROWS % QUARTERS
            at, screened = slot * (PLANNED * QUARTERS) + place_in_slot, slot * shared < steps
        else:
            screened = (at < segments * (LANES * ROWS)) | (CELLS == LANES)
        unvisited = tl.load(maxima + at, screened, -1.0).reshape(CELLS, ROWS)
        best = tl.full((ROWS, BEST), -1, tl.int64)
        top, unsettled = tl.max(unvisited, 0), searched
        while _any(unsettled):
            chosen = tl.max(tl.where(unvisited == top[None, :], cells, 0), 0)
            visited = tl.where(unsettled, chosen[:, None], 0)  # loads of cell 0 merge
            # A step may run on into the next cell, or into zero atoms whose keys are the least.
            leaders = tl.full((ROWS, ATOMS), -1, tl.int64)
            for first in range(0, shared * cell if PLANNED else cell, ATOMS):
                if PLANNED:
                    nth = first // cell
                    step = tl.minimum(visited // QUARTERS * shared + nth, steps - 1)
                    origin = (
                        tile_at(plans, step, GROUP_TILES) * QUARTERS + visited % QUARTERS
                    ) * cell
                    atoms = origin + first - nth * cell + tl.arange(0, ATOMS)[None, :]
                else:
                    atoms = visited * cell + first + tl.arange(0, ATOMS)[None, :]
                re, im = products(signal, unit, atoms, WIDTH, PAIRING, SPAN)
                if PLANNED:
                    atoms = tl.load(labels + atoms)
                keys = _key(magnitude(re, im, PAIRING) * inverse_norm, atoms)
                if BEST == BEST_IN_A_PASS:
                    keys = tl.where(keys < ceiling, keys, -1)
                if BEST == 1:
                    leaders = tl.maximum(leaders, keys)
                else:
                    best = _merged(best, tl.where(unsettled, keys, -1))
            if BEST == 1:
                best = tl.maximum(best, tl.max(leaders, 1, keep_dims=True))

            last = (tl.min(best, 1, keep_dims=True) >> _INDEX_BITS).to(tl.float64) * _QUANTUM
            floor = tl.maximum(last - ERROR, 0.0) * (HALF_GAIN * HALF_GAIN)
            unvisited = tl.where(cells == chosen[None, :], -1.0, unvisited)
            top = tl.max(unvisited, 0)
            unsettled &= top[:, None] >= (floor if PAIRING == REAL else floor * floor)
        ceiling = tl.min(best, 1, keep_dims=True)

        place = done + tl.arange(0, BEST)[None, :]
        atom = tl.where(searched, (~best & _LAST_ATOM).to(tl.int32), place)
        atom = tl.where(inverse_norm >= 0, atom, -1)
        tl.store(indices + own * k + place, atom, (rows < count) & (place < k))

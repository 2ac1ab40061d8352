"""Each signal's best atoms in float64, from the cells that its screened maxima cannot rule out.

Cells are visited best first, until the next one's maximum lies more than the screen's error below
the last score that is kept. Usually that is one cell for k = 1. Among many near-equal atoms it is
every cell that holds one. A pass keeps up to BEST keys in registers, and a larger k takes further
passes, each over the keys below those of the one before.
"""

import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._launch import kernel
from flashkernels.matching import _search
from flashkernels.matching.gpu.operands import HALF_GAIN, LANES, MIXED, REAL, load_parts
from flashkernels.matching.gpu.pruning import QUARTERS, TILE, steps_of, tile_at

BEST_IN_A_PASS = tl.constexpr(16)
# Unit atoms are stored as (blocks, width, BLOCK): neighbouring threads read neighbouring atoms, and
# a thread's columns lie at constant offsets.
BLOCK = tl.constexpr(256)

_INDEX_BITS, _LAST_ATOM = tl.constexpr(_search.INDEX_BITS), tl.constexpr(_search.LAST_ATOM)
_QUANTUM = tl.constexpr(2.0**-_search.SCORE_BITS)
# Adding this to a score leaves its fixed-point form in the low bits.
_ROUNDER = tl.constexpr(2.0 ** (52 - _search.SCORE_BITS))


def in_blocks(unit: Tensor, count: int) -> Tensor:
    """The unit atoms in that layout, with zero atoms up to `count`."""
    padded = pad(unit, (0, 0, 0, count - len(unit)))
    return padded.view(-1, BLOCK.value, unit.shape[1]).mT.contiguous()


@triton.jit
def _products(signal, unit, atoms, WIDTH: tl.constexpr, PAIRING: tl.constexpr, SPAN: tl.constexpr):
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
def _magnitude(re, im, PAIRING: tl.constexpr):
    return tl.abs(re) if PAIRING == REAL else tl.sqrt(re * re + im * im)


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


@kernel(
    sizes="m k half_cell segments span pitch",
    unaligned="signals maxima matched indices scores scales densities",
)
def settle(
    signals, gains, inverse_norms, maxima, unit, inverse_roots, parameters,
    matched, indices, scores, scales, densities, order, plans, grouped_unit, labels,
    m, k, half_cell, segments, span, pitch,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, PARAMETERS: tl.constexpr, ERROR: tl.constexpr,
    BEST: tl.constexpr, CELLS: tl.constexpr, ROWS: tl.constexpr, ATOMS: tl.constexpr,
    SPAN: tl.constexpr, PLANNED: tl.constexpr,
):  # fmt: skip
    """Fill the (m, k) outputs. ERROR bounds the screen's.

    After a grouped screen in blocks of PLANNED signals, a cell is a quarter of each tile in a slot,
    and `labels` gives the index of each atom of `grouped_unit`.

    `maxima` is declared unaligned so that its loads are narrow. Fewer threads then share a signal,
    and a reduction over its cells needs fewer exchanges.
    """
    start, rows = tl.program_id(0).to(tl.int64) * ROWS, tl.arange(0, ROWS)[:, None]
    count = tl.minimum(m - start, ROWS).to(tl.int32)
    if PLANNED:
        cell: tl.constexpr = TILE // QUARTERS
        plans += start // PLANNED * pitch
        steps, shared = steps_of(plans, span, CELLS // QUARTERS)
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
                    origin = (tile_at(plans, step, span) * QUARTERS + visited % QUARTERS) * cell
                    atoms = origin + first - nth * cell + tl.arange(0, ATOMS)[None, :]
                    re, im = _products(signal, grouped_unit, atoms, WIDTH, PAIRING, SPAN)
                    atoms = tl.load(labels + atoms)
                else:
                    atoms = visited * cell + first + tl.arange(0, ATOMS)[None, :]
                    re, im = _products(signal, unit, atoms, WIDTH, PAIRING, SPAN)
                keys = _key(_magnitude(re, im, PAIRING) * inverse_norm, atoms)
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
        at, present = own * k + place, (rows < count) & (place < k)
        atom = tl.where(searched, (~best & _LAST_ATOM).to(tl.int32), place)
        found = present & (inverse_norm >= 0)
        tl.store(indices + at, tl.where(found, atom, -1), present)
        for column in range(PARAMETERS):
            value = tl.load(
                parameters + atom.to(tl.int64) * PARAMETERS + column, found, float("nan")
            )
            tl.store(matched + at * PARAMETERS + column, value, present)

        re, im = _products(signal, unit, tl.where(found, atom, 0), WIDTH, PAIRING, SPAN)
        size = _magnitude(re, im, PAIRING)
        tl.store(
            scores + at,
            tl.where(found, tl.minimum(size * inverse_norm, 1.0), float("nan")),
            present,
        )
        root = tl.load(inverse_roots + atom, found, float("nan")) / tl.sqrt(
            tl.where(searched, gain, 1.0)
        )
        tl.store(densities + at, size * root * root, present)
        tl.store(scales + (at if PAIRING == REAL else 2 * at), re * root * root, present)
        if PAIRING != REAL:
            tl.store(scales + 2 * at + 1, im * root * root, present)

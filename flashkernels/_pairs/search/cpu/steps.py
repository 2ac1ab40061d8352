"""The steps of a search, for one vector of signals.

The k-th largest of a signal's cell maxima, less twice the screen's error, is a floor that the cell
of each of its k best atoms reaches.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import hardshrink, pad

from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import subroutine
from flashkernels._runtime.simd import (
    VECTOR_BYTES,
    absolute,
    at_least,
    larger,
    load,
    lowest_lane,
    smaller,
    splat,
    store,
)
from flashkernels._pairs.search.magnitudes import (
    FAR,
    INDEX_BITS,
    LAST_ATOM,
    MIXED,
    SCORE_BITS,
)

LANES = VECTOR_BYTES // 4
QUAD = 4  # the atoms whose sums stay in registers together
GROUP = 128  # the columns in one running sum, which bounds its error
# Smaller entries are screened as zero: their products would be subnormal, which is slow.
_NEGLIGIBLE = 2.0**-48

Array = NDArray[Any]
_inline = partial(subroutine, forceinline=True)
_ANY_ORDER = {"reassoc", "contract"}


class Scratch(NamedTuple):
    """A thread's state for one vector of signals."""

    rows: Array  # where each lane's signal lies
    roots: Array  # the square root of its norm
    exact: Array  # its unit p and q, (LANES, parts, width)
    rounded: Array  # the same in float32, (parts, width, LANES)
    maxima: Array  # (cells, LANES)
    tops: Array  # the k largest of those, (k, LANES)
    heaps: Array  # the k best keys, (LANES, k)


def new_scratch(parts: int, width: int, cells: int, k: int) -> Scratch:
    rounded = host_buffer((parts, width, LANES), torch.float32)
    rounded[:] = 0  # for the lanes that stay unused
    return Scratch(
        rows=host_buffer(LANES, torch.int64),
        roots=host_buffer(LANES, torch.float64),
        exact=host_buffer((LANES, parts, width), torch.float64),
        rounded=rounded,
        maxima=host_buffer((cells, LANES), torch.float32),
        tops=host_buffer((min(k, cells + 1), LANES), torch.float32),
        heaps=host_buffer((LANES, k), torch.int64),
    )


def quads_of(unit: Tensor, cell: int) -> Array:
    """Atoms as the screen reads them: (cells, cell / QUAD, width, QUAD), in float32."""
    rounded = hardshrink(pad(unit.float(), (0, 0, 0, -len(unit) % cell)), _NEGLIGIBLE)
    return rounded.view(-1, cell // QUAD, QUAD, unit.shape[1]).mT.contiguous().numpy()


@_inline
def normalise(signals: Array, row: int, kind: int, scratch: Scratch, lane: int) -> float:
    """Put a signal in a lane, and return the root of its norm: 0 or NaN if it has no direction."""
    exact, (parts, width, _) = scratch.exact, scratch.rounded.shape
    gain, squares = 1.0, _squares(signals, row, 1.0)
    if not 1 / FAR <= squares <= FAR:
        gain = FAR if squares < 1 else 1 / FAR
        squares = _squares(signals, row, gain)
        if not 0 < squares < math.inf:
            return 0.0 if squares == 0 else math.nan
    norm = math.sqrt(squares)
    inverse = 1 / norm
    for part in range(parts):
        for column in range(width):
            if kind == MIXED:
                x = signals[row, 2 * column + part]
            elif part == 0:
                x = signals[row, column]
            else:
                x = -signals[row, column - 1] if column % 2 else signals[row, column + 1]
            exact[lane, part, column] = entry = x * gain * inverse
            scratch.rounded[part, column, lane] = entry if abs(entry) > _NEGLIGIBLE else 0.0
    return math.sqrt(norm) if gain == 1 else math.sqrt(norm) / math.sqrt(gain)


@_inline
def _squares(signals: Array, row: int, gain: float) -> float:
    total = 0.0
    for column in range(signals.shape[1]):
        total += (signals[row, column] * gain) ** 2
    return total


@_inline
def _group_products(rounded: Array, part: int, atoms: Array, first: int) -> tuple[Any, ...]:
    width = len(atoms)
    a = b = c = d = splat(rounded, 0)
    for column in range(first, min(first + GROUP, width)):
        x = load(rounded, (part * width + column) * LANES)
        at = np.uint64(column)  # an unsigned index needs no wrap-around test
        a += x * splat(rounded, atoms[at, 0])
        b += x * splat(rounded, atoms[at, 1])
        c += x * splat(rounded, atoms[at, 2])
        d += x * splat(rounded, atoms[at, 3])
    return a, b, c, d


@_inline
def _products(rounded: Array, part: int, atoms: Array) -> tuple[Any, ...]:
    """The products of one part of the signals with four atoms, (width, QUAD)."""
    a, b, c, d = _group_products(rounded, part, atoms, 0)
    for first in range(GROUP, len(atoms), GROUP):
        e, f, g, h = _group_products(rounded, part, atoms, first)
        a, b, c, d = a + e, b + f, c + g, d + h
    return a, b, c, d


@_inline
def scores_of(rounded: Array, atoms: Array) -> tuple[Any, ...]:
    """The signals' scores with four atoms, within `float32_error`, and squared for two parts."""
    a, b, c, d = _products(rounded, 0, atoms)
    if len(rounded) == 1:
        return absolute(a), absolute(b), absolute(c), absolute(d)
    e, f, g, h = _products(rounded, 1, atoms)
    return a * a + e * e, b * b + f * f, c * c + g * g, d * d + h * h


@subroutine
def screen(rounded: Array, quads: Array, maxima: Array) -> None:
    """Each cell's largest score."""
    for cell in range(len(quads)):
        top = splat(maxima, 0)
        for quad in range(quads.shape[1]):
            a, b, c, d = scores_of(rounded, quads[cell, quad])
            top = larger(larger(larger(a, b), larger(c, d)), top)
        store(maxima, cell * LANES, top)


@subroutine
def find_floors(scratch: Scratch, cells: int, error: float, used: int) -> None:
    """Leave in `tops[0]` the least maximum that a cell with one of the best atoms can have."""
    maxima, tops, squared = scratch.maxima, scratch.tops, len(scratch.rounded) == 2
    tops[:] = 0
    first = load(tops, 0)  # in a register, where k = 1 has all its work
    for cell in range(0, cells * LANES, LANES):
        entering = load(maxima, cell)
        first, entering = larger(entering, first), smaller(entering, first)
        for place in range(LANES, tops.size, LANES):
            held = load(tops, place)
            store(tops, place, larger(entering, held))
            entering = smaller(entering, held)
    store(tops, 0, first)
    for lane in range(LANES):
        last = np.float64(tops[-1, lane])
        floor = max((math.sqrt(last) if squared else last) - 2 * error, 0.0)
        tops[0, lane] = (floor * floor if squared else floor) if lane < used else np.inf


@subroutine
def settle(scratch: Scratch, unit: Array, members: Array, cells: Array) -> None:
    """Gather in each lane's heap the largest keys of those of `cells` that reach its floor."""
    heaps, floors = scratch.heaps, load(scratch.tops, 0)
    heaps[:] = -1
    for index in range(len(cells)):
        lanes = at_least(load(scratch.maxima, index * LANES), floors)
        while lanes:
            lane = lowest_lane(lanes)
            lanes &= lanes - 1
            for atom in members[cells[index]]:
                if atom < 0:
                    continue
                _, _, score = _cosine(scratch.exact[lane], unit[atom])
                key = (np.int64(score * 2.0**SCORE_BITS + 0.5) << INDEX_BITS) | (LAST_ATOM - atom)
                if key > heaps[lane, 0]:
                    _replace_least(heaps[lane], key)


@_inline(fastmath=_ANY_ORDER)
def _cosine(signal: Array, atom: Array) -> tuple[float, float, float]:
    """Both parts of <atom, signal>, and its magnitude."""
    re = im = 0.0
    for column in range(len(atom)):
        re += signal[0, column] * atom[column]
    if len(signal) == 1:
        return re, im, abs(re)
    for column in range(len(atom)):
        im += signal[1, column] * atom[column]
    return re, im, math.sqrt(re * re + im * im)


@_inline
def _replace_least(heap: Array, key: int) -> None:
    """Put `key` in place of a heap's root, which is its least key."""
    hole, child = 0, 1
    while child < len(heap):
        if child + 1 < len(heap):
            child += heap[child + 1] < heap[child]
        if key <= heap[child]:
            break
        heap[hole] = heap[child]
        hole, child = child, 2 * child + 1
    heap[hole] = key


@subroutine
def report(
    scratch: Scratch,
    used: int,
    unit: Array,
    inverse_roots: Array,
    parameters: Array,
    outputs: tuple[Array, ...],
) -> None:
    """Empty each lane's heap into its row of the outputs, from the last place to the first."""
    matched, indices, scores, scales, densities = outputs
    parts = len(scratch.rounded)
    for lane in range(used):
        row, heap = scratch.rows[lane], scratch.heaps[lane]
        for place in range(len(heap) - 1, -1, -1):
            atom = ~heap[0] & LAST_ATOM
            _replace_least(heap[:place], heap[place])
            re, im, score = _cosine(scratch.exact[lane], unit[atom])
            root = scratch.roots[lane] * inverse_roots[atom]
            indices[row, place], scores[row, place] = atom, min(score, 1.0)
            densities[row, place] = score * root * root
            scales[row, parts * place] = re * root * root
            if parts == 2:
                scales[row, 2 * place + 1] = im * root * root
            for column in range(parameters.shape[1]):
                matched[row, place, column] = parameters[atom, column]


@_inline
def report_none(row: int, value: float, parameters: Array, outputs: tuple[Array, ...]) -> None:
    """The outputs of a zero signal, whose `value` is 0, or of one that is not finite: NaN."""
    matched, indices, scores, scales, densities = outputs
    scores[row], scales[row], densities[row] = value, value, value
    for place in range(indices.shape[1]):
        indices[row, place] = place if value == 0 else -1
        for column in range(parameters.shape[1]):
            matched[row, place, column] = parameters[place, column] + value

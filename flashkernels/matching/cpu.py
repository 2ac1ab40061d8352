"""The CPU back end: a float32 screen with vector lanes over signals, settled in float64.

A thread fills its lanes with signals that need a search, so background costs only its reading. The
k-th largest of a signal's cell maxima, less twice the screen's error, is a floor that the cell of
each of its k best atoms reaches.
"""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._simd import VECTOR_BYTES, load, maximum, splat, store
from flashkernels._threads import for_ranges
from flashkernels.matching._atoms import Atoms
from flashkernels.matching._inputs import real_columns
from flashkernels.matching._lanes import absolute, at_least, lowest_lane, minimum
from flashkernels.matching._search import (
    COMPLEX,
    INDEX_BITS,
    MIXED,
    MOST_ATOMS,
    REAL,
    SCORE_BITS,
    Outputs,
    float32_error,
    pairing,
)

LANES = VECTOR_BYTES // 4
QUAD = 4  # the atoms whose sums stay in registers together
GROUP = 128  # the columns in one running sum, which bounds its error
MOST_CELLS = 2048
# Tasks are whole multiples of this many signals, so that few lanes go unused.
_TASK_ROWS = 4 * LANES

Array = NDArray[Any]
_kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
_inline = numba.njit(inline="always")


class NumbaSearch:
    scratch_bytes = 0

    def __init__(self, atoms: Atoms, unit: Tensor) -> None:
        n, width = unit.shape
        self.atoms, self._unit = atoms, unit.contiguous()
        cell = QUAD * math.ceil(n / (QUAD * MOST_CELLS))
        rounded = pad(unit.float(), (0, 0, 0, -n % cell))
        # Products of entries this small would be subnormal, which is slow, and cannot matter.
        rounded[rounded.abs() < _NEGLIGIBLE] = 0
        self._quads = rounded.view(-1, cell // QUAD, QUAD, width).mT.contiguous()

    def unit(self) -> Tensor:
        return self._unit

    def __call__(self, signals: Tensor, outputs: Outputs) -> None:
        atoms, m = self.atoms, len(signals)
        (n, width), kind = self._unit.shape, pairing(atoms, signals)
        tensors = (signals, self._quads, self._unit, atoms.inverse_roots, atoms.parameters)
        arrays = [real_columns(tensor).numpy() for tensor in tensors]
        fields = tuple(real_columns(field).numpy() for field in outputs)
        search = partial(_search, *arrays, fields, kind, float32_error(width, GROUP, kind))
        for_ranges(search, math.ceil(m / _TASK_ROWS), _TASK_ROWS * (n + 1024) * width // 4)


_NEGLIGIBLE = 2.0**-48


@_kernel
def _vectors(count: int) -> Array:
    """Zeroed vectors that start on cache lines."""
    spare = np.zeros(count * LANES + 16, np.float32)
    skip = -np.int64(spare.ctypes.data) % 64 // 4
    return spare[skip : skip + count * LANES]


@_kernel
def _search(
    signals: Array,
    quads: Array,
    unit: Array,
    inverse_roots: Array,
    parameters: Array,
    outputs: tuple[Array, ...],
    kind: int,
    error: float,
    start: int,
    stop: int,
) -> None:
    """Fill the outputs of the signals in these tasks, a vector of signals at a time."""
    matched, indices, scores, scales, densities = outputs
    k, cells, width, parts = indices.shape[1], len(quads), unit.shape[1], 1 if kind == REAL else 2
    exact, rounded = np.empty((LANES, parts, width)), _vectors(parts * width)
    maxima, tops = _vectors(cells), _vectors(min(k, cells))
    rows, roots = np.empty(LANES, np.int64), np.empty(LANES)
    heaps = np.empty((LANES, k), np.int64)

    row, end = start * _TASK_ROWS, min(stop * _TASK_ROWS, len(signals))
    while row < end:
        used = 0
        while used < LANES and row < end:
            root = _normalise(signals, row, kind, exact, rounded, used)
            if root > 0:
                rows[used], roots[used] = row, root
                used += 1
            else:  # zero or NaN, which is then the value of each field
                for place in range(k):
                    indices[row, place] = place if root == 0 else -1
                    scores[row, place] = densities[row, place] = root
                    for column in range(matched.shape[2]):
                        matched[row, place, column] = parameters[place, column] + root
                for column in range(scales.shape[1]):
                    scales[row, column] = root
            row += 1
        if used == 0:
            break

        _screen(rounded, quads, parts, maxima)
        _find_floors(maxima, k, parts, error, used, tops)
        _settle(exact, unit, QUAD * quads.shape[1], maxima, tops, heaps)
        for lane in range(used):
            at = rows[lane]
            for place in range(k - 1, -1, -1):
                atom = ~heaps[lane, 0] & (MOST_ATOMS - 1)
                _replace_least(heaps, lane, place, heaps[lane, place])
                re, im, score = _cosine(exact, lane, unit, atom)
                root = roots[lane] * inverse_roots[atom]
                indices[at, place], scores[at, place] = atom, min(score, 1.0)
                densities[at, place] = score * root * root
                scales[at, parts * place] = re * root * root
                if parts == 2:
                    scales[at, 2 * place + 1] = im * root * root
                for column in range(matched.shape[2]):
                    matched[at, place, column] = parameters[atom, column]


@_inline
def _normalise(
    signals: Array, row: int, kind: int, exact: Array, rounded: Array, lane: int
) -> float:
    """Put a signal's unit p and q in a lane, and return the root of its norm: 0 or NaN for none."""
    length, width = signals.shape[1], exact.shape[2]
    gain, squares = 1.0, _squares(signals, row, 1.0)
    if not 2.0**-600 < squares < 2.0**600:
        gain = 2.0**600 if squares < 1 else 2.0**-600
        squares = _squares(signals, row, gain)
        if not 0 < squares < math.inf:
            return 0.0 if squares == 0 else math.nan
    norm = math.sqrt(squares)
    inverse = 1 / norm
    if kind == MIXED:
        for column in range(width):
            exact[lane, 0, column] = signals[row, 2 * column] * gain * inverse
            exact[lane, 1, column] = signals[row, 2 * column + 1] * gain * inverse
    else:
        for column in range(length):
            exact[lane, 0, column] = signals[row, column] * gain * inverse
    if kind == COMPLEX:
        for column in range(0, width, 2):
            exact[lane, 1, column] = exact[lane, 0, column + 1]
            exact[lane, 1, column + 1] = -exact[lane, 0, column]
    for part in range(exact.shape[1]):
        for column in range(width):
            x = exact[lane, part, column]
            rounded[np.uint64((part * width + column) * LANES + lane)] = (
                x if abs(x) >= _NEGLIGIBLE else 0.0
            )
    return math.sqrt(norm) if gain == 1 else math.sqrt(norm) / math.sqrt(gain)


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _squares(signals: Array, row: int, gain: float) -> float:
    total = 0.0
    for column in range(signals.shape[1]):
        total += _times(signals[row, column], gain) ** 2
    return total


@numba.njit(cache=True, fastmath=False)
def _times(x: float, gain: float) -> float:
    return x * gain


@_inline
def _group_products(
    rounded: Array, offset: int, atoms: Array, at: int, first: int, last: int
) -> tuple[Any, Any, Any, Any]:
    a = b = c = d = splat(rounded, 0)
    for column in range(first, last):
        x = load(rounded, (offset + column) * LANES)
        entry = np.uint64(at + column * QUAD)  # an unsigned index needs no wrap-around test
        a += x * splat(rounded, atoms[entry])
        b += x * splat(rounded, atoms[entry + np.uint64(1)])
        c += x * splat(rounded, atoms[entry + np.uint64(2)])
        d += x * splat(rounded, atoms[entry + np.uint64(3)])
    return a, b, c, d


@_inline
def _products(
    rounded: Array, part: int, atoms: Array, quad: int, width: int
) -> tuple[Any, Any, Any, Any]:
    """The products of one part of the signals with four atoms."""
    offset, at = part * width, quad * width * QUAD
    a, b, c, d = _group_products(rounded, offset, atoms, at, 0, min(GROUP, width))
    for first in range(GROUP, width, GROUP):
        e, f, g, h = _group_products(rounded, offset, atoms, at, first, min(first + GROUP, width))
        a, b, c, d = a + e, b + f, c + g, d + h
    return a, b, c, d


@_kernel
def _screen(rounded: Array, quads: Array, parts: int, maxima: Array) -> None:
    """Each cell's largest score, squared if it has two parts, within `float32_error`."""
    cells, per_cell, width, _ = quads.shape
    atoms = quads.reshape(-1)
    for cell in range(cells):
        top = splat(maxima, 0)
        for quad in range(cell * per_cell, (cell + 1) * per_cell):
            a, b, c, d = _products(rounded, 0, atoms, quad, width)
            if parts == 1:
                a, b, c, d = absolute(a), absolute(b), absolute(c), absolute(d)
            else:
                e, f, g, h = _products(rounded, 1, atoms, quad, width)
                a, b, c, d = a * a + e * e, b * b + f * f, c * c + g * g, d * d + h * h
            top = maximum(maximum(maximum(a, b), maximum(c, d)), top)
        store(maxima, cell * LANES, top)


@_kernel
def _find_floors(maxima: Array, k: int, parts: int, error: float, used: int, tops: Array) -> None:
    """Leave in the first vector of `tops` the least maximum that could hide a best atom."""
    tops[:] = 0
    if k * LANES <= len(maxima):
        for cell in range(0, len(maxima), LANES):
            entering = load(maxima, cell)
            for place in range(0, k * LANES, LANES):
                held = load(tops, place)
                store(tops, place, maximum(entering, held))
                entering = minimum(entering, held)
    for lane in range(LANES):
        last = np.float64(tops[len(tops) - LANES + lane])
        floor = max((last if parts == 1 else math.sqrt(last)) - 2 * error, 0.0)
        tops[lane] = (floor if parts == 1 else floor * floor) if lane < used else np.inf


@_kernel
def _settle(
    exact: Array, unit: Array, cell: int, maxima: Array, floors: Array, heaps: Array
) -> None:
    """Gather in each lane's heap the largest keys of the cells that reach its floor."""
    heaps[:] = -1
    floor = load(floors, 0)
    for index in range(len(maxima) // LANES):
        lanes = at_least(load(maxima, index * LANES), floor)
        while lanes:
            lane = lowest_lane(lanes)
            lanes &= lanes - 1
            for atom in range(index * cell, min((index + 1) * cell, len(unit))):
                score = _cosine(exact, lane, unit, atom)[2]
                key = np.int64(score * 2.0**SCORE_BITS + 0.5) << INDEX_BITS | MOST_ATOMS - 1 - atom
                if key > heaps[lane, 0]:
                    _replace_least(heaps, lane, heaps.shape[1], key)


@numba.njit(cache=True, fastmath={"reassoc", "contract"}, forceinline=True)
def _cosine(exact: Array, lane: int, unit: Array, atom: int) -> tuple[float, float, float]:
    """Both parts of <atom, signal>, and its magnitude."""
    re = im = 0.0
    for column in range(unit.shape[1]):
        re += exact[lane, 0, column] * unit[atom, column]
    if exact.shape[1] == 1:
        return re, im, abs(re)
    for column in range(unit.shape[1]):
        im += exact[lane, 1, column] * unit[atom, column]
    return re, im, math.sqrt(re * re + im * im)


@_inline
def _replace_least(heaps: Array, lane: int, size: int, key: int) -> None:
    """Put `key` in place of the root of a heap of this size, whose root is its least key."""
    hole, child = 0, 1
    while child < size:
        if child + 1 < size and heaps[lane, child + 1] < heaps[lane, child]:
            child += 1
        if key <= heaps[lane, child]:
            break
        heaps[lane, hole] = heaps[lane, child]
        hole, child = child, 2 * child + 1
    heaps[lane, hole] = key

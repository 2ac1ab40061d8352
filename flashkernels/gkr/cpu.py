"""The CPU back end: 64-bit products, summed without reduction within a chunk."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import prefetch
from flashkernels._runtime.threads import for_ranges
from flashkernels.gkr._chunks import CHUNK, Columns
from flashkernels.gkr.fields import Field

Words = NDArray[Any]
Element = tuple[Any, Any, Any, Any]  # of the extension, in uint64
Modulus = tuple[Any, Any]  # p and w, in uint64

_inline = numba.njit(inline="always")
u64 = np.uint64
_BLOCK_VARIABLES = 16
_HALF, _BOTTOM = u64(32), u64(0xFFFFFFFF)


def eq_table(points: Tensor, field: Field) -> Tensor:
    """Each row of the leading coordinates' table grows into a block, which is a task of its own."""
    split = max(points.shape[1] - _BLOCK_VARIABLES, 0)
    seeds, rest = _eq_tables(points[:, :split], 1 << split, field), points[:, split:]
    tables = host_buffer((len(points), 1 << split, 1 << rest.shape[1], 4), torch.uint32)
    tables[:, :, 0] = seeds
    for point, blocks in zip(_words(rest.int().contiguous()), tables, strict=True):
        for_ranges(partial(_eq, point, blocks, _modulus(field)), len(blocks), 64 * blocks.shape[1])
    return torch.from_numpy(tables.view(np.int32)).flatten(1, 2)


def fold(values: Tensor, columns: Columns, z: Tensor, field: Field) -> Tensor:
    chunks, folded = columns.chunks(), values.new_empty(columns.folded.elements, 4)
    lists = (x.numpy() for x in (chunks.starts, chunks.sizes, columns.targets))
    arrays = (_words(values.view(len(values), -1)), *lists, _words(z.int()[None]), _words(folded))
    for_ranges(partial(_fold, *arrays, _modulus(field)), len(chunks.starts), 64 * CHUNK)
    return folded


def dot(
    cells: Tensor, columns: Columns, points: Tensor, field: Field, chunk: int
) -> tuple[Tensor, bool]:
    chunks, split = columns.chunks(chunk), max(points.shape[1] - chunk.bit_length() + 1, 0)
    low = _eq_tables(points[:, split:], min(chunk, columns.tallest), field).swapaxes(1, 2)
    # torch's copy starts on a cache line, so that no vector load straddles two.
    low = _words(torch.from_numpy(low.view(np.int32)).clone(memory_format=torch.contiguous_format))
    high = _eq_tables(points[:, :split], -(-columns.tallest // chunk), field)
    terms = host_buffer((len(points), len(chunks.starts), 4), torch.uint32)
    lists = (x.numpy() for x in (chunks.starts, chunks.sizes, chunks.places))
    task = partial(_dot, _words(cells), *lists, low, high, terms, _modulus(field))
    for_ranges(task, len(chunks.starts), 16 * chunk * len(points))
    values = cells.new_empty(len(points), columns.count, 4)
    _column_sums(terms, chunks.bounds.numpy(), _words(values), u64(field.p))
    return values, bool((points % field.p == points).all())


def _eq_tables(points: Tensor, count: int, field: Field) -> Words:
    tables = host_buffer((len(points), count, 4), torch.uint32)
    tables[:, 0] = 1, 0, 0, 0
    for index, point in enumerate(_words(points.int().contiguous())):
        _eq(point, tables, _modulus(field), index, index + 1)
    return tables


def _words(values: Tensor) -> Words:
    return values.numpy().view(np.uint32)


def _modulus(field: Field) -> Modulus:
    return u64(field.p), u64(field.w)


@_inline
def _get(rows: Words, row: int) -> Element:
    """A row of four coefficients, or of one cell."""
    if rows.shape[1] == 1:
        return u64(rows[row, 0]), u64(0), u64(0), u64(0)
    return u64(rows[row, 0]), u64(rows[row, 1]), u64(rows[row, 2]), u64(rows[row, 3])


@_inline
def _put(rows: Words, row: int, x: Element) -> None:
    rows[row, 0], rows[row, 1], rows[row, 2], rows[row, 3] = x


@_inline
def _minus(a: Element, b: Element, p: Any) -> Element:
    """Below zero a difference wraps around, so the smaller of the two is the one in the field."""
    d0, d1, d2, d3 = a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]
    return min(d0, d0 + p), min(d1, d1 + p), min(d2, d2 + p), min(d3, d3 + p)


@_inline
def _times(a: Element, b: Element, modulus: Modulus) -> Element:
    """Four products of 31-bit numbers fit in 64 bits."""
    (a0, a1, a2, a3), (b0, b1, b2, b3), (p, w) = a, b, modulus
    w1, w2, w3 = w * b1 % p, w * b2 % p, w * b3 % p
    return (
        (a0 * b0 + a1 * w3 + a2 * w2 + a3 * w1) % p,
        (a0 * b1 + a1 * b0 + a2 * w3 + a3 * w2) % p,
        (a0 * b2 + a1 * b1 + a2 * b0 + a3 * w3) % p,
        (a0 * b3 + a1 * b2 + a2 * b1 + a3 * b0) % p,
    )


@cached_kernel()
def _eq(point: Words, tables: Words, modulus: Modulus, start: int, stop: int) -> None:
    """Fill each of these tables with its own first row times the first rows of the eq table."""
    for table in tables[start:stop]:
        _grow(point, table, modulus)


@subroutine
def _grow(point: Words, table: Words, modulus: Modulus) -> None:
    """Each coordinate, from the top bit down, splits every row."""
    for k in range(len(point)):
        z, last = _get(point, k), (len(table) - 1) >> min(len(point) - 1 - k, 62)
        for row in range(last // 2, -1, -1):
            whole = _get(table, row)
            upper = _times(whole, z, modulus)
            _put(table, 2 * row, _minus(whole, upper, modulus[0]))
            if 2 * row < last:
                _put(table, 2 * row + 1, upper)


@cached_kernel()
def _fold(
    values: Words,
    starts: Words,
    sizes: Words,
    targets: Words,
    coordinate: Words,
    folded: Words,
    modulus: Modulus,
    first: int,
    stop: int,
) -> None:
    z, p, zero = _get(coordinate, 0), modulus[0], (u64(0), u64(0), u64(0), u64(0))
    for chunk in range(first, stop):
        for i in range(0, sizes[chunk], 2):
            even = _get(values, starts[chunk] + i)
            odd = _get(values, starts[chunk] + i + 1) if i + 1 < sizes[chunk] else zero
            step = _times(_minus(even, odd, p), z, modulus)
            _put(folded, targets[chunk] + i // 2, _minus(even, step, p))


@_inline
def _two_products(cells: Any, weights: Any) -> Any:
    """Of two words in each argument. Reading them in pairs spares the loop any widening."""
    return (cells & _BOTTOM) * (weights & _BOTTOM) + (cells >> _HALF) * (weights >> _HALF)


@_inline
def _pairs(words: Words, count: int) -> Words:
    return words[: 2 * count].view(np.uint64)


@_inline
def _joined(wrapped: Any, tops: Any, cells: Words, weights: Words, p: Any) -> Any:
    """A sum mod p, from its value mod 2^64 and that of its terms' top halves, plus the rest."""
    bottoms = wrapped - (tops << _HALF)
    total = ((tops % p << _HALF) + bottoms) % p
    for i in range(len(cells) & -4, len(cells)):
        total = (total + u64(cells[i]) * u64(weights[i])) % p
    return total


@subroutine
def _chunk_sum(cells: Words, low: Words, p: Any) -> Element:
    """The sum of cells[i] low[:, i]. The loop vectorises, and reads two halves side by side."""
    step = len(cells) // 4
    x = _pairs(cells, 2 * step)
    e0, e1 = _pairs(low[0], 2 * step), _pairs(low[1], 2 * step)
    e2, e3 = _pairs(low[2], 2 * step), _pairs(low[3], 2 * step)
    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = u64(0)
    for index in range(step):
        i, j = u64(index), u64(index + step)  # an unsigned index needs no wrap-around test
        a = _two_products(x[i], e0[i]) + _two_products(x[j], e0[j])
        b = _two_products(x[i], e1[i]) + _two_products(x[j], e1[j])
        c = _two_products(x[i], e2[i]) + _two_products(x[j], e2[j])
        d = _two_products(x[i], e3[i]) + _two_products(x[j], e3[j])
        s0, s1, s2, s3 = s0 + a, s1 + b, s2 + c, s3 + d
        t0, t1, t2, t3 = t0 + (a >> _HALF), t1 + (b >> _HALF), t2 + (c >> _HALF), t3 + (d >> _HALF)
    return (
        _joined(s0, t0, cells, low[0], p),
        _joined(s1, t1, cells, low[1], p),
        _joined(s2, t2, cells, low[2], p),
        _joined(s3, t3, cells, low[3], p),
    )


@cached_kernel()
def _dot(
    cells: Words,
    starts: Words,
    sizes: Words,
    places: Words,
    low: Words,
    high: Words,
    terms: Words,
    modulus: Modulus,
    first: int,
    stop: int,
) -> None:
    """terms[point, chunk] = high[point, place] times the sum of cells[i] low[point, :, i]."""
    for chunk in range(first, stop):
        own = cells[starts[chunk] : starts[chunk] + sizes[chunk]]
        # The processor's own prefetcher does not follow the two short runs of `_chunk_sum`.
        ahead = min(chunk + 1, stop - 1)
        for cell in range(starts[ahead], starts[ahead] + sizes[ahead], 16):
            prefetch(cells, cell)
        for point in range(len(low)):
            total = _chunk_sum(own, low[point], modulus[0])
            _put(terms[point], chunk, _times(total, _get(high[point], places[chunk]), modulus))


@cached_kernel()
def _column_sums(terms: Words, bounds: Words, values: Words, p: Any) -> None:
    for point, column, coefficient in np.ndindex(values.shape):
        total = u64(0)
        for chunk in range(bounds[column], bounds[column + 1]):
            total += u64(terms[point, chunk, coefficient])
        values[point, column, coefficient] = total % p

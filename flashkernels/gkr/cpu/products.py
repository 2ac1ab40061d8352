"""Each column's dot product with the eq table. A chunk's 64-bit products are summed unreduced."""

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import prefetch
from flashkernels._runtime.threads import for_ranges
from flashkernels.gkr._chunks import Columns
from flashkernels.gkr.cpu import arithmetic as f
from flashkernels.gkr.cpu.arithmetic import (
    BOTTOM,
    HALF,
    Element,
    Modulus,
    Words,
    modulus_of,
    u64,
    words,
)
from flashkernels.gkr.cpu.chunks import largest
from flashkernels.gkr.cpu.eq import first_rows
from flashkernels.gkr.fields import Field

_inline = numba.njit(inline="always")


def dot(
    cells: Tensor, columns: Columns, points: Tensor, field: Field, chunk: int, check: bool
) -> tuple[Tensor, bool]:
    chunks, split = columns.chunks(chunk), max(points.shape[1] - chunk.bit_length() + 1, 0)
    low = first_rows(points[:, split:], min(chunk, columns.tallest), field).swapaxes(1, 2)
    # torch's copy starts on a cache line, so that no vector load straddles two.
    low = words(torch.from_numpy(low.view(np.int32)).clone(memory_format=torch.contiguous_format))
    high = first_rows(points[:, :split], -(-columns.tallest // chunk), field, factor=1 << 32)
    terms = host_buffer((len(points), len(chunks.starts), 4), torch.uint32)
    lists = (x.numpy() for x in (chunks.starts, chunks.sizes, chunks.places))
    outside = np.zeros(1, bool)
    task = partial(_dot, words(cells), *lists, low, high, terms, outside, check, modulus_of(field))
    for_ranges(task, len(chunks.starts), 16 * chunk * len(points))
    values = cells.new_empty(len(points), columns.count, 4)
    _column_sums(terms, chunks.bounds.numpy(), words(values), u64(field.p))
    return values, not outside[0] and bool((points % field.p == points).all())


@_inline
def _two_products(cells: Any, weights: Any) -> Any:
    """Of two words in each argument. Reading them in pairs spares the loop any widening."""
    return (cells & BOTTOM) * (weights & BOTTOM) + (cells >> HALF) * (weights >> HALF)


@_inline
def _pairs(words: Words, count: int) -> Words:
    return words[: 2 * count].view(np.uint64)


@_inline
def _joined(wrapped: Any, tops: Any, cells: Words, weights: Words, p: Any) -> Any:
    """A sum mod p, from its value mod 2^64 and that of its terms' top halves, plus the rest."""
    bottoms = wrapped - (tops << HALF)
    total = ((tops % p << HALF) + bottoms) % p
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
        t0, t1, t2, t3 = t0 + (a >> HALF), t1 + (b >> HALF), t2 + (c >> HALF), t3 + (d >> HALF)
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
    outside: Words,
    check: bool,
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
            f.put(terms[point], chunk, f.times(total, f.get(high[point], places[chunk]), modulus))
        if check and largest(own) >= modulus[0]:
            outside[0] = True


@cached_kernel()
def _column_sums(terms: Words, bounds: Words, values: Words, p: Any) -> None:
    for point, column, coefficient in np.ndindex(values.shape):
        total = u64(0)
        for chunk in range(bounds[column], bounds[column + 1]):
            total += u64(terms[point, chunk, coefficient])
        values[point, column, coefficient] = total % p

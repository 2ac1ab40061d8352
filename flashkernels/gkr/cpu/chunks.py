"""Listing the chunks of a trace, and checking their cells."""

from functools import partial

import numpy as np
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.threads import for_ranges
from flashkernels.gkr._chunks import CHUNK, Chunks, Columns
from flashkernels.gkr.cpu.arithmetic import Words, words
from flashkernels.gkr.fields import Field


def list_chunks(tables: Tensor, chunks: Chunks, length: int) -> None:
    _list(tables.numpy(), *(x.numpy() for x in chunks[1:]), length)


def in_field(cells: Tensor, columns: Columns, field: Field) -> bool:
    chunks, outside = columns.chunks(), np.zeros(1, bool)
    arrays = (words(cells), chunks.starts.numpy(), chunks.sizes.numpy(), outside)
    for_ranges(partial(_check, *arrays, field.p), len(chunks.starts), 4 * CHUNK)
    return not outside[0]


@cached_kernel()
def _list(
    tables: Words, starts: Words, sizes: Words, places: Words, bounds: Words, length: int
) -> None:
    table = chunk = 0
    for column in range(len(bounds) - 1):
        if table + 1 < tables.shape[1] and column == tables[1, table + 1]:
            table += 1
        bounds[column], height = chunk, tables[3, table]
        start = tables[2, table] + (column - tables[1, table]) * height
        for place, row in enumerate(range(0, height, length)):
            starts[chunk], sizes[chunk], places[chunk] = (
                start + row,
                min(height - row, length),
                place,
            )
            chunk += 1
    bounds[-1] = chunk


@subroutine
def largest(cells: Words) -> int:
    found = np.uint32(0)
    for i in range(len(cells)):
        found = max(found, cells[i])
    return int(found)


@cached_kernel()
def _check(
    cells: Words, starts: Words, sizes: Words, outside: Words, p: int, first: int, stop: int
) -> None:
    for chunk in range(first, stop):
        if largest(cells[starts[chunk] : starts[chunk] + sizes[chunk]]) >= p:
            outside[0] = True

"""Copying a table that is stored row after row into columns."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.threads import for_ranges
from flashkernels.gkr.cpu import lanes
from flashkernels.gkr.cpu.arithmetic import Words, inlined, u64, words
from flashkernels.gkr.cpu.chunks import largest
from flashkernels.gkr.fields import Field

_ROWS = 128  # whose cache lines stay in the cache while their columns go by
_SIDE = lanes.LANES  # of a square of cells that is transposed in registers


def transpose(tables: Iterable[tuple[Tensor, Tensor]], buffer: Tensor, field: Field) -> bool:
    outside = np.zeros(1, bool)
    for table, out in tables:
        (width, height), pitch = table.shape, table.stride(1)
        cells = table.as_strided(((height - 1) * pitch + width,), (1,)).numpy()
        has_squares = min(width, height) >= _SIDE and table.dtype == torch.int32
        arguments = cells.view(f"u{cells.itemsize}"), pitch, words(out), outside, field.p
        task = partial(_by_squares if has_squares else _by_cells, *arguments)
        for_ranges(task, -(-height // _ROWS), 32 * _ROWS * width)
    return not outside[0]


@cached_kernel()
def _by_cells(
    cells: Words, pitch: int, out: Words, outside: Words, p: int, first: int, stop: int
) -> None:
    for row in range(first * _ROWS, stop * _ROWS, _ROWS):
        for column in range(len(out)):
            source, target = cells[row * pitch + column :], out[column][row : row + _ROWS]
            for i in range(len(target)):
                target[i] = cell = source[u64(i * pitch)]
                if cell >= u64(p):
                    outside[0] = True


@inlined
def _unzipped(x: tuple[Any, ...]) -> tuple[Any, ...]:
    """The even cells of eight vectors, and then the odd ones. Three times over, it transposes."""
    a, b = lanes.unzip(x[0], x[1]), lanes.unzip(x[2], x[3])
    c, d = lanes.unzip(x[4], x[5]), lanes.unzip(x[6], x[7])
    return a[0], b[0], c[0], d[0], a[1], b[1], c[1], d[1]


@cached_kernel()
def _by_squares(
    cells: Words, pitch: int, out: Words, outside: Words, p: int, first: int, stop: int
) -> None:
    """A square that would cross the table's edge is moved back, and overlaps the one before."""
    width, height = out.shape
    for begin in range(first * _ROWS, stop * _ROWS, _ROWS):
        end = min(begin + _ROWS, height)
        for left in range(0, width, _SIDE):
            column = min(left, width - _SIDE)
            for top in range(begin, end, _SIDE):
                row = min(top, height - _SIDE)
                at = row * pitch + column
                square = lanes.load_four(cells, at, pitch) + lanes.load_four(
                    cells, at + 4 * pitch, pitch
                )
                square = _unzipped(_unzipped(_unzipped(square)))
                for i in range(_SIDE):
                    lanes.store(out, (column + i) * height + row, square[i])
            for i in range(column, column + _SIDE):
                if largest(out[i][begin:end]) >= p:
                    outside[0] = True

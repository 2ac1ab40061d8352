"""Tables of the eq polynomial."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.threads import for_ranges
from flashkernels.gkr._layers import BLOCK, BLOCK_BITS, high_rows
from flashkernels.gkr.cpu import arithmetic as f
from flashkernels.gkr.cpu.arithmetic import Modulus, Words, modulus_of, words
from flashkernels.gkr.fields import Field

_TASK_VARIABLES = 16


def eq_table(points: Tensor, field: Field) -> Tensor:
    """Each row of the leading coordinates' table grows into a part, which is a task of its own."""
    split = max(points.shape[1] - _TASK_VARIABLES, 0)
    seeds, rest = first_rows(points[:, :split], 1 << split, field), points[:, split:]
    tables = host_buffer((len(points), 1 << split, 1 << rest.shape[1], 4), torch.uint32)
    tables[:, :, 0] = seeds
    for point, parts in zip(words(rest.int().contiguous()), tables, strict=True):
        for_ranges(partial(_fill, point, parts, modulus_of(field)), len(parts), 64 * parts.shape[1])
    return torch.from_numpy(tables.view(np.int32)).flatten(1, 2)


def first_rows(points: Tensor, count: int, field: Field, factor: int = 1) -> Words:
    """`count` rows of each point's table, times a factor: (points, count, 4)."""
    tables = host_buffer((len(points), count, 4), torch.uint32)
    tables[:, 0] = factor % field.p, 0, 0, 0
    for index, point in enumerate(words(points.int().contiguous())):
        _fill(point, tables, modulus_of(field), index, index + 1)
    return tables


def eq_tables(
    tape: Tensor, point: int, count: int, bits: int, field: Field
) -> tuple[Tensor, Tensor]:
    coordinates = tape[point : point + count].int()
    high, low = (coordinates.new_zeros(count + 1, x, 4) for x in (high_rows(count, bits), BLOCK))
    _fill_tables(words(coordinates), bits, words(high), words(low), modulus_of(field))
    return high, torch.from_numpy(low.numpy().swapaxes(1, 2).copy())


@cached_kernel()
def _fill(point: Words, tables: Words, modulus: Modulus, start: int, stop: int) -> None:
    """Fill each of these tables with its own first row times the first rows of the eq table."""
    for table in tables[start:stop]:
        _grow(point, table, modulus)


@cached_kernel()
def _fill_tables(point: Words, bits: int, high: Words, low: Words, modulus: Modulus) -> None:
    for table in range(len(low)):
        own = point[:table] if table <= bits else point[bits : table - 1]
        split = max(len(own) - BLOCK_BITS, 0)
        high[table, 0, 0] = low[table, 0, 0] = f.reduce(modulus[3], modulus)
        _grow(own[:split], high[table][: 1 << split], modulus)
        _grow(own[split:], low[table][: 1 << len(own) - split], modulus)


@subroutine
def _grow(point: Words, table: Words, modulus: Modulus) -> None:
    """Each coordinate, from the top bit down, splits every row."""
    for k in range(len(point)):
        z = f.montgomery(f.get(point, k), modulus)
        last = (len(table) - 1) >> min(len(point) - 1 - k, 62)
        for row in range(last // 2, -1, -1):
            whole = f.get(table, row)
            upper = f.times(whole, z, modulus)
            f.put(table, 2 * row, f.minus(whole, upper, modulus))
            if 2 * row < last:
                f.put(table, 2 * row + 1, upper)

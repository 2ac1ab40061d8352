"""The CUDA back end. A dot evaluation is three launches, and the host waits for the first alone."""

from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._runtime.launch import mailbox
from flashkernels.gkr._chunks import CHUNK, Columns
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu.arithmetic import constants
from flashkernels.gkr.gpu.eq import FACTOR_ROWS, factors, outer_product
from flashkernels.gkr.gpu.folding import fold_chunks
from flashkernels.gkr.gpu.products import chunk_terms, column_sums


class Tiles(NamedTuple):
    points: int
    chunks: int
    step: int  # in bytes
    warps: int
    stages: int


def tiles_for(batch: int, alignment: int) -> Tiles:
    """Measured on an H100, among shapes that fit the 99 KB of shared memory of consumer GPUs."""
    if batch > 1:
        return Tiles(4, 64, 256, 4, 3)
    return Tiles(1, 32, 512, 2, 3) if alignment == 4 else Tiles(1, 64, 256, 4, 3)


def eq_table(points: Tensor, field: Field) -> Tensor:
    batch, length = len(points), 1 << points.shape[1]
    high_rows = -(-length // CHUNK)
    low, table = (points.new_empty(batch, rows, 4, dtype=torch.int32) for rows in (CHUNK, length))
    with torch.cuda.device(points.get_device()):
        high = _factors(points, low, None, high_rows, field, CHUNK)
        outer_product.launch(
            (batch * high_rows, 1),
            (low, high, table),
            (high_rows, length),
            (constants(field), CHUNK),
        )
    return table


def fold(values: Tensor, columns: Columns, z: Tensor, field: Field) -> Tensor:
    chunks, folded = columns.chunks(), values.new_empty(columns.folded.elements, 4)
    with torch.cuda.device(values.get_device()):
        fold_chunks.launch(
            (len(chunks.starts), 1),
            (values, chunks.starts, chunks.sizes, columns.targets, z, folded),
            (),
            (constants(field), values.ndim == 1, values.data_ptr() % 16 == 0, CHUNK),
        )
    return folded


def dot(
    cells: Tensor, columns: Columns, points: Tensor, field: Field, chunk: int
) -> tuple[Tensor, bool]:
    chunks, batch, device = columns.chunks(chunk), len(points), cells.get_device()
    alignment = chunks.alignment if cells.data_ptr() % 16 == 0 else 1
    count, high_rows = len(chunks.starts), -(-columns.tallest // chunk)
    tiles = tiles_for(batch, alignment)
    with torch.cuda.device(device):
        reply, digits = (
            mailbox(device, batch),
            cells.new_empty(batch, 16, 4 * chunk, dtype=torch.int8),
        )
        high = _factors(points, digits, reply.tensor, high_rows, field, chunk)
        reply.post()
        terms = cells.new_empty(batch, count, 4)
        chunk_terms.launch(
            (-(-count // tiles.chunks) * -(-batch // tiles.points), 1),
            (cells, chunks.starts, chunks.sizes, chunks.places, digits, high, terms),
            (count, high_rows, batch),
            (constants(field), chunk, alignment, *tiles[:3]),
            tiles.warps,
            tiles.stages,
        )
        values = cells.new_empty(batch, columns.count, 4)
        column_sums.launch(
            (batch * columns.count, 1),
            (terms, chunks.bounds, values),
            (count, columns.count),
            (field.p, 512),
        )
    return values, not any(reply.collect(batch))


def _factors(
    points: Tensor, low: Tensor, outside: Tensor | None, high_rows: int, field: Field, length: int
) -> Tensor:
    """Fill `low`, which covers `length` rows, and return `high`."""
    batch, n, _ = points.shape
    high = low.new_empty(batch, high_rows, 4, dtype=torch.int32)
    factors.launch(
        (batch * -(-(length + high_rows) // FACTOR_ROWS.value), 1),
        (points, low, high, outside),
        (n, high_rows),
        (constants(field), length.bit_length() - 1),
    )
    return high

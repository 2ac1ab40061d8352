"""SP1's dot product, from its description: each cell reads its eq entry, and is reduced."""

from functools import cache

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._runtime.launch import kernel
from flashkernels.gkr import Field
from flashkernels.gkr.gpu import arithmetic as f
from flashkernels.gkr.gpu.products import column_sums

_ROWS, _STEP = 8192, 512


def table_dots(tables: list[Tensor], eq: Tensor, field: Field) -> Tensor:
    widths = [len(table) for table in tables]
    values = eq.new_empty(sum(widths), 4)
    for table, own in zip(tables, values.split(widths), strict=True):
        width, height = table.shape
        blocks = triton.cdiv(height, _ROWS)
        terms = eq.new_empty(width * blocks, 4)
        _block_dots.launch(
            (width * blocks, 1),
            table=table, eq=eq, terms=terms, width=width, height=height,
            FIELD=f.constants(field), ROWS=_ROWS, STEP=_STEP,
        )  # fmt: skip
        column_sums.launch(
            (width, 1),
            terms=terms, bounds=_bounds(width, blocks, eq.device), values=own,
            chunks=0, columns=width, P=field.p, STEP=512,
        )  # fmt: skip
    return values


@cache
def _bounds(width: int, blocks: int, device: torch.device) -> Tensor:
    return blocks * torch.arange(width + 1, device=device)


@kernel(sizes="width height", unaligned="table")
def _block_dots(
    table, eq, terms, width, height, FIELD: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr
):
    """Adjacent programs take the same rows of different columns, so they find eq in the cache."""
    column, block = (tl.program_id(0) % width).to(tl.int64), tl.program_id(0) // width
    coefficients = tl.arange(0, 4)
    sums = tl.zeros((STEP, 4), tl.uint64)
    for first in range(block * ROWS, tl.minimum((block + 1) * ROWS, height), STEP):
        rows = first + tl.arange(0, STEP)[:, None]
        cells = tl.load(table + column * height + rows, rows < height, 0).to(tl.uint32)
        weights = tl.load(eq + 4 * rows + coefficients, rows < height, 0).to(tl.uint32)
        sums += f.reduce(cells.to(tl.uint64) * weights, FIELD)
    # Each reduction divided by R, which this undoes.
    total = f.reduce(tl.sum(sums, 0) % FIELD.p * FIELD.r_squared, FIELD)
    tl.store(
        terms + 4 * (column * tl.cdiv(height, ROWS) + block) + coefficients, total.to(tl.int32)
    )

"""Copying a table that is stored row after row into columns."""

from collections.abc import Iterable

import triton.language as tl
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, kernel
from flashkernels._runtime.mailbox import mailbox
from flashkernels.gkr.fields import Field

_TILE = 4096  # cells


def transpose(tables: Iterable[tuple[Tensor, Tensor]], buffer: Tensor, field: Field) -> bool:
    reply = mailbox(buffer.get_device(), 1)
    reply.clear()
    with on_device_of(buffer):
        for table, out in tables:
            width, height = table.shape
            columns = 8 if width <= 8 else 32
            transposed_tiles.launch(
                (cdiv(height, _TILE // columns) * cdiv(width, columns), 1),
                table=table, out=out, outside=reply.tensor,
                width=width, height=height, pitch=table.stride(1),
                P=field.p, ROWS=_TILE // columns, COLUMNS=columns, num_warps=8,
            )  # fmt: skip
        reply.post()
    return not reply.collect(1)[0]


@kernel(sizes="width height pitch", unaligned="table out")
def transposed_tiles(
    table, out, outside, width, height, pitch,
    P: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """Sets `outside` to 1 if a cell lies outside the field.

    Programs that share their rows start together, and so share the cache lines at their borders.
    """
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(width, COLUMNS)
    rows = (tile // across * ROWS + tl.arange(0, ROWS))[:, None]
    columns = (tile % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    present = (rows < height) & (columns < width)
    cells = tl.load(table + rows * pitch + columns, present, 0)
    tl.store(out + columns * height + rows, cells.to(tl.int32), present)
    if tl.max(((cells < 0) | (cells >= P)).to(tl.int32)) == 1:
        tl.store(outside, 1.0)

"""Listing the chunks of a trace, and checking their cells."""

import triton.language as tl
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, kernel
from flashkernels._runtime.mailbox import mailbox
from flashkernels.gkr._chunks import CHUNK, Chunks, Columns
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu.search import last_at_most

_LISTED, _CHECKED = 256, 4  # chunks for each program


def list_chunks(tables: Tensor, chunks: Chunks, length: int) -> None:
    count = chunks.starts.numel()
    with on_device_of(tables):
        chunk_list.launch(
            (cdiv(count, _LISTED), 1),
            tables=tables, starts=chunks.starts, sizes=chunks.sizes, places=chunks.places,
            bounds=chunks.bounds, table_count=tables.shape[1], chunks=count,
            LENGTH=length, CHUNKS=_LISTED,
        )  # fmt: skip


def in_field(cells: Tensor, columns: Columns, field: Field) -> bool:
    chunks = columns.chunks()
    count, reply = chunks.starts.numel(), mailbox(cells.get_device(), 1)
    reply.clear()
    with on_device_of(cells):
        cell_check.launch(
            (cdiv(count, _CHECKED), 1),
            cells=cells, starts=chunks.starts, sizes=chunks.sizes, outside=reply.tensor,
            chunks=count, P=field.p, ALIGNMENT=alignment_of(cells, chunks), LENGTH=CHUNK,
            CHUNKS=_CHECKED,
        )  # fmt: skip
        reply.post()
    return not reply.collect(1)[0]


def alignment_of(cells: Tensor, chunks: Chunks) -> int:
    return chunks.alignment if cells.data_ptr() % 16 == 0 else 1


@kernel(sizes="table_count chunks")
def chunk_list(
    tables, starts, sizes, places, bounds, table_count, chunks,
    LENGTH: tl.constexpr, CHUNKS: tl.constexpr,
):  # fmt: skip
    """Each chunk finds its table, and from that its column and its place."""
    # Lanes past the end repeat the last chunk.
    chunk = tl.minimum(tl.program_id(0).to(tl.int64) * CHUNKS + tl.arange(0, CHUNKS), chunks - 1)
    table = tables + last_at_most(tables, table_count, chunk)
    first_chunk, first_column, offset, height = [
        tl.load(table + row * table_count) for row in (0, 1, 2, 3)
    ]
    each = tl.cdiv(height, LENGTH)
    column = (chunk - first_chunk) // each
    place = chunk - first_chunk - column * each
    tl.store(starts + chunk, offset + column * height + place * LENGTH)
    tl.store(sizes + chunk, tl.minimum(height - place * LENGTH, LENGTH).to(tl.int32))
    tl.store(places + chunk, place)
    tl.store(bounds + first_column + column, chunk, place == 0)
    tl.store(bounds + first_column + column + 1, chunk + 1, chunk + 1 == chunks)


@kernel(sizes="chunks", unaligned="cells")
def cell_check(
    cells, starts, sizes, outside, chunks,
    P: tl.constexpr, ALIGNMENT: tl.constexpr, LENGTH: tl.constexpr, CHUNKS: tl.constexpr,
):  # fmt: skip
    """Sets `outside` to 1 if a cell lies outside the field."""
    chunk = tl.minimum(tl.program_id(0).to(tl.int64) * CHUNKS + tl.arange(0, CHUNKS), chunks - 1)
    start = tl.multiple_of(cells + tl.load(starts + chunk), 4 * ALIGNMENT)
    size, at = tl.load(sizes + chunk) // ALIGNMENT * ALIGNMENT, tl.arange(0, LENGTH)[None, :]
    if tl.max(tl.load(start[:, None] + at, at < size[:, None], 0).to(tl.uint32)) >= P:
        tl.store(outside, 1.0)

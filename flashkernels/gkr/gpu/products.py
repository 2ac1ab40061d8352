"""Each column's dot product with the eq table, as one int8 matrix product over the trace's bytes.

Cell i of a chunk is the sum of its bytes b[4 i + j] 256^j. So the chunk's product with `low`
is that of its bytes with the weights 256^j low[i] mod p, whose four coefficients have four signed
digits each: 16 columns of int8. No cell is reduced mod p, and the sums are exact, because 4 LOW
products of at most 2^14 fit in int32.

Triton multiplies signed bytes, so each byte has 128 taken off. That takes 0x80808080 off each cell,
and, since the low table sums to 1, the same off the chunk's result.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, kernel
from flashkernels._runtime.mailbox import mailbox
from flashkernels.gkr._chunks import Columns
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu import arithmetic as f
from flashkernels.gkr.gpu.chunks import alignment_of
from flashkernels.gkr.gpu.eq import split_table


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


def dot(
    cells: Tensor, columns: Columns, points: Tensor, field: Field, chunk: int, check: bool
) -> tuple[Tensor, bool]:
    """Three launches. Unless it must `check` the cells, the host waits for the first alone."""
    chunks, batch = columns.chunks(chunk), points.shape[0]
    count, high_rows = chunks.starts.numel(), cdiv(columns.tallest, chunk)
    alignment = alignment_of(cells, chunks)
    tiles, reply = tiles_for(batch, alignment), mailbox(cells.get_device(), batch)
    with on_device_of(cells):
        digits = cells.new_empty(batch, 16, 4 * chunk, dtype=torch.int8)
        high = split_table(points, digits, reply.tensor, high_rows, field, chunk)
        if not check:
            reply.post()
        terms = cells.new_empty(batch, count, 4)
        chunk_terms.launch(
            (cdiv(count, tiles.chunks) * cdiv(batch, tiles.points), 1),
            cells=cells, starts=chunks.starts, sizes=chunks.sizes, places=chunks.places,
            digits=digits, high=high, terms=terms, outside=reply.tensor if check else None,
            chunks=count, high_rows=high_rows, batch=batch,
            FIELD=f.constants(field), LOW=chunk, ALIGNMENT=alignment,
            POINTS=tiles.points, CHUNKS=tiles.chunks, STEP=tiles.step,
            num_warps=tiles.warps, num_stages=tiles.stages,
        )  # fmt: skip
        if check:
            reply.post()
        values = cells.new_empty(batch, columns.count, 4)
        column_sums.launch(
            (batch * columns.count, 1),
            terms=terms, bounds=chunks.bounds, values=values, chunks=count, columns=columns.count,
            P=field.p, STEP=512,
        )  # fmt: skip
    return values, not any(reply.collect(batch))


@triton.jit
def _largest_cells(start, size, first, STEP: tl.constexpr, RUN: tl.constexpr):
    """The largest of each run of cells in one step's bytes. A run is what one thread loads.

    The cells come from the cache a second time. If the product's bytes served for this too, Triton
    would lay them out in shared memory with bank conflicts, which doubles the kernel's time.
    """
    at = first // STEP * (STEP // 4) + tl.arange(0, STEP // 4)[None, :]
    words = tl.multiple_of(start.to(tl.pointer_type(tl.uint32)), 4 * RUN)
    cells = tl.load(words[:, None] + at, at < (size // (4 * RUN) * RUN)[:, None], 0)
    return tl.max(cells.reshape(cells.shape[0], cells.shape[1] // RUN, RUN), 2)


@triton.jit
def _joined(sums, FIELD: tl.constexpr):
    """The elements whose digits have these sums, (rows, 16), with the bytes' offset put back."""
    digits = sums.reshape(sums.shape[0], 4, 4).to(tl.int64)
    value = tl.sum(digits << 8 * tl.arange(0, 4), 2) + tl.where(tl.arange(0, 4) == 0, 0x80808080, 0)
    # Adding a multiple of p makes it positive.
    return f.unpack((value + (FIELD.p << 26)).to(tl.uint64) % FIELD.p)


@kernel(sizes="chunks high_rows batch", unaligned="cells")
def chunk_terms(
    cells, starts, sizes, places, digits, high, terms, outside, chunks, high_rows, batch,
    FIELD: tl.constexpr, LOW: tl.constexpr, ALIGNMENT: tl.constexpr,
    POINTS: tl.constexpr, CHUNKS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """terms[point, chunk] = high[point, the chunk's place] times the sum of cells[i] low[point, i].

    Programs that share their chunks start together, so further points read them from the cache.
    If `outside` is given, a cell outside the field sets it to 1.
    """
    groups = tl.cdiv(batch, POINTS)
    first_point = (tl.program_id(0) % groups).to(tl.int64) * POINTS
    first_chunk = (tl.program_id(0) // groups).to(tl.int64) * CHUNKS
    chunk = first_chunk + tl.arange(0, CHUNKS)
    start, size = (
        tl.load(starts + chunk, chunk < chunks, 0),
        tl.load(sizes + chunk, chunk < chunks, 0),
    )
    start = tl.multiple_of((cells + start).to(tl.pointer_type(tl.int8)), 4 * ALIGNMENT)
    size = size // ALIGNMENT * (4 * ALIGNMENT)
    # A last group that is not full repeats the last point.
    columns = tl.minimum(16 * first_point + tl.arange(0, 16 * POINTS), 16 * batch - 1)

    sums = tl.zeros((CHUNKS, 16 * POINTS), tl.int32)
    largest = tl.zeros((CHUNKS, STEP // (4 * ALIGNMENT)), tl.uint32)
    for first in range(0, 4 * LOW, STEP):
        at = first + tl.arange(0, STEP)
        data = tl.load(start[:, None] + at[None, :], at[None, :] < size[:, None], 0)
        weights = tl.load(digits + columns[None, :] * (4 * LOW) + at[:, None])
        sums = tl.dot(data ^ -128, weights, sums, out_dtype=tl.int32)
        if outside is not None:
            largest = tl.maximum(largest, _largest_cells(start, size, first, STEP, ALIGNMENT))
    if outside is not None and tl.max(largest) >= FIELD.p:
        tl.store(outside, 1.0)

    pair = tl.arange(0, CHUNKS * POINTS)
    chunk, point = first_chunk + pair // POINTS, first_point + pair % POINTS
    present = (chunk < chunks) & (point < batch)
    factor = f.load(high, point * high_rows + tl.load(places + chunk, present, 0), present)
    term = f.times(_joined(sums.reshape(CHUNKS * POINTS, 16), FIELD), factor, FIELD)
    f.store(terms, point * chunks + chunk, term, present)


@kernel(sizes="chunks columns")
def column_sums(terms, bounds, values, chunks, columns, P: tl.constexpr, STEP: tl.constexpr):
    """values[point, column] = the sum of the column's terms, mod P."""
    program, coefficients = tl.program_id(0).to(tl.int64), tl.arange(0, 4)
    point, column = program // columns, program % columns
    stop = tl.load(bounds + column + 1)
    sums = tl.zeros((STEP, 4), tl.uint64)
    for first in range(tl.load(bounds + column), stop, STEP):
        chunk = first + tl.arange(0, STEP)[:, None]
        at = terms + 4 * (point * chunks + chunk) + coefficients[None, :]
        sums += tl.load(at, chunk < stop, 0).to(tl.uint64)
    tl.store(values + 4 * program + coefficients, (tl.sum(sums, 0) % P).to(tl.int32))

"""The kernels of the gradients. `slots.Runs` has the formula of the first two.

Sorted terms are cut into *chunks* of equal size, so a long run costs no more than short ones. A run
that lies within a chunk is stored at once. Of the others, a chunk leaves two partial sums: that of
the run which began before it, and that of the run which begins in it and goes on.
"""

import triton
import triton.language as tl

from flashkernels._runtime.launch import kernel
from flashkernels.jagged.bags.gpu.forward import aligned


@triton.jit
def _partial(partials, chunk, which, column, COLUMNS: tl.constexpr):
    return partials + (2 * chunk + which) * (tl.num_programs(1) * COLUMNS) + column


@kernel(sizes="count")
def add_chunks(
    out, partials, gradient, rows, sources, targets, widths, scales, count,
    CHUNK: tl.constexpr, CHUNKS: tl.constexpr, COLUMNS: tl.constexpr, ALIGNMENT: tl.constexpr,
):  # fmt: skip
    """A program walks CHUNKS chunks side by side, for one slice of the columns."""
    chunk = tl.program_id(0).to(tl.int64) * CHUNKS + tl.arange(0, CHUNKS)[:, None]
    column, first = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :], chunk * CHUNK
    row = tl.load(rows + first, first < count, -1)
    began_before = row == tl.load(rows + first - 1, (first > 0) & (first < count), -2)
    total = tl.zeros((CHUNKS, COLUMNS), tl.float32)
    for step in range(CHUNK):
        at = first + step
        inside = column < aligned(tl.load(widths + at, at < count, 0).to(tl.int32), ALIGNMENT)
        source = aligned(tl.load(sources + at, at < count, 0), ALIGNMENT)
        target = aligned(tl.load(targets + at, at < count, 0), ALIGNMENT)
        following = tl.load(rows + at + 1, at + 1 < count, -1)
        scale = 1.0 if scales is None else tl.load(scales + at, at < count, 0.0)
        total += tl.load(gradient + source + column, inside, 0.0) * scale

        is_last = following != row
        tl.store(out + target + column, total, inside & (is_last & ~began_before))
        is_partial = tl.where(is_last, began_before, step == CHUNK - 1)
        which = tl.where(began_before, 0, 1)
        tl.store(_partial(partials, chunk, which, column, COLUMNS), total, inside & is_partial)
        total, began_before, row = tl.where(is_last, 0.0, total), began_before & ~is_last, following


@kernel(sizes="count")
def join_chunks(
    out, partials, rows, targets, widths, count,
    CHUNK: tl.constexpr, CHUNKS: tl.constexpr, COLUMNS: tl.constexpr, ALIGNMENT: tl.constexpr,
):  # fmt: skip
    """A program finishes the run that begins in its chunk and goes on, if there is one."""
    chunk = tl.program_id(0).to(tl.int64)
    first, after = chunk * CHUNK, (chunk + 1) * CHUNK
    row = tl.load(rows + after, after < count, -1)
    goes_on = row == tl.load(rows + after - 1, after < count, -2)
    if goes_on & (row != tl.load(rows + first - 1, first > 0, -2)):
        column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
        inside = column < aligned(tl.load(widths + after).to(tl.int32), ALIGNMENT)
        rest, start = tl.zeros((CHUNKS, COLUMNS), tl.float32), chunk + 1
        while row == tl.load(rows + start * CHUNK, start * CHUNK < count, -1):
            later = start + tl.arange(0, CHUNKS)[:, None]
            is_same = row == tl.load(rows + later * CHUNK, later * CHUNK < count, -1)
            rest += tl.load(_partial(partials, later, 0, column, COLUMNS), inside & is_same, 0.0)
            start += CHUNKS
        total = tl.load(_partial(partials, chunk, 1, column, COLUMNS), inside, 0.0)
        target = aligned(tl.load(targets + after), ALIGNMENT)
        tl.store(out + target + column, total + tl.sum(rest, 0, keep_dims=True), inside)


@kernel(sizes="count")
def multiply(
    out, example, gradient, addresses, sources, widths, count,
    TERMS: tl.constexpr, COLUMNS: tl.constexpr, ALIGNMENT: tl.constexpr,
):  # fmt: skip
    """out[i] = sum over c < widths[i] of (the row at addresses[i])[c] gradient[sources[i] + c]."""
    at = tl.program_id(0).to(tl.int64) * TERMS + tl.arange(0, TERMS)
    BYTES: tl.constexpr = ALIGNMENT * example.dtype.element_ty.primitive_bitwidth // 8
    row = tl.multiple_of(tl.load(addresses + at, at < count, 0).to(example.dtype), BYTES)[:, None]
    source = aligned(tl.load(sources + at, at < count, 0), ALIGNMENT)[:, None]
    width = aligned(tl.load(widths + at, at < count, 0).to(tl.int32), ALIGNMENT)
    total = tl.zeros((TERMS, COLUMNS), tl.float32)
    for first in range(0, tl.max(width), COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        inside = column < width[:, None]
        entries = tl.load(row + column, inside, 0.0).to(tl.float32)
        total += entries * tl.load(gradient + source + column, inside, 0.0)
    tl.store(out + at, tl.sum(total, 1), at < count)

"""Offsets, segment copies and padding. Only `pad` takes addresses from the user's tensors."""

import triton.language as tl

from flashkernels._runtime.launch import kernel


@kernel(sizes="stride", unaligned="lengths")
def key_offsets(lengths, bounds, offsets, stride, STEP: tl.constexpr):
    """A program writes one key's offsets: 0, then the running sums of its lengths."""
    key = tl.program_id(0).to(tl.int64)
    if bounds is None:
        start, stop = key * stride, (key + 1) * stride
    else:
        start, stop = tl.load(bounds + key), tl.load(bounds + key + 1)
    offsets += key  # each earlier key has one offset more than it has rows
    total = tl.zeros((), offsets.dtype.element_ty)
    tl.store(offsets + start, total)
    for first in range(start, stop, STEP):
        rows = first + tl.arange(0, STEP)
        block = tl.load(lengths + rows, rows < stop, 0).to(total.dtype)
        tl.store(offsets + rows + 1, total + tl.cumsum(block), rows < stop)
        total += tl.sum(block)


@kernel(sizes="unit", unaligned="source table")
def copy_segments(source, target, table, unit, STEP: tl.constexpr):
    """The programs along the grid's second axis share one segment, step by step."""
    entry = table + 3 * tl.program_id(0)
    source += tl.load(entry) * unit
    target += tl.load(entry + 1) * unit
    size = tl.load(entry + 2) * unit
    for first in range(tl.program_id(1).to(tl.int64) * STEP, size, tl.num_programs(1) * STEP):
        at = first + tl.arange(0, STEP)
        tl.store(target + at, tl.load(source + at, at < size), at < size)


@kernel(sizes="count rows words unit padding", unaligned="values offsets dense")
def pad(
    values, offsets, dense, count, rows, words, unit, padding,
    BACKWARD: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    """dense[row] = the row's words, cut or padded. BACKWARD copies them the other way.

    A row is clamped to the `count` values that exist, and is empty if it starts below 0.
    """
    row = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    first = tl.load(offsets + row, row < rows, 0).to(tl.int64)
    last = tl.load(offsets + row + 1, row < rows, 0).to(tl.int64)
    first = tl.where(first < 0, count, tl.minimum(first, count))
    size = (tl.minimum(tl.maximum(last, first), count) - first) * unit
    for column in range(
        tl.program_id(1).to(tl.int64) * COLUMNS, words, tl.num_programs(1) * COLUMNS
    ):
        at = column + tl.arange(0, COLUMNS)[None, :]
        present = (row < rows) & (at < words)
        jagged, padded, filled = (
            values + first * unit + at,
            dense + row * words + at,
            present & (at < size),
        )
        if BACKWARD:
            tl.store(jagged, tl.load(padded, filled), filled)
        else:
            filler = padding.to(dense.dtype.element_ty)
            tl.store(padded, tl.where(filled, tl.load(jagged, filled), filler), present)

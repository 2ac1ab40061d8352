"""The eq table as a product of two short ones: eq[j LOW + i] = high[j] low[i].

`low` binds the point's last log2(LOW) coordinates, and `high` all before them.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, kernel
from flashkernels.gkr import _layers
from flashkernels.gkr._chunks import CHUNK
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu import arithmetic as f

FACTOR_ROWS = tl.constexpr(128)


def eq_table(points: Tensor, field: Field) -> Tensor:
    batch, length = len(points), 1 << points.shape[1]
    high_rows = cdiv(length, CHUNK)
    low, table = (points.new_empty(batch, rows, 4, dtype=torch.int32) for rows in (CHUNK, length))
    with on_device_of(points):
        high = split_table(points, low, None, high_rows, field, CHUNK)
        outer_product.launch(
            (batch * high_rows, 1),
            low=low, high=high, table=table, high_rows=high_rows, length=length,
            FIELD=f.constants(field), LOW=CHUNK,
        )  # fmt: skip
    return table


def split_table(
    points: Tensor, low: Tensor, outside: Tensor | None, high_rows: int, field: Field, length: int
) -> Tensor:
    """Fill `low`, which covers `length` rows, and return `high`."""
    batch, n, _ = points.shape
    high = low.new_empty(batch, high_rows, 4, dtype=torch.int32)
    factors.launch(
        (batch * cdiv(length + high_rows, FACTOR_ROWS.value), 1),
        points=points, low=low, high=high, outside=outside, n=n, high_rows=high_rows,
        FIELD=f.constants(field), LOW_BITS=length.bit_length() - 1,
    )  # fmt: skip
    return high


def eq_tables(
    tape: Tensor, point: int, count: int, bits: int, field: Field
) -> tuple[Tensor, Tensor]:
    high_rows = _layers.high_rows(count, bits)
    high = tape.new_empty(count + 1, high_rows, 4, dtype=torch.int32)
    low = high.new_empty(count + 1, 4, _layers.BLOCK)
    sumcheck_factors.launch(
        (cdiv(_layers.BLOCK + high_rows, FACTOR_ROWS.value), count + 1),
        tape=tape, high=high, low=low, point=point, bits=bits, high_rows=high_rows,
        FIELD=f.constants(field), LOW_BITS=_layers.BLOCK_BITS,
    )  # fmt: skip
    return high, low


@triton.jit
def _eq(point, count, rows, FIELD: tl.constexpr):
    """These rows of the eq table of `count` coordinates, and zero past its end."""
    zero = tl.zeros(rows.shape, tl.uint32)
    value = [((rows >> tl.minimum(count, 62)) == 0).to(tl.uint32), zero, zero, zero]
    for k in range(count):
        upper = f.times(value, f.scale(f.load_one(point + 4 * k), FIELD.r_squared, FIELD), FIELD)
        lower = f.minus(value, upper, FIELD)
        is_set = (rows >> tl.minimum(count - 1 - k, 62)) & 1 == 1
        value = [tl.where(is_set, upper[i], lower[i]) for i in (0, 1, 2, 3)]
    return value


@triton.jit
def _store_digits(digits, rows, x, FIELD: tl.constexpr, LOW: tl.constexpr):
    """digits[4 c + d, 4 i + j] = the signed base-256 digit d of coefficient c of 256^j x[i]."""
    byte = tl.arange(0, 4)[None, :]
    factor = f.reduce(tl.full((), FIELD.r_squared, tl.uint64) << (8 * byte).to(tl.uint64), FIELD)
    for c in tl.static_range(4):
        value = f.reduce(x[c][:, None].to(tl.uint64) * factor, FIELD)
        # Centred on zero it has four digits. Adding 128 to each makes them its plain bytes.
        biased = tl.where(value > FIELD.p // 2, value - FIELD.p, value) + 0x80808080
        for d in tl.static_range(4):
            digit = (biased >> 8 * d).to(tl.int8) ^ -128
            tl.store(digits + (4 * c + d) * (4 * LOW) + 4 * rows[:, None] + byte, digit)


@kernel(sizes="n high_rows", unaligned="points")
def factors(
    points, low, high, outside, n, high_rows, FIELD: tl.constexpr, LOW_BITS: tl.constexpr
):  # fmt: skip
    """For each point, `low`, and the first rows of `high` in Montgomery form, (high_rows, 4).

    `low` is (LOW, 4) if it is int32, and its digits, (16, 4 LOW), if it is int8. If `outside` is
    given, it tells for each point whether a coordinate lies outside the field.
    """
    low_rows: tl.constexpr = 1 << LOW_BITS
    blocks = tl.cdiv(low_rows + high_rows, FACTOR_ROWS)
    point, block = (tl.program_id(0) // blocks).to(tl.int64), tl.program_id(0) % blocks
    points += point * n * 4
    split, rows = (
        tl.maximum(n - LOW_BITS, 0),
        block.to(tl.int64) * FACTOR_ROWS + tl.arange(0, FACTOR_ROWS),
    )
    if block < low_rows // FACTOR_ROWS:
        x = _eq(points + 4 * split, n - split, rows, FIELD)
        if low.dtype.element_ty == tl.int8:
            _store_digits(low + point * (64 * low_rows), rows, x, FIELD, low_rows)
        else:
            f.store(low + point * (4 * low_rows), rows, x, rows < low_rows)
    else:
        rows -= low_rows
        x = f.scale(_eq(points, split, rows, FIELD), FIELD.r_squared, FIELD)
        f.store(high + point * high_rows * 4, rows, x, rows < high_rows)

    if outside is not None and block == 0:
        faults = tl.zeros((FACTOR_ROWS,), tl.int1)
        for first in range(0, 4 * n, FACTOR_ROWS):
            at = first + tl.arange(0, FACTOR_ROWS)
            coordinates = tl.load(points + at, at < 4 * n, 0)
            faults |= (coordinates < 0) | (coordinates >= FIELD.p)
        tl.store(outside + point, tl.max(faults.to(tl.float32)))


@kernel(sizes="point bits high_rows")
def sumcheck_factors(
    tape, high, low, point, bits, high_rows, FIELD: tl.constexpr, LOW_BITS: tl.constexpr
):
    """The grid's second axis chooses one of a `Sumcheck`'s tables, and the first a part of it."""
    low_rows: tl.constexpr = 1 << LOW_BITS
    table, is_low = tl.program_id(1), tl.program_id(0) < low_rows // FACTOR_ROWS
    first, n = tl.where(table > bits, bits, 0), tl.where(table > bits, table - 1 - bits, table)
    split = tl.maximum(n - LOW_BITS, 0)
    rows = tl.program_id(0).to(tl.int64) * FACTOR_ROWS + tl.arange(0, FACTOR_ROWS)
    rows -= tl.where(is_low, 0, low_rows)
    own = tape + 4 * (point + first + tl.where(is_low, split, 0))
    x = f.scale(_eq(own, tl.where(is_low, n - split, split), rows, FIELD), FIELD.r_squared, FIELD)
    if is_low:
        for c in tl.static_range(4):
            tl.store(low + (4 * table + c) * low_rows + rows, x[c].to(tl.int32))
    else:
        f.store(high, table.to(tl.int64) * high_rows + rows, x, rows < high_rows)


@kernel(sizes="high_rows length")
def outer_product(low, high, table, high_rows, length, FIELD: tl.constexpr, LOW: tl.constexpr):
    """table[point, j LOW + i] = high[point, j] low[point, i], for the first `length` rows."""
    program = tl.program_id(0).to(tl.int64)
    point, j, i = program // high_rows, program % high_rows, tl.arange(0, LOW)
    x = f.times(f.load(low + point * (4 * LOW), i, i < LOW), f.load_one(high + 4 * program), FIELD)
    f.store(table + 4 * (point * length + j * LOW), i, x, i < length)

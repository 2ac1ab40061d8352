"""A field's elementwise operations."""

import triton
import triton.language as tl
from torch import Tensor

from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, kernel
from flashkernels._runtime.mailbox import mailbox
from flashkernels.gkr.fields import Field
from flashkernels.gkr.gpu import arithmetic as f

_ROWS = 512


def elementwise(operation: str, a: Tensor, b: Tensor, out: Tensor, field: Field) -> bool:
    count, reply = out.shape[0], mailbox(out.get_device(), 1)
    reply.clear()
    with on_device_of(out):
        combine.launch(
            (cdiv(count, _ROWS), 1),
            a=a, b=b, out=out, invalid=reply.tensor,
            count=count, a_rows=a.shape[0], b_rows=b.shape[0],
            FIELD=f.constants(field), OPERATION=operation, A_WIDTH=a.shape[1], B_WIDTH=b.shape[1],
            ROWS=_ROWS,
        )  # fmt: skip
        reply.post()
    return not reply.collect(1)[0]


@triton.jit
def _operand(elements, rows, count, WIDTH: tl.constexpr):
    """Rows past the end repeat the last, which is also how one row serves for all."""
    at = tl.minimum(rows, count - 1)
    if WIDTH == 4:
        x = f.unpack(tl.load(elements + 4 * at[:, None] + tl.arange(0, 4)))
    else:
        zero = tl.zeros(rows.shape, tl.uint32)
        x = (tl.load(elements + at).to(tl.uint32), zero, zero, zero)
    return x


@triton.jit
def _largest(x):
    return tl.maximum(tl.maximum(x[0], x[1]), tl.maximum(x[2], x[3]))


@triton.jit
def _inverse(given, FIELD: tl.constexpr):
    """Two conjugates, by X -> -X and by X^2 -> -X^2, multiply x into the base field."""
    x, zero = f.scale(given, FIELD.r_squared, FIELD), tl.zeros_like(given[0])
    first = f.minus((x[0], zero, x[2], zero), (zero, x[1], zero, x[3]), FIELD)
    even = f.times(x, first, FIELD)
    second = f.minus((even[0], zero, zero, zero), (zero, zero, even[2], zero), FIELD)
    # norm^(p - 2), in canonical form.
    square, power = f.times(even, second, FIELD)[0], zero + 1
    for bit in range(31):
        if (FIELD.p - 2) >> bit & 1:
            power = f.reduce(power.to(tl.uint64) * square, FIELD)
        square = f.reduce(square.to(tl.uint64) * square, FIELD)
    return f.scale(f.times(first, second, FIELD), power, FIELD)


@kernel(sizes="count a_rows b_rows")
def combine(
    a, b, out, invalid, count, a_rows, b_rows, FIELD: tl.constexpr, OPERATION: tl.constexpr,
    A_WIDTH: tl.constexpr, B_WIDTH: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """Sets `invalid` to 1 for an operand outside the field, or a zero that is to be inverted."""
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    x, y = _operand(a, rows, a_rows, A_WIDTH), _operand(b, rows, b_rows, B_WIDTH)
    is_invalid = tl.maximum(_largest(x), _largest(y)) >= FIELD.p
    if OPERATION == "add":
        z = f.plus(x, y, FIELD)
    elif OPERATION == "subtract":
        z = f.minus(x, y, FIELD)
    elif OPERATION == "multiply":
        z = f.times(x, f.scale(y, FIELD.r_squared, FIELD), FIELD)
    else:
        z = _inverse(x, FIELD)
        is_invalid |= _largest(x) == 0
    if A_WIDTH == 1 and B_WIDTH == 1:
        tl.store(out + rows, z[0].to(tl.int32), rows < count)
    else:
        f.store(out, rows, z, rows < count)
    if tl.max(is_invalid.to(tl.int32)) == 1:
        tl.store(invalid, 1.0)

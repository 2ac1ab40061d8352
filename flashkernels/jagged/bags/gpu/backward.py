"""The kernels that add up runs of terms, and store the sums or take an optimiser's step with them.

Sorted terms are cut into *chunks* of equal size, so a long run costs no more than short ones. A run
that lies within a chunk is finished at once. Of the others, a chunk leaves two partial sums: that
of the run which began before it, and that of the run which begins in it and goes on.
"""

import triton
import triton.language as tl

from flashkernels._runtime.launch import in_triton, kernel
from flashkernels.jagged.bags import rules
from flashkernels.jagged.bags.gpu.forward import aligned
from flashkernels.jagged.bags.slots import Targets

_FIELDS = tl.constexpr(len(Targets._fields))
_ADDRESS, _PITCH, _FIRST_ROW, _ROWS, _WIDTH, _FIRST, _SECOND = map(
    tl.constexpr, range(_FIELDS.value)
)
_GRADIENT, _SGD, _ADAGRAD, _ROW_WISE, _ADAM = map(
    tl.constexpr, (rules.GRADIENT, rules.SGD, rules.ADAGRAD, rules.ROW_WISE, rules.ADAM)
)


# Triton's interpreter knows its own functions only where they are reached through `tl`.
@triton.jit
def _sqrt(x):
    return tl.sqrt(x)


@triton.jit
def _exp(x):
    return tl.exp(x)


@triton.jit
def _log(x):
    return tl.log(x)


@triton.jit
def _floor(x):
    return tl.floor(x)


_rate_of, _advanced, _rounded_at_random = (
    in_triton(function, sqrt=_sqrt, exp=_exp, log=_log, floor=_floor)
    for function in (rules.rate_of, rules.advanced, rules.rounded_at_random)
)


@triton.jit
def _pointers(addresses, TYPE: tl.constexpr, ALIGNMENT: tl.constexpr):
    """For a column of addresses, each a multiple of ALIGNMENT entries."""
    BYTES: tl.constexpr = ALIGNMENT * TYPE.primitive_bitwidth // 8
    return tl.multiple_of(addresses.to(tl.pointer_type(TYPE)), [BYTES, BYTES])


@triton.jit
def _target_of(targets, tables, term, row, total_rows, ALIGNMENT: tl.constexpr):
    """A term's table, its row in that, and its width, which is 0 where there is nothing to do."""
    is_term = (row >= 0) & (row < total_rows)
    table = tl.load(tables + term, is_term, 0)
    target = targets + table * _FIELDS
    own = row - tl.load(target + _FIRST_ROW)
    is_term &= (own >= 0) & (own < tl.load(target + _ROWS))  # unless bad lengths mixed up two terms
    return table, own, aligned(tl.load(target + _WIDTH, is_term, 0).to(tl.int32), ALIGNMENT)


@triton.jit
def _finish(
    total, is_due, at, row, table, own, width, column, where, rule,
    RULE: tl.constexpr, ALIGNMENT: tl.constexpr,
):  # fmt: skip
    """Do what the rule says with the sums of the runs that end at these sorted terms."""
    out, targets, places = where
    rates, steps, epsilon, first_decay, second_decay = rule
    TYPE: tl.constexpr = out.dtype.element_ty
    target, inside = targets + table * _FIELDS, is_due & (column < width)
    entries = aligned(own * tl.load(target + _PITCH), ALIGNMENT) + column
    if RULE == _GRADIENT:
        if places is not None:
            entries = aligned(tl.load(places + at, is_due, 0), ALIGNMENT) + column
        start = _pointers(tl.load(target + _ADDRESS) + out.to(tl.int64), TYPE, ALIGNMENT)
        tl.store(start + entries, total, inside)
    else:
        weights = _pointers(tl.load(target + _ADDRESS), TYPE, ALIGNMENT) + entries
        old, square, first, second = tl.load(weights, inside, 0.0), total * total, 0.0, 0.0
        if RULE == _ROW_WISE:
            firsts, has_state = (
                _pointers(tl.load(target + _FIRST), tl.float32, 1) + own,
                is_due & (width > 0),
            )
            square = tl.sum(square, 1, keep_dims=True) / width
        elif RULE != _SGD:
            firsts, has_state = (
                _pointers(tl.load(target + _FIRST), tl.float32, ALIGNMENT) + entries,
                inside,
            )
        if RULE != _SGD:
            first = tl.load(firsts, has_state, 0.0)
        if RULE == _ADAM:
            seconds = _pointers(tl.load(target + _SECOND), tl.float32, ALIGNMENT) + entries
            second = tl.load(seconds, inside, 0.0)
        direction, first, second = _advanced(
            total, square, first, second, epsilon, first_decay, second_decay, RULE
        )
        new = old.to(tl.float32) - tl.load(rates + table) * direction
        if tl.float32 != TYPE:
            new = _rounded_at_random(
                new, _spacing(new, TYPE), row.to(tl.int64), column, tl.load(steps + table)
            )
        tl.store(weights, new, inside)
        if RULE != _SGD:
            tl.debug_barrier()  # several threads may read one number of the state
            tl.store(firsts, first, has_state)
        if RULE == _ADAM:
            tl.store(seconds, second, inside)


@triton.jit
def _spacing(x, TYPE: tl.constexpr):
    """Between the numbers of a 16-bit type that lie about x."""
    LEAST: tl.constexpr = 113 if tl.float16 == TYPE else 8  # exponents, in float32's bits
    exponent = tl.maximum(x.to(tl.int32, bitcast=True) >> 23 & 255, LEAST)
    return (exponent - TYPE.fp_mantissa_width << 23).to(tl.float32, bitcast=True)


@triton.jit
def _partial(partials, chunk, which, column, COLUMNS: tl.constexpr):
    return partials + (2 * chunk + which) * (tl.num_programs(1) * COLUMNS) + column


_SIZES, _REALS = "count size total_rows", "epsilon first_decay second_decay"


@kernel(sizes=_SIZES, reals=_REALS)
def add_chunks(
    out, partials, rows, order, tables, targets, places, rates, steps, sources, scales,
    count, size, total_rows, epsilon, first_decay, second_decay,
    RULE: tl.constexpr, CHUNKS: tl.constexpr, COLUMNS: tl.constexpr, ALIGNMENT: tl.constexpr,
):  # fmt: skip
    """A program walks CHUNKS chunks of this size side by side, for one slice of the columns."""
    if (RULE != _GRADIENT) & (tl.load(rows) < 0):
        return  # a bad batch
    chunk = tl.program_id(0).to(tl.int64) * CHUNKS + tl.arange(0, CHUNKS)[:, None]
    column, first = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :], chunk * size
    row = tl.load(rows + first, first < count, -1)
    began_before = row == tl.load(rows + first - 1, (first > 0) & (first < count), -2)
    total = tl.zeros((CHUNKS, COLUMNS), tl.float32)
    for step in range(size):
        at = first + step
        term, following = (
            tl.load(order + at, at < count, 0),
            tl.load(rows + at + 1, at + 1 < count, -1),
        )
        table, own, width = _target_of(targets, tables, term, row, total_rows, ALIGNMENT)
        source = _pointers(tl.load(sources + term), tl.float32, ALIGNMENT)
        scale = 1.0 if scales is None else tl.load(scales + term, width > 0, 0.0)
        total += tl.load(source + column, column < width, 0.0) * scale

        is_last = following != row
        _finish(
            total, is_last & ~began_before & (width > 0), at, row, table, own, width, column,
            (out, targets, places), (rates, steps, epsilon, first_decay, second_decay),
            RULE, ALIGNMENT,
        )  # fmt: skip
        is_partial = tl.where(is_last, began_before, step == size - 1) & (column < width)
        which = tl.where(began_before, 0, 1)
        tl.store(_partial(partials, chunk, which, column, COLUMNS), total, is_partial)
        total, began_before, row = tl.where(is_last, 0.0, total), began_before & ~is_last, following


@kernel(sizes=_SIZES, reals=_REALS)
def join_chunks(
    out, partials, rows, order, tables, targets, places, rates, steps,
    count, size, total_rows, epsilon, first_decay, second_decay,
    RULE: tl.constexpr, CHUNKS: tl.constexpr, COLUMNS: tl.constexpr, ALIGNMENT: tl.constexpr,
):  # fmt: skip
    """A program finishes the run that begins in its chunk and goes on, if there is one."""
    chunk = tl.program_id(0).to(tl.int64)
    first, after = chunk * size, (chunk + 1) * size
    row = tl.load(rows + after, after < count, -1)
    goes_on = (row == tl.load(rows + after - 1, after < count, -2)) & (row < total_rows)
    goes_on &= (RULE == _GRADIENT) | (tl.load(rows) >= 0)
    if goes_on & (row != tl.load(rows + first - 1, first > 0, -2)):
        column, at = (
            tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :],
            after + tl.zeros((1, 1), tl.int64),
        )
        own_row = tl.load(rows + at)
        table, own, width = _target_of(
            targets, tables, tl.load(order + at), own_row, total_rows, ALIGNMENT
        )
        rest, start = tl.zeros((CHUNKS, COLUMNS), tl.float32), chunk + 1
        while row == tl.load(rows + start * size, start * size < count, -1):
            later = start + tl.arange(0, CHUNKS)[:, None]
            is_same = row == tl.load(rows + later * size, later * size < count, -1)
            rest += tl.load(
                _partial(partials, later, 0, column, COLUMNS), is_same & (column < width), 0.0
            )
            start += CHUNKS
        total = tl.load(_partial(partials, chunk, 1, column, COLUMNS), column < width, 0.0)
        _finish(
            total + tl.sum(rest, 0, keep_dims=True), width > 0, at, own_row, table, own, width,
            column, (out, targets, places), (rates, steps, epsilon, first_decay, second_decay),
            RULE, ALIGNMENT,
        )  # fmt: skip


@kernel(sizes="tables", reals="rate first_decay second_decay", unaligned="given_rate")
def count_step(
    steps, rates, trained, rows, given_rate, tables, rate, first_decay, second_decay,
    RULE: tl.constexpr, TABLES: tl.constexpr,
):  # fmt: skip
    """Add the step to each trained table's, unless its batch was bad, and find its rate."""
    table = tl.program_id(0) * TABLES + tl.arange(0, TABLES)
    added, one = tl.load(trained + table, table < tables, 0), tl.full((), 1, tl.float64)
    if rows is not None:
        added = tl.where(tl.load(rows) < 0, 0, added)
    count = tl.load(steps + table, table < tables, 0) + added
    own = one * rate if given_rate is None else tl.load(given_rate).to(tl.float64)
    own = _rate_of(own, count.to(tl.float64), one * first_decay, one * second_decay, RULE)
    tl.store(steps + table, count, table < tables)
    tl.store(rates + table, own, table < tables)


@kernel(sizes="count total_rows")
def multiply(
    out, example, rows, tables, sources, targets, count, total_rows,
    TERMS: tl.constexpr, COLUMNS: tl.constexpr, ALIGNMENT: tl.constexpr,
):  # fmt: skip
    """out[i] = the product of term i's row and its bag's gradient, if its target has a width."""
    term = tl.program_id(0).to(tl.int64) * TERMS + tl.arange(0, TERMS)[:, None]
    row = tl.load(rows + term, term < count, -1)
    table, own, width = _target_of(targets, tables, term, row, total_rows, ALIGNMENT)
    start = _pointers(
        tl.load(targets + table * _FIELDS + _ADDRESS), example.dtype.element_ty, ALIGNMENT
    )
    source = _pointers(tl.load(sources + term, width > 0, 0), tl.float32, ALIGNMENT)
    total = tl.zeros((TERMS, COLUMNS), tl.float32)
    for first in range(0, tl.max(width), COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        entries = tl.load(start + own * width + column, column < width, 0.0).to(tl.float32)
        total += entries * tl.load(source + column, column < width, 0.0)
    tl.store(out + term, tl.sum(total, 1, keep_dims=True), width > 0)

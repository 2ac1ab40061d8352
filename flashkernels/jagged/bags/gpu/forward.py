"""The pooling kernel."""

import triton
import triton.language as tl

from flashkernels._runtime.launch import kernel
from flashkernels.jagged.bags import faults as kinds
from flashkernels.jagged.bags.slots import Slots

FIELDS = tl.constexpr(len(Slots._fields))
_ADDRESS, _PITCH, ROWS, _WIDTH, COLUMN, IS_MEAN, PLACE, _NUMBER, TABLE, FIRST_ROW = map(
    tl.constexpr, range(len(Slots._fields))
)
_BAD_ID, _BAD_LENGTHS = tl.constexpr(kinds.BAD_ID), tl.constexpr(kinds.BAD_LENGTHS)
_LONG = tl.constexpr(64)  # the ids of a bag after which the whole program shares the rest


@triton.jit
def aligned(size, ALIGNMENT: tl.constexpr):
    """`size`, which is a multiple of ALIGNMENT, in a form from which the compiler can tell."""
    return size // ALIGNMENT * ALIGNMENT


@triton.jit
def _add_rows(total, culprit, at, stop, ids, weights, columns, inside, rows, pitch):
    """Add the rows of the ids at these places. A bad id adds NaN, and its place is the culprit."""
    present = at < stop
    row = tl.load(ids + at, present, 0).to(tl.int64)
    is_bad = present & ((row < 0) | (row >= rows))
    wanted = (present & ~is_bad)[:, None] & inside
    term = tl.load(columns + (row * pitch)[:, None], wanted, 0.0).to(tl.float32)
    factor = 1.0 if weights is None else tl.load(weights + at, present, 0.0)
    factor = tl.where(is_bad, float("nan"), factor)
    return total + term * factor[:, None], tl.where(is_bad, at, culprit)


@kernel(sizes="id_count bag_count height out_width", unaligned="ids weights")
def pool(
    out, example, base, slots, faults, ids, ends, weights, bounds,
    id_count, bag_count, height, out_width,
    BAGS: tl.constexpr, COLUMNS: tl.constexpr, ALIGNMENT: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """out[row, a slot's columns] = sum of weight * table[id] over that row's bag, in float32.

    A program takes BAGS bags of one slot, and adds their ids side by side. It then takes the rest
    of each long bag in turn, BAGS ids at a time. Rows beyond a key's own stride are 0.
    """
    tiles, lanes = tl.cdiv(height, BAGS), tl.arange(0, BAGS)
    slot, row = slots + tl.program_id(0) // tiles * FIELDS, tl.program_id(0) % tiles * BAGS + lanes
    place, rows = tl.load(slot + PLACE), tl.load(slot + ROWS)
    pitch = aligned(tl.load(slot + _PITCH), ALIGNMENT)
    width = aligned(tl.load(slot + _WIDTH).to(tl.int32), ALIGNMENT)
    BYTES: tl.constexpr = ALIGNMENT * example.dtype.element_ty.primitive_bitwidth // 8
    address = tl.load(slot + _ADDRESS) + (0 if base is None else base.to(tl.int64))
    table = tl.multiple_of(address.to(example.dtype), BYTES)
    if bounds is None:
        bag, is_own = place * height + row, row < height
    else:
        bag = tl.load(bounds + place) + row
        is_own = bag < tl.load(bounds + place + 1)
    start, stop = tl.load(ends + bag - 1, is_own & (bag > 0), 0), tl.load(ends + bag, is_own, 0)
    fits = (start >= 0) & (start <= stop) & (stop <= id_count)
    fits &= tl.load(ends + bag_count - 1) == id_count
    start, stop = tl.where(fits, start, 0), tl.where(fits, stop, 0)
    longest, culprit = tl.max(stop - start), tl.full((BAGS,), -1, start.dtype)
    divisor = tl.where(tl.load(slot + IS_MEAN) != 0, tl.maximum(stop - start, 1), 1)
    divisor = tl.where(fits, divisor.to(tl.float32), float("nan"))
    out += aligned(row.to(tl.int64) * out_width + tl.load(slot + COLUMN), ALIGNMENT)[:, None]

    for first in range(0, width, COLUMNS):
        column = first + tl.arange(0, COLUMNS)[None, :]
        columns, inside = table + column, column < width
        total = tl.zeros((BAGS, COLUMNS), tl.float32)
        for step in range(0, tl.minimum(longest, _LONG), STEP):
            for i in tl.static_range(STEP):
                at = start + step + i
                total, culprit = _add_rows(
                    total, culprit, at, stop, ids, weights, columns, inside, rows, pitch
                )
        for lane in range(tl.where(longest > _LONG, BAGS, 0)):
            own_start = tl.sum(tl.where(lanes == lane, start, 0))
            own_stop = tl.sum(tl.where(lanes == lane, stop, 0))
            rest = tl.zeros((BAGS, COLUMNS), tl.float32)
            for step in range(own_start + _LONG, own_stop, STEP * BAGS):
                for i in tl.static_range(STEP):
                    later = step + i * BAGS + lanes
                    rest, culprit = _add_rows(
                        rest, culprit, later, own_stop, ids, weights, columns, inside, rows, pitch
                    )
            total += tl.where(lanes[:, None] == lane, tl.sum(rest, 0)[None, :], 0.0)
        tl.store(out + column, total / divisor[:, None], (row < height)[:, None] & inside)

    worst = tl.max(tl.where(fits, culprit, id_count))
    if worst >= 0:
        report = faults + 3 * (1 + tl.load(slot + _NUMBER))
        tl.store(report, tl.where(worst < id_count, _BAD_ID, _BAD_LENGTHS))
        tl.store(report + 1, tl.load(ids + worst, worst < id_count, 0))
        tl.store(report + 2, rows)
        tl.store(faults, 1)

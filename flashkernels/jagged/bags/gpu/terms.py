"""The kernel that lists a batch's terms, as `slots.Terms` describes them."""

import triton
import triton.language as tl

from flashkernels._runtime.launch import kernel
from flashkernels.jagged.bags.gpu.forward import (
    COLUMN,
    FIELDS,
    FIRST_ROW,
    IS_MEAN,
    PLACE,
    ROWS,
    TABLE,
)

_SLOTS, _IDS = tl.constexpr(256), tl.constexpr(512)  # in one step


@triton.jit
def _bags_of(place, bounds, height):
    """The first bag of the key at this place, and the one after its last."""
    if bounds is None:
        first, after = place * height, (place + 1) * height
    else:
        first, after = tl.load(bounds + place), tl.load(bounds + place + 1)
    return first, after


@triton.jit
def _start(ends, bag, wanted):
    return tl.load(ends + bag - 1, wanted & (bag > 0), 0).to(tl.int64)


@kernel(sizes="id_count bag_count height width room", unaligned="ids weights")
def list_terms(
    rows, tables, sources, scales, positions, slots, ids, ends, weights, bounds, gradient,
    id_count, bag_count, height, width, room, LOG2_BAGS: tl.constexpr,
):  # fmt: skip
    """A program lists some bags of one slot, whose terms come after those of the earlier slots."""
    BAGS: tl.constexpr = 1 << LOG2_BAGS
    tiles, earlier_terms = tl.cdiv(height, BAGS), tl.zeros((_SLOTS,), tl.int64)
    number = tl.program_id(0) // tiles
    for first in range(0, number, _SLOTS):
        others = first + tl.arange(0, _SLOTS)
        is_earlier = others < number
        low, high = _bags_of(
            tl.load(slots + others * FIELDS + PLACE, is_earlier, 0), bounds, height
        )
        earlier_terms += _start(ends, high, is_earlier) - _start(ends, low, is_earlier)
    slot = slots + number * FIELDS
    key_bag, after = _bags_of(tl.load(slot + PLACE), bounds, height)
    shift = tl.sum(earlier_terms) - _start(ends, key_bag, True)  # from an id's place to its term's
    first_bag = tl.minimum(key_bag + tl.program_id(0) % tiles * BAGS, after)
    after = tl.minimum(first_bag + BAGS, after)

    bags = first_bag + tl.arange(0, BAGS)
    shrinks = _start(ends, bags + 1, bags < after) < _start(ends, bags, bags < after)
    start, stop = _start(ends, first_bag, True), _start(ends, after, True)
    fits = (tl.max(shrinks.to(tl.int32)) == 0) & (tl.load(ends + bag_count - 1) == id_count)
    fits &= (start >= 0) & (stop <= id_count) & (start + shift >= 0) & (stop + shift < room)
    is_bad = tl.zeros((_IDS,), tl.int1) | ~fits
    for first in range(start, tl.where(fits, stop, start), _IDS):
        at = first + tl.arange(0, _IDS)
        row = tl.load(ids + at, at < stop, 0).to(tl.int64)
        is_outside = (row < 0) | (row >= tl.load(slot + ROWS))
        is_bad |= is_outside & (at < stop)
        bag = first_bag + tl.zeros((_IDS,), tl.int64)
        for level in tl.static_range(LOG2_BAGS):  # a binary search for the last that starts by `at`
            later = bag + (BAGS // 2 >> level)
            bag = tl.where((later < after) & (_start(ends, later, later < after) <= at), later, bag)
        is_term, source = (
            (at < stop) & ~is_outside,
            (bag - key_bag) * width + tl.load(slot + COLUMN),
        )
        tl.store(rows + shift + at, tl.load(slot + FIRST_ROW) + row, is_term)
        tl.store(tables + shift + at, tl.load(slot + TABLE), is_term)
        tl.store(sources + shift + at, gradient.to(tl.int64) + 4 * source, is_term)
        if positions is not None:
            tl.store(positions + shift + at, at, is_term)
        if scales is not None:
            length = tl.load(ends + bag) - _start(ends, bag, True)
            scale = 1 / tl.where(tl.load(slot + IS_MEAN) != 0, length, 1).to(tl.float32)
            if weights is not None:
                scale = tl.load(weights + at, is_term)
            tl.store(scales + shift + at, scale, is_term)
    if tl.max(is_bad.to(tl.int32)) > 0:
        tl.store(rows + room - 1, -1)

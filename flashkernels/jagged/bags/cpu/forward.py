"""The pooling kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import prefetch_address, store
from flashkernels.jagged.bags.cpu.addresses import entries, repeated, size_of
from flashkernels.jagged.bags.faults import BAD_ID, BAD_LENGTHS

Array = NDArray[Any]
_AHEAD, LINE = 32, 64  # the ids between asking for a row and adding it, and a cache line's bytes


@subroutine
def factor_at(factors: Any, at: int) -> np.float32:
    if factors is None:
        return np.float32(1)
    return factors[np.uint64(at)]


@subroutine
def _report(faults: Array, number: int, kind: int, value: int, rows: int) -> None:
    faults[0, 0] = 1
    faults[1 + number, 0], faults[1 + number, 1], faults[1 + number, 2] = kind, value, rows


def _summer(lanes: int) -> Callable[..., int]:
    """One that sums a bag's columns from `done` on, this many at a time in registers.

    It returns the columns that are then done, and asks for each row well before it adds it.
    """

    def summer(table: Any, ids: Array, weights: Any, span: Any, total: Array, done: int) -> int:
        (example, address, pitch), (start, stop, factor) = table, span
        while done + lanes <= len(total):
            sums, first = repeated(0, lanes), address + done * size_of(example)
            for at in range(start, stop):
                coming = first + ids[np.uint64(min(at + _AHEAD, len(ids) - 1))] * pitch
                for offset in range(0, lanes * size_of(example), LINE):
                    prefetch_address(coming + offset)
                row = entries(example, first + ids[np.uint64(at)] * pitch, lanes)
                sums += repeated(factor_at(weights, at), lanes) * row
            store(total, done, sums * repeated(factor, lanes))
            done += lanes
        return done

    return subroutine(summer, inline="always")


_sum_by_128, _sum_by_64, _sum_by_32, _sum_by_16, _sum_by_4, _sum_by_1 = map(
    _summer, (128, 64, 32, 16, 4, 1)
)


@cached_kernel()
def pool(
    example: Any, base: int, slots: Array, ids: Array, ends: Array, weights: Any, bounds: Any,
    out: Array, faults: Array, first: int, last: int,
) -> None:  # fmt: skip
    """For these bags, counted slot by slot."""
    height, count = len(out), len(ids)
    for slot in range(first // height, (last - 1) // height + 1):
        address, pitch, rows, width, column, is_mean, place, number, _, _ = slots[slot]
        table = example, base + address, pitch * size_of(example)
        first_bag, stride = place * height, height
        if bounds is not None:
            first_bag, stride = bounds[place], bounds[place + 1] - bounds[place]
        for row in range(max(first - slot * height, 0), min(last - slot * height, height)):
            total, bag, start, stop = out[row, column : column + width], first_bag + row, 0, 0
            if row < stride:
                start, stop = ends[bag - 1] if bag else 0, ends[bag]
            if start < 0 or start > stop or stop > count or ends[-1] != count:
                _report(faults, number, BAD_LENGTHS, 0, rows)
                return
            for at in range(start, stop):
                if np.uint64(ids[np.uint64(at)]) >= np.uint64(rows):  # as a negative id is too
                    _report(faults, number, BAD_ID, ids[at], rows)
                    return
            span = start, stop, 1 / max(stop - start, 1) if is_mean else 1
            done = _sum_by_128(table, ids, weights, span, total, 0)
            done = _sum_by_64(table, ids, weights, span, total, done)
            done = _sum_by_32(table, ids, weights, span, total, done)
            done = _sum_by_16(table, ids, weights, span, total, done)
            done = _sum_by_4(table, ids, weights, span, total, done)
            _sum_by_1(table, ids, weights, span, total, done)

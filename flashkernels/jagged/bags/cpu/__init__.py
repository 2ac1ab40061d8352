"""The CPU back end. Its functions are those of the CUDA one, which describes them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import prefetch_address, store
from flashkernels._runtime.threads import for_ranges
from flashkernels.jagged.bags.cpu.addresses import EXAMPLES, entries, entry, repeated, size_of
from flashkernels.jagged.bags.faults import BAD_ID, BAD_LENGTHS
from flashkernels.jagged.bags.slots import Batch, Group, Runs, Shape

RUNS_AHEAD = False

Array = NDArray[Any]
_OPERATIONS = 12  # what an entry of a random row counts as, so that a task is worth a thread
_AHEAD, _LINE = 32, 64  # the ids between asking for a row and adding it, and a cache line's bytes


def _array(tensor: Tensor | None) -> Array | None:
    return None if tensor is None else tensor.detach().numpy()


def pool(group: Group, batch: Batch, out: Tensor, faults: Tensor) -> None:
    arrays = map(_array, (group.slots, *batch[:4], out, faults))
    task = partial(_pool, EXAMPLES[group.dtype], *arrays)
    rows = 1 + len(batch.ids) // len(batch.ends)
    for_ranges(task, len(group.slots) * batch.height, _OPERATIONS * rows * group.shape.columns)


def add_runs(runs: Runs, gradient: Tensor, out: Tensor, widest: int, shape: Shape) -> None:
    """Sums are taken in float64, and rounded to float32 before a 16-bit table's own rounding."""
    wide = out if out.dtype == torch.float32 else out.new_zeros(len(out), dtype=torch.float32)
    arrays = [_array(x) for x in (*runs, gradient.view(-1), wide)]

    def task(start: int, stop: int) -> None:
        _add_runs(*arrays, host_buffer(widest, torch.float64), start, stop)

    for_ranges(task, len(runs.rows), _OPERATIONS * shape.columns)
    if wide is not out:
        out.copy_(wide)


def multiply(
    addresses: Tensor,
    sources: Tensor,
    widths: Tensor,
    gradient: Tensor,
    out: Tensor,
    dtype: torch.dtype,
    shape: Shape,
) -> None:
    arrays = map(_array, (addresses, sources, widths, gradient.view(-1), out))
    task = partial(_multiply, EXAMPLES[dtype], *arrays)
    for_ranges(task, len(out), _OPERATIONS * shape.columns)


@subroutine
def _factor(factors: Any, at: int) -> np.float32:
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
                for offset in range(0, lanes * size_of(example), _LINE):
                    prefetch_address(coming + offset)
                row = entries(example, first + ids[np.uint64(at)] * pitch, lanes)
                sums += repeated(_factor(weights, at), lanes) * row
            store(total, done, sums * repeated(factor, lanes))
            done += lanes
        return done

    return subroutine(summer, inline="always")


_sum_by_128, _sum_by_64, _sum_by_32, _sum_by_16, _sum_by_4, _sum_by_1 = map(
    _summer, (128, 64, 32, 16, 4, 1)
)


@cached_kernel()
def _pool(
    example: Any, slots: Array, ids: Array, ends: Array, weights: Any, bounds: Any,
    out: Array, faults: Array, first: int, last: int,
) -> None:  # fmt: skip
    """For these bags, counted slot by slot."""
    height, count = len(out), len(ids)
    for slot in range(first // height, (last - 1) // height + 1):
        address, pitch, rows, width, column, is_mean, place, number = slots[slot]
        table = example, address, pitch * size_of(example)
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


@cached_kernel(fastmath={"contract"})
def _add_runs(
    rows: Array, sources: Array, targets: Array, widths: Array, scales: Any,
    gradient: Array, out: Array, scratch: Array, first: int, last: int,
) -> None:  # fmt: skip
    """For the runs that begin at these terms, wherever they end."""
    at = first
    while 0 < at < last and rows[at] == rows[at - 1]:
        at += 1
    while at < last:
        row, total, target = rows[at], scratch[: widths[at]], out[targets[at] :]
        for c in range(len(total)):
            total[c] = 0
        while at < len(rows) and rows[at] == row:
            term, scale = gradient[sources[at] :], np.float64(_factor(scales, at))
            for c in range(len(total)):
                total[c] += scale * term[c]
            at += 1
        for c in range(len(total)):
            target[c] = total[c]


@cached_kernel(fastmath={"contract", "reassoc"})
def _multiply(
    example: Any, addresses: Array, sources: Array, widths: Array,
    gradient: Array, out: Array, first: int, last: int,
) -> None:  # fmt: skip
    for at in range(first, last):
        term, total = gradient[sources[at] :], np.float32(0)
        for c in range(widths[at]):
            total += entry(example, addresses[at] + c * size_of(example)) * term[c]
        out[at] = total

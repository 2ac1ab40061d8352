"""The kernels that list terms and add up their runs. `gpu/__init__.py` says what each does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.simd import prefetch_address
from flashkernels.jagged.bags import rules
from flashkernels.jagged.bags.cpu.addresses import entry, put, size_of, spacing_of
from flashkernels.jagged.bags.cpu.forward import LINE, factor_at
from flashkernels.jagged.bags.rules import ADAGRAD, ADAM, GRADIENT, ROW_WISE, SGD
from flashkernels.jagged.bags.slots import Targets

Array = NDArray[Any]
_AHEAD = 12  # the terms between asking for their rows and using them
_ADDRESS, _PITCH, _FIRST_ROW, _, _WIDTH, _FIRST, _SECOND = range(len(Targets._fields))
_FLOAT = np.float32(0)
_advanced = subroutine(rules.advanced, forceinline=True)
_rounded_at_random = subroutine(rules.rounded_at_random, forceinline=True)


@subroutine
def _bags_of(place: int, bounds: Any, height: int) -> tuple[int, int]:
    if bounds is None:
        return place * height, (place + 1) * height
    return bounds[place], bounds[place + 1]


@subroutine
def _start(ends: Array, bag: int) -> int:
    return np.int64(ends[bag - 1]) if bag else 0  # type: ignore[return-value]


@cached_kernel()
def list_terms(
    rows: Array, tables: Array, sources: Array, scales: Any, positions: Any, slots: Array,
    ids: Array, ends: Array, weights: Any, bounds: Any,
    gradient: int, height: int, width: int, first: int, last: int,
) -> None:  # fmt: skip
    """For these slots, of a batch that the forward pass has checked, and checks again."""
    term = 0
    for slot in range(last):
        _, _, count, _, column, is_mean, place, _, table, first_row = slots[slot]
        key_bag, after = _bags_of(place, bounds, height)
        if slot < first:
            term += _start(ends, after) - _start(ends, key_bag)
            continue
        for bag in range(key_bag, after):
            start, stop = _start(ends, bag), np.int64(ends[bag])
            if not (0 <= start <= stop <= len(ids) and 0 <= term < len(rows) - (stop - start)):
                rows[-1] = -1
                return
            source = gradient + 4 * ((bag - key_bag) * width + column)
            for at in range(np.uint64(start), np.uint64(stop)):
                own = np.uint64(term + np.int64(at) - start)
                if np.uint64(ids[at]) >= np.uint64(count):
                    rows[-1] = -1
                    return
                rows[own], tables[own], sources[own] = first_row + ids[at], table, source
                if scales is not None:
                    scales[own] = 1 / (stop - start) if is_mean else factor_at(weights, at)
                if positions is not None:
                    positions[own] = at
            term += stop - start


@subroutine(forceinline=True)
def _ask_for(address: int, size: int) -> None:
    for line in range(address & -LINE, address + size, LINE):
        prefetch_address(line)


@cached_kernel(fastmath={"contract", "reassoc"})
def add_runs(
    example: Any, base: int, rows: Array, order: Array, tables: Array, sources: Array, scales: Any,
    targets: Array, places: Any, kind: int, settings: Any, rates: Array, steps: Array,
    total_rows: int, sums: Array, first: int, last: int,
) -> None:  # fmt: skip
    """For the runs that begin at these sorted terms, wherever they end. Sums are in float64."""
    at, size, count = first, size_of(example), len(rows)
    while at < last and (rows[at] < 0 or (at > 0 and rows[at] == rows[at - 1])):
        at += 1
    while at < last and rows[np.uint64(at)] < total_rows:
        row, table = (
            np.int64(rows[np.uint64(at)]),
            np.uint64(tables[np.uint64(order[np.uint64(at)])]),
        )
        target = targets[table]
        start, pitch, first_row = base + target[_ADDRESS], target[_PITCH], target[_FIRST_ROW]
        width, firsts, seconds = target[_WIDTH], target[_FIRST], target[_SECOND]
        own = (row - first_row) * pitch if places is None else places[at]
        is_first = True
        while at < count and rows[np.uint64(at)] == row:
            coming = np.uint64(min(at + _AHEAD, count - 1))  # most likely of the same table
            later = (rows[coming] - first_row) * pitch
            _ask_for(start + later * size, width * size)
            _ask_for(sources[np.uint64(order[coming])], 4 * width)
            if kind == ROW_WISE:
                prefetch_address(firsts + 4 * (rows[coming] - first_row))
            elif kind > SGD:
                _ask_for(firsts + 4 * later, 4 * width)
            term = np.uint64(order[np.uint64(at)])
            source, scale = sources[term], np.float64(factor_at(scales, term))
            for c in range(np.uint64(width)):
                added = scale * entry(_FLOAT, source + 4 * np.int64(c))
                sums[c] = added if is_first else sums[c] + added
            at, is_first = at + 1, False

        weights, rate, seed = start + own * size, rates[table], (row, steps[table])
        addresses = weights, firsts + 4 * own, seconds + 4 * own
        if kind == GRADIENT:
            for c in range(width):
                put(example, weights + c * size, np.float32(sums[np.uint64(c)]))
        elif kind == SGD:  # each rule gets a loop of its own, which can be vectorised
            _step(example, addresses, sums[:width], rate, settings, seed, SGD)
        elif kind == ADAGRAD:
            _step(example, addresses, sums[:width], rate, settings, seed, ADAGRAD)
        elif kind == ADAM:
            _step(example, addresses, sums[:width], rate, settings, seed, ADAM)
        elif width:  # the row-wise rule only scales the row's rate
            square, state = 0.0, firsts + 4 * (row - first_row)
            for c in range(np.uint64(width)):
                square += sums[c] * sums[c]
            one, mean = np.float32(1), np.float32(square / width)
            factor, new, _ = _advanced(one, mean, entry(_FLOAT, state), one, *settings, ROW_WISE)
            put(_FLOAT, state, new)
            _step(example, addresses, sums[:width], rate * factor, settings, seed, SGD)


@subroutine(forceinline=True)
def _step(
    example: Any, addresses: Any, sums: Array, rate: Any, settings: Any, seed: Any, kind: int
) -> None:
    """For one row, given the addresses of its entries and of their state."""
    (weights, firsts, seconds), (row, steps) = addresses, seed
    for c in range(len(sums)):
        gradient, at = np.float32(sums[np.uint64(c)]), weights + c * size_of(example)
        first = _FLOAT if kind == SGD else entry(_FLOAT, firsts + 4 * c)
        second = entry(_FLOAT, seconds + 4 * c) if kind == ADAM else _FLOAT
        gradient, first, second = _advanced(
            gradient, gradient * gradient, first, second, *settings, kind
        )
        new = entry(example, at) - rate * gradient
        if size_of(example) == 2:
            new = np.float32(_rounded_at_random(new, spacing_of(example, new), row, c, steps))
        put(example, at, new)
        if kind != SGD:
            put(_FLOAT, firsts + 4 * c, first)
        if kind == ADAM:
            put(_FLOAT, seconds + 4 * c, second)


@cached_kernel(fastmath={"contract", "reassoc"})
def multiply(
    example: Any, rows: Array, tables: Array, sources: Array, targets: Array, out: Array,
    total_rows: int, first: int, last: int,
) -> None:  # fmt: skip
    size = size_of(example)
    for at in range(first, last):
        if 0 <= rows[at] < total_rows and targets[tables[at], _WIDTH]:
            address, pitch, first_row, _, width, _, _ = targets[tables[at]]
            start, total = address + (rows[at] - first_row) * pitch * size, np.float32(0)
            for c in range(width):
                total += entry(example, start + c * size) * entry(_FLOAT, sources[at] + 4 * c)
            out[at] = total

"""The CPU back end. `_ops.Backend` describes its functions."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.jit import cached_kernel, subroutine
from flashkernels._runtime.threads import for_ranges

Array = NDArray[Any]
_OPERATIONS = 12  # what moving a word counts as, so that a task is worth starting a thread for


def upload(table: Tensor, like: Tensor) -> Tensor:
    return table


def key_offsets(lengths: Tensor, table: Tensor | None, keys: int, offsets: Tensor) -> None:
    stride = len(lengths) // keys
    bounds = stride * np.arange(keys + 1) if table is None else table.numpy()
    task = partial(_key_offsets, lengths.numpy(), bounds, offsets.numpy())
    for_ranges(task, keys, _OPERATIONS * (stride + 1))


def copy_segments(source: Tensor, target: Tensor, table: Tensor, unit: int, longest: int) -> None:
    task = partial(_copy_segments, source.numpy(), target.numpy(), table.numpy(), unit)
    for_ranges(task, len(table), _OPERATIONS * (len(target) // len(table) + 1))


def pad(values: Tensor, offsets: Tensor, dense: Tensor, unit: int, padding: int | None) -> None:
    task = partial(_pad, values.numpy(), offsets.numpy(), dense.numpy(), unit, padding)
    for_ranges(task, len(dense), _OPERATIONS * dense.shape[1])


@cached_kernel()
def _key_offsets(lengths: Array, bounds: Array, offsets: Array, start: int, stop: int) -> None:
    for key in range(start, stop):
        own, sums, total = lengths[bounds[key] : bounds[key + 1]], offsets[bounds[key] + key :], 0
        sums[0] = 0
        for row in range(len(own)):
            total += own[row]
            sums[row + 1] = total


@subroutine
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


@cached_kernel()
def _copy_segments(
    source: Array, target: Array, table: Array, unit: int, start: int, stop: int
) -> None:
    for segment in range(start, stop):
        origin, place, size = table[segment]
        _copy(source[origin * unit : (origin + size) * unit], target[place * unit :])


@cached_kernel()
def _pad(
    values: Array, offsets: Array, dense: Array, unit: int, padding: Any, start: int, stop: int
) -> None:
    count, words = len(values) // unit, dense.shape[1]
    for row in range(start, stop):
        first = count if offsets[row] < 0 else min(offsets[row], count)
        size = min((min(max(offsets[row + 1], first), count) - first) * unit, words)
        for i in range(words):
            at = np.uint64(first * unit + i)  # an unsigned index needs no wrap-around test
            if padding is not None:
                dense[row, i] = values[at] if i < size else padding
            elif i < size:
                values[at] = dense[row, i]

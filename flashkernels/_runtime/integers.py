"""Integers beyond 2^53, such as times in nanoseconds, which float64 would round.

Each is held as the nearest float64 and a *remainder*, which is the integer less that float.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import real_tensor
from flashkernels._runtime.columns import column_names
from flashkernels._runtime.devices import float64_device

WIDE = (torch.int64, torch.uint64)
ALL_EXACT = 2.0**53  # float64 holds every integer up to this
_HALF = 1 << 32  # float64 holds an integer's multiple of this, and what is left over


@dataclass(frozen=True)
class Split:
    """An argument that reads as its floats, and in which `remainders` finds the rest."""

    floats: NDArray[Any]
    remainders: NDArray[Any]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.floats, dtype, copy=copy)


def remainders(given: Any, values: Tensor | NDArray[Any]) -> Tensor | None:
    """Of an argument that was read as `values`, in float64. None if no integer reaches 2^53.

    In a table or a list that mixes types, reading has already made floats of the integers.
    """
    if values.itemsize < 8 or 0 in values.shape:
        return None
    if isinstance(given, Split):
        return real_tensor("remainders", given.remainders)
    is_whole = values.dtype in WIDE if isinstance(values, Tensor) else values.dtype.kind in "iu"
    is_mixed = not isinstance(given, Tensor | np.ndarray) or given.dtype == object
    if not ((is_whole or is_mixed) and _reaches_limit(values)):
        return None
    if is_whole:
        integers = real_tensor("integers", values)
        bits = integers.view(torch.int64).to(float64_device(integers.device))
        low = bits & (_HALF - 1)
        return (bits - low).view(integers.dtype).double() - bits.view(integers.dtype).double() + low
    array = np.asarray(values)
    is_large = abs(array) >= ALL_EXACT
    found = np.full(array.shape, np.nan)
    if (names := column_names(given)) is not None:
        for place in np.flatnonzero(is_large.any(0)).tolist():
            column = given.iloc[:, place] if hasattr(given, "iloc") else given[names[place]]
            found[:, place] = _of_part(column)
    elif array.ndim > 2:  # a batch, perhaps of tables
        found[:] = [np.broadcast_to(_of_part(part), array.shape[1:]) for part in given]
    else:
        pairs = zip(np.array(given, object)[is_large], array[is_large], strict=True)
        found[is_large] = [int(x) - int(y) if isinstance(x, Integral) else np.nan for x, y in pairs]
    return None if np.isnan(found).all() else torch.from_numpy(np.nan_to_num(found))


def _reaches_limit(values: Tensor | NDArray[Any]) -> bool:
    if isinstance(values, Tensor) and values.dtype == torch.uint64:  # torch has no maximum of them
        return bool((values.view(torch.int64) >> 53).any())
    return max(float(values.max()), -float(values.min())) >= ALL_EXACT


def _of_part(part: Any) -> NDArray[Any] | float:
    """The remainders of a column or of one problem, or NaN."""
    found = remainders(part, real_tensor("a part", part))
    return np.nan if found is None else found.numpy()


def added(values: Tensor, rest: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
    """values + rest + offsets, as floats and their remainders."""
    total, error = _two_sum(values, offsets)
    return _two_sum(total, error + rest)


def joined(floats: Tensor, rest: Tensor, dtype: torch.dtype) -> Tensor:
    """The integers, of one of the types in WIDE, that have these floats and remainders."""
    high = (floats / _HALF).floor_()
    return (high.long() * _HALF + (floats - high * _HALF + rest).long()).view(dtype)


def _two_sum(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """The sum and its rounding error, by Knuth's method. An infinite sum has no error."""
    total = first + second
    of_second = total - first
    error = (first - (total - of_second)) + (second - of_second)
    return total, error.detach().nan_to_num(0)

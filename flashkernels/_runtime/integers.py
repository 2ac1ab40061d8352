"""Integers beyond 2^53, such as times in nanoseconds, which float64 would round."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.arrays import real_tensor
from flashkernels._runtime.columns import column_names

WIDE = (torch.int64, torch.uint64)
ALL_EXACT = 2.0**53  # float64 holds every integer up to this
LOW_BITS = 32  # an integer is split here into two parts, each of which float64 holds


def less(values: Tensor, origin: Tensor) -> Tensor:
    """The difference from whole numbers in float64, which is exact wherever it is small."""
    return torch.add(*_summands(values, origin)) if values.dtype in WIDE else values - origin


def difference(values: Tensor, offsets: Tensor | float) -> tuple[Tensor, Tensor]:
    """values - offsets in float64, and the size of what that loses by its one rounding.

    The offsets are in float64, and are multiples of 2^LOW_BITS that the integers' type can reach.
    """
    if values.dtype in WIDE:
        first, second = _summands(values, offsets)
    else:
        first, second = values.double(), -offsets  # type: ignore[assignment]
    total = first + second
    of_second = total - first  # Knuth's two-sum
    return total, ((first - (total - of_second)) + (second - of_second)).abs_()


def _summands(integers: Tensor, origin: Tensor | float) -> tuple[Tensor, Tensor]:
    bits = integers.view(torch.int64)
    low = bits & ((1 << LOW_BITS) - 1)
    return (bits - low).view(integers.dtype).double() - origin, low.double()


def rounded_column(table: Any, floats: Any) -> tuple[int, Tensor] | None:
    """The place and the integers of a column that was rounded as a table became these floats.

    A table of integers and floats becomes one array of float64, as does one of int64 and uint64.
    """
    names = column_names(table)
    if names is None or floats.dtype != np.float64:
        return None
    for place in np.flatnonzero((abs(floats) >= ALL_EXACT).any(0)).tolist():
        column = np.asarray(table.iloc[:, place] if hasattr(table, "iloc") else table[names[place]])
        if column.dtype.kind in "iu":
            integers = real_tensor("a column", column)
            if difference(integers, 0.0)[1].any():
                return place, integers
    return None

"""Users' arrays and options, checked. Arrays may be complex, and too large to copy."""

import operator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import Array, require_unmasked

Numbers = Tensor | NDArray[Any]


def positive_integer(name: str, value: Any) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        number = 0
    if number < 1 or isinstance(value, bool):
        raise ValueError(f"{name} must be a positive integer, not {value!r}")
    return number


def numbers(name: str, value: Array) -> Numbers:
    """`value` as a tensor or an array of real or complex numbers. Neither kind is copied."""
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested:
            raise ValueError(f"{name} must be a dense tensor, not {value.layout}")
        return value.detach()
    if value is None:
        raise ValueError(f"{name} must be given, and is None")
    require_unmasked(name, value)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of numbers: {error}") from None
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must hold real or complex numbers, not {array.dtype}")
    return array


def exact_dtype(values: Numbers) -> torch.dtype:
    """The narrower of single and double precision that holds the values, real or complex."""
    if isinstance(values, Tensor):
        is_complex, is_float = values.is_complex(), values.is_floating_point()
    else:
        is_complex, is_float = values.dtype.kind == "c", values.dtype.kind == "f"
    if is_complex:
        return torch.complex64 if values.itemsize <= 8 else torch.complex128
    return torch.float32 if values.itemsize <= (4 if is_float else 2) else torch.float64


def as_tensor(values: Numbers, dtype: torch.dtype, pinned: bool = False) -> Tensor:
    """A contiguous tensor on the same device, which shares the values' memory where it can."""
    if isinstance(values, Tensor):
        if not pinned or values.is_pinned():
            return values.resolve_conj().resolve_neg().to(dtype).contiguous()
        return torch.empty(values.shape, dtype=dtype, device="cpu", pin_memory=True).copy_(values)
    # torch takes no foreign byte order or odd stride, and warns of read-only memory.
    odd = (stride < 0 or stride % values.itemsize for stride in values.strides)
    shareable = values.flags.carray and not any(odd)
    if shareable and values.dtype == str(dtype).removeprefix("torch."):
        return as_tensor(torch.from_numpy(values), dtype, pinned)
    copy = torch.empty(values.shape, dtype=dtype, device="cpu", pin_memory=pinned)
    np.copyto(copy.numpy(), values, casting="same_kind")
    return copy


def real_columns(rows: Tensor) -> Tensor:
    """A view in which each complex entry is two columns: its real part, then its imaginary."""
    return torch.view_as_real(rows).flatten(-2) if rows.is_complex() else rows

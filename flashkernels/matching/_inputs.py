"""Users' arrays, checked. They may be complex, and too large to copy."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.arrays import Array, numeric_array
from flashkernels._runtime.devices import float64_device

Numbers = Tensor | NDArray[Any]


def numbers(name: str, value: Array) -> Numbers:
    """`value` as a tensor or an array of real or complex numbers. Neither kind is copied."""
    if isinstance(value, Tensor):
        if value.layout != torch.strided or value.is_nested:
            raise ValueError(f"{name} must be a dense tensor, not {value.layout}")
        return value.detach()
    return numeric_array(name, value, real=False)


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
    """A contiguous tensor, on the same device and in the same memory where that is possible."""
    if isinstance(values, Tensor):
        if values.dtype != dtype and dtype.to_real() == torch.float64:
            values = values.to(float64_device(values.device))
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

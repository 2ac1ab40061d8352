"""Users' arrays as tensors, and the few array operations that several families need."""

import cmath
import sys
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

Array = Tensor | ArrayLike


def real_tensor(name: str, value: Array) -> Tensor:
    """`value` as a tensor of real numbers, in its own type, sharing its memory where it can."""
    if isinstance(value, Tensor):
        if value.is_complex() or value.layout != torch.strided:
            raise ValueError(f"{name} must be dense and real, not {value.layout} {value.dtype}")
        if value.is_neg():  # a lazy sign, as in z.conj().imag, which no kernel would see
            value = value.resolve_neg()
        return value.detach() if value.requires_grad else value
    array = numeric_array(name, value, real=True)
    if array.dtype == np.longdouble:
        array = array.astype(np.float64)
    if array.dtype.char == "Q":  # a list of large integers gets a name of uint64 that torch lacks
        array = array.view(np.uint64)
    # torch takes no foreign byte order or negative stride, and warns of read-only memory.
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W"])
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def numeric_array(name: str, value: Any, real: bool) -> NDArray[Any]:
    """`value` as an array of numbers, which may be complex unless `real`. It is seldom a copy."""
    kinds, wanted = ("biuf", "real numbers") if real else ("biufc", "real or complex numbers")
    if value is None:
        raise ValueError(f"{name} must be given, and is None")
    require_unmasked(name, value)
    try:
        array = np.asarray(value)
        if array.dtype == object:
            array = _from_objects(array, value)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of {wanted}: {error}") from None
    if array.dtype.kind not in kinds:
        raise ValueError(f"{name} must hold {wanted}, not {array.dtype}")
    return array


def _from_objects(objects: NDArray[Any], source: Any) -> NDArray[Any]:
    """pandas gives objects for nullable, Arrow and mixed columns. A missing value becomes NaN."""
    if hasattr(source, "isna"):
        objects = np.where(source.isna(), np.nan, objects)
    inferred = np.array(objects.tolist())
    is_numeric = inferred.dtype.kind in "biufc" and inferred.shape == objects.shape
    return inferred if is_numeric else objects.astype(np.float64)


def require_unmasked(name: str, value: object) -> None:
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill or drop them")


def require_finite(name: str, values: Tensor) -> None:
    """Raise a ValueError that locates the first NaN or infinity, if there is one."""
    # A sum tells in a tenth of the time, unless it overflows. torch cannot add float8.
    if values.element_size() > 1 and cmath.isfinite(values.sum().item()):
        return
    bad = ~values.isfinite()
    if bad.any():
        index = [int(i) for i in torch.unravel_index(bad.flatten().byte().argmax(), bad.shape)]
        cause = "NaN" if values[tuple(index)].isnan() else "infinity"
        raise ValueError(f"{name} contains {cause}, first at index {index}")


def host_buffer(shape: int | tuple[int, ...], dtype: torch.dtype) -> NDArray[Any]:
    """In place of `np.empty`. It starts on a cache line, so that no vector load straddles two."""
    return torch.empty(shape, dtype=dtype, device="cpu").numpy()


def running_sums(values: Tensor, dim: int) -> Tensor:
    """`cumsum` in float64. It adds in fixed point, so that a GPU gives the same bits every time."""
    values = values.double()
    unit = (values.abs().sum(dim, keepdim=True) * 2.0**-62).clamp(min=sys.float_info.min)
    return (values / unit).round().long().cumsum(dim) * unit

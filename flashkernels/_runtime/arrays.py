"""Users' arrays as tensors."""

import numpy as np
import torch
from numpy.typing import ArrayLike

Array = torch.Tensor | ArrayLike


def real_tensor(name: str, value: Array) -> torch.Tensor:
    """`value` as a tensor of real numbers, in its own type, sharing its memory where it can."""
    if isinstance(value, torch.Tensor):
        if value.is_complex() or value.layout != torch.strided:
            raise ValueError(f"{name} must be dense and real, not {value.layout} {value.dtype}")
        return value.detach() if value.requires_grad else value
    if value is None:
        raise ValueError(f"{name} must be given, and is None")
    require_unmasked(name, value)
    try:
        array = np.asarray(value)
        if array.dtype in (np.dtype(object), np.dtype(np.longdouble)):
            array = array.astype(np.float64)
    except (OverflowError, TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a dense array of real numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {array.dtype}")
    # torch takes no foreign byte order or negative stride, and warns of read-only memory.
    array = np.require(array, array.dtype.newbyteorder("="), ["C", "A", "W"])
    return torch.from_numpy(array.copy() if min(array.strides, default=0) < 0 else array)


def require_unmasked(name: str, value: object) -> None:
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill or drop them")


def require_finite(name: str, values: torch.Tensor) -> None:
    """Raise a ValueError that locates the first NaN or infinity, if there is one."""
    bad = ~values.isfinite()
    if bad.any():
        index = [int(i) for i in torch.unravel_index(bad.flatten().byte().argmax(), bad.shape)]
        cause = "NaN" if values[tuple(index)].isnan() else "infinity"
        raise ValueError(f"{name} contains {cause}, first at index {index}")

"""Users' vectors, checked."""

import math
from numbers import Real
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.search.metrics import LONGEST, SHORTEST
from flashkernels._runtime.arrays import Array, numeric_array, real_tensor

MOST_COLUMNS = 4096

Rows = Tensor | NDArray[Any]

# torch cannot index these types on every device.
_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def rows_of(name: str, value: Array, width: int | None) -> Rows:
    """A matrix of real numbers. It is not copied, since it may be a large memmap."""
    is_tensor = isinstance(value, Tensor)
    rows = real_tensor(name, value) if is_tensor else numeric_array(name, value, real=True)
    if rows.ndim != 2 or width not in (None, rows.shape[1]):
        hint = ". For one vector x, pass x[None]" * (rows.ndim == 1)
        raise ValueError(
            f"{name} must have shape (rows, {width or 'columns'}), not {tuple(rows.shape)}{hint}"
        )
    if not 1 <= rows.shape[1] <= MOST_COLUMNS:
        raise ValueError(f"{name} must have 1 to {MOST_COLUMNS:,} columns, not {rows.shape[1]:,}")
    return rows


def chosen(rows: Rows, which: slice | Tensor) -> Rows:
    """A span of the rows, or those with these numbers."""
    if isinstance(which, slice):
        return rows if which.stop - which.start == rows.shape[0] else rows[which]
    if not isinstance(rows, Tensor):
        return rows[which.cpu().numpy()]
    return rows.view(_SIGNED.get(rows.dtype, rows.dtype))[which.to(rows.device)].view(rows.dtype)


def radius_of(radius: Any, is_distance: bool) -> float:
    """One number, which may be infinite."""
    is_scalar = isinstance(radius, Tensor | np.ndarray) and radius.ndim == 0
    number = radius.item() if is_scalar else radius
    least = 0 if is_distance else -math.inf
    if isinstance(number, bool) or not isinstance(number, Real) or not float(number) >= least:
        raise ValueError(f"radius must be a number{' of 0 or more' * is_distance}, not {radius!r}")
    return float(number)


def mask_of(allowed: Array, n: int) -> Tensor:
    mask = real_tensor("allowed", allowed)
    if mask.dtype != torch.bool or mask.shape != (n,):
        raise ValueError(
            f"allowed must hold True or False for each point, ({n},), "
            f"not {mask.dtype} of shape {tuple(mask.shape)}"
        )
    return mask


def is_double(rows: Rows) -> bool:
    is_float = rows.is_floating_point() if isinstance(rows, Tensor) else rows.dtype.kind == "f"
    return is_float and rows.itemsize >= 8


def exact_dtype(rows: Tensor, device: torch.device) -> torch.dtype:
    """A type that holds the values, and that the device's kernels read."""
    if device.type == "cuda" and rows.dtype in (torch.float16, torch.bfloat16):
        return rows.dtype
    is_narrow = rows.itemsize <= (4 if rows.is_floating_point() else 2)
    return torch.float32 if is_narrow else torch.float64


def require_in_range(name: str, rows: Tensor, first_row: int, is_cosine: bool) -> None:
    """The kernels' own check, for vectors that no kernel has seen."""
    norms = rows.double().norm(dim=1)
    if not ((norms <= LONGEST) & (norms >= SHORTEST * is_cosine)).all():
        refuse(name, rows, first_row)


def refuse(name: str, rows: Tensor, first_row: int) -> NoReturn:
    """Name the first vector that is out of range."""
    norms = torch.cat([block.double().norm(dim=1) for block in rows.split(4096)])
    row = int(
        (~(norms <= LONGEST)).byte().argmax() if not norms.max() <= LONGEST else norms.argmin()
    )
    if not rows[row].isfinite().all():
        fault = f"contains {'NaN' if rows[row].isnan().any() else 'infinity'}"
    elif norms[row] > 1:
        fault = f"is longer than the limit of {LONGEST:g}"
    elif rows[row].any():
        fault = f"is shorter than the cosine's limit of {SHORTEST:g}"
    else:
        fault = "is zero, and so has no cosine"
    raise ValueError(f"row {first_row + row} of {name} {fault}") from None

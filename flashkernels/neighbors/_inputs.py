"""Users' vectors, checked."""

from typing import Any, NoReturn

import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.search.metrics import LONGEST, SHORTEST
from flashkernels._runtime.arrays import Array, numeric_array, real_tensor

MOST_COLUMNS = 4096

Rows = Tensor | NDArray[Any]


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


def refuse(name: str, rows: Tensor, first_row: int) -> NoReturn:
    """Name the first vector that a kernel found to be out of range."""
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

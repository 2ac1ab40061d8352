"""The two steps from which an evaluation is built: the eq table, and one fold."""

from __future__ import annotations  # so that help() shows the types by their short names

import math

import torch
from torch import Tensor

from flashkernels._runtime.arrays import Array
from flashkernels._runtime.devices import Device, compute_device, home_device, require_memory
from flashkernels.gkr._backend import backend
from flashkernels.gkr._chunks import Columns
from flashkernels.gkr._inputs import elements, points, require_elements
from flashkernels.gkr.fields import Field, checked_field

__all__ = ["eq_table", "fix_last_variable"]

_MOST_VARIABLES = 32  # a table of 64 GiB


def eq_table(point: Array, field: Field, *, device: Device | None = None) -> Tensor:
    """eq[i] = the product over k of z[k] if bit n - 1 - k of i is set, else 1 - z[k].

    A point (n, 4) gives (2^n, 4), and a batch (b, n, 4) gives (b, 2^n, 4), as int32. A point may
    have 32 coordinates, if the table fits in the device's memory.
    """
    field, home, z = checked_field(field), home_device(device, point=point), points(point)
    *batch, n, _ = z.shape
    if n > _MOST_VARIABLES:
        raise ValueError(f"point has {n} coordinates, and an eq table takes {_MOST_VARIABLES}")
    require_memory("the eq table", math.prod(batch) * 16 << n, home)
    require_elements({"point": z}, field.p)
    if batch == [0]:
        return torch.empty(0, 1 << n, 4, dtype=torch.int32, device=home)
    place = compute_device(home)
    table = backend(place).eq_table((z if batch else z[None]).to(place).contiguous(), field)
    return table.view(*batch, -1, 4).to(home)


def fix_last_variable(
    table: Array, coordinate: Array, field: Field, *, device: Device | None = None
) -> Tensor:
    """new[i] = v[2i] + z (v[2i + 1] - v[2i]) for each column v, taking a missing last row as 0.

    Args:
        table: Cells (width, height), or elements of the extension (width, height, 4).
        coordinate: z, of shape (4,).
        field: That of the table, such as `trace.field`.

    Returns:
        Elements of the extension, (width, ceil(height / 2), 4), as int32.
    """
    field, home = checked_field(field), home_device(device, table=table)
    values, z = elements("table", table, field.p), elements("coordinate", coordinate, field.p)
    if values.ndim < 2 or values.shape[2:] not in ((), (4,)):
        raise ValueError(
            f"table must have shape (width, height) or (width, height, 4), "
            f"not {tuple(values.shape)}"
        )
    if z.shape != (4,):
        raise ValueError(f"coordinate must have shape (4,), not {tuple(z.shape)}")
    (width, height), place = values.shape[:2], compute_device(home)
    if not values.numel():
        return torch.empty(width, (height + 1) // 2, 4, dtype=torch.int32, device=home)
    columns = Columns([(0, width, height)], place)
    values = values.to(place, torch.int32).contiguous().flatten(0, 1)
    folded = backend(place).fold(values, columns, z.to(place).contiguous(), field)
    return folded.view(width, -1, 4).to(home)

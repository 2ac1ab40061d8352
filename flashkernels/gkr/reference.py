"""The definitions, in int64 torch: for checking, not for speed."""

import torch
from torch import Tensor

from flashkernels._runtime.devices import require_memory
from flashkernels.gkr.fields import Field

__all__ = ["eq_table", "evaluate"]


def eq_table(point: Tensor, field: Field) -> Tensor:
    """eq[i] = the product over k of z[k] if bit n - 1 - k of i is set, else 1 - z[k]; (2^n, 4)."""
    require_memory("the eq table", 16 << len(point), point.device)
    table = torch.tensor([[1, 0, 0, 0]], device=point.device)
    for z in point:
        high = _times(table, z.long(), field)
        table = torch.stack([(table - high) % field.p, high], 1).flatten(0, 1)
    return table.int()


def evaluate(table: Tensor, eq: Tensor, field: Field) -> Tensor:
    """The sum over i of column[i] eq[i], for each column of a (width, height) table; (width, 4)."""
    products = table[:, :, None].long() * eq[: table.shape[1]]
    return (products.remainder_(field.p).sum(1) % field.p).int()


def _times(elements: Tensor, z: Tensor, field: Field) -> Tensor:
    total = torch.zeros_like(elements)
    for coefficients in elements.T:
        total = (total + coefficients[:, None] * z) % field.p
        z = torch.cat([z[3:] * field.w % field.p, z[:3]])  # times X
    return total

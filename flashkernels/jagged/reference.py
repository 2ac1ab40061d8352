"""The definitions, in plain torch. They also serve torch.compile, and devices with no kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = ["gather_segments", "offsets", "padded"]


def offsets(lengths: Tensor, dtype: torch.dtype) -> Tensor:
    """0, then the running sums of the lengths, along the last axis."""
    return torch.nn.functional.pad(lengths.cumsum(-1, dtype=dtype), (1, 0))


def gather_segments(values: Tensor, sizes: Sequence[int], order: Sequence[int]) -> Tensor:
    """The consecutive segments of these sizes, joined in this order."""
    segments = values.split(list(sizes)) if order else ()
    return torch.cat([segments[index] for index in order] or [values[:0]])


def padded(values: Tensor, offsets: Tensor, width: int, padding: float) -> Tensor:
    """The first `width` values of each row, (rows, width, ...), and then `padding`."""
    count = values.shape[0]
    index = offsets[:-1, None].long() + torch.arange(width, device=values.device)
    inside = (
        (index < offsets[1:, None]) & (offsets[:-1, None] >= 0) & (index >= 0) & (index < count)
    )
    filler = values.new_full((1, *values.shape[1:]), padding)
    return torch.cat([values, filler])[index.where(inside, count)]

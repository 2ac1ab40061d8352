"""The definitions, in plain torch. They also serve torch.compile, and devices with no kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

__all__ = ["gather_segments", "offsets", "padded", "pooled"]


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


def pooled(
    table: Tensor,
    ids: Tensor,
    offsets: Tensor,
    weights: Tensor | None = None,
    is_mean: bool = False,
    is_sparse: bool = False,
) -> Tensor:
    """For each bag, the sum or the mean of its ids' rows of the table, in float32."""
    table = table.to(torch.promote_types(table.dtype, torch.float32))
    return torch.nn.functional.embedding_bag(
        ids.long(), table, offsets.long(),
        mode="mean" if is_mean else "sum", sparse=is_sparse, include_last_offset=True,
        per_sample_weights=None if weights is None else weights.to(table.dtype),
    ).float()  # fmt: skip

"""The jagged operations in plain torch, on a container's bare arguments, with no wait for a GPU."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad


def permute(arguments: dict[str, Any], order: list[int]) -> list[Tensor]:
    """Lengths, values and weights, for a fixed stride."""
    lengths = arguments["lengths"].view(len(arguments["keys"]), -1).unbind()
    flat = (arguments[name].split(arguments["length_per_key"]) for name in ("values", "weights"))
    return [torch.cat([parts[index] for index in order]) for parts in (lengths, *flat)]


def padded(values: Tensor, offsets: Tensor, width: int) -> Tensor:
    index = offsets[:-1, None] + torch.arange(width, dtype=offsets.dtype, device=offsets.device)
    outside = index >= offsets[1:, None]
    gathered = values.index_select(0, index.clamp_(max=len(values) - 1).flatten())
    return gathered.view_as(index).masked_fill_(outside, 0)


def pooled(arguments: dict[str, Any], table: Tensor) -> Tensor:
    """A weighted sum of embeddings for each key in turn, as a table for each would need."""
    lengths = arguments["lengths"].view(len(arguments["keys"]), -1)
    starts = pad(lengths[:, :-1].cumsum(1), (1, 0))
    values, weights = (
        arguments[name].split(arguments["length_per_key"]) for name in ("values", "weights")
    )
    bags = [
        embedding_bag(ids, table, offsets, mode="sum", per_sample_weights=own)
        for ids, offsets, own in zip(values, starts, weights, strict=True)
    ]
    return torch.cat(bags, 1)

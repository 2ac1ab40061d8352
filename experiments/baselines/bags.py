"""Other ways to pool a table for each key. `whole` holds all of them, (keys, rows, width)."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, pad

from flashkernels.bench import Method, Unsupported


def collection(library: Any, keys: list[str], whole: Tensor) -> nn.Module:
    """Either library's module, whose tables share their memory with `whole`."""
    configs = [library.EmbeddingBagConfig(*whole.shape[1:], name=key) for key in keys]
    module = library.EmbeddingBagCollection(configs, device=torch.device("meta"))
    for bag, table in zip(module.embedding_bags.values(), whole.detach(), strict=True):
        bag.weight = nn.Parameter(table)
    return module


def joined(arguments: dict[str, Any], whole: Tensor) -> Callable[[], Tensor]:
    """One `embedding_bag` over all tables."""

    def pool(ids: Tensor, offsets: Tensor) -> Tensor:
        table = whole.view(-1, whole.shape[2])
        return embedding_bag(ids, table, offsets, mode="sum", include_last_offset=True)

    return as_one_table(arguments, whole, pool)


def as_one_table(
    arguments: dict[str, Any], whole: Tensor, pool: Callable[[Tensor, Tensor], Tensor]
) -> Callable[[], Tensor]:
    """By one `pool` of ids and offsets. It is given each key's number of ids on the device."""
    (keys, rows, width), ids, lengths = whole.shape, arguments["values"], arguments["lengths"]
    first_rows = rows * torch.arange(keys, device=ids.device)
    counts = torch.tensor(arguments["length_per_key"], device=ids.device)

    def call() -> Tensor:
        shifted = ids + first_rows.repeat_interleave(counts, output_size=len(ids))
        bags = pool(shifted, pad(lengths.cumsum(0), (1, 0)))
        return bags.view(keys, -1, width).transpose(0, 1).flatten(1)

    return call


def fbgemm(arguments: dict[str, Any], whole: Tensor) -> Method:
    """Its table-batched kernel on a CPU, on a copy of the tables, with or without its check."""

    @cache
    def kernel() -> Any:
        if whole.is_cuda:
            raise Unsupported("this needs fbgemm's build for CUDA")
        from fbgemm_gpu import split_table_batched_embeddings_ops_training as peer

        specs = [(*whole.shape[1:], peer.EmbeddingLocation.HOST, peer.ComputeDevice.CPU)]
        module = peer.SplitTableBatchedEmbeddingBagsCodegen(specs * len(whole), device="cpu")
        for table, given in zip(module.split_embedding_weights(), whole.detach(), strict=True):
            table.copy_(given)
        return module, peer.BoundsCheckMode

    @torch.no_grad()
    def call(check: str) -> Tensor:
        module, modes = kernel()
        module.bounds_check_mode_int = modes[check].value
        return module(arguments["values"], pad(arguments["lengths"].cumsum(0), (1, 0)))

    return Method(
        "fbgemm", {"ids checked": partial(call, "FATAL"), "ids unchecked": partial(call, "NONE")}
    )

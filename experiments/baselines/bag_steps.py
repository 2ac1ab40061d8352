"""Training steps for embedding tables. `whole` holds their first values, (keys, rows, width).

The loss is the sum of the pooled rows' squares, and the optimiser "SGD" or "Adagrad".
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from experiments.baselines.bags import as_one_table

RATE = 1e-4
EPSILON = 1e-2  # Adagrad's. A smaller one would turn a gradient's rounding into a whole move.


class Trainer(NamedTuple):
    step: Callable[..., Tensor]  # which gives the loss
    table: Callable[[int], Tensor]  # a key's, as it is now


def stepping(name: str, module: nn.Module, pool: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A step of torch's optimiser. Its arguments go to `pool`."""
    options = {"eps": EPSILON} if name == "Adagrad" else {}
    optimiser = getattr(torch.optim, name)(module.parameters(), lr=RATE, **options)

    def step(*given: Any) -> Tensor:
        optimiser.zero_grad()
        loss = _backward(pool(*given))
        optimiser.step()
        return loss

    return step


def joined(optimiser: str, arguments: dict[str, Any], whole: Tensor) -> Trainer:
    """One sparse `nn.EmbeddingBag` over all tables."""
    keys, rows, width = whole.shape
    module = nn.EmbeddingBag.from_pretrained(
        whole.view(-1, width), freeze=False, mode="sum", sparse=True, include_last_offset=True
    )
    step = stepping(optimiser, module, as_one_table(arguments, whole, module))
    return Trainer(step, lambda key: module.weight.detach().view(keys, rows, width)[key])


def fbgemm(optimiser: str, arguments: dict[str, Any], whole: Tensor) -> Trainer:
    """Its table-batched kernel on a CPU, which updates the tables during the backward pass."""
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as peer

    specs = [(*whole.shape[1:], peer.EmbeddingLocation.HOST, peer.ComputeDevice.CPU)] * len(whole)
    kind = peer.OptimType[f"EXACT_{optimiser.upper()}"]
    module = peer.SplitTableBatchedEmbeddingBagsCodegen(
        specs, device="cpu", optimizer=kind, learning_rate=RATE, eps=EPSILON
    )
    for table, given in zip(module.split_embedding_weights(), whole, strict=True):
        table.copy_(given)
    ids, lengths = arguments["values"], arguments["lengths"]
    return Trainer(
        lambda: _backward(module(ids, pad(lengths.cumsum(0), (1, 0)))),
        lambda key: module.split_embedding_weights()[key],
    )


def _backward(pooled: Tensor) -> Tensor:
    loss = pooled.square().sum()
    loss.backward()
    return loss.detach()

"""Training steps for embedding tables. `whole` holds their first values, (keys, rows, width)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from experiments.baselines.bags import as_one_table
from flashkernels.bench import Unsupported

EPSILON = 1e-2  # a smaller one would turn a gradient's rounding into a whole move
_FBGEMM = {
    "SGD": "EXACT_SGD",
    "Adagrad": "EXACT_ADAGRAD",
    "RowWiseAdagrad": "EXACT_ROWWISE_ADAGRAD",
}


class Training(NamedTuple):
    optimiser: str  # its name in `flashkernels.jagged.optim`
    rate: float
    backward: Callable[[Tensor], Tensor]  # from the pooled rows. It gives the loss.

    @property
    def options(self) -> dict[str, float]:
        return {"lr": self.rate} | ({} if self.optimiser == "SGD" else {"eps": EPSILON})


class Trainer(NamedTuple):
    step: Callable[..., Tensor]  # which gives the loss
    table: Callable[[int], Tensor]  # a key's, as it is now


def stepping(
    training: Training, optimiser: torch.optim.Optimizer, pool: Callable[..., Tensor]
) -> Callable[..., Tensor]:
    """A step's arguments go to `pool`."""

    def step(*given: Any) -> Tensor:
        optimiser.zero_grad()
        loss = training.backward(pool(*given))
        optimiser.step()
        return loss

    return step


def joined(training: Training, arguments: dict[str, Any], whole: Tensor) -> Trainer:
    """One sparse `nn.EmbeddingBag` over all tables."""
    if not hasattr(torch.optim, training.optimiser):
        raise Unsupported(f"torch has no {training.optimiser}")
    keys, rows, width = whole.shape
    module = nn.EmbeddingBag.from_pretrained(
        whole.view(-1, width), freeze=False, mode="sum", sparse=True, include_last_offset=True
    )
    optimiser = getattr(torch.optim, training.optimiser)(module.parameters(), **training.options)
    step = stepping(training, optimiser, as_one_table(arguments, whole, module))
    return Trainer(step, lambda key: module.weight.detach().view(keys, rows, width)[key])


def fbgemm(training: Training, arguments: dict[str, Any], whole: Tensor) -> Trainer:
    """Its table-batched kernel on a CPU, which updates the tables during the backward pass."""
    if training.optimiser not in _FBGEMM:
        raise Unsupported(f"fbgemm has no {training.optimiser} on a CPU")
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as peer

    specs = [(*whole.shape[1:], peer.EmbeddingLocation.HOST, peer.ComputeDevice.CPU)] * len(whole)
    module = peer.SplitTableBatchedEmbeddingBagsCodegen(
        specs, device="cpu", optimizer=peer.OptimType[_FBGEMM[training.optimiser]],
        learning_rate=training.rate, eps=EPSILON,
    )  # fmt: skip
    for table, given in zip(module.split_embedding_weights(), whole, strict=True):
        table.copy_(given)
    ids, lengths = arguments["values"], arguments["lengths"]
    return Trainer(
        lambda: training.backward(module(ids, pad(lengths.cumsum(0), (1, 0)))),
        lambda key: module.split_embedding_weights()[key],
    )
